"""Converting an `OptimizeRequest` to a map problem, and its solution to an `OptimizeResult`."""

from itertools import chain

import numpy as np

from neurode.algorithms.base import Model
from neurode.analysis.optimize.coupling import solve_map
from neurode.analysis.optimize.criteria import Criteria, build_weights
from neurode.analysis.optimize.cycle import Cycle
from neurode.analysis.optimize.diagnosis import diagnose_cycle, diagnose_points
from neurode.analysis.optimize.filling import Filler, build_base_map
from neurode.analysis.optimize.map_problem import MapProblem
from neurode.analysis.optimize.output_map import predict_map
from neurode.analysis.optimize.pareto import trace_front
from neurode.analysis.optimize.points import (
    decode_points,
    find_adjacent_pairs,
    is_tabular,
    require_names,
    scale_points,
    validate_points,
)
from neurode.analysis.optimize.reporting import MapReport
from neurode.analysis.optimize.responses import Responses, list_output_names
from neurode.analysis.optimize.results import OptimizeResult, Reason
from neurode.analysis.optimize.schemas import MAX_POINTS, CycleRequest, OptimizeRequest, Point
from neurode.analysis.optimize.search import Sample, Search
from neurode.analysis.optimize.settings import SettingSpace, check_swept, describe_levels
from neurode.analysis.summary import Summary
from neurode.arrays import F64, Ints
from neurode.data.prepare.request_filter import build_exclusion_test
from neurode.errors import InvalidInput, TooLarge

_MAX_COST = MAX_POINTS * 2**2 * 16  # run time is about points * settings**2 * inputs
_MAX_CYCLE_POINTS = 1024  # a linear program's run time grows faster than its size


def optimize_inputs(model: Model, summary: Summary, request: OptimizeRequest) -> OptimizeResult:
    if not is_tabular(summary):
        raise InvalidInput(
            "optimize_unavailable",
            "Only a model that predicts from one row of tabular columns can be optimised. "
            "Train one with a target, and without 'sequence', 'window' or images.",
        )
    points = request.list_points()
    _validate_size(request, len(model.schema.features))
    validate_points(model.schema, points, [*request.bounds], "grid" if request.grid else "points")
    if not request.bounds:
        return predict_map(model, summary, request, points)
    search, reasons = _build_search(model, summary, request, points)
    levels = {[*request.bounds][index]: values for index, values in search.space.levels.items()}
    notes = check_swept(summary, request) + describe_levels(levels, request.discrete)
    pairs = find_adjacent_pairs(model.schema, search.points)
    if request.max_step and not len(pairs) and len(points) > 1:
        raise InvalidInput(
            "not_a_map",
            "'max_step' applies between points that differ in exactly one number, and no two of "
            "these do. Give a 'grid', or omit 'max_step'.",
        )

    sample = search.evaluate_sample()
    start = _solve_points(search, sample, reasons)
    problem = _build_problem(request, search, pairs, reasons)
    report = MapReport(request, problem, solve_map(problem, sample, start))
    result = report.build_result(points, reasons, notes)
    has_solution = result.feasible > 0
    if request.cycle is not None:
        reason = diagnose_cycle(problem, sample, start, report.responses) if has_solution else None
        result.cycle = report.build_cycle_result(reason if has_solution else reasons[0])
        has_solution = result.cycle.feasible
    if request.pareto is not None:
        result.front = []
        if has_solution:
            weights = build_weights(search.responses, request.pareto)
            maps = trace_front(problem, sample, start, report.values, weights, request.pareto.count)
            result.front = [
                MapReport(request, problem, each).build_front_solution() for each in maps
            ]
    return result


def _validate_size(request: OptimizeRequest, input_count: int) -> None:
    width, map_count = len(request.bounds), request.pareto.count if request.pareto else 1
    max_points = min(_MAX_COST // (max(width, 1) ** 2 * max(input_count, 16)), MAX_POINTS)
    if request.cycle or request.pareto:
        max_points = min(max_points, _MAX_CYCLE_POINTS)
    if request.point_count > (max_points := max(max_points // map_count, 1)):
        qualifier = f" and a 'pareto.count' of {map_count}" if request.pareto else ""
        qualifier += " in a 'cycle'" if request.cycle else ""
        raise TooLarge(
            "limit_exceeded",
            f"With {width} settings{qualifier}, this model takes at most {max_points:,} points "
            f"in one request, got {request.point_count:,}. Split the map, or fix some settings.",
        )


def _build_search(
    model: Model, summary: Summary, request: OptimizeRequest, points: list[Point]
) -> tuple[Search, dict[int, Reason]]:
    """Also return a reason for each point that is infeasible at any setting."""
    assert request.objective is not None
    names, outputs = [*request.bounds], list_output_names(model.schema)
    objectives = {
        "objective": [*request.objective.weights, *(request.objective.target or {})],
        "pareto": [*request.pareto.weights] if request.pareto else [],
    }
    limited = {
        "limits": [*request.limits],
        "cycle.limits": [*(request.cycle or CycleRequest()).limits],
    }
    for field, given in objectives.items():
        require_names(given, [*outputs, *names], field, "outputs or settings")
    for field, given in limited.items():
        require_names(given, outputs, field, "outputs")
    responses = Responses(
        model, summary, chain(*objectives.values()), chain(*limited.values()), request.confidence
    )
    space = SettingSpace.build(summary, request, build_base_map(request, names))
    lowest = dict(zip(names, space.low.tolist(), strict=True))
    inputs, reasons = decode_points(summary, [point | lowest for point in points])
    for point, index in np.argwhere(space.box[0] > space.box[1]).tolist():
        message = (
            f"No value of '{names[index]}' within its bounds and its range in training is within "
            "'max_distance' of the base map."
        )
        reasons.setdefault(point, Reason(code="max_distance", message=message))
        space.box[:, point, index] = 0
    criteria = Criteria.build(responses, request.objective, request.limits, len(points))
    find_excluded = build_exclusion_test(model.schema)
    search = Search(responses, summary.region, find_excluded, criteria, space, inputs, len(points))
    return search, reasons


def _solve_points(search: Search, sample: Sample, reasons: dict[int, Reason]) -> F64:
    """Return each point's own optimum [points, settings], and add the infeasible to `reasons`."""
    points = np.delete(np.arange(len(search.points)), [*reasons])
    values = np.zeros((len(search.points), search.space.width))
    if len(points):
        subset = search.select_points(points)
        best = subset.find_best(sample.select_points(points))
        values[points] = search.space.unscale_settings(best.settings)
        reasons |= {int(points[i]): reason for i, reason in diagnose_points(subset, best).items()}
    return values


def _build_problem(
    request: OptimizeRequest, search: Search, pairs: Ints, reasons: dict[int, Reason]
) -> MapProblem:
    count, names = len(search.points), [*request.bounds]
    is_solved = ~np.isin(np.arange(count), [*reasons])
    coordinates = scale_points(search.region, search.points)
    filler = Filler.build(build_base_map(request, names), is_solved, coordinates, pairs)
    cycle = Cycle.build(
        request.cycle or CycleRequest(), search.responses, search.criteria.scale, count
    )
    max_step = np.array([request.max_step.get(name, np.inf) for name in names])
    return MapProblem(search, filler, cycle, pairs, max_step)
