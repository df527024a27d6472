"""Preparing a table to be split: its task, its features, and which rows form a group."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from neurode.algorithms import registry
from neurode.algorithms.base import Algorithm, Model
from neurode.arrays import Bools, Ints
from neurode.data.binding import find_longest_series, sort_by_time
from neurode.data.coercion import coerce_to_schema
from neurode.data.columns import factorize, list_classes, to_floats
from neurode.data.conforming import conform_table
from neurode.data.schema import Feature, FittedPrepare, Schema, Task
from neurode.data.table import LOG_COLUMN, Table
from neurode.data.windows import is_nonstationary
from neurode.errors import InvalidInput, suggest_name
from neurode.strict import Strict
from neurode.training import splits
from neurode.training.column_inference import (
    detect_class_codes,
    infer_classes,
    infer_features,
    infer_task,
)
from neurode.training.derived_features import drop_constant_features, extend_default_features
from neurode.training.logs import build_log_splitter, separate_logs
from neurode.training.missing_values import resolve_missing_values
from neurode.training.prepare_steps import (
    PreparedRows,
    list_raw_columns,
    prepare_new_rows,
    prepare_training_rows,
)
from neurode.training.sample_weights import drop_weightless_rows
from neurode.training.spec import TrainSpec, Value, quote_names, to_list
from neurode.training.spec_validation import parse_params, validate_spec
from neurode.training.splits import CROSS_FIT_FOLDS, Splitter
from neurode.training.structure import detect_structure
from neurode.training.trend_selection import Timeline


@dataclass(frozen=True)
class PreparedDataset:
    """What all folds of a cross-validation share. Nothing here is fitted."""

    table: Table
    """Without unlabeled rows, except that windows keep them for their features."""
    spec: TrainSpec
    algorithm: Algorithm
    params: Strict
    parent: Model | None
    task: Task
    features: list[str]
    classes: list[str] | None
    splitter: Splitter
    notes: list[str]
    timeline: Timeline | None
    is_cold_start: bool = field(default=False, kw_only=True)
    """Whether `parent` gives only the schema, and the weights start afresh."""
    prepare: FittedPrepare | None
    report: dict[str, Any]
    """Joins the job's metrics."""

    def match_split_values(self, values: Value | list[Value]) -> Bools:
        """Return a mask of the rows whose `split.column` holds one of `values`."""
        return _match_split_values(self.table.frame, self.spec, values)


def _match_split_values(frame: pl.DataFrame, spec: TrainSpec, values: Value | list[Value]) -> Bools:
    if values == []:
        return np.zeros(frame.height, bool)
    assert spec.split is not None and spec.split.column is not None
    series = frame[spec.split.column]
    labels = list_classes(series)
    matches = [resolve_label(v, labels, series.name, "invalid_split") for v in to_list(values)]
    return series.cast(pl.String).is_in(matches).fill_null(False).to_numpy()


def prepare_dataset(table: Table, spec: TrainSpec, parent: Model | None = None) -> PreparedDataset:
    schema = parent.schema if parent else None
    validate_spec(spec, table.columns, table.frame.height, schema)
    spec = spec.inherit_from_parent(schema)
    algorithm = registry.get_algorithm(spec.algorithm)
    params = parse_params(algorithm.name, algorithm.params, spec.params)
    list_notes = table.notes if LOG_COLUMN in table.frame else []
    table = separate_logs(table, spec)
    if schema is None:
        table, features, prepared, notes = _prepare_new_table(table, spec, algorithm, params)
    else:
        features = [name for name in schema.inner.feature_names if name not in schema.targets]
        table, prepared, notes = prepare_as_trained(table, spec, schema)
    table, weight_notes = drop_weightless_rows(table, spec)
    table, unlabeled_notes = drop_unlabeled_rows(table, spec)
    task = infer_task(table, spec, algorithm)
    if task == "regression" and (
        code_notes := detect_class_codes(table, spec, algorithm, features)
    ):
        task, notes = "classification", notes + code_notes
    if task == "transcription" and table.frame[spec.targets[0]].dtype.is_float():
        raise InvalidInput(
            "invalid_target",
            f"'{spec.targets[0]}' was parsed as numbers, which turns 1.50 into 1.5. Reread the "
            f"dataset with types={spec.targets[0]}:category, to keep the texts as written.",
        )
    if spec.window is not None and spec.window.target_lags is None:
        target_lags = _needs_target_lags(table, spec, features, task)
        window = spec.window.model_copy(update={"target_lags": target_lags})
        spec = spec.model_copy(update={"window": window})
        if target_lags:
            notes.append(
                f"The forecast uses earlier values of {quote_names(spec.targets)}, so predict "
                "needs them in its rows. To exclude them, set 'window.target_lags' to false."
            )
    is_test = _match_split_values(table.frame, spec, spec.split.test if spec.split else [])
    visible = replace(table, frame=table.frame.filter(~is_test)) if is_test.any() else table
    structure = detect_structure(visible, spec, features, task, has_parent=parent is not None)
    frame = table.frame
    if spec.split is None and (split := structure.spec.split) and split.column:
        # A row without the detected date counts as the oldest, so it is always learned.
        frame = frame.with_columns(frame[split.column].fill_null(strategy="min"))
    spec, features, notes = structure.spec, structure.features, notes + structure.notes
    if not features and not (spec.window and spec.window.target_lags):
        raise InvalidInput("no_features", " ".join(["No column is left as a feature.", *notes]))
    classes = None
    if task == "classification":
        classes = schema.classes if schema else infer_classes(table.frame[spec.targets[0]])
    splitter = _build_splitter(frame, spec, features, task)
    notes += list_notes + weight_notes + unlabeled_notes
    return PreparedDataset(
        table,
        spec,
        algorithm,
        params,
        parent,
        task,
        features,
        classes,
        splitter,
        notes,
        structure.timeline,
        prepared.prepare if prepared else None,
        {"prepare": prepared.counts} if prepared else {},
    )


def _prepare_new_table(
    table: Table, spec: TrainSpec, algorithm: Algorithm, params: Strict
) -> tuple[Table, list[str], PreparedRows | None, list[str]]:
    """Also return the features and notes. They are inferred before `prepare` drops any row, as a
    counter with gaps no longer looks like one."""
    features, notes = infer_features(table, spec, algorithm, params)
    features, derived_notes = extend_default_features(spec, features)
    table, missing_notes = resolve_missing_values(table, spec, list_raw_columns(spec, features))
    notes += derived_notes + missing_notes
    if spec.prepare is None:
        return table, features, None, notes
    prepared = prepare_training_rows(table, spec, features)
    features, constant_notes = drop_constant_features(prepared.table, spec, features)
    return prepared.table, features, prepared, prepared.notes + notes + constant_notes


def prepare_as_trained(
    table: Table, spec: TrainSpec, schema: Schema
) -> tuple[Table, PreparedRows | None, list[str]]:
    """Return `table` with the units, types and preparation of `schema`'s training rows."""
    table, prepared = conform_table(table, schema), None
    notes = list(table.notes)
    if schema.prepare is not None:
        prepared = prepare_new_rows(table, spec, schema)
        table, notes = prepared.table, notes + prepared.notes
    return coerce_columns(table, schema.get_columns(targets=True)), prepared, notes


def coerce_columns(table: Table, columns: list[Feature]) -> Table:
    """Coerce `columns` to their schema's types and formats, and keep the other columns."""
    coerced = coerce_to_schema(table.frame, columns)
    names = {column.name for column in coerced.columns}
    other_columns = [column for column in table.columns if column.name not in names]
    return Table(table.frame.with_columns(coerced.frame), coerced.columns + other_columns)


def drop_unlabeled_rows(table: Table, spec: TrainSpec) -> tuple[Table, list[str]]:
    """Return `table` without the rows that have no target, and a note with their count."""
    frame, targets = table.frame, spec.targets
    if not any(frame[name].null_count() for name in targets):
        return table, []
    has_value = pl.DataFrame([frame[name].is_not_null() for name in targets]).to_numpy()
    if spec.sequence is not None and spec.sequence.per == "sequence":
        ids = factorize(frame[spec.sequence.id])
        has_value = np.column_stack([np.bincount(ids, column)[ids] > 0 for column in has_value.T])
    is_labeled, names = has_value.any(axis=1), quote_names(targets)
    if not is_labeled.any():
        raise InvalidInput("missing_target", f"No row has a value for {names}. Fill it in.")
    if is_labeled.all():
        return table, []
    note = f"{np.sum(~is_labeled):,} rows with no {names} were excluded from training and scoring."
    return table if spec.window else replace(table, frame=frame.filter(is_labeled)), [note]


def resolve_label(value: Value, labels: list[str], column: str, error_code: str) -> str:
    """Return the one of `labels` that equals `value` as text or as a number: 1 matches "1.0"."""
    if str(value) in labels:
        return str(value)
    number, *numbers = pl.Series([str(value), *labels]).cast(pl.Float64, strict=False).to_list()
    if number is not None and number in numbers:
        return labels[numbers.index(number)]
    hint = suggest_name(str(value), labels[:1000]) or f" It holds {quote_names(labels)}."
    raise InvalidInput(error_code, f"'{value}' is not a value of '{column}'.{hint}")


def _needs_target_lags(table: Table, spec: TrainSpec, features: list[str], task: Task) -> bool:
    if not features:
        return bool(spec.targets)
    if not (spec.window and spec.window.horizon and task == "regression"):
        return False
    rows = find_longest_series(spec.window, table.frame)
    return all(is_nonstationary(to_floats(table.frame[name])[rows]) for name in spec.targets)


def _should_split_sequences(spec: TrainSpec, sequence_ids: Ints) -> bool:
    """A few long sequences with a target at each step are scored on their last steps."""
    is_per_step = spec.sequence is not None and spec.sequence.per == "step"
    is_explicit = spec.group is not None or (spec.split is not None and spec.split.by == "column")
    sequence_count = int(sequence_ids.max()) + 1
    return is_per_step and not is_explicit and sequence_count < min(spec.folds, CROSS_FIT_FOLDS)


def _build_splitter(
    frame: pl.DataFrame, spec: TrainSpec, features: list[str], task: Task
) -> Splitter:
    is_temporal = spec.split is not None and spec.split.is_ordered
    time_column = spec.split.column if spec.split and is_temporal else None
    if spec.window is not None:
        is_temporal, time_column = True, spec.window.order
    times = None if time_column is None else frame[time_column]

    def group_by_time(groups: Ints | None) -> Ints:
        if groups is None:
            groups = np.arange(frame.height) if times is None else factorize(times)
        return splits.renumber_by_time(groups, sort_by_time(frame, time_column))

    groups = None if spec.sequence is None else factorize(frame[spec.sequence.id])
    if spec.group == LOG_COLUMN and (spec.split is None or spec.split.is_ordered):
        return build_log_splitter(frame, spec, times, groups)
    if spec.sequence is not None and groups is not None and _should_split_sequences(spec, groups):
        steps = splits.group_by_progress(groups, sort_by_time(frame, spec.sequence.order))
        steps = steps if times is None else group_by_time(None)
        return Splitter(steps, None, is_temporal=True, seed=spec.seed, splits_sequences=True)
    if spec.group is not None:
        values = frame[spec.group]
        if groups is not None:
            values = values[np.unique(groups, return_index=True)[1][groups]]
        # A row or sequence with a missing value forms its own group.
        own_groups = frame.height + (np.arange(frame.height) if groups is None else groups)
        groups = np.where(values.is_null().to_numpy(), own_groups, factorize(values))
        groups = factorize(pl.Series(groups))
    if is_temporal:
        is_blocked = spec.split is not None and spec.split.by == "blocks"
        return Splitter(
            group_by_time(groups), None, is_temporal=True, seed=spec.seed, is_blocked=is_blocked
        )
    if groups is None:
        groups = splits.group_duplicates(frame[features])
    strata = factorize(frame[spec.targets[0]]) if task == "classification" else None
    return Splitter(groups, strata, is_temporal=False, seed=spec.seed)
