"""Winner takes all: the nearest of the centroids [units, inputs] moves by w += c (x - w).

A `distance` is squared, except in the returned assignments.
"""

import math

import numpy as np
from numpy.typing import NDArray

from neurode.arrays import F32, F64, Ints
from neurode.kernels.compile import inline, kernel
from neurode.kernels.rows import compute_damping, prefetch_row
from neurode.kernels.simd.intrinsics import get_pointer
from neurode.kernels.simd.vectors import prefetch

Candidates = NDArray[np.uint16]
"""[rows, CANDIDATE_COUNT]: each row's nearest units when it was last compared with all units."""
CANDIDATE_COUNT = 4
NO_CANDIDATES = np.empty((0, CANDIDATE_COUNT), np.uint16)

_BLOCK_ROWS = 128
_UNIT_MASK = 1023  # covers every unit index
_CANCELLATION_RATIO = 1e-4


@inline
def _find_nearest_of_four(
    centroids: F32, inputs: F32, row: int, units: tuple[int, int, int, int]
) -> tuple[int, np.float32]:
    """Each input is loaded once for four independent sums."""
    a, b, c, d = units
    distance_a = distance_b = distance_c = distance_d = np.float32(0)
    for i in range(inputs.shape[1]):
        value = inputs[row, i]
        distance_a += (value - centroids[a, i]) ** 2
        distance_b += (value - centroids[b, i]) ** 2
        distance_c += (value - centroids[c, i]) ** 2
        distance_d += (value - centroids[d, i]) ** 2
    winner, distance = (b, distance_b) if distance_b < distance_a else (a, distance_a)
    winner, distance = (c, distance_c) if distance_c < distance else (winner, distance)
    return (d, distance_d) if distance_d < distance else (winner, distance)


@inline
def _find_nearest(centroids: F32, inputs: F32, row: int) -> tuple[int, np.float32]:
    """Return the nearest unit and its distance. The lowest index wins a tie."""
    last = len(centroids) - 1
    winner, best_distance = 0, np.float32(math.inf)
    for i in range(0, last + 1, 4):
        units = i, min(i + 1, last), min(i + 2, last), min(i + 3, last)
        unit, distance = _find_nearest_of_four(centroids, inputs, row, units)
        if distance < best_distance:
            winner, best_distance = unit, distance
    return winner, best_distance


@inline
def _move_centroid(centroids: F32, unit: int, inputs: F32, row: int, rate: float) -> float:
    """Return the distance from before the move."""
    step_size, distance = np.float32(rate), np.float32(0)
    for i in range(inputs.shape[1]):
        difference = inputs[row, i] - centroids[unit, i]
        centroids[unit, i] += step_size * difference
        distance += difference * difference
    return float(distance)


@kernel
def assign_rows(centroids: F32, inputs: F32) -> F64:
    """Return the assignments [rows, 2]: the nearest unit and its Euclidean distance."""
    assignments = np.empty((len(inputs), 2))
    for row in range(len(inputs)):
        winner, distance = _find_nearest(centroids, inputs, row)
        assignments[row, 0], assignments[row, 1] = winner, math.sqrt(distance)
    return assignments


@kernel
def update_centroids(
    centroids: F32,
    win_counts: F64,
    inputs: F32,
    order: Ints,
    candidates: Candidates,
    learning_rate: float,
    max_win_count: float,
    outlier_threshold: float,
) -> F64:
    """Return the assignments [steps, 2] from before each update.

    With a `learning_rate` of 0 a unit moves by 1 / its win count, and so is the mean of its rows.
    The update of a row whose distance exceeds `outlier_threshold` is damped. If `candidates` is
    empty, all units compete.
    """
    assignments = np.empty((order.size, 2))
    for step in range(order.size):
        row, upcoming_row = order[step], prefetch_row(inputs, order, step)
        if len(candidates):
            prefetch(get_pointer(candidates) + upcoming_row * CANDIDATE_COUNT, 1)
            units = candidates[row, 0], candidates[row, 1], candidates[row, 2], candidates[row, 3]
            winner, distance = _find_nearest_of_four(centroids, inputs, row, units)
        else:
            winner, distance = _find_nearest(centroids, inputs, row)
        assignments[step, 0], assignments[step, 1] = winner, math.sqrt(distance)
        win_counts[winner] = min(win_counts[winner] + 1, max_win_count)
        rate = learning_rate if learning_rate > 0 else 1 / win_counts[winner]
        damping = compute_damping(float(distance), outlier_threshold)
        _move_centroid(centroids, winner, inputs, row, rate * damping)
    return assignments


@inline
def _subtract_origin(points: F32, row: int, origin: F32, out: F32, out_row: int) -> np.float32:
    """Return the squared norm of the result."""
    squared_norm = np.float32(0)
    for i in range(origin.size):
        difference = points[row, i] - origin[i]
        out[out_row, i] = difference
        squared_norm += difference * difference
    return squared_norm


@kernel
def refresh_candidates(
    candidates: Candidates, centroids: F32, factors: F32, inputs: F32, rows: Ints
) -> None:
    """Recompute the candidates of `rows`, in ascending order of distance * factors[unit]."""
    unit_count = len(centroids)
    shifted, unit_norms = np.empty(centroids.shape, np.float32), np.empty(unit_count, np.float32)
    buffer = np.empty((_BLOCK_ROWS, inputs.shape[1]), np.float32)
    row_norms, keys = np.empty(_BLOCK_ROWS, np.float32), np.empty(unit_count, np.uint32)
    # One of the rows is the origin, which limits cancellation in |x|^2 + |w|^2 - 2 x.w.
    origin = inputs[rows[0]]
    for unit in range(unit_count):
        unit_norms[unit] = _subtract_origin(centroids, unit, origin, shifted, unit)
    for start in range(0, rows.size, _BLOCK_ROWS):
        block = buffer[: rows.size - start]
        for i in range(len(block)):
            prefetch_row(inputs, rows, start + i)
            row_norms[i] = _subtract_origin(inputs, rows[start + i], origin, block, i)
        products = np.dot(block, shifted.T)
        for i in range(len(block)):
            row, row_norm = rows[start + i], row_norms[i]
            # A non-negative float sorts as its bits do. With the unit in the low bits, a branchless
            # minimum finds both.
            for unit in range(unit_count):
                distance = abs(row_norm + unit_norms[unit] - np.float32(2) * products[i, unit])
                bits = np.float32(distance * factors[unit]).view(np.uint32)
                keys[unit] = bits & ~_UNIT_MASK | unit
            lower_bound = np.uint32(0)  # keys below it wrap around in the subtraction
            for rank in range(min(CANDIDATE_COUNT, unit_count)):
                min_key = np.uint32(0xFFFFFFFF)
                for unit in range(unit_count):
                    min_key = min(min_key, np.uint32(keys[unit] - lower_bound))
                candidates[row, rank] = (min_key + lower_bound) & _UNIT_MASK
                min_distance = np.uint32(min_key).view(np.float32)
                if not rank and min_distance < _CANCELLATION_RATIO * row_norm:
                    candidates[row, 0] = _find_nearest(centroids, inputs, row)[0]
                lower_bound = np.uint32(lower_bound + min_key + 1)


@kernel
def update_centroids_in_blocks(
    centroids: F32, win_counts: F64, inputs: F32, order: Ints, candidates: Candidates
) -> F64:
    """The first epoch of `update_centroids` at a `learning_rate` of 0. It fills `candidates`.

    In high dimensions the mean of a few rows is nearer to every row than any single row is, so the
    first unit to win would win all other rows. Winners are therefore chosen a block at a time, by
    the row's increase of the unit's sum of squares, as in Hartigan's method.
    """
    assignments, factors = np.empty((order.size, 2)), np.empty(len(centroids), np.float32)
    for step in range(order.size):
        if step % _BLOCK_ROWS == 0:
            for unit in range(len(centroids)):
                factors[unit] = win_counts[unit] / (win_counts[unit] + 1)
            block = order[step : step + _BLOCK_ROWS]
            refresh_candidates(candidates, centroids, factors, inputs, block)
        winner = candidates[order[step], 0]
        win_counts[winner] += 1
        distance = _move_centroid(centroids, winner, inputs, order[step], 1 / win_counts[winner])
        assignments[step, 0], assignments[step, 1] = winner, math.sqrt(distance)
    return assignments


@kernel
def sample_centroids(inputs: F32, draws: F64) -> F32:
    """Greedy k-means++, from the first row: each centroid is the best of a few rows, sampled by
    their distance from the previous centroids. `draws` is [units, trials], uniform in [0, 1)."""
    row_count, width = inputs.shape
    centroids = np.empty((len(draws), width), np.float32)
    distances, inertia = np.full(row_count, math.inf), math.inf
    trial_distances, best_distances = np.empty(row_count), np.empty(row_count)
    for unit in range(len(draws)):
        best_inertia = math.inf
        for trial in range(draws.shape[1] if unit else 1):
            sampled_row, remainder = 0, draws[unit, trial] * inertia
            while unit and sampled_row < row_count - 1 and remainder >= distances[sampled_row]:
                remainder -= distances[sampled_row]
                sampled_row += 1
            trial_inertia = 0.0
            for row in range(row_count):
                distance = np.float32(0)
                for i in range(width):
                    distance += (inputs[row, i] - inputs[sampled_row, i]) ** 2
                trial_distances[row] = min(distances[row], distance)
                trial_inertia += trial_distances[row]
            if trial_inertia < best_inertia:
                best_inertia = trial_inertia
                best_distances, trial_distances = trial_distances, best_distances
                for i in range(width):
                    centroids[unit, i] = inputs[sampled_row, i]
        inertia, distances, best_distances = best_inertia, best_distances, distances
    return centroids
