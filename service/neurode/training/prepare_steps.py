"""Running a job's `prepare` on its table, and fitting what the version stores of it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from neurode.data.coercion import describe_column
from neurode.data.columns import fit_feature
from neurode.data.forward_fill import find_clock
from neurode.data.prepare.filtering import list_filter_only_columns
from neurode.data.prepare.program import ExpressionGraph, Program
from neurode.data.prepare.rows import (
    RowPreparer,
    SkipReason,
    drop_skipped_rows,
)
from neurode.data.schema import Feature, FittedPrepare, Prepare, Schema
from neurode.data.table import SKIP_COLUMN, Column, Table
from neurode.errors import InvalidInput
from neurode.training.identifiers import detect_identifier
from neurode.training.prepare_validation import add_derived_columns
from neurode.training.spec import TrainSpec
from neurode.training.splits import MIN_EXAMPLES_TO_SPLIT

_MAX_UPSAMPLING = 2


@dataclass(frozen=True)
class PreparedRows:
    table: Table
    """The rows that remain, with the derived columns."""
    prepare: FittedPrepare
    counts: dict[str, int]
    """`rows`, the rows that each step removed, and the rows `kept`."""

    @property
    def notes(self) -> list[str]:
        return [_describe_counts(self.counts)] if len(self.counts) > 2 else []


def list_raw_columns(spec: TrainSpec, features: list[str]) -> list[str]:
    """Return the dataset's columns that `features` or any expression reads, except targets."""
    if spec.prepare is None:
        return features
    graph = ExpressionGraph(spec.prepare)
    names = dict.fromkeys([*features, *graph.list_sources(graph.roots)])
    return [name for name in names if name not in [*spec.prepare.derive, *spec.targets]]


def build_bare_schema(spec: TrainSpec, prepare: FittedPrepare) -> Schema:
    """Return enough of a schema to prepare rows with, before the features are fitted."""
    series: dict[str, Any] = {"window": spec.window, "sequence": spec.sequence}
    return Schema(features=[], task="unsupervised", targets=spec.targets, prepare=prepare, **series)


def prepare_training_rows(table: Table, spec: TrainSpec, features: list[str]) -> PreparedRows:
    prepare = _fit_prepare(table, spec, list_raw_columns(spec, features))
    preparer, optional = _create_preparer(build_bare_schema(spec, prepare), table.columns)
    frame = preparer.prepare_frame(table.frame, optional, _list_labels(table.frame, spec))
    return _drop_rows(table, frame, prepare, min(MIN_EXAMPLES_TO_SPLIT, table.frame.height // 4))


def prepare_new_rows(table: Table, spec: TrainSpec, schema: Schema) -> PreparedRows:
    """For a test dataset, or a job that continues from a version."""
    prepare = schema.prepare
    assert prepare is not None
    preparer, optional = _create_preparer(schema, table.columns)
    frame = preparer.coerce_frame(table.frame, targets=True)
    columns = {each.name: each for each in table.columns}
    columns |= {each.name: describe_column(frame[each.name], each) for each in prepare.columns}
    frame = preparer.prepare_frame(frame, optional, _list_labels(frame, spec))
    return _drop_rows(replace(table, columns=list(columns.values())), frame, prepare, 1)


def prepare_chunks(
    chunks: Iterable[pl.DataFrame], columns: list[Column], schema: Schema, notes: list[str]
) -> Iterator[pl.DataFrame]:
    """Mark the rows of a dataset to score, without dropping any. It keeps a note of their counts
    in `notes`. A log that must be aligned has to be one chunk."""
    if (prepare := schema.prepare) is None:
        yield from chunks
        return
    preparer, optional = _create_preparer(schema, columns)
    totals, note_index = Counter[str](), len(notes)
    for chunk in chunks:
        frame = preparer.prepare_frame(preparer.coerce_frame(chunk, targets=False), optional)
        was_noted = len(totals) > 2
        totals.update(_count_rows(prepare, chunk.height, frame[SKIP_COLUMN]))
        if len(totals) > 2:
            note = f"{_describe_counts(totals)} The metrics cover only the rows that it kept."
            notes[note_index : note_index + was_noted] = [note]
        absent = [each.name for each in prepare.columns if each.name not in chunk]
        yield frame.drop(absent)


def _create_preparer(schema: Schema, columns: list[Column]) -> tuple[RowPreparer, list[str]]:
    """Also return the filter's columns whose missing values do not exclude a row."""
    # Logged requests are aligned already, and may have omitted what only the filter reads.
    logged, names = {c.name for c in columns if c.logged}, {each.name for each in columns}
    preparer = RowPreparer(schema.omit_steps("delay", "resample") if logged else schema, logged)
    return preparer, [n for n in list_filter_only_columns(schema) if logged or n not in names]


def _list_labels(frame: pl.DataFrame, spec: TrainSpec) -> list[str]:
    """Return the columns whose numbers are names, which resampling must not average."""
    labels = [name for name, role in spec.get_roles().items() if role not in ("target", "ignore")]
    return labels + [n for n in spec.targets if n in frame and _is_label(frame[n], spec)]


def _drop_rows(
    table: Table, marked: pl.DataFrame, prepare: FittedPrepare, min_rows: int
) -> PreparedRows:
    """`marked` is the result of `prepare_frame` on `table`."""
    counts = _count_rows(prepare, table.frame.height, marked[SKIP_COLUMN])
    _check_row_counts(prepare, counts, min_rows)
    frame, described = drop_skipped_rows(marked), add_derived_columns(prepare, table.columns)
    columns = [describe_column(frame[column.name], column) for column in described]
    return PreparedRows(replace(table, frame=frame, columns=columns), prepare, counts)


def _fit_prepare(table: Table, spec: TrainSpec, features: list[str]) -> FittedPrepare:
    prepare = spec.prepare
    assert prepare is not None
    frame, graph, clock = table.frame, ExpressionGraph(prepare), None
    boundaries = [spec.sequence.id] if spec.sequence else []
    boundaries += [spec.window.series] if spec.window and spec.window.series else []
    if prepare.aligns_rows:
        boundaries += filter(None, [spec.group or _detect_group(table, spec, features)])
        detected = frame[prepare.resample.column] if prepare.resample else find_clock(table)
        clock = None if detected is None else detected.name
    names = [*graph.list_sources(graph.roots), *prepare.delay, *boundaries, clock]
    columns = [table.get_column(n) for n in dict.fromkeys(names) if n and n not in prepare.derive]
    with_values = [_describe_source(frame[each.name], each) for each in columns]
    compared: dict[str, list[str]] = {}
    for expression in Program(prepare, with_values).expressions.values():
        for name, values in expression.compared.items():
            compared[name] = list(dict.fromkeys(compared.get(name, []) + values))
    # Only the values that an expression names are stored, as others may identify a person.
    stored = [
        each.model_copy(update={"categories": compared.get(each.name, [])}) for each in with_values
    ]
    return FittedPrepare(**dict(prepare), columns=stored, boundaries=boundaries, clock=clock)


def _describe_source(series: pl.Series, column: Column) -> Feature:
    if column.type in ("number", "date"):
        return fit_feature(series, column)
    values = series.drop_nulls().unique().sort().to_list()
    return Feature(name=column.name, type="category", categories=values, spelling=column.spelling)


def _detect_group(table: Table, spec: TrainSpec, features: list[str]) -> str | None:
    """Return a repeated identifier, such as a run number, that a delay must not cross."""
    assert spec.prepare is not None
    if spec.window or spec.sequence or "group" in spec.model_fields_set or not spec.targets:
        return None
    targets = [name for name in spec.targets if name not in spec.prepare.derive]
    targets = targets or ExpressionGraph(spec.prepare).list_sources(spec.targets)
    excluded = {*(spec.features or []), *targets, *spec.prepare.delay}
    candidates = [column.name for column in table.columns if column.name not in excluded]
    features = [name for name in features if name not in targets]
    return detect_identifier(table, candidates, features, targets)


def _is_label(target: pl.Series, spec: TrainSpec) -> bool:
    if spec.task is not None or spec.positive is not None:
        return spec.task != "regression"
    return target.drop_nulls().n_unique() <= 2


def _count_rows(prepare: Prepare, row_count: int, reasons: pl.Series) -> dict[str, int]:
    by_reason = np.bincount(reasons.to_numpy(), minlength=len(SkipReason)).tolist()
    counts = {"rows": row_count}
    if prepare.resample:
        counts["removed_by_resample"] = row_count - len(reasons)
    if prepare.delay:
        counts["removed_by_delay"] = by_reason[SkipReason.DELAY]
    if prepare.filter is not None:
        counts["removed_by_filter"] = by_reason[SkipReason.FILTER]
    return counts | {"kept": by_reason[SkipReason.NONE]}


def _check_row_counts(prepare: Prepare, counts: dict[str, int], minimum: int) -> None:
    kept, row_count = counts["kept"], counts["rows"]
    if prepare.resample and -counts["removed_by_resample"] > (_MAX_UPSAMPLING - 1) * row_count:
        raise InvalidInput(
            "invalid_prepare",
            f"'prepare.resample.seconds' is {prepare.resample.seconds:g}, so much shorter than "
            "the log's own interval that most rows would be copies. Raise it.",
        )
    if kept < (minimum := max(minimum, 1)):
        advice = "Check the steps against the data's values and units."
        if counts.get("removed_by_filter"):
            advice = f"Check the filter ({prepare.filter}) against the data's values and units."
        detail = f"{_describe_counts(counts)} At least {minimum} must remain. {advice}"
        raise InvalidInput("too_few_rows", detail)


def _describe_counts(counts: dict[str, int]) -> str:
    steps = [
        f"'{key.removeprefix('removed_by_')}' {'added' if count < 0 else 'removed'} {abs(count):,}"
        for key, count in counts.items()
        if key.startswith("removed_by_")
    ]
    return f"'prepare' kept {counts['kept']:,} of {counts['rows']:,} rows: {', '.join(steps)}."
