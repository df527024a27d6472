"""Sentinel values: numbers such as 999 or -9999 that stand for a missing value."""

import re
from collections.abc import Sequence
from itertools import takewhile

import numpy as np
import polars as pl

from neurode.arrays import F64, Ints

# 99, 997, 9998, 999.9, 8888, and -7 to -9.
_CODE = re.compile(r"-?(?:9+[6-9]|9{2,}\.9+|7{3,}|8{3,})|-[7-9]")
_MAX_CODES_PER_SIDE = 5
_MIN_ROWS = 20
_MIN_DENSE_VALUES = 30
_MIN_FREQUENT_COUNT = 5


def detect_missing_codes(series: pl.Series) -> list[float]:
    """Return the code-like values that repeat, and lie isolated at an end of the distribution."""
    if series.count() < _MIN_ROWS or not (_is_code(series.min()) or _is_code(series.max())):
        return []
    values, counts = np.unique(series.drop_nulls().cast(pl.Float64).to_numpy(), return_counts=True)
    low_count, high_count = _count_leading_codes(values), _count_leading_codes(values[::-1])
    high = _find_upper_codes(values[low_count:], counts[low_count:], high_count)
    end = len(values) - high_count
    low = _find_upper_codes(-values[:end][::-1], counts[:end][::-1], low_count, is_negated=True)
    return sorted([*(-low).tolist(), *high.tolist()])


def _is_code(value: object) -> bool:
    return _CODE.fullmatch(str(value).removesuffix(".0")) is not None


def _count_leading_codes(values: F64) -> int:
    return len(list(takewhile(_is_code, values[:_MAX_CODES_PER_SIDE].tolist())))


def _find_upper_codes(values: F64, counts: Ints, max_size: int, *, is_negated: bool = False) -> F64:
    """Return the largest isolated group among the last `max_size` of the sorted `values`."""
    for size in range(min(max_size, len(values) - 2), 0, -1):
        codes, others = values[-size:], values[:-size]
        is_long, is_frequent = codes[0] > 100, counts[-size:].max() >= _MIN_FREQUENT_COUNT
        if codes[0] <= 0 or not (is_frequent or (is_long and counts[-size:].max() > 1)):
            continue
        if codes[0] - others[-1] > others[-1] - others[0]:
            return codes
        if (
            len(others) >= _MIN_DENSE_VALUES
            and (
                (is_negated and others[-1] <= 0)  # the only negative values of a quantity
                or (is_long and is_frequent and _is_past_tail(codes[0], others, counts[:-size]))
            )
        ):
            return codes
    return values[:0]


def _is_past_tail(code: float, others: F64, counts: Ints) -> bool:
    """A credit score of 999 is nearer to 850 than that is to 300, but the tail ends at 850."""
    cumulative = np.cumsum(counts)
    tail_start = others[np.searchsorted(cumulative, 0.95 * cumulative[-1])]
    min_gap = max(2 * (others[-1] - tail_start), (others[-1] - others[0]) / 5)
    are_prices = np.mean(others % 10 == 9) > 0.25
    return bool(code - others[-1] > min_gap and not are_prices)


def mask_missing_codes(series: pl.Series, codes: Sequence[float]) -> pl.Series:
    """Replace each of `codes` with null."""
    if not codes:
        return series
    return series.set(series.cast(pl.Float64).is_in(codes).fill_null(False), None)
