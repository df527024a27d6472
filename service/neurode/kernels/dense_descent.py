"""Gradient descent on a dense network, many batches to a call."""

from typing import NamedTuple

import numpy as np

from neurode.arrays import F32, F64, Ints
from neurode.kernels.activations import apply_output_activation, compute_row_loss, exp
from neurode.kernels.compile import inline, kernel
from neurode.kernels.dense import LOSSES, NO_BOUNDS, UNWEIGHTED, Network, assign_knots
from neurode.kernels.dense_passes import (
    ACTIVATION,
    BLOCK_ROWS,
    DENSE_INPUTS,
    INPUTS,
    UNITS,
    WEIGHTS,
    WIDTH,
    WORK,
    clip_weights,
    hash_to_uniform,
    run_backward_pass,
    run_forward_pass,
)
from neurode.kernels.gemm import (
    ZERO,
    Pointer,
    allocate_aligned,
    multiply_elementwise,
    multiply_matrices,
)
from neurode.kernels.links import NO_LINK, apply_link
from neurode.kernels.optimizers import apply_adam_step, apply_momentum_step
from neurode.kernels.ramps import (
    ENTRY_FLOATS,
    NO_RAMPS,
    Ramps,
    add_ramp_gradient,
    compute_knots,
    locate_knots,
)
from neurode.kernels.simd.denormals import flush_denormals, restore_float_mode
from neurode.kernels.simd.intrinsics import get_pointer
from neurode.kernels.simd.vectors import prefetch
from neurode.state import State

_GRADIENT_ONLY, _SGD, _ADAM = range(3)
_OPTIMIZERS = {None: _GRADIENT_ONLY, "sgd": _SGD, "adam": _ADAM}
_PREFETCH_DISTANCE = 8
_MAX_GATE_STEP = np.float32(8)
_MAX_GATE = np.float32(10)


class OptimizerConfig(NamedTuple):
    """Training hyperparameters. Gradients are averaged over a batch."""

    optimizer: str | None = "adam"
    """Either "adam" or "sgd". With None, only the gradient is computed."""
    learning_rate: float = 0.001
    batch_size: int = 32
    momentum: float = 0.9
    """Also Adam's beta1."""
    beta2: float = 0.999
    l1: float = 0.0
    l2: float = 0.0
    """The loss gains l1 * sum(|w|) + l2 / 2 * sum(w^2) over all but the biases."""
    weight_decay: float = 0.0
    """Adam's decoupled weight decay."""
    dropout: float = 0.0
    noise: float = 0.0
    """The standard deviation of noise that is added to the inputs."""
    gate_rate: float = 0.0
    """The input gates' learning rate, as a multiple of `learning_rate`."""


class Optimizer:
    """Trains `network` in place, and holds the optimizer's state.

    `bounds` [2, weights] are each weight's lower and upper bound; both are 0 for a masked weight.
    Each input is multiplied by a *gate*, which starts at `gates` and is learned if `config` has a
    `gate_rate`. `fold_gates` multiplies the gates into the weights. The inputs that are `ramps`
    are faster, and get no noise.
    """

    def __init__(
        self,
        network: Network,
        config: OptimizerConfig,
        seed: int = 0,
        bounds: F32 = NO_BOUNDS,
        gates: F64 | float = 1.0,
        ramps: Ramps = NO_RAMPS,
    ) -> None:
        self.network, self.config, self.seed, self.steps = network, config, seed % 2**31, 0
        self.bounds = bounds
        self._layout, knot_size = assign_knots(network.layout, ramps)
        self._ramps = ramps if knot_size else NO_RAMPS
        size = network.weights.size
        self._moments = allocate_aligned(3 * size).reshape(3, size)
        self._gates = np.zeros((3, network.input_count), np.float32)
        self._gates[0] = gates
        row_count, widths = min(config.batch_size, BLOCK_ROWS), network.layout[:, WIDTH]
        self._buffers = (
            allocate_aligned(row_count * network.input_count),
            allocate_aligned(row_count * network.work_size),
            allocate_aligned(int((widths[1:] * widths[:-1]).max(initial=0))),
            allocate_aligned(int(widths.max())),
            np.ones(1, np.float32),
            allocate_aligned(row_count * ENTRY_FLOATS * ramps.feature_count),
            allocate_aligned(knot_size),
        )
        if bounds.size:
            np.clip(network.weights, *bounds, out=network.weights)

    @property
    def gradient(self) -> F32:
        """Of the last batch, laid out like the weights."""
        return np.asarray(self._moments[0])

    def train_epoch(
        self,
        x: F32,
        targets: F32,
        order: Ints,
        row_weights: F32 = UNWEIGHTED,
        rates: tuple[float, float] = (1.0, 1.0),
        position: tuple[int, int] | None = None,
        link: F32 = NO_LINK,
    ) -> float:
        """Train on the rows `order` of x [rows, inputs] and targets [rows, outputs], and return
        their mean loss. The learning rate's factor moves linearly from rates[0] to rates[1]. For an
        epoch split over several calls, `position` is (rows before this call, total rows).

        With a `link`, a logit's gradient is its mean minus its target, which keeps means unbiased.
        For a log link that is the gradient of the Poisson deviance. The returned loss is still half
        the squared error.
        """
        network, config = self.network, self.config
        network.check_arrays(x, targets)
        optimizer, loss_index = _OPTIMIZERS[config.optimizer], LOSSES.index(network.loss)
        first_rate, last_rate = config.learning_rate * rates[0], config.learning_rate * rates[1]
        loss, self.steps = _train_batches(
            (self._layout, network.weights, self._moments, self.bounds, self._gates),
            (x, targets, row_weights, order, link, *self._ramps),
            self._buffers,
            (optimizer, loss_index, config.batch_size, *(position or (0, len(order)))),
            np.array([network.gain, first_rate, last_rate, *config[3:]], float),
            self.seed,
            self.steps,
        )
        return loss / max(len(order), 1)

    def fold_gates(self) -> F32:
        """A copy of the flat weights with the gates multiplied in."""
        weights = self.network.weights.copy()
        self.network.get_layers(weights)[0].weights[:] *= self._gates[0, :, None]
        return weights

    def get_state(self) -> State:
        arrays = self._get_state_arrays()
        return {name: array.copy() for name, array in arrays.items()} | {"steps": self.steps}

    def restore_state(self, state: State) -> None:
        self.steps = state["steps"]
        for name, array in self._get_state_arrays().items():
            array[:] = state[name]

    def _get_state_arrays(self) -> dict[str, F32]:
        return {"weights": self.network.weights, "moments": self._moments[1:], "gates": self._gates}


@inline
def _accumulate_gradient(
    layout: Ints, gradient: Pointer, row_count: int, is_new_batch: bool, buffers: tuple[F32, ...]
) -> None:
    """Leaves the ramps' part of the gradient as it is, or zeroes it for a new batch."""
    inputs, work, _, zeros, one = buffers[:5]
    source, stride = get_pointer(inputs), layout[0, DENSE_INPUTS]
    for layer in range(len(layout)):
        size, width = layout[layer, INPUTS], layout[layer, WIDTH]
        outputs = get_pointer(work) + row_count * layout[layer, WORK]
        deltas, sums = outputs + 2 * row_count * width, gradient + layout[layer, WEIGHTS]
        start, start_row = (get_pointer(zeros), 0) if is_new_batch else (sums, width)
        shape = layout[layer, DENSE_INPUTS], row_count, width
        multiply_matrices(shape, source, (1, stride), deltas, start, start_row, sums)
        ramp_sums = sums + shape[0] * width
        for i in range((size - shape[0]) * width if is_new_batch else 0):
            ramp_sums[i] = 0
        start, sums = start + size * start_row, sums + size * width
        multiply_matrices(
            (1, row_count, width), get_pointer(one), (0, 0), deltas, start, start_row, sums
        )
        source, stride = outputs, width


@inline
def _add_penalty_gradient(
    layout: Ints, weights: Pointer, gradient: Pointer, l1: float, l2: float
) -> None:
    for layer in range(len(layout)):
        first = layout[layer, WEIGHTS]
        for i in range(first, first + layout[layer, INPUTS] * layout[layer, WIDTH]):
            gradient[i] += np.float32(l1) * np.sign(weights[i]) + np.float32(l2) * weights[i]


@inline
def _step_gates(
    weights: Pointer, gradient: Pointer, width: int, gates: F32, rate: float, steps: int
) -> None:
    """The rows of `gates` are the gates, their gradients and, in one element, the running mean
    square of the gradients.

    Gates are updated in log space and share that one scale. With a scale each, as in Adam, the gate
    of a pure noise input would grow as fast as that of a relevant one.
    """
    square = np.float32(0)
    for i in range(gates.shape[1]):
        gate_gradient = np.float32(0)  # scaling an input is equivalent to scaling its weights
        for j in range(i * width, (i + 1) * width):
            gate_gradient += weights[j] * gradient[j]
        gates[1, i] = gate_gradient
        square += gate_gradient * gate_gradient
    gates[2, 0] += (square / gates.shape[1] - gates[2, 0]) * max(0.01, 1 / steps)
    scale = np.float32(1 / (np.sqrt(gates[2, 0]) + 1e-12))
    for i in range(gates.shape[1]):
        step = min(max(scale * gates[1, i], -_MAX_GATE_STEP), _MAX_GATE_STEP)
        gates[0, i] = min(gates[0, i] * exp(-np.float32(rate) * step), _MAX_GATE)


@kernel
def _train_batches(
    parameters: tuple[Ints, F32, F32, F32, F32],
    data: tuple[F32, F32, F32, Ints, F32, Ints, F32],
    buffers: tuple[F32, ...],
    counts: tuple[int, int, int, int, int],
    hyperparameters: F64,
    seed: int,
    steps: int,
) -> tuple[float, int]:
    layout, weights, moments, bounds, gates = parameters
    x, targets, row_weights, order, link, ramp_bounds, lows = data
    optimizer, cross_entropy, batch, epoch_offset, epoch_rows = counts
    gain, (first_rate, last_rate) = np.float32(hyperparameters[0]), hyperparameters[1:3]
    beta1, beta2, l1, l2, decay, dropout, noise, gate_rate = hyperparameters[3:]
    gradient, mean, square = moments[0], moments[1], moments[2]
    flat, inputs, work = get_pointer(weights), get_pointer(buffers[0]), get_pointer(buffers[1])
    scratch, zeros, sums = get_pointer(buffers[2]), get_pointer(buffers[3]), get_pointer(gradient)
    size, units, width = layout[0, DENSE_INPUTS], layout[-1, UNITS], layout[-1, WIDTH]
    kind, first_width, feature_count = (
        layout[-1, ACTIVATION],
        layout[0, WIDTH],
        len(ramp_bounds) - 1,
    )
    entries, knots = get_pointer(buffers[5]), get_pointer(buffers[6])
    mode, loss, consumed = flush_denormals(), 0.0, 0
    while consumed < order.size:
        batch_offset = (epoch_offset + consumed) % batch
        batch_rows = min(batch, epoch_rows - (epoch_offset + consumed - batch_offset))
        row_count = min(batch_rows - batch_offset, order.size - consumed, BLOCK_ROWS)
        step_seed = (seed + steps * 0x2545F491 + batch_offset * 0x61C88647) & 0xFFFFFFFF
        for row in range(row_count):
            prefetch_index = order[min(consumed + row + _PREFETCH_DISTANCE, order.size - 1)]
            prefetch(get_pointer(targets) + prefetch_index * units, units)
            prefetch(get_pointer(x) + prefetch_index * x.shape[1], layout[0, INPUTS])
            source = get_pointer(x) + order[consumed + row] * x.shape[1]
            multiply_elementwise(source, get_pointer(gates), size, inputs + row * size)
            for i in range(size if noise else 0):
                jitter = hash_to_uniform(step_seed - row * size - i - 1) - np.float32(0.5)
                inputs[row * size + i] += jitter * np.float32(noise * 12**0.5) * gates[0, i]
            row_entries = entries + row * ENTRY_FLOATS * feature_count
            locate_knots(ramp_bounds, get_pointer(lows), source, row_entries)
        if feature_count:
            compute_knots(ramp_bounds, lows, gates[0], flat, first_width, knots)
        rows, ramp_rows = (inputs, size, row_count), (entries, feature_count, knots)
        last = run_forward_pass(layout, ZERO, flat, gain, rows, ramp_rows, work, dropout, step_seed)
        outputs, block = work + row_count * layout[last, WORK], row_count * width
        apply_output_activation(kind, gain, outputs, outputs + block, (row_count, units, width))
        for i in range(2 * block, 3 * block):
            outputs[i] = 0
        for row in range(row_count):
            index = order[consumed + row]
            weight = row_weights[index] if row_weights.size else np.float32(1)
            row_outputs, row_targets = outputs + row * width, get_pointer(targets) + index * units
            for j in range(link.shape[1]):
                apply_link(link, row_outputs, j)
            row_scale = weight / np.float32(batch_rows)
            example_loss = compute_row_loss(
                kind, gain, cross_entropy > 0, row_outputs, block, row_targets, units, row_scale
            )
            loss += float(weight * example_loss)
        run_backward_pass(layout, last, flat, row_count, work, scratch, zeros)
        _accumulate_gradient(layout, sums, row_count, batch_offset == 0, buffers)
        if feature_count:
            deltas = work + row_count * (layout[0, WORK] + 2 * first_width)
            ramps, shape = (ramp_bounds, lows, gates[0]), (row_count, feature_count, first_width)
            add_ramp_gradient(ramps, entries, shape, deltas, knots, sums)
        consumed += row_count
        if batch_offset + row_count < batch_rows:
            continue
        steps += 1
        rate = first_rate + (last_rate - first_rate) * (consumed - row_count / 2) / order.size
        if gate_rate:
            _step_gates(flat, sums, first_width, gates, rate * gate_rate, steps)
        if l1 or l2:
            _add_penalty_gradient(layout, flat, sums, l1, l2)
        if optimizer == _ADAM:
            apply_adam_step(weights, gradient, mean, square, steps, rate, beta1, beta2, decay)
        elif optimizer == _SGD:
            apply_momentum_step(weights, gradient, mean, rate, beta1)
        clip_weights(weights, bounds)
    restore_float_mode(mode)
    return loss, steps
