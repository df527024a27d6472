"""Correcting a classifier's output biases after training with sample weights.

At the loss's minimum, each class's mean probability is its share of the weight. The noise of
stochastic gradient descent leaves a rare class's mean several percent away from it.
"""

import numpy as np

from neurode.algorithms.base import Model
from neurode.arrays import F64, Floats
from neurode.data.batch import Batch
from neurode.data.weights import normalize_weights

_MAX_ROWS, _ITERATIONS = 100_000, 20
_MIN_PROBABILITY = 1e-12


def fit_logit_offsets(model: Model, rows: Batch, class_weights: Floats | None = None) -> F64:
    """Return [classes]: what to add to the logits, by iterative proportional fitting."""
    if len(rows) > _MAX_ROWS:
        rows = rows.take(np.random.default_rng(0).choice(len(rows), _MAX_ROWS, replace=False))
    assert rows.targets is not None and rows.weights is not None
    labels, weights = rows.targets[:, 0].astype(np.int64), normalize_weights(rows.weights)
    if class_weights is not None and class_weights.size:
        weights = weights * class_weights[labels]
    probabilities = np.maximum(model.compute_outputs(rows), _MIN_PROBABILITY)
    totals = np.bincount(labels, weights, probabilities.shape[1])
    factors = np.ones(len(totals))
    for _ in range(_ITERATIONS):
        predicted = (weights / (probabilities @ factors)) @ probabilities * factors
        factors *= np.where(totals > 0, totals / predicted, 1)
    return np.log(factors)
