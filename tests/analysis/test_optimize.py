import numpy as np
import pytest
from pydantic import ValidationError

from neurode.analysis.optimize import OptimizeRequest, optimize_inputs
from neurode.data.batch import Batch
from neurode.errors import InvalidInput, TooLarge
from tests.analysis.formula_engine import (
    BOUNDS,
    POINT,
    collect_values,
    compute_best_spark,
    optimize_engine,
    simulate_engine,
)
from tests.analysis.formula_models import build_regression_model, fit_summary


def test_map_matches_known_optimum_and_is_deterministic():
    grid = {"speed": [2800, 3600, 4400], "load": [20, 50, 80]}
    result = optimize_engine(grid=grid)
    expected = compute_best_spark(
        collect_values(result, "point", "speed"), collect_values(result, "point", "load")
    )
    assert collect_values(result, "settings", "spark") == pytest.approx(expected, abs=0.1)
    assert collect_values(result, "settings", "mixture") == pytest.approx(1.05, abs=0.001)
    assert result == optimize_engine(grid=grid)


def test_active_limit_gives_known_boundary_optimum():
    # Unconstrained, NOx is 25.375. The cheapest way to lose 2 is 1 from each setting, costing 2.
    (point,) = optimize_engine(limits={"NOx": {"max": 23.375}}).points
    assert point.outputs["NOx"] <= 23.375
    assert point.objective == pytest.approx(202, abs=0.01)


def test_weighted_sum_is_maximized():
    (point,) = optimize_engine(objective={"maximize": {"fuel": -1, "NOx": -2}}).points
    assert point.settings == pytest.approx({"spark": 13.5, "mixture": 1.0}, rel=0.005)
    assert point.objective == pytest.approx(-202 - 2 * 23.375, abs=0.01)


def test_unreachable_limit_reports_best_attainable():
    (point,) = optimize_engine(limits={"NOx": {"max": 30}, "fuel": {"max": 190}}).points
    (limit,) = point.reason.limits
    assert (point.feasible, point.settings, point.reason.code) == (False, None, "limit_unreachable")
    assert (limit.output, limit.best_attainable) == ("fuel", pytest.approx(200, abs=0.01))


def test_conflicting_limits_are_reported():
    (point,) = optimize_engine(limits={"NOx": {"max": 22}, "fuel": {"max": 201}}).points
    assert point.reason.code == "limits_conflict"


def test_points_outside_training_region_are_infeasible():
    points = [
        {"speed": 1100, "load": 98},
        {"speed": 9000, "load": 5},
        POINT | {"load": None},
        POINT,
    ]
    result = optimize_engine(points=points)
    assert [point.reason and point.reason.code for point in result.points] == [
        *["outside_data"] * 3,
        None,
    ]
    frame = result.to_frame()
    assert frame.columns[:6] == ["speed", "load", "spark", "mixture", "fuel", "NOx"]
    assert frame["feasible"].to_list() == [False, False, False, True]


def test_settings_stay_within_training_region():
    rng = np.random.default_rng(0)
    load = rng.random(1000)
    model = build_regression_model(["load", "boost"], ["power"], lambda load, boost: [boost])
    summary = fit_summary(model, np.column_stack([load, load + rng.uniform(-0.1, 0.1, 1000)]))
    request = OptimizeRequest(
        points=[{"load": 0.3}], bounds={"boost": (-9, 9)}, objective={"maximize": "power"}
    )
    assert 0.38 < optimize_inputs(model, summary, request).points[0].settings["boost"] < 0.46


def test_search_matches_dense_grid_on_multimodal_surface():
    def compute_multimodal(p, a, b):
        return np.sin(9 * a + 3 * p) * np.cos(7 * b - p) + a * b, np.sin(4 * a) + b**2

    model = build_regression_model("pab", "yz", compute_multimodal)
    summary = fit_summary(model, np.random.default_rng(0).random((3000, 3)))
    request = OptimizeRequest(
        grid={"p": np.linspace(0.1, 0.9, 12).tolist()},
        bounds={"a": (0.05, 0.95), "b": (0.05, 0.95)},
        objective={"minimize": "y"},
        limits={"z": {"min": 0.9}},
        confidence=0.5,
    )
    a, b = np.meshgrid(*[np.linspace(0.05, 0.95, 101)] * 2)
    for point in optimize_inputs(model, summary, request).points:
        inputs = np.column_stack([np.full(a.size, point.point["p"]), a.ravel(), b.ravel()])
        y, z = model.compute_outputs(Batch(inputs)).T
        assert (
            point.objective
            <= y[(z >= 0.9) & (summary.region.compute_distances(inputs) <= 1)].min() + 1e-3
        )


def test_max_step_gives_constrained_optimum():
    # The unconstrained optimum has slope 1, so the best allowed map has slope 0.5 and equal mean.
    speeds = np.arange(2700, 4600, 300)
    result = optimize_engine(
        grid={"speed": speeds.tolist(), "load": [48, 52]}, max_step={"spark": 0.5}
    )
    spark = collect_values(result, "settings", "spark").reshape(-1, 2)
    assert np.abs(np.diff(spark, axis=0)).max() <= 0.5
    assert spark.mean(axis=1) == pytest.approx(19.5 + 0.5 * np.arange(-3, 4), abs=0.15)


def test_max_step_yields_to_limits_by_the_least_amount():
    # The optima are 7 apart, and each point can move by 4 * sqrt(0.1).
    grid = {"speed": [2700, 4800], "load": [50]}
    result = optimize_engine(grid=grid, max_step={"spark": 0.1}, limits={"fuel": {"max": 200.1}})
    assert collect_values(result, "outputs", "fuel").max() <= 200.1
    step = np.ptp(collect_values(result, "settings", "spark"))
    assert step == pytest.approx(7 - 8 * 0.1**0.5, abs=0.05)
    assert [point.exceeds_max_step for point in result.points] == [["spark"]] * 2
    assert "'spark' exceeds 'max_step'" in result.notes[0]


def test_max_step_and_active_limits_both_hold_where_they_can():
    grid = {"speed": np.linspace(2700, 4800, 6).tolist(), "load": [20, 40, 60, 80]}
    limits = {"NOx": {"max": np.tile([25, 25, 22, 25], 6).tolist()}}
    result = optimize_engine(grid=grid, max_step={"spark": 0.4, "mixture": 0.01}, limits=limits)
    assert (collect_values(result, "outputs", "NOx") <= limits["NOx"]["max"]).all()
    for name, max_step in (("spark", 0.4), ("mixture", 0.01)):
        values = collect_values(result, "settings", name).reshape(6, 4)
        assert max(np.abs(np.diff(values, axis=axis)).max() for axis in (0, 1)) <= max_step


def test_each_point_has_its_own_limit():
    result = optimize_engine(points=[POINT] * 3, limits={"NOx": {"max": [23.375, None, 10]}})
    assert [point.objective for point in result.points[:2]] == pytest.approx([202, 200], abs=0.01)
    assert result.points[2].reason.limits[0].value == 10


def test_target_is_reached_or_approached():
    result = optimize_engine(points=[POINT] * 2, objective={"target": {"fuel": [203, 190]}})
    assert collect_values(result, "outputs", "fuel") == pytest.approx([203, 200], abs=0.01)
    assert [point.objective for point in result.points] == pytest.approx([0, 10], abs=0.01)


def test_two_targets_are_reached_within_max_step():
    result = optimize_engine(
        grid={"speed": [2700, 3000, 3300, 3600], "load": [50]},
        objective={"target": {"fuel": 208, "NOx": 22}},
        max_step={"spark": 2, "mixture": 0.03},
    )
    assert collect_values(result, "outputs", "fuel") == pytest.approx(208, abs=0.02)
    assert collect_values(result, "outputs", "NOx") == pytest.approx(22, abs=0.02)
    assert np.abs(np.diff(collect_values(result, "settings", "spark"))).max() <= 2


def test_max_distance_limits_the_change_from_the_base_map():
    fields = {"base_map": {"spark": [10, 17, 30, 60]}, "max_distance": {"spark": 2}}
    *solved, far = optimize_engine(points=[POINT] * 4, **fields).points
    assert [point.settings["spark"] for point in solved] == pytest.approx([12, 17.5, 28], abs=0.05)
    assert solved[0].settings["spark"] <= 12
    assert (far.reason.code, far.filled["spark"].value) == ("max_distance", 60)


def test_unsolved_points_take_the_base_map_or_else_a_smooth_fill():
    result = optimize_engine(
        grid={"speed": [2700, 3000, 3900, 9000], "load": [50]},
        limits={"fuel": {"max": [None, 100, None, None]}},
        base_map={"mixture": 1},
    )
    assert [point.filled is not None for point in result.points] == [False, True, False, True]
    for point, expected in zip(result.points[1::2], (17.5, 20.5), strict=True):
        fills = {name: (fill.value, fill.source) for name, fill in point.filled.items()}
        assert (point.settings, fills["mixture"]) == (None, (1, "base_map"))
        assert fills["spark"] == (pytest.approx(expected, abs=0.1), "smooth")


def test_request_without_settings_maps_the_outputs():
    grid = {"speed": [1100, 3000], "load": [98], "spark": [20], "mixture": [1]}
    outside, inside = optimize_engine(
        grid=grid, bounds={}, objective=None, base_map={"NOx": 0}
    ).points
    assert [*inside.outputs.values()] == pytest.approx(simulate_engine(3000, 98, 20, 1))
    assert outside.reason.code == "outside_data"
    assert [fill.value for fill in outside.filled.values()] == [inside.outputs["fuel"], 0]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"objective": {"minimize": "nox"}}, "Did you mean 'NOx'"),
        ({"limits": {"NOx": {"max": 30}}, "confidence": 0.95}, "too few held-out.*'confidence'"),
        ({"discrete": {"spark": [50]}}, "none of its values"),
        ({"limits": {"soot": {"max": 1}}}, "'soot' in 'limits'"),
        ({"points": [{"speed": 3000}]}, "'load' must be .* neither"),
        ({"points": [POINT | {"spark": 3}]}, "'spark' must be .* both"),
        ({"points": [POINT | {"speed": "fast"}]}, "speed"),
        ({"bounds": BOUNDS | {"spark": [50, 60]}}, "outside its range in training"),
        ({"points": [POINT, {"speed": 4000, "load": 9}], "max_step": {"spark": 1}}, "'grid'"),
    ],
)
def test_invalid_request_error_names_cause(fields, expected):
    with pytest.raises(InvalidInput, match=expected):
        optimize_engine(**fields)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"bounds": BOUNDS | {"spark": [9, 1]}}, r"must be \[low, high\], got \[9.0, 1.0\]"),
        ({"cycle": {"weights": [1, 2]}}, "'cycle.weights' needs one value for each of the 1 "),
        ({"cycle": {"weights": [0]}}, "weight above 0"),
        ({"limits": {"NOx": {"min": [3], "max": 2}}}, "'min' must be below 'max', got 3 and 2"),
        ({"max_distance": {"spark": 1}}, "not in 'base_map'"),
        ({"base_map": {"load": 1}}, "not in 'bounds'"),
        ({"objective": None}, "both 'bounds' and 'objective'"),
        ({"objective": {"minimize": "fuel", "target": {"NOx": 1}}}, "exactly one of"),
    ],
)
def test_inconsistent_request_is_rejected(fields, expected):
    with pytest.raises(ValidationError, match=expected):
        optimize_engine(**fields)


def test_oversized_request_is_rejected():
    with pytest.raises(TooLarge, match=r"pareto\.count' of 9, this model takes at most 113"):
        optimize_engine(points=[POINT] * 114, pareto={"minimize": "NOx"})
    with pytest.raises(TooLarge):
        optimize_engine(grid={"speed": list(range(10_000)), "load": list(range(10_000))})
