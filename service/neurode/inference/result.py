"""A forward pass and its predictions, for requests and for score jobs."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurode.algorithms import registry
from neurode.algorithms.base import Prediction, PredictOptions
from neurode.arrays import Bools, Floats
from neurode.data.batch import Batch
from neurode.data.binding import restore_request_order
from neurode.data.json_chunks import iterate_slices
from neurode.data.scalar_rows import CompleteBatch
from neurode.data.schema import Schema
from neurode.inference.output_limit import count_outputs
from neurode.registry.model_format import ServableModel


@dataclass(frozen=True, eq=False)
class InferenceOptions:
    """Only requests with the same instance share a batch, as hashing the fields would be slow."""

    explain: bool = False
    interval: float | None = None
    record: bool = True
    """Whether the request enters the traffic counts and the prediction log."""
    model_options: PredictOptions = PredictOptions()  # noqa: RUF009 (immutable)


DEFAULT_OPTIONS = InferenceOptions()
_REFERRAL_WARNING = {
    "column": None,
    "code": "referred",
    "message": "Referred whatever the risk: a number is far out of range, or too much is missing.",
}


class InferenceResult:
    """Computes `outputs` at once. Prediction dicts cost more, so they are built on demand."""

    def __init__(
        self,
        servable: ServableModel,
        rows: Batch,
        options: InferenceOptions = DEFAULT_OPTIONS,
        *,
        is_logged: bool = False,
    ) -> None:
        model = servable.model
        if options.explain:
            registry.require_capability(model.algorithm, "explain")
        self.servable, self.rows, self._options = servable, rows, options
        self.is_logged, self.output_count = is_logged, count_outputs(model.schema)
        is_supervised = model.schema.task in ("classification", "regression")
        self.outputs = model.compute_outputs(rows) if is_supervised else None
        record = servable.version.record
        self.model_name, self.version_number = record.model, record.version

    @cached_property
    def predictions(self) -> list[Prediction]:
        return self._build_predictions(self.rows, self.outputs)

    @cached_property
    def unreliable_mask(self) -> Bools | None:
        """The rows that the policy refers whatever their risk, or None if there are none."""
        check = self.servable.version.referral_check
        return check.find_unreliable(self.rows) if check else None

    def iterate_chunks(self, part: slice) -> Iterator[list[Prediction]]:
        """Yield the predictions of `part` in chunks, holding as few as possible at a time."""
        rows, outputs = self.rows, self.outputs
        # Sequences and windows span rows, and explanations and log entries cover a whole request.
        is_row_wise = rows.sequence_offsets is None and rows.source_indices is None
        if not is_row_wise or self._options.explain or self.is_logged:
            yield from drain_in_chunks(self.predictions, self.servable.model.schema)
            return
        indices = np.arange(part.start, part.stop)
        for chunk in map(indices.__getitem__, iterate_slices(len(indices), self.output_count)):
            chunk_outputs = None if outputs is None else outputs[chunk]
            yield self._build_predictions(rows.take(chunk), chunk_outputs)

    def _build_predictions(self, rows: Batch, outputs: Floats | None) -> list[Prediction]:
        servable, model, options = self.servable, self.servable.model, self._options
        predictions = model.predict(rows, options.model_options, outputs)
        if options.interval is not None:
            raw_values = model.compute_outputs(rows) if outputs is None else outputs
            intervals = servable.version.summary.compute_intervals(
                rows, raw_values, options.interval
            )
            for prediction, interval in zip(predictions, intervals, strict=True):
                prediction["intervals"] = interval
        if options.explain:
            explanations = servable.explainer.explain(rows)
            for prediction, explanation in zip(predictions, explanations, strict=True):
                prediction.update(explanation)
        return postprocess_predictions(servable, rows, predictions, outputs)


def postprocess_predictions(
    servable: ServableModel, rows: Batch, predictions: list[Prediction], outputs: Floats | None
) -> list[Prediction]:
    """Add decisions and warnings, and restore the order of the request's rows."""
    version, schema = servable.version, servable.model.schema
    policy, region = version.record.policy, version.summary.region
    by_row = region.build_warnings(rows.features) if rows.sequence_offsets is None else {}
    if policy is not None and outputs is not None:
        # A complete row with no warning is never unreliable, so the usual request skips the check.
        check = version.referral_check if by_row or type(rows) is not CompleteBatch else None
        is_unreliable = check.find_unreliable(rows) if check else None
        decisions = policy.compute_decisions(schema, outputs, is_unreliable)
        for prediction, decision in zip(predictions, decisions, strict=True):
            prediction["decision"] = decision
        if is_unreliable is not None:
            for index in np.flatnonzero(is_unreliable).tolist():
                by_row.setdefault(index, []).append(_REFERRAL_WARNING)
    for index, warnings in by_row.items():
        predictions[index]["warnings"] = warnings
    predictions = restore_request_order(schema, rows, predictions)
    for index, warnings in version.decoder.find_warnings(rows).items():
        predictions[index]["warnings"] = warnings + predictions[index].get("warnings", [])
    return predictions


def drain_in_chunks(predictions: list[Prediction], schema: Schema) -> Iterator[list[Prediction]]:
    """Empties `predictions`. Freeing them all at once would hold the GIL for too long."""
    parts = iterate_slices(len(predictions), count_outputs(schema))
    chunks = deque(predictions[part] for part in parts)
    predictions.clear()
    while chunks:
        yield chunks.popleft()
