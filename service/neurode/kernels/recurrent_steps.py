"""One direction of a recurrent layer, forward and with backpropagation through time.

Rows are *packed*: the first step of every sequence, longest sequence first, then every second
step, and so on. Step t is then rows offsets[t]:offsets[t + 1], one matrix product serves all of
its sequences, and a row's predecessor has the same index within step t - 1.

`weights` is [inputs + 1 + units, gates * units]: input weights, the bias, recurrent weights. An
Elman cell has one gate; the LSTM has four: input, forget, output and candidate.
"""

import numpy as np

from neurode.arrays import F32, Ints
from neurode.kernels.activations import sigmoid
from neurode.kernels.compile import inline, kernel
from neurode.kernels.gemm import ONE, ZERO, multiply_matrices
from neurode.kernels.simd.denormals import flush_denormals, restore_float_mode
from neurode.kernels.simd.intrinsics import get_pointer
from neurode.kernels.simd.tiles import LANES

_ONE, _TWO = np.float32(1), np.float32(2)


@inline
def _tanh(x: np.float32) -> np.float32:
    return np.float32(_TWO * sigmoid(_TWO * x) - _ONE)


@inline
def _pad_matrix(matrix: F32, row_count: int) -> tuple[F32, F32]:
    """Return a padded copy of `matrix`, and a zeroed output buffer, for `_multiply_rows`."""
    # An odd number of vectors per row avoids cache set conflicts along a column.
    width = (-(-matrix.shape[1] // LANES) | (matrix.shape[1] >= 128)) * LANES
    padded = np.zeros((len(matrix), width), np.float32)
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            padded[i, j] = matrix[i, j]
    return padded, np.zeros((row_count + 1, width), np.float32)


@inline
def _multiply_rows(left: F32, start: int, count: int, right: F32, out: F32) -> None:
    """out[:count] = left[start:start + count] @ right. The last row of `out` must be zero."""
    depth, width = right.shape
    rows, zeros = get_pointer(left) + start * depth, get_pointer(out) + (out.size - width)
    multiply_matrices(
        (count, depth, width), rows, (depth, ONE), get_pointer(right), zeros, ZERO, get_pointer(out)
    )


@kernel
def pack_sequences(sequence_offsets: Ints, longest_first: Ints, order: Ints, offsets: Ints) -> None:
    """Fill `offsets`, and `order` [2, rows]: the source of each packed row in each direction."""
    row = 0
    for step in range(offsets.size - 1):
        for sequence in longest_first:
            start, end = sequence_offsets[sequence], sequence_offsets[sequence + 1]
            if start + step >= end:
                break
            order[0, row], order[1, row] = start + step, end - 1 - step
            row += 1
        offsets[step + 1] = row


@inline
def _run_lstm_cell(gates: F32, row: int, cells: F32, previous: int, hidden: F32) -> None:
    units = np.uint64(hidden.shape[1])
    for j in range(np.uint64(3) * units):
        gates[row, j] = sigmoid(gates[row, j])
    forget, output, candidate = units, np.uint64(2) * units, np.uint64(3) * units
    for j in range(units):
        gates[row, candidate + j] = _tanh(gates[row, candidate + j])
    for j in range(units):
        cells[row, j] = gates[row, j] * gates[row, candidate + j]
    if previous >= 0:
        for j in range(units):
            cells[row, j] += gates[row, forget + j] * cells[previous, j]
    for j in range(units):
        hidden[row, j] = gates[row, output + j] * _tanh(cells[row, j])


@inline
def _backpropagate_cell(
    gates: F32, row: int, cells: F32, previous: int, d_hidden: F32, d_cell: F32, i: int
) -> None:
    """Overwrite the row's gates with the gradient of their logits. `d_hidden[i]` is the gradient of
    its output. `d_cell[i]` is that of its cell state on entry, and of the previous one on exit."""
    units = np.uint64(cells.shape[1])
    forget, output, candidate = units, np.uint64(2) * units, np.uint64(3) * units
    for j in range(units):
        tanh_cell, gate, upstream = _tanh(cells[row, j]), gates[row, output + j], d_hidden[i, j]
        d_cell[i, j] += upstream * gate * (_ONE - tanh_cell * tanh_cell)
        gates[row, output + j] = upstream * tanh_cell * gate * (_ONE - gate)
    for j in range(units):
        gate, proposal = gates[row, j], gates[row, candidate + j]
        gates[row, j] = d_cell[i, j] * proposal * gate * (_ONE - gate)
        gates[row, candidate + j] = d_cell[i, j] * gate * (_ONE - proposal * proposal)
    if previous < 0:
        for j in range(units):
            gates[row, forget + j] = 0
        return
    for j in range(units):
        gate = gates[row, forget + j]
        d_cell[i, j] *= gate
        gates[row, forget + j] = d_cell[i, j] * cells[previous, j] * (_ONE - gate)


@kernel
def run_forward(
    weights: F32,
    inputs: F32,
    order: Ints,
    offsets: Ints,
    packed: F32,
    gates: F32,
    cells: F32,
    hidden: F32,
    outputs: F32,
    direction: int,
) -> None:
    """Fill outputs[:, direction], and for `run_backward`: `packed` [rows, inputs + 1], `gates`
    [rows, gates * units], `cells` and `hidden` [rows, units]."""
    mode = flush_denormals()
    width, units, gate_width = inputs.shape[1], hidden.shape[1], gates.shape[1]
    for row in range(order.size):
        source = order[row]
        for j in range(width):
            packed[row, j] = inputs[source, j]
        packed[row, width] = 1
    np.dot(packed, weights[: width + 1], gates)
    recurrent, recurrent_logits = _pad_matrix(weights[width + 1 :], offsets[1])
    for step in range(offsets.size - 1):
        start, count = offsets[step], offsets[step + 1] - offsets[step]
        previous = offsets[step - 1] if step else -count
        if step:
            _multiply_rows(hidden, previous, count, recurrent, recurrent_logits)
        for i in range(count):
            row = start + i
            for j in range(gate_width):
                gates[row, j] += recurrent_logits[i, j]
            if gate_width == units:
                for j in range(units):
                    hidden[row, j] = sigmoid(gates[row, j])
            else:
                _run_lstm_cell(gates, row, cells, previous + i, hidden)
            source = order[row]
            for j in range(units):
                outputs[source, direction, j] = hidden[row, j]
    restore_float_mode(mode)


@kernel
def run_backward(
    weights: F32,
    order: Ints,
    offsets: Ints,
    packed: F32,
    gates: F32,
    cells: F32,
    hidden: F32,
    output_gradient: F32,
    direction: int,
    gradient: F32,
    input_gradient: F32,
) -> None:
    """Fill `gradient`, and add to `input_gradient` unless it has no rows. Overwrites the arrays
    that `run_forward` filled."""
    mode = flush_denormals()
    width, units, gate_width = packed.shape[1] - 1, hidden.shape[1], gates.shape[1]
    recurrent, d_hidden = _pad_matrix(weights[width + 1 :].T, offsets[1])
    d_cell = np.zeros((offsets[1], units), np.float32)
    for step in range(offsets.size - 2, -1, -1):
        start, count = offsets[step], offsets[step + 1] - offsets[step]
        previous = offsets[step - 1] if step else -count
        for i in range(count):
            row = start + i
            source = order[row]
            for j in range(units):
                d_hidden[i, j] += output_gradient[source, direction, j]
            if gate_width == units:
                for j in range(units):
                    gates[row, j] = d_hidden[i, j] * hidden[row, j] * (_ONE - hidden[row, j])
            else:
                _backpropagate_cell(gates, row, cells, previous + i, d_hidden, d_cell, i)
            # Store each row's recurrent input, for one matrix product over all steps.
            if step:
                for j in range(units):
                    hidden[row, j] = hidden[previous + i, j]
            else:
                for j in range(units):
                    hidden[row, j] = 0
        if step:
            _multiply_rows(gates, start, count, recurrent, d_hidden)
    np.dot(packed.T, gates, gradient[: width + 1])
    np.dot(hidden.T, gates, gradient[width + 1 :])
    if input_gradient.shape[0]:
        np.dot(gates, weights[: width + 1].T, packed)
        for row in range(order.size):
            source = order[row]
            for j in range(width):
                input_gradient[source, j] += packed[row, j]
    restore_float_mode(mode)
