"""Grouped, stratified and temporal splits."""

import math
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from neurode.arrays import Bools, Ints
from neurode.data.batch import compute_offsets
from neurode.data.columns import factorize

CROSS_FIT_FOLDS = 5
MIN_EXAMPLES_TO_SPLIT = 30
"""With fewer examples, training needs them all, and metrics on a fifth of them are noise."""
_CARDINALITY_SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class Splitter:
    """Each method splits the rows in `mask`, and returns a value for every row of the table."""

    groups: Ints
    """[rows]: a group is never split. In a temporal split, later groups have higher ids."""
    strata: Ints | None
    """[rows]: the classes to stratify by."""
    is_temporal: bool
    seed: int
    splits_sequences: bool = False
    """Whether the groups are steps, because there are too few sequences to keep each whole."""
    is_blocked: bool = False
    """In a temporal split, whether a fold may be scored by weights that learned later rows."""
    blocks: Ints | None = None
    """[rows]: finer temporal groups, for folds that score nothing when the groups are too few."""

    @property
    def is_forward(self) -> bool:
        """Whether rows are scored only by weights that learned earlier rows."""
        return self.is_temporal and not self.is_blocked

    def count_groups(self, mask: Bools) -> int:
        return int(np.count_nonzero(np.bincount(self.groups[mask])))

    def hold_out_groups(self, mask: Bools, fraction: float, min_count: int) -> Bools:
        """Select `fraction` of the groups, rounded down. Each class keeps one for training."""
        groups, strata = self._order_groups(mask, rng_stream=0)
        candidates = groups[1:][strata[1:] == strata[:-1]]
        count = min(max(int(fraction * len(groups) + 1e-9), min_count), len(candidates))
        if self.is_temporal:
            # Count rows, not groups: one day may have many more rows than another.
            totals = np.cumsum(np.bincount(self.groups[mask])[candidates[::-1]])
            count = max(int(np.sum(totals <= fraction * mask.sum() + 1e-9)), min(count, min_count))
            indices = np.arange(len(candidates) - count, len(candidates))
        else:
            indices = ((np.arange(count) + 0.5) * len(candidates) / max(count, 1)).astype(int)
        return np.isin(self.groups, candidates[indices], kind="table") & mask

    def assign_folds(self, mask: Bools, fold_count: int) -> Ints:
        """Return fold indices, and -1 outside `mask`. Temporal folds are consecutive intervals."""
        groups, _ = self._order_groups(mask, rng_stream=1)
        ranks = np.arange(len(groups))
        folds = np.zeros(len(self.groups), np.int64)
        folds[groups] = ranks * fold_count // len(ranks) if self.is_temporal else ranks % fold_count
        return np.where(mask, folds[self.groups], -1)

    def assign_inner_folds(self, mask: Bools) -> Ints:
        """Return the folds of an algorithm that cross-fits, when other rows give the metrics."""
        if self.blocks is None or self.count_groups(mask) >= CROSS_FIT_FOLDS:
            return self.assign_folds(mask, CROSS_FIT_FOLDS)
        return replace(self, groups=self.blocks).assign_folds(mask, CROSS_FIT_FOLDS)

    def _order_groups(self, mask: Bools, rng_stream: int) -> tuple[Ints, Ints]:
        """Return the groups, sorted by stratum and shuffled within each, and their strata."""
        groups = np.flatnonzero(np.bincount(self.groups[mask]))
        if not self.is_temporal:
            groups = np.random.default_rng([self.seed, rng_stream]).permutation(groups)
        if self.is_temporal or self.strata is None:
            return groups, np.zeros(len(groups), np.int64)
        # A group with several classes is stratified by its rarest.
        rarity = np.argsort(np.argsort(-np.bincount(self.strata), kind="stable"))
        strata = np.zeros(len(self.groups), np.int64)
        np.maximum.at(strata, self.groups[mask], rarity[self.strata[mask]])
        groups = groups[np.argsort(strata[groups].astype(np.uint16), kind="stable")]
        return groups, strata[groups]


def renumber_by_time(groups: Ints, order: Ints) -> Ints:
    """Replace each group's id with the position of its last row in `order`."""
    last_positions = np.zeros(len(groups), np.int64)
    np.maximum.at(last_positions, groups[order], np.arange(len(order)))
    return last_positions[groups]


def group_by_progress(sequence_ids: Ints, order: Ints) -> Ints:
    """Return temporal group ids: each row's relative position in its sequence, by `order`."""
    lengths, steps = np.bincount(sequence_ids), np.empty(len(order))
    steps[order[np.argsort(sequence_ids[order], kind="stable")]] = np.arange(1, len(order) + 1)
    progress = (steps - compute_offsets(lengths)[sequence_ids]) / lengths[sequence_ids]
    return np.unique(progress, return_inverse=True)[1]


def group_duplicates(features: pl.DataFrame) -> Ints:
    """Give duplicate rows one group id, since splitting them rewards memorization.

    Rows that are equal because the feature space is small, as in a truth table, are not grouped:
    future rows will equal them too, and holding one out would remove it from training.
    """
    rows, hashes = np.arange(features.height), features.hash_rows()
    distinct_count = hashes.n_unique()
    if distinct_count == features.height:
        return rows
    sample = features.gather_every(1 + features.height // _CARDINALITY_SAMPLE_ROWS)
    log_cardinality = sum(math.log(series.n_unique()) for series in sample)
    if distinct_count < 20 or log_cardinality < math.log(20 * distinct_count):
        return rows
    groups = factorize(hashes)
    is_frequent = np.bincount(groups)[groups] > max(10, features.height / 50)
    return factorize(pl.Series(np.where(is_frequent, features.height + rows, groups)))
