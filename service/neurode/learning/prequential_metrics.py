"""Prequential (test-then-train) metrics of the online model and of its frozen version."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from neurode.arrays import F64, Floats
from neurode.data.schema import Schema

_RECENT_ROWS = 1000
_MAX_ERROR = 1e100  # keeps sums of squares finite


@dataclass(frozen=True)
class PrequentialMetrics:
    row_count: Annotated[int, "rows"]
    sums: Annotated[F64, "sums"]
    """[online or frozen, loss]; see `_compute_losses`."""
    counts: Annotated[F64, "counts"]
    """The number of terms in each of `sums`, as a row may lack some targets."""
    recent: Annotated[F64, "recent"]
    """[rows, online or frozen, loss]"""

    @classmethod
    def create(cls, schema: Schema) -> PrequentialMetrics:
        shape = 2, 2 if schema.classes else 2 * len(schema.targets)
        return cls(0, np.zeros(shape), np.zeros(shape), np.zeros((0, *shape)))

    def add_rows(
        self, schema: Schema, targets: F64, online: Floats, frozen: Floats
    ) -> PrequentialMetrics:
        losses = np.stack([_compute_losses(schema, targets, each) for each in (online, frozen)], 1)
        recent = np.concatenate([self.recent, losses[-_RECENT_ROWS:]])[-_RECENT_ROWS:]
        sums, counts = _sum_losses(losses)
        row_count = self.row_count + len(losses)
        return PrequentialMetrics(row_count, self.sums + sums, self.counts + counts, recent)

    def build_report(self, schema: Schema) -> dict[str, Any] | None:
        if not self.row_count:
            return None
        return {
            "overall": _compare_models(schema, self.row_count, self.sums, self.counts),
            "recent": _compare_models(schema, len(self.recent), *_sum_losses(self.recent)),
        }


def _compute_losses(schema: Schema, targets: F64, outputs: Floats) -> F64:
    """[rows, loss]: accuracy and Brier score, or each target's squared and then absolute error."""
    if schema.task == "regression":
        errors = np.minimum(np.abs(outputs - targets), _MAX_ERROR)
        return np.hstack([errors**2, errors])
    labels = targets[:, 0].astype(np.int64)
    brier = np.square(outputs).sum(axis=1) - 2 * outputs[np.arange(len(labels)), labels] + 1
    return np.column_stack([outputs.argmax(axis=1) == labels, brier]).astype(np.float64)


def _sum_losses(losses: F64) -> tuple[F64, F64]:
    return np.nansum(losses, axis=0), (~np.isnan(losses)).sum(axis=0)


def _compare_models(schema: Schema, row_count: int, sums: F64, counts: F64) -> dict[str, Any]:
    means = sums / np.where(counts > 0, counts, np.nan)
    online, frozen = (_format_metrics(schema, each) for each in means)
    return {"rows": row_count, "live": online, "frozen": frozen}


def _format_metrics(schema: Schema, means: F64) -> dict[str, Any]:
    if schema.task == "classification":
        return {"accuracy": float(means[0]), "brier": float(means[1])}
    errors = zip(schema.targets, *means.reshape(2, -1).tolist(), strict=True)
    known = [(name, mse, mae) for name, mse, mae in errors if not math.isnan(mse)]
    return {"targets": {name: {"rmse": mse**0.5, "mae": mae} for name, mse, mae in known}}
