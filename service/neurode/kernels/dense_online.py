"""Online gradient steps for an ensemble, with no learning rate to tune.

Each step is normalized by its effect on the row's own outputs, as in normalized LMS, so one setting
suits any architecture and an outlier takes a short step. When tracking, autocorrelated errors also
update an output offset, whose learned gains stay near 0 without autocorrelation.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from neurode.arrays import F32, F64, Ints
from neurode.kernels.activations import compute_row_loss
from neurode.kernels.compile import inline, kernel
from neurode.kernels.dense import Ensemble
from neurode.kernels.dense_passes import (
    ACTIVATION,
    DEPTH,
    INPUTS,
    UNITS,
    WEIGHTS,
    WIDTH,
    WORK,
    Rows,
    clip_weights,
    run_backward_pass,
    run_ensemble_forward_pass,
)
from neurode.kernels.gemm import ONE, ZERO, Pointer, allocate_aligned, multiply_matrices
from neurode.kernels.links import FLOOR, NO_LINK, apply_link
from neurode.kernels.simd.denormals import flush_denormals, restore_float_mode
from neurode.kernels.simd.intrinsics import get_pointer

_TRACKING_RATE = 0.3
"""The fraction of a typical row's error that its step removes from the logits."""
_FINE_TUNING_RATES = {"cross_entropy": 0.03, "squared_error": 0.07}
_FINE_TUNING_BATCH = 16
_SQUARED_ERROR_RATE_SCALE = 0.25
"""A probability changes at most a quarter as fast as its logit, and a value equally fast."""
_CLIP_RATIO = 3.0
"""An error or a step is clipped to this multiple of its typical size."""
_SKEWED_CLIP_RATIO, _SKEWED_FLOOR = 30.0, -1.25
"""A target whose floor is this few standard deviations from its mean has rare, large values.
Clipping their errors would bias the mean."""
_MIN_EMA_RATE, _INITIAL_ERROR = 0.01, 0.02
_TRACE_DECAYS = np.array([0.0, 0.7, 0.97])
_GAIN_RATE, _GAIN_DECAY, _MAX_GAIN = 0.02, 0.999, 3.0
_INITIAL_BOOST, _BOOST_DECAY = 10.0, np.float32(0.001)
_ROW_COUNT, _SENSITIVITY, _ERROR, _LOSS = range(4)
_ROW_ERROR, _ROW_SENSITIVITY, _INPUT_SENSITIVITY, _STEP_SIZE = range(4)
"""The rows of a mini-batch's `statistics`."""


_Parameters = tuple[Ints, F32, F32, F32]
"""An ensemble's layout, weights and member weights, and the weights' bounds."""
_Buffers = tuple[F32, F32, F32, F32, F64]


class OnlineOptimizerState(NamedTuple):
    """The state that persists between rows."""

    means: F64
    """The row count, and the running means of the sensitivity, the squared error and the loss."""
    gains: F64
    """[decays]: the coefficient of each trace."""
    traces: F64
    """[decays + 1, units]: exponentially decayed sums of the errors, then the output offset."""
    boosts: F32
    """[inputs]: the extra learning rate of inputs that were constant in training. It decays."""

    @classmethod
    def create(cls, ensemble: Ensemble, inputs: int) -> OnlineOptimizerState:
        boosts = np.full(inputs, _INITIAL_BOOST, np.float32)
        for member in ensemble.members:
            boosts[: member.input_count][member.get_layers()[0].weights.any(axis=1)] = 0
        traces = np.zeros((len(_TRACE_DECAYS) + 1, ensemble.output_count))
        means = np.array([0.0, 0.0, _INITIAL_ERROR, 0.0])
        return cls(means, np.zeros(len(_TRACE_DECAYS)), traces, boosts)

    @classmethod
    def load(cls, state: list[Any]) -> OnlineOptimizerState:
        return cls(*state)

    def get_state(self) -> list[Any]:
        return [self.means.copy(), self.gains.copy(), self.traces.copy(), self.boosts.copy()]

    def copy(self) -> OnlineOptimizerState:
        return self.load(self.get_state())


def update_online(
    ensemble: Ensemble,
    bounds: F32,
    online_state: OnlineOptimizerState,
    rows: tuple[F32, F32, F32],
    out: F32,
    *,
    tracking: bool,
    link: F32 = NO_LINK,
) -> int | None:
    """Train in place on `rows` (inputs, targets, row weights), and write each row's outputs before
    its update, and before the `link`, to `out`. Stop at the first non-finite update, and return its
    row index.

    With `tracking`, each row takes one large step. Otherwise mini-batches take small steps, and any
    output offset is removed.
    """
    loss = ensemble.members[0].loss
    batch_size = 1 if tracking else _FINE_TUNING_BATCH
    rate = _TRACKING_RATE if tracking else _FINE_TUNING_RATES[loss]
    # No member may overwrite another's outputs, which the step needs.
    layout = ensemble.layout.copy()
    widths = layout[:, WIDTH]
    ends = 3 * (widths[-1] + np.cumsum(widths))
    layout[:, WORK] = ends - 3 * widths
    if not tracking and online_state.traces.any():
        biases = ensemble.members[-1].get_layers()[-1].biases
        biases -= online_state.traces[-1] / ensemble.member_weights[-1]
        online_state.traces[:], online_state.gains[:] = 0, 0
    max_width = int(widths.max())
    buffers = (
        allocate_aligned(batch_size * int(ends[-1])),
        allocate_aligned(batch_size * len(online_state.boosts)),
        allocate_aligned(max_width**2),
        allocate_aligned(max_width),
        np.empty((4, batch_size)),
    )
    parameters = layout, ensemble.weights, ensemble.member_weights, bounds
    options = ensemble.gain, loss == "cross_entropy", tracking, rate, link
    failed_index = _update_weights(parameters, options, rows, (*online_state,), buffers, out)
    return None if failed_index < 0 else failed_index


@inline
def _sum_squares(values: Pointer, count: int) -> np.float32:
    total = np.float32(0)
    for i in range(count):
        total += values[i] * values[i]
    return total


@inline
def _backpropagate(parameters: _Parameters, inputs: Rows, buffers: _Buffers) -> None:
    """Backpropagate each row's normalized error through every member, and record its *sensitivity*:
    how far a step of size 1 would move the logits along that error. Also record the part of the
    sensitivity that an input of 1 contributes."""
    layout, weights, member_weights, _ = parameters
    source, stride, row_count = inputs
    work, scratch, zeros = get_pointer(buffers[0]), get_pointer(buffers[2]), get_pointer(buffers[3])
    statistics, units, width = buffers[4], layout[-1, UNITS], layout[-1, WIDTH]
    errors, member = work + 2 * row_count * width, 0
    for row in range(row_count):
        statistics[_ROW_SENSITIVITY, row] = statistics[_INPUT_SENSITIVITY, row] = 0.0
    for last in range(len(layout)):
        if last + 1 < len(layout) and layout[last + 1, DEPTH]:
            continue
        deltas = work + row_count * (layout[last, WORK] + 2 * width)
        for i in range(row_count * width):
            deltas[i] = errors[i]
        run_backward_pass(layout, last, get_pointer(weights), row_count, work, scratch, zeros)
        for row in range(row_count):
            member_weight = 0.0
            for j in range(units):
                member_weight += member_weights[member, j] * errors[row * width + j] ** 2
            layer_inputs = source + row * stride
            for layer in range(last - layout[last, DEPTH], last + 1):
                outputs = work + (row_count * layout[layer, WORK] + row * layout[layer, WIDTH])
                deltas = outputs + 2 * row_count * layout[layer, WIDTH]
                delta_norm = float(_sum_squares(deltas, layout[layer, UNITS]))
                input_norm = float(_sum_squares(layer_inputs, layout[layer, INPUTS]))
                gain = member_weight * delta_norm
                statistics[_ROW_SENSITIVITY, row] += gain * (1.0 + input_norm)
                statistics[_INPUT_SENSITIVITY, row] += 0.0 if layout[layer, DEPTH] else gain
                layer_inputs = outputs
        member += 1


@inline
def _boost_inputs(source: Pointer, boosts: F32, scale: np.float32, boosted: Pointer) -> np.float32:
    """Return the relative increase in the step's sensitivity."""
    boost = np.float32(0)
    for i in range(boosts.size):
        square = source[i] * source[i]
        boosted[i] = source[i] + scale * boosts[i] * source[i]
        boost += boosts[i] * square
        boosts[i] /= np.float32(1) + boosts[i] * min(square, np.float32(1)) * _BOOST_DECAY
    return boost


@inline
def _apply_step(layout: Ints, flat: Pointer, rows: Rows, work: Pointer, statistics: F64) -> None:
    boosted, stride, row_count = rows
    layer_inputs, input_stride = boosted, stride
    for layer in range(len(layout)):
        inputs, width = layout[layer, INPUTS], layout[layer, WIDTH]
        matrix = flat + layout[layer, WEIGHTS]
        outputs = work + row_count * layout[layer, WORK]
        deltas = outputs + 2 * row_count * width
        for row in range(row_count):
            step_size = np.float32(-statistics[_STEP_SIZE, row])
            for j in range(width):
                deltas[row * width + j] *= step_size
                matrix[inputs * width + j] += deltas[row * width + j]
        if not layout[layer, DEPTH]:
            layer_inputs, input_stride = boosted, stride
        shape = inputs, row_count, width
        multiply_matrices(shape, layer_inputs, (ONE, input_stride), deltas, matrix, width, matrix)
        layer_inputs, input_stride = outputs, width


@inline
def _update_output_offset(
    errors: Pointer,
    typical: float,
    rate_scale: float,
    gains: F64,
    traces: F64,
    biases: Pointer,
    member_weights: F32,
) -> None:
    """Update the output offset, which is stored in the last member's output `biases`."""
    for k in range(gains.size):
        correlation = 0.0
        for j in range(traces.shape[1]):
            correlation += errors[j] * traces[k, j]
            traces[k, j] = _TRACE_DECAYS[k] * traces[k, j] + errors[j]
        gain = gains[k] + _GAIN_RATE * rate_scale * (1 - _TRACE_DECAYS[k]) * correlation / typical
        gains[k] = min(max(_GAIN_DECAY * gain, 0.0), _MAX_GAIN * rate_scale)
    for j in range(traces.shape[1]):
        offset = 0.0
        for k in range(gains.size):
            offset -= gains[k] * traces[k, j]
        biases[j] += (offset - traces[-1, j]) / member_weights[-1, j]
        traces[-1, j] = offset


@kernel
def _update_weights(
    parameters: _Parameters,
    options: tuple[float, bool, bool, float, F32],
    rows: tuple[F32, F32, F32],
    online_state: tuple[F64, F64, F64, F32],
    buffers: _Buffers,
    out: F32,
) -> int:
    layout, weights, member_weights, bounds = parameters
    gain, cross_entropy, tracking, rate, link = options
    x, targets, row_weights = rows
    means, gains, traces, boosts = online_state
    units, width, kind = layout[-1, UNITS], layout[-1, WIDTH], layout[-1, ACTIVATION]
    steepness, rate_scale = np.float32(gain), 1.0 if cross_entropy else _SQUARED_ERROR_RATE_SCALE
    flat, work, boosted = get_pointer(weights), get_pointer(buffers[0]), get_pointer(buffers[1])
    statistics, stride = buffers[4], x.shape[1]
    is_skewed = not tracking and (link[FLOOR] > _SKEWED_FLOOR).any()
    clip_ratio = _SKEWED_CLIP_RATIO if is_skewed else _CLIP_RATIO
    mode = flush_denormals()
    for start in range(0, len(x), statistics.shape[1]):
        row_count = min(statistics.shape[1], len(x) - start)
        source, block = get_pointer(x) + start * stride, row_count * width
        inputs = source, stride, row_count
        no_ramps = work, ZERO, work
        run_ensemble_forward_pass(
            layout, weights, steepness, member_weights, inputs, no_ramps, work
        )
        for row in range(row_count):
            outputs, errors = work + row * width, work + (row * width + 2 * block)
            for j in range(units):
                out[start + row, j] = outputs[j]
            for j in range(link.shape[1]):
                # Where the link is steep, a smaller step in the logit corrects the same error.
                outputs[block + j] /= max(apply_link(link, outputs, j), 1.0)
            for j in range(units, width):
                errors[j] = 0
            weight = row_weights[start + row] if row_weights.size else np.float32(1)
            target = get_pointer(targets) + (start + row) * units
            loss = compute_row_loss(
                kind, steepness, cross_entropy, outputs, block, target, units, weight
            )
            if tracking and cross_entropy:
                means[_LOSS] += _MIN_EMA_RATE * (loss - means[_LOSS])
            statistics[_ROW_ERROR, row] = math.sqrt(_sum_squares(errors, units) + 1e-24)
            for j in range(units):
                errors[j] /= statistics[_ROW_ERROR, row]
        _backpropagate(parameters, inputs, buffers)
        for row in range(row_count):
            error, sensitivity = statistics[_ROW_ERROR, row], statistics[_ROW_SENSITIVITY, row]
            scale = np.float32(min(sensitivity / (statistics[_INPUT_SENSITIVITY, row] + 1e-9), 1e6))
            boost = _boost_inputs(source + row * stride, boosts, scale, boosted + row * stride)
            if not error + sensitivity + boost < math.inf:  # fast math optimizes `isfinite` away
                restore_float_mode(mode)
                return start + row
            means[_ROW_COUNT] += 1
            ema_rate = max(1 / (means[_ROW_COUNT] + 1), _MIN_EMA_RATE)
            error = min(error, max(clip_ratio * math.sqrt(means[_ERROR]), 2.0 * cross_entropy))
            means[_ERROR] += ema_rate * (error * error + 1e-9 - means[_ERROR])
            typical = max(means[_SENSITIVITY] or sensitivity, 1e-3)
            clipped = min(sensitivity, _CLIP_RATIO**2 * typical)
            means[_SENSITIVITY] = typical + ema_rate * (clipped - typical)
            normalizer = max(sensitivity * (1 + boost) / _CLIP_RATIO, typical)
            step_size = rate * rate_scale * error / normalizer
            if tracking and cross_entropy:
                # A loss above that of guessing means confident errors, which need larger steps.
                step_size *= max(means[_LOSS] / math.log(units + 1), 1.0) ** 2
            statistics[_ROW_ERROR, row], statistics[_STEP_SIZE, row] = error, step_size
        _apply_step(layout, flat, (boosted, stride, row_count), work, statistics)
        if tracking:
            errors = work + 2 * block
            for j in range(units):
                errors[j] *= statistics[_ROW_ERROR, 0]
            biases = flat + (weights.size - width)
            _update_output_offset(
                errors, means[_ERROR], rate_scale, gains, traces, biases, member_weights
            )
        clip_weights(weights, bounds)
    restore_float_mode(mode)
    return -1
