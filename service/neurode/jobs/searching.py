"""The `search` job. Each trial is a child cross-validation job, so any worker can run it.

While its trials run, the search is parked and holds no worker. The end of a trial requeues it.
"""

import math
from dataclasses import replace
from typing import Any

from neurode.errors import InvalidInput
from neurode.jobs import training
from neurode.jobs.attempt import Attempt
from neurode.jobs.publishing import publish_version
from neurode.jobs.requests import SearchRequest
from neurode.store import jobs, workers
from neurode.store.jobs import JobRecord
from neurode.store.tables import get_utc_now
from neurode.training.metrics import get_primary_error
from neurode.training.search import Budget, CompletedTrial, propose_trial
from neurode.training.spec import TrainSpec

type _Json = dict[str, Any]

_DEFAULT_FOLDS = 3
_LEADERBOARD_METRICS = ("accuracy", "auc", "brier", "log_loss", "rmse", "mae", "r2")


def run_search(attempt: Attempt, request: SearchRequest) -> None:
    spec, notes = training.resolve_spec(attempt, request, None)
    trials = _schedule_trials(attempt, spec, request.budget)
    if trials is None:
        return
    best = min(trials, key=_get_error)
    if best.status != "succeeded":
        cause = trials[0].outcome.get("error") or {"code": "no_trial", "detail": "No trial ended."}
        raise InvalidInput(cause["code"], cause["detail"])
    spec = spec.model_copy(update={"params": _get_proposal(best)["params"]})
    trained = training.train_model(attempt, spec, None)
    if best is trials[0] and (other_count := sum(t.status == "succeeded" for t in trials[1:])):
        notes = [*notes, f"The default parameters beat the {other_count} others that were tried."]
    # Model selection used every row except the test rows.
    has_test = request.test_dataset is not None or bool(spec.split and spec.split.test != [])
    metrics = trained.metrics | ({} if has_test else {"steered": True})
    trained = replace(trained, metrics=metrics, notes=notes + trained.notes)
    publish_version(attempt, spec, trained, None)


def _schedule_trials(attempt: Attempt, spec: TrainSpec, budget: Budget) -> list[JobRecord] | None:
    """Enqueue trials, park the search and return None. Return the trials once all have ended."""
    max_seconds = budget.seconds or math.inf
    while True:
        with attempt.database.read() as connection:
            trials = jobs.list_children(connection, attempt.job.id)
            worker_count = max(workers.count_running(connection), 1)
        ended = [trial for trial in trials if trial.has_ended]
        completed = [CompletedTrial(_get_proposal(t)["choices"], _get_error(t)) for t in ended]
        elapsed = (get_utc_now() - (attempt.job.started_at or get_utc_now())).total_seconds()
        max_trials = budget.max_trials if elapsed < max_seconds or not trials else 0
        indices = range(len(trials), min(len(completed) + worker_count, max_trials))
        # Sampling is slow, so it runs outside the lock, and is repeated if a trial ends meanwhile.
        proposals = [propose_trial(spec, index, completed) for index in indices]
        with attempt.open_transaction() as connection:
            current = jobs.list_children(connection, attempt.job.id)
            if sum(trial.has_ended for trial in current) != len(ended):
                continue
            for choices, params in proposals:
                values = _build_trial(attempt.job, spec, choices, params, max_seconds - elapsed)
                attempt.queue.enqueue_job(connection, jobs.add_job(connection, **values))
            fraction = max(len(completed) / budget.max_trials, elapsed / max_seconds)
            is_finished = not proposals and len(completed) == len(trials)
            jobs.update_job(
                connection,
                attempt.job.id,
                outcome={"leaderboard": _build_leaderboard(trials)},
                progress={"phase": "search", "fraction": min(fraction, 1.0) * 0.9},
                **({} if is_finished else {"parked": True, "worker": None, "crashes": 0}),
            )
            return trials if is_finished else None


def _build_trial(
    search: JobRecord, spec: TrainSpec, choices: _Json, params: _Json, remaining_seconds: float
) -> _Json:
    """Return the trial's row in `jobs`."""
    trial_spec: _Json = {"folds": _DEFAULT_FOLDS}
    trial_spec |= spec.model_dump(mode="json", exclude_unset=True) | {"params": params}
    if choices and remaining_seconds < math.inf:
        fold_seconds = max(remaining_seconds / trial_spec["folds"], 0.01)
        trial_spec["params"] = {"max_seconds": fold_seconds} | params
    fields: _Json = {"kind": "cross_validate", "model": search.model, "dataset": search.dataset}
    request = fields | {"dataset": search.request["dataset"]} | trial_spec
    resolved = {"spec": trial_spec, "notes": [], "choices": choices, "params": params}
    return fields | {"parent": search.id, "request": request, "resolved": resolved}


def _get_proposal(trial: JobRecord) -> _Json:
    assert trial.resolved is not None
    return trial.resolved


def _get_error(trial: JobRecord) -> float:
    succeeded = trial.status == "succeeded"
    return get_primary_error(trial.outcome["metrics"]["mean"]) if succeeded else math.inf


def _build_leaderboard(trials: list[JobRecord]) -> list[_Json]:
    entries = []
    for index, trial in sorted(enumerate(trials), key=lambda entry: _get_error(entry[1])):
        if trial.has_ended:
            means = trial.outcome.get("metrics", {}).get("mean", {})
            entries.append(
                {
                    "trial": index,
                    "job": trial.id,
                    "status": trial.status,
                    "params": _get_proposal(trial)["params"],
                    "error": _get_error(trial) if _get_error(trial) < math.inf else None,
                    "metrics": {n: means[n] for n in _LEADERBOARD_METRICS if n in means},
                }
            )
    return entries
