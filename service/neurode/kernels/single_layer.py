"""A single layer under the delta rule, w += c (d - o) f'(net) x, which includes the perceptron's.

`weights` is [units, inputs + 1], with the bias last. Two classes share one unit, which fires for
the second. `targets` is [rows, 1] of class indexes, or [rows, units] when `class_count` is 0.
A numeric target that is NaN is masked. In training, a unit's output is at least its `floors` entry.

The training kernels take *padded* rows: `inputs` end with the bias's constant input, and they and
the weights are zero-padded to whole cache lines. Without padding, an epoch is up to 40% slower.
"""

import math

import numpy as np

from neurode.arrays import F32, F64, Ints
from neurode.kernels.compile import inline, kernel
from neurode.kernels.gemm import allocate_aligned
from neurode.kernels.rows import prefetch_row
from neurode.kernels.simd.intrinsics import get_pointer
from neurode.kernels.simd.vectors import (
    CACHE_LINE_FLOATS,
    add_padded_row,
    compute_padded_dot,
    prefetch,
)

ACTIVATIONS = {"threshold": 0, "sign": 1, "logistic": 2, "bipolar": 3, "identity": 4}
THRESHOLD, SIGN, LOGISTIC, BIPOLAR, IDENTITY = ACTIVATIONS.values()

TIE_BREAK = 1e-9
_MIN_PROBABILITY = 1e-4


@inline
def compute_activation(logit: float, activation: int) -> tuple[float, float]:
    """Return the output and its derivative, which is the rule's factor of 1/2 for SIGN."""
    if activation == THRESHOLD:
        return 1.0 * (logit > 0), 1.0
    if activation == SIGN:
        return 2.0 * (logit >= 0) - 1.0, 0.5
    if activation == IDENTITY:
        return logit, 1.0
    sigmoid = 1.0 / (1.0 + math.exp(min(-logit, 100.0)))
    if activation == LOGISTIC:
        return sigmoid, sigmoid * (1.0 - sigmoid)
    return 2.0 * sigmoid - 1.0, 2.0 * sigmoid * (1.0 - sigmoid)


@inline
def _get_target(targets: F64, row: int, unit: int, activation: int, class_count: int) -> float:
    if class_count == 0:
        return float(targets[row, unit])
    low = 0.0 if activation in (THRESHOLD, LOGISTIC) else -1.0
    return float(low + (1.0 - low) * (targets[row, 0] == unit + (class_count == 2)))


@inline
def _compute_delta(
    logit: float, target: float, activation: int, floor: float, max_error: float
) -> tuple[float, float]:
    """The delta rule. Return the clipped error d - o, and the delta (d - o) f'(net)."""
    output, derivative = compute_activation(logit, activation)
    error = 0.0 if math.isnan(target) else target - (floor if output < floor else output)
    if abs(error) > max_error:
        error = math.copysign(max_error, error)
    return error, error * derivative


@inline
def _update_average(average: F64, weights: F64, averaging_rate: float) -> None:
    for unit in range(len(weights)):
        for i in range(weights.shape[1]):
            average[unit, i] += averaging_rate * (weights[unit, i] - average[unit, i])


@inline
def _compute_logit(weights: F64, unit: int, inputs: F32, row: int) -> float:
    total = 0.0
    for i in range(inputs.shape[1]):
        total += weights[unit, i] * inputs[row, i]
    return float(total + weights[unit, inputs.shape[1]])


@inline
def _predict_row(
    weights: F64, gain: float, inputs: F32, row: int, activation: int, class_count: int, out: F64
) -> None:
    if class_count == 0:
        for unit in range(len(weights)):
            logit = _compute_logit(weights, unit, inputs, row)
            out[row, unit] = compute_activation(logit, activation)[0]
    elif class_count == 2:
        logit = _compute_logit(weights, 0, inputs, row)
        probability = compute_activation(gain * logit, LOGISTIC)[0]
        if logit > 0 or (logit == 0 and activation == SIGN):
            # The label is the argmax, so a unit that fires must not produce a tie.
            probability = max(probability, 0.5 + TIE_BREAK)
        out[row, 0], out[row, 1] = 1.0 - probability, probability
    else:
        max_logit, total = -math.inf, 0.0
        for unit in range(class_count):
            out[row, unit] = _compute_logit(weights, unit, inputs, row)
            max_logit = max(max_logit, out[row, unit])
        for unit in range(class_count):
            out[row, unit] = math.exp(gain * (out[row, unit] - max_logit))
            total += out[row, unit]
        for unit in range(class_count):
            out[row, unit] /= total


@kernel
def predict_rows(weights: F64, gain: float, inputs: F32, activation: int, class_count: int) -> F64:
    """Return softmax(gain * logits) [rows, classes], or the activations [rows, units]."""
    outputs = np.empty((len(inputs), class_count if class_count else len(weights)))
    for row in range(len(inputs)):
        _predict_row(weights, gain, inputs, row, activation, class_count, outputs)
    return outputs


@inline
def _compute_gain_gradient(probabilities: F64, row: int, true_label: int) -> float:
    """The derivative of a row's log-likelihood with respect to log(gain)."""
    gradient = 0.0
    for label in range(probabilities.shape[1]):
        p = probabilities[row, label]
        gradient += ((label == true_label) - p) * math.log(max(p, _MIN_PROBABILITY))
    return gradient


@kernel
def learn_rows(
    average: F64,
    weights: F64,
    gain: float,
    inputs: F32,
    targets: F64,
    rates: F64,
    averaging_rates: F64,
    activation: int,
    class_count: int,
    floors: F64,
    bias_input: float,
    max_error: float,
    gain_rate: float,
) -> tuple[F64, float]:
    """Update `weights` and their moving `average` in place, one row at a time.

    Returns the outputs of `average` from before each row's update, and the new gain.
    """
    outputs = np.empty((len(inputs), class_count if class_count else len(weights)))
    for row in range(len(inputs)):
        _predict_row(average, gain, inputs, row, activation, class_count, outputs)
        if gain_rate > 0:
            gain *= math.exp(gain_rate * _compute_gain_gradient(outputs, row, int(targets[row, 0])))
            gain = min(max(gain, 1e-9), 1e9)
        for unit in range(len(weights)):
            logit = _compute_logit(weights, unit, inputs, row)
            target = _get_target(targets, row, unit, activation, class_count)
            _, delta = _compute_delta(logit, target, activation, floors[unit], max_error)
            scale = rates[row] * delta
            for i in range(inputs.shape[1]):
                weights[unit, i] += scale * inputs[row, i]
            weights[unit, inputs.shape[1]] += scale * bias_input
        _update_average(average, weights, averaging_rates[row])
    return outputs, gain


def allocate_padded_rows(row_count: int, width: int) -> F32:
    padded_width = -(-width // CACHE_LINE_FLOATS) * CACHE_LINE_FLOATS
    return allocate_aligned(row_count * padded_width).reshape(row_count, padded_width)


@inline
def _compute_padded_logit(weights: F64, unit: int, inputs: F32, row: int) -> float:
    width = inputs.shape[1]
    unit_weights, x = get_pointer(weights) + unit * width, get_pointer(inputs) + row * width
    return float(compute_padded_dot(unit_weights, x, width))


@kernel
def train_epoch(
    weights: F64,
    average: F64,
    inputs: F32,
    targets: F64,
    rates: F64,
    order: Ints,
    averaging_rate: float,
    activation: int,
    class_count: int,
    floors: F64,
) -> tuple[float, int]:
    """Update `weights` in place on padded rows, and move `average` by `averaging_rate` towards
    their mean over this epoch's steps. Returns the cycle error and the number of updates."""
    _update_average(average, weights, averaging_rate)
    cycle_error, update_count, width = 0.0, 0, inputs.shape[1]
    for step in range(order.size):
        row, upcoming_row = order[step], prefetch_row(inputs, order, step)
        prefetch(get_pointer(targets) + upcoming_row * targets.shape[1], 1)
        prefetch(get_pointer(rates) + upcoming_row, 1)
        for unit in range(len(weights)):
            logit = _compute_padded_logit(weights, unit, inputs, row)
            target = _get_target(targets, row, unit, activation, class_count)
            error, delta = _compute_delta(logit, target, activation, floors[unit], math.inf)
            if error != 0:
                x, scale = get_pointer(inputs) + row * width, rates[row] * delta
                add_padded_row(get_pointer(weights) + unit * width, scale, x, width)
                # An update contributes to the mean for the remaining steps only.
                average_scale = averaging_rate * scale * (1.0 - step / order.size)
                add_padded_row(get_pointer(average) + unit * width, average_scale, x, width)
                cycle_error += 0.5 * error * error
                update_count += 1
    return cycle_error, update_count


@kernel
def compute_loss(
    weights: F64, inputs: F32, targets: F64, activation: int, class_count: int, floors: F64
) -> float:
    """On padded rows: the error rate for THRESHOLD and SIGN, else the mean cycle error."""
    total = 0.0
    if activation > SIGN:
        for row in range(len(inputs)):
            for unit in range(len(weights)):
                logit = _compute_padded_logit(weights, unit, inputs, row)
                target = _get_target(targets, row, unit, activation, class_count)
                error = _compute_delta(logit, target, activation, floors[unit], math.inf)[0]
                total += 0.5 * error * error
    elif class_count == 2:
        for row in range(len(inputs)):
            logit = _compute_padded_logit(weights, 0, inputs, row)
            total += (compute_activation(logit, activation)[0] > 0) != (targets[row, 0] == 1)
    else:
        for row in range(len(inputs)):
            label, max_logit = 0, -math.inf
            for unit in range(len(weights)):
                logit = _compute_padded_logit(weights, unit, inputs, row)
                if logit > max_logit:
                    label, max_logit = unit, logit
            total += label != targets[row, 0]
    return total / len(inputs)
