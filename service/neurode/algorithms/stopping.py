"""The stopping criteria that trainers share."""

import math
import time
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from neurode.algorithms.base import Trainer
from neurode.state import State, Stored
from neurode.strict import Strict

MAX_EPOCHS = 1_000_000


class StoppingParams(Strict):
    """Subclass this for an algorithm's parameters."""

    epochs: int | None = Field(default=None, ge=0, le=MAX_EPOCHS)
    """The maximum number of passes over the rows. By default it depends on the table's size."""
    patience: int | None = Field(default=None, ge=1)
    """Stop after this many epochs without a lower validation error, and keep the best weights. If
    there are no validation rows, it monitors the training error."""
    min_improvement: float | None = Field(default=None, ge=0, lt=1)
    """Stop when the training error falls by less than this fraction per epoch, averaged over ten
    epochs."""
    target_error: float | None = Field(default=None, ge=0)
    """Stop when the training error is this low."""
    min_weight_change: float | None = Field(default=None, ge=0)
    """Stop when no weight moved by more than this in an epoch."""
    max_seconds: float | None = Field(default=None, gt=0)
    """Stop after this many seconds. The same seed may then give different weights."""


def is_untrained_or_exercise(params: dict[str, Any], has_parent: bool) -> bool:
    """A textbook exercise has `initial_weights` and no `shuffle`."""
    is_exercise = params.get("initial_weights") is not None and params.get("shuffle") is False
    return is_exercise or (params.get("epochs") == 0 and not has_parent)


@dataclass
class _Progress(Stored):
    epoch: Annotated[int, "epoch"] = 0
    best_epoch: Annotated[int, "best_epoch"] = 0
    best_loss: Annotated[float, "best_loss"] = math.inf
    seconds: Annotated[float, "seconds"] = 0.0
    recent_train_losses: Annotated[list[float], "recent_train_losses"] = field(default_factory=list)
    stop_reason: Annotated[str | None, "reason"] = None


class EarlyStopping:
    """`epochs` and `patience` are the algorithm's defaults for parameters that were not given."""

    _WINDOW_EPOCHS = 10
    _LOSS_RISE_RATIO = 1.05

    def __init__(self, params: StoppingParams, *, epochs: int, patience: int) -> None:
        self.epochs = epochs if params.epochs is None else params.epochs
        self.progress = _Progress(stop_reason=None if self.epochs else "max_epochs")
        self._params = params
        self._default_patience = patience
        self._last_record_time = time.monotonic()

    def record_epoch(
        self, train_loss: float, validation_loss: float | None, weight_change: float = math.inf
    ) -> bool:
        """Count an epoch and update `progress.stop_reason`. Return whether it is the best."""
        progress, now = self.progress, time.monotonic()
        progress.epoch += 1
        progress.seconds += now - self._last_record_time
        self._last_record_time = now
        progress.recent_train_losses.append(train_loss)
        del progress.recent_train_losses[: -self._WINDOW_EPOCHS - 1]
        monitored_loss = train_loss if validation_loss is None else validation_loss
        is_best = math.isfinite(train_loss) and monitored_loss < progress.best_loss
        if is_best:
            progress.best_loss, progress.best_epoch = monitored_loss, progress.epoch
        progress.stop_reason = self._find_stop_reason(train_loss, validation_loss, weight_change)
        return is_best

    def _find_stop_reason(
        self, train_loss: float, validation_loss: float | None, weight_change: float
    ) -> str | None:
        params, progress = self._params, self.progress
        if not math.isfinite(train_loss + (validation_loss or 0.0)):
            return "diverged"
        if params.target_error is not None and train_loss <= params.target_error:
            return "target_error"
        patience = params.patience or (None if validation_loss is None else self._default_patience)
        if patience is not None and progress.epoch - progress.best_epoch >= patience:
            has_risen = (validation_loss or 0.0) > self._LOSS_RISE_RATIO * progress.best_loss
            return "validation_error_rose" if has_risen else "no_improvement"
        if params.min_improvement is not None and progress.epoch > self._WINDOW_EPOCHS:
            required_ratio = (1 - params.min_improvement) ** self._WINDOW_EPOCHS
            if train_loss >= required_ratio * progress.recent_train_losses[0]:
                return "slow_improvement"
        if params.min_weight_change is not None and weight_change <= params.min_weight_change:
            return "weights_settled"
        if progress.epoch >= self.epochs:
            return "max_epochs"
        if params.max_seconds is not None and progress.seconds >= params.max_seconds:
            return "max_seconds"
        return None

    def get_state(self) -> State:
        return deepcopy(self.progress.get_state())

    def restore_state(self, state: State) -> None:
        self.progress, self._last_record_time = _Progress.load(deepcopy(state)), time.monotonic()


class StoppingTrainer(Trainer):
    """A trainer that finishes when its `_stopper` has a stop reason."""

    _stopper: Annotated[EarlyStopping, "stopper"]

    @property
    def is_finished(self) -> bool:
        return self._stopper.progress.stop_reason is not None

    @property
    def epoch(self) -> int:
        """The number of completed epochs."""
        return self._stopper.progress.epoch

    @property
    def stop_reason(self) -> str:
        assert self._stopper.progress.stop_reason is not None
        return self._stopper.progress.stop_reason
