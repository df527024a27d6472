"""Baseline servers: FastAPI over LightGBM, over ONNX Runtime and over scikit-learn."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import polars as pl
from fastapi import FastAPI
from pydantic import create_model

FEATURES = [f"x{i}" for i in range(30)]
CLASSES = ["c0", "c1"]
Row = create_model("Row", **dict.fromkeys(FEATURES, float), y=(str, ""))
Body = create_model("Body", rows=list[Row])


def build_command(factory: str, port: int) -> list[str]:
    target = f"{__name__}:{factory}"
    options = ["--factory", "--port", str(port), "--no-access-log"]
    return [sys.executable, "-m", "uvicorn", target, *options]


def _to_matrix(body: Body) -> np.ndarray:
    return np.array([[getattr(row, name) for name in FEATURES] for row in body.rows], np.float32)


def _build_response(probabilities: np.ndarray) -> dict:
    best = probabilities.argmax(axis=1).tolist()
    predictions = [
        {"label": CLASSES[label], "probabilities": dict(zip(CLASSES, row, strict=True))}
        for label, row in zip(best, probabilities.tolist(), strict=True)
    ]
    return {"predictions": predictions}


def _build_onnx_model() -> bytes:
    """Scaling, then 30-64-64-2."""
    from onnx import TensorProto, helper, numpy_helper

    rng = np.random.default_rng(0)
    arrays = {"mean": np.zeros(30), "spread": np.ones(30)}
    nodes = [
        helper.make_node("Sub", ["x", "mean"], ["centred"]),
        helper.make_node("Div", ["centred", "spread"], ["h0"]),
    ]
    for i, (input_size, output_size, activation) in enumerate(
        [(30, 64, "Relu"), (64, 64, "Relu"), (64, 2, "Softmax")]
    ):
        arrays |= {
            f"w{i}": rng.normal(size=(input_size, output_size)) / input_size**0.5,
            f"b{i}": np.zeros(output_size),
        }
        nodes.append(helper.make_node("Gemm", [f"h{i}", f"w{i}", f"b{i}"], [f"net{i}"]))
        nodes.append(helper.make_node(activation, [f"net{i}"], [f"h{i + 1}"]))
    graph = helper.make_graph(
        nodes,
        "peer",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, 30])],
        [helper.make_tensor_value_info("h3", TensorProto.FLOAT, [None, 2])],
        [numpy_helper.from_array(array.astype(np.float32), name) for name, array in arrays.items()],
    )
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def create_onnx_app() -> FastAPI:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, app = onnxruntime.InferenceSession(_build_onnx_model(), options), FastAPI()

    @app.post("/predict")
    async def predict(body: Body) -> dict:
        return _build_response(session.run(None, {"x": _to_matrix(body)})[0])

    return app


def fit_lightgbm(table: pl.DataFrame, target: str, directory: Path) -> None:
    """Store a default booster and its categories in `directory`, for `create_lightgbm_app`."""
    import lightgbm

    features = table.drop(target)
    categories = {
        series.name: sorted(series.drop_nulls().unique())
        for series in features
        if series.dtype == pl.String
    }
    codes = (pl.col(name).cast(pl.Enum(names)).to_physical() for name, names in categories.items())
    dataset = lightgbm.Dataset(
        features.with_columns(codes).cast(pl.Float64).to_numpy(),
        table[target].to_numpy(),
        feature_name=features.columns,
        categorical_feature=list(categories),
    )
    booster = lightgbm.train({"objective": "binary", "verbose": -1, "num_threads": 1}, dataset)
    booster.save_model(directory / "booster.txt")
    (directory / "categories.json").write_text(json.dumps(categories))


def create_lightgbm_app() -> FastAPI:
    """Serves what `fit_lightgbm` stored in the directory that PEER_DIRECTORY names."""
    import lightgbm

    directory = Path(os.environ["PEER_DIRECTORY"])
    booster, app = lightgbm.Booster(model_file=directory / "booster.txt"), FastAPI()
    names = booster.feature_name()
    codes = {
        name: {category: code for code, category in enumerate(categories)}
        for name, categories in json.loads((directory / "categories.json").read_text()).items()
    }
    fields = {name: (str if name in codes else float) | None for name in names}
    body_type = create_model("CreditBody", rows=list[create_model("CreditRow", **fields)])

    def build_matrix(body) -> np.ndarray:
        rows = [vars(row) for row in body.rows]
        for row in rows:
            for name, by_category in codes.items():
                row[name] = by_category.get(row[name])
        return np.array([[*row.values()] for row in rows], np.float64)

    # With a return type, pydantic serializes the response, which is faster than FastAPI's encoder.
    @app.post("/predict")
    async def predict(body: body_type) -> list[float]:
        return booster.predict(build_matrix(body), num_threads=1).tolist()

    @app.post("/explain")
    async def explain(body: body_type) -> list[dict[str, float]]:
        """The contributions are in log-odds, so with the baseline they give the probability."""
        contributions = booster.predict(build_matrix(body), pred_contrib=True, num_threads=1)
        probabilities = 1 / (1 + np.exp(-contributions.sum(axis=1, keepdims=True)))
        keys, rows = [*names, "baseline", "probability"], np.hstack([contributions, probabilities])
        return [dict(zip(keys, row, strict=True)) for row in rows.tolist()]

    return app


def create_partial_fit_app() -> FastAPI:
    from sklearn.neural_network import MLPClassifier

    network, app = MLPClassifier((64,)), FastAPI()
    network.partial_fit(np.zeros((2, 30), np.float32), CLASSES, classes=CLASSES)

    @app.post("/learn")
    async def learn(body: Body):
        network.partial_fit(_to_matrix(body), [row.y for row in body.rows])
        return {"learned": len(body.rows)}

    return app
