"""Reading a header that lists each channel in a block of `key : value` lines, as Haltech's does."""

import io
import re
from dataclasses import dataclass

import polars as pl

from neurode.data.io.header import Header
from neurode.data.io.raw_table import Notes, check_shape
from neurode.errors import InvalidInput

_FIRST_CHANNEL = re.compile(rb"(?:[^\n]{0,200}\n){0,20}?Channel *:")
_SETTING = re.compile(r"([A-Za-z][\w ]*+):(.*)")
_SCALES = {
    "AbsPressure": (10, "kPa"),
    "AFR": (1000, "λ"),
    "Angle": (10, "°"),
    "BatteryVoltage": (1000, "V"),
    "Decibel": (100, "dB"),
    "EngineSpeed": (1, "rpm"),
    "Frequency": (1, "Hz"),
    "Percentage": (10, "%"),
    "Pressure": (10, "kPa"),
    "Speed": (10, "km/h"),
    "Temperature": (10, "K"),
    "Time_ms": (1, "ms"),
    "Time_us": (1000, "ms"),
}
"""By a channel's Type: the divisor of its integers, and the resulting unit."""
_MIN_ERROR_CODE = 2**31 - 2**8
"""An integer of this magnitude or more reports a sensor fault."""


@dataclass(frozen=True)
class ChannelList:
    header: Header
    """Its `first_row` is the number of lines above the data."""
    divisors: list[int]

    def scale_rows(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Convert strings of raw integers to strings of physical values."""
        columns = []
        for text, divisor in zip(frame, self.divisors, strict=True):
            raw = text.str.strip_chars().cast(pl.Int64, strict=False)
            if divisor > 1:
                scaled = (raw / divisor).round(3).cast(pl.String)
                text = scaled.zip_with(raw.is_not_null(), text)
            columns.append(text.set((raw.abs() >= _MIN_ERROR_CODE).fill_null(False), None))
        return pl.DataFrame(columns)


def parse_channel_list(data: bytes, notes: Notes) -> ChannelList | None:
    """Return None unless `data`, which is UTF-8, starts with a channel list."""
    if not _FIRST_CHANNEL.match(data):
        return None
    names: list[str] = []
    types: list[str] = []
    for index, line in enumerate(io.TextIOWrapper(io.BytesIO(data), "utf-8-sig")):
        setting = _SETTING.match(line)
        key, value = (setting[1].strip(), setting[2].strip()) if setting else ("", "")
        if key == "Channel":
            names.append(value)
            types.append("")
            check_shape(len(names))
        elif key == "Type" and types:
            types[-1] = value
        elif names and not setting and line.strip():
            is_data = line[0].isdigit() and any(types)
            return _build_channel_list(names, types, index, line, notes) if is_data else None
    return None


def _build_channel_list(
    names: list[str], types: list[str], line_index: int, first_line: str, notes: Notes
) -> ChannelList:
    if (cell_count := first_line.count(",") + 1) != len(names) + 1:
        raise InvalidInput(
            "ragged_rows",
            f"The header lists {len(names):,} channels, but line {line_index + 1:,} has a time "
            f"and {cell_count - 1:,} values. Export the log again.",
        )
    is_raw = "." not in first_line.partition(",")[2]
    scales = [_SCALES.get(each, (1, "")) if is_raw else (1, "") for each in types]
    divisors, units = zip((1, ""), *scales, strict=True)
    notes.add("The names come from the list of channels above the rows.")
    if max(divisors) > 1:
        notes.add(
            "Channels with a unit were scaled to it from raw integers, and fault codes read as "
            "missing. Pressures are absolute."
        )
    header = Header(["Time", *names], list(units), line_index, set(range(cell_count)))
    return ChannelList(header, list(divisors))
