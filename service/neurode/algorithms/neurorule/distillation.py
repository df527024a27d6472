"""Distillation of the pruned networks into a short decision list with round thresholds."""

import math

import numpy as np

from neurode.algorithms.neurorule.axes import Axis, discretize_features
from neurode.algorithms.neurorule.decision_list import DecisionList, DecisionListSearch
from neurode.algorithms.neurorule.extraction import extract_rules
from neurode.algorithms.neurorule.linear_conditions import refit_linear_axis
from neurode.algorithms.neurorule.networks import BinaryInputNetwork, average_probabilities
from neurode.algorithms.neurorule.sampling import TrainingSample
from neurode.algorithms.neurorule.thresholds import Boundary, find_boundaries, refine_thresholds
from neurode.arrays import F64, Bools
from neurode.kernels.boxes import ANY, CATEGORY, SUM

_HARD_LABEL_WEIGHT = 0.5
"""The part of the utility that comes from the labels rather than the networks' soft targets."""
_LINEAR_AXIS_PENALTY = 2.0
"""The fixed cost of using a linear axis, in conditions per column."""
_PROHIBITIVE_COMPLEXITY = 1e6
_SEARCH_ITERATIONS = 30
_MIN_RECALL = 0.1
_UPWEIGHT_FACTOR = 1.15
_MAX_UPWEIGHT_STEPS = 40
_MAX_BACKTRACKS = 3
_MAX_ACCURACY_LOSS = 0.02
"""The accuracy that may be traded for recall of rare classes."""


class RuleDistiller:
    """`axes` holds the axes that survived pruning. `fit_rules` updates their cuts and weights."""

    def __init__(
        self,
        networks: list[BinaryInputNetwork],
        axes: list[Axis],
        sample: TrainingSample,
        max_rules: int,
    ) -> None:
        self._rng, self._max_rules = np.random.default_rng(sample.seed), max_rules
        self._inputs, self._features, self._labels = sample.inputs, sample.features, sample.labels
        bins = discretize_features(axes, sample.features)
        used = np.unique(np.concatenate([network.bits[:, 0] for network in networks]))
        self.axes, self._bins = [axes[index] for index in used], bins[used]
        rules = [
            [*box[used], label]
            for network in networks
            for box, label in extract_rules(network, bins, sample.priors)
        ]
        self._candidates = np.unique(np.array(rules, np.int64).reshape(-1, len(used) + 1), axis=0)

        self._row_weights = sample.class_weights[sample.labels]
        weights, probabilities = sample.class_weights, average_probabilities(networks, bins)
        one_hot = sample.labels[:, None] == np.arange(len(weights))
        self._soft_utility = ((1 - _HARD_LABEL_WEIGHT) * weights * probabilities).T
        hard_utility = (_HARD_LABEL_WEIGHT * weights * one_hot).T
        self._utility: F64 = np.ascontiguousarray(self._soft_utility + hard_utility)

        out_of_fold = np.empty(one_hot.shape)
        for fold, network in enumerate(networks):
            _, rows = sample.get_fold_masks(fold)
            out_of_fold[rows] = average_probabilities([network], bins[:, rows])
        error_count = self._row_weights @ (out_of_fold.argmax(axis=1) != sample.labels)
        self._penalty = _estimate_penalty(error_count, len(sample.labels))
        self._complexities = np.array([_get_complexity(axis) for axis in self.axes], np.float64)
        self._is_predictable = _find_predictable_classes(out_of_fold, one_hot, sample.priors)
        self.upweighted_classes: list[int] = []
        """The classes that got a rule only after their weight was increased."""

    def fit_rules(self) -> DecisionList:
        search = self._create_search()
        defaults = np.argsort(-self._utility.sum(axis=1), kind="stable")[:2].tolist()
        initial_lists = (DecisionList.from_default(label, len(self.axes)) for label in defaults)
        results = [search.optimize_rules(rules, _SEARCH_ITERATIONS) for rules in initial_lists]
        rules = max(results, key=search.compute_score)
        for _ in range(2):
            rules = self._refit_linear_axes(rules, _SEARCH_ITERATIONS)
        rules = self._upweight_rare_classes(self._eliminate_linear_axes(rules))
        rules = self._refit_linear_axes(rules, iterations=0)
        for index, axis in enumerate(self.axes):
            if axis.kind != CATEGORY and (boundaries := self._find_boundaries(index, rules)):
                is_date = self._inputs[axis.columns[0]].type == "date"
                axis, masks = refine_thresholds(
                    axis, boundaries, self._features, self._penalty, is_date=is_date
                )
                rules.boxes[list(masks), index] = list(masks.values())
                self._replace_axis(index, axis)
        unmatched = np.setdiff1d(np.arange(len(rules)), rules.match_rows(self._bins))
        return rules.drop_rules(unmatched)

    def _create_search(self) -> DecisionListSearch:
        data = self.axes, self._bins, self._utility, self._candidates, self._complexities
        return DecisionListSearch(*data, self._penalty, self._max_rules, self._rng)

    def _find_boundaries(self, index: int, rules: DecisionList) -> list[Boundary]:
        return list(find_boundaries(self.axes[index], index, rules, self._bins, self._utility))

    def _replace_axis(self, index: int, axis: Axis) -> None:
        self.axes[index], self._bins[index] = axis, axis.compute_bins(self._features)

    def _refit_linear_axes(self, rules: DecisionList, iterations: int) -> DecisionList:
        """Bins are quantiles, so the rules' bin ranges stay approximately valid after a refit."""
        for index, axis in enumerate(self.axes):
            if axis.kind == SUM and (boundaries := self._find_boundaries(index, rules)):
                self._replace_axis(index, refit_linear_axis(axis, boundaries, self._features))
        return self._create_search().optimize_rules(rules, iterations)

    def _eliminate_linear_axes(self, rules: DecisionList) -> DecisionList:
        """Linear conditions are hard to read, so keep only those that clearly raise the score."""
        is_linear = np.array([axis.kind == SUM for axis in self.axes])
        use_counts = (rules.boxes != ANY).sum(axis=0)
        self._complexities[is_linear & (use_counts == 0)] = _PROHIBITIVE_COMPLEXITY
        penalties = is_linear * _LINEAR_AXIS_PENALTY * self._penalty * self._complexities
        search = self._create_search()

        def compute_score(rules: DecisionList) -> float:
            return search.compute_score(rules) - float(penalties @ (rules.boxes != ANY).any(axis=0))

        order = np.argsort(use_counts, kind="stable").tolist()
        used = [index for index in order if is_linear[index] and use_counts[index]]
        # Linear axes can substitute for one another, so first try to exclude all of them.
        for excluded in [used] * (len(used) > 1) + [[index] for index in used]:
            previous_complexities = self._complexities.copy()
            self._complexities[excluded] = _PROHIBITIVE_COMPLEXITY
            if (rules.boxes[:, excluded] != ANY).any():
                trial = self._create_search().optimize_rules(rules, _SEARCH_ITERATIONS)
                if compute_score(trial) >= compute_score(rules):
                    rules = trial
                else:
                    self._complexities = previous_complexities
        return rules

    def _upweight_rare_classes(self, rules: DecisionList) -> DecisionList:
        """Increase the weight of each predictable class until its recall reaches `_MIN_RECALL`."""
        counts = np.bincount(self._labels, minlength=len(self._utility))
        min_accuracy, backtracks = self._compute_accuracy(rules) - _MAX_ACCURACY_LOSS, 0
        upweighted = np.zeros(len(counts), np.bool_)
        has_capacity = self._is_predictable.sum() <= self._max_rules + 1
        for _ in range(_MAX_UPWEIGHT_STEPS if has_capacity else 0):
            is_correct = rules.predict_labels(self._bins) == self._labels
            true_positives = np.bincount(self._labels, is_correct, len(counts))
            missed = self._is_predictable & (true_positives < _MIN_RECALL * counts)
            totals = self._utility.sum(axis=1)
            missed &= totals * _UPWEIGHT_FACTOR < totals.max()
            if not missed.any() or backtracks == _MAX_BACKTRACKS:
                break
            self._scale_class_weights(missed, _UPWEIGHT_FACTOR)
            trial = self._create_search().optimize_rules(rules, iterations=3)
            if self._compute_accuracy(trial) >= min_accuracy:
                rules, upweighted = trial, upweighted | missed
            else:
                # The new rule is too general. Backtrack, and lower the cost of specialising it.
                self._scale_class_weights(missed, _UPWEIGHT_FACTOR**-2)
                self._penalty, backtracks = self._penalty / 2, backtracks + 1
        self.upweighted_classes = np.intersect1d(np.flatnonzero(upweighted), rules.labels).tolist()
        return rules

    def _scale_class_weights(self, classes: Bools, factor: float) -> None:
        # Scale only the soft targets: heavier hard labels would produce rules for single rows.
        self._utility[classes] += (factor - 1) * self._soft_utility[classes]
        self._soft_utility[classes] *= factor
        self._penalty *= math.sqrt(factor)

    def _compute_accuracy(self, rules: DecisionList) -> float:
        is_correct = rules.predict_labels(self._bins) == self._labels
        return float(np.average(is_correct, weights=self._row_weights))


def _estimate_penalty(error_count: float, row_count: int) -> float:
    """Return the number of rows that a condition must correct. Noise grows with `error_count`."""
    penalty = (0.45 + 0.035 * math.sqrt(error_count)) * min(row_count / 100, 1)
    # In a large table a gain can be significant and still too small to justify a condition.
    return max(penalty, row_count / 4000)


def _find_predictable_classes(probabilities: F64, one_hot: Bools, priors: F64) -> Bools:
    """Return whether each class's own rows get a significantly higher probability (z > 4)."""
    centered = probabilities - probabilities.mean(axis=0)
    standard_error = np.sqrt(np.square(centered).sum(axis=0) * priors)
    return np.asarray((centered * one_hot).sum(axis=0) > 4 * standard_error)


def _get_complexity(axis: Axis) -> float:
    """Return the cost of one condition on `axis`, relative to a simple threshold."""
    # The logarithm corrects for multiple comparisons among the categories.
    return max(math.log(axis.bin_count) / 2, 1.0) if axis.kind == CATEGORY else len(axis.columns)
