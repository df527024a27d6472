"""The surrogate network: a sum of one embedding per input, a ReLU and a linear head.

An input's *position* is a fractional row index into `table` [rows, UNITS], and its embedding is
interpolated between the two rows around it. `head` is [outputs, UNITS + 1], with the bias last.
Replacing one input therefore costs one vector addition, not a matrix product.

A *path* turns a background row into the explained row, a feature at each step of its *order*. Its
*points* are the prefixes of that order (side 0) and their complements (side 1).
"""

import numpy as np
from numpy.typing import NDArray

from neurode.arrays import F32, F64, Bools, Ints
from neurode.kernels.activations import sigmoid
from neurode.kernels.compile import inline, kernel
from neurode.kernels.gemm import Pointer
from neurode.kernels.simd.intrinsics import get_pointer

UNITS = 128

Network = tuple[F32, F32]
"""The table and the head."""
Steps = NDArray[np.uint8]
Paths = tuple[Steps, Bools]
"""The orders [paths, features], and which features [features, paths] differ between the ends."""

_MIN_SENSITIVITY = np.float32(0.02)
"""Added to p * (1 - p), so that a saturated probability p is still fitted and sampled."""
_ZERO, _ONE = np.float32(0), np.float32(1)


@inline
def _add_scaled(source: Pointer, scale: np.float32, total: Pointer) -> None:
    for unit in range(UNITS):
        total[unit] += scale * source[unit]


@inline
def _add_embedding(table: Pointer, position: np.float32, total: Pointer) -> None:
    index = int(position)
    upper = position - np.float32(index)
    lower, row = _ONE - upper, table + index * UNITS
    for unit in range(UNITS):
        total[unit] += lower * row[unit] + upper * row[UNITS + unit]


@kernel
def locate_inputs(inputs: F64, knots: F64, offsets: Ints, out: F32) -> None:
    """Fill `out` with the positions of `inputs` [rows, inputs]. `knots` has a value for each row of
    the table, and `offsets` [inputs + 1] each input's first row, which is for a missing value."""
    for row in range(len(inputs)):
        for column in range(inputs.shape[1]):
            value, low, high = inputs[row, column], offsets[column] + 1, offsets[column + 1] - 1
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if knots[middle] <= value else (low, middle)
            fraction = (value - knots[low]) / (knots[high] - knots[low])
            position = high if fraction >= 1 else low + fraction if fraction > 0 else low
            out[row, column] = offsets[column] if np.isnan(value) else position


@kernel
def compute_gradients(
    network: Network, gain: float, positions: F32, targets: F32, gradients: Network
) -> None:
    """Add to `gradients` those of the squared error, for `positions` [rows, inputs] and `targets`
    [rows, outputs]. Unless `gain` is 0, it scales the outputs to logits, and the loss is mostly
    their cross-entropy."""
    table, head, steepness = get_pointer(network[0]), network[1], np.float32(gain)
    work, head_gradient = np.empty(2 * UNITS, np.float32), gradients[1]
    hidden, deltas = get_pointer(work), get_pointer(work) + UNITS
    floor = _MIN_SENSITIVITY * np.float32(4 / len(head) ** 2)  # most of many classes are saturated
    for row in range(len(positions)):
        for index in range(2 * UNITS):
            work[index] = 0
        for column in range(positions.shape[1]):
            _add_embedding(table, positions[row, column], hidden)
        for output in range(len(head)):
            weights, value = get_pointer(head) + output * (UNITS + 1), head[output, UNITS]
            for unit in range(UNITS):
                value += weights[unit] * max(hidden[unit], _ZERO)
            error = value - targets[row, output]
            if gain:
                change = sigmoid(steepness * value) - sigmoid(steepness * targets[row, output])
                error = floor * error + change / steepness
            head_gradient[output, UNITS] += error
            for unit in range(UNITS):
                head_gradient[output, unit] += error * max(hidden[unit], _ZERO)
                deltas[unit] += error * weights[unit] * np.float32(hidden[unit] > 0)
        for column in range(positions.shape[1]):
            index = int(positions[row, column])
            upper = positions[row, column] - np.float32(index)
            gradient = get_pointer(gradients[0]) + index * UNITS
            _add_scaled(deltas, _ONE - upper, gradient)
            if upper:
                _add_scaled(deltas, upper, gradient + UNITS)


@inline
def _swap_embedding(
    source: Pointer, addend: Pointer, table: Pointer, position: np.float32, out: Pointer
) -> None:
    """out = source + addend - the embedding at `position`."""
    index = int(position)
    upper = position - np.float32(index)
    lower, row = _ONE - upper, table + index * UNITS
    for unit in range(UNITS):
        out[unit] = source[unit] + addend[unit] - lower * row[unit] - upper * row[UNITS + unit]


@inline
def _evaluate_step(
    start: Pointer, end: Pointer, change: Pointer, head: Pointer, count: int, out: Pointer
) -> None:
    """Fill `out` [2, count] with the outputs for `start + change` and for `end - change`."""
    for output in range(count):
        weights, forward, backward = head + output * (UNITS + 1), _ZERO, _ZERO
        for unit in range(UNITS):
            forward += weights[unit] * max(start[unit] + change[unit], _ZERO)
            backward += weights[unit] * max(end[unit] - change[unit], _ZERO)
        out[output], out[count + output] = forward + weights[UNITS], backward + weights[UNITS]


@kernel
def trace_paths(
    network: Network, positions: tuple[F32, F32], offsets: Ints, paths: Paths, work: F32, out: F32
) -> None:
    """Fill `out` [paths, features + 1, 2, outputs] with the outputs at each path's points.

    `positions` is (explained row, background), `offsets` [features + 1] has each feature's first
    input, and `work` is (2 * inputs + 3) * UNITS zeros.
    """
    table, head, count = get_pointer(network[0]), get_pointer(network[1]), len(network[1])
    (row, background), (orders, is_different) = positions, paths
    embeddings, point = get_pointer(work), get_pointer(out)
    start, end = embeddings + len(row) * UNITS, embeddings + (len(row) + 1) * UNITS
    changes = end + UNITS  # prefix sums of the changes to the hidden units
    for index in range(len(row)):
        _add_embedding(table, row[index], embeddings + index * UNITS)
        _add_embedding(table, row[index], end)
    for path in range(len(orders)):
        change = changes
        for step in range(orders.shape[1]):
            feature = orders[path, step]
            if is_different[feature, path]:
                for index in range(offsets[feature], offsets[feature + 1]):
                    addend, position = embeddings + index * UNITS, background[path, index]
                    _swap_embedding(change, addend, table, position, change + UNITS)
                    change = change + UNITS
        for unit in range(UNITS):
            start[unit] = end[unit] - change[unit]
        change = changes
        _evaluate_step(start, end, change, head, count, point)
        for step in range(orders.shape[1]):
            feature, previous, point = orders[path, step], point, point + 2 * count
            if is_different[feature, path]:
                change = change + (offsets[feature + 1] - offsets[feature]) * UNITS
                _evaluate_step(start, end, change, head, count, point)
            else:
                for output in range(count):
                    point[output], point[count + output] = (
                        previous[output],
                        previous[count + output],
                    )
        point = point + 2 * count


@kernel
def summarize_paths(outputs: F32, gain: float, paths: Paths, marginals: F32, out: F64) -> None:
    """Unless `gain` is 0, turn the `outputs` of `trace_paths` into probabilities. Fill `marginals`
    [features, outputs, paths] with the mean marginal contribution of each path's two sides, and
    `out` with the cumulative sampling priority of the points.

    A priority is the Shapley kernel weight, times the norm of the centred coalition, times the
    surrogate's likely error, which for a probability p grows with p * (1 - p).
    """
    (orders, is_different), flat, steepness = paths, get_pointer(outputs), np.float32(gain)
    for index in range(outputs.size if gain else 0):
        flat[index] = sigmoid(steepness * flat[index])
    total, feature_count, count = 0.0, orders.shape[1], outputs.shape[3]
    point, priority = flat, get_pointer(out)
    for path in range(len(orders)):
        different_count = changed_count = 0
        for feature in range(feature_count):
            different_count += is_different[feature, path]
        priority[0] = priority[1] = total
        for size in range(1, feature_count + 1):
            feature, previous, point = orders[path, size - 1], point, point + 2 * count
            for j in range(count):
                change = point[j] - previous[j] + previous[count + j] - point[count + j]
                marginals[feature, j, path] = change * np.float32(0.5)
            changed_count += is_different[feature, path]
            variance = np.float32(changed_count * (different_count - changed_count))
            weight = np.sqrt(variance / np.float32(max(different_count, 1)))
            weight /= np.float32(max(size * (feature_count - size), 1))
            for side in range(2):
                p = point[side * count] if gain else _ZERO
                total += weight * (_MIN_SENSITIVITY + p * (_ONE - p))
                priority[2 * size + side] = total
        point, priority = point + 2 * count, priority + 2 * (feature_count + 1)


def compile_path_kernels() -> None:
    network = np.zeros((2, UNITS), np.float32), np.zeros((1, UNITS + 1), np.float32)
    positions, outputs = np.zeros((1, 1), np.float32), np.zeros((1, 2, 2, 1), np.float32)
    paths = np.zeros((1, 1), np.uint8), np.ones((1, 1), np.bool_)
    work = np.zeros(5 * UNITS, np.float32)
    locate_inputs(np.zeros((1, 1)), np.zeros(2), np.array([0, 2]), positions.copy())
    trace_paths(network, (positions[0], positions), np.arange(2), paths, work, outputs)
    summarize_paths(outputs, 1.0, paths, np.zeros((1, 1, 1), np.float32), np.zeros(4))
