"""A recurrent layer over a batch of variable-length sequences.

Sequences are concatenated without padding: sequence i is rows offsets[i]:offsets[i + 1].

    packing = Packing(offsets)
    outputs, cache = layer.forward(weights, inputs, packing)
    input_gradient = layer.backward(weights, cache, output_gradient, gradient)
"""

from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from neurode.arrays import F32, Ints
from neurode.kernels.recurrent_steps import pack_sequences, run_backward, run_forward


class Packing:
    """The packed order of a batch's rows. Stacked layers share one."""

    def __init__(self, offsets: Ints) -> None:
        """`offsets` is [sequences + 1], starting at 0. The batch has at least one row."""
        lengths = offsets[1:] - offsets[:-1]
        self.order = np.empty((2, offsets[-1]), np.int64)
        self.step_offsets = np.zeros(lengths.max() + 1, np.int64)
        pack_sequences(offsets, (-lengths).argsort(kind="stable"), self.order, self.step_offsets)


@dataclass(frozen=True)
class ForwardCache:
    """The activations that one forward pass saves for one backward pass."""

    packing: Packing
    arrays: list[tuple[F32, F32, F32, F32]]


@dataclass(frozen=True)
class RecurrentLayer:
    """The shape of a layer. Its weights are a flat float32 vector that the caller owns."""

    input_size: int
    hidden_size: int
    """In each direction."""
    gated: bool = True
    """LSTM cells, or else Elman units with a sigmoid."""
    bidirectional: bool = False

    @property
    def direction_count(self) -> int:
        return 2 if self.bidirectional else 1

    @property
    def output_size(self) -> int:
        return self.direction_count * self.hidden_size

    @property
    def weight_count(self) -> int:
        return self.direction_count * (self.input_size + 1 + self.hidden_size) * self._gate_width

    @property
    def _gate_width(self) -> int:
        return 4 * self.hidden_size if self.gated else self.hidden_size

    def get_matrices(self, weights: F32) -> F32:
        """A view, [directions, inputs + 1 + units, gates * units]: input weights, the bias, then
        recurrent weights. The LSTM's gates are in the order input, forget, output, candidate."""
        return weights.reshape(self.direction_count, -1, self._gate_width)

    def initialise_weights(self, rng: np.random.Generator) -> F32:
        weights = rng.uniform(-1, 1, self.weight_count).astype(np.float32)
        matrices = self.get_matrices(weights)
        bias, recurrent = matrices[:, self.input_size], matrices[:, self.input_size + 1 :]
        fan_in = self.input_size if self.gated else self.input_size / 6
        matrices[:, : self.input_size] *= fan_in**-0.5
        if self.gated:
            recurrent *= self.hidden_size**-0.5
            bias[:] = 0
            bias[:, self.hidden_size : 2 * self.hidden_size] = 1  # the forget gate starts open
        else:
            # At 0 a sigmoid is 1/2 with a derivative of 1/4: scale up, and centre on that output.
            recurrent *= 6 * self.hidden_size**-0.5
            bias[:] = -recurrent.sum(axis=1) / 2
        return weights

    def forward(self, weights: F32, inputs: F32, packing: Packing) -> tuple[F32, ForwardCache]:
        """`inputs` is [rows, inputs], float32 and C-contiguous. Returns [rows, outputs], with the
        forward direction's units first."""
        row_count = len(inputs)
        outputs = np.empty((row_count, self.direction_count, self.hidden_size), np.float32)
        cache = ForwardCache(packing, [])
        # One allocation, which malloc reuses for the next batch: page faults would add 20%.
        widths = self.input_size + 1, self._gate_width, self.hidden_size, self.hidden_size
        offsets = [0, *accumulate(widths)]
        block = np.empty((self.direction_count, row_count * offsets[-1]), np.float32)
        for direction, matrix in enumerate(self.get_matrices(weights)):
            packed, gates, cells, hidden = (
                block[direction, row_count * start : row_count * end].reshape(row_count, -1)
                for start, end in pairwise(offsets)
            )
            arrays = packed, gates, cells, hidden
            order = packing.order[direction]
            run_forward(matrix, inputs, order, packing.step_offsets, *arrays, outputs, direction)
            cache.arrays.append(arrays)
        return outputs.reshape(row_count, self.output_size), cache

    def backward(
        self,
        weights: F32,
        cache: ForwardCache,
        output_gradient: F32,
        gradient: F32,
        *,
        needs_input_gradient: bool = True,
    ) -> F32:
        """Overwrite `gradient`, which has the layout of `weights`, and return the inputs' gradient,
        [rows, inputs]. A first layer can skip that computation, and then gets an empty array."""
        row_count, packing = len(output_gradient), cache.packing
        shape = row_count if needs_input_gradient else 0, self.input_size
        input_gradient = np.zeros(shape, np.float32)
        for direction in reversed(range(self.direction_count)):
            run_backward(
                self.get_matrices(weights)[direction],
                packing.order[direction],
                packing.step_offsets,
                *cache.arrays.pop(),
                output_gradient.reshape(row_count, self.direction_count, self.hidden_size),
                direction,
                self.get_matrices(gradient)[direction],
                input_gradient,
            )
        return input_gradient
