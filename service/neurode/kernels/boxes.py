"""Rules over binned columns, for fast simplification.

`bins` is [axes, rows], where bin 0 is a missing value. A *box* is a rule's conditions: for each
axis, a bit mask of the bins that it accepts. A range with no upper bound has all its high bits set,
as does a set of excluded categories.
"""

import numpy as np
from numpy.typing import NDArray

from neurode.arrays import F64, Bools, Ints
from neurode.kernels.compile import inline, kernel

Bins = NDArray[np.uint8]

MAX_BINS = 62
ANY = -1
MISSING = 1
OTHER = 2
"""The bit of bin 1, which on a category axis holds the rare and unseen categories."""

NUMBER, CATEGORY, SUM = range(3)

_EXTRA_CATEGORY_COST = 0.5
_EPSILON = 1e-9


@kernel
def match_box(bins: Bins, box: Ints) -> Bools:
    rows = np.ones(bins.shape[1], np.bool_)
    for axis in range(box.size):
        mask = box[axis]
        if mask != ANY:
            for row in range(rows.size):
                rows[row] &= (mask >> bins[axis, row]) & 1 == 1
    return rows


@kernel
def find_first_matches(coverage: Bools, excluded_rule: int) -> Ints:
    """[rows]: the first matching rule in `coverage` [rules, rows], or the number of rules."""
    matches = np.full(coverage.shape[1], coverage.shape[0], np.int64)
    for rule in range(coverage.shape[0] - 1, -1, -1):
        if rule != excluded_rule:
            for row in range(matches.size):
                matches[row] = rule if coverage[rule, row] else matches[row]
    return matches


@kernel
def compute_row_gains(utility: F64, labels: Ints, matches: Ints, position: int, label: int) -> F64:
    """[rows]: the gain on each row that a rule for `label`, inserted at `position`, would match.

    `utility` is [classes, rows], and `labels` ends with the default rule's label.
    """
    gain = np.zeros(matches.size)
    for row in range(matches.size):
        if matches[row] >= position:
            gain[row] = utility[label, row] - utility[labels[matches[row]], row]
    return gain


@kernel
def find_best_positions(
    utility: F64, labels: Ints, matches: Ints, offsets: Ints, rows: Ints, candidate_labels: Ints
) -> tuple[Ints, F64]:
    """Return each candidate rule's best position in the list, and its gain there.

    Candidate c assigns candidate_labels[c] to rows[offsets[c]:offsets[c + 1]].
    """
    count = candidate_labels.size
    positions, totals = np.zeros(count, np.int64), np.full(count, -np.inf)
    current_utility = np.empty(matches.size)
    for row in range(matches.size):
        current_utility[row] = utility[labels[matches[row]], row]
    for candidate, label in enumerate(candidate_labels):
        rule_gains = np.zeros(labels.size)
        for row in rows[offsets[candidate] : offsets[candidate + 1]]:
            rule_gains[matches[row]] += utility[label, row] - current_utility[row]
        total = 0.0
        for position in range(labels.size - 1, -1, -1):
            total += rule_gains[position]
            if total > totals[candidate]:
                positions[candidate], totals[candidate] = position, total
    return positions, totals


@inline
def _count_conditions(mask: int, kind: int, bin_count: int) -> float:
    """The number of conditions needed to express `mask`."""
    if mask == ANY:
        return 0.0
    if mask == MISSING:
        return 1.0
    if kind != CATEGORY:
        return max(1.0, (0.0 if mask & OTHER else 1.0) + (0.0 if mask < 0 else 1.0))
    category_count = 0
    for i in range(2, bin_count):
        category_count += ((mask >> i) & 1) != ((mask >> 1) & 1)
    return 1.0 + _EXTRA_CATEGORY_COST * max(category_count - 1, 0)


@kernel
def compute_penalty(box: Ints, kinds: Ints, bin_counts: Ints, penalties: F64) -> float:
    """`penalties` [axes] is the penalty of one condition on each axis."""
    total = 0.0
    for axis in range(box.size):
        total += penalties[axis] * _count_conditions(box[axis], kinds[axis], bin_counts[axis])
    return total


@inline
def _find_best_range(bin_gains: F64, bin_count: int, penalty: float) -> tuple[int, float]:
    best_mask, best_score = 0, -np.inf
    low, running_gain = 1, 0.0
    for high in range(1, bin_count):
        if high > 1 and running_gain < -penalty:
            low, running_gain = high, -penalty
        running_gain += bin_gains[high]
        is_open = high == bin_count - 1
        score = running_gain if is_open else running_gain - penalty
        if score > best_score and not (is_open and low == 1):
            best_mask = (-1 << low) if is_open else (2 << high) - (1 << low)
            best_score = score
    return best_mask, best_score


@inline
def _find_best_categories(bin_gains: F64, bin_count: int, penalty: float) -> tuple[int, float]:
    category_penalty = _EXTRA_CATEGORY_COST * penalty
    included, excluded = 0, 0
    included_gain = category_penalty - penalty
    excluded_gain = included_gain + bin_gains[1]
    for i in range(2, bin_count):
        if bin_gains[i] > category_penalty:
            included |= 1 << i
            included_gain += bin_gains[i] - category_penalty
        if bin_gains[i] < -category_penalty:
            excluded |= 1 << i
        excluded_gain += max(bin_gains[i], -category_penalty)
    if excluded and (not included or excluded_gain > included_gain + _EPSILON):
        return ~(excluded | MISSING), excluded_gain
    return included, included_gain if included else -np.inf


@inline
def _count_violations(bins: Bins, rows: Ints, mask: int, sign: int, violations: Ints) -> None:
    if mask != ANY:
        for i in range(rows.size):
            violations[i] += sign * (1 - ((mask >> bins[rows[i]]) & 1))


@kernel
def optimize_box(
    bins: Bins, box: Ints, gain: F64, kinds: Ints, bin_counts: Ints, penalties: F64
) -> float:
    """Coordinate ascent on `box`, in place. Returns its gain minus its penalty."""
    rows, count = np.empty(gain.size, np.int64), 0
    for row in range(gain.size):
        rows[count] = row
        count += gain[row] != 0
    rows = rows[:count]
    violations, nearby_rows = np.zeros(count, np.int64), np.empty(count, np.int64)
    for axis in range(box.size):
        _count_violations(bins[axis], rows, box[axis], 1, violations)
    while True:
        # Rows in the box fill the front of `nearby_rows`, and those with one violation the back.
        inside_count, near_miss_start, total = 0, count, 0.0
        for i in range(count):
            if violations[i] == 0:
                nearby_rows[inside_count] = rows[i]
                inside_count += 1
                total += gain[rows[i]]
            elif violations[i] == 1:
                near_miss_start -= 1
                nearby_rows[near_miss_start] = rows[i]
        best_axis, best_mask, best_improvement = -1, 0, _EPSILON
        for axis in range(box.size):
            mask, kind = box[axis], kinds[axis]
            bin_count, penalty = bin_counts[axis], penalties[axis]
            bin_gains, unconstrained_gain = np.zeros(bin_count), total
            for i in range(inside_count):
                bin_gains[bins[axis, nearby_rows[i]]] += gain[nearby_rows[i]]
            if mask != ANY:
                for i in range(near_miss_start, count):
                    row = nearby_rows[i]
                    outside_gain = gain[row] * (1 - ((mask >> bins[axis, row]) & 1))
                    bin_gains[bins[axis, row]] += outside_gain
                    unconstrained_gain += outside_gain
            if kind == CATEGORY:
                new_mask, score = _find_best_categories(bin_gains, bin_count, penalty)
            else:
                new_mask, score = _find_best_range(bin_gains, bin_count, penalty)
            if kind != SUM and bin_gains[0] - penalty > score:
                new_mask, score = MISSING, bin_gains[0] - penalty
            if unconstrained_gain >= score:
                new_mask, score = ANY, unconstrained_gain
            improvement = score - (total - penalty * _count_conditions(mask, kind, bin_count))
            if improvement > best_improvement and new_mask != mask:
                best_axis, best_mask, best_improvement = axis, new_mask, improvement
        if best_axis < 0:
            return total - compute_penalty(box, kinds, bin_counts, penalties)
        _count_violations(bins[best_axis], rows, box[best_axis], -1, violations)
        _count_violations(bins[best_axis], rows, best_mask, 1, violations)
        box[best_axis] = best_mask
