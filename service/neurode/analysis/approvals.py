"""Approval and error rates by threshold, from the held-out rows' probabilities of default.

A case is *bad* if its target is the positive (adverse) class, and *good* otherwise.
"""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from neurode.arrays import F64, Bools, Floats, Ints
from neurode.data.schema import Schema
from neurode.data.weights import normalize_weights
from neurode.state import Stored

_THRESHOLD_GRID = np.arange(1001) / 1000
_TABLE_THRESHOLDS = [0.01, 0.02, 0.03, *(step / 20 for step in range(1, 20))]
_TABLE_KEYS = ("approval_rate", "bad_rate", "bad_approved", "good_declined")
_MIN_REFERENCE_ROWS, _MIN_REFERENCE_SHARE = 30, 0.02


def get_risks(schema: Schema, outputs: Floats) -> F64:
    """Return [predictions]: the probability of the positive class."""
    return np.asarray(outputs[:, schema.positive_index], np.float64)


def is_positive(schema: Schema, targets: Floats) -> Bools:
    return np.asarray(targets[:, 0] == schema.positive_index)


def compute_decision_rates(approved: F64, declined: F64, total: F64) -> dict[str, float | None]:
    """Each argument is a pair of counts: good cases, then bad cases."""
    fractions = {
        "approval_rate": (approved.sum(), total.sum()),
        "referral_rate": (max((total - approved - declined).sum(), 0), total.sum()),
        "decline_rate": (declined.sum(), total.sum()),
        "bad_rate": (approved[1], approved.sum()),
        "bad_approved": (approved[1], total[1]),
        "good_declined": (declined[0], total[0]),
    }
    return {key: float(count / base) if base else None for key, (count, base) in fractions.items()}


def add_approval_ratios(groups: list[dict[str, Any]], key: str = "value") -> list[dict[str, Any]]:
    """Add each group's `approval_rate` divided by the highest: the adverse impact ratio.

    Rows whose `key` is None are not a group. A tiny group's rate is often 1 by chance, so it is
    never the highest.
    """
    known = [group for group in groups if group[key] is not None]
    min_rows = min(_MIN_REFERENCE_ROWS, _MIN_REFERENCE_SHARE * sum(g["rows"] for g in known))
    highest = max((g["approval_rate"] for g in known if g["rows"] >= min_rows), default=0)
    return [
        g
        | {
            "approval_ratio": g["approval_rate"] / highest
            if highest and g[key] is not None
            else None
        }
        for g in groups
    ]


@dataclass(frozen=True)
class ApprovalCurve(Stored):
    cumulative_counts: Annotated[Ints | F64, "below"]
    """[2, 1002]: the good and the bad cases below each of `_THRESHOLD_GRID`, then in total.
    Sample weights are scaled so that the total is the number of rows."""

    @classmethod
    def fit(
        cls, schema: Schema, targets: F64, outputs: Floats, weights: F64 | None = None
    ) -> ApprovalCurve:
        risks, is_bad = get_risks(schema, outputs), is_positive(schema, targets)
        bin_count = len(_THRESHOLD_GRID) + 1
        cells = is_bad * bin_count + _THRESHOLD_GRID.searchsorted(risks, "right")
        counts = np.bincount(cells, normalize_weights(weights), 2 * bin_count)
        return cls(counts.reshape(2, bin_count).cumsum(axis=1))

    @property
    def row_count(self) -> int:
        return round(float(self.cumulative_counts[:, -1].sum()))

    def estimate_rates(self, approve_below: float, decline_from: float) -> dict[str, float | None]:
        thresholds, counts = [approve_below, decline_from], self.cumulative_counts
        below = np.stack([np.interp(thresholds, _THRESHOLD_GRID, row[:-1]) for row in counts])
        total = counts[:, -1].astype(np.float64)
        return compute_decision_rates(below[:, 0], total - below[:, 1], total)

    def build_threshold_table(self) -> list[dict[str, Any]]:
        rates = {t: self.estimate_rates(t, t) for t in _TABLE_THRESHOLDS}
        return [{"threshold": t, **{key: rates[t][key] for key in _TABLE_KEYS}} for t in rates]
