"""The default ensemble when no rows may be held out.

Networks that run to the end of the schedule overfit a noisy table. So cross-validation (the
"rehearsal" phase) selects the epoch counts and the blend for a refit on every row.
"""

from dataclasses import replace

import numpy as np

from neurode.algorithms.base import EpochMetrics, TrainingData
from neurode.algorithms.mlp.blend import Blend
from neurode.algorithms.mlp.ensemble_trainer import EnsembleTrainer, RefitSettings
from neurode.algorithms.mlp.member_configs import FOLD_COUNT
from neurode.algorithms.mlp.params import MlpParams
from neurode.algorithms.refit import RefitTrainer
from neurode.algorithms.stopping import StoppingParams
from neurode.state import State

_MIN_ROWS = 200
"""With fewer rows, the folds' estimate of the best epoch is too noisy."""


def needs_refit(data: TrainingData, params: MlpParams) -> bool:
    stopping_params = params.model_dump(include=set(StoppingParams.model_fields), exclude_none=True)
    has_held_out_rows = data.folds is not None or bool(data.validation)
    return not (stopping_params or has_held_out_rows) and len(data.train) >= _MIN_ROWS


class EnsembleRefitTrainer(RefitTrainer[EnsembleTrainer]):
    def __init__(self, data: TrainingData, params: MlpParams) -> None:
        folds = np.random.default_rng(data.seed).permutation(len(data.train)) % FOLD_COUNT
        super().__init__(EnsembleTrainer(replace(data, folds=folds), params, budget_fraction=0.5))
        self._data, self._params = data, params
        self._settings: RefitSettings | None = None

    def _create_refit_stage(self) -> EnsembleTrainer:
        self._settings = self._settings or self._stage.select_refit_settings()
        return EnsembleTrainer(self._data, self._params, budget_fraction=0.5, refit=self._settings)

    def _annotate_epoch(self, metrics: EpochMetrics) -> EpochMetrics:
        if self._settings:
            return replace(metrics, epochs=int(self._settings.epochs.max()), phase="final")
        return replace(metrics, epochs=2 * metrics.epochs, validation_loss=None, phase="rehearsal")

    def get_state(self) -> State:
        state = {"rehearsed": self._first_stage_epochs, "lesson": self._settings}
        return state | {"trainer": self._stage.get_state()}

    def restore_state(self, state: State) -> None:
        self._first_stage_epochs = state["rehearsed"]
        if state["lesson"] is not None:
            epochs, (weights, offsets), schedule_epochs = state["lesson"]
            self._settings = RefitSettings(epochs, Blend(weights, offsets), schedule_epochs)
            self._start_refit()
        self._stage.restore_state(state["trainer"])
