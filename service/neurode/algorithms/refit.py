"""Refitting: a first stage selects settings on held-out rows, then a second learns every row."""

from abc import abstractmethod
from dataclasses import replace

from neurode.algorithms.base import EpochMetrics, FitResult, Trainer


class RefitTrainer[Stage: Trainer](Trainer):
    """Runs both stages as one sequence of epochs. A subclass defines its checkpoint format."""

    def __init__(self, first_stage: Stage) -> None:
        self._stage = first_stage
        self._is_refitting = False
        self._first_stage_epochs = 0

    @abstractmethod
    def _create_refit_stage(self) -> Stage:
        """Called once, when the first stage has finished."""

    @abstractmethod
    def _annotate_epoch(self, metrics: EpochMetrics) -> EpochMetrics:
        """Set the phase and progress of an epoch of the current stage."""

    @property
    def is_finished(self) -> bool:
        return self._get_stage().is_finished

    def run_epoch(self) -> EpochMetrics:
        metrics = self._annotate_epoch(self._get_stage().run_epoch())
        if not self._is_refitting:
            self._first_stage_epochs = metrics.epoch
            return metrics
        offset = self._first_stage_epochs
        return replace(metrics, epoch=offset + metrics.epoch, epochs=offset + metrics.epochs)

    def get_result(self) -> FitResult:
        return self._get_stage().get_result()

    def _get_stage(self) -> Stage:
        if not self._is_refitting and self._stage.is_finished:
            self._start_refit()
        return self._stage

    def _start_refit(self) -> None:
        self._stage, self._is_refitting = self._create_refit_stage(), True
