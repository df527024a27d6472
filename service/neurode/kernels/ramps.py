"""A fast product of piecewise-linear inputs and a layer's weights.

A feature's ramps are full below its value and empty above it. Their product with the weights is
therefore an interpolation between two *knots*, which are cumulative sums of the weights. That takes
two rows of a table instead of one row of weights for each ramp.

An encoded row's *entries* are pairs of floats: a knot's index and its coefficient.
"""

from typing import NamedTuple

import numpy as np

from neurode.arrays import F32, Ints
from neurode.kernels.compile import inline, kernel
from neurode.kernels.gemm import Pointer
from neurode.kernels.simd import tiles
from neurode.kernels.simd.intrinsics import disable_unrolling

ENTRY_FLOATS = 4
"""For each feature of a row: two entries."""


class Ramps(NamedTuple):
    """Consecutive encoded columns. Each rises by 1 from its `lows`, and is 0 if missing."""

    bounds: Ints
    """[features + 1]: each feature's first column, then the end. A feature has two or more."""
    lows: F32
    """[columns], from column 0."""

    @property
    def feature_count(self) -> int:
        return len(self.bounds) - 1

    @property
    def knot_count(self) -> int:
        return int(self.bounds[-1] - self.bounds[0]) + self.feature_count


NO_RAMPS = Ramps(np.zeros(1, np.int64), np.empty(0, np.float32))


@inline
def locate_knots(bounds: Ints, lows: Pointer, row: Pointer, entries: Pointer) -> None:
    """Write the entries of one encoded `row`."""
    for feature in range(len(bounds) - 1):
        first, started_count = bounds[feature], np.int32(0)
        values, floors = row + first, lows + first
        for i in range(bounds[feature + 1] - first):
            started_count += np.int32(values[i] > floors[i])
        index = max(started_count - 1, 0)
        fraction = values[index] - floors[index]
        is_present = np.float32(values[0] != 0 or values[1] != 0)
        knot, entry = first - bounds[0] + feature + index, entries + ENTRY_FLOATS * feature
        entry[0], entry[1] = knot, is_present * (np.float32(1) - fraction)
        entry[2], entry[3] = knot + 1, is_present * fraction


@inline
def _combine_rows(
    left: Pointer, scale: np.float32, right: Pointer, width: int, out: Pointer
) -> None:
    """out = left + scale * right. `out` may alias an operand."""
    for j in range(0, width, tiles.LANES):
        disable_unrolling()
        tiles.add_scaled_lanes(left + j, scale, right + j, out + j)


@kernel
def compute_knots(
    bounds: Ints, lows: F32, gates: F32, weights: Pointer, width: int, knots: Pointer
) -> None:
    """`weights` is [columns, width], and each of its rows is multiplied by its gate."""
    for feature in range(len(bounds) - 1):
        for j in range(width):
            knots[j] = 0
        for i in range(bounds[feature], bounds[feature + 1]):
            _combine_rows(knots, lows[i] * gates[i], weights + i * width, width, knots)
        for i in range(bounds[feature], bounds[feature + 1]):
            _combine_rows(knots, gates[i], weights + i * width, width, knots + width)
            knots = knots + width
        knots = knots + width


@kernel
def add_knots(
    entries: Pointer, shape: tuple[int, int, int], knots: Pointer, biases: Pointer, out: Pointer
) -> None:
    """out [rows, width] = biases + the ramps' product, for `shape` (rows, features, width)."""
    row_count, feature_count, width = shape
    for row in range(row_count):
        start, j = entries + row * ENTRY_FLOATS * feature_count, 0
        while j < width:
            arguments = start, 2 * feature_count, knots + j, width, biases + j, out + j
            if j + 64 <= width:
                tiles.gather_64(*arguments)
                j += 64
            elif j + 32 <= width:
                tiles.gather_32(*arguments)
                j += 32
            else:
                tiles.gather_8(*arguments)
                j += 8
        out = out + width


@kernel
def add_ramp_gradient(
    ramps: tuple[Ints, F32, F32],
    entries: Pointer,
    shape: tuple[int, int, int],
    deltas: Pointer,
    scratch: Pointer,
    gradient: Pointer,
) -> None:
    """Add to `gradient` [columns, width] that of the ramps' weights, from `deltas` [rows, width].
    `ramps` is the bounds, lows and gates. `scratch` has room for the knots."""
    (bounds, lows, gates), (row_count, feature_count, width) = ramps, shape
    for i in range((bounds[-1] - bounds[0] + feature_count) * width):
        scratch[i] = 0
    for row in range(row_count):
        start, j = entries + row * ENTRY_FLOATS * feature_count, 0
        while j < width:
            arguments = start, 2 * feature_count, scratch + j, width, deltas + (row * width + j)
            if j + 32 <= width:
                tiles.scatter_32(*arguments)
                j += 32
            else:
                tiles.scatter_8(*arguments)
                j += 8
    for feature in range(feature_count):
        first, count = bounds[feature], bounds[feature + 1] - bounds[feature]
        for i in range(count - 1, -1, -1):  # each knot's gradient becomes a suffix sum
            sums = scratch + i * width
            _combine_rows(sums, np.float32(1), sums + width, width, sums)
        for i in range(count):
            sums, out = scratch + (i + 1) * width, gradient + (first + i) * width
            _combine_rows(sums, lows[first + i], scratch, width, sums)
            _combine_rows(out, gates[first + i], sums, width, out)
        scratch = scratch + (count + 1) * width
