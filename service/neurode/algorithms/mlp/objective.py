"""The convex loss of logits, for the parts of the default ensemble that are solved exactly."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from neurode.algorithms.mlp.link import OutputLink
from neurode.algorithms.mlp.output_transform import OutputTransform
from neurode.arrays import F32, F64, Floats
from neurode.data.batch import Batch
from neurode.data.targets import compute_residuals
from neurode.data.weights import normalize_weights


def compute_softmax[Logits: Floats](logits: Logits) -> Logits:
    """The result is in column-major order, as NumPy is slow on a short last axis."""
    exponentials = np.array(logits, order="F")
    exponentials -= exponentials.max(axis=1, keepdims=True)
    np.exp(exponentials, out=exponentials)
    exponentials /= exponentials.sum(axis=1, keepdims=True)
    return cast(Logits, exponentials)


@dataclass(frozen=True)
class Objective:
    """Cross-entropy, which has one loss column, or the link's loss, with one for each target."""

    is_classification: bool
    link: OutputLink
    prior: F32
    """[units]: the logits of a model that ignores its inputs."""

    @classmethod
    def fit(cls, transform: OutputTransform, rows: Batch) -> Objective:
        if transform.kind != "softmax":
            return cls(False, transform.link, np.zeros(transform.units, np.float32))
        assert rows.targets is not None
        weights = transform.compute_row_weights(rows.targets, normalize_weights(rows.weights))
        codes = rows.targets[:, 0].astype(np.int64)
        counts = np.bincount(codes, weights if weights.size else None, transform.units)
        logarithms = np.log(counts + 0.5)
        return cls(True, transform.link, np.asarray(logarithms - logarithms.mean(), np.float32))

    @property
    def output(self) -> str:
        """The output activation."""
        return "softmax" if self.is_classification else "identity"

    @property
    def column_count(self) -> int:
        return 1 if self.is_classification else len(self.prior)

    def compute_losses(self, logits: F64, targets: F32, row_weights: F32) -> tuple[F64, Floats]:
        """Return the losses [rows, columns], and their gradients [rows, units] by the logits. It
        is fastest on column-major arrays."""
        weights = row_weights[:, None] if row_weights.size else 1.0
        if not self.is_classification:
            residuals = compute_residuals(self.link.compute_means(logits), targets)
            return weights * self.link.compute_losses(logits, targets), 2 * weights * residuals
        probabilities = compute_softmax(logits.astype(np.float32))
        likelihoods = (probabilities * targets).sum(axis=1, keepdims=True)
        losses = -weights * np.log(likelihoods + np.float32(1e-37))
        return losses.astype(np.float64), weights * (probabilities - targets)

    def compute_errors(self, logits: F64, targets: F32, row_weights: F32) -> F64:
        """[rows, columns]: cross-entropy, or squared errors, as a link's loss has an offset."""
        if self.is_classification:
            return self.compute_losses(logits, targets, row_weights)[0]
        squares = np.square(compute_residuals(self.link.compute_means(logits), targets))
        return squares * row_weights[:, None] if row_weights.size else squares
