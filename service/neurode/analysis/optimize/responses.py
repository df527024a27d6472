"""The quantities that the objective and the limits refer to, as a function of the inputs."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from neurode.algorithms.base import Model
from neurode.analysis.columns import compute_outputs
from neurode.analysis.optimize.schemas import NO_MARGIN_CONFIDENCE
from neurode.analysis.summary import Summary
from neurode.arrays import F64
from neurode.data.batch import Batch
from neurode.data.schema import Schema
from neurode.errors import InvalidInput


class Responses:
    """The columns are the outputs and settings that the request names, then the low and the high
    end of the prediction interval of each output whose limits have a confidence."""

    def __init__(
        self,
        model: Model,
        summary: Summary,
        objective_names: Iterable[str],
        limited_names: Iterable[str],
        confidence: float,
    ) -> None:
        self._model, self._summary, schema = model, summary, model.schema
        self._class_values = _parse_class_values(schema)
        self.output_names, limited = list_output_names(schema), [*dict.fromkeys(limited_names)]
        named = dict.fromkeys([*objective_names, *limited])
        outputs = [name for name in named if name in self.output_names]
        settings = [name for name in named if name not in self.output_names]
        self._output_indices = [self.output_names.index(name) for name in outputs]
        self._setting_indices = [schema.feature_names.index(name) for name in settings]
        has_margin = schema.task == "regression" and confidence > NO_MARGIN_CONFIDENCE
        self._bounded = limited if has_margin else []
        self.confidence = confidence if self._bounded else None
        self.names = [*outputs, *settings, *self._bounded, *self._bounded]

    def get_limited_columns(self, name: str) -> tuple[int, int]:
        """Return the columns that the output's `min` and `max` apply to."""
        if name not in self._bounded:
            return self.names.index(name), self.names.index(name)
        high = len(self.names) - len(self._bounded) + self._bounded.index(name)
        return high - len(self._bounded), high

    def get_intervals(self, values: F64) -> dict[str, list[float]] | None:
        """`values` is one row of the result of `compute_values`."""
        return {n: values[[*self.get_limited_columns(n)]].tolist() for n in self._bounded} or None

    def compute_outputs(self, inputs: F64) -> F64:
        """Return [rows, output_names]."""
        outputs = compute_outputs(self._model, inputs)
        if self._class_values is None:
            return outputs
        return np.column_stack([outputs, outputs @ self._class_values])

    def compute_values(self, inputs: F64) -> F64:
        """Return [rows, names]."""
        outputs = self.compute_outputs(inputs)
        parts = [outputs[:, self._output_indices], inputs[:, self._setting_indices]]
        if self.confidence is not None:
            indices = [self.output_names.index(name) for name in self._bounded]
            parts += [end[:, indices] for end in self._compute_bounds(inputs, outputs)]
        return np.hstack(parts)

    def measure_columns(self) -> tuple[F64, F64]:
        """Return [names] twice: each column's typical value and its scale, in the training data."""
        assert self._summary.background is not None
        values = self.compute_values(self._summary.background.inputs)
        values = np.where(np.isnan(values), 0, values)  # a setting may be missing in the sample
        center, std = values.mean(axis=0), values.std(axis=0)
        return center, np.where(std > 0, np.maximum(std, 0.02 * np.abs(center)), 1)

    def resolve_minimum(self, name: str, minimum: F64) -> F64:
        """Return -inf for no limit. A value at its floor meets a `min` of 0, but not by the
        search's safety margin."""
        floor = 0 if name in self._model.schema.nonnegative else -np.inf
        return np.where(minimum > floor, minimum, -np.inf)

    def _compute_bounds(self, inputs: F64, outputs: F64) -> tuple[F64, F64]:
        assert self.confidence is not None
        try:
            rows = Batch(inputs)
            return self._summary.compute_bounds(rows, outputs, self.confidence, one_sided=True)
        except InvalidInput:
            raise InvalidInput(
                "confidence_unavailable",
                f"This version has too few held-out rows to hold 'limits' with a 'confidence' of "
                f"{self.confidence}. Train on more rows with 'validation' above 0, or lower "
                f"'confidence': {NO_MARGIN_CONFIDENCE} limits the prediction alone.",
            ) from None


def list_output_names(schema: Schema) -> list[str]:
    """A classifier whose classes are numbers also has their expected value."""
    has_expected_value = _parse_class_values(schema) is not None
    return [*schema.classes, *schema.targets] if has_expected_value else schema.output_names


def _parse_class_values(schema: Schema) -> F64 | None:
    """Return the number that each class names, if all do and the target's name is not taken."""
    with suppress(ValueError):
        values = np.array(schema.classes, np.float64)
        if len(values) and np.isfinite(values).all() and schema.targets[0] not in schema.classes:
            return values
    return None
