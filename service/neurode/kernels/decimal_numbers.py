"""Reading a number in JSON's syntax from bytes, correctly rounded as `float` would."""

import math
from fractions import Fraction
from typing import Any

import numba
import numpy as np

from neurode.kernels.compile import inline

_ZERO, _MINUS, _PLUS, _LOWER_E = b"0-+e"
_CASE_BIT = 0x20
_MAX_EXACT_EXPONENT = 22  # 1e22 is the largest power of ten that a float64 holds exactly
_MAX_EXPONENT = 64
_EXACT_POWERS = np.array([float(10**exponent) for exponent in range(_MAX_EXACT_EXPONENT + 1)])
_POWERS = [Fraction(10) ** exponent for exponent in range(-_MAX_EXPONENT, _MAX_EXPONENT + 1)]
# Each power of ten is a significand times 2**exponent, with the significand truncated to 64 bits.
_POWER_EXPONENTS = np.array([math.frexp(power)[1] - 64 for power in _POWERS])
_POWER_SIGNIFICANDS = np.array(
    [int(power * Fraction(2) ** (64 - math.frexp(power)[1])) for power in _POWERS], np.uint64
)


@numba.njit(fastmath=False, error_model="numpy", forceinline=True)  # type: ignore[untyped-decorator]
def _scale_exactly(significand: int, exponent: int) -> float:
    """One rounding of two exact operands. Fast-math could multiply by a reciprocal instead."""
    power: float = _EXACT_POWERS[np.uint64(abs(exponent))]
    return significand / power if exponent < 0 else significand * power


@inline
def _multiply_high(left: np.uint64, right: np.uint64) -> np.uint64:
    """The upper 64 bits of the 128-bit product."""
    mask, half = np.uint64(0xFFFFFFFF), np.uint64(32)
    middle = (left >> half) * (right & mask) + (((left & mask) * (right & mask)) >> half)
    carry = ((middle & mask) + (left & mask) * (right >> half)) >> half
    return (left >> half) * (right >> half) + (middle >> half) + carry


@inline
def _scale_approximately(significand: int, exponent: int) -> float:
    """The Eisel-Lemire algorithm with 64-bit powers. NaN if they cannot decide the rounding."""
    bits, index = np.uint64(significand), exponent + _MAX_EXPONENT
    binary_exponent = _POWER_EXPONENTS[index] + 64
    for step in (32, 16, 8, 4, 2, 1):
        shift = step * (bits >> np.uint64(64 - step) == 0)
        bits, binary_exponent = bits << np.uint64(shift), binary_exponent - shift
    product = _multiply_high(bits, _POWER_SIGNIFICANDS[index])  # too low by less than 2
    dropped_bits = 10 + int(np.int64(product >> np.uint64(63)))
    excess = np.int64(product & np.uint64((1 << dropped_bits) - 1)) - (1 << (dropped_bits - 1))
    if -2 <= excess <= 0:
        return np.nan
    rounded = np.int64(product >> np.uint64(dropped_bits)) + (excess > 0)
    return math.ldexp(float(rounded), binary_exponent + dropped_bits)


@inline
def _is_digit(byte: int) -> bool:
    return bool(np.uint8(byte - _ZERO) < 10)


@inline
def read_number(text: Any, start: int, decimal_mark: int) -> tuple[float, int]:
    """Return the number at `start` of the NUL-terminated `text`, and its end. That is `start` if
    there is no number. The value is NaN if it has too many digits or an extreme exponent."""
    is_negative = text[start] == _MINUS
    index = first = start + is_negative
    significand = exponent = 0
    is_long = False
    while _is_digit(text[index]):
        is_long |= significand >= 10**17
        significand, index = 10 * significand + (text[index] - _ZERO), index + 1
    if index == first or (index > first + 1 and text[first] == _ZERO):
        return np.nan, start
    if text[index] == decimal_mark:
        index = first = index + 1
        while _is_digit(text[index]):
            is_long |= significand >= 10**17
            significand, index = 10 * significand + (text[index] - _ZERO), index + 1
        if index == first:
            return np.nan, start
        exponent = first - index
    if text[index] | _CASE_BIT == _LOWER_E:
        sign = text[index + 1]
        index = first = index + 1 + ((sign == _MINUS) | (sign == _PLUS))
        magnitude = 0
        while _is_digit(text[index]):
            is_long |= magnitude > 999
            magnitude, index = 10 * magnitude + (text[index] - _ZERO), index + 1
        if index == first:
            return np.nan, start
        exponent += -magnitude if sign == _MINUS else magnitude
    if is_long or abs(exponent) > _MAX_EXPONENT:
        return np.nan, index
    if significand <= 2**53 and abs(exponent) <= _MAX_EXACT_EXPONENT:
        value = _scale_exactly(significand, exponent)
    else:
        value = _scale_approximately(significand, exponent) if significand else 0.0
    return value * (1 - 2 * is_negative), index
