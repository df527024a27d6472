"""Greedy integrated variance reduction (I-optimal design) under a Gaussian process.

The process stands for the model's error, and is conditioned on the rows already measured. Each pick
lowers its weighted variance the most, and the next is conditioned on it, which spreads them apart.
"""

import numpy as np

from neurode.arrays import F64, Ints

_NOISE = 0.01
"""A reading's variance, relative to the prior's."""


class ErrorProcess:
    """Coordinates are in length scales. Its variance is integrated over the `reference` rows."""

    def __init__(self, reference: F64, candidates: F64, measured: F64) -> None:
        """`measured` stands for half as many readings, as `Background.inputs` does."""
        from scipy.linalg import cholesky, solve_triangular

        gram = _compute_kernel(measured, measured) + 2 * _NOISE * np.eye(len(measured))
        factor = cholesky(gram, lower=True)
        left, right = (
            solve_triangular(factor, _compute_kernel(measured, rows), lower=True)
            for rows in (reference, candidates)
        )
        self.reference_variances: F64 = (1 - np.square(left).sum(axis=0)).clip(min=1e-9)
        self._cross_covariance = _compute_kernel(reference, candidates) - left.T @ right
        self._covariance = _compute_kernel(candidates, candidates) - right.T @ right

    def select_candidates(self, weights: F64, positions: F64, count: int) -> Ints:
        """`weights` [reference] scale the variance. Picks also keep apart in `positions`
        [candidates, dimensions], which are in the unit cube, as far as the candidates allow."""
        cross = np.sqrt(weights / weights.mean())[:, None] * self._cross_covariance
        gram, variances = cross.T @ cross, self._covariance.diagonal() + _NOISE
        gains, gaps = gram.diagonal().copy(), np.full(len(positions), np.inf)
        # The updates of the covariance and of `gram` are kept in factored form, to read one row.
        factors, products = np.zeros((2, count, len(positions)))
        picks, min_gap = np.empty(count, np.int64), 0.5 * count ** (-1 / positions.shape[1])
        for i in range(count):
            min_gap = min(min_gap, 0.8 * gaps.max())
            picks[i] = pick = np.where(gaps >= min_gap, gains / variances, -np.inf).argmax()
            deviation = np.sqrt(variances[pick])
            factor = (self._covariance[pick] - factors[:, pick] @ factors) / deviation
            row = gram[pick] - factors[:, pick] @ products - products[:, pick] @ factors
            factors[i], products[i] = (
                factor,
                row / deviation - factor * row[pick] / deviation**2 / 2,
            )
            gains -= 2 * factor * products[i]
            variances = np.maximum(variances - factor**2, _NOISE)
            gaps = np.minimum(gaps, np.linalg.norm(positions - positions[pick], axis=1))
        return picks


def _compute_kernel(first: F64, second: F64) -> F64:
    """The Matern 5/2 kernel."""
    from scipy.spatial.distance import cdist

    distances = np.sqrt(5) * cdist(first, second)
    return np.asarray((1 + distances + distances**2 / 3) * np.exp(-distances))
