"""Automatic relevance determination: a ridge penalty for each group of inputs, from the evidence.

It uses MacKay's fixed-point updates for a Gaussian linear model.
"""

import numpy as np

from neurode.arrays import F64, Ints

_ITERATIONS = 6
_PRIOR_STRENGTH = 2.0
"""How strongly a group's variance is shrunk to its family's, in effective parameters."""


def estimate_weight_scales(
    gram: F64, moments: F64, targets: F64, groups: Ints, families: Ints
) -> F64:
    """Return [inputs]: the prior standard deviation of each weight, over that of the noise.

    For centered inputs x and `targets` [rows, units], `gram` is x.T @ x, `moments` x.T @ targets.
    `groups` and `families` are [inputs]. A group shares one variance, and lies within one family.
    """
    from scipy.linalg import lapack

    row_count, total = len(targets), np.square(targets).sum() + 1e-9
    family_of_group = np.zeros(groups.max() + 1, np.int64)
    family_of_group[groups] = families
    variances = 0.5 * row_count / (np.bincount(families, gram.diagonal()) + 1)[family_of_group]
    for _ in range(_ITERATIONS):
        scales = np.sqrt(variances[groups])[:, None]
        factor = np.linalg.cholesky(scales * gram * scales.T + np.eye(len(gram)))
        inverse = lapack.dtrtri(factor, lower=1)[0]
        scaled_weights = inverse.T @ (inverse @ (scales * moments))
        weights = scales * scaled_weights
        parameter_counts = np.bincount(groups, 1 - np.square(inverse).sum(axis=0)).clip(0)
        residual = total - np.sum(weights * moments) - np.square(scaled_weights).sum()
        noise = max(residual, 1e-6 * total) / max(row_count - 1 - parameter_counts.sum(), 1)
        squares = np.bincount(groups, np.square(weights).sum(axis=1)) / noise
        family_variances = (np.bincount(family_of_group, squares) + 1e-12) / (
            np.bincount(family_of_group, parameter_counts) + 1e-6
        )
        variances = squares + _PRIOR_STRENGTH * family_variances[family_of_group]
        variances /= parameter_counts + _PRIOR_STRENGTH
    return np.asarray(np.sqrt(variances[groups]))
