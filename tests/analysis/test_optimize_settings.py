"""Unswept and discrete settings, numeric classes, and the confidence of limits."""

import numpy as np
import pytest

from neurode.analysis.optimize import OptimizeRequest, optimize_inputs
from neurode.data.schema import Schema
from neurode.errors import InvalidInput
from tests.analysis.formula_models import (
    FormulaModel,
    build_numeric_features,
    build_regression_model,
    fit_summary,
)

RNG = np.random.default_rng(0)
SPEED, LOAD, SPARK = RNG.uniform([1000, 10, 0], [5000, 100, 40], (600, 3)).T
CAM = RNG.integers(0, 2, 600).astype(float)
BASE_MAP = 10 + SPEED / 200 - LOAD / 5 + 6 * np.sin(SPEED / 700) * np.cos(LOAD / 25)


def run_optimizer(formula, setting, **request):
    """The model maps speed, spark and `setting` to fuel."""
    model = build_regression_model(["speed", "spark", "cam"], ["fuel"], formula)
    summary = fit_summary(model, np.column_stack([SPEED, SPARK, setting]))
    request = {"bounds": {"spark": [0, 40], "cam": [-9, 9]}, "grid": {"speed": [3000]}} | request
    return optimize_inputs(
        model, summary, OptimizeRequest(objective={"minimize": "fuel"}, **request)
    )


def compute_fuel(speed, spark, cam):
    """Least at a cam position of speed / 5000, and at a spark that depends on that position."""
    return [(cam - speed / 5000) ** 2 + ((spark - 10 - 15 * cam) / 10) ** 2]


def list_settings(result, name):
    return [point.settings[name] for point in result.points]


@pytest.mark.parametrize(
    ("setting", "is_swept"),
    [
        (BASE_MAP + RNG.normal(0, 0.3, 600), False),
        (((SPEED > 3000) & (LOAD > 40)).astype(float), False),
        (BASE_MAP + RNG.uniform(-3, 3, 600), True),
    ],
)
def test_a_setting_that_other_inputs_determine_is_refused(setting, is_swept):
    model = build_regression_model(["speed", "load", "x"], ["fuel"], lambda speed, load, x: [x])
    summary = fit_summary(model, np.column_stack([SPEED, LOAD, setting]))
    fields = {"grid": {"speed": [3500], "load": [60]}, "bounds": {"x": [-50, 50]}}
    request = OptimizeRequest(objective={"minimize": "fuel"}, **fields)
    if not is_swept:
        with pytest.raises(InvalidInput, match=r"follows from 'speed' and 'load'.*allow_unswept"):
            optimize_inputs(model, summary, request)
        request = request.model_copy(update={"allow_unswept": True})
    result = optimize_inputs(model, summary, request)
    assert (result.feasible, "never swept" in " ".join(result.notes)) == (1, not is_swept)


def test_a_switch_keeps_to_its_values():
    result = run_optimizer(compute_fuel, CAM, grid={"speed": [1500, 2400, 2600, 4500]})
    assert list_settings(result, "cam") == [0, 0, 1, 1]
    assert list_settings(result, "spark") == pytest.approx([10, 10, 25, 25], abs=0.1)
    assert "'cam' keeps to its values in training: 0, 1" in result.notes[0]


def test_discrete_overrides_what_was_detected():
    grid = SPARK[::-1] // 5 / 7  # eight steps of a continuous setting
    assert list_settings(run_optimizer(compute_fuel, grid), "cam") == [pytest.approx(0.6, abs=0.01)]
    listed = run_optimizer(compute_fuel, grid, discrete={"cam": [0.1, 0.5, 0.9]})
    assert list_settings(listed, "cam") == [0.5]
    continuous = run_optimizer(compute_fuel, CAM, discrete={"cam": None})
    assert 0 < continuous.points[0].settings["cam"] < 1


def test_max_step_holds_for_a_discrete_setting():
    def compute_cost(speed, spark, gear):
        return [(gear - np.where(speed > 3000, 4, 1)) ** 2 + ((spark - 5 * gear) / 10) ** 2]

    fields = {"grid": {"speed": [1500, 2000, 2500, 3500, 4000, 4500]}, "max_step": {"cam": 1}}
    result = run_optimizer(compute_cost, SPARK[::-1] // 10 + 1, **fields)
    gears = np.array(list_settings(result, "cam"))
    assert (set(gears), np.diff(gears).max()) == ({1, 2, 3, 4}, 1)
    assert list_settings(result, "spark") == pytest.approx(5 * gears, abs=0.5)


def test_numeric_classes_are_limited_by_their_expected_value():
    def compute_probabilities(speed, spark):
        """The expected retard is spark / 10."""
        return 1 - spark / 40, 0 * spark, spark / 40

    features = build_numeric_features(["speed", "spark"])
    schema = Schema(features=features, task="classification", targets=["knock"], classes=[*"024"])
    model = FormulaModel(schema, compute_probabilities)
    request = OptimizeRequest(
        points=[{"speed": 3000}],
        bounds={"spark": [0, 40]},
        objective={"maximize": "spark"},
        limits={"knock": {"max": 1.5}},
    )
    result = optimize_inputs(model, fit_summary(model, np.column_stack([SPEED, SPARK])), request)
    [point] = result.points
    assert (point.settings["spark"], point.objective) == pytest.approx((15, 15), abs=0.02)
    assert (point.outputs["knock"], result.confidence) == (pytest.approx(1.5, abs=0.002), None)


@pytest.mark.parametrize(("side", "sign"), [("max", 1), ("min", -1)])
@pytest.mark.parametrize(("fields", "margin"), [({}, 1.645), ({"confidence": 0.5}, 0)])
def test_a_limit_holds_with_the_stated_confidence(side, sign, fields, margin):
    model = build_regression_model(["speed", "spark"], ["NOx"], lambda speed, spark: [spark])
    measured = SPARK + np.random.default_rng(1).normal(size=len(SPARK))
    summary = fit_summary(model, np.column_stack([SPEED, SPARK]), measured[:, None])
    request = OptimizeRequest(
        points=[{"speed": 3000}],
        bounds={"spark": [0, 40]},
        objective={"maximize": {"NOx": sign}},
        limits={"NOx": {side: 20}},
        **fields,
    )
    result = optimize_inputs(model, summary, request)
    [point] = result.points
    assert point.outputs["NOx"] == pytest.approx(20 - sign * margin, abs=0.3 if margin else 0.01)
    assert result.confidence == (0.95 if margin else None)
    if margin:
        assert point.intervals["NOx"][sign > 0] == pytest.approx(20, abs=0.01)


def test_a_lower_bound_at_the_floor_meets_a_minimum_of_zero():
    model = build_regression_model(["speed", "spark"], ["soot"], lambda speed, spark: [spark])
    model.schema = model.schema.model_copy(update={"nonnegative": ["soot"]})
    measured = np.maximum(SPARK + np.random.default_rng(1).normal(0, 3, len(SPARK)), 0)
    summary = fit_summary(model, np.column_stack([SPEED, SPARK]), measured[:, None])
    request = OptimizeRequest(
        points=[{"speed": 3000}],
        bounds={"spark": [1, 40]},
        objective={"minimize": "soot"},
        limits={"soot": {"min": 0, "max": 20}},
    )
    assert list_settings(optimize_inputs(model, summary, request), "spark") == [1]
