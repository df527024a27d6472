"""Vector operations on rows that are padded to whole cache lines.

An auto-vectorised loop handles any length, and on short rows its setup and remainder cost more than
the arithmetic. These loops process one cache line per iteration, with no unrolling or remainder.
"""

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
    emit_call,
    emit_vector_pointer,
)

CACHE_LINE_FLOATS = CACHE_LINE_BYTES // 4

_F32_VECTOR = ir.VectorType(ir.FloatType(), CACHE_LINE_FLOATS)
_F64_VECTOR = ir.VectorType(ir.DoubleType(), CACHE_LINE_FLOATS)
_FAST_MATH = ["reassoc", "contract", "nsz"]


@contextmanager
def _emit_loop(builder: Any, count: Any) -> Iterator[Any]:
    """A do-while loop over the offsets 0, CACHE_LINE_FLOATS, ... below `count`."""
    module, entry, body = builder.module, builder.block, builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    offset = builder.phi(count.type)
    yield offset
    next_offset = builder.add(offset, count.type(CACHE_LINE_FLOATS))
    offset.add_incoming(count.type(0), entry)
    offset.add_incoming(next_offset, builder.block)
    hints, end = ir.MDValue(module, [], str(len(module.metadata))), builder.append_basic_block()
    hints.operands = hints, module.add_metadata(["llvm.loop.unroll.disable"])
    back_edge = builder.cbranch(builder.icmp_signed("<", next_offset, count), body, end)
    back_edge.set_metadata("llvm.loop", hints)
    builder.position_at_end(end)


def _emit_load_as_f64(builder: Any, pointer: Any, offset: Any) -> Any:
    vector = builder.load(emit_vector_pointer(builder, pointer, offset, _F32_VECTOR), align=4)
    return builder.fpext(vector, _F64_VECTOR)


def _emit_multiply_add(builder: Any, left: Any, right: Any, accumulator: Any) -> None:
    term = builder.fmul(left, right, flags=_FAST_MATH)
    total = builder.fadd(builder.load(accumulator, align=8), term, flags=_FAST_MATH)
    builder.store(total, accumulator, align=8)


@define_intrinsic(types.float64)
def compute_padded_dot(builder: Any, weights: Any, inputs: Any, count: Any) -> Any:
    """weights[:count] @ inputs[:count], for a float64 and a float32 pointer."""
    sums = cgutils.alloca_once_value(builder, _F64_VECTOR(None))
    with _emit_loop(builder, count) as offset:
        vector = builder.load(emit_vector_pointer(builder, weights, offset, _F64_VECTOR), align=8)
        _emit_multiply_add(builder, vector, _emit_load_as_f64(builder, inputs, offset), sums)
    name, double = f"llvm.vector.reduce.fadd.v{CACHE_LINE_FLOATS}f64", ir.DoubleType()
    return emit_call(builder, name, double, double(0), builder.load(sums), fastmath=_FAST_MATH)


@define_intrinsic()
def add_padded_row(builder: Any, weights: Any, scale: Any, inputs: Any, count: Any) -> None:
    """weights[:count] += scale * inputs[:count], for a float64 and a float32 pointer."""
    scales = emit_broadcast(builder, scale, _F64_VECTOR)
    with _emit_loop(builder, count) as offset:
        accumulator = emit_vector_pointer(builder, weights, offset, _F64_VECTOR)
        _emit_multiply_add(builder, scales, _emit_load_as_f64(builder, inputs, offset), accumulator)


@define_intrinsic()
def prefetch(builder: Any, pointer: Any, count: Any) -> None:
    """Prefetch `count` elements. The number of prefetches does not depend on the alignment of
    `pointer`, because a varying trip count would be mispredicted."""
    flags = [cgutils.int32_t(flag) for flag in (0, 3, 1)]  # read, high locality, data cache

    def emit_prefetch(offset: Any) -> None:
        address = builder.bitcast(builder.gep(pointer, [offset]), cgutils.voidptr_t)
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *flags)

    with _emit_loop(builder, count) as offset:
        emit_prefetch(offset)
    emit_prefetch(builder.sub(count, count.type(1)))
