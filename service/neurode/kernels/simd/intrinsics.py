"""The decorator that defines an intrinsic, and the intrinsics for pointers and loops."""

import operator
from collections.abc import Callable
from functools import wraps
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, type_callable

CACHE_LINE_BYTES = 64


def define_intrinsic(return_type: Any = types.void) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *arguments)` into a function that kernels call with `arguments`.

    `emit` receives LLVM values, with integers widened to 64 bits.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            return emit(builder, *values) or context.get_dummy_value()

        @wraps(emit)  # Numba reads the parameter list
        def infer_signature(_context: Any, *argument_types: Any) -> Any:
            widened = [types.int64 if isinstance(t, types.Integer) else t for t in argument_types]
            return return_type(*widened), generate

        return intrinsic(infer_signature)

    return decorate


@intrinsic  # type: ignore[untyped-decorator]
def get_pointer(_context: Any, array: Any) -> Any:
    """A pointer to the first element of a C-contiguous `array`."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), generate


@type_callable(operator.add)  # type: ignore[untyped-decorator]
def _infer_pointer_sum(_context: Any) -> Any:
    return lambda pointer, offset: pointer if isinstance(pointer, types.CPointer) else None


@lower_builtin(operator.add, types.CPointer, types.Integer)  # type: ignore[untyped-decorator]
def _emit_pointer_sum(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """In a kernel, `pointer + offset` is `offset` elements further, as in C."""
    return builder.gep(values[0], [context.cast(builder, values[1], signature.args[1], types.intp)])


@define_intrinsic()
def disable_unrolling(builder: Any) -> None:
    """Prevent LLVM from duplicating the enclosing loops. Each kernel recompiles its callees, so
    unrolling the loops of a matrix product would add many seconds to the first start."""
    marker = builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
    set.add(marker.attributes, "noduplicate")  # llvmlite's own `add` rejects this attribute


def emit_call(builder: Any, name: str, return_type: Any, *arguments: Any, **options: Any) -> Any:
    """Declare the LLVM function `name` and call it."""
    signature = ir.FunctionType(return_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, arguments, **options)


def emit_vector_pointer(builder: Any, pointer: Any, offset: Any, vector_type: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), vector_type.as_pointer())


def emit_broadcast(builder: Any, scalar: Any, vector_type: Any) -> Any:
    vector = builder.insert_element(vector_type(None), scalar, cgutils.int32_t(0))
    mask = ir.VectorType(cgutils.int32_t, vector_type.count)(None)
    return builder.shuffle_vector(vector, vector, mask)
