"""Converting a `SuggestRequest` to a design problem, and its solution to a `SuggestResult`."""

import numpy as np

from neurode.algorithms.base import Model
from neurode.analysis.columns import compute_outputs
from neurode.analysis.optimize.criteria import Criteria
from neurode.analysis.optimize.points import is_tabular, require_names
from neurode.analysis.optimize.responses import Responses
from neurode.analysis.optimize.results import name_values
from neurode.analysis.optimize.search import sample_low_discrepancy
from neurode.analysis.suggest.schemas import SuggestRequest, SuggestResult
from neurode.analysis.suggest.space import InputSpace
from neurode.analysis.suggest.uncertainty import fit_error_process
from neurode.analysis.summary import Summary
from neurode.arrays import F64
from neurode.data.prepare.request_filter import ExclusionTest, build_exclusion_test
from neurode.data.schema import Schema
from neurode.errors import InvalidInput
from neurode.kernels.local_search import CONSTRAINT_PENALTY

_SAMPLE_ROWS, _MAX_SAMPLE_BATCHES = 1024, 32
_FACE_MARGIN = 0.1
"""Candidates are denser on the faces of the bounds, where a model extrapolates."""


def suggest_points(model: Model, summary: Summary, request: SuggestRequest) -> SuggestResult:
    if not is_tabular(summary) or model.schema.task != "regression":
        raise InvalidInput(
            "suggest_unavailable",
            "Suggestions need a model that predicts numbers from one row of tabular columns. "
            "Train one with a numeric target, and without 'sequence', 'window' or images.",
        )
    require_names(request.limits, model.schema.targets, "limits", "outputs")
    space = InputSpace.build(summary, request)
    responses = Responses(model, summary, [], request.limits, request.confidence)
    criteria, notes = Criteria.build(responses, None, request.limits, 1), [*space.notes]
    find_excluded = build_exclusion_test(model.schema)
    candidates = _sample_allowed(space, responses, criteria, find_excluded, _FACE_MARGIN)
    if not (count := min(request.count, len(candidates))):
        raise InvalidInput("limit_unreachable", _describe_unreachable(model.schema, request))
    if count < request.count:
        notes.append(f"Only {count} distinct points were found within the bounds and the limits.")
    reference = _sample_allowed(space, responses, criteria, find_excluded, 0)
    reference = reference if len(reference) else candidates
    process, weights = fit_error_process(model, summary, space, reference, candidates)
    inputs = candidates[process.select_candidates(weights, space.scale_inputs(candidates), count)]
    if outside_count := int((summary.region.compute_distances(inputs) > 1).sum()):
        notes.append(
            f"{outside_count} of the points are outside the training data, where the predicted "
            "outputs are extrapolations. Check that they are safe to measure."
        )
    rows = [space.fixed | name_values(space.names, row[space.indices]) for row in inputs]
    return SuggestResult(
        points=[{name: row[name] for name in model.schema.feature_names} for row in rows],
        outputs=[name_values(model.schema.targets, row) for row in compute_outputs(model, inputs)],
        confidence=responses.confidence,
        notes=notes,
    )


def _describe_unreachable(schema: Schema, request: SuggestRequest) -> str:
    conditions, advice = [], "Widen 'bounds'."
    if schema.prepare and schema.prepare.filter:
        conditions.append(f"the version's filter ({schema.prepare.filter})")
    if request.limits:
        conditions.append(f"'limits' at a 'confidence' of {request.confidence}")
        advice = "Relax them, or lower 'confidence': 0.5 limits the prediction alone."
    return f"No point within the bounds meets {' and '.join(conditions)}. {advice}"


def _sample_allowed(
    space: InputSpace,
    responses: Responses,
    criteria: Criteria,
    find_excluded: ExclusionTest,
    margin: float,
) -> F64:
    """Return [rows, inputs]: distinct rows that meet the limits and the filter, perhaps none."""
    sample = sample_low_discrepancy(_SAMPLE_ROWS * _MAX_SAMPLE_BATCHES, len(space.names), margin)
    parts = []
    for batch in np.split(sample, _MAX_SAMPLE_BATCHES):
        inputs = space.build_allowed_inputs(batch)
        merit = criteria.compute_merit(responses.compute_values(inputs), np.zeros(len(inputs)))
        parts.append(inputs[(merit < CONSTRAINT_PENALTY) & ~find_excluded(inputs)])
        if sum(map(len, parts)) >= _SAMPLE_ROWS:
            break
    inputs = np.vstack(parts)[:_SAMPLE_ROWS]
    return inputs[np.sort(np.unique(inputs[:, space.indices], axis=0, return_index=True)[1])]
