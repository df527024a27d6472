"""Converts one input value to a type that JSON and Polars support."""

import math
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any


def to_builtin(value: Any) -> Any:
    """Convert pandas and NumPy scalars to built-in types, and missing values to None."""
    if type(value) in (str, int, bool):
        return value
    pandas, numpy = sys.modules.get("pandas"), sys.modules.get("numpy")
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    if numpy and isinstance(value, numpy.generic):
        if value.dtype.kind in "mM":  # `item` returns an int for nanosecond precision
            value = value.astype(f"{value.dtype.kind}8[us]")
        value = float(str(value)) if value.dtype.kind == "f" else value.item()
    if isinstance(value, float | Decimal):
        # JSON encodes an infinity as null. The server rejects it as a string.
        return None if math.isnan(value) else str(value) if math.isinf(value) else float(value)
    if isinstance(value, datetime):
        timestamp = value.astimezone(UTC) if value.tzinfo else value
        return datetime.combine(timestamp.date(), timestamp.time())
    if isinstance(value, timedelta):
        return value.total_seconds()
    return value
