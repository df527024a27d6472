"""Hyperparameter search with Optuna's TPE. It is stateless, so any worker can propose a trial."""

from dataclasses import dataclass
from typing import Any

from pydantic import Field

from neurode.algorithms import registry
from neurode.strict import Strict
from neurode.training.spec import TrainSpec

_DEFAULT_TRIALS = 20
_MAX_TRIALS = 1000
_STARTUP_TRIALS = 6


class Budget(Strict):
    """The limits after which a search starts no more trials. The default is 20 trials."""

    trials: int | None = Field(default=None, ge=1, le=_MAX_TRIALS)
    seconds: float | None = Field(default=None, gt=0, le=7 * 24 * 3600)

    @property
    def max_trials(self) -> int:
        return self.trials or (_MAX_TRIALS if self.seconds else _DEFAULT_TRIALS)


@dataclass(frozen=True)
class CompletedTrial:
    choices: dict[str, Any]
    error: float


def propose_trial(
    spec: TrainSpec, trial_index: int, completed: list[CompletedTrial]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the trial's Optuna choices, for a later `completed`, and the resulting parameters.

    Trial 0 uses the algorithm's defaults. `spec.params` is fixed in every trial.
    """
    if trial_index == 0:
        return {}, spec.params
    import optuna

    search_space = registry.get_algorithm(spec.algorithm).suggest_params
    assert search_space is not None
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    seed = (spec.seed + trial_index) % 2**32
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_STARTUP_TRIALS)
    study = optuna.create_study(sampler=sampler)
    for previous in completed:
        if previous.choices:
            replay = optuna.trial.FixedTrial(previous.choices)
            search_space(replay, bool(spec.monotone))
            frozen_trial = optuna.trial.create_trial(
                params=replay.params, distributions=replay.distributions, value=previous.error
            )
            study.add_trial(frozen_trial)
    trial = study.ask()
    params = search_space(trial, bool(spec.monotone))
    return trial.params, params | spec.params
