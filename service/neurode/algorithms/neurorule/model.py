"""The model that predicts with a rule set."""

import math

import numpy as np

from neurode.algorithms.base import Model, Prediction, PredictOptions
from neurode.algorithms.neurorule.axes import compute_weighted_sum
from neurode.algorithms.rule_set import Condition, Linear, Membership, RuleSet, Threshold
from neurode.algorithms.validation import check_condition
from neurode.arrays import F64, Floats, Ints
from neurode.data.batch import Batch
from neurode.data.schema import Schema
from neurode.kernels.rules import IN_RANGE, IS_MISSING, match_rules
from neurode.state import State


class RuleMatcher:
    """A rule set compiled to the kernel's arrays."""

    def __init__(self, schema: Schema, rule_set: RuleSet) -> None:
        self.labels = np.array([schema.classes.index(name) for name in rule_set.labels])
        index = {feature.name: i for i, feature in enumerate(schema.inputs)}
        self._sums: list[tuple[list[int], list[float]]] = []
        columns, tests = [], []
        membership: list[bool] = []
        for condition in rule_set.conditions:
            if isinstance(condition, Linear):
                terms = [index[name] for name in condition.weights], [*condition.weights.values()]
                if terms not in self._sums:
                    self._sums.append(terms)
                columns.append(len(index) + self._sums.index(terms))
            else:
                columns.append(index[condition.column])
            if isinstance(condition, Membership):
                tests.append(len(membership) + 1)
                names = [None, *schema.inputs[columns[-1]].categories]
                membership += [(n in condition.value) == (condition.op == "in") for n in names]
            else:
                tests.append(IS_MISSING if condition.op == "missing" else IN_RANGE)
        self._kernel_args = (
            np.cumsum([0, *(len(rule.conditions) for rule in rule_set.rules)]),
            np.array(columns, np.int64),
            np.array(tests, np.int64),
            np.array([*map(_get_interval, rule_set.conditions)], np.float64).reshape(-1, 2),
            np.array(membership, np.bool_),
        )

    def match_rows(self, features: F64) -> Ints:
        """Return the index of each row's first matching rule, or the rule count for the default."""
        if self._sums:
            sums = (compute_weighted_sum(features, *terms) for terms in self._sums)
            features = np.column_stack([features, *sums])
        return match_rules(np.require(features, np.float64, ["C", "W"]), *self._kernel_args)


def _get_interval(condition: Condition) -> tuple[float, float]:
    """Return the closed interval of the values that satisfy a comparison."""
    if not isinstance(condition, Threshold | Linear):
        return 0.0, 0.0
    value = condition.value
    bound = float(np.datetime64(value, "D").astype(np.int64) if isinstance(value, str) else value)
    return {
        "<": (-math.inf, math.nextafter(bound, -math.inf)),
        "<=": (-math.inf, bound),
        ">": (math.nextafter(bound, math.inf), math.inf),
        ">=": (bound, math.inf),
    }[condition.op]


class RuleModel(Model):
    algorithm = "neurorule"

    def __init__(self, schema: Schema, rule_set: RuleSet) -> None:
        self.schema, self.rule_set = schema, rule_set
        self._matcher = RuleMatcher(schema, rule_set)
        rows = [*(rule.probabilities for rule in rule_set.rules), rule_set.default_probabilities]
        self._probabilities = np.array([[row[name] for name in schema.classes] for row in rows])

    @classmethod
    def load(cls, schema: Schema, state: State) -> RuleModel:
        return cls(schema, RuleSet.model_validate(state["rule_set"]))

    def get_state(self) -> State:
        return {"rule_set": self.rule_set.model_dump()}

    def validate_state(self) -> None:
        categorical = {feature.name for feature in self.schema.inputs if feature.type == "category"}
        for condition in self.rule_set.conditions:
            if isinstance(condition, Membership):
                check_condition(condition.column in categorical, "rules")

    def get_rule_set(self) -> RuleSet:
        return self.rule_set

    def export_weights(self) -> State:
        return self.get_state() | {"probabilities": self._probabilities}

    def compute_outputs(self, rows: Batch) -> F64:
        return self._probabilities[self._matcher.match_rows(rows.features)]

    def compute_labels(self, rows: Batch, outputs: Floats) -> Ints:
        return self._matcher.labels[self._matcher.match_rows(rows.features)]

    def predict(
        self, rows: Batch, options: PredictOptions, outputs: Floats | None = None
    ) -> list[Prediction]:
        matches = self._matcher.match_rows(rows.features)
        predictions = self.format_predictions(self._probabilities[matches])
        labels, default_index = self.rule_set.labels, len(self.rule_set.rules)
        for prediction, index in zip(predictions, matches.tolist(), strict=True):
            prediction["label"] = labels[index]
            prediction["rule"] = None if index == default_index else index
        return predictions


def compile_kernels() -> None:
    schema = Schema(features=[], task="classification", classes=[""])
    RuleMatcher(schema, RuleSet(default="", rules=[])).match_rows(np.zeros((1, 1)))
