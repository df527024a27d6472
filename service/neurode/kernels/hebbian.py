"""Hebb's rule, w += c o x, and its normalised forms by Oja and Sanger."""

import math

import numpy as np

from neurode.arrays import F32, F64, Ints
from neurode.kernels.compile import inline, kernel
from neurode.kernels.rows import compute_damping, prefetch_row
from neurode.kernels.single_layer import compute_activation

MAX_WEIGHT_NORM = 1e6
"""Plain Hebbian weights grow without bound, so each unit's norm is clipped to this."""


@inline
def _clip_norm(weights: F64, unit: int) -> None:
    squared_norm = 0.0
    for i in range(weights.shape[1]):
        squared_norm += weights[unit, i] ** 2
    if squared_norm > MAX_WEIGHT_NORM**2:
        for i in range(weights.shape[1]):
            weights[unit, i] *= MAX_WEIGHT_NORM / math.sqrt(squared_norm)


@kernel
def apply_hebbian_rule(
    weights: F64,
    origin: F64,
    inputs: F32,
    order: Ints,
    activation: int,
    normalise: bool,
    learning_rate: float,
    origin_rate: float,
    outlier_threshold: float,
) -> F64:
    """Update `weights` [units, inputs] on the rows minus `origin`. Returns outputs [steps, units].

    `origin` is a moving average of the rows, with the rate `origin_rate`. The update of a row whose
    squared norm exceeds `outlier_threshold` is damped.
    """
    unit_count, width = weights.shape
    outputs, x = np.empty((order.size, unit_count)), np.empty(width)
    for step in range(order.size):
        prefetch_row(inputs, order, step)
        row, squared_norm = order[step], 0.0
        for i in range(width):
            x[i] = inputs[row, i] - origin[i]
            squared_norm += x[i] ** 2
        damping = compute_damping(squared_norm, outlier_threshold)
        if origin_rate > 0:
            for i in range(width):
                origin[i] += damping * origin_rate * x[i]
        for unit in range(unit_count):
            logit = 0.0
            for i in range(width):
                logit += weights[unit, i] * x[i]
            outputs[step, unit] = compute_activation(logit, activation)[0]
        for unit in range(unit_count):
            output = outputs[step, unit]
            # Sanger's rule: a unit learns the residual of itself and the preceding units.
            projection, delta = (output if normalise else 0.0), damping * learning_rate * output
            for i in range(width):
                x[i] -= projection * weights[unit, i]
                weights[unit, i] += delta * x[i]
            if not normalise:
                _clip_norm(weights, unit)
    return outputs
