"""Fully connected networks on plain arrays.

network = Network.create_random([x.shape[1], 32, 2], "relu", "softmax", rng)
optimizer = Optimizer(network, OptimizerConfig(learning_rate=0.003))
for _ in range(epochs):
    optimizer.train_epoch(x, one_hot, rng.permutation(len(x)))
probabilities = network.compute_outputs(x)
"""

from collections.abc import Sequence
from copy import copy
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from neurode.arrays import F32, Floats, Ints
from neurode.kernels.activations import ACTIVATION_NAMES, compute_total_loss
from neurode.kernels.compile import kernel
from neurode.kernels.dense_passes import (
    BLOCK_ROWS,
    DENSE_INPUTS,
    DEPTH,
    INPUTS,
    KNOTS,
    WEIGHTS,
    WIDTH,
    Parameters,
    predict_encoded,
)
from neurode.kernels.gemm import allocate_aligned, pad_to_lanes
from neurode.kernels.ramps import ENTRY_FLOATS, NO_RAMPS, Ramps, compute_knots
from neurode.kernels.simd.intrinsics import get_pointer
from neurode.state import State

LOSSES = ("squared_error", "cross_entropy")
NO_BOUNDS = np.empty((2, 0), np.float32)
UNWEIGHTED = np.empty(0, np.float32)
_RECTIFIERS = ("relu", "silu", "elu")


class Layer(NamedTuple):
    weights: F32
    """[inputs, units]"""
    biases: F32
    """[units]"""


class Network:
    """`sizes` is the input count, then each layer's unit count. `gain` is the steepness of logistic
    and bipolar units. The loss defaults to cross-entropy for softmax, else half the squared error.

    `weights` is one flat vector whose padding stays zero. `get_layers` returns views of it.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str,
        output: str,
        loss: str | None = None,
        gain: float = 1.0,
    ) -> None:
        self.sizes = [int(size) for size in sizes]
        self.activation, self.output_activation, self.gain = activation, output, float(gain)
        self.loss = loss or LOSSES[output == "softmax"]
        self.input_count, self.output_count = self.sizes[0], self.sizes[-1]
        layers, size, work = [], 0, 3 * pad_to_lanes(self.output_count)
        for depth, (inputs, units) in enumerate(pairwise(self.sizes)):
            kind = ACTIVATION_NAMES.index(output if depth == len(sizes) - 2 else activation)
            layers.append((inputs, units, pad_to_lanes(units), kind, size, work, depth, inputs, 0))
            size += (inputs + 1) * pad_to_lanes(units)
            work += 3 * pad_to_lanes(units)
        self.layout: Ints = np.array(layers, np.int64)
        self.weights = allocate_aligned(size)
        self.work_size = work

    @classmethod
    def create_random(
        cls,
        sizes: Sequence[int],
        activation: str,
        output: str,
        rng: np.random.Generator,
        loss: str | None = None,
        gain: float = 1.0,
    ) -> Network:
        """Initialize with He or Glorot scaling, which preserves the variance from layer to
        layer."""
        network = cls(sizes, activation, output, loss, gain)
        *hidden, last = network.get_layers()
        for weights, biases in hidden:
            variance = 2 / len(weights) if activation in _RECTIFIERS else 2 / sum(weights.shape)
            if activation in ("logistic", "bipolar"):
                variance *= 4 / gain**2
            weights[:] = rng.uniform(-1, 1, weights.shape) * np.sqrt(3 * variance)
            biases[:] = rng.uniform(-1, 1, biases.shape) * np.sqrt(variance / 2)
        last.weights[:] = rng.uniform(-1, 1, last.weights.shape) / np.sqrt(len(last.weights))
        return network

    @classmethod
    def from_layers(
        cls,
        layers: Sequence[tuple[Floats, Floats]],
        activation: str,
        output: str,
        loss: str | None = None,
        gain: float = 1.0,
    ) -> Network:
        """Each layer is weights [inputs, units] and biases [units]."""
        sizes = [len(layers[0][0]), *(len(biases) for _, biases in layers)]
        network = cls(sizes, activation, output, loss, gain)
        for layer, (weights, biases) in zip(network.get_layers(), layers, strict=True):
            # Reshaping refuses a stored array of the wrong size, which assignment would broadcast.
            layer.weights[:], layer.biases[:] = np.reshape(weights, layer.weights.shape), biases
        return network

    @classmethod
    def load(cls, state: State) -> Network:
        return cls.from_layers(
            state["layers"], state["activation"], state["output"], state["loss"], state["gain"]
        )

    def get_state(self) -> State:
        layers = [[weights.copy(), biases.copy()] for weights, biases in self.get_layers()]
        names = {"activation": self.activation, "output": self.output_activation, "loss": self.loss}
        return {"layers": layers, **names, "gain": self.gain}

    def copy(self) -> Network:
        network = Network(self.sizes, self.activation, self.output_activation, self.loss, self.gain)
        network.weights[:] = self.weights
        return network

    def get_layers(self, flat: F32 | None = None) -> list[Layer]:
        """Writable views of the weights, or of a gradient or mask that is laid out like them."""
        flat = self.weights if flat is None else flat
        matrices = (
            flat[first : first + (inputs + 1) * width].reshape(-1, width)[:, :units]
            for inputs, units, width, _, first, *_ in self.layout.tolist()
        )
        return [Layer(matrix[:-1], matrix[-1]) for matrix in matrices]

    def compute_outputs(self, x: F32, ramps: Ramps = NO_RAMPS) -> F32:
        """[rows, inputs] to [rows, units]. The `ramps` of `x` only make it faster."""
        self.check_arrays(x)
        return _compute_outputs(self, np.ones((1, self.output_count), np.float32), x, ramps)

    def compute_hidden_outputs(self, x: F32, depth: int = 0) -> F32:
        """[rows, units]: the outputs of one hidden layer."""
        layers, activation = self.get_layers()[: depth + 1], self.activation
        truncated = Network.from_layers(layers, activation, activation, gain=self.gain)
        return truncated.compute_outputs(x)

    def compute_loss(self, outputs: F32, targets: F32, row_weights: F32 = UNWEIGHTED) -> float:
        kind = ACTIVATION_NAMES.index(self.output_activation)
        scratch = np.zeros(3 * self.output_count, np.float32)
        cross_entropy = self.loss == "cross_entropy"
        loss = compute_total_loss(kind, cross_entropy, outputs, targets, row_weights, scratch)
        return loss / len(outputs)

    def check_arrays(self, x: F32, targets: F32 | None = None) -> None:
        """Kernels read through bare pointers, so a wrong shape must not reach them."""
        arrays = [x] if targets is None else [x, targets]
        is_valid = all(array.dtype == np.float32 and array.flags.c_contiguous for array in arrays)
        is_valid &= targets is None or targets.shape == (len(x), self.output_count)
        if not is_valid or x.shape[1] < self.input_count:
            received = [(array.dtype.name, array.shape) for array in arrays]
            raise ValueError(f"A {self.sizes} network needs C-ordered float32, but got {received}.")


def convert_mask_to_bounds(mask: Floats) -> F32:
    """Bounds for `Optimizer` that hold a weight at zero wherever the flat `mask` is 0."""
    upper = np.where(mask, np.inf, 0).astype(np.float32)
    return np.stack([-upper, upper])


class Ensemble:
    """Networks whose logits are summed, weighted by `member_weights` [members, units], before the
    output activation. A member may read only a prefix of the inputs.

    It takes ownership of the members: their weights become views of its flat vector.
    """

    def __init__(self, members: Sequence[Network], shares: F32 | None = None) -> None:
        self.members, first = list(members), members[0]
        self.gain, self.output_count = first.gain, first.output_count
        if shares is None:
            shares = np.ones((1, self.output_count), np.float32)
        self.member_weights = shares
        self.weights = allocate_aligned(sum(member.weights.size for member in members))
        self.work_size = max(member.work_size for member in members)
        layouts, size = [], 0
        for member in members:
            view = self.weights[size : size + member.weights.size]
            view[:], member.weights = member.weights, view
            layouts.append(member.layout.copy())
            layouts[-1][:, WEIGHTS] += size
            size += view.size
        self.layout: Ints = np.concatenate(layouts)

    @classmethod
    def load(cls, state: State) -> Ensemble:
        return cls([Network.load(member) for member in state["members"]], state["shares"])

    def get_state(self) -> State:
        members = [member.get_state() for member in self.members]
        return {"members": members, "shares": self.member_weights}

    def copy(self) -> Ensemble:
        return Ensemble([copy(member) for member in self.members], self.member_weights)

    def compute_outputs(self, x: F32) -> F32:
        for member in self.members:
            member.check_arrays(x)
        return _compute_outputs(self, self.member_weights, x, NO_RAMPS)


def assign_knots(layout: Ints, ramps: Ramps) -> tuple[Ints, int]:
    """Return a layout whose layers that read all of `ramps` use knots, and the knots' size."""
    layout = layout.copy()
    has_knots = (layout[:, DEPTH] == 0) & (layout[:, INPUTS] == ramps.bounds[-1])
    sizes = has_knots * layout[:, WIDTH] * ramps.knot_count
    layout[has_knots, DENSE_INPUTS], layout[:, KNOTS] = ramps.bounds[0], np.cumsum(sizes) - sizes
    return layout, int(sizes.sum())


def build_parameters(
    network: Network | Ensemble, shares: F32, ramps: Ramps
) -> tuple[Parameters, int]:
    """Return the prediction kernels' parameters, and their work size for one row. The knots are a
    function of the weights, so the parameters are stale once those change."""
    layout, knot_size = assign_knots(network.layout, ramps)
    ramps, knots = ramps if knot_size else NO_RAMPS, allocate_aligned(knot_size)
    _compute_layer_knots(layout, network.weights, *ramps, knots)
    parameters = layout, network.weights, network.gain, shares, *ramps, knots
    return parameters, network.work_size + ENTRY_FLOATS * ramps.feature_count


@kernel
def _compute_layer_knots(layout: Ints, weights: F32, bounds: Ints, lows: F32, knots: F32) -> None:
    gates = np.ones(len(lows), np.float32)
    for layer in layout:
        if layer[DENSE_INPUTS] < layer[INPUTS]:
            matrix, out = get_pointer(weights) + layer[WEIGHTS], get_pointer(knots) + layer[KNOTS]
            compute_knots(bounds, lows, gates, matrix, layer[WIDTH], out)


def _compute_outputs(network: Network | Ensemble, shares: F32, x: F32, ramps: Ramps) -> F32:
    parameters, work_size = build_parameters(network, shares, ramps)
    out = np.empty((len(x), network.output_count), np.float32)
    predict_encoded(*parameters, x, np.empty(min(len(x), BLOCK_ROWS) * work_size, np.float32), out)
    return out
