"""What a table's gaps and sentinel values mean. The decisions are stored in the column formats."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from neurode.data.binding import sort_steps
from neurode.data.forward_fill import (
    detect_slow_channels,
    fill_gaps,
    find_clock,
    find_run_offsets,
    has_recurring_gaps,
    is_persistent,
)
from neurode.data.missing_codes import detect_missing_codes, mask_missing_codes
from neurode.data.parsing.categories import format_cell
from neurode.data.schema import Schema
from neurode.data.table import Column, Table
from neurode.errors import InvalidInput, suggest_name
from neurode.training.spec import TrainSpec, quote_names

_MAX_CLASS_CODES = 20
"""In a target with no more values than this, 999 may be a class."""
_MAX_LISTED_COLUMNS = 12


def resolve_missing_values(
    table: Table, spec: TrainSpec, features: list[str]
) -> tuple[Table, list[str]]:
    """Return `table` with its missing codes masked and its slow channels filled, and notes."""
    table, code_notes = _mask_codes(table, spec, features)
    table, gap_notes = _fill_channels(table, spec, features)
    return table, code_notes + gap_notes


def validate_missing_values(spec: TrainSpec, columns: list[Column], parent: Schema | None) -> None:
    types = {column.name: column.type for column in columns}
    fields = dict.fromkeys(spec.forward_fill or [], "forward_fill")
    for name, field in (fields | dict.fromkeys(spec.missing_codes or {}, "missing_codes")).items():
        if name not in types:
            detail = f"'{field}' names '{name}', which is not a column of the dataset."
            raise InvalidInput("unknown_column", detail + suggest_name(name, types))
        if types[name] == "image" or (field == "missing_codes" and types[name] != "number"):
            detail = f"'{field}' names '{name}', whose type is {types[name]}, not number."
            raise InvalidInput("wrong_column_type", detail)
    if targets := [name for name in spec.targets if name in fields]:
        detail = f"'forward_fill' names the target {quote_names(targets)}, which is never filled."
        raise InvalidInput("column_in_two_roles", detail)
    for feature in parent.features if parent else []:
        name, stored = feature.name, feature.spelling
        is_changed = {
            "missing_codes": spec.missing_codes is not None
            and {*spec.missing_codes.get(name, [])} != {*stored.missing_codes},
            "forward_fill": spec.forward_fill is not None
            and (name in fields) != stored.forward_fill,
        }
        if changed := [field for field in is_changed if is_changed[field]]:
            raise InvalidInput(
                "differs_from_parent",
                f"Continuing from a version keeps how it reads '{name}', which "
                f"{quote_names(changed)} would change. Omit that, or train from scratch.",
            )


def _mask_codes(table: Table, spec: TrainSpec, features: list[str]) -> tuple[Table, list[str]]:
    frame, names, codes = table.frame, {*features, *spec.targets}, {}
    for column in table.columns:
        name = column.name
        if column.type != "number" or name not in names:
            continue
        if spec.missing_codes is not None:
            codes[name] = sorted({*spec.missing_codes.get(name, [])})
        elif name not in spec.targets or _is_quantity(frame[name], spec):
            # A dataset that was built from the prediction log has its model's codes.
            codes[name] = column.spelling.missing_codes or detect_missing_codes(frame[name])
    masked = [mask_missing_codes(frame[name], codes[name]) for name in codes if codes[name]]
    descriptions = [
        f"{' and '.join(map(format_cell, codes[series.name]))} in '{series.name}' "
        f"({series.null_count() - frame[series.name].null_count():,} rows)"
        for series in masked
    ]
    table = _update_columns(table, frame.with_columns(masked), "missing_codes", codes)
    if not masked or spec.missing_codes is not None:
        return table, []
    excess = len(masked) - _MAX_LISTED_COLUMNS
    listed = ", ".join(descriptions[:_MAX_LISTED_COLUMNS]) + f" and {excess:,} more" * (excess > 0)
    return table, [
        f"Read as missing, here and in predict: {listed}. Such a repeated value, far from all "
        "others, is a code for unknown. To choose the codes, give 'missing_codes'."
    ]


def _is_quantity(target: pl.Series, spec: TrainSpec) -> bool:
    if spec.task is not None or len(spec.targets) > 1:
        return spec.task in (None, "regression")
    return target.n_unique() > _MAX_CLASS_CODES


def _fill_channels(table: Table, spec: TrainSpec, features: list[str]) -> tuple[Table, list[str]]:
    frame, series = table.frame, spec.window or spec.sequence
    formats = {c.name: c.spelling for c in table.columns if c.type in ("number", "category")}
    gapped = [name for name in features if name in formats and frame[name].null_count()]
    inherited = [name for name in features if name in formats and formats[name].forward_fill]
    if not (gapped or inherited or spec.forward_fill):
        return table, []
    if series is not None:
        order, offsets = sort_steps(series, frame)
    else:
        clock = find_clock(table)
        order = np.arange(frame.height)
        offsets = find_run_offsets(frame, None if clock is None else clock.name, spec.group)
    if spec.forward_fill is not None:
        channels, inherited = [name for name in features if name in spec.forward_fill], []
    elif series is not None:
        steps = [frame[name][order] for name in gapped]
        channels = [each.name for each in steps if has_recurring_gaps(each) and is_persistent(each)]
    else:
        channels = detect_slow_channels(table, gapped)
    flags = {name: name in channels or name in inherited for name in features}
    filled = fill_gaps(frame, channels, order, offsets)
    table = _update_columns(table, filled, "forward_fill", flags)
    if not channels or spec.forward_fill is not None:
        return table, []
    advice = "" if series else " Predict reads each JSON row alone, so send it the last value."
    return table, [
        f"The rows follow in time, so a gap in {quote_names(channels)} holds the last value, here "
        f"and in score jobs.{advice} To choose the columns, give 'forward_fill'."
    ]


def _update_columns(table: Table, frame: pl.DataFrame, key: str, values: dict[str, Any]) -> Table:
    """Return `table` with `frame`, and with `key` set in the formats of the columns in `values`."""
    columns = [
        column.model_copy(
            update={
                "missing": frame[column.name].null_count(),
                "spelling": column.spelling.model_copy(update={key: values[column.name]}),
            }
        )
        if column.name in values
        else column
        for column in table.columns
    ]
    return replace(table, frame=frame, columns=columns)
