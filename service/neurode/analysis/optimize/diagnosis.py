"""Why a point or a cycle is infeasible."""

from dataclasses import replace

import numpy as np

from neurode.analysis.optimize.coupling import solve_map
from neurode.analysis.optimize.map_problem import MapProblem
from neurode.analysis.optimize.results import Reason, Unmet
from neurode.analysis.optimize.search import Candidates, Sample, Search
from neurode.arrays import F64
from neurode.kernels.local_search import CONSTRAINT_PENALTY, REGION_PENALTY

_OUTSIDE_DATA = "No setting within the bounds puts this point inside the training data."


def diagnose_points(search: Search, best: Candidates) -> dict[int, Reason]:
    """Optimize each violated limit alone, to tell an unreachable limit from conflicting ones."""
    criteria, names = search.criteria, search.responses.names
    is_outside = best.merit >= REGION_PENALTY
    is_infeasible = ~is_outside & (best.merit >= CONSTRAINT_PENALTY)
    conflicting: dict[int, list[Unmet]] = {i: [] for i in np.flatnonzero(is_infeasible).tolist()}
    unreachable: dict[int, list[Unmet]] = {i: [] for i in conflicting}
    infinite = np.full(criteria.lower.shape, np.inf)
    limit_count = np.isfinite([criteria.lower, criteria.upper]).any(axis=1).sum()
    for sign, limits in ((-1, criteria.lower), (1, criteria.upper)):
        for output in np.flatnonzero(np.isfinite(limits).any(axis=0)).tolist():
            attained = best.outputs[:, output].copy()
            violated = is_infeasible & criteria.violates_limit(attained, output, sign)
            if violated.any() and limit_count > 1:
                relaxed = criteria.replace_objective(sign * np.eye(len(names))[output])
                relaxed = replace(relaxed, lower=-infinite, upper=infinite)
                optimum = replace(search, criteria=relaxed).select_points(violated).find_best()
                values = optimum.outputs[:, output]
                attained[violated] = sign * np.minimum(sign * values, sign * attained[violated])
            is_unreachable = criteria.violates_limit(attained, output, sign)
            for point in np.flatnonzero(violated).tolist():
                unmet = Unmet(
                    output=names[output],
                    limit="max" if sign > 0 else "min",
                    value=limits[point, output],
                    best_attainable=attained[point],
                )
                (unreachable if is_unreachable[point] else conflicting)[point].append(unmet)
    outside = Reason(code="outside_data", message=_OUTSIDE_DATA)
    return dict.fromkeys(np.flatnonzero(is_outside).tolist(), outside) | {
        i: _build_limit_reason(unreachable[i], conflicting[i], search.responses.confidence)
        for i in conflicting
    }


def diagnose_cycle(problem: MapProblem, sample: Sample, start: F64, outputs: F64) -> Reason | None:
    """As `diagnose_points`. `outputs` are those of the map that `solve_map` gave for `start`."""
    cycle, unreachable, conflicting = problem.cycle, list[Unmet](), list[Unmet]()
    for index in np.flatnonzero(cycle.compute_violations(outputs)).tolist():
        limit = cycle.limits[index]
        alone, nearest = replace(problem, cycle=replace(cycle, limits=[limit])), outputs
        if len(cycle.limits) > 1:
            nearest = alone.compute_responses(solve_map(alone, sample, start))
        attained = cycle.weights @ nearest @ limit.coefficients
        unmet = Unmet(
            output=limit.output, limit=limit.side, value=limit.value, best_attainable=attained
        )
        (unreachable if alone.cycle.compute_violations(nearest) else conflicting).append(unmet)
    if not unreachable and not conflicting:
        return None
    confidence = problem.search.responses.confidence
    return _build_limit_reason(unreachable, conflicting, confidence, "map", "a cycle mean of ")


def _build_limit_reason(
    unreachable: list[Unmet],
    conflicting: list[Unmet],
    confidence: float | None,
    subject: str = "setting",
    prefix: str = "",
) -> Reason:
    suffix = "" if confidence is None else f" with {100 * confidence:g}% confidence"

    def format_limit(limit: Unmet) -> str:
        side = "most" if limit.limit == "max" else "least"
        return f"{prefix}{limit.output} at {side} {limit.value:g}{suffix}"

    if unreachable:
        message = " ".join(
            f"No {subject} has {format_limit(limit)}: the best is {limit.best_attainable:.4g}."
            for limit in unreachable
        )
        return Reason(code="limit_unreachable", message=message, limits=unreachable)
    limits = " and ".join(map(format_limit, conflicting))
    message = f"Each limit can be met, but not all at once. The nearest {subject} misses {limits}."
    return Reason(code="limits_conflict", message=message, limits=conflicting)
