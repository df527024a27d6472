"""Matrix products whose sums stay in vector registers.

At the sizes of a small network, BLAS spends much of each call packing its operands. These kernels
read them in place and sum in a fixed order, so a row's result does not depend on its batch. They
skip the zeros from ReLU, dropout and one-hot inputs, which changes no sum.
Arguments are raw pointers: the caller must keep the arrays alive.
"""

from typing import Any, cast

import numpy as np

from neurode.arrays import F32
from neurode.kernels.compile import inline, kernel
from neurode.kernels.simd import tiles
from neurode.kernels.simd.intrinsics import CACHE_LINE_BYTES, disable_unrolling
from neurode.kernels.simd.tiles import DEPTH_BLOCK, LANES, MAX_SPARSE_ROWS, SPARSE_BLOCK

Pointer = Any
"""A float32 pointer, indexed like a flat array without bounds checks. `+` offsets it."""

ZERO, ONE = cast(int, np.int64(0)), cast(int, np.int64(1))
"""For kernel arguments: Numba compiles another specialisation for each integer literal."""

_MIN_PACKED_SIZE = 48
_DENSITY_SAMPLES = 8
_MAX_SPARSE_DENSITY = 0.65


def pad_to_lanes(count: int) -> int:
    """Round `count` up to a multiple of LANES."""
    return -(-count // LANES) * LANES


def allocate_aligned(size: int) -> F32:
    """Align to a cache line: a vector that straddles two loads at half speed."""
    buffer = np.zeros(size + CACHE_LINE_BYTES // 4, np.float32)
    offset = -buffer.ctypes.data % CACHE_LINE_BYTES // 4
    return buffer[offset : offset + size]


@inline
def multiply_elementwise(left: Pointer, right: Pointer, count: int, out: Pointer) -> None:
    """For short rows, on which a compiled loop is scalar. `out` must not alias an operand."""
    for i in range(count if count < LANES else 0):
        out[i] = left[i] * right[i]
    for i in range(0, count if count >= LANES else 0, LANES):
        offset = min(i, count - LANES)
        tiles.multiply_lanes(left + offset, right + offset, out + offset)


@inline
def _is_sparse(left: Pointer, row_count: int, depth: int, strides: tuple[int, int]) -> bool:
    """Estimate the density of `left` from a few contiguous samples along its diagonal."""
    nonzero_count = 0
    for i in range(_DENSITY_SAMPLES):
        row = (row_count - (SPARSE_BLOCK if strides[0] == 1 else 1)) * i // _DENSITY_SAMPLES
        column = (depth - (SPARSE_BLOCK if strides[1] == 1 else 1)) * i // _DENSITY_SAMPLES
        disable_unrolling()
        sample = left + (row * strides[0] + column * strides[1])
        nonzero_count += tiles.count_bits(tiles.compute_nonzero_mask(sample))
    return nonzero_count <= _MAX_SPARSE_DENSITY * _DENSITY_SAMPLES * SPARSE_BLOCK


@inline
def _transpose_block(source: Pointer, stride: int, count: int, out: Pointer) -> None:
    """Transpose [SPARSE_BLOCK, count] into `out`, for a `count` of at least LANES."""
    for i in range(0, count, LANES):
        column = min(i, count - LANES)
        for k in range(0, SPARSE_BLOCK, LANES):
            out_tile = out + (column * SPARSE_BLOCK + k)
            disable_unrolling()
            tiles.transpose_8x8(source + (k * stride + column), stride, out_tile, SPARSE_BLOCK)


@inline
def _pack_panel(source: Pointer, stride: int, row_count: int, width: int, panel: Pointer) -> None:
    """Copy [row_count, width] into `panel`. Long strides would map its rows to few cache sets."""
    for k in range(row_count):
        disable_unrolling()
        tiles.copy_floats(source + k * stride, panel + k * width, width)


@kernel
def _multiply_sparse(
    shape: tuple[int, int, int],
    left: Pointer,
    left_strides: tuple[int, int],
    right: Pointer,
    initial: Pointer,
    initial_stride: int,
    out: Pointer,
) -> None:
    """`multiply_matrices` for the whole blocks of columns, skipping the zeros of `left`."""
    row_count, depth, width = shape
    row_stride, depth_stride = left_strides
    panel, masks = tiles.allocate_panel(), tiles.allocate_masks()
    transposed, block_count = tiles.allocate_transposed_block(), -(-row_count // MAX_SPARSE_ROWS)
    for depth_offset in range(0, depth, SPARSE_BLOCK):
        k = min(depth_offset, depth - SPARSE_BLOCK)  # the masks exclude the last block's overlap
        for block in range(block_count):
            start = row_count * block // block_count
            count = row_count * (block + 1) // block_count - start
            a, a_stride = left + (start * row_stride + k * depth_stride), row_stride
            if depth_stride != 1:
                _transpose_block(a, depth_stride, count, transposed)
                a, a_stride = transposed, SPARSE_BLOCK
            for i in range(count):
                disable_unrolling()
                mask = tiles.compute_nonzero_mask(a + i * a_stride)
                masks[i] = mask & (-1 << (depth_offset - k))
            for j in range(0, width - SPARSE_BLOCK + 1, SPARSE_BLOCK):
                _pack_panel(right + (k * width + j), width, SPARSE_BLOCK, SPARSE_BLOCK, panel)
                for i in range(count):
                    row = start + i
                    c_in, c_out = initial + (row * initial_stride + j), out + (row * width + j)
                    disable_unrolling()
                    tiles.multiply_sparse_row(masks[i], a + i * a_stride, panel, c_in, c_out)
        initial, initial_stride = out, width


@kernel
def multiply_matrices(
    shape: tuple[int, int, int],
    left: Pointer,
    left_strides: tuple[int, int],
    right: Pointer,
    initial: Pointer,
    initial_stride: int,
    out: Pointer,
) -> None:
    """out = initial + left @ right, for `shape` (rows, depth, width). `width` is padded to LANES.

    `right` and `out` are C-contiguous. `left_strides` can transpose `left`, and an `initial_stride`
    of 0 broadcasts one row. `initial` may alias `out`.
    """
    row_count, depth, width = shape
    row_stride, depth_stride = left_strides
    dense_start = 0
    if min(shape) >= SPARSE_BLOCK and _is_sparse(left, row_count, depth, left_strides):
        _multiply_sparse(shape, left, left_strides, right, initial, initial_stride, out)
        dense_start = width - width % SPARSE_BLOCK
    tiled_rows, panel = row_count & ~1 if row_count >= 4 else 0, tiles.allocate_panel()
    for k in range(0, depth, DEPTH_BLOCK):
        layout = min(depth - k, DEPTH_BLOCK), width, row_stride, depth_stride, initial_stride
        for j in range(dense_start, width if tiled_rows else 0, 16):
            i, b, b_stride, is_wide = 0, right + j, width, j + 16 <= width
            if is_wide and row_count >= _MIN_PACKED_SIZE and width >= _MIN_PACKED_SIZE:
                _pack_panel(b, width, layout[0], 16, panel)
                b, b_stride = panel, 16
            while i < tiled_rows:
                a = left + i * row_stride
                c_in, c_out = initial + (i * initial_stride + j), out + (i * width + j)
                if is_wide and tiled_rows - i not in (4, 8):
                    tiles.multiply_6x16(a, b, b_stride, c_in, c_out, layout)
                    i += 6
                elif is_wide:
                    tiles.multiply_4x16(a, b, b_stride, c_in, c_out, layout)
                    i += 4
                elif tiled_rows - i >= 8:
                    tiles.multiply_8x8(a, b, b_stride, c_in, c_out, layout)
                    i += 8
                else:
                    tiles.multiply_2x8(a, b, b_stride, c_in, c_out, layout)
                    i += 2
        for i in range(tiled_rows, row_count):
            j, a = dense_start, left + i * row_stride
            while j < width:
                c_in, c_out = initial + (i * initial_stride + j), out + (i * width + j)
                if j + 64 <= width:
                    tiles.multiply_1x64(a, right + j, width, c_in, c_out, layout)
                    j += 64
                elif j + 16 <= width:
                    tiles.multiply_1x16(a, right + j, width, c_in, c_out, layout)
                    j += 16
                else:
                    tiles.multiply_1x8(a, right + j, width, c_in, c_out, layout)
                    j += 8
        left, right = left + DEPTH_BLOCK * depth_stride, right + DEPTH_BLOCK * width
        initial, initial_stride = out, width


@kernel
def transpose_matrix(
    source: Pointer, row_count: int, width: int, out: Pointer, out_stride: int
) -> None:
    """`width` is padded to LANES. Each row of `out` is zero-padded to `out_stride`."""
    tiled_rows = row_count - row_count % LANES
    for j in range(0, width, LANES):
        for i in range(0, tiled_rows, LANES):
            out_tile = out + (j * out_stride + i)
            tiles.transpose_8x8(source + (i * width + j), width, out_tile, out_stride)
    for i in range(tiled_rows, out_stride):
        for j in range(width):
            out[j * out_stride + i] = source[i * width + j] if i < row_count else 0.0
