"""Optimisation and suggestions for a model whose filter reads its inputs."""

import numpy as np
import pytest

from neurode.analysis.optimize import OptimizeRequest, optimize_inputs
from neurode.analysis.suggest import SuggestRequest, suggest_points
from neurode.data.schema import FittedPrepare
from neurode.errors import InvalidInput
from tests.analysis.formula_models import (
    build_numeric_features,
    build_regression_model,
    fit_summary,
)


@pytest.fixture(scope="module")
def model():
    model = build_regression_model("ab", "y", lambda a, b: [(b - 1) ** 2])
    columns = build_numeric_features(["a", "b", "coolant"])
    prepare = FittedPrepare(filter="a + b < 1.2 AND coolant > 80", columns=columns)
    model.schema = model.schema.replace_fields(prepare=prepare)
    return model


@pytest.fixture(scope="module")
def summary(model):
    inputs = np.random.default_rng(0).random((400, 2))
    return fit_summary(model, inputs[inputs.sum(axis=1) < 1.2])


@pytest.mark.parametrize(
    ("max_step", "expected"), [({}, [0.8, 0.6, 0.4]), ({"b": 0.1}, [0.6, 0.5, 0.4])]
)
def test_the_optimum_stops_at_the_filter(model, summary, max_step, expected):
    fields = {"grid": {"a": [0.4, 0.6, 0.8]}, "bounds": {"b": [0, 1]}, "max_step": max_step}
    request = OptimizeRequest(objective={"minimize": "y"}, **fields)
    points = optimize_inputs(model, summary, request).points
    assert all(each.point["a"] + each.settings["b"] < 1.2 for each in points)
    assert [each.settings["b"] for each in points] == pytest.approx(expected, abs=0.002)
    assert not any(each.exceeds_max_step for each in points)


def test_an_output_map_fills_an_excluded_point(model, summary):
    request = OptimizeRequest(grid={"a": [0.6], "b": [0.59, 0.61]})
    kept, excluded = optimize_inputs(model, summary, request).points
    assert kept.feasible
    assert "filter" in excluded.reason.message


def test_no_suggestion_would_be_dropped_by_retraining(model, summary):
    points = suggest_points(model, summary, SuggestRequest(count=20)).points
    assert len(points) == 20
    assert all(point["a"] + point["b"] < 1.2 for point in points)
    with pytest.raises(InvalidInput, match="meets the version's filter"):
        suggest_points(model, summary, SuggestRequest(count=1, bounds={"a": [2, 3]}))
