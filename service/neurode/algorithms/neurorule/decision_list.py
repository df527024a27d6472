"""Local search for a short decision list over the extracted candidate rules.

A list's score is the utility of its predictions minus a penalty per rule and per condition. A rule
enters only as a candidate; its conditions are then relaxed, dropped or tightened, on the axes that
survived pruning, while the score increases.
"""

from dataclasses import dataclass

import numpy as np

from neurode.algorithms.neurorule.axes import Axis
from neurode.arrays import F64, Bools, Ints
from neurode.kernels import boxes as kernels
from neurode.kernels.boxes import ANY, Bins, find_first_matches, match_box

_TOP_CANDIDATE_COUNT = 2
_MAX_SWEEPS = 3
_MAX_CANDIDATE_ROWS = 1_500_000
_MAX_COST_PER_ITERATION = 5_000_000
"""In values read rather than seconds, so that the same seed gives the same rules."""
_NO_RULE = -1


@dataclass(frozen=True)
class DecisionList:
    boxes: Ints
    """[rules, axes]"""
    labels: Ints
    """[rules + 1]: the last is the default."""

    @classmethod
    def from_default(cls, label: int, axis_count: int) -> DecisionList:
        return cls(np.zeros((0, axis_count), np.int64), np.array([label]))

    def __len__(self) -> int:
        return len(self.boxes)

    def compute_coverage(self, bins: Bins) -> Bools:
        """Return whether each rule covers each row, [rules, rows]."""
        rows = [match_box(bins, box) for box in self.boxes]
        return np.array(rows, np.bool_).reshape(len(self), bins.shape[1])

    def match_rows(self, bins: Bins) -> Ints:
        """Return the index of the first rule that covers each row, or `len(self)`."""
        return find_first_matches(self.compute_coverage(bins), _NO_RULE)

    def predict_labels(self, bins: Bins) -> Ints:
        return self.labels[self.match_rows(bins)]

    def drop_rules(self, indices: int | Ints) -> DecisionList:
        return DecisionList(np.delete(self.boxes, indices, axis=0), np.delete(self.labels, indices))

    def insert_rule(self, index: int, box: Ints, label: int) -> DecisionList:
        boxes = np.insert(self.boxes, index, box, axis=0)
        return DecisionList(boxes, np.insert(self.labels, index, label))


class DecisionListSearch:
    """`utility` [classes, rows] is the reward for predicting each class for each row. A candidate
    is a box followed by its label. A rule costs `penalty`, and a condition costs that times the
    `complexities` [axes] of its axis."""

    def __init__(
        self,
        axes: list[Axis],
        bins: Bins,
        utility: F64,
        candidates: Ints,
        complexities: F64,
        penalty: float,
        max_rules: int,
        rng: np.random.Generator,
    ) -> None:
        self._bins, self._utility, self._rng = bins, utility, rng
        self._rule_penalty, self._max_rules, self._cost = penalty, max_rules, 0
        kinds = np.array([axis.kind for axis in axes], np.int64)
        bin_counts = np.array([axis.bin_count for axis in axes], np.int64)
        self._penalty_args = kinds, bin_counts, penalty * complexities
        candidates = rng.permutation(candidates)
        covered_rows, capacity = [], _MAX_CANDIDATE_ROWS
        for candidate in candidates:
            covered_rows.append(np.flatnonzero(match_box(bins, candidate[:-1])))
            capacity -= len(covered_rows[-1])
            if capacity < 0:
                break
        self._boxes = np.ascontiguousarray(candidates[: len(covered_rows), :-1])
        self._labels = candidates[: len(covered_rows), -1].copy()
        self._penalties = np.array(self._compute_penalties(self._boxes))
        self._offsets = np.cumsum([0, *map(len, covered_rows)])
        self._covered_rows = np.concatenate([np.zeros(0, np.int64), *covered_rows])

    def _compute_penalties(self, boxes: Ints) -> list[float]:
        return [kernels.compute_penalty(box, *self._penalty_args) for box in boxes]

    def compute_score(self, rules: DecisionList) -> float:
        labels = rules.predict_labels(self._bins)
        penalties = (each + self._rule_penalty for each in self._compute_penalties(rules.boxes))
        return float(self._utility[labels, np.arange(len(labels))].sum() - sum(penalties))

    def optimize_rules(self, rules: DecisionList, iterations: int) -> DecisionList:
        """Repeatedly drop random rules and regrow the list, keeping results that score no lower."""
        rules = self._grow_list(self._refine_rules(rules))
        best_score, self._cost = self.compute_score(rules), 0
        for _ in range(iterations):
            if self._cost > iterations * _MAX_COST_PER_ITERATION:
                break
            count = min(len(rules), int(self._rng.integers(1, 4)))
            trial = self._grow_list(rules.drop_rules(self._rng.permutation(len(rules))[:count]))
            if (score := self.compute_score(trial)) >= best_score:
                rules, best_score = trial, score
        return rules

    def _grow_list(self, rules: DecisionList) -> DecisionList:
        for _ in range(2):
            while len(rules) < self._max_rules and (extended := self._add_rule(rules)) is not None:
                rules = extended
            rules = self._refine_rules(rules)
        return rules

    def _add_rule(self, rules: DecisionList) -> DecisionList | None:
        """Insert the best of the top and a few random candidates; None if none improves."""
        matches = rules.match_rows(self._bins)
        best_indices, total_gains = kernels.find_best_positions(
            self._utility, rules.labels, matches, self._offsets, self._covered_rows, self._labels
        )
        ranked = np.argsort(self._penalties - total_gains, kind="stable")
        top, others = np.split(ranked, [_TOP_CANDIDATE_COUNT])
        others = self._rng.permutation(others)[: min(2 + len(self._utility), 30)]
        extended, best_score = None, self._rule_penalty
        for i, candidate in enumerate([*top, *others]):
            box, label = self._boxes[candidate].copy(), int(self._labels[candidate])
            index = int(self._rng.integers(len(rules) + 1) if i % 2 else best_indices[candidate])
            score = self._optimize_box(box, label, index, rules, matches)
            if score > best_score and (box != ANY).any():
                extended, best_score = rules.insert_rule(index, box, label), score
        return extended

    def _optimize_box(
        self, box: Ints, label: int, index: int, rules: DecisionList, matches: Ints
    ) -> float:
        """Optimise `box` in place as the rule at `index`. Return its gain minus its penalty."""
        self._cost += (len(self._bins) + len(rules)) * len(matches)
        row_gains = kernels.compute_row_gains(self._utility, rules.labels, matches, index, label)
        return kernels.optimize_box(self._bins, box, row_gains, *self._penalty_args)

    def _refine_rules(self, rules: DecisionList) -> DecisionList:
        """Optimise each rule at its index, and drop those whose gain is below the penalty."""
        rules = DecisionList(rules.boxes.copy(), rules.labels.copy())
        coverage = rules.compute_coverage(self._bins)
        for _ in range(_MAX_SWEEPS):
            previous_boxes = rules.boxes.copy()
            for index in reversed(range(len(rules))):
                box, label = rules.boxes[index], int(rules.labels[index])
                matches = find_first_matches(coverage, index)
                if self._optimize_box(box, label, index, rules, matches) <= self._rule_penalty:
                    rules, coverage = rules.drop_rules(index), np.delete(coverage, index, axis=0)
                elif (box == ANY).all():
                    rules = DecisionList(rules.boxes[:index], rules.labels[: index + 1])
                    coverage = coverage[:index]
                else:
                    coverage[index] = match_box(self._bins, box)
            if np.array_equal(previous_boxes, rules.boxes):
                break
        return rules
