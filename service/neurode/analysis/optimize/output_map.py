"""A map of the predicted outputs, for a request that has no settings."""

import numpy as np

from neurode.algorithms.base import Model
from neurode.analysis.optimize.filling import Filler, build_base_map
from neurode.analysis.optimize.points import (
    decode_points,
    find_adjacent_pairs,
    require_names,
    scale_points,
)
from neurode.analysis.optimize.responses import Responses
from neurode.analysis.optimize.results import OptimizeResult, Reason, Solution, name_values
from neurode.analysis.optimize.schemas import OptimizeRequest, Point
from neurode.analysis.summary import Summary
from neurode.data.prepare.request_filter import build_exclusion_test

_EXCLUDED_MESSAGE = "The filter in 'prepare' kept such points out of the training data."


def predict_map(
    model: Model, summary: Summary, request: OptimizeRequest, points: list[Point]
) -> OptimizeResult:
    """A point outside the training data is filled, not extrapolated."""
    responses = Responses(model, summary, [], [], request.confidence)
    names, region = responses.output_names, summary.region
    require_names(request.base_map, names, "base_map", "outputs")
    inputs, reasons = decode_points(summary, points)
    for index, (warning, *_) in region.build_warnings(inputs).items():
        reasons.setdefault(index, Reason(code="outside_data", message=warning["message"]))
    for index in np.flatnonzero(build_exclusion_test(model.schema)(inputs)).tolist():
        reasons.setdefault(index, Reason(code="outside_data", message=_EXCLUDED_MESSAGE))
    is_solved = ~np.isin(np.arange(len(points)), [*reasons])
    pairs = find_adjacent_pairs(model.schema, inputs)
    base = build_base_map(request, names)
    filler = Filler.build(base, is_solved, scale_points(region, inputs), pairs)
    outputs = filler.fill_values(responses.compute_outputs(inputs))
    solutions = [
        Solution(point=point, feasible=True, settings={}, outputs=name_values(names, outputs[i]))
        if is_solved[i]
        else Solution(
            point=point,
            feasible=False,
            reason=reasons[i],
            filled=filler.describe_point(i, names, outputs) or None,
        )
        for i, point in enumerate(points)
    ]
    return OptimizeResult(settings=[], outputs=names, feasible=is_solved.sum(), points=solutions)
