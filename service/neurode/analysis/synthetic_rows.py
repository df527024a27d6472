"""Synthetic rows that stand in for the training rows, which a version must not store.

Each takes its columns in turn from the members of a group of similar training rows. Only the
values' ranks are kept: the values themselves come from each column's quantiles.
"""

from collections import Counter

import numpy as np

from neurode.algorithms.base import Model
from neurode.analysis.anchors import Embedding
from neurode.analysis.columns import compute_outputs, compute_scales
from neurode.arrays import F64, Ints
from neurode.data.batch import Batch
from neurode.data.schema import Schema

_MIN_GROUP_ROWS = 5
# Distances between rows are in standard deviations of their inputs, weighted by importance.
_MISSING_DISTANCE, _OUTPUT_WEIGHT = 2.0, 0.5
_POWER_ITERATIONS = 2
_DRAW_COUNT = 4
_SWAP_ROUNDS = 40


def synthesize_rows(
    model: Model, sample: F64, importance: F64, count: int, rng: np.random.Generator
) -> F64:
    """Return [count, inputs]. `sample` is shuffled training rows, and `importance` is [features].

    Of a few draws, this is the one whose mean output is nearest to that of the training rows.
    """
    schema = model.schema
    # At most one quantile for two rows, or the training values could be solved for.
    level_count = min(count, max(len(sample) // 2, 1))
    quantiles = _compute_quantile_grid(schema, sample, level_count)
    outputs = compute_outputs(model, sample)
    scales = np.ones(1) if schema.classes else compute_scales(outputs)
    order = _sort_by_similarity(_embed_rows(schema, sample, importance, outputs))
    rare_rows = {row for row, n in Counter(map(bytes, sample)).items() if n < _MIN_GROUP_ROWS}

    def draw_rows() -> F64:
        values = np.take_along_axis(sample, order[_draw_donors(sample.shape, count, rng)], axis=0)
        ranks = np.lexsort((rng.random(values.shape), values), axis=0).argsort(axis=0)
        rows = np.take_along_axis(quantiles, ranks * level_count // count, axis=0).copy()
        _scramble_matches(rows, rare_rows, rng)
        return rows

    def compute_error(rows: F64) -> float:
        errors = (compute_outputs(model, rows).mean(axis=0) - outputs.mean(axis=0)) / scales
        return float(np.abs(errors).sum())

    return min((draw_rows() for _ in range(_DRAW_COUNT)), key=compute_error)


def _embed_rows(schema: Schema, sample: F64, importance: F64, outputs: F64) -> F64:
    scores = dict(zip(schema.feature_names, importance.tolist(), strict=True))
    embedding, is_missing = Embedding.fit(schema, sample, scores), np.isnan(sample)
    gaps = (is_missing * (_MISSING_DISTANCE * embedding.weights))[:, is_missing.any(axis=0)]
    scaled = (outputs - outputs.mean(axis=0)) / compute_scales(outputs) / np.sqrt(outputs.shape[1])
    return np.hstack([embedding.transform(Batch(sample)), gaps, _OUTPUT_WEIGHT * scaled])


def _compute_group_starts(row_count: int) -> Ints:
    """Return [groups + 1]: the groups' bounds. A table under `_MIN_GROUP_ROWS` is one group."""
    group_count = max(row_count // _MIN_GROUP_ROWS, 1)
    return np.arange(group_count + 1) * row_count // group_count


def _sort_by_similarity(points: F64) -> Ints:
    """Return an order of `points` in which each group is a leaf of a tree. Every node is halved
    along its first principal component."""
    group_starts, order = _compute_group_starts(len(points)), np.arange(len(points))
    bounds, points32 = np.array([0, len(group_starts) - 1]), points.astype(np.float32)
    while len(bounds) < len(group_starts):
        starts, sizes = group_starts[bounds[:-1]], np.diff(group_starts[bounds])
        nodes, centred = np.repeat(np.arange(len(starts)), sizes), points32[order]
        centred -= (np.add.reduceat(centred, starts) / sizes[:, None])[nodes]
        widest = np.add.reduceat(np.square(centred), starts).argmax(axis=1)
        projections = centred[np.arange(len(order)), widest[nodes]]
        for _ in range(_POWER_ITERATIONS):
            directions = np.add.reduceat(centred * projections[:, None], starts)
            directions /= np.abs(directions).max(axis=1, keepdims=True) + 1e-30
            projections = np.einsum("ij,ij->i", centred, directions[nodes])
        order = order[np.lexsort((projections, nodes))]
        bounds = np.union1d(bounds, (bounds[:-1] + bounds[1:]) // 2)
    return order


def _draw_donors(shape: tuple[int, ...], count: int, rng: np.random.Generator) -> Ints:
    """Return [count, inputs]: the index of each value's donor, among sorted rows of this `shape`.

    A row's columns are spread evenly over its group's members, as in a Latin square.
    """
    row_count, input_count = shape
    group_starts = _compute_group_starts(row_count)
    groups = group_starts.searchsorted((np.arange(count) + 0.5) * row_count / count, "right") - 1
    starts, sizes = group_starts[groups], np.diff(group_starts)[groups]
    # A group starts a new square when it has given as many rows as it has members.
    shifts = (np.arange(count) - groups.searchsorted(groups)) % sizes
    squares = rng.random((count, input_count)).argsort(axis=1)[np.arange(count) - shifts]
    return np.asarray(starts[:, None] + (squares + shifts[:, None]) % sizes[:, None])


def _scramble_matches(rows: F64, forbidden: set[bytes], rng: np.random.Generator) -> None:
    """Swap values, in place, between the `rows` that are in `forbidden` and rows ever farther away.

    A mix of near duplicates can equal a training row. A match that outlasts the swaps is in a table
    with so few distinct values that a mix of unrelated rows would match too.
    """
    suspects = np.arange(len(rows))
    for round_number in range(1, _SWAP_ROUNDS + 1):
        matches = np.array([i for i in suspects.tolist() if bytes(rows[i]) in forbidden], np.int64)
        if not len(matches):
            return
        distance = _MIN_GROUP_ROWS * round_number
        partners = (matches + rng.integers(-distance, distance + 1, len(matches))) % len(rows)
        columns = rng.integers(rows.shape[1], size=len(matches))
        for first, second, column in zip(matches, partners, columns, strict=True):
            rows[first, column], rows[second, column] = rows[second, column], rows[first, column]
        suspects = np.union1d(matches, partners)


def _compute_quantile_grid(schema: Schema, sample: F64, count: int) -> F64:
    """Return [count, inputs]: each column's quantiles, with NaN last. Each number is the midpoint
    of two values in `sample`, so that no training value is stored."""
    sorted_sample = np.sort(sample, axis=0)
    positions = (np.arange(count) + 0.5) * len(sample) / count
    nearest = sorted_sample[positions.astype(np.int64)]
    ranks = (positions - 0.5).clip(0, max(len(sample) - 2, 0)).astype(np.int64)
    low, high = sorted_sample[ranks], sorted_sample[np.minimum(ranks + 1, len(sample) - 1)]
    is_category = np.array([column.type == "category" for column in schema.inputs])
    return np.where(is_category | np.isnan(high), nearest, low / 2 + high / 2)
