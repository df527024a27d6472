"""Detecting rows whose predicted risk is too unreliable for an automatic decision."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from neurode.analysis.summary import Summary
from neurode.arrays import F64, Bools
from neurode.data.batch import Batch
from neurode.data.row_decoder import list_unseen_codes
from neurode.data.scalar_rows import CompleteBatch
from neurode.kernels.region import count_rows_outside

_MIN_MARGIN = 0.1
"""A far value is beyond its fence, and beyond its range in training by this fraction of it."""
_MAX_UNKNOWN_SHARE = 0.75
_MAX_UNEXPECTED_SHARE = 0.25


@dataclass(frozen=True)
class ReferralCheck:
    """A row is unreliable if a number is far out of range, or if too many inputs are unknown."""

    summary: Summary
    limits: F64
    """[2, inputs]: a value outside these is far out of range."""
    unseen_codes: F64
    """[inputs]: `UNSEEN` for a category, else NaN. An unknown input is missing or equals this."""
    unknown_weights: F64
    """[inputs, 2]: a row is unreliable if both sums over its unknown inputs exceed 1. They measure
    the share of the inputs, and the share of the importance."""
    unexpected_weights: F64
    """[inputs]: or if the sum over its missing inputs does. It measures the share of the
    importance in inputs that were never missing in training."""

    @classmethod
    def from_summary(cls, summary: Summary) -> ReferralCheck:
        schema, region = summary.schema, summary.region
        low, high = region.observed_range
        # New rows lie beyond every date in training, and a constant column has no effect.
        is_number = [each.type == "number" and each.grid is None for each in schema.inputs]
        is_checked = np.array(is_number, bool) & (high > low)
        margin = _MIN_MARGIN * (high - low)
        limits = np.fmin(region.fences[0], low - margin), np.fmax(region.fences[1], high + margin)

        by_name = summary.metrics.get("importance", {})
        names = [schema.get_source_name(index) for index in range(len(low))]
        input_counts = Counter(names)
        importance = np.array([by_name.get(name, 0.0) / input_counts[name] for name in names])
        uniform = np.full(len(low), 1 / max(len(low), 1))
        importance = importance if importance.any() else uniform
        is_never_missing = np.array([not each.missing for each in schema.inputs], bool)
        return cls(
            summary,
            np.where(is_checked, limits, [[-np.inf], [np.inf]]),
            list_unseen_codes(schema),
            np.column_stack([uniform, importance]) / _MAX_UNKNOWN_SHARE,
            importance * is_never_missing / _MAX_UNEXPECTED_SHARE,
        )

    def find_unreliable(self, rows: Batch) -> Bools | None:
        """Return a [predictions] mask, or None if no row is unreliable. Sequences never are."""
        if rows.sequence_offsets is not None:
            return None
        region, distances = self.summary.region, np.empty(len(rows.features))
        arguments = rows.features, self.limits, region.axes, region.ellipsoids[:0], distances
        if not count_rows_outside(*arguments) and type(rows) is CompleteBatch:
            return None
        is_missing = np.isnan(rows.features)
        is_unknown = is_missing | (rows.features == self.unseen_codes)
        is_unreliable: Bools = (is_unknown @ self.unknown_weights).min(axis=1) > 1
        is_unreliable |= (is_missing @ self.unexpected_weights > 1) | (distances > 1)
        return is_unreliable if is_unreliable.any() else None
