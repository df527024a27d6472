"""Activation and loss functions, written so that their loops vectorise."""

import math

import numpy as np

from neurode.arrays import F32
from neurode.kernels.compile import inline, kernel
from neurode.kernels.gemm import Pointer
from neurode.kernels.simd.intrinsics import get_pointer

ACTIVATION_NAMES = (
    "identity",
    "relu",
    "logistic",
    "bipolar",
    "tanh",
    "silu",
    "elu",
    "threshold",
    "softmax",
)
IDENTITY, RELU, LOGISTIC, BIPOLAR, TANH, SILU, ELU, THRESHOLD, SOFTMAX = range(
    len(ACTIVATION_NAMES)
)

_ZERO, _HALF, _ONE, _TWO = (np.float32(number) for number in (0, 0.5, 1, 2))
_MIN_PROBABILITY = np.float32(1e-7)


@inline
def exp(x: np.float32) -> np.float32:
    """A vectorisable polynomial approximation. Its relative error near 0 is at most 2e-7."""
    power = min(max(x, np.float32(-80)), np.float32(80)) * np.float32(1 / math.log(2))
    exponent = np.floor(power + _HALF)
    fraction = power - exponent
    series = np.float32(1.5465e-4) * fraction + np.float32(1.33953e-3)
    series = (series * fraction + np.float32(9.61804e-3)) * fraction + np.float32(5.550341e-2)
    series = (series * fraction + np.float32(0.24022651)) * fraction + np.float32(0.69314720)
    scale = np.int32((np.int32(exponent) + 127) << 23).view(np.float32)
    return np.float32((series * fraction + _ONE) * scale)


@inline
def sigmoid(x: np.float32) -> np.float32:
    return np.float32(_ONE / (_ONE + exp(-x)))


@kernel
def apply_activation(
    activation: int, gain: np.float32, values: Pointer, derivatives: Pointer, count: int
) -> None:
    """Activate `values` in place and fill `derivatives`. Softmax is `apply_output_activation`'s."""
    if activation == RELU:
        for i in range(count):
            derivative = np.float32(values[i] > 0)  # an `if` compiles to slow masked stores
            values[i], derivatives[i] = derivative * values[i], derivative
    elif activation in (LOGISTIC, BIPOLAR, TANH):
        input_scale = _TWO if activation == TANH else gain
        output_scale = _ONE if activation == LOGISTIC else _TWO
        for i in range(count):
            s = sigmoid(input_scale * values[i])
            values[i] = output_scale * s + (_ONE - output_scale)
            derivatives[i] = output_scale * input_scale * s * (_ONE - s)
    elif activation == SILU:
        for i in range(count):
            x = values[i]
            s = sigmoid(x)
            values[i], derivatives[i] = x * s, s + x * s * (_ONE - s)
    elif activation == ELU:
        for i in range(count):
            derivative = exp(min(values[i], _ZERO))
            values[i], derivatives[i] = max(values[i], _ZERO) + (derivative - _ONE), derivative
    elif activation == THRESHOLD:
        for i in range(count):
            values[i], derivatives[i] = np.float32(values[i] > 0), _ZERO
    else:
        for i in range(count):
            derivatives[i] = _ONE


@inline
def apply_output_activation(
    activation: int,
    gain: np.float32,
    values: Pointer,
    derivatives: Pointer,
    shape: tuple[int, int, int],
) -> None:
    """Activate the output layer's logits in place. `shape` is (rows, units, padded units)."""
    row_count, unit_count, width = shape
    if activation != SOFTMAX:
        apply_activation(activation, gain, values, derivatives, row_count * width)
        return
    for offset in range(0, row_count * width, width):
        max_logit = values[offset]
        for j in range(offset + 1, offset + unit_count):
            max_logit = max(max_logit, values[j])
        for j in range(offset, offset + unit_count):
            values[j] -= max_logit
    for i in range(row_count * width):
        values[i] = exp(values[i])
    for offset in range(0, row_count * width, width):
        total = _ZERO
        for j in range(offset, offset + unit_count):
            total += values[j]
        scale = _ONE / total
        for j in range(offset, offset + unit_count):
            values[j] *= scale


@inline
def compute_row_loss(
    activation: int,
    gain: np.float32,
    is_cross_entropy: bool,
    outputs: Pointer,
    block_size: int,
    targets: Pointer,
    unit_count: int,
    row_weight: np.float32,
) -> np.float32:
    """Return one row's loss. Reads the activation's derivatives at `outputs + block_size`, and
    writes `row_weight` times the gradient of the logits at `outputs + 2 * block_size`. A numeric
    target that is NaN is masked: it adds no loss and no gradient."""
    derivatives, deltas = outputs + block_size, outputs + 2 * block_size
    loss = mean_error = _ZERO
    if is_cross_entropy:
        scale, likelihood = row_weight * gain if activation == LOGISTIC else row_weight, _ZERO
        for j in range(unit_count):
            deltas[j] = scale * (outputs[j] - targets[j])
            likelihood += targets[j] * outputs[j]
        if activation == SOFTMAX:  # the targets are one-hot
            return np.float32(-math.log(max(likelihood, _MIN_PROBABILITY)))
        for j in range(unit_count):
            if math.isnan(targets[j]):
                deltas[j] = _ZERO
                continue
            loss -= targets[j] * math.log(max(outputs[j], _MIN_PROBABILITY))
            loss -= (_ONE - targets[j]) * math.log(max(_ONE - outputs[j], _MIN_PROBABILITY))
        return np.float32(loss)
    if activation == SOFTMAX:
        derivatives = outputs
        for j in range(unit_count):
            mean_error += (outputs[j] - targets[j]) * outputs[j]
    for j in range(unit_count):
        error = _ZERO if math.isnan(targets[j]) else outputs[j] - targets[j]
        deltas[j] = row_weight * derivatives[j] * (error - mean_error)
        loss += _HALF * error * error
    return np.float32(loss)


@kernel
def compute_total_loss(
    activation: int, is_cross_entropy: bool, outputs: F32, targets: F32, weights: F32, scratch: F32
) -> float:
    """`outputs` and `targets` are [rows, units], `weights` [rows] or empty, and `scratch` holds
    three rows."""
    total, width, buffer = 0.0, outputs.shape[1], get_pointer(scratch)
    for row in range(len(outputs)):
        for j in range(width):
            buffer[j] = outputs[row, j]
        row_targets = get_pointer(targets) + row * width
        loss = compute_row_loss(
            activation, _ONE, is_cross_entropy, buffer, width, row_targets, width, _ONE
        )
        total += float(weights[row] * loss if weights.size else loss)
    return total
