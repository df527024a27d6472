"""The register-blocked microkernels of matrix products, on float32 pointers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from neurode.kernels.simd.intrinsics import (
    CACHE_LINE_BYTES,
    define_intrinsic,
    emit_broadcast,
    emit_vector_pointer,
)

LANES = 8
DEPTH_BLOCK = 256
"""How much of the inner dimension one pass covers, so that a packed panel stays in the cache."""
SPARSE_BLOCK = 64
"""The side of a sparse product's square panel: the bits of one mask, by eight registers."""
MAX_SPARSE_ROWS = 256

_VECTOR = ir.VectorType(ir.FloatType(), LANES)


def _define_stack_buffer(element_type: Any, llvm_type: Any, size: int) -> Any:
    def allocate_buffer(builder: Any) -> Any:
        buffer = cgutils.alloca_once(builder, llvm_type, size=size)
        buffer.align = CACHE_LINE_BYTES
        return buffer

    return define_intrinsic(types.CPointer(element_type))(allocate_buffer)


_F32, _I64 = (types.float32, ir.FloatType()), (types.int64, ir.IntType(64))
allocate_panel = _define_stack_buffer(*_F32, max(16 * DEPTH_BLOCK, SPARSE_BLOCK**2))
allocate_transposed_block = _define_stack_buffer(*_F32, SPARSE_BLOCK * MAX_SPARSE_ROWS)
allocate_masks = _define_stack_buffer(*_I64, MAX_SPARSE_ROWS)


def _emit_address(builder: Any, matrix: Any, stride: Any, row: Any, vector_index: int) -> Any:
    """A pointer to vector `vector_index` of `row`, which is an LLVM value or an int."""
    row = stride.type(row) if isinstance(row, int) else row
    offset = builder.add(builder.mul(stride, row), stride.type(vector_index * LANES))
    return emit_vector_pointer(builder, matrix, offset, _VECTOR)


def _emit_load_row(builder: Any, matrix: Any, stride: Any, row: Any, count: int) -> list[Any]:
    addresses = (_emit_address(builder, matrix, stride, row, j) for j in range(count))
    return [builder.load(address, align=4) for address in addresses]


def _emit_accumulators(builder: Any, matrix: Any, stride: Any, row: Any, count: int) -> list[Any]:
    vectors = _emit_load_row(builder, matrix, stride, row, count)
    return [cgutils.alloca_once_value(builder, vector) for vector in vectors]


def _emit_store_row(builder: Any, sums: list[Any], out: Any, stride: Any, row: Any) -> None:
    for j, total in enumerate(sums):
        builder.store(builder.load(total), _emit_address(builder, out, stride, row, j), align=4)


def _emit_multiply_add(builder: Any, scalar: Any, vectors: list[Any], sums: list[Any]) -> None:
    """sums += vectors * the value at the pointer `scalar`."""
    factor = emit_broadcast(builder, builder.load(scalar), _VECTOR)
    for vector, total in zip(vectors, sums, strict=True):
        term = builder.fmul(factor, vector, flags=["contract"])
        builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)


def _define_tile(row_count: int, column_count: int) -> Any:
    """out = initial + left @ right, for one tile whose sums stay in registers."""
    rows, vector_count = range(row_count), column_count // LANES

    def multiply_tile(
        builder: Any, left: Any, right: Any, right_stride: Any, initial: Any, out: Any, layout: Any
    ) -> None:
        depth, out_stride, row_stride, depth_stride, initial_stride = cgutils.unpack_tuple(
            builder, layout
        )
        sums = [_emit_accumulators(builder, initial, initial_stride, i, vector_count) for i in rows]
        with cgutils.for_range(builder, depth) as loop:
            vectors = _emit_load_row(builder, right, right_stride, loop.index, vector_count)
            column = builder.gep(left, [builder.mul(loop.index, depth_stride)])
            for i in rows:
                scalar = builder.gep(column, [builder.mul(row_stride, depth.type(i))])
                _emit_multiply_add(builder, scalar, vectors, sums[i])
        for i in rows:
            _emit_store_row(builder, sums[i], out, out_stride, i)

    return define_intrinsic()(multiply_tile)


multiply_6x16, multiply_4x16 = _define_tile(6, 16), _define_tile(4, 16)
multiply_8x8, multiply_2x8 = _define_tile(8, 8), _define_tile(2, 8)
multiply_1x64, multiply_1x16, multiply_1x8 = (_define_tile(1, width) for width in (64, 16, 8))


@define_intrinsic()
def multiply_sparse_row(
    builder: Any, mask: Any, left: Any, panel: Any, initial: Any, out: Any
) -> None:
    """out = initial + left @ panel, over the rows of the square `panel` whose `mask` bit is set."""
    stride, vector_count = mask.type(SPARSE_BLOCK), SPARSE_BLOCK // LANES
    remaining_mask = cgutils.alloca_once_value(builder, mask)
    sums = _emit_accumulators(builder, initial, stride, 0, vector_count)
    condition, body, end = (builder.append_basic_block() for _ in range(3))
    builder.branch(condition)
    builder.position_at_end(condition)
    mask = builder.load(remaining_mask)
    builder.cbranch(cgutils.is_not_null(builder, mask), body, end)
    builder.position_at_end(body)
    index = builder.cttz(mask, cgutils.true_bit)
    builder.store(builder.and_(mask, builder.sub(mask, mask.type(1))), remaining_mask)
    vectors = _emit_load_row(builder, panel, stride, index, vector_count)
    _emit_multiply_add(builder, builder.gep(left, [index]), vectors, sums)
    builder.branch(condition)
    builder.position_at_end(end)
    _emit_store_row(builder, sums, out, stride, 0)


@contextmanager
def _emit_entry_loop(builder: Any, entries: Any, count: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the row index and the coefficient's pointer of each pair of floats in `entries`."""
    with cgutils.for_range(builder, count) as loop:
        entry = builder.gep(entries, [builder.add(loop.index, loop.index)])
        yield builder.fptosi(builder.load(entry), count.type), builder.gep(entry, [count.type(1)])


def _define_gather(column_count: int) -> Any:
    """out = initial + the sum of each entry's coefficient times its row of `table`."""

    def gather_rows(
        builder: Any, entries: Any, count: Any, table: Any, stride: Any, initial: Any, out: Any
    ) -> None:
        sums = _emit_accumulators(builder, initial, stride, 0, column_count // LANES)
        with _emit_entry_loop(builder, entries, count) as (row, coefficient):
            vectors = _emit_load_row(builder, table, stride, row, len(sums))
            _emit_multiply_add(builder, coefficient, vectors, sums)
        _emit_store_row(builder, sums, out, stride, 0)

    return define_intrinsic()(gather_rows)


def _define_scatter(column_count: int) -> Any:
    """Add each entry's coefficient times `source` to its row of `table`."""

    def scatter_row(
        builder: Any, entries: Any, count: Any, table: Any, stride: Any, source: Any
    ) -> None:
        vectors = _emit_load_row(builder, source, stride, 0, column_count // LANES)
        with _emit_entry_loop(builder, entries, count) as (row, coefficient):
            sums = _emit_accumulators(builder, table, stride, row, len(vectors))
            _emit_multiply_add(builder, coefficient, vectors, sums)
            _emit_store_row(builder, sums, table, stride, row)

    return define_intrinsic()(scatter_row)


gather_64, gather_32, gather_8 = (_define_gather(width) for width in (64, 32, 8))
scatter_32, scatter_8 = _define_scatter(32), _define_scatter(8)


@define_intrinsic()
def add_scaled_lanes(builder: Any, left: Any, scale: Any, right: Any, out: Any) -> None:
    """out[:LANES] = left[:LANES] + scale * right[:LANES], for a float32 `scale`."""
    left, right, out = (builder.bitcast(p, _VECTOR.as_pointer()) for p in (left, right, out))
    factor = emit_broadcast(builder, scale, _VECTOR)
    term = builder.fmul(factor, builder.load(right, align=4), flags=["contract"])
    builder.store(builder.fadd(builder.load(left, align=4), term, flags=["contract"]), out, align=4)


@define_intrinsic()
def multiply_lanes(builder: Any, left: Any, right: Any, out: Any) -> None:
    """out[:LANES] = left[:LANES] * right[:LANES]."""
    left, right, out = (builder.bitcast(p, _VECTOR.as_pointer()) for p in (left, right, out))
    products = builder.fmul(builder.load(left, align=4), builder.load(right, align=4))
    builder.store(products, out, align=4)


@define_intrinsic()
def copy_floats(builder: Any, source: Any, out: Any, count: Any) -> None:
    """`count` must be a compile-time constant, so that the copy is inlined."""
    cgutils.raw_memcpy(builder, out, source, count, 4, align=4)


@define_intrinsic()
def transpose_8x8(builder: Any, source: Any, source_stride: Any, out: Any, out_stride: Any) -> None:
    rows = [_emit_load_row(builder, source, source_stride, i, 1)[0] for i in range(LANES)]
    mask_type = ir.VectorType(cgutils.int32_t, LANES)
    for size in (1, 2, 4):  # swap the off-diagonal blocks of each size
        upper = [lane + LANES - size if lane & size else lane for lane in range(LANES)]
        masks = {0: mask_type(upper), size: mask_type([lane + size for lane in upper])}
        rows = [
            builder.shuffle_vector(rows[i & ~size], rows[i | size], masks[i & size])
            for i in range(LANES)
        ]
    for i, row in enumerate(rows):
        builder.store(row, _emit_address(builder, out, out_stride, i, 0), align=4)


@define_intrinsic(types.int64)
def compute_nonzero_mask(builder: Any, pointer: Any) -> Any:
    """Bit i is set if pointer[i] is not zero, for i below SPARSE_BLOCK."""
    block_type = ir.VectorType(ir.FloatType(), SPARSE_BLOCK)
    block = builder.load(builder.bitcast(pointer, block_type.as_pointer()), align=4)
    is_nonzero = builder.fcmp_unordered("!=", block, block_type(None))
    return builder.bitcast(is_nonzero, ir.IntType(SPARSE_BLOCK))


@define_intrinsic(types.int64)
def count_bits(builder: Any, mask: Any) -> Any:
    return builder.ctpop(mask)
