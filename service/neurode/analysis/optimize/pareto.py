"""The Pareto front between two objectives, by the epsilon-constraint method.

Unlike weighted sums, limits on the second objective also reach the concave parts of a front.
"""

from dataclasses import replace

import numpy as np

from neurode.analysis.optimize.coupling import solve_map
from neurode.analysis.optimize.cycle import MeanLimit
from neurode.analysis.optimize.map_problem import MapProblem
from neurode.analysis.optimize.search import Sample
from neurode.arrays import F64
from neurode.kernels.local_search import CONSTRAINT_PENALTY

_TOLERANCE = 1e-3
"""Two maps are one solution if an objective differs by less than this fraction of its scale."""


def trace_front(
    problem: MapProblem, sample: Sample, start: F64, first: F64, weights: F64, count: int
) -> list[F64]:
    """Return up to `count` maps, from the best in the problem's objective to the best in the sum
    with these `weights`. `first` is the map that `solve_map` gave for `start`."""
    criteria, cycle = problem.search.criteria, problem.cycle

    def measure_objectives(values: F64) -> tuple[float, float]:
        outputs = problem.compute_responses(values)
        if cycle.compute_violations(outputs).any():
            return np.inf, np.inf
        objective = cycle.weights @ criteria.compute_objective(outputs)
        return float(objective), float(cycle.weights @ outputs @ weights)

    maps = [first, _solve_second_objective(problem, sample, start, weights)]
    ends = [measure_objectives(values)[1] for values in maps]
    tolerance = _TOLERANCE * np.abs(weights) @ criteria.scale
    if np.isfinite(ends).all() and ends[0] - ends[1] > tolerance:
        for value in np.linspace(ends[0], ends[1], count)[1:-1].tolist():
            limits = [*cycle.limits, MeanLimit("pareto", "max", value, weights)]
            maps.append(
                solve_map(replace(problem, cycle=replace(cycle, limits=limits)), sample, start)
            )
    objectives, front, lowest = [measure_objectives(values) for values in maps], [], np.inf
    for index in sorted(range(len(maps)), key=objectives.__getitem__):
        if objectives[index][1] < lowest - tolerance:
            front.append(maps[index])
            lowest = objectives[index][1]
    return front


def _solve_second_objective(problem: MapProblem, sample: Sample, start: F64, weights: F64) -> F64:
    """The first objective keeps a small weight, to break ties."""
    criteria, mask = problem.search.criteria, problem.is_solved
    factor = _TOLERANCE * (np.abs(weights) @ criteria.scale) / criteria.objective_scale
    criteria = replace(
        criteria,
        weights=weights + factor * criteria.weights,
        target_weights=factor * criteria.target_weights,
    )
    search, values = replace(problem.search, criteria=criteria), start.copy()
    best = search.select_points(mask).find_best(sample.select_points(mask))
    is_feasible = best.merit < CONSTRAINT_PENALTY
    settings = search.space.unscale_settings(best.settings)
    values[np.flatnonzero(mask)[is_feasible]] = settings[is_feasible]
    return solve_map(replace(problem, search=search), sample, values)
