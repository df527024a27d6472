"""Running a training plan one epoch at a time, and evaluating the resulting model."""

import math
from dataclasses import dataclass, replace

import numpy as np

from neurode.algorithms.base import EpochMetrics, FitResult, Model, Trainer, TrainingData
from neurode.algorithms.mlp.linear_baseline import compute_linear_outputs
from neurode.algorithms.refit import RefitTrainer
from neurode.algorithms.wrappers import create_wrapped_trainer
from neurode.arrays import Floats
from neurode.data.batch import Batch
from neurode.data.binding import invert_differencing
from neurode.data.table import Table
from neurode.data.targets import compute_residuals
from neurode.data.weights import sample_population
from neurode.state import State
from neurode.training.audit import Audit, PredictedRows
from neurode.training.closed_loop import describe_closed_loop, evaluate_closed_loop
from neurode.training.diagnostics import LossCurve, diagnose_training
from neurode.training.metrics import Metrics, evaluate_batch, evaluate_with_outputs, score_batch
from neurode.training.omitted_channels import describe_omitted_channels
from neurode.training.plan import TrainingPlan, make_plan
from neurode.training.spec import TrainSpec
from neurode.training.target_checks import describe_floors

_MAX_SAMPLE_EXAMPLES = 5000
_MAX_SAMPLE_STEPS = 100_000
_MAX_SAMPLE_IMAGES = 200
_BAND_KEYS = {"reliability", "deciles"}
_DETAIL_KEYS = {"confusion_matrix", "classes", "labels", "positive", "groups"} | _BAND_KEYS
_REFERENCE_KEYS = {"rows", "effective_rows", "baseline", "same_as_last_time"}
_PROVENANCE_KEYS = {"task", "measured_on", "steered", "weight", "data", "prepare"}


@dataclass(frozen=True)
class TrainingResult:
    model: Model
    metrics: Metrics
    notes: list[str]
    stop_reason: str
    train: Batch
    """The rows that `model` was fitted to."""
    held_out: Batch | None
    """The rows behind the headline metrics: `train` itself when they are out of fold, and None
    when they were measured on rows that the weights were fitted to."""
    held_out_outputs: Floats | None
    """Their outputs, from weights not fitted to them. None if `Model.evaluate` gives the
    metrics."""
    reference_outputs: Floats | None = None
    """After a refit, the outputs of `model` on a sample of `train`: the reference for drift."""
    audit: Audit | None = None
    """The scored rows, if the spec has audit columns."""


class TrainingRun(Trainer):
    def __init__(self, plan: TrainingPlan, trainer: Trainer | None = None) -> None:
        self.plan = plan
        self._trainer = trainer or create_wrapped_trainer(
            plan.algorithm.create_trainer, plan.data, plan.params
        )
        self._curve = LossCurve()

    @property
    def is_finished(self) -> bool:
        return self._trainer.is_finished

    def run_epoch(self) -> EpochMetrics:
        epoch = self._trainer.run_epoch()
        self._curve.record_epoch(epoch)
        return epoch

    def get_state(self) -> State:
        losses = np.array([self._curve.train, self._curve.monitored])
        return {"trainer": self._trainer.get_state(), "phase": self._curve.phase, "losses": losses}

    def restore_state(self, state: State) -> None:
        self._trainer.restore_state(state["trainer"])
        self._curve = LossCurve(state["phase"], *state["losses"].tolist())

    def get_result(self) -> FitResult:
        return self._trainer.get_result()

    def evaluate_model(self) -> TrainingResult:
        plan, result = self.plan, self.get_result()
        model, data, measured_on = result.model, plan.data, plan.measured_on
        rows = next(rows for rows in (plan.test, data.validation, data.train) if rows is not None)
        outputs = result.out_of_fold
        if measured_on == "out_of_fold" and outputs is not None:
            outputs = model.apply_floors(rows, np.asarray(outputs, np.float64))
            metrics = score_batch(data.schema, rows, outputs)
        else:
            measured_on = "training" if rows is data.train else measured_on
            metrics, outputs = evaluate_with_outputs(model, rows)
        provenance = {"task": plan.task, "measured_on": measured_on, "steered": plan.test is None}
        weight = {"weight": plan.weight} if plan.weight else {}
        metrics, is_held_out = provenance | weight | metrics, measured_on != "training"
        train_metrics = evaluate_batch(model, _sample_rows(data.train)) if is_held_out else metrics
        metrics["training"] = summarize_metrics(train_metrics)
        if "baseline" in metrics and plan.algorithm.reads == "table":
            metrics["linear"] = _score_linear_model(data, rows, measured_on == "out_of_fold")
        audit = None
        if plan.audit.width and outputs is not None and rows.targets is not None:
            schema, labels = model.schema, model.compute_labels(rows, outputs)
            targets = invert_differencing(schema, rows, rows.targets)
            values = invert_differencing(schema, rows, outputs)
            predicted = PredictedRows(plan.audit, values, labels, weights=rows.weights)
            audit = Audit(schema, predicted, predicted, targets)
            metrics["groups"] = audit.compute_group_metrics()
        advice = diagnose_training(plan, result, metrics, self._curve)
        if outputs is not None:
            advice += describe_floors(
                model.schema, invert_differencing(model.schema, rows, outputs)
            )
        if plan.unused_channels.width and outputs is not None and rows.targets is not None:
            residuals = compute_residuals(outputs, rows.targets)
            advice += describe_omitted_channels(plan.unused_channels, residuals)
        if plan.positions is not None and rows is not data.train:
            metrics["closed_loop"] = evaluate_closed_loop(model, rows, plan.positions)
            advice.append(describe_closed_loop(metrics))
        return TrainingResult(
            model=model,
            metrics=metrics | {"data": plan.data_usage} | plan.report | result.report,
            notes=plan.notes + result.notes + advice,
            stop_reason=result.stop_reason,
            train=data.train,
            held_out=rows if is_held_out else None,
            held_out_outputs=outputs if is_held_out else None,
            audit=audit,
        )


class RefittedRun(RefitTrainer[TrainingRun]):
    """A run that is evaluated on the latest rows, then a refit that includes them.

    The first gives the metrics, intervals and advice, and the second the model.
    """

    def __init__(self, plan: TrainingPlan) -> None:
        self._first_run = TrainingRun(plan)
        super().__init__(self._first_run)
        self._best_epoch, self._best_loss = 0, math.inf

    def _create_refit_stage(self) -> TrainingRun:
        first_plan = self._first_run.plan
        assert first_plan.build_refit is not None
        plan = first_plan.build_refit()
        if plan.data.folds is None and first_plan.data.validation is not None:
            # No validation rows remain for early stopping.
            epochs = self._best_epoch or self._first_stage_epochs
            plan = replace(plan, params=plan.params.model_copy(update={"epochs": epochs}))
        return TrainingRun(plan)

    def _annotate_epoch(self, metrics: EpochMetrics) -> EpochMetrics:
        if self._is_refitting:
            return replace(metrics, fraction=(1 + metrics.completed_fraction) / 2, phase="refit")
        if metrics.validation_loss is not None and metrics.validation_loss < self._best_loss:
            self._best_epoch, self._best_loss = metrics.epoch, metrics.validation_loss
        return replace(metrics, fraction=metrics.completed_fraction / 2)

    def get_state(self) -> State:
        return {
            "measured": self._first_run.get_state(),
            "progress": [self._first_stage_epochs, self._best_epoch, self._best_loss],
            "final": self._stage.get_state() if self._is_refitting else None,
        }

    def restore_state(self, state: State) -> None:
        self._first_run.restore_state(state["measured"])
        self._first_stage_epochs, self._best_epoch, self._best_loss = state["progress"]
        if state["final"] is not None:
            self._start_refit()
            self._stage.restore_state(state["final"])

    def evaluate_model(self) -> TrainingResult:
        first, refit = self._first_run.evaluate_model(), self._get_stage()
        if refit.plan.test is not None:
            # Neither run has seen the test rows, so they can score the refitted model.
            trained = replace(refit.evaluate_model(), notes=first.notes)
        else:
            note = (
                "The metrics are of a model that had not learned the last rows. This version was "
                "then trained on every row."
            )
            model, rows = refit.get_result().model, refit.plan.data.train
            trained = replace(first, model=model, train=rows, notes=[*first.notes, note])
            trained = replace(
                trained, reference_outputs=model.compute_outputs(sample_reference_rows(rows))
            )
        return replace(trained, metrics=trained.metrics | {"refitted": True})


def create_run(plan: TrainingPlan) -> TrainingRun | RefittedRun:
    return TrainingRun(plan) if plan.build_refit is None else RefittedRun(plan)


def train_on_table(
    table: Table, spec: TrainSpec, *, test: Table | None = None, parent: Model | None = None
) -> TrainingResult:
    run = create_run(make_plan(table, spec, test=test, parent=parent))
    while not run.is_finished:
        run.run_epoch()
    return run.evaluate_model()


def summarize_metrics(metrics: Metrics) -> Metrics:
    """The scalar metrics, without their breakdowns and provenance."""
    return {key: metrics[key] for key in metrics if key not in _DETAIL_KEYS | _PROVENANCE_KEYS}


def _score_linear_model(data: TrainingData, rows: Batch, is_out_of_fold: bool) -> Metrics | None:
    if (outputs := compute_linear_outputs(data, None if is_out_of_fold else rows)) is None:
        return None
    metrics = summarize_metrics(score_batch(data.schema, rows, outputs))
    return {key: metrics[key] for key in metrics if key not in _REFERENCE_KEYS}


def sample_reference_rows(rows: Batch) -> Batch:
    if rows.weights is None:
        return _sample_rows(rows)
    rng = np.random.default_rng(0)
    return rows.take(sample_population(len(rows), rows.weights, _MAX_SAMPLE_EXAMPLES, rng))


def _sample_rows(rows: Batch) -> Batch:
    max_count = _MAX_SAMPLE_EXAMPLES if rows.images is None else _MAX_SAMPLE_IMAGES
    max_count = min(max_count, 1 + _MAX_SAMPLE_STEPS * len(rows) // len(rows.features))
    if len(rows) <= max_count:
        return rows
    return rows.take(np.sort(np.random.default_rng(0).choice(len(rows), max_count, replace=False)))
