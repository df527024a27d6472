"""Telling the date of a row, which new rows lie beyond, from an attribute such as a birth date."""

from typing import Any

import numpy as np
import polars as pl

from neurode.arrays import F64
from neurode.data.columns import to_floats
from neurode.errors import InvalidInput
from neurode.training import column_names, surrogate
from neurode.training.column_names import matches_name

_MIN_DISTINCT_DAYS = 5
_MAX_MISSING_FRACTION = 0.2
_MAX_EVENT_SPAN_DAYS = 20 * 365
"""Rows are rarely collected for longer, but ages span more."""
_MIN_COMPANION_CORRELATION = 0.9
_MIN_YEAR, _MAX_YEAR = 1950, 2100
_NUMERIC_DATE_LAYOUTS = ((10_000, 1, 0), (100, 100, 1), (1, 10_000, 101))
"""For YYYYMMDD, YYYYMM and YYYY: the year's place value, and a factor and suffix for YYYYMMDD."""
_EFFECT_BINS, _MIN_EFFECT_F_STATISTIC = 8, 5.0


def read_dates(series: pl.Series) -> pl.Series | None:
    """Return `series` as dates, if it holds dates, numbers such as 202403 or 20240331, or the
    years of cohorts."""
    if series.dtype.is_temporal():
        return series
    if not series.dtype.is_integer() or not series.count():
        return None
    low: Any = series.min()
    high: Any = series.max()
    for divisor, factor, suffix in _NUMERIC_DATE_LAYOUTS:
        if _MIN_YEAR <= low // divisor <= high // divisor <= _MAX_YEAR:
            if divisor == 1 and not matches_name(column_names.COHORT_YEAR, series.name):
                return None
            dates = (series * factor + suffix).cast(pl.String).str.to_date("%Y%m%d", strict=False)
            return dates if dates.null_count() == series.null_count() else None
    return None


def find_event_dates(dates: pl.DataFrame) -> list[str]:
    """Return the column that orders the rows, then those that advance with it, if there is one."""
    days = {series.name: to_floats(series) for series in dates}
    evidence = {name: _weigh_evidence(name, values) for name, values in days.items()}
    if not any(evidence.values()):
        return []
    first = max(evidence, key=evidence.__getitem__)
    rows = surrogate.sample_evenly(dates.height)
    companions = [
        name
        for name in days
        if name != first
        and _correlate(days[first][rows], days[name][rows]) > _MIN_COMPANION_CORRELATION
    ]
    return [first, *companions]


def reject_ambiguous_date(dates: pl.Series, targets: F64) -> None:
    """For a sample of a date feature that `find_event_dates` rejected, with its `targets`."""
    days = to_floats(dates)
    is_known = ~np.isnan(days)
    is_attribute = matches_name(column_names.ATTRIBUTE_DATE, dates.name)
    if is_attribute or not _can_order_rows(days) or not _ends_abruptly(days[is_known]):
        return
    days, targets = days[is_known], np.nan_to_num(targets[is_known])
    bins = np.argsort(np.argsort(days)) * _EFFECT_BINS // len(days)
    sizes = np.bincount(bins)
    for column in (targets - targets.mean(axis=0)).T:
        explained = np.sum(np.bincount(bins, column) ** 2 / np.maximum(sizes, 1))
        if explained > _MIN_EFFECT_F_STATISTIC * (_EFFECT_BINS - 1) * column.var():
            raise InvalidInput(
                "ambiguous_date",
                f"The target depends on '{dates.name}', and the rows do not show whether new ones "
                "will have later dates. If they will, as with an origination date, send "
                f'"split": {{"by": "time", "column": "{dates.name}"}}. If not, as with a birth '
                "date, list it in 'features'.",
            )


def _can_order_rows(days: F64) -> bool:
    is_missing = np.isnan(days)
    if is_missing.mean() > _MAX_MISSING_FRACTION:
        return False
    sample = days[surrogate.sample_evenly(len(days))]
    return len(np.unique(sample[~np.isnan(sample)])) >= _MIN_DISTINCT_DAYS


def _weigh_evidence(name: str, days: F64) -> int:
    """Return 0 for an attribute, and more the surer it is that `days` date the rows."""
    if matches_name(column_names.ATTRIBUTE_DATE, name) or not _can_order_rows(days):
        return 0
    days = days[~np.isnan(days)]
    steps, gaps = np.diff(days), np.diff(np.unique(days))
    rises, falls = np.sum(steps > 0), np.sum(steps < 0)
    is_sorted = min(rises, falls) <= 0.1 * max(rises, falls)
    # A series has the same number of rows at each time, unlike dates drawn at random.
    counts = np.unique_counts(days).counts
    is_regular = np.median(gaps) == np.quantile(gaps, 0.75) and counts.min() == counts.max()
    is_recent = np.ptp(days) <= _MAX_EVENT_SPAN_DAYS and _ends_abruptly(days)
    is_named = matches_name(column_names.EVENT_DATE, name)
    return int(4 * is_named + 2 * (is_sorted or is_regular) + is_recent)


def _ends_abruptly(days: F64) -> bool:
    """Collection stops on one day, whereas the youngest ages become gradually rarer."""
    low, high = np.quantile(days, [0.02, 1])
    return bool(np.mean(days >= high - (high - low) / 10) >= 0.03)


def _correlate(first: F64, second: F64) -> float:
    is_known = ~np.isnan(first + second)
    if is_known.sum() < _MIN_DISTINCT_DAYS:
        return 0.0
    first, second = (days[is_known] - days[is_known].mean() for days in (first, second))
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) or 1))
