"""Explanations: Shapley values for each source column, and the reason codes derived from them."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from neurode.algorithms.base import Model
from neurode.analysis.approvals import get_risks
from neurode.analysis.background import Background
from neurode.analysis.columns import compute_outputs, map_first_inputs
from neurode.analysis.control_variate import ControlVariateEstimator
from neurode.analysis.policy import Policy
from neurode.analysis.reasons import ReasonMapper, select_reasons
from neurode.analysis.rounding import format_value, round_median
from neurode.analysis.shapley import Estimator, ExactEstimator, PermutationEstimator
from neurode.analysis.summary import Summary
from neurode.arrays import F64, Floats
from neurode.data.batch import UNSEEN, Batch
from neurode.data.binding import invert_differencing
from neurode.errors import InvalidInput, TooLarge
from neurode.parallel import run_in_parallel

_RELATIVE_TOLERANCE = 1e-12
_MAX_ROWS = 1000
_MAX_APPROVED_ROWS = 128
_MAX_EVALUATED_VALUES = 1_000_000_000


class Explainer:
    """Caches the outputs for the background rows, so build a new one when the weights change."""

    def __init__(self, model: Model, summary: Summary, policy: Policy | None = None) -> None:
        if (background := summary.background) is None:
            raise InvalidInput(
                "explanation_unavailable",
                "Only a classification or regression model on tabular columns supports "
                "explanations. Send the request without 'explain'.",
            )
        self._model, self._schema, self._region = model, model.schema, summary.region
        self._medians, self._names = background.medians, model.schema.feature_names
        self._first_inputs = map_first_inputs(model.schema)
        self._mapper = (
            ReasonMapper(policy.reasons, model.schema) if policy and policy.reasons else None
        )
        self._background = background
        self._approval_limit = policy.referral_band[0] if policy and policy.reasons else np.inf
        self._estimator = _create_estimator(model, background)

    def explain(self, batch: Batch) -> list[dict[str, Any]]:
        """Return `baseline`, `contributions` and `reasons` for each row."""
        row_values = len(self._schema.inputs) * self._estimator.evaluation_count
        max_rows = _MAX_EVALUATED_VALUES // row_values
        if len(batch) > (max_rows := min(max(max_rows, 1), _MAX_ROWS)):
            raise TooLarge(
                "limit_exceeded",
                f"This model explains at most {max_rows:,} rows in one request, got "
                f"{len(batch):,}. Send them in smaller batches.",
            )
        zeros = np.zeros((len(batch), len(self._estimator.baseline)))
        previous_targets = invert_differencing(self._schema, batch, zeros)
        # One row at a time, so that not even rounding depends on the rest of the batch.
        rows = zip(batch.features, previous_targets, strict=True)
        return run_in_parallel([partial(self._explain_row, *row) for row in rows])

    def _explain_row(self, row: F64, previous_targets: Floats) -> dict[str, Any]:
        schema, output = self._schema, compute_outputs(self._model, row[None].copy())[0]
        if not schema.classes:
            indices = np.arange(len(output))
        elif schema.positive is None:
            indices = self._model.compute_labels(Batch(row[None].copy()), output[None])
        else:
            indices = np.array([schema.positive_index])
        values = self._estimator.compute_values(row, output, indices)
        baselines = self._estimator.baseline[indices].tolist()
        values[np.abs(values) < _RELATIVE_TOLERANCE * np.abs(values).max(axis=0)] = 0
        if schema.predicts_change:
            # The forecast is the target's last value plus a change. Attribute that value to it.
            values[[self._names.index(target) for target in schema.targets], indices] += (
                previous_targets
            )
        if schema.task == "regression" and len(schema.targets) > 1:
            by_target = zip(schema.targets, values.T, strict=True)
            return {
                "baseline": dict(zip(schema.targets, baselines, strict=True)),
                "contributions": {name: self._key_by_name(column) for name, column in by_target},
                "reasons": [],
            }
        reasons = self._build_reasons(row, values[:, 0]) if schema.classes else []
        if not reasons and output[indices[0]] >= self._approval_limit:
            # A notice needs a reason even if the case is no worse than average in any respect.
            shortfalls = self._approved_estimator.compute_values(row, output, indices)
            reasons = self._build_reasons(row, shortfalls[:, 0])
        return {
            "baseline": baselines[0],
            "contributions": self._key_by_name(values[:, 0]),
            "reasons": reasons,
        }

    @cached_property
    def _approved_estimator(self) -> Estimator:
        """Its background is rows that the policy approves, or the safest row if there are none."""
        inputs = self._background.inputs
        risks = get_risks(self._schema, compute_outputs(self._model, inputs))
        is_approved = (risks < self._approval_limit) | (risks == risks.min())
        approved = inputs[is_approved][:_MAX_APPROVED_ROWS]
        return _create_estimator(
            self._model, replace(self._background, inputs=approved, surrogate=None)
        )

    def _key_by_name(self, contributions: F64) -> dict[str, float]:
        return dict(zip(self._names, contributions.tolist(), strict=True))

    def _build_reasons(self, row: F64, contributions: F64) -> list[dict[str, Any]]:
        if self._mapper is not None:
            return self._mapper.build_reasons(row, contributions)
        reasons = []
        for index in select_reasons(contributions):
            name, (code, predicate) = self._names[index], self._describe_value(index, row)
            reason = {"column": name, "code": code, "message": f"{name} {predicate}."}
            reasons.append({**reason, "contribution": float(contributions[index])})
        return reasons

    def _describe_value(self, feature_index: int, row: F64) -> tuple[str, str]:
        """Return a reason's code, and its message without the feature's name."""
        feature, index = self._schema.features[feature_index], self._first_inputs.get(feature_index)
        if index is None or feature.drifts:
            return "value", "points this way"
        value, median = float(row[index]), float(self._medians[index])
        if np.isnan(value):
            return "not_supplied", "was not supplied"
        if feature.type == "category":
            if value == UNSEEN:
                return "unseen", "has a value that never occurred in training"
            return "category", f"is '{feature.categories[int(value)]}'"
        text = format_value(feature, value)
        if np.isnan(median) or text == format_value(feature, median):
            return "value", f"is {text}"
        code = "high" if value > median else "low"
        word = {"high": "late", "low": "early"}[code] if feature.type == "date" else code
        rounded = round_median(median, self._region.get_observed_range(index))
        if (value > rounded) != (value > median) or format_value(feature, rounded) == text:
            return code, f"is {word}: {text}"  # the rounded median would contradict the code
        return code, f"is {word}: {text}, where {format_value(feature, rounded)} is typical"


def _create_estimator(model: Model, background: Background) -> Estimator:
    if background.surrogate is not None:
        return ControlVariateEstimator(model, background, background.surrogate)
    exact_count = len(background.inputs) * (2 ** len(model.schema.features) - 2)
    is_exact = exact_count <= background.evaluation_budget
    return (ExactEstimator if is_exact else PermutationEstimator)(model, background)
