"""Flushing denormal numbers to zero inside a kernel.

Adam's moments and the gradients of long sequences decay into denormals, which are many times
slower on x86.
"""

import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from neurode.kernels.simd.intrinsics import define_intrinsic, emit_call

_IS_X86 = platform.machine().lower() in {"x86_64", "amd64"}
_FLUSH_TO_ZERO = cgutils.int32_t(0x8040)  # the FTZ and DAZ bits of MXCSR


def _emit_mxcsr_access(builder: Any, instruction: str, mode: Any) -> Any:
    """Run `instruction` on a stack slot that holds `mode`, and return the slot's value after it."""
    slot = cgutils.alloca_once_value(builder, mode)
    if _IS_X86:
        address = builder.bitcast(slot, cgutils.voidptr_t)
        emit_call(builder, f"llvm.x86.sse.{instruction}", ir.VoidType(), address)
    return builder.load(slot)


@define_intrinsic(types.uint32)
def flush_denormals(builder: Any) -> Any:
    """Return the previous mode. Pass it to `restore_float_mode` before the kernel returns."""
    mode = _emit_mxcsr_access(builder, "stmxcsr", cgutils.int32_t(0))
    _emit_mxcsr_access(builder, "ldmxcsr", builder.or_(mode, _FLUSH_TO_ZERO))
    return mode


@define_intrinsic()
def restore_float_mode(builder: Any, mode: Any) -> None:
    _emit_mxcsr_access(builder, "ldmxcsr", builder.trunc(mode, cgutils.int32_t))
