"""Target leakage that no one feature shows in full: columns that are filled in after the outcome.

Some tables truly are separable, so a set of features that separates the classes is reported only
with further evidence: names, or other features that show the outcome to be noisy.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurode.analysis.background import equal_or_nan
from neurode.analysis.columns import compute_scales, sample_indices
from neurode.arrays import F64, Bools
from neurode.data.batch import Batch
from neurode.data.schema import Schema
from neurode.training.column_names import CREDIT_OUTCOME, POST_OUTCOME, matches_name
from neurode.training.data_diagnostics import describe_leakage
from neurode.training.separation import SeparationSearch
from neurode.training.spec import quote_names

_MIN_AMOUNTS = 10
_MIN_CLASS_ROWS, _MAX_CLASS_ROWS = 30, 700
_MAX_FEATURES, _MAX_EXCLUSIVE_NOTES = 200, 5
_MIN_EXCLUSIVE_SHARE, _MIN_EXCLUSIVE_ROWS, _MAX_EXCLUSIVE_RATIO = 0.2, 20, 0.02
# Overlaps, as `SeparationSearch` defines them: 0 is perfect separation, and 1 is none.
_MAX_OVERLAP, _MAX_NAMED_OVERLAP = 0.1, 0.3
_MIN_NOISY_OVERLAP = 0.25
_CHANCE_KS_FACTOR, _MIN_KS = 2.0, 0.1
"""The KS statistic exceeds this multiple of its scale by chance once in about 1,000 tests."""
_MIN_CORRELATION, _MIN_POOLED_CORRELATION = 0.5, 0.25


def detect_joint_leakage(schema: Schema, batch: Batch, reported: list[str]) -> list[str]:
    """`reported` are the features that another note already names."""
    label = _find_outcome_class(schema)
    is_plain = schema.inputs == schema.features and 2 <= len(schema.features) <= _MAX_FEATURES
    if label is None or batch.targets is None or not is_plain:
        return []
    is_positive, rng = batch.targets[:, 0] == schema.classes.index(label), np.random.default_rng(0)
    by_class = [np.flatnonzero(is_positive), np.flatnonzero(~is_positive)]
    if min(map(len, by_class)) < _MIN_CLASS_ROWS:
        return []
    rows = np.concatenate([r[sample_indices(len(r), _MAX_CLASS_ROWS, rng)] for r in by_class])
    sample = _Sample(schema, batch.features[rows], is_positive[rows], label)
    features = [i for i, name in enumerate(schema.feature_names) if name not in reported]
    exclusive = {i: finding for i in features if (finding := sample.describe_exclusive_values(i))}
    findings = list(exclusive.values())[:_MAX_EXCLUSIVE_NOTES]
    notes = [describe_leakage(finding) for finding in findings]
    return notes + sample.detect_separating_set([i for i in features if i not in exclusive])


def _find_outcome_class(schema: Schema) -> str | None:
    """The positive class, or of more than two, the first with a name such as `Charged Off`."""
    named = (label for label in schema.classes if matches_name(CREDIT_OUTCOME, label))
    return schema.positive or next(named, None)


@dataclass(frozen=True)
class _Sample:
    """Rows of the class `label`, and as many others, so that a rare class is well represented."""

    schema: Schema
    values: F64
    is_positive: Bools
    label: str

    def describe_exclusive_values(self, index: int) -> str | None:
        """Describe a feature that is constant or missing except in one class, as recoveries are."""
        feature, values = self.schema.features[index], self.values[:, index]
        min_class_rows = min(self.is_positive.sum(), (~self.is_positive).sum())
        others = [label for label in self.schema.classes if label != self.label]
        other = f"'{others[0]}'" if len(others) == 1 else f"not '{self.label}'"
        for is_inside, label in ((self.is_positive, f"'{self.label}'"), (~self.is_positive, other)):
            distinct, counts = np.unique(values[~is_inside], return_counts=True)
            usual = distinct[counts.argmax()]
            is_unusual = ~equal_or_nan(values, usual)
            inside, outside = is_unusual[is_inside].mean(), is_unusual[~is_inside].mean()
            if (
                inside * min_class_rows < _MIN_EXCLUSIVE_ROWS
                or outside > _MAX_EXCLUSIVE_RATIO * inside
            ):
                continue
            # A flag may simply exclude the class, as one of a set of indicator columns does.
            is_amount = feature.type == "number" and len(np.unique(values)) > _MIN_AMOUNTS
            is_large = inside >= _MIN_EXCLUSIVE_SHARE and (is_amount or self._is_credit_outcome)
            if is_large or np.isnan(usual) or matches_name(POST_OUTCOME, feature.name):
                state = "has a value" if np.isnan(usual) else "differs from its usual value"
                return (
                    f"'{feature.name}' {state} in {inside:.0%} of the rows where "
                    f"'{self.schema.targets[0]}' is {label}, and in almost no other"
                )
        return None

    def detect_separating_set(self, features: list[int]) -> list[str]:
        names, measure_overlap = self.schema.feature_names, self._search.measure_overlap
        named = [i for i in features if matches_name(POST_OUTCOME, names[i])]
        max_overlap = _MAX_NAMED_OVERLAP if named else _MAX_OVERLAP
        if not (found := self._search.find_smallest_set(features, max_overlap)):
            return []
        overlap = measure_overlap(found)
        if set(found) & set(named):
            # Payments on earlier debts are known in time, but would not explain this much.
            is_leak = overlap <= measure_overlap([i for i in features if i not in named]) / 2
        else:
            others = [i for i in features if i not in found]
            is_leak = overlap <= _MAX_OVERLAP and self._has_noisy_outcome(found, others)
        if not is_leak:
            return []
        verb = "together predict" if len(found) > 1 else "alone predicts"
        degree = "almost perfectly" if overlap <= _MAX_OVERLAP else "unusually well"
        finding = f"{quote_names(names[i] for i in found)} {verb} '{self.schema.targets[0]}'"
        note = describe_leakage(f"{finding} {degree}", len(found))
        suspects = [
            names[i] for i in named if i in found or self._is_informative(measure_overlap([i]))
        ]
        return [f"{note} Judging by names, check {quote_names(suspects)}." if suspects else note]

    def _has_noisy_outcome(self, found: list[int], others: list[int]) -> bool:
        """In a separable table, the `others` predict the class either well too, or not at all."""
        overlap = self._search.measure_overlap(others)
        if not self._is_credit_outcome:
            is_noisy = overlap >= _MIN_NOISY_OVERLAP and self._is_informative(overlap)
            return is_noisy and self._compares_amounts(found)
        return self._is_informative(overlap) or self._compares_amounts(found)

    def _is_informative(self, overlap: float) -> bool:
        scale = np.sqrt(1 / self.is_positive.sum() + 1 / (~self.is_positive).sum())
        return bool(1 - overlap > max(_CHANCE_KS_FACTOR * scale, _MIN_KS))

    def _compares_amounts(self, features: list[int]) -> bool:
        """Whether two numbers rise together, as a loan and its payments do. A boundary alone
        correlates independent numbers within a class, so they must over all rows too."""
        numbers = [i for i in features if self.schema.features[i].type != "category"]
        pooled, *by_class = (
            _correlate_ranks(self.values[rows][:, numbers])
            for rows in (slice(None), self.is_positive, ~self.is_positive)
        )
        is_related = (np.maximum(*by_class) >= _MIN_CORRELATION) & (
            pooled >= _MIN_POOLED_CORRELATION
        )
        return bool(np.triu(is_related, 1).any())

    @cached_property
    def _is_credit_outcome(self) -> bool:
        """No application determines one, so it is never truly separable."""
        names = (*self.schema.targets, *self.schema.classes)
        return any(matches_name(CREDIT_OUTCOME, name) for name in names)

    @cached_property
    def _search(self) -> SeparationSearch:
        return SeparationSearch(self.schema.features, self.values, self.is_positive)


def _correlate_ranks(values: F64) -> F64:
    """Return [columns, columns]: Spearman's correlations, or 0 for a constant column."""
    ranks = np.zeros(values.shape)
    for index, column in enumerate(values.T):
        ranks[:, index] = np.searchsorted(np.sort(column), column)
    scores = (ranks - ranks.mean(axis=0)) / compute_scales(ranks)
    return scores.T @ scores / len(values)
