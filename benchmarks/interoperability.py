"""ONNX Runtime's predictions from an exported default recipe, beside the service's own."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl

from benchmarks.common import create_parser, print_table
from tests.support.server import Api, Server


def compute_max_difference(api: Api, model: str, frame: pl.DataFrame) -> float:
    graph = api.get(f"/v1/models/{model}/versions/latest/weights?format=onnx").content
    session = onnxruntime.InferenceSession(graph)
    inputs = frame.with_columns(
        pl.col(pl.String).fill_null(""), pl.selectors.numeric().cast(pl.Float32)
    )
    feed = {item.name: inputs[item.name].to_numpy()[:, None] for item in session.get_inputs()}
    numeric = [item.name for item in session.get_outputs() if item.name != "label"]
    predictions = api.predict(model, frame.to_dicts())
    served = [
        [*(prediction.get("values") or prediction["probabilities"]).values()]
        for prediction in predictions
    ]
    return float(np.abs(np.hstack(session.run(numeric, feed)) - served).max())


def compare_outputs(api: Api, directory: Path) -> None:
    loans, engine = (
        pl.read_csv(directory / f"{name}.csv", infer_schema_length=None)
        for name in ("mortgage_hmeq", "engine_bosch_1")
    )
    api.train("mortgage_hmeq", loans, target="BAD")
    api.train("engine_bosch_1", engine, target=engine.columns[-7:])
    loans = pl.concat([loans, loans.head(200).with_columns(JOB=pl.lit("Astronaut"))])
    print_table(
        "ONNX Runtime beside the service",
        ["Table", "Rows", "Largest difference", "Goal"],
        [
            (name, len(frame), compute_max_difference(api, name, frame), 1e-4)
            for name, frame in (("mortgage_hmeq", loans), ("engine_bosch_1", engine))
        ],
    )


if __name__ == "__main__":
    directory = create_parser(__doc__).parse_args().data
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        Server(Path(temporary_directory)) as server,
    ):
        compare_outputs(server.api, directory)
