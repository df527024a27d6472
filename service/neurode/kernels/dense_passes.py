"""The forward and backward passes of dense networks.

A *layout* has a row for each layer. A layer's weights are [inputs + 1, width] in the flat vector:
the last row is the biases, and `width` is the unit count, padded with units whose weights stay
zero. Its part of the *work* buffer is three [rows, width] blocks: outputs, activation derivatives
and deltas.
"""

import numpy as np

from neurode.arrays import F32, F64, Ints
from neurode.kernels.activations import apply_activation, apply_output_activation
from neurode.kernels.compile import inline, kernel
from neurode.kernels.encode import encode_features
from neurode.kernels.gemm import ZERO, Pointer, multiply_matrices, transpose_matrix
from neurode.kernels.ramps import ENTRY_FLOATS, add_knots, locate_knots
from neurode.kernels.simd.denormals import flush_denormals, restore_float_mode
from neurode.kernels.simd.intrinsics import get_pointer

INPUTS, UNITS, WIDTH, ACTIVATION, WEIGHTS, WORK, DEPTH, DENSE_INPUTS, KNOTS = range(9)
"""The columns of a layout. WEIGHTS is an offset into the flat vector, WORK a per-row offset into
the work buffer, and DEPTH is 0 for a layer that reads the inputs. The inputs after DENSE_INPUTS are
ramps, whose knots start at the offset KNOTS (see `kernels.ramps`)."""

BLOCK_ROWS = 256
"""The maximum rows per pass, which keeps the work buffer in cache."""

Rows = tuple[Pointer, int, int]
"""The first input row, the stride between rows, and the row count."""

RampRows = tuple[Pointer, int, Pointer]
"""The rows' entries, the count of features with ramps, and the knots."""

Parameters = tuple[Ints, F32, float, F32, Ints, F32, F32]
"""The leading arguments of `predict_encoded`."""

_MIN_TRANSPOSE_ROWS = 4
_MAX_LOGIT = np.float32(1e30)


@inline
def hash_to_uniform(counter: int) -> np.float32:
    """Return a value in [0, 1). It is a hash of `counter`, so there is no random state to save."""
    bits = np.uint32(np.uint32(counter) * np.uint32(0x9E3779B1))
    bits = np.uint32(np.uint32(bits ^ (bits >> 15)) * np.uint32(0x85EBCA6B))
    bits = np.uint32(np.uint32(bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35))
    return np.float32(np.int32(bits >> 8)) * np.float32(2.0**-24)


@inline
def _apply_dropout(outputs: Pointer, count: int, dropout: float, seed: int) -> None:
    limit, scale = np.float32(dropout), np.float32(1 / (1 - dropout))
    for i in range(count):
        factor = scale * np.float32(hash_to_uniform(seed + i) >= limit)
        outputs[i] *= factor
        outputs[count + i] *= factor


@kernel
def run_forward_pass(
    layout: Ints,
    first_layer: int,
    weights: Pointer,
    gain: np.float32,
    rows: Rows,
    ramp_rows: RampRows,
    work: Pointer,
    dropout: float,
    seed: int,
) -> int:
    """Run the network that starts at `first_layer`. Return the index of its last layer, whose
    outputs are left as logits."""
    (source, stride, row_count), layer = rows, first_layer
    while True:
        inputs, width = layout[layer, INPUTS], layout[layer, WIDTH]
        matrix = weights + layout[layer, WEIGHTS]
        biases, outputs = matrix + inputs * width, work + row_count * layout[layer, WORK]
        shape, bias_stride = (row_count, layout[layer, DENSE_INPUTS], width), ZERO
        if layout[layer, DENSE_INPUTS] < inputs:
            entries, feature_count, knots = ramp_rows
            knots = knots + layout[layer, KNOTS]
            add_knots(entries, (row_count, feature_count, width), knots, biases, outputs)
            biases, bias_stride = outputs, width
        multiply_matrices(shape, source, (stride, 1), matrix, biases, bias_stride, outputs)
        if layer + 1 == len(layout) or layout[layer + 1, DEPTH] == 0:
            return layer
        size = row_count * width
        apply_activation(layout[layer, ACTIVATION], gain, outputs, outputs + size, size)
        if dropout:
            _apply_dropout(outputs, size, dropout, seed + layer * 0x3C6EF372)
        source, stride, layer = outputs, width, layer + 1


@inline
def run_backward_pass(
    layout: Ints,
    last_layer: int,
    weights: Pointer,
    row_count: int,
    work: Pointer,
    scratch: Pointer,
    zeros: Pointer,
) -> None:
    """Backpropagate the deltas of `last_layer` through the hidden layers. `scratch` has room for
    any layer's weights, and `zeros` for a row of them."""
    for layer in range(last_layer, last_layer - layout[last_layer, DEPTH], -1):
        inputs, units, width = layout[layer, INPUTS], layout[layer, UNITS], layout[layer, WIDTH]
        previous_width = layout[layer - 1, WIDTH]
        matrix = weights + layout[layer, WEIGHTS]
        deltas = work + row_count * (layout[layer, WORK] + 2 * width)
        derivatives = work + row_count * (layout[layer - 1, WORK] + previous_width)
        previous_deltas = derivatives + row_count * previous_width
        if row_count >= _MIN_TRANSPOSE_ROWS:
            transpose_matrix(matrix, inputs, width, scratch, previous_width)
            shape = row_count, units, previous_width
            multiply_matrices(shape, deltas, (width, 1), scratch, zeros, ZERO, previous_deltas)
        else:
            for row in range(row_count):
                for i in range(previous_width):
                    total = np.float32(0)
                    for j in range(units if i < inputs else 0):
                        total += matrix[i * width + j] * deltas[row * width + j]
                    previous_deltas[row * previous_width + i] = total
        for i in range(row_count * previous_width):
            previous_deltas[i] *= derivatives[i]


@inline
def clip_weights(weights: F32, bounds: F32) -> None:
    """`bounds` is [2, weights], the lower and upper bound of each, or it is empty."""
    for i in range(bounds.shape[1]):
        weights[i] = min(max(weights[i], bounds[0, i]), bounds[1, i])


@kernel
def run_ensemble_forward_pass(
    layout: Ints,
    weights: F32,
    gain: np.float32,
    member_weights: F32,
    rows: Rows,
    ramp_rows: RampRows,
    work: Pointer,
) -> None:
    """Sum the members' logits, weighted by `member_weights`, and activate the sum. The result is at
    the start of `work`, where the layout leaves room for it."""
    row_count, units, width = rows[2], layout[-1, UNITS], layout[-1, WIDTH]
    for i in range(row_count * width):
        work[i] = 0
    flat, last_layer = get_pointer(weights), -1
    for member in range(len(member_weights)):
        first = last_layer + 1
        last_layer = run_forward_pass(layout, first, flat, gain, rows, ramp_rows, work, 0.0, ZERO)
        logits = work + row_count * layout[last_layer, WORK]
        for row in range(row_count):
            for j in range(units):
                logit = logits[row * width + j]
                if not abs(logit) <= _MAX_LOGIT:
                    logit = _MAX_LOGIT if logit > 0 else -_MAX_LOGIT
                work[row * width + j] += member_weights[member, j] * logit
    shape = row_count, units, width
    apply_output_activation(layout[-1, ACTIVATION], gain, work, work + row_count * width, shape)


@kernel
def predict_encoded(
    layout: Ints,
    weights: F32,
    gain: float,
    member_weights: F32,
    ramp_bounds: Ints,
    ramp_lows: F32,
    knots: F32,
    x: F32,
    work: F32,
    out: F32,
) -> None:
    """x [rows, at least the inputs] into out [rows, outputs]. `work` ends with the entries."""
    mode, buffer, feature_count = flush_denormals(), get_pointer(work), len(ramp_bounds) - 1
    stride, width, steepness = x.shape[1], layout[-1, WIDTH], np.float32(gain)
    entry_stride = ENTRY_FLOATS * feature_count
    entries = buffer + (len(work) - min(len(x), BLOCK_ROWS) * entry_stride)
    ramp_rows = entries, feature_count, get_pointer(knots)
    for start in range(0, len(x), BLOCK_ROWS):
        row_count, source = min(len(x) - start, BLOCK_ROWS), get_pointer(x) + start * stride
        for row in range(row_count):
            row_entries = entries + row * entry_stride
            locate_knots(ramp_bounds, get_pointer(ramp_lows), source + row * stride, row_entries)
        rows = source, stride, row_count
        run_ensemble_forward_pass(
            layout, weights, steepness, member_weights, rows, ramp_rows, buffer
        )
        for row in range(row_count):
            for j in range(out.shape[1]):
                out[start + row, j] = buffer[row * width + j]
    restore_float_mode(mode)


@kernel
def encode_and_predict(
    features: F64,
    kinds: Ints,
    sources: Ints,
    terms: F64,
    table: F32,
    parameters: Parameters,
    work_size: int,
) -> F32:
    """Encode `features`, and return the outputs. `work_size` is for one row."""
    block_rows = min(len(features), BLOCK_ROWS)
    x = np.empty((block_rows, len(kinds)), np.float32)
    work = np.empty(block_rows * work_size, np.float32)
    out = np.empty((len(features), parameters[3].shape[1]), np.float32)
    for start in range(0, len(features), BLOCK_ROWS):
        block = features[start : start + BLOCK_ROWS]
        encode_features(block, kinds, sources, terms, table, x)
        predict_encoded(*parameters, x[: len(block)], work, out[start:])
    return out
