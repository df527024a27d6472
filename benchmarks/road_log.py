"""A fuel-trim map from a raw road log, over HTTP, and its score against the log's unseen end."""

import gzip
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import numpy as np
import polars as pl

from benchmarks.common import create_parser, measure_cpu_seconds, print_table
from neurode.client import Client
from neurode.data.prepare.decoder import create_decoder
from neurode.registry.model_format import unpack_version
from tests.support.server import Server

FILE_NAME = "engine_road_log_hptuners.csv.gz"
RPM, PRESSURE = "Engine RPM (SAE)", "Intake Manifold Absolute Pressure (SAE)"
COOLANT, INTAKE_AIR = "Engine Coolant Temp (SAE)", "Intake Air Temp (SAE)"
PREPARE: dict[str, Any] = {
    "filter": f'"{COOLANT}" > 180 AND ABS("Equivalence Ratio Commanded" - 1) < 0.005 '
    'AND "Injector Pulse Width Avg. Bank 1" > 0',
    "derive": {
        "trim": '"Short Term Fuel Trim Bank 1 (SAE)" + "Long Term Fuel Trim Bank 1 (SAE)"',
    },
    "delay": {"trim": 3},
}
JOB = {"target": "trim", "features": [RPM, PRESSURE], "prepare": PREPARE}
VARIANTS: dict[str, dict[str, Any]] = {
    "Default split": {},
    "Split by time": {"split": {"by": "time"}},
    "Random split": {"split": {"by": "random"}},
    "Default split, with intake air temperature": {"features": [RPM, PRESSURE, INTAKE_AIR]},
}
TRAINING_FRACTION, MAP_TEMPERATURE = 0.75, 150
RPM_AXIS, PRESSURE_AXIS = [800, 1200, 1600, 2000, 2400, 2800], [5, 6, 7, 8, 9, 10, 12]


def split_log(source: Path, directory: Path) -> tuple[Path, Path]:
    """Write the log's start and end as two files, each with the logger's own preamble."""
    preamble, marker, data = gzip.decompress(source.read_bytes()).partition(b"[Channel Data]")
    lines = data.strip().splitlines()
    cut, paths = int(TRAINING_FRACTION * len(lines)), (directory / "a.csv", directory / "b.csv")
    for path, part in zip(paths, (lines[:cut], lines[cut:]), strict=True):
        path.write_bytes(b"\n".join([preamble + marker, *part]))
    return paths


def read_kept_rows(client: Client, dataset: Any, path: Path) -> pl.DataFrame:
    """Return the rows that the first model's `prepare` keeps, by way of a score job."""
    client.score("trim-0", dataset, path, keep=[RPM, PRESSURE, "trim"])
    rows = pl.read_csv(path, infer_schema_length=None)
    is_skipped = rows[:, -1].cast(pl.String).str.contains("filter|delayed").fill_null(False)
    return rows.filter(~is_skipped)[[RPM, PRESSURE, "trim"]]


def compute_reference_errors(train: pl.DataFrame, later: pl.DataFrame) -> list[float]:
    """Return the RMSE on `later` of the training mean, and of a table of each cell's mean."""
    cells = [(pl.col(RPM) / 400).round(), pl.col(PRESSURE).round()]
    table = train.with_columns(cells).group_by(RPM, PRESSURE).agg(cell=pl.col("trim").mean())
    joined = later.with_columns(cells).join(table, on=[RPM, PRESSURE], how="left")
    mean = train["trim"].to_numpy().mean()
    predictions = (mean, joined["cell"].fill_null(mean).to_numpy())
    return [float(np.sqrt(np.mean((joined["trim"].to_numpy() - p) ** 2))) for p in predictions]


def print_map(client: Client) -> None:
    """For the last variant."""
    grid = [
        {RPM: rpm, PRESSURE: pressure, INTAKE_AIR: MAP_TEMPERATURE}
        for pressure in PRESSURE_AXIS
        for rpm in RPM_AXIS
    ]
    cells = [
        ("({:+.1f})" if "warnings" in each else "{:+.1f}").format(each["values"]["trim"])
        for each in client.predict(f"trim-{len(VARIANTS) - 1}", grid)
    ]
    rows = zip(PRESSURE_AXIS, np.reshape(cells, (len(PRESSURE_AXIS), -1)), strict=True)
    header = ["psi \\ rpm", *map(str, RPM_AXIS)]
    title = f"Total trim in percent at {MAP_TEMPERATURE} °F. Cells in parentheses have a warning"
    print_table(title, header, [(pressure, *row) for pressure, row in rows])


def time_one_row(client: Client, dataset: Any, directory: Path) -> None:
    """Decode, predict and warn in this process, so that the network's cost does not hide it."""
    load = {"derive": PREPARE["derive"] | {"load": f'"{PRESSURE}" / 14.7 * "{RPM}"'}}
    params, rows = {"hidden": [16], "epochs": 1}, []
    jobs = {
        "None": {"target": "Short Term Fuel Trim Bank 1 (SAE)", "features": [RPM, PRESSURE]},
        "A filter of three columns": JOB,
        "That and a derived feature": JOB
        | {"prepare": PREPARE | load, "features": [RPM, PRESSURE, "load"]},
    }
    body = msgspec.json.encode([{RPM: 1200, PRESSURE: 7, COOLANT: 200}])
    for index, (label, job) in enumerate(jobs.items()):
        client.train(f"timed-{index}", dataset, params=params, **job)
        file = client.export_version(f"timed-{index}", directory / "version").read_bytes()
        model, _ = unpack_version(file.split(b"\n", 3)[3])
        decoder = create_decoder(model.schema)

        def predict_row(model: Any = model, decoder: Any = decoder) -> None:
            batch, _ = decoder.decode_all([msgspec.Raw(body)])
            model.format_predictions(model.compute_outputs(batch))
            decoder.find_warnings(batch)

        rows.append((label, 1e6 * measure_cpu_seconds(predict_row, calls=500, rounds=5)))
    print_table("One row", ["Preparation", "CPU microseconds"], rows)


def main() -> None:
    source = create_parser(__doc__).parse_args().data / FILE_NAME
    with (
        TemporaryDirectory() as name,
        Server(directory := Path(name)) as server,
        Client(server.url) as client,
    ):
        start, end = map(client.upload, split_log(source, directory))
        rows = []
        for index, (label, fields) in enumerate(VARIANTS.items()):
            job = client.train(f"trim-{index}", start, **JOB | fields)
            reported, later = job["metrics"], client.score(job["model"], end)["metrics"]
            assert reported and later
            scores = [each[key] for key in ("rmse", "r2") for each in (reported, later)]
            rows.append((label, reported["data"]["split_by"], *scores))
            print(label, reported["prepare"], *job["notes"], sep="\n- ", flush=True)
        header = ["Job", "Split", "Reported RMSE", "Later RMSE", "Reported R2", "Later R2"]
        print_table("The job's score, and that of the log's last quarter", header, rows)
        kept = [read_kept_rows(client, each, directory / "rows.csv") for each in (start, end)]
        errors = compute_reference_errors(*kept)
        print_table("References", ["Rows", "Mean", "Cell means"], [(len(kept[1]), *errors)])
        print_map(client)
        time_one_row(client, start, directory)


if __name__ == "__main__":
    main()
