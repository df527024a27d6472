"""Threshold refinement: moving each threshold from a bin edge to the best round number."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from neurode.algorithms.neurorule.axes import Axis, compute_weighted_sum
from neurode.algorithms.neurorule.decision_list import DecisionList
from neurode.arrays import F64, Ints
from neurode.kernels.boxes import Bins, compute_row_gains, find_first_matches, match_box

_NOT_MISSING = -2
_CANDIDATE_COUNT = 400
_MAX_RANK_SHIFT = 0.08
"""The largest fraction of the rows that a threshold may move across."""
_BANDWIDTH = 0.06
_DIGIT_PENALTY = 0.7
"""Relative to the penalty of a condition."""


@dataclass(frozen=True)
class Boundary:
    """The lower or upper bound of one rule's interval on an axis."""

    rule_index: int
    is_lower: bool
    cut_index: int
    coverage: float
    """The fraction of all rows that are in the interval."""
    rows: Ints
    """The rows whose prediction depends on this bound alone."""
    gains: F64
    """For each of `rows`, the utility gained if it is at or above the threshold."""


def find_boundaries(
    axis: Axis, index: int, rules: DecisionList, bins: Bins, utility: F64
) -> Iterator[Boundary]:
    """Yield the bounds of all rules on `axis`, which is at `index` in `bins`."""
    rule_coverage = rules.compute_coverage(bins)
    for i, box in enumerate(rules.boxes):
        lower, upper = axis.get_cut_indices(int(box[index]))
        for is_lower, cut in ((True, lower), (False, upper)):
            if cut is None:
                continue
            relaxed = box.copy()
            relaxed[index] = _build_mask(None, upper) if is_lower else _build_mask(lower, None)
            matches = find_first_matches(rule_coverage, i)
            gain = compute_row_gains(utility, rules.labels, matches, i, int(rules.labels[i]))
            rows = np.flatnonzero(match_box(bins, relaxed) & (gain != 0))
            coverage = float(np.mean((box[index] >> bins[index].astype(np.int64)) & 1))
            yield Boundary(i, is_lower, cut, coverage, rows, (gain if is_lower else -gain)[rows])


def concatenate_gains(boundaries: list[Boundary]) -> tuple[Ints, F64]:
    """Return the rows of all `boundaries`, and the gain of each."""
    rows = np.concatenate([boundary.rows for boundary in boundaries])
    return rows, np.concatenate([boundary.gains for boundary in boundaries])


def _build_mask(lower: int | None, upper: int | None) -> int:
    mask = _NOT_MISSING if lower is None else -1 << (lower + 2)
    return mask if upper is None else mask & ((1 << (upper + 2)) - 1)


def refine_thresholds(
    axis: Axis, boundaries: list[Boundary], features: F64, penalty: float, *, is_date: bool
) -> tuple[Axis, dict[int, int]]:
    """Return `axis` with only the selected thresholds as cuts, and each rule's new mask on it.

    Digits are penalised, so adjacent bounds share a threshold unless the data separates them.
    """
    values = compute_weighted_sum(features, axis.columns, axis.weights)
    ordered = np.sort(values[np.isfinite(values)])
    current = axis.cuts[[boundary.cut_index for boundary in boundaries]]
    candidates, digits = _generate_candidates(np.floor(ordered) if is_date else ordered, current)
    # Smooth over ranks rather than values, which suits skewed and discrete columns alike.
    ranks = np.searchsorted(ordered, candidates) / len(ordered)
    midpoints = (np.append(0, ranks) + np.append(ranks, 1)) / 2
    step = np.tanh((midpoints - ranks[:, None]) * len(ordered) ** (1 / 3) / (2 * _BANDWIDTH)) / 2
    cost = _DIGIT_PENALTY * penalty * (1 if is_date else digits)
    groups: list[tuple[list[Boundary], F64]] = []
    for cut in sorted({boundary.cut_index for boundary in boundaries}):
        at_cut = [boundary for boundary in boundaries if boundary.cut_index == cut]
        rows, row_gains = concatenate_gains(at_cut)
        intervals = np.searchsorted(candidates, values[rows], side="right")
        score = step @ np.bincount(intervals, row_gains, len(midpoints))
        shift = np.abs(ranks - np.searchsorted(ordered, axis.cuts[cut]) / len(ordered))
        # The limit by coverage keeps every interval non-empty.
        max_shift = min(_MAX_RANK_SHIFT, *(boundary.coverage / 3 for boundary in at_cut))
        score[shift > shift.min() + max_shift] = -np.inf
        group, group_score = groups[-1] if groups else ([], score)
        separate_score = (group_score - cost).max() + (score - cost).max()
        # The two bounds of one interval must not merge.
        can_merge = group and {b.rule_index for b in group}.isdisjoint(b.rule_index for b in at_cut)
        if can_merge and (group_score + score - cost).max() + penalty >= separate_score:
            groups[-1] = group + at_cut, group_score + score
        else:
            groups.append((at_cut, score))

    thresholds = [candidates[(score - cost).argmax()] for _, score in groups]
    cuts, cut_indices = np.unique(thresholds, return_inverse=True)
    masks = {boundary.rule_index: _NOT_MISSING for boundary in boundaries}
    for (group, _), cut in zip(groups, cut_indices.tolist(), strict=True):
        for boundary in group:
            mask = _build_mask(cut, None) if boundary.is_lower else _build_mask(None, cut)
            masks[boundary.rule_index] &= mask
    return replace(axis, cuts=cuts), masks


def _generate_candidates(ordered: F64, current: F64) -> tuple[F64, F64]:
    """Return round numbers at quantiles of `ordered` and next to each `current` threshold, and
    their numbers of significant digits."""
    neighbors = np.searchsorted(ordered, current)
    indices = np.linspace(0, len(ordered) - 1, _CANDIDATE_COUNT).astype(np.int64)
    knots = np.unique(ordered[np.concatenate([indices, neighbors - 1, neighbors])])
    low, high = knots[:-1], knots[1:]
    half_range = knots[len(knots) * 19 // 20] / 2 - knots[len(knots) // 20] / 2
    # In a wide gap, keep a margin between the threshold and the rows on either side.
    half_gaps = high / 2 - low / 2
    margins = np.clip(half_gaps - 0.05 * half_range, 0, half_gaps / 2)
    low, high = low + margins, high - margins
    numbers, steps = find_round_numbers(low, np.ceil(high) if (knots % 1 == 0).all() else high)
    return numbers, np.maximum(np.log10(max(half_range, 1e-300)) - np.log10(steps), 0)


def find_round_numbers(low: F64, high: F64) -> tuple[F64, F64]:
    """Return the roundest number in each interval (low, high], and the step that divides it."""
    numbers, steps = high.copy(), np.abs(np.spacing(high / 2))
    for i, (start, end) in enumerate(zip(low.tolist(), high.tolist(), strict=True)):
        max_power = min(int(np.log10(max(abs(start), abs(end), 1e-280))), 306) + 1
        for power, unit in ((p, u) for p in range(max_power, max_power - 16, -1) for u in (5, 1)):
            step = unit * 10.0**power
            nearest = round((start / 2 + end / 2) / step)
            # Parse a decimal literal, because 3 * 0.1 != 0.3.
            multiples = [float(f"{count * unit}e{power}") for count in (nearest, nearest + 1)]
            if in_interval := [number for number in multiples if start < number <= end]:
                numbers[i], steps[i] = in_interval[0], step
                break
    return numbers, steps
