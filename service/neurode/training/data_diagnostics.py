"""Defects in the training data that no hyperparameter can fix. Each detector returns notes."""

import numpy as np
import polars as pl

from neurode.analysis.columns import sample_indices
from neurode.arrays import F64, Ints
from neurode.data.batch import Batch
from neurode.data.columns import SMALL_TABLE_ROWS, factorize
from neurode.data.schema import Schema
from neurode.training.feature_selection import center_targets
from neurode.training.spec import quote_names

_MIN_GROUP_ROWS = 10
_MAX_CONFLICTING_VARIANCE = 0.1
"""The fraction of the target's variance that lies between rows with identical features."""
_LEAKAGE_THRESHOLDS = {"classification": 0.02, "regression": 0.001}
"""The fraction that one feature leaves unexplained. Physical laws come close in regression."""
_MISSINGNESS_THRESHOLD = 0.1
"""The fraction of the target's variance that one feature's missing indicator explains."""
_MAX_SEQUENCE_VALUES, _MAX_SEQUENCE_STEPS = 500_000, 200_000
_MIN_COMPARED_PAIRS = 50


def sample_rows(batch: Batch, max_values: int) -> Ints:
    """Return shuffled indices into `batch.targets`, of rows that have every target."""
    assert batch.targets is not None
    size = min(max(max_values // batch.features.shape[1], 300), 5000)
    complete = np.flatnonzero(~np.isnan(batch.targets).any(axis=1))
    return complete[sample_indices(len(complete), size, np.random.default_rng(0))]


def detect_conflicting_targets(schema: Schema, batch: Batch) -> list[str]:
    groups = factorize(pl.from_numpy(batch.features, orient="row").hash_rows())
    sizes = np.bincount(groups)
    if len(sizes) == len(batch):
        return []
    targets = center_targets(schema, batch)
    means = np.column_stack([np.bincount(groups, column) / sizes for column in targets.T])
    residuals = np.sum((targets - means[groups]) ** 2, axis=1)
    is_truth_table = len(batch) <= SMALL_TABLE_ROWS and schema.classes
    tolerance = 0 if is_truth_table else _MAX_CONFLICTING_VARIANCE
    if residuals.sum() <= tolerance * np.sum(targets**2) + 1e-9:
        return []
    fraction = np.mean(np.bincount(groups, residuals)[groups] > 1e-12)
    return [
        f"The rows contradict each other: {fraction:.0%} of them have the same features as another "
        f"row but a different {quote_names(schema.targets)}, so no model can fit them all. "
        "Correct those rows, or add a column that distinguishes them."
    ]


def find_leaking_features(schema: Schema, batch: Batch) -> dict[str, list[str]]:
    """Map targets to the features that each predict them alone. `batch` must be shuffled.

    Sorted by a leaking feature, adjacent rows have similar targets.
    """
    assert batch.targets is not None
    row_count, names = len(batch), schema.feature_names
    if row_count <= SMALL_TABLE_ROWS or len(names) < 2 or schema.inputs != schema.features:
        return {}
    order = np.argsort(batch.features.T, axis=1, kind="stable")
    if schema.classes:
        labels = batch.targets[:, 0].astype(np.int64)
        counts = np.unique_counts(labels).counts
        if row_count - counts.max() < _MIN_GROUP_ROWS or len(counts) > row_count / 4:
            return {}
        changes = np.count_nonzero(np.diff(labels[order]), axis=1) - (len(counts) - 1)
        unexplained = [changes / (row_count - counts @ counts / row_count)]
    else:
        unexplained = [
            np.sum(np.diff(ranks[order]) ** 2, axis=1) / (2 * ranks @ ranks)
            if np.count_nonzero(ranks != np.median(ranks)) >= _MIN_GROUP_ROWS
            else np.ones(len(order))
            for ranks in center_targets(schema, batch).T
        ]
    return {
        target: [names[i] for i in leaks]
        for target, fractions in zip(schema.targets, unexplained, strict=True)
        if len(leaks := np.flatnonzero(fractions < _LEAKAGE_THRESHOLDS[schema.task]))
    }


def describe_leaking_features(leaks: dict[str, list[str]], condition: str = "alone") -> list[str]:
    return [
        describe_leakage(f"{quote_names(names)} {condition} predicts '{target}' almost perfectly")
        for target, names in leaks.items()
    ]


def describe_leakage(finding: str, feature_count: int = 1) -> str:
    return (
        f"Possible target leakage: {finding}. If {'it' if feature_count == 1 else 'one of them'} "
        "is only known after the outcome, the metrics are too optimistic: add it to 'ignore'."
    )


def detect_informative_missingness(schema: Schema, batch: Batch) -> list[str]:
    """Report the three features whose missing indicators best predict the target."""
    assert batch.targets is not None
    targets, row_count, notes = center_targets(schema, batch), len(batch), []
    variances = np.maximum(np.sum(targets**2, axis=0), 1e-12)
    by_feature: dict[int, tuple[float, int, int]] = {}
    for i in (i for i, feature in enumerate(schema.inputs) if feature.missing):
        is_missing = np.isnan(batch.features[:, i])
        count = int(is_missing.sum())
        if min(count, row_count - count) >= _MIN_GROUP_ROWS:
            sums = targets[is_missing].sum(axis=0)
            explained = sums**2 * row_count / (count * (row_count - count)) / variances
            # The second bound is what chance can explain in a small table.
            if explained.max() > max(_MISSINGNESS_THRESHOLD, 16 / row_count):
                by_feature[schema.sources[i]] = explained.max(), i, int(explained.argmax())
    for _, i, column in sorted(by_feature.values(), reverse=True)[:3]:
        is_missing = np.isnan(batch.features[:, i])
        if schema.classes:
            row = targets[:, column].argmax()
            label = schema.positive or schema.classes[int(batch.targets[row, 0])]
            statistic = f"the share of rows where '{schema.targets[0]}' is '{label}'"
            values, style = batch.targets[:, 0] == schema.classes.index(label), ".0%"
        else:
            statistic = f"the mean '{schema.targets[column]}'"
            values, style = batch.targets[:, column], ".4g"
        notes.append(
            f"Whether '{schema.get_source_name(i)}' is missing predicts the target (informative "
            f"missingness): {statistic} is {values[is_missing].mean():{style}} where it is missing "
            f"and {values[~is_missing].mean():{style}} elsewhere. The model relies on that: unless "
            "it will be missing for the same reasons in production, add it to 'ignore'."
        )
    return notes


def diagnose_sequences(schema: Schema, batch: Batch) -> list[str]:
    """Run the row detectors on each step, or on each sequence's first if it has one target."""
    assert batch.targets is not None
    is_per_step, indices = schema.predicts_per == "step", sample_rows(batch, _MAX_SEQUENCE_VALUES)
    rows = indices if is_per_step else batch.offsets[indices]
    sample = Batch(batch.features[rows], batch.targets[indices])
    notes = describe_leaking_features(find_leaking_features(schema, sample))
    if is_per_step and schema.classes and not notes and len(schema.features) > 1:
        notes = _detect_step_leakage(schema, batch, batch.targets[:_MAX_SEQUENCE_STEPS, 0])
    return notes + detect_informative_missingness(schema, sample)


def _detect_step_leakage(schema: Schema, batch: Batch, labels: F64) -> list[str]:
    """Find categories that determine each step's class, as a word determines its letters."""
    offsets, count = batch.offsets, len(labels)
    steps = np.arange(count) - np.repeat(offsets[:-1], np.diff(offsets))[:count]
    step_impurity = np.nan_to_num(_compute_impurity(steps.astype(np.float64), labels))
    leaks = [
        feature.name
        for feature, codes in zip(schema.inputs, batch.features[:count].T, strict=True)
        if feature.type == "category"
        and _compute_impurity(np.where(codes < 0, np.nan, codes * count + steps), labels)
        < _LEAKAGE_THRESHOLDS["classification"] * step_impurity
    ]
    return describe_leaking_features(
        {schema.targets[0]: leaks} if leaks else {}, "with the step's index"
    )


def _compute_impurity(keys: F64, labels: F64) -> float:
    """Return how often two rows with the same key differ in class, or NaN if too few share one."""
    order = np.argsort(keys, kind="stable")
    differs = (np.diff(labels[order]) != 0)[np.diff(keys[order]) == 0]
    has_enough_pairs = len(differs) >= max(_MIN_COMPARED_PAIRS, len(keys) / 4)
    return float(differs.mean()) if has_enough_pairs else np.nan
