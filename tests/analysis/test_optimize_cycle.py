"""Limits on weighted means, and Pareto fronts."""

from itertools import product

import numpy as np
import pytest

from neurode.analysis.optimize import OptimizeRequest, optimize_inputs
from tests.analysis.formula_engine import POINT, collect_values, optimize_engine
from tests.analysis.formula_models import build_regression_model, fit_summary

GRID = {"speed": [2700, 3300, 3900, 4500], "load": [50]}
WEIGHTS = [4, 3, 2, 1]
# Without limits the mean NOx is 25.625. Lowering a point's NOx by d costs d**2 / 2 of fuel.
CYCLE = {"weights": WEIGHTS, "limits": {"NOx": {"max": 23.625}}}
UNIT_SQUARE = np.random.default_rng(0).random((1000, 2))


def optimize_formula(formula, inputs=UNIT_SQUARE, targets=None, **fields):
    """The model maps a fixed `p` and a setting `x` to fuel and NOx."""
    model = build_regression_model("px", ["fuel", "NOx"], formula)
    fields = {
        "bounds": {"x": [0, 9]},
        "objective": {"minimize": "fuel"},
        "confidence": 0.5,
    } | fields
    return optimize_inputs(model, fit_summary(model, inputs, targets), OptimizeRequest(**fields))


def test_cycle_limit_gives_known_optimum():
    result = optimize_engine(grid=GRID, cycle=CYCLE)
    assert result.cycle.feasible
    assert result.cycle.objective == pytest.approx(202, abs=0.01)
    nox = np.average(collect_values(result, "outputs", "NOx"), weights=WEIGHTS)
    assert result.cycle.outputs["NOx"] == pytest.approx(nox)
    assert nox <= 23.625


def test_cycle_combines_with_point_limits_max_step_and_max_distance():
    result = optimize_engine(
        grid=GRID,
        cycle=CYCLE,
        limits={"NOx": {"max": [None, None, None, 23]}},
        max_step={"spark": 0.5},
        base_map={"mixture": 1.05},
        max_distance={"mixture": 0.03},
    )
    nox = collect_values(result, "outputs", "NOx")
    assert np.average(nox, weights=WEIGHTS) <= 23.625
    assert nox[3] <= 23
    assert np.abs(np.diff(collect_values(result, "settings", "spark"))).max() <= 0.5
    assert collect_values(result, "settings", "mixture").min() >= 1.02
    # By SciPy's SLSQP on the formulas.
    assert result.cycle.objective == pytest.approx(203.607, abs=0.02)


def test_filled_points_count_towards_the_mean():
    result = optimize_engine(
        points=[POINT, POINT | {"load": 60}],
        cycle={"limits": {"NOx": {"max": 24}}},
        limits={"fuel": {"max": [None, 100]}},
        base_map={"spark": 20, "mixture": 1},
    )
    solved, filled = result.points
    assert (filled.filled["NOx"].value, filled.filled["NOx"].source) == (25, "prediction")
    assert solved.outputs["NOx"] == pytest.approx(23, abs=0.01)


def test_unreachable_cycle_limit_reports_best_attainable():
    limits = {"fuel": {"max": 199}, "NOx": {"max": 24}}
    cycle = optimize_engine(grid=GRID, cycle={"limits": limits}).cycle
    (unmet,) = cycle.reason.limits
    assert (cycle.feasible, cycle.reason.code) == (False, "limit_unreachable")
    assert (unmet.output, unmet.best_attainable) == ("fuel", pytest.approx(200, abs=0.01))


def test_conflicting_cycle_limits_are_reported():
    limits = {"fuel": {"max": 201}, "NOx": {"max": 22}}
    assert (
        optimize_engine(grid=GRID, cycle={"limits": limits}).cycle.reason.code == "limits_conflict"
    )


def test_cycle_finds_the_other_side_of_a_peak():
    # Fuel is least at 0.4, from where NOx falls to the left. Its fall to the right is cheaper.
    def compute_outputs(p, x):
        fuel = np.where(x < 0.4, 10, 0.1) * (x - 0.4) ** 2
        return fuel, np.exp(-(((x - 0.5) / 0.15) ** 2))

    fields = {"grid": {"p": [0.3, 0.5, 0.7]}, "cycle": {"limits": {"NOx": {"max": np.exp(-4)}}}}
    result = optimize_formula(compute_outputs, **fields)
    assert collect_values(result, "settings", "x") == pytest.approx(0.8, abs=0.005)


@pytest.mark.parametrize("max_step", [{}, {"x": 1}])
@pytest.mark.parametrize("max_nox", [0.7, 1.1, 1.6])
def test_discrete_cycle_is_close_to_exhaustive_search(max_step, max_nox):
    def compute_outputs(p, x):
        return 10 + (3 - x) ** 2 * (1 - p) / 4, x * (0.2 + p)

    points, weights = np.linspace(0.1, 0.9, 6), np.array([5, 1, 4, 2, 6, 2]) / 20
    result = optimize_formula(
        compute_outputs,
        np.column_stack([UNIT_SQUARE[:, 0], UNIT_SQUARE[:, 1] // 0.25]),
        grid={"p": points.tolist()},
        cycle={"weights": weights.tolist(), "limits": {"NOx": {"max": max_nox}}},
        max_step=max_step,
    )
    maps = np.array([*product(range(4), repeat=6)])
    maps = maps[np.abs(np.diff(maps)).max(axis=1) <= max_step.get("x", 9)]
    assert collect_values(result, "settings", "x").tolist() in maps.tolist()
    fuel, nox = np.array(compute_outputs(points, maps)) @ weights
    assert result.cycle.outputs["NOx"] <= max_nox
    assert result.cycle.objective < 1.005 * fuel[nox < max_nox - 1e-4].min()


@pytest.mark.parametrize(("point_count", "fraction"), [(1, 1), (16, 0.5)])
def test_margin_of_a_mean_is_less_than_that_of_a_point(point_count, fraction):
    x = UNIT_SQUARE[:, 1:]
    result = optimize_formula(
        lambda p, x: (-x, x),
        targets=np.random.default_rng(1).normal(x * [-1, 1], 0.1),
        grid={"p": np.linspace(0.2, 0.8, point_count).tolist()},
        cycle={"limits": {"NOx": {"max": 0.6}}},
        confidence=0.95,
    )
    assert 0.6 - result.cycle.outputs["NOx"] == pytest.approx(fraction * 0.1645, rel=0.15)
    assert result.cycle.intervals["NOx"][1] == pytest.approx(0.6, abs=0.001)


def test_front_of_a_cycle_matches_known_trade_off():
    pareto, limits = {"minimize": "NOx", "count": 4}, {"fuel": {"max": 204.5}}
    result = optimize_engine(grid=GRID, cycle={"weights": WEIGHTS}, pareto=pareto, limits=limits)
    savings = 25.625 - np.array([solution.pareto_objective for solution in result.front])
    assert savings == pytest.approx([0, 1, 2, 3], abs=0.02)
    assert [each.objective for each in result.front] == pytest.approx(
        200 + savings**2 / 2, abs=0.01
    )
    assert result.to_frame()["solution"].to_list() == sorted([0, 1, 2, 3] * 4)


def test_front_includes_its_concave_part():
    fields = {"points": [{"p": 0.5}], "bounds": {"x": [0.1, 0.9]}}
    pareto = {"maximize": "NOx", "count": 5}
    front = optimize_formula(lambda p, x: (x, x**2), pareto=pareto, **fields).front
    expected = np.linspace(0.01, 0.81, 5) ** 0.5
    assert [each.settings[0]["x"] for each in front] == pytest.approx(expected, abs=0.005)


def test_front_of_objectives_that_agree_is_one_solution():
    fields = {"points": [{"p": 0.5}], "pareto": {"minimize": "NOx"}}
    assert len(optimize_formula(lambda p, x: (x, 2 * x), **fields).front) == 1
