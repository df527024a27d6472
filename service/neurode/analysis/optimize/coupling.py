"""From each point's own optimum to the best map within `max_step` and the cycle's limits."""

import numpy as np

from neurode.analysis.optimize.cycle import allocate_limits
from neurode.analysis.optimize.map_problem import MapProblem
from neurode.analysis.optimize.refinement import refine_map
from neurode.analysis.optimize.search import Sample
from neurode.arrays import F64
from neurode.kernels.local_search import CONSTRAINT_PENALTY


def solve_map(problem: MapProblem, sample: Sample, start: F64) -> F64:
    """`start` [points, settings] has each solved point's own optimum. Return the filled map."""
    values = problem.fill_map(start)
    if not problem.is_solved.any():
        return values
    if problem.cycle.compute_violations(problem.compute_responses(values)).any():
        values = problem.fill_map(_meet_cycle_limits(problem, sample, values))
    elif not problem.compute_step_excess(values).any():
        return values
    starts = [values]
    if problem.compute_step_excess(values)[:, [*problem.search.space.levels]].any():
        starts = [_smooth_discrete_settings(problem, values, sign) for sign in (1, -1)]
    return min((refine_map(problem, each) for each in starts), key=lambda result: result[0])[1]


def _meet_cycle_limits(problem: MapProblem, sample: Sample, values: F64) -> F64:
    """Only the solved points that have a weight change. The others use part of each limit."""
    weights, space = problem.cycle.weights, problem.search.space
    if not (mask := problem.is_solved & (weights > 0)).any():
        return values
    matrix, bounds = problem.cycle.build_constraints()
    bounds = bounds - matrix @ (weights[~mask] @ problem.compute_responses(values)[~mask])
    search = problem.search.select_points(mask)
    start = search.evaluate_settings(space.scale_values(values[mask]))
    start.merit[:] = 0  # feasible, even if scaling has rounded it past a limit's margin
    sample, values = sample.select_points(mask), values.copy()
    values[mask] = space.unscale_settings(
        allocate_limits(search, sample, start, weights[mask], matrix, bounds)
    )
    return values


def _smooth_discrete_settings(problem: MapProblem, values: F64, sign: int) -> F64:
    """Return the lower (`sign` 1) or upper (-1) envelope within `max_step`, with the continuous
    settings optimized again. A point that is infeasible there keeps its `values`."""
    search, pairs, envelope = problem.search, problem.pairs, values.copy()
    for index, levels in search.space.levels.items():
        levels, column = np.sort(sign * levels), sign * values[:, index]
        while True:
            ceilings = column.copy()
            np.minimum.at(
                ceilings, pairs, column[pairs[:, ::-1]] + (1 + 1e-9) * problem.max_step[index]
            )
            lowered = levels[(levels.searchsorted(ceilings, side="right") - 1).clip(min=0)]
            if not (is_lowered := (ceilings < column) & (lowered < column)).any():
                break
            column[is_lowered] = lowered[is_lowered]
        envelope[:, index] = sign * column
    points = np.flatnonzero(problem.is_solved & (envelope != values).any(axis=1))
    smoothed = values.copy()
    if len(points):
        start = search.space.scale_values(envelope[points])
        best = search.select_points(points).search_locally(start, 0.3, 0.02)
        is_feasible = best.merit < CONSTRAINT_PENALTY
        smoothed[points[is_feasible]] = search.space.unscale_settings(best.settings[is_feasible])
    return problem.fill_map(smoothed)
