"""Rounding of training statistics for callers who may not read the training data.

A column's minimum, maximum or median is one row's value, such as one person's salary.
"""

import math
from datetime import datetime, timedelta
from decimal import Decimal

from neurode.data.schema import Feature

FINE_RESOLUTION = Decimal("0.02")
"""As a fraction of a column's range. A region's margin must be at least this."""
_COARSE_RESOLUTION = Decimal("0.2")
_EPOCH = datetime(1970, 1, 1)

type Interval = tuple[float, float]


def round_outward(observed: Interval, limits: Interval) -> Interval:
    """Return the coarsest rounded interval that contains `observed` and lies within `limits`."""
    low, high = map(_to_decimal, observed)
    steps = _list_steps(high - low)
    lows = [float(math.floor(low / step) * step) for step in steps]
    highs = [float(math.ceil(high / step) * step) for step in steps]
    return (
        next((bound for bound in lows if bound >= limits[0]), observed[0]),
        next((bound for bound in highs if bound <= limits[1]), observed[1]),
    )


def round_inward(observed: Interval) -> Interval:
    """Each bound moves by at most `FINE_RESOLUTION`."""
    low, high = map(_to_decimal, observed)
    if not (steps := _list_steps(high - low)):
        return observed
    step = steps[-1]
    return float(math.ceil(low / step) * step), float(math.floor(high / step) * step)


def round_median(median: float, observed: Interval) -> float:
    """Round to two significant digits, or to `FINE_RESOLUTION` if that is finer."""
    value, low, high = map(_to_decimal, (median, *observed))
    step = min([Decimal(1).scaleb(value.adjusted() - 1), *_list_steps(high - low)])
    return float(round(value / step) * step)


def format_value(feature: Feature, value: float) -> str:
    """Format a number or date for a message, to the day or to about four digits."""
    if timestamp := _to_datetime(feature, value):
        return timestamp.date().isoformat()
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}"


def format_bound(feature: Feature, bound: float) -> str:
    """Keep every digit: rounding could move `bound` past the value that it is compared to."""
    if timestamp := _to_datetime(feature, bound):
        return timestamp.isoformat().removesuffix("T00:00:00")
    return f"{bound:,}".removesuffix(".0")


def _to_datetime(feature: Feature, days: float) -> datetime | None:
    is_date = feature.type == "date" and -719_162 <= days <= 2_932_896  # the years 1 to 9999
    return _EPOCH + timedelta(days=days) if is_date else None


def _to_decimal(value: float) -> Decimal:
    return Decimal(str(value))


def _list_steps(span: Decimal) -> list[Decimal]:
    """Steps of 5, 2 or 1 times a power of ten, descending from the coarse resolution to the first
    that is within the fine one. A constant column has none."""
    if not span.is_finite() or not span:
        return []
    steps = [Decimal(n).scaleb(span.adjusted() - shift) for shift in range(3) for n in (5, 2, 1)]
    finest = next(step for step in steps if step <= FINE_RESOLUTION * span)
    return [step for step in steps if finest <= step <= _COARSE_RESOLUTION * span]
