"""Assigning rows to the training, validation and test partitions, and binding each to a batch."""

from dataclasses import replace

import numpy as np

from neurode.arrays import Bools, Ints
from neurode.data.batch import Batch
from neurode.data.binding import bind_table, sort_series
from neurode.data.schema import Schema
from neurode.data.table import Table
from neurode.errors import InvalidInput
from neurode.training.preparation import PreparedDataset
from neurode.training.splits import CROSS_FIT_FOLDS, MIN_EXAMPLES_TO_SPLIT

_DEFAULT_VALIDATION_FRACTION = 0.2

# Each row's partition. A cross-fitted training row has its fold index instead of `TRAIN`.
UNUSED, TEST, VALIDATION, TRAIN = -3, -2, -1, 0


def assign_partitions(
    dataset: PreparedDataset, train_mask: Bools, test_mask: Bools, has_test: bool, is_refit: bool
) -> Ints:
    spec, splitter = dataset.spec, dataset.splitter
    validation_values = spec.split.validation if spec.split and not is_refit else []
    holdout = dataset.match_split_values(validation_values) & train_mask
    is_cold_start = dataset.parent is None or dataset.is_cold_start
    can_cross_fit = is_cold_start and not (holdout.any() or splitter.splits_sequences)
    can_cross_fit = can_cross_fit and dataset.algorithm.uses_folds(dataset.params)
    can_split = _count_examples(dataset, train_mask) >= MIN_EXAMPLES_TO_SPLIT
    fraction = spec.validation
    if fraction is None and can_split and spec.targets and not holdout.any():
        # Out-of-fold metrics are optimistic after feature selection, or for a forecast.
        needs_holdout = not has_test and (splitter.is_forward or spec.select)
        fraction = _DEFAULT_VALIDATION_FRACTION if needs_holdout or not can_cross_fit else None
    if fraction and not is_refit:
        holdout = splitter.hold_out_groups(train_mask, fraction, min_count=int(can_split))
    train_mask = train_mask & ~holdout
    if not train_mask.any():
        raise InvalidInput("invalid_split", "The split leaves no rows to train on.")
    partitions = np.select([train_mask, holdout, test_mask], [TRAIN, VALIDATION, TEST], UNUSED)
    # With test rows, a requested validation set can only be meant for early stopping.
    can_cross_fit = can_cross_fit and fraction != 0 and not (has_test and holdout.any())
    if can_cross_fit and _count_examples(dataset, train_mask) >= MIN_EXAMPLES_TO_SPLIT:
        if has_test or is_refit or holdout.any():
            return np.where(train_mask, splitter.assign_inner_folds(train_mask), partitions)
        return np.where(train_mask, splitter.assign_folds(train_mask, CROSS_FIT_FOLDS), partitions)
    return partitions


def _count_examples(dataset: PreparedDataset, mask: Bools) -> int:
    sequence, window = dataset.spec.sequence, dataset.spec.window
    if sequence is not None:
        if sequence.per == "sequence" or dataset.splitter.count_groups(mask) < CROSS_FIT_FOLDS:
            return dataset.table.frame[sequence.id].filter(mask).n_unique()
    elif window is not None:
        lengths = np.diff(sort_series(window, dataset.table.frame.filter(mask))[1])
        return int(np.maximum(lengths - window.sorted_lags[-1] - window.horizon, 0).sum())
    return int(mask.sum())


def filter_rows(table: Table, mask: Bools) -> Table:
    return table if mask.all() else replace(table, frame=table.frame.filter(mask))


def bind_partitions(
    dataset: PreparedDataset, schema: Schema, partitions: Ints, train: Table
) -> dict[int, tuple[Batch, Ints]]:
    """Return each non-empty partition's batch, and the indices of its rows in `dataset.table`."""
    batches, unfolded = {}, np.minimum(partitions, TRAIN)
    group, weight = dataset.spec.group, dataset.spec.weight
    if schema.window is None:
        for partition in (TRAIN, VALIDATION, TEST):
            if (mask := unfolded == partition).any():
                table = train if partition == TRAIN else filter_rows(dataset.table, mask)
                batch = bind_table(schema, table, targets=True, group=group, weight=weight)
                batches[partition] = batch, np.flatnonzero(mask)[get_source_indices(batch)]
        return batches
    windows = bind_table(schema, dataset.table, targets=True, weight=weight)
    order, offsets = sort_series(schema.window, dataset.table.frame)
    horizon, mean_length = schema.window.horizon, len(order) // (len(offsets) - 1)
    positions = np.argsort(order)[get_source_indices(windows)] + horizon
    target_rows = order[positions]
    # Adjacent windows overlap, so leave a gap after each boundary: up to a whole window, and at
    # least `horizon`, so that no forecast is made from before the last training target.
    gap = horizon + min(schema.window.sorted_lags[-1], mean_length // 50)
    is_past_gap = partitions[order[positions - gap]] == partitions[target_rows]
    for partition in (TRAIN, VALIDATION, TEST):
        if len(indices := np.flatnonzero(is_past_gap & (unfolded[target_rows] == partition))):
            batches[partition] = windows.take(indices), target_rows[indices]
    if TRAIN not in batches:
        remedy = "Add rows, or shorten 'window.lags' or 'window.horizon'."
        raise InvalidInput("too_few_rows", f"No training row has a full window. {remedy}")
    return batches


def get_source_indices(batch: Batch) -> Ints:
    return np.arange(len(batch)) if batch.source_indices is None else batch.source_indices


def detect_group_leakage(dataset: PreparedDataset, partitions: Ints) -> list[str]:
    groups, is_held_out = dataset.splitter.groups, np.isin(partitions, (TEST, VALIDATION))
    if not (count := len(np.intersect1d(groups[partitions >= TRAIN], groups[is_held_out]))):
        return []
    return [
        f"Group leakage: 'split' puts {count:,} values of '{dataset.spec.group}' on both sides, so "
        "the metrics are too optimistic for new groups. Remove 'split' to keep them apart."
    ]
