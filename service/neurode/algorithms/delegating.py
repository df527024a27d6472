"""The base of trainers that change another trainer's data and result, but not its epochs."""

from neurode.algorithms.base import EpochMetrics, Trainer
from neurode.state import State


class DelegatingTrainer(Trainer):
    _inner: Trainer

    @property
    def is_finished(self) -> bool:
        return self._inner.is_finished

    def run_epoch(self) -> EpochMetrics:
        return self._inner.run_epoch()

    def get_state(self) -> State:
        return self._inner.get_state()

    def restore_state(self, state: State) -> None:
        self._inner.restore_state(state)
