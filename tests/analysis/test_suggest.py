"""The points to measure next."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from neurode.analysis.suggest import SuggestRequest, suggest_points
from neurode.data.schema import Feature, Schema
from neurode.errors import InvalidInput
from tests.analysis.formula_models import (
    FormulaModel,
    build_loan_model,
    build_numeric_features,
    build_regression_model,
    fit_summary,
    sample_applicants,
)

SQUARE = np.random.default_rng(0).random((200, 2))
BOUNDS = {"a": [0, 1], "b": [0, 1]}
PLANE = build_regression_model("ab", "y", lambda a, b: [a + b])


def suggest_rows(model=PLANE, inputs=SQUARE, targets=None, **fields):
    request = SuggestRequest(**{"count": 8, "bounds": BOUNDS} | fields)
    result = suggest_points(model, fit_summary(model, inputs, targets), request)
    return np.array([[point["a"], point["b"]] for point in result.points]), result


def test_points_fill_the_gap_in_the_data_and_keep_apart():
    rows, result = suggest_rows(inputs=SQUARE[SQUARE.min(axis=1) < 0.4])
    assert (rows.min(axis=1) > 0.45).sum() >= 5
    assert pdist(rows).min() > 0.15
    assert "outside the training data" in result.notes[0]
    assert [each["y"] for each in result.outputs] == pytest.approx(rows.sum(axis=1))


def test_points_gather_where_the_response_is_rough():
    model = build_regression_model("ab", "y", lambda a, b: [np.sin(20 * a.clip(0.6)) + b])
    assert (suggest_rows(model)[0][:, 0] > 0.55).sum() >= 6


def test_points_gather_where_the_members_disagree():
    model = build_regression_model("ab", "y", PLANE.formula)
    model.compute_disagreement = lambda rows: np.where(rows.features[:, 1:] < 0.4, 1, 0.01)
    assert (suggest_rows(model)[0][:, 1] < 0.45).sum() >= 7


@pytest.mark.parametrize(("confidence", "largest"), [(0.5, 0.9), (0.95, 0.77)])
def test_points_meet_the_limits(confidence, largest):
    targets = np.random.default_rng(1).normal(SQUARE.sum(axis=1, keepdims=True), 0.1)
    fields = {"count": 40, "limits": {"y": {"max": 0.9}}, "confidence": confidence}
    rows, _ = suggest_rows(targets=targets, **fields)
    assert largest - 0.12 < rows.sum(axis=1).max() <= largest


def test_inputs_without_bounds_get_defaults_and_notes():
    features = [*build_numeric_features(["a", "b", "gear"])]
    features.append(Feature(name="fuel", type="category", categories=["E5", "E85"]))
    schema = Schema(features=features, task="regression", targets=["y"])
    model = FormulaModel(schema, lambda a, b, gear, fuel: [a + b + gear + fuel])
    inputs = np.column_stack([SQUARE, np.arange(200) % 3, np.arange(200) % 5 > 0])
    rows, result = suggest_rows(model, inputs, bounds={"a": [2, 3]})
    assert ((rows >= [2, 0]) & (rows <= [3, 1])).all()
    assert {(p["gear"], p["fuel"]) for p in result.points} == {(gear, "E85") for gear in range(3)}
    assert [note.split()[0] for note in result.notes[:3]] == ["'b'", "'fuel'", "'gear'"]


def test_few_distinct_points_are_not_repeated():
    rows, result = suggest_rows(bounds={}, fixed={"a": 0.5}, discrete={"b": [0.2, 0.8]})
    assert sorted(rows.tolist()) == [[0.5, 0.2], [0.5, 0.8]]
    assert "Only 2 distinct points" in result.notes[0]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"limits": {"y": {"max": -1}}, "confidence": 0.5}, "No point within the bounds"),
        ({"limits": {"z": {"max": 1}}}, "'z' in 'limits'"),
        ({"bounds": {"c": [0, 1]}}, "'c' in 'bounds'"),
        ({"bounds": {"a": [1, 1], "b": [0, 0]}}, "No input varies"),
        ({"bounds": {}, "fixed": {"a": "high"}}, "'a'"),
        ({"model": build_loan_model(), "inputs": sample_applicants(50)[0]}, "numeric target"),
    ],
)
def test_invalid_request_error_names_cause(fields, expected):
    with pytest.raises(InvalidInput, match=expected):
        suggest_rows(**fields)
