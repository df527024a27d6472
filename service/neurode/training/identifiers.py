"""Detecting a repeated identifier: a column whose rows describe one entity, such as a loan.

New rows bring new entities, but share the values of a category such as a ZIP code. An entity's
rows repeat its attributes or its outcome, and are laid out as a panel.
"""

from typing import Any

import numpy as np
import polars as pl

from neurode.arrays import Ints
from neurode.data.columns import factorize, to_floats
from neurode.data.table import Table
from neurode.training import column_names
from neurode.training.column_names import matches_name
from neurode.training.surrogate import MAX_SAMPLE_ROWS, select_columns

_MIN_NAMED_GROUPS, _MIN_UNNAMED_GROUPS = 10, 30
_MIN_ROWS_PER_GROUP = 1.1
_MAX_GROUP_FRACTION = 0.25
_MAX_CANDIDATES = 6
_STATIC_CORRELATION = 0.9
"""A column with a higher intraclass correlation is nearly constant within each group."""
_MIN_CHANCE_COLLISIONS = 20
_MIN_SERIAL_NUMBER = 1_000_000


def detect_identifier(
    table: Table, candidates: list[str], features: list[str], targets: list[str]
) -> str | None:
    """Return the one of `candidates` that identifies an entity with several rows, if any."""
    frame, ranked = table.frame, []
    for name in candidates:
        is_discrete = frame.schema[name] == pl.String or frame.schema[name].is_integer()
        if not is_discrete or matches_name(column_names.SHARED_CATEGORY, name):
            continue
        is_named = matches_name(column_names.ENTITY, name)
        count = table.get_column(name).distinct or frame[name].n_unique()
        # Without a name, there must be more groups than rows in each.
        min_count = _MIN_NAMED_GROUPS if is_named else max(_MIN_UNNAMED_GROUPS, frame.height**0.5)
        if min_count <= count <= frame[name].count() / _MIN_ROWS_PER_GROUP:
            is_label = frame.schema[name] == pl.String or _has_identifier_name(name)
            ranked.append((is_named, is_label, -count if is_named else count, name))
    for is_named, _, _, name in sorted(ranked, reverse=True)[:_MAX_CANDIDATES]:
        sizes = frame[name].drop_nulls().unique_counts().to_numpy()
        if sizes.max() > _MAX_GROUP_FRACTION * frame.height:
            continue
        others = select_columns(frame, [feature for feature in features if feature != name])
        if is_named or _is_entity(frame[name], others, frame[targets]):
            return name
    return None


def _has_identifier_name(name: str) -> bool:
    return matches_name(column_names.IDENTIFIER, name)


def _is_entity(key: pl.Series, features: pl.DataFrame, targets: pl.DataFrame) -> bool:
    is_contiguous = len(key.rle()) <= 1.05 * key.n_unique()
    is_number = key.dtype.is_integer() and not _has_identifier_name(key.name)
    if not features.width or (is_number and not _is_serial_number(key, is_contiguous)):
        return False
    # Sample whole groups, and shuffle their rows: adjacent rows of a log are alike in any case.
    is_sampled = key.is_not_null() & (key.hash() % (1 + len(key) // MAX_SAMPLE_ROWS) == 0)
    rows = np.random.default_rng(0).permutation(is_sampled.arg_true().to_numpy())
    rows = rows[key[rows].rank("ordinal").arg_sort().to_numpy()]
    groups, features, targets = factorize(key[rows]), features[rows], targets[rows]
    if len(sizes := np.bincount(groups)) == len(rows):
        return False
    if is_number and any(_varies_with_order(series, groups) for series in targets):
        return False
    varying = [series for series in features if series.n_unique() > 1]
    static_count = sum(_is_static(series, groups) for series in varying)
    has_static_target = all(_is_static(series, groups) for series in targets)
    if any(_is_period(series, groups) for series in varying):
        # A category may determine a column or two, as a car's make determines its manufacturer.
        return 4 * static_count >= len(varying) or has_static_target
    has_equal_sizes = np.bincount(sizes)[2:].max() >= 0.8 * len(sizes)
    evidence = [2 * static_count >= len(varying), has_static_target]
    if has_equal_sizes:
        return any(evidence)
    return evidence[0] and (evidence[1] or is_contiguous or _has_identifier_name(key.name))


def _is_serial_number(key: pl.Series, is_contiguous: bool) -> bool:
    """Whether the integers look assigned and not measured: long, or nearly consecutive."""
    low: Any = key.min()
    high: Any = key.max()
    is_long = low >= _MIN_SERIAL_NUMBER and high < 10 * low
    is_consecutive = high - low < (2 if is_contiguous else 1) * key.n_unique()
    return bool(is_long or is_consecutive) and not matches_name(
        column_names.CALENDAR_UNIT, key.name
    )


def _varies_with_order(target: pl.Series, groups: Ints) -> bool:
    """Whether consecutive `groups` have similar mean targets, as the values of a quantity would."""
    ranks = to_floats(target.rank().fill_null(len(target) / 2))
    means = np.bincount(groups, ranks) / np.bincount(groups)
    means -= means.mean()
    return bool(means[1:] @ means[:-1] > 0.3 * means @ means)


def _is_static(series: pl.Series, groups: Ints) -> bool:
    """Whether `series` varies far less within `groups`, which are sorted, than between them."""
    is_same_group = groups[1:] == groups[:-1]
    if series.dtype == pl.String:
        codes = factorize(series)
        within = np.mean(np.diff(codes)[is_same_group] != 0)
        overall = 1 - np.sum((np.bincount(codes) / len(codes)) ** 2)
    else:
        ranks = to_floats(series.rank().fill_null(0))
        within, overall = np.mean(np.diff(ranks)[is_same_group] ** 2), 2 * ranks.var()
    return bool(within < (1 - _STATIC_CORRELATION) * overall)


def _is_period(series: pl.Series, groups: Ints) -> bool:
    """Whether no group repeats a value of `series`, although many would by chance."""
    codes, sizes = factorize(series), np.bincount(groups)
    counts = np.bincount(codes)
    collision_rate = counts @ (counts - 1) / (len(codes) * (len(codes) - 1))
    expected = collision_rate * (sizes @ (sizes - 1)) / 2
    collisions = len(codes) - len(np.unique(groups * len(counts) + codes))
    return bool(expected >= _MIN_CHANCE_COLLISIONS and collisions <= len(codes) / 200)
