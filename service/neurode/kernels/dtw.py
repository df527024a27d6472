"""Dynamic time warping: the minimum-cost monotonic alignment of two time series."""

import numpy as np

from neurode.arrays import F32, F64
from neurode.kernels.compile import inline, kernel


@inline
def _compute_costs(first: F32, second: F32, match_channels: int, band: float) -> F32:
    """[i + 1, j + 1] is the minimum cost of aligning the points up to i with those up to j."""
    row_count, column_count = first.shape[1], second.shape[1]
    slope = column_count / row_count
    radius = int(band * column_count + slope) + 2
    costs = np.full((row_count + 1, column_count + 1), np.inf, np.float32)
    costs[0, 0] = 0
    distances = np.empty(column_count, np.float32)
    for i in range(row_count):
        low = np.uint64(max(0, int(i * slope) - radius))
        high = np.uint64(min(column_count, int(i * slope) + radius))
        for j in range(low, high):
            distances[j] = 0
        for channel in range(match_channels):
            value = first[channel, i]
            for j in range(low, high):
                difference = value - second[channel, j]
                distances[j] += difference * difference
        cost = costs[i + 1, low]
        for j in range(low, high):
            next_j = j + np.uint64(1)
            cost = np.sqrt(distances[j]) + min(cost, min(costs[i, j], costs[i, next_j]))
            costs[i + 1, next_j] = cost
    return costs


@kernel
def compute_alignment_features(
    first: F32, second: F32, match_channels: int, band: float, out: F64
) -> None:
    """Align two series, each [channels, points], by distance in their first `match_channels`.

    `band` is the radius of the Sakoe-Chiba band, as a fraction of the length. `out` [channels + 2]
    gets means along the path: each channel's absolute difference, the fraction of non-diagonal
    steps, and the deviation from the diagonal.
    """
    costs, channel_count = _compute_costs(first, second, match_channels, band), len(first)
    i, j, path_length = first.shape[1] - 1, second.shape[1] - 1, 0
    for k in range(out.size):
        out[k] = 0
    while i >= 0 and j >= 0:
        path_length += 1
        for k in range(channel_count):
            out[k] += abs(first[k, i] - second[k, j])
        out[channel_count + 1] += abs(i / first.shape[1] - j / second.shape[1])
        diagonal, above, left = costs[i, j], costs[i, j + 1], costs[i + 1, j]
        if diagonal <= above and diagonal <= left:
            i, j = i - 1, j - 1
        else:
            out[channel_count] += 1
            i, j = (i - 1, j) if above <= left else (i, j - 1)
    for k in range(out.size):
        out[k] /= path_length
