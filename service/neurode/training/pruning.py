"""Running a `prune` job's trainers, and measuring the error that pruning adds."""

from dataclasses import replace
from functools import partial
from typing import Any

from neurode.algorithms import registry
from neurode.algorithms.base import EpochMetrics, Model, Trainer, TrainingData
from neurode.algorithms.wrappers import create_wrapped_trainer
from neurode.data.batch import Batch
from neurode.data.schema import Schema
from neurode.data.table import Table
from neurode.state import State
from neurode.strict import Strict
from neurode.training.metrics import Metrics, compute_ratio, evaluate_batch
from neurode.training.plan import TrainingPlan, make_plan
from neurode.training.run import (
    TrainingResult,
    TrainingRun,
    sample_reference_rows,
    summarize_metrics,
)
from neurode.training.spec import TrainSpec

_DEFAULT_VALIDATION_FRACTION = 0.2
_REFERENCE_NOTE = (
    "The source may have learned every row, so the metrics are of a network distilled from an "
    "ensemble that was retrained without the held-out rows. This version was then distilled from "
    "the source itself. To measure that one directly, give a 'test_dataset'."
)


class PruningRun:
    """One stage prunes `source`, and is measured on the plan's held-out rows.

    A student inherits what its teacher knows of those rows. So unless they are `unseen` by an
    ensemble, there are three stages: train a reference ensemble without them, distil that for the
    metrics and intervals, and distil `source` for the model.
    """

    def __init__(
        self,
        table: Table,
        spec: TrainSpec,
        source: Model,
        params: Strict,
        *,
        test: Table | None = None,
        unseen: bool = False,
    ) -> None:
        self._source, self._params = source, params
        self._pruning = registry.get_pruning(spec.algorithm)
        self.plan, self._stage_count = self._make_plan(table, spec, test, unseen)
        self.has_reference = self._stage_count > 1
        self._stages = [self._create_stage([])]
        self._epoch_count = 0

    def _make_plan(
        self, table: Table, spec: TrainSpec, test: Table | None, unseen: bool
    ) -> tuple[TrainingPlan, int]:
        """Also return the number of stages."""
        plan_rows = partial(make_plan, table, test=test, parent=self._source)
        has_test = test is not None or bool(spec.split and spec.split.test != [])
        self._build_full_plan = partial(plan_rows, spec.model_copy(update={"validation": 0}))
        if not self._pruning.needs_distillation(self._source):
            return plan_rows(spec), 1
        if test is not None or unseen:
            return self._build_full_plan() if has_test else plan_rows(spec), 1
        fields: dict[str, Any] = {"refit": False}
        if spec.cold_start_params is not None:
            fields["params"] = spec.cold_start_params
        if spec.validation is None and not (
            has_test or (spec.split and spec.split.validation != [])
        ):
            fields["validation"] = _DEFAULT_VALIDATION_FRACTION
        plan = plan_rows(spec.model_copy(update=fields), is_cold_start=True)
        if plan.test is None and plan.data.validation is None:
            return self._build_full_plan(), 1
        return plan, 3

    def _create_stage(self, finished: list[Trainer]) -> Trainer:
        data = self.plan.data
        if not self.has_reference:
            return self._create_pruner(data)
        if not finished:
            return TrainingRun(self.plan)
        if len(finished) == 1:
            self._reference = finished[0].get_result().model
            return self._create_pruner(replace(data, parent=self._reference))
        self._full_data = self._build_full_plan().data
        return self._create_pruner(self._full_data)

    def _create_pruner(self, data: TrainingData) -> Trainer:
        return create_wrapped_trainer(self._pruning.create_trainer, data, self._params)

    @property
    def is_finished(self) -> bool:
        return len(self._stages) == self._stage_count and self._stages[-1].is_finished

    def run_epoch(self) -> EpochMetrics:
        if self._stages[-1].is_finished and not self.is_finished:
            self._stages.append(self._create_stage(self._stages))
        metrics, index = self._stages[-1].run_epoch(), len(self._stages) - 1
        self._epoch_count += 1
        return replace(
            metrics,
            epoch=self._epoch_count,
            epochs=self._epoch_count + metrics.epochs - metrics.epoch,
            phase="reference" if self.has_reference and not index else metrics.phase,
            fraction=(index + min(metrics.completed_fraction, 1)) / self._stage_count,
        )

    def get_state(self) -> State:
        return {"stages": [each.get_state() for each in self._stages], "epochs": self._epoch_count}

    def restore_state(self, state: State) -> None:
        self._epoch_count = state["epochs"]
        for index, stage_state in enumerate(state["stages"]):
            if index == len(self._stages):
                self._stages.append(self._create_stage(self._stages))
            self._stages[index].restore_state(stage_state)

    def evaluate_model(self) -> TrainingResult:
        if not self.has_reference:
            return self._evaluate_stage(self._stages[0], self._source)
        measured, final = self._evaluate_stage(self._stages[1], self._reference), self._stages[2]
        result = final.get_result()
        model, report = result.model, measured.metrics["pruning"] | result.report["pruning"]
        train = self._project_rows(self._full_data.train, model.schema)
        return replace(
            measured,
            model=model,
            metrics=measured.metrics | {"pruning": report, "refitted": True},
            notes=[*measured.notes, _REFERENCE_NOTE],
            stop_reason=result.stop_reason,
            train=train,
            held_out=self._project_rows(self._get_scored_rows(), model.schema),
            reference_outputs=model.compute_outputs(sample_reference_rows(train)),
        )

    def _evaluate_stage(self, trainer: Trainer, parent: Model) -> TrainingResult:
        plan, schema = self.plan, trainer.get_result().model.schema
        train, validation, test = (
            self._project_rows(rows, schema)
            for rows in (plan.data.train, plan.data.validation, plan.test)
        )
        data = replace(plan.data, schema=schema, train=train, validation=validation)
        trained = TrainingRun(replace(plan, data=data, test=test), trainer).evaluate_model()
        before = evaluate_batch(parent, self._get_scored_rows())
        report = trained.metrics["pruning"] | _compare_errors(before, trained.metrics)
        return replace(trained, metrics=trained.metrics | {"pruning": report})

    def _get_scored_rows(self) -> Batch:
        return self.plan.test or self.plan.data.validation or self.plan.data.train

    def _project_rows(self, rows: Batch | None, schema: Schema) -> Any:
        return rows and self._pruning.project_rows(rows, self.plan.data.schema, schema)


def _compare_errors(before: Metrics, after: Metrics) -> Metrics:
    """`error_ratio` is of the Brier scores, or the mean over the targets of that of the RMSEs."""
    pairs = [(after.get("brier"), before.get("brier"))]
    if "targets" in before:
        pairs = [
            (after["targets"][n]["rmse"], each["rmse"]) for n, each in before["targets"].items()
        ]
    ratios = [new / old for new, old in pairs if old and new is not None]
    error_ratio = compute_ratio(sum(ratios), len(ratios))
    return {"source_metrics": summarize_metrics(before), "error_ratio": error_ratio}
