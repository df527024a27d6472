import json
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import onnx
import polars as pl
import pytest

from neurode.algorithms.base import PredictOptions
from neurode.algorithms.pruning import PruneParams, PruneTrainer
from neurode.analysis.export import to_onnx
from neurode.data.io import infer_table_from_frame
from neurode.data.row_decoder import RowDecoder
from neurode.errors import InvalidInput
from neurode.training.plan import make_plan
from neurode.training.run import train_on_table
from neurode.training.spec import TrainSpec
from tests.algorithms.problems import generate_cases
from tests.api import loans
from tests.interop.onnx_runtime import assert_onnx_predictions, create_session

CASES = list(generate_cases())
EXPORTED = [case for case in CASES if "export" in case.algorithm.capabilities]


def assert_export_matches(model, rows):
    """Also tests missing values, unseen or upper-case categories, and out-of-range numbers."""
    for name, original in rows[0].items():
        edge_values = [None]
        if isinstance(original, float):
            edge_values += [3 * original + 40]
        elif isinstance(original, str) and original.isalpha():
            edge_values += ["unheard of", original.upper(), "N/A"]
        rows = rows + [rows[0] | {name: value} for value in edge_values]
    decoded = RowDecoder(model.schema).decode_rows(json.dumps(rows).encode(), targets=False)
    assert_onnx_predictions(to_onnx(model), rows, model.predict(decoded, PredictOptions()))


def generate_engine_table(rows=200):
    random = np.random.default_rng(1)
    speed, load = random.normal(size=(2, rows)).astype(np.float32).astype(float)
    hours = random.uniform(0, 24 * 800, rows).round()
    return pl.DataFrame(
        {
            "speed": speed,
            "load": pl.Series(np.where(load > 1.5, np.nan, load), nan_to_null=True),
            "fuel": random.choice(["diesel", "petrol", "gas"], rows),
            "rig": [f"rig {number}" for number in random.integers(0, 40, rows)],
            "day": [(datetime(2020, 1, 1) + timedelta(hours=h)).isoformat() for h in hours],
            "knocks": np.where(speed + load > 0.5, "yes", "no"),
            "grade": np.array(["low", "middle", "high"])[np.digitize(speed, [-0.5, 0.5])],
            "torque": 200 + 30 * speed - load**2,
        }
    )


def train_engine_model(target, algorithm="mlp", monotone=None, **params):
    frame = generate_engine_table()
    table = infer_table_from_frame(frame.with_columns(pl.col("day").str.to_datetime()))
    spec = TrainSpec(
        target=target,
        features=frame.columns[:5],
        algorithm=algorithm,
        params={"epochs": 4} | params,
        **({"monotone": monotone} if monotone else {}),
    )
    return train_on_table(table, spec).model, frame.head(30).to_dicts(), make_plan(table, spec)


@pytest.mark.parametrize("case", EXPORTED, ids=lambda case: case.name)
def test_every_algorithm_that_exports_matches(case):
    assert_export_matches(
        train_on_table(case.table, case.spec).model, case.table.frame.head(30).to_dicts()
    )


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("grade", {}),
        ("torque", {"monotone": {"speed": "increasing"}}),
        *(
            ("knocks", {"hidden": [5, 4], "activation": name})
            for name in ("relu", "tanh", "silu", "elu", "identity")
        ),
        ("knocks", {"hidden": [5], "activation": "bipolar", "output_activation": "logistic"}),
        (
            "grade",
            {"hidden": [5], "activation": "logistic", "output_activation": "bipolar", "gain": 2},
        ),
        ("grade", {"algorithm": "perceptron"}),
        ("knocks", {"algorithm": "perceptron", "activation": "sign"}),
        ("knocks", {"algorithm": "perceptron", "activation": "threshold"}),
        ("torque", {"algorithm": "delta", "activation": "bipolar"}),
        (None, {"algorithm": "hebbian", "activation": "sign", "normalise": False}),
    ],
    ids=str,
)
def test_each_architecture_matches_with_dates_and_many_categories(target, options):
    assert_export_matches(*train_engine_model(target, **options)[:2])


def test_hill_coding_exports_the_centroid():
    model, rows, _ = train_engine_model("torque", output_coding="hill")
    decoded = RowDecoder(model.schema).decode_rows(json.dumps(rows).encode(), targets=False)
    assert_onnx_predictions(
        to_onnx(model), rows, model.format_predictions(model.compute_outputs(decoded))
    )


def test_a_pruned_network_matches():
    model, rows, plan = train_engine_model("knocks", hidden=[6])
    pruner = PruneTrainer(replace(plan.data, parent=model), PruneParams(tolerance=1, rounds=8))
    while not pruner.is_finished:
        pruner.run_epoch()
    assert_export_matches(pruner.get_result().model, rows)


def train_numeric_model(names, **request):
    numbers = np.random.default_rng(0).normal(size=(len(names), 60))
    frame = pl.DataFrame(dict(zip(names, numbers, strict=True)))
    table = infer_table_from_frame(frame.with_columns(y=pl.Series(["a", "b"] * 30)))
    spec = TrainSpec(target="y", params={"hidden": [3], "epochs": 1}, **request)
    return train_on_table(table, spec).model


def test_the_graph_does_not_grow_with_the_columns():
    narrow, wide = (
        to_onnx(train_numeric_model([f"x{i}" for i in range(count)])) for count in (2, 50)
    )
    assert len(onnx.load_from_string(narrow).graph.node) == len(
        onnx.load_from_string(wide).graph.node
    )


def test_columns_may_be_named_like_the_graphs_own_values():
    session = create_session(to_onnx(train_numeric_model(["label", "_0", "_1"])))
    assert [output.name for output in session.get_outputs()] == ["label_", "probabilities"]
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["a", "b"]


def test_an_unsupported_export_names_the_reason():
    recurrent = next(case for case in CASES if case.algorithm.reads == "sequence")
    with pytest.raises(InvalidInput, match="does not offer 'export'"):
        to_onnx(train_on_table(recurrent.table, recurrent.spec).model)


def test_the_download_has_the_policy_and_what_was_learned(api, name):
    loans.train_loan_model(api, name)
    api.expect_success(
        api.post(f"/v1/models/{name}/versions", json={"policy": {"refer": [0.35, 0.5]}})
    )
    api.expect_success(loans.post_learn(api, name, loans.generate_applicants(20)))
    response = api.get(f"/v1/models/{name}/versions/latest/weights?format=onnx")
    rows = loans.generate_applicants(100, seed=4)
    rows += [dict.fromkeys(rows[0]), rows[0] | {"salary": 1e7}, rows[0] | {"loan": None}]
    predictions = api.predict(name, rows)
    assert [prediction["decision"] for prediction in predictions[-3:]] == ["refer"] * 3
    assert len({prediction["decision"] for prediction in predictions}) == 3
    assert_onnx_predictions(response.content, rows, predictions)
