"""Shuffling, prefetching and outlier damping for the rules that learn one row at a time."""

import numpy as np

from neurode.arrays import F32, F64, Ints
from neurode.kernels.compile import inline, kernel
from neurode.kernels.simd.intrinsics import get_pointer
from neurode.kernels.simd.vectors import prefetch

_PREFETCH_DISTANCE = 8
_MAX_PREFETCH_FLOATS = 128  # the hardware prefetcher covers the rest of a longer row


@inline
def prefetch_row(inputs: F32, order: Ints, step: int) -> int:
    """Prefetch the row that `order` reaches a few steps after `step`, and return its index."""
    width = inputs.shape[1]
    row = int(order[np.uint64(min(step + _PREFETCH_DISTANCE, order.size - 1))])
    prefetch(get_pointer(inputs) + row * width, min(width, _MAX_PREFETCH_FLOATS))
    return row


@inline
def compute_damping(squared_norm: float, outlier_threshold: float) -> float:
    """The factor of a row's update: 1 up to `outlier_threshold`, then inversely proportional."""
    return outlier_threshold / squared_norm if squared_norm > outlier_threshold else 1.0


@kernel
def compute_damped_rates(learning_rate: float, squared_norms: F64, outlier_threshold: float) -> F64:
    rates = np.empty(squared_norms.size)
    for row in range(rates.size):
        rates[row] = learning_rate * compute_damping(squared_norms[row], outlier_threshold)
    return rates


@kernel
def generate_permutation(count: int, seed: int) -> Ints:
    """Fisher-Yates with a linear congruential generator. NumPy's `permutation` takes as long as a
    perceptron's epoch."""
    order, state = np.empty(count, np.int64), np.uint64(seed)
    for i in range(count):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        j = ((state >> np.uint64(32)) * np.uint64(i + 1)) >> np.uint64(32)
        order[i] = order[j]
        order[j] = i
    return order


@kernel
def compute_squared_norms(inputs: F32, origin: F64) -> F64:
    """[rows]: each row's squared distance from `origin`."""
    squared_norms = np.empty(len(inputs))
    for row in range(len(inputs)):
        total = 0.0
        for i in range(origin.size):
            total += (inputs[row, i] - origin[i]) ** 2
        squared_norms[row] = total
    return squared_norms
