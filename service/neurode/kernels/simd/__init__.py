"""Numba intrinsics. This package holds all LLVM IR."""
