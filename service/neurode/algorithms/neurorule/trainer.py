"""NeuroRule's three phases: train one network per fold, prune each, and extract rules from all."""

from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field

from neurode.algorithms.base import EpochMetrics, FitResult, Trainer, TrainingData
from neurode.algorithms.neurorule import networks, sampling
from neurode.algorithms.neurorule.axes import Axis, discretize_features, encode_bits, select_bits
from neurode.algorithms.neurorule.conversion import add_metrics, build_rule_set
from neurode.algorithms.neurorule.decision_list import DecisionList
from neurode.algorithms.neurorule.distillation import RuleDistiller
from neurode.algorithms.neurorule.linear_conditions import find_linear_axes
from neurode.algorithms.neurorule.model import RuleModel
from neurode.algorithms.neurorule.sampling import FOLD_COUNT
from neurode.algorithms.pruning.sparse import SparseNetwork
from neurode.arrays import Ints
from neurode.data.batch import Batch
from neurode.errors import InvalidInput
from neurode.state import State
from neurode.strict import Strict

_PHASES = ("train",) * (1 + FOLD_COUNT) + ("prune",) * FOLD_COUNT + ("extract",)
_CUMULATIVE_COST = np.cumsum([3] + [1] * FOLD_COUNT + [2] * FOLD_COUNT + [10])
_MAX_RULES = 200
_MAX_BITS = 400
_MAX_BITS_PER_AXIS = 16
_DEFAULT_HIDDEN_UNITS = 12
_LOW_FIDELITY = 0.9


class NeuroRuleParams(Strict):
    max_rules: int | None = Field(default=None, ge=1, le=_MAX_RULES)
    """The maximum number of rules, excluding the default. By default 12, or two per class up to
    60."""
    linear: bool = True
    """Allow conditions on a weighted sum of up to four columns, where they beat thresholds."""
    hidden: int | None = Field(default=None, ge=1, le=64)
    """Hidden units in each network before pruning. By default 12, or more for many classes."""


class NeuroRuleTrainer(Trainer):
    _step: Annotated[int, "step"]
    _axes: Annotated[list[Axis], "axes"]
    _members: Annotated[list[SparseNetwork], "members"]
    _result: Annotated[State, "result"]

    def __init__(self, data: TrainingData, params: NeuroRuleParams) -> None:
        schema, class_count = data.schema, len(data.schema.classes)
        if schema.task != "classification" or schema.sequence is not None:
            raise InvalidInput(
                "not_a_table_of_classes",
                f"Rules require classification of table rows, got {schema.task}"
                f"{' of sequences' if schema.sequence else ''}. Choose another version.",
            )
        if class_count > _MAX_RULES:
            raise InvalidInput(
                "too_many_classes",
                f"'target' has {class_count:,} classes, and neurorule supports at most "
                f"{_MAX_RULES}. Merge the rare classes, or train an mlp.",
            )
        self._data, self._allow_linear = data, params.linear
        self._max_rules = params.max_rules or min(max(12, 2 * class_count), 60)
        self._hidden_units = params.hidden or min(max(_DEFAULT_HIDDEN_UNITS, 2 * class_count), 32)
        self._sample = sampling.draw_sample(data)
        self._step, self._axes, self._members, self._result = 0, [], [], {}

    @property
    def is_finished(self) -> bool:
        return self._step == len(_PHASES)

    def run_epoch(self) -> EpochMetrics:
        phase, fold, members = _PHASES[self._step], (self._step - 1) % FOLD_COUNT, self._members
        train_loss = validation_loss = None
        if self._step == 0:
            self._axes = self._build_axes()
        elif phase == "extract":
            self._result = self._extract_rules()
        elif not len(self._bits):
            pass  # All columns are constant, so the rule set is only a default.
        elif phase == "train":
            member, train_loss = self._fold_trainer.train_network(fold, self._hidden_units)
            members.append(member)
        else:
            members[fold], validation_loss = self._fold_trainer.prune_network(fold, members[fold])
        fraction = float(_CUMULATIVE_COST[self._step] / _CUMULATIVE_COST[-1])
        self._step += 1
        return EpochMetrics(self._step, len(_PHASES), train_loss, validation_loss, phase, fraction)

    def get_result(self) -> FitResult:
        model = RuleModel.load(self._data.schema, self._result["model"])
        before = FOLD_COUNT * self._hidden_units * (len(self._bits) + len(model.schema.classes))
        report = {
            "rules": len(model.rule_set.rules),
            "conditions": len(model.rule_set.conditions),
            "fidelity": model.rule_set.fidelity,
            "links": {"before": before, "after": sum(each.link_count for each in self._members)},
        }
        if self._data.validation is not None:
            report["steered"] = False  # Pruning validates on folds of the training rows instead.
        return FitResult(model, "rules_extracted", self._build_notes(model), report)

    @cached_property
    def _bits(self) -> Ints:
        bins = discretize_features(self._axes, self._sample.features)
        return select_bits(self._axes, bins, min(_MAX_BITS // len(bins), _MAX_BITS_PER_AXIS))

    @cached_property
    def _fold_trainer(self) -> networks.FoldTrainer:
        x = encode_bits(self._bits, discretize_features(self._axes, self._sample.features))
        return networks.FoldTrainer(x, self._bits[:, 0], self._sample)

    def _build_axes(self) -> list[Axis]:
        sample, columns = self._sample, sampling.select_columns(self._sample)
        axes = [Axis.from_column(sample.features, i, sample.inputs[i]) for i in columns]
        if self._allow_linear:
            axes += find_linear_axes(axes, sample, self._hidden_units)
        return axes

    def _extract_rules(self) -> State:
        data, sample = self._data, self._sample
        ensemble = [
            networks.BinaryInputNetwork(member.network, self._bits[member.input_indices])
            for member in self._members
        ]
        majority_class = int(np.argmax(sample.priors * sample.class_weights))
        rules, axes, upweighted = DecisionList.from_default(majority_class, 0), [], []
        if ensemble:
            distiller = RuleDistiller(ensemble, self._axes, sample, self._max_rules)
            rules = distiller.fit_rules()
            axes, upweighted = distiller.axes, distiller.upweighted_classes

        def predict_teacher_labels(rows: Batch) -> Ints:
            if data.parent is not None:
                return sampling.predict_labels(data.parent, rows)
            if not ensemble:
                return np.full(len(rows), majority_class)
            bins = discretize_features(self._axes, rows.features)
            probabilities = networks.average_probabilities(ensemble, bins)
            return np.argmax(probabilities * sample.class_weights, axis=1)

        rule_set = build_rule_set(rules, axes, data.schema)
        model = RuleModel(data.schema, add_metrics(rule_set, data, predict_teacher_labels))
        return {"model": model.get_state(), "boosted": upweighted}

    def _build_notes(self, model: RuleModel) -> list[str]:
        rule_set = model.rule_set
        notes = [
            f"The most accurate rules would rarely predict '{model.schema.classes[label]}', so its "
            "rows were given more weight. A rule may therefore predict it where it is not the most "
            "probable class: check the rule's probabilities."
            for label in self._result["boosted"]
        ]
        if not rule_set.rules:
            notes.append(
                f"No rule was clearly better than always predicting '{rule_set.default}'. "
                "Add rows, or columns that are related to the target."
            )
        elif rule_set.fidelity is not None and rule_set.fidelity < _LOW_FIDELITY:
            advice = " Raise 'max_rules'." if len(rule_set.rules) == self._max_rules else ""
            notes.append(
                f"The rules agree with the network on only {rule_set.fidelity:.0%} of rows, so "
                f"they are a coarse approximation of it.{advice}"
            )
        return notes
