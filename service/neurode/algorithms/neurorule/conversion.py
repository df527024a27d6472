"""Conversion of a decision list to a `RuleSet`: column names, units and each rule's metrics."""

from collections.abc import Callable, Iterator

import numpy as np

from neurode.algorithms import rule_set
from neurode.algorithms.base import TrainingData
from neurode.algorithms.neurorule.axes import Axis
from neurode.algorithms.neurorule.decision_list import DecisionList
from neurode.algorithms.neurorule.model import RuleMatcher
from neurode.algorithms.rule_set import RuleSet
from neurode.arrays import F64, Ints
from neurode.data.batch import Batch
from neurode.data.schema import Feature, Schema
from neurode.kernels.boxes import ANY, CATEGORY, MISSING, OTHER, SUM

_BOUND_OPERATORS: tuple[rule_set.Comparison, ...] = (">=", "<")
_MAX_FIDELITY_ROWS = 50_000


def build_rule_set(rules: DecisionList, axes: list[Axis], schema: Schema) -> RuleSet:
    converted = []
    for box, label in zip(rules.boxes.tolist(), rules.labels, strict=False):
        conditions = [
            condition
            for axis, mask in zip(axes, box, strict=True)
            if mask != ANY
            for condition in _build_conditions(axis, mask, schema.inputs)
        ]
        converted.append(rule_set.Rule(label=schema.classes[label], conditions=conditions))
    return RuleSet(default=schema.classes[rules.labels[-1]], rules=converted)


def _build_conditions(axis: Axis, mask: int, inputs: list[Feature]) -> Iterator[rule_set.Condition]:
    feature = inputs[axis.columns[0]]
    name = feature.name
    if mask == MISSING:
        yield rule_set.Missing(column=name, op="missing")
    elif axis.kind == CATEGORY:
        negated = bool(mask & OTHER)
        codes = [int(code) for i, code in enumerate(axis.cuts) if (mask >> (i + 2)) & 1 != negated]
        values = [feature.categories[code] for code in codes]
        yield rule_set.Membership(column=name, op="not_in" if negated else "in", value=values)
    else:
        for op, cut in zip(_BOUND_OPERATORS, axis.get_cut_indices(mask), strict=True):
            if cut is None:
                continue
            value = _simplify_number(float(axis.cuts[cut]))
            if axis.kind == SUM:
                terms = zip(axis.columns, axis.weights, strict=True)
                weights = {inputs[i].name: _simplify_number(weight) for i, weight in terms}
                yield rule_set.Linear(weights=weights, op=op, value=value)
            else:
                bound = str(np.datetime64(int(value), "D")) if feature.type == "date" else value
                yield rule_set.Threshold(column=name, op=op, value=bound)


def _simplify_number(number: float) -> rule_set.Number:
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def add_metrics(rules: RuleSet, data: TrainingData, teacher: Callable[[Batch], Ints]) -> RuleSet:
    """Return `rules` with its metrics. Fidelity is agreement with the labels from `teacher`."""
    classes, matcher = data.schema.classes, RuleMatcher(data.schema, rules)
    labels = matcher.labels

    def count_matches(rows: Batch) -> tuple[Ints, F64]:
        """Return the contingency table of matched rule and true class, [rules + 1, classes], in
        rows and in weight."""
        assert rows.targets is not None
        pairs = matcher.match_rows(rows.features) * len(classes) + rows.targets[:, 0].astype(int)
        size, shape = len(labels) * len(classes), (len(labels), -1)
        totals = np.bincount(pairs, rows.weights, size).astype(np.float64)
        return np.bincount(pairs, minlength=size).reshape(shape), totals.reshape(shape)

    rows = data.validation or data.train
    counts, totals = count_matches(rows)
    support, correct = counts.sum(axis=1).tolist(), totals[np.arange(len(labels)), labels]
    sample = rows.take(np.arange(0, len(rows), 1 + len(rows) // _MAX_FIDELITY_ROWS))
    agrees = labels[matcher.match_rows(sample.features)] == teacher(sample)
    # Additive smoothing, by one row of the rule's mean weight, keeps every probability below 1.
    train_counts, train_totals = count_matches(data.train)
    mean_weights = train_totals.sum(axis=1) / np.maximum(train_counts.sum(axis=1), 1)
    pseudo_rows = np.where(mean_weights > 0, mean_weights, 1)[:, None] / len(classes)
    probabilities = [
        dict(zip(classes, (smoothed / smoothed.sum()).tolist(), strict=True))
        for smoothed in train_totals + pseudo_rows
    ]
    measured = []
    for i, rule in enumerate(rules.rules):
        precision = float(correct[i] / totals[i].sum()) if support[i] else None
        metrics = {"probabilities": probabilities[i], "support": support[i], "precision": precision}
        measured.append(rule.model_copy(update=metrics))
    return RuleSet(
        default=rules.default,
        default_probabilities=probabilities[-1],
        accuracy=min(float(correct.sum() / totals.sum()), 1.0),
        fidelity=float(np.average(agrees, weights=sample.weights)),
        measured_on="training" if rows is data.train else "held_out",
        rules=measured,
    )
