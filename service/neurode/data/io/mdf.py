"""Reading ASAM MDF measurements, through the optional asammdf library."""

import io
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from neurode.data.io.column_names import clean_names
from neurode.data.io.raw_table import (
    Notes,
    RawTable,
    build_format_error,
    check_decompressed_size,
    check_shape,
)
from neurode.data.io.time_alignment import ChannelGroup, align_groups
from neurode.data.io.units import parse_unit
from neurode.data.parsing.text import quote_value, quote_values
from neurode.errors import InvalidInput, NeurodeError

_TIME_SYNC_TYPE = 1
_FORMULA = re.compile(
    r"(?:[-+/()\s]|\*(?!\s*\*)|X1?\b|\d++\.?\d*+(?:[eE][-+]?\d++)?|\.\d++"
    r"|\b(?:sin|cos|tan|exp|log|sqrt|abs)\()*+"
)


def read_mdf(data: bytes) -> RawTable:
    try:
        from asammdf import MDF
    except ImportError:
        raise InvalidInput(
            "unreadable_file",
            "The file is an ASAM MDF measurement, but this server lacks the library that reads "
            "it. Install 'neurode[mdf]' on the server, or export the file as CSV.",
        ) from None
    notes = Notes()
    try:
        # Decoding bus frames would open the database files that the measurement names.
        with MDF(io.BytesIO(data), process_bus_logging=False) as measurement:
            groups, units = _read_groups(measurement, notes)
    except NeurodeError, MemoryError:
        raise
    except Exception as error:  # asammdf raises many types for a corrupt file
        raise build_format_error("ASAM MDF", error) from None
    if not groups:
        raise InvalidInput(
            "no_rows",
            "The MDF file has no channel of single numbers or text with samples. If it holds raw "
            "bus frames, decode them with their DBC file first.",
        )
    aligned = align_groups(groups, notes)
    names = clean_names(["time", *(channel.name for channel in aligned.channels)], notes)
    columns = dict(zip(names, [pl.Series(aligned.times), *aligned.channels], strict=True))
    return RawTable(
        pl.DataFrame(columns), notes, units=dict(zip(names, ["s", *units], strict=True))
    )


def _read_groups(measurement: Any, notes: Notes) -> tuple[list[ChannelGroup], list[str]]:
    """Return the groups that have samples, and the unit of each of their channels."""
    check_shape(sum(len(group.channels) for group in measurement.groups))
    sizes = (len(group.channels) * group.channel_group.cycles_nr for group in measurement.groups)
    check_decompressed_size(8 * sum(sizes))
    groups, units, skipped = [], [], []
    for group_index, group in enumerate(measurement.groups):
        for channel in group.channels:
            _check_formulas(channel.name, channel.conversion)
        master_index = measurement.masters_db.get(group_index)
        indices = list(_iter_channel_indices(group, master_index))
        skipped += [
            channel.name
            for index, channel in enumerate(group.channels)
            if index != master_index and index not in indices
        ]
        channels = []
        for signal in measurement.select([(None, group_index, index) for index in indices]):
            if (series := _convert_signal(signal)) is None:
                skipped.append(signal.name)
                continue
            times = np.asarray(signal.timestamps, np.float64)
            channels.append(series.filter(np.isfinite(times)))
            units.append(parse_unit(signal.unit.strip()))
        if channels:
            groups.append(ChannelGroup(times[np.isfinite(times)], channels))
    if skipped:
        reason = "they have no samples over time, or hold arrays or bus frames"
        notes.add(f"Channels were left out, as {reason}: {quote_values(skipped)}.")
    return groups, units


def _iter_channel_indices(group: Any, master_index: int | None) -> Iterator[int]:
    """Yield no index for a group that is sampled by angle or distance instead of by time."""
    master = None if master_index is None else group.channels[master_index]
    is_timed = getattr(master, "sync_type", _TIME_SYNC_TYPE) <= _TIME_SYNC_TYPE
    if is_timed and group.channel_group.cycles_nr:
        for index, channel in enumerate(group.channels):
            is_frame = channel.name.startswith(("CAN_", "LIN_", "FLX_")) and "Frame" in channel.name
            # An attachment may be a path on this machine.
            has_attachment = getattr(channel, "attachment", None) is not None
            if index != master_index and not (is_frame or has_attachment):
                yield index


def _check_formulas(name: str, conversion: Any) -> None:
    """asammdf evaluates a conversion's formula as Python, so only arithmetic is accepted."""
    formula = getattr(conversion, "formula", "") or ""
    if len(formula) > 1000 or not _FORMULA.fullmatch(formula):
        raise InvalidInput(
            "unreadable_file",
            f"Channel {quote_value(name)} has the conversion formula {quote_value(formula)}, "
            "which is not plain arithmetic on X. Export the file with physical values.",
        )
    for nested in getattr(conversion, "referenced_blocks", {}).values():
        _check_formulas(name, nested)


def _convert_signal(signal: Any) -> pl.Series | None:
    """Return None unless each sample is one number or one string. An invalid sample is null."""
    samples = signal.samples
    if samples.ndim != 1 or not len(samples) or samples.dtype.kind not in "biufSUO":
        return None
    if samples.dtype.kind in "SUO":
        encoding = signal.encoding or "utf-8"
        cells = (
            cell.decode(encoding, "replace") if isinstance(cell, bytes) else str(cell)
            for cell in samples.tolist()
        )
        series = pl.Series(signal.name, cells, pl.String)
    else:
        series = pl.Series(signal.name, samples.astype(samples.dtype.newbyteorder("=")))
    if signal.invalidation_bits is not None:
        series = series.set(pl.Series(np.asarray(signal.invalidation_bits, bool)), None)
    return series
