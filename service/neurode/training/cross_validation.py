"""K-fold cross-validation. Each fold fits its own preprocessing and feature selection."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain

from neurode.algorithms.base import EpochMetrics
from neurode.arrays import Ints
from neurode.data.columns import factorize
from neurode.data.table import LOG_COLUMN, Table
from neurode.errors import InvalidInput
from neurode.state import State
from neurode.training.metrics import Metrics
from neurode.training.plan import build_plan
from neurode.training.preparation import PreparedDataset, prepare_dataset
from neurode.training.run import TrainingRun, summarize_metrics
from neurode.training.spec import MAX_FOLDS, TrainSpec


@dataclass(frozen=True)
class CrossValidationResult:
    metrics: Metrics
    """`folds` lists each fold's metrics, with their `mean` and `spread` (standard deviation)."""
    notes: list[str]


class CrossValidation:
    """Has the epoch and checkpoint interface of a `TrainingRun`."""

    def __init__(self, table: Table, spec: TrainSpec) -> None:
        self._dataset = _leave_logs_out(prepare_dataset(table, spec))
        self._folds = _assign_folds(self._dataset)
        # In a split by time, fold 0 is never scored: no earlier rows exist to train on.
        self._first_fold = int(self._dataset.splitter.is_forward)
        self._fold_count = int(self._folds.max()) + 1 - self._first_fold
        self._fold_metrics: list[Metrics] = []
        self._fold_notes: list[list[str]] = []
        self._epoch_count = 0
        self._run: TrainingRun | None = None

    @property
    def is_finished(self) -> bool:
        return len(self._fold_metrics) == self._fold_count

    def run_epoch(self) -> EpochMetrics:
        run, fold_index = self._get_current_run(), len(self._fold_metrics)
        epoch = EpochMetrics(0, 0) if run.is_finished else run.run_epoch()
        self._epoch_count += 1 if epoch.epoch else 0
        fold_progress, remaining_epochs = epoch.completed_fraction, epoch.epochs - epoch.epoch
        if run.is_finished:
            result = run.evaluate_model()
            self._fold_metrics.append(
                {**summarize_metrics(result.metrics), "stop_reason": result.stop_reason}
            )
            self._fold_notes.append(result.notes)
            self._run, fold_progress, remaining_epochs = None, 1.0, 0
        remaining_epochs += epoch.epochs * (self._fold_count - fold_index - 1)
        return replace(
            epoch,
            epoch=self._epoch_count,
            epochs=self._epoch_count + remaining_epochs,
            phase=f"fold {fold_index + 1} of {self._fold_count}",
            fraction=(fold_index + fold_progress) / self._fold_count,
        )

    def get_state(self) -> State:
        return {
            "scores": list(self._fold_metrics),
            "notes": list(self._fold_notes),
            "epochs": self._epoch_count,
            "run": None if self._run is None else self._run.get_state(),
        }

    def restore_state(self, state: State) -> None:
        self._fold_metrics, self._fold_notes = list(state["scores"]), list(state["notes"])
        self._epoch_count, self._run = state["epochs"], None
        if state["run"] is not None:
            self._get_current_run().restore_state(state["run"])

    def evaluate_model(self) -> CrossValidationResult:
        metrics = {
            "task": self._dataset.task,
            "measured_on": "test",
            "steered": False,
            "rows": sum(metrics["rows"] for metrics in self._fold_metrics),
            "mean": _aggregate_metrics(self._fold_metrics, statistics.mean),
            "spread": _aggregate_metrics(self._fold_metrics, statistics.stdev),
            "folds": self._fold_metrics,
            **self._dataset.report,
        }
        if (weight := self._dataset.spec.weight) is not None:
            metrics["weight"] = weight
        return CrossValidationResult(metrics, _select_majority_notes(self._fold_notes))

    def _get_current_run(self) -> TrainingRun:
        if self._run is None:
            fold, folds = self._first_fold + len(self._fold_metrics), self._folds
            train_mask = (folds < fold if self._first_fold else folds != fold) & (folds >= 0)
            self._run = TrainingRun(build_plan(self._dataset, train_mask, folds == fold))
        return self._run


def _leave_logs_out(dataset: PreparedDataset) -> PreparedDataset:
    """For a list of datasets: score every one, in as many folds as they allow."""
    spec, splitter = dataset.spec, dataset.splitter
    if spec.group != LOG_COLUMN or spec.split is not None:
        return dataset
    fold_count = min(spec.folds, dataset.table.frame[LOG_COLUMN].n_unique())
    spec = spec.model_copy(update={"folds": fold_count})
    return replace(dataset, spec=spec, splitter=replace(splitter, is_blocked=True))


def _assign_folds(dataset: PreparedDataset) -> Ints:
    """Return each row's fold, or -1 for the rows in `split.test`, which are not used."""
    spec, splitter, split = dataset.spec, dataset.splitter, dataset.spec.split
    if split and split.column and split.defines_folds:
        folds = factorize(dataset.table.frame[split.column])
        if not 2 <= (count := folds.max() + 1) <= MAX_FOLDS:
            message = f"'{split.column}' must define from 2 to {MAX_FOLDS} folds, got {count:,}."
            raise InvalidInput("invalid_split", message)
        return folds
    if split and split.validation != []:
        message = "Each fold has its own validation rows. Remove 'split.validation'."
        raise InvalidInput("invalid_split", message)
    mask = ~dataset.match_split_values(split.test if split else [])
    fold_count, group_count = spec.folds + splitter.is_forward, splitter.count_groups(mask)
    if group_count < fold_count:
        raise InvalidInput(
            "too_few_rows",
            f"{spec.folds} folds need {fold_count} separate rows, sequences or groups, and there "
            f"are {group_count}. Lower 'folds', or add more.",
        )
    return splitter.assign_folds(mask, fold_count)


def _aggregate_metrics(folds: list[Metrics], aggregate: Callable[[list[float]], float]) -> Metrics:
    aggregated: Metrics = {}
    for key in dict.fromkeys(chain(*folds)):
        values = [fold[key] for fold in folds if fold.get(key) is not None]
        if values and all(isinstance(value, dict) for value in values):
            aggregated[key] = _aggregate_metrics(values, aggregate)
        elif all(type(value) in (int, float) for value in values):
            aggregated[key] = float(aggregate(values)) if len(values) > 1 else None
    return aggregated


def _select_majority_notes(fold_notes: list[list[str]]) -> list[str]:
    """Return the first instance of each note that most folds produced, ignoring its numbers."""
    by_text: dict[str, list[str]] = {}
    for note in chain(*fold_notes):
        by_text.setdefault("".join(filter(str.isalpha, note)), []).append(note)
    return [notes[0] for notes in by_text.values() if 2 * len(notes) > len(fold_notes)]
