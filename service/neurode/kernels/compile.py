"""The decorators that compile kernels."""

from collections.abc import Callable
from typing import Any, cast

import numba

from neurode.kernels.cache import KernelCache

# All fast-math flags except nnan and ninf: NaN marks a missing value.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use, cache on disk and release the GIL."""
    options = {"nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy"}
    dispatcher = numba.njit(**options)(function)
    # What `cache=True` does. Numba has no public way to choose the cache's class.
    dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """For a small helper that only kernels call: with no Python wrapper it compiles faster."""
    options = {"fastmath": _FAST_MATH, "error_model": "numpy", "forceinline": True}
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**options, **wrappers)(function))
