"""Greedy forward feature selection, before training.

Each round selects the term (a column or a pair of columns) whose bins best explain the residual of
the target. This skips duplicate columns, and finds pairwise interactions.
"""

from itertools import combinations

import numpy as np

from neurode.arrays import F64, Ints
from neurode.data.batch import Batch, compute_offsets
from neurode.data.schema import Feature, Schema
from neurode.data.targets import average_present
from neurode.data.weights import sample_population

_MAX_INPUTS_FOR_PAIRS = 48
_MAX_SAMPLE_VALUES = 4_000_000
_MAX_CLASSES = 32
_MAX_ROUNDS = 50


def select_features(
    schema: Schema, batch: Batch, count: int, required: list[str], seed: int
) -> list[str]:
    """Return `count` feature names, `required` first. Lagged targets are kept but not counted."""
    from scipy.sparse import csr_array

    width = len(schema.inputs)
    terms: list[tuple[int, ...]] = [(i,) for i in range(width)]
    if width <= _MAX_INPUTS_FOR_PAIRS:
        terms += combinations(range(width), 2)
    size = min(len(batch), max(1000, min(20_000, _MAX_SAMPLE_VALUES // len(terms))))
    weights = batch.weights
    if weights is not None and batch.targets is not None and schema.classes:
        # Thinning out a whole class would lose rows, and would not change what predicts it.
        labels = batch.targets[:, 0].astype(np.int64)
        weights = weights * np.bincount(labels)[labels] / np.bincount(labels, weights)[labels]
    batch = batch.take(sample_population(len(batch), weights, size, np.random.default_rng(seed)))
    size = len(batch)
    codes, offsets = _bin_terms(schema, batch, terms)
    columns = np.tile(np.arange(size), len(terms))
    membership = csr_array((np.ones(codes.size), (codes.ravel(), columns)))
    bin_sizes = np.maximum(membership.sum(axis=1), 1)[:, None]
    dof = np.diff([*offsets, len(bin_sizes)]) - 1

    names = [{schema.get_source_name(i) for i in term} - set(schema.targets) for term in terms]
    residual, selected = center_targets(schema, batch), list(required)
    for _ in range(3 * _MAX_ROUNDS):
        means = membership @ residual / bin_sizes
        explained = np.add.reduceat((means**2 * bin_sizes).sum(axis=1), offsets)
        # Subtract what these bins would explain by chance, with a margin for multiple comparisons.
        gain = explained - (dof + 2 * np.sqrt(2 * dof)) * np.sum(residual**2) / size
        new_counts = np.array([len(term_names.difference(selected)) for term_names in names])
        is_covered = (new_counts == 0) & (gain > max(gain.max(), 0) / 2)
        if is_covered.any():
            best = int(np.argmax(np.where(is_covered, gain, -np.inf)))
            residual -= means[codes[best]]
            continue
        is_eligible = (new_counts > 0) & (new_counts <= count - len(selected))
        gain_per_feature = np.where(is_eligible, gain / np.maximum(new_counts, 1), -np.inf)
        ranked = np.argsort(-gain_per_feature, kind="stable")
        residual -= means[codes[ranked[0]]]
        for term in ranked[: 1 + count // _MAX_ROUNDS]:
            selected += sorted(names[term].difference(selected))
        if len(selected) >= count:
            break
    by_gain = [name for term in np.argsort(-gain) for name in sorted(names[term])]
    return list(dict.fromkeys(selected + by_gain))[:count]


def _bin_terms(schema: Schema, batch: Batch, terms: list[tuple[int, ...]]) -> tuple[Ints, Ints]:
    """Return [terms, rows] bin indices, unique across terms, and each term's first bin index."""
    columns = list(zip(schema.inputs, batch.features.T, strict=True))
    fine, coarse = (
        [_bin_values(feature, values, int(count)) for feature, values in columns]
        for count in (np.clip(len(batch) // 40, 3, 16), np.clip(len(batch) // 200, 2, 6))
    )
    codes = np.empty((len(terms), len(batch)), np.int64)
    for i, (first, *second) in enumerate(terms):
        joint = coarse[first] * len(batch) + coarse[second[0]] if second else fine[first]
        codes[i] = np.unique(joint, return_inverse=True)[1]
    offsets = compute_offsets(codes.max(axis=1) + 1)[:-1]
    return codes + offsets[:, None], offsets


def _bin_values(feature: Feature, values: F64, bin_count: int) -> Ints:
    """Return bin indices: a bin for each category or quantile range, and one for NaN."""
    non_missing = values[~np.isnan(values)]
    if feature.type != "category" and len(np.unique(non_missing)) > bin_count:
        edges = np.quantile(non_missing, np.arange(1, bin_count) / bin_count, method="lower")
        values = np.where(np.isnan(values), np.nan, np.searchsorted(edges, values))
    return np.unique(values, return_inverse=True)[1]


def center_targets(schema: Schema, batch: Batch) -> F64:
    """Return [rows, columns] with mean 0: a column for each class or each target."""
    assert batch.targets is not None
    if schema.task == "classification":
        frequent_classes = np.argsort(schema.baseline)[-_MAX_CLASSES:]
        targets = (batch.targets == frequent_classes).astype(float)
    else:
        # Ranks are insensitive to scale and to outliers.
        ranks = [np.searchsorted(np.sort(column), column) for column in batch.targets.T]
        ranked = np.column_stack(ranks) / np.maximum((~np.isnan(batch.targets)).sum(axis=0), 1)
        targets = np.where(np.isnan(batch.targets), average_present(ranked, batch.targets), ranked)
    return np.asarray(targets - average_present(targets, targets))
