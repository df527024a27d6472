"""Inferring the default features, the task and the classes from a table."""

from collections import defaultdict
from typing import Any

import numpy as np
import polars as pl

from neurode.algorithms.base import Algorithm
from neurode.data.columns import SMALL_TABLE_ROWS, factorize, list_classes
from neurode.data.schema import Task
from neurode.data.table import LOG_COLUMN, ColumnType, Table
from neurode.errors import InvalidInput
from neurode.limits import check_limit
from neurode.strict import Strict
from neurode.training.class_codes import MAX_CODE_COUNT, has_class_codes
from neurode.training.column_names import IDENTIFIER, matches_name
from neurode.training.spec import TrainSpec, quote_names
from neurode.training.surrogate import select_columns

_SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation", "dev"}
_MAX_UNKNOWN_FRACTION = 0.1
_MAX_SWEEP_ROWS = 200
"""A parameter sweep or a range of years is unlikely to have more consecutive integers than this."""


def infer_features(
    table: Table, spec: TrainSpec, algorithm: Algorithm, params: Strict
) -> tuple[list[str], list[str]]:
    """Return the feature names, and notes about the excluded columns."""
    if spec.features is not None:
        return spec.features, []
    roles = {LOG_COLUMN, *spec.get_roles()}
    types = {column.name: column.type for column in table.columns if column.name not in roles}
    if algorithm.select_features is not None:
        return algorithm.select_features(list(types), params), []
    if algorithm.reads == "image":
        return [name for name in types if types[name] == "image"], []
    columns = [table.frame[name] for name in types if name not in spec.monotone]
    if spec.sequence is not None:
        # A column that is constant within each sequence is tested on one value per sequence.
        ids = factorize(table.frame[spec.sequence.id])
        first_rows = np.unique(ids, return_index=True)[1]
        columns = [c[first_rows] if c[first_rows][ids].equals(c) else c for c in columns]
    reasons = {c.name: r for c in columns if (r := _get_exclusion_reason(c, types[c.name]))}
    if len(reasons) == len(types) and spec.window is None:
        # With no other feature, a counter is the x axis of a curve.
        reasons = {n: r for n, r in reasons.items() if types[n] != "number" or r == "no values"}
    names_by_reason = defaultdict(list)
    for name, reason in reasons.items():
        names_by_reason[reason].append(name)
    notes = [
        f"Left out {quote_names(names)} ({reason}). To use such a column, name it in 'features'."
        for reason, names in names_by_reason.items()
    ]
    return [name for name in types if name not in reasons], notes


def _get_exclusion_reason(series: pl.Series, column_type: ColumnType) -> str | None:
    value_count = series.count()
    if value_count == 0:
        return "no values"
    if column_type == "text":
        return "free text"
    if column_type == "category":
        counts = series.drop_nulls().alias("value").value_counts()
        if 1 < counts.height <= 3 and {str(v).lower() for v in counts["value"]} <= _SPLIT_NAMES:
            return "it marks training and test rows, so it can be 'split.column'"
        singletons = (counts["count"] == 1).sum()
        if (len(series) > SMALL_TABLE_ROWS and singletons > value_count / 2) or (
            singletons == len(series)
            and (singletons >= 10 or matches_name(IDENTIFIER, series.name))
        ):
            return "most values occur once, as in an identifier"
    if series.name.lower() == "fold" and series.dtype.is_integer():
        return "it holds fold numbers, so it can be 'split.column'"
    if column_type == "number" and matches_name(IDENTIFIER, series.name):
        if _is_integral(series) and series.n_unique() > max(2, value_count / 5):
            return "an identifier"
    elif series.dtype.is_integer() and _is_row_counter(series):
        return "a row counter"
    return None


def _is_row_counter(series: pl.Series) -> bool:
    low: Any = series.min()
    high: Any = series.max()
    if len(series) < 10 or series.null_count() or high - low + 1 != len(series):
        return False
    if len(series) > _MAX_SWEEP_ROWS:
        return series.n_unique() == len(series)
    return low in (0, 1) and bool((series.diff() == 1).all())


def _is_integral(series: pl.Series) -> bool:
    return series.dtype.is_integer() or bool((series == series.floor()).all())


def infer_task(table: Table, spec: TrainSpec, algorithm: Algorithm) -> Task:
    if spec.task is not None:
        return spec.task
    if not spec.targets:
        return "unsupervised"
    if len(algorithm.tasks) == 1:
        return algorithm.tasks[0]
    if len(spec.targets) > 1:
        return "regression"
    if "transcription" in algorithm.tasks:
        return "transcription"
    if table.get_column(spec.targets[0]).type != "number" or spec.positive is not None:
        return "classification"
    values = table.frame[spec.targets[0]].drop_nulls()
    if not _is_integral(values):
        return "regression"
    distinct = set(values.unique().head(11))
    has_repeats = len(distinct) <= len(values) / 2
    if len(distinct) == 2 and (has_repeats or distinct <= {-1, 0, 1}):
        return "classification"
    is_digits = distinct <= set(range(10)) and (has_repeats or distinct == set(range(10)))
    return "classification" if is_digits and not spec.monotone else "regression"


def detect_class_codes(
    table: Table, spec: TrainSpec, algorithm: Algorithm, features: list[str]
) -> list[str]:
    """Return a note if a target that `infer_task` takes for amounts holds class codes."""
    is_free = spec.task is None and "classification" in algorithm.tasks and not spec.monotone
    if not is_free or spec.trend or spec.nonnegative or len(spec.targets) > 1:
        return []
    target = table.frame[spec.targets[0]]
    if target.head(1000).n_unique() > MAX_CODE_COUNT + 1 or not _is_integral(target):
        return []
    codes = list_classes(target)
    if len(codes) > MAX_CODE_COUNT or not has_class_codes(
        target, select_columns(table.frame, features)
    ):
        return []
    return [
        f"'{target.name}' is taken as class codes ({quote_names(codes)}), as its few values repeat "
        'and their order carries no information. If they are amounts, send "task": "regression".'
    ]


def extend_classes(classes: list[str], test_labels: pl.Series) -> tuple[list[str], list[str]]:
    """Return `classes` with the rare ones that only the test dataset has, and a note on those."""
    unknown = [label for label in list_classes(test_labels) if label not in classes]
    if not unknown:
        return classes, []
    finding = (
        f"In the test dataset, '{test_labels.name}' has {quote_names(unknown)}, but the training "
        f"rows have only {quote_names(classes)}."
    )
    is_common = test_labels.is_in(unknown).sum() > _MAX_UNKNOWN_FRACTION * test_labels.count()
    is_misspelled = {*map(_strip_label, unknown)} & {*map(_strip_label, classes)}
    if is_common or is_misspelled or len(classes) == 2:
        remedy = "Spell the labels alike in both datasets, or remove those test rows."
        raise InvalidInput("unknown_class", f"{finding} {remedy}")
    return classes + unknown, [f"{finding} Those test rows count as errors."]


def _strip_label(label: str) -> str:
    return "".join(filter(str.isalnum, label)).casefold()


def infer_classes(target: pl.Series) -> list[str]:
    count = target.drop_nulls().n_unique()
    if count < 2:
        raise InvalidInput(
            "single_class",
            f"'{target.name}' is {quote_names(list_classes(target))} on every row, but "
            "classification needs two classes. Add rows of another, or choose another target.",
        )
    check_limit("categories", count, f"The number of classes in '{target.name}' ({count:,})")
    if len(target) > 2 * SMALL_TABLE_ROWS and count > 0.8 * len(target):
        raise InvalidInput(
            "too_many_classes",
            f"'{target.name}' has {count:,} distinct values in {len(target):,} rows, too many for "
            "classification. Choose another target, or regression if they are amounts.",
        )
    return list_classes(target)
