"""The weight of each member configuration. Fitting it on held-out rows also calibrates the sum."""

from typing import NamedTuple

import numpy as np

from neurode.algorithms.mlp.batch_loader import EncodedBatch
from neurode.algorithms.mlp.objective import Objective
from neurode.arrays import F32, F64

_WEIGHT_PENALTY = 3.0
_OFFSET_PENALTY = 10.0
"""L2 penalties, divided by the row count: with few rows the blend stays near a plain average."""
_MIN_WEIGHT_FRACTION = 0.06
"""A configuration with less of the total weight is dropped, as it would slow every prediction."""
_MIN_WEIGHT, _MIN_NETWORK_WEIGHT = 1e-3, 0.05
"""One configuration with hidden layers always remains, so online learning can add interactions."""


class Blend(NamedTuple):
    """The ensemble's logits are `offsets` plus the weighted sum of each configuration's logits."""

    weights: F64
    """[configs, units]"""
    offsets: F64
    """[units]"""

    @classmethod
    def create_uniform(cls, config_count: int, unit_count: int) -> Blend:
        return cls(np.full((config_count, unit_count), 1 / config_count), np.zeros(unit_count))

    def apply(self, logits: F32 | F64) -> F64:
        """[configs, rows, units] to [rows, units]."""
        return np.asarray(self.offsets + np.einsum("dru,du->ru", logits, self.weights))


def fit_blend(
    logits: F32, held_out: EncodedBatch, objective: Objective, network_count: int
) -> Blend:
    """`logits` [configs, rows, units] are for the rows of `held_out`. Classification has one weight
    per configuration, and regression one per configuration and target. The first `network_count`
    configurations have hidden layers."""
    from scipy.optimize import minimize

    config_count, row_count, unit_count = logits.shape
    if not row_count:
        return Blend.create_uniform(config_count, unit_count)
    # Smaller weights then shrink towards the class frequencies, not towards equal odds.
    prior, column_count = objective.prior, objective.column_count
    centered = np.ascontiguousarray((logits - prior).transpose(2, 0, 1))
    targets, row_weights = np.asfortranarray(held_out.targets), held_out.row_weights
    weight_count = config_count * column_count
    counts = np.maximum((~np.isnan(targets)).sum(axis=0), 1)
    weight_penalties = np.tile(_WEIGHT_PENALTY / counts[:column_count], config_count)
    penalty = np.concatenate([weight_penalties, _OFFSET_PENALTY / counts])

    def unpack_blend(point: F64) -> Blend:
        weights, offsets = point[:weight_count].reshape(config_count, -1), point[weight_count:]
        return Blend(np.broadcast_to(weights, (config_count, unit_count)), offsets + prior)

    def blend_logits(point: F64) -> F64:
        weights, offsets = unpack_blend(point)
        return np.asarray(np.vecmat(weights.T.astype(np.float32), centered).T + offsets)

    def compute_objective(point: F64, start: F64, scale: F64) -> tuple[float, F64]:
        losses, by_logit = objective.compute_losses(blend_logits(point), targets, row_weights)
        by_weight = np.matvec(centered, by_logit.T.astype(np.float32)).T * scale / row_count
        by_weight = by_weight.sum(axis=1) if objective.is_classification else by_weight.ravel()
        gradient = np.concatenate([by_weight, by_logit.mean(axis=0) * scale])
        shift = point - start
        loss = float(losses.mean(axis=0) @ scale + penalty @ shift**2)
        return loss, gradient + 2 * penalty * shift

    def fit_subset(min_weights: F64) -> Blend:
        """A configuration whose minimum is 0 is dropped. No weight is negative, which preserves
        monotonicity."""
        lower = min_weights.repeat(column_count)
        uniform = (lower > 0) / np.count_nonzero(min_weights)
        start = np.concatenate([uniform, np.zeros(unit_count)])
        bounds = [(low, 1.5 if low else 0) for low in lower] + [(None, None)] * unit_count
        errors = objective.compute_errors(blend_logits(start), targets, row_weights)
        args, options = (start, 1 / (errors.mean(axis=0) + 1e-6)), {"maxiter": 40, "gtol": 1e-4}
        fit = minimize(compute_objective, start, args, jac=True, bounds=bounds, options=options)
        weights, offsets = unpack_blend(fit.x)
        return Blend(weights.copy(), offsets - weights.sum(axis=0) * prior)

    blend = fit_subset(np.full(config_count, _MIN_WEIGHT))
    is_included = (blend.weights >= _MIN_WEIGHT_FRACTION * blend.weights.sum(axis=0)).any(axis=1)
    if is_included.all():
        return blend
    min_weights = np.where(is_included, _MIN_WEIGHT, 0)
    if not is_included[:network_count].any():
        min_weights[blend.weights[:network_count].sum(axis=1).argmax()] = _MIN_NETWORK_WEIGHT
    return fit_subset(min_weights)
