"""The initial centroids: k-means++, refined by merging and splitting clusters."""

import math
from functools import cached_property

import numpy as np

from neurode.arrays import F32, Bools
from neurode.kernels.competitive import assign_rows, sample_centroids

_MAX_REFINEMENTS = 8
_SPLIT_CANDIDATES = 3
_POWER_ITERATIONS = 4


class _Cluster:
    def __init__(self, rows: F32) -> None:
        self.rows, self.mean = rows, rows.mean(axis=0, dtype=np.float64)
        self._centred = rows - self.mean.astype(np.float32)
        self._squared_norms = np.vecdot(self._centred, self._centred)
        self.inertia = float(self._squared_norms.sum(dtype=np.float64))

    @cached_property
    def split(self) -> tuple[Bools, float]:
        """The mask of one half of a split along the principal axis, and the decrease in inertia."""
        centred = self._centred
        projections = centred @ centred[self._squared_norms.argmax()]
        for _ in range(_POWER_ITERATIONS):
            projections = centred @ (np.sign(projections) / len(projections) @ centred)
        mask = projections > 0
        total, count = (mask @ centred).astype(np.float64), int(mask.sum())
        pair_count = count * (len(mask) - count)
        return mask, float(total @ total) * len(mask) / pair_count if pair_count else 0.0


def initialise_centroids(sample: F32, unit_count: int, rng: np.random.Generator) -> F32:
    """k-means++ can put two centroids in one cluster and one between two, a local minimum. So two
    clusters are merged and another is split, for as long as that lowers the inertia."""
    seeds = sample_centroids(sample, rng.random((unit_count, 2 + int(math.log(unit_count)))))
    labels = assign_rows(seeds, sample)[:, 0]
    if len(np.unique(labels)) < unit_count:
        return seeds
    clusters = [_Cluster(sample[labels == unit]) for unit in range(unit_count)]
    for _ in range(_MAX_REFINEMENTS if unit_count > 2 else 0):
        pair, merge_cost = _find_cheapest_merge(clusters)
        others = sorted((c for c in clusters if c not in pair), key=lambda c: -c.inertia)
        divided = max(others[:_SPLIT_CANDIDATES], key=lambda cluster: cluster.split[1])
        mask, split_gain = divided.split
        if split_gain <= merge_cost:
            break
        others.remove(divided)
        new_rows = np.vstack([c.rows for c in pair]), divided.rows[mask], divided.rows[~mask]
        clusters = [*others, *map(_Cluster, new_rows)]
    return np.array([cluster.mean for cluster in clusters], np.float32)


def _find_cheapest_merge(clusters: list[_Cluster]) -> tuple[list[_Cluster], float]:
    """Return two clusters, and the increase in inertia from merging them (Ward's criterion)."""
    inverse_sizes = np.array([1 / len(cluster.rows) for cluster in clusters])
    means = np.array([cluster.mean for cluster in clusters]) - clusters[0].mean
    norms = np.vecdot(means, means)
    costs = norms[:, None] + norms - 2 * means @ means.T
    costs /= inverse_sizes[:, None] + inverse_sizes
    np.fill_diagonal(costs, np.inf)
    pair = divmod(int(costs.argmin()), len(clusters))
    return [clusters[index] for index in pair], max(float(costs[pair]), 0.0)
