"""The Shapley values of a surrogate's residual, from a regression on sampled coalitions."""

from typing import Any, NamedTuple

import numpy as np

from neurode.arrays import F64

_PRIOR_POINTS = 100
"""The surrogate alone is assumed to be at most as precise as a sample of this size."""
_MAGNITUDE_EXPONENT = 1.5
_OUTLIER_DEVIATIONS = 2
_TINY = 1e-300


class Correction(NamedTuple):
    """Both are [features, outputs]."""

    values: F64
    variances: F64

    def shrink(self, magnitudes: F64, point_count: int) -> Correction:
        """Return the posterior under a Gaussian prior at 0. The values keep their sum.

        The prior variance grows with the `magnitudes` of the surrogate's marginal contributions,
        and is raised for a value that is clearly not noise.
        """
        squares, noise = np.square(self.values), self.variances.sum(axis=0)
        signal = np.maximum(squares.sum(axis=0) - noise, noise * point_count / _PRIOR_POINTS)
        profile = magnitudes.astype(np.float64) ** _MAGNITUDE_EXPONENT
        priors = signal * profile / (profile.sum(axis=0) + _TINY)
        priors = np.maximum(priors, squares - _OUTLIER_DEVIATIONS**2 * self.variances) + _TINY
        gains = priors / (priors + self.variances)
        values, variances = gains * self.values, gains * self.variances + _TINY
        remainder = (self.values - values).sum(axis=0)
        return Correction(values + remainder * (variances / variances.sum(axis=0)), variances)


class ResidualSample(NamedTuple):
    coalitions: F64
    """[points, features]: centred, and 0 for a feature that is equal at both ends of the path."""
    weights: F64
    """[points, 1]: the Shapley kernel weight, over the probability of being drawn."""
    residuals: F64
    """[points, outputs]: the model's outputs minus the surrogate's."""

    def extend(self, other: ResidualSample) -> ResidualSample:
        columns: list[Any] = [np.concatenate(pair) for pair in zip(self, other, strict=True)]
        return ResidualSample(*columns)

    def estimate_correction(self, moments: F64, equal_shares: F64) -> Correction:
        """`moments` is the expected weighted Gram matrix of `coalitions`. The Shapley values differ
        from the `equal_shares` of each path's change by what the regression estimates."""
        point_count, feature_count = self.coalitions.shape
        weighted = self.coalitions * self.weights
        # A constant has no Shapley values, so subtract the one that leaves the least variance.
        squares = np.square(weighted)
        norms = squares.sum(axis=1)
        residuals = self.residuals - norms @ self.residuals / norms.sum()
        # A ridge, as a feature that seldom differs may be in no point.
        gram = weighted.T @ self.coalitions + feature_count / 4 * moments
        gram.flat[:: feature_count + 1] += 1e-6
        coefficients = np.linalg.solve(gram, weighted.T @ residuals)
        residuals -= self.coalitions @ coefficients
        return Correction(
            equal_shares + moments @ coefficients + weighted.T @ residuals / point_count,
            squares.T @ np.square(residuals) / (point_count - feature_count) ** 2,
        )
