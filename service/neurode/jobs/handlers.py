"""The handler of each job kind."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from neurode.jobs import scoring, searching, training, validation
from neurode.jobs.attempt import Attempt
from neurode.store.database import Connection


@dataclass(frozen=True)
class JobHandler[Request]:
    validate: Callable[[Connection, Request], validation.JobInputs]
    """Called by the API, in the transaction that inserts the job."""
    run: Callable[[Attempt, Request], None]
    """Called by a worker, once per attempt."""
    publishes: bool = True


HANDLERS: dict[str, JobHandler[Any]] = {
    "train": JobHandler(validation.validate_train, training.run_train),
    "cross_validate": JobHandler(
        validation.validate_cross_validation, training.run_cross_validation, publishes=False
    ),
    "search": JobHandler(validation.validate_search, searching.run_search),
    "prune": JobHandler(validation.validate_derivation, training.run_prune),
    "rules": JobHandler(validation.validate_derivation, training.run_rules),
    "score": JobHandler(validation.validate_score, scoring.run_score_job, publishes=False),
}
