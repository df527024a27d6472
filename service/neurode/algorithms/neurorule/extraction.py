"""Decompositional rule extraction from one pruned network, after Lu, Setiono and Liu (1995).

Each hidden unit's activations are clustered into a few levels. Rules from levels to classes are
merged with rules from a unit's inputs to its levels. Only combinations that occur in the data are
enumerated, and every list has a maximum length, so the work is bounded.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from neurode.algorithms.neurorule.axes import encode_bits
from neurode.algorithms.neurorule.networks import BinaryInputNetwork
from neurode.arrays import F32, F64, Bools, Ints
from neurode.kernels.boxes import ANY, MISSING, Bins

Bitset = NDArray[np.uint64]
"""A set of rows, packed along the last axis."""

_MAX_LEVELS = 4
_MIN_CLUSTERING_FIDELITY = 0.98
_MAX_TERMS = 8
_MAX_LITERALS = 5
_MAX_ROWS = 4000
_MAX_CLASSES = 50


@dataclass(frozen=True)
class _Conjunction:
    box: Ints
    coverage: Bitset


def extract_rules(network: BinaryInputNetwork, bins: Bins, priors: F64) -> list[tuple[Ints, int]]:
    """Return candidate rules as (box, label). `priors` [classes] are the class frequencies."""
    bins = bins[:, :: 1 + bins.shape[1] // _MAX_ROWS]
    levels = _cluster_activations(network, network.compute_activations(bins))
    splits = [
        (unit, side)
        for unit, values in enumerate(levels.T)
        for level in np.unique(values)[1:]
        for side in (values >= level, values < level)
    ]
    if not splits:
        return []
    split_coverage = _pack_bits(np.array([side for _, side in splits]))
    all_rows = _pack_bits(np.ones(bins.shape[1], np.bool_))
    literals, bit_indices = _build_literals(network.bits)
    literal_coverage = _pack_bits(encode_bits(literals, bins).T > 0)
    input_weights = network.network.get_layers()[0].weights
    max_terms = max(_MAX_TERMS // math.isqrt(len(priors)), 3)

    @cache
    def extract_input_rules(split: int) -> list[_Conjunction]:
        linked = np.flatnonzero(input_weights[bit_indices, splits[split][0]])
        positives, terms = split_coverage[split], []
        for term in _cover_rows(literal_coverage[linked], positives, all_rows, max_terms):
            box, used = np.full(len(bins), ANY), linked[term]
            np.bitwise_and.at(box, literals[used, 0], literals[used, 1])
            terms.append(_Conjunction(box, np.bitwise_and.reduce(literal_coverage[used])))
        return terms

    rules = []
    for label, positives in _find_predicted_rows(network.compute_probabilities(levels), priors):
        for hidden_rule in _cover_rows(split_coverage, positives, all_rows, max_terms):
            terms = [_Conjunction(np.full(len(bins), ANY), all_rows)]
            for split in hidden_rule:
                terms = _conjoin_terms(terms, extract_input_rules(split), positives, max_terms)
            rules += [(term.box, label) for term in terms]
    return rules


def _cluster_activations(network: BinaryInputNetwork, activations: F32) -> F32:
    """Quantise `activations` to the fewest levels that preserve the predictions of each class."""
    labels = network.compute_probabilities(activations).argmax(axis=1)
    for level_count in range(2, _MAX_LEVELS + 1):
        levels = np.column_stack([_quantize_kmeans(unit, level_count) for unit in activations.T])
        agrees = network.compute_probabilities(levels).argmax(axis=1) == labels
        fidelity = min(agrees[labels == label].mean() for label in np.unique(labels))
        if fidelity >= _MIN_CLUSTERING_FIDELITY:
            break
    return levels


def _quantize_kmeans(values: F32, cluster_count: int) -> F32:
    """Replace each value by its centroid in one-dimensional k-means."""
    edges = np.linspace(values.min(), values.max(), cluster_count + 1)[1:-1]
    for _ in range(5):
        clusters = np.searchsorted(edges, values)
        sizes = np.bincount(clusters)
        centroids = np.bincount(clusters, values) / np.maximum(sizes, 1)
        edges = (centroids[sizes > 0][1:] + centroids[sizes > 0][:-1]) / 2
    return np.asarray(centroids[clusters], np.float32)


def _find_predicted_rows(probabilities: F64, priors: F64) -> list[tuple[int, Bitset]]:
    """Return each class's rows by posterior, then by lift: a rare class may never be the argmax."""
    most_frequent = np.argsort(-priors, kind="stable")[:_MAX_CLASSES].tolist()
    return [
        (label, _pack_bits(labels == label))
        for labels in (probabilities.argmax(axis=1), (probabilities / priors).argmax(axis=1))
        for label in most_frequent
    ]


def _build_literals(bits: Ints) -> tuple[Ints, Ints]:
    """Return each bit and its negation as [literals, 2], and each literal's index in `bits`."""
    # There is no "is not missing" condition, so a missing-value bit has no negation.
    negatable = np.flatnonzero(bits[:, 1] != MISSING)
    negations = bits[negatable]
    negations[:, 1] = ~(negations[:, 1] | MISSING)
    return np.concatenate([bits, negations]), np.append(np.arange(len(bits)), negatable)


def _cover_rows(literals: Bitset, rows: Bitset, all_rows: Bitset, limit: int) -> list[list[int]]:
    """Return up to `limit` conjunctions of `literals` [literals, words] that cover `rows`, by
    sequential covering with FOIL's information gain."""
    terms: list[list[int]] = []
    uncovered = rows
    while len(terms) < limit and len(literals) and _popcount(uncovered) > 0.02 * _popcount(rows):
        term: list[int] = []
        positives, negatives = uncovered, all_rows & ~rows
        while len(term) < _MAX_LITERALS and _popcount(negatives) > 0.02 * _popcount(positives):
            precision = _popcount(positives) / (_popcount(positives) + _popcount(negatives))
            hits, misses = _popcount(literals & positives), _popcount(literals & negatives)
            gain = hits * np.log(np.maximum(hits, 1) / np.maximum(hits + misses, 1) / precision)
            best = int(gain.argmax())
            if gain[best] <= 0:
                break
            term.append(best)
            positives, negatives = positives & literals[best], negatives & literals[best]
        if not term:
            break
        terms.append(term)
        uncovered = uncovered & ~positives
    return terms


def _conjoin_terms(
    terms: list[_Conjunction], others: list[_Conjunction], positives: Bitset, limit: int
) -> list[_Conjunction]:
    """Greedily select up to `limit` pairwise conjunctions that cover the most `positives`."""
    if not others:
        return terms
    pairs = [_Conjunction(a.box & b.box, a.coverage & b.coverage) for a in terms for b in others]
    selected: list[_Conjunction] = []
    while pairs and len(selected) < limit:
        hits = _popcount(np.array([pair.coverage for pair in pairs]) & positives)
        if not hits.any():
            break
        selected.append(pairs.pop(int(hits.argmax())))
        positives = positives & ~selected[-1].coverage
    return selected


def _pack_bits(rows: Bools) -> Bitset:
    padding = [(0, 0)] * (rows.ndim - 1) + [(0, -rows.shape[-1] % 64)]
    return np.ascontiguousarray(np.packbits(np.pad(rows, padding), axis=-1)).view(np.uint64)


def _popcount(rows: Bitset) -> Ints:
    counts: Ints = np.bitwise_count(rows).sum(axis=-1, dtype=np.int64)
    return counts
