"""The base trainer of the rules that need no target."""

from typing import Annotated

from neurode.algorithms.classic.layer import LayerModel, LayerParams, LayerTrainer, Weights
from neurode.algorithms.stopping import MAX_EPOCHS, EarlyStopping

MAX_UNITS = 1000


def uses_every_row(params: LayerParams) -> bool:
    """Only `patience` needs validation rows, and cluster sizes should cover the whole table."""
    return params.patience is None


class UnsupervisedTrainer[Params: LayerParams, Model: LayerModel](LayerTrainer[Params, Model]):
    """The learning rate decays, so it publishes the last weights. `patience` selects early stopping
    and the best weights instead."""

    best_weights: Annotated[Weights, "kept"]

    def _initialise_training(self, weights: Weights, default_steps: int) -> None:
        self.weights, self.best_weights = weights, weights.copy()
        epochs = self._get_default_epochs(default_steps)
        self._stopper = EarlyStopping(self.params, epochs=epochs, patience=MAX_EPOCHS)

    def _finish_epoch(self, monitored_loss: float) -> None:
        if self.params.patience is None or monitored_loss <= self._stopper.progress.best_loss:
            self.best_weights = self.weights.copy()
