"""One execution attempt of a job: its training loop, progress reports and checkpoints."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from neurode.algorithms.base import EpochMetrics
from neurode.errors import Unavailable
from neurode.jobs import lifecycle
from neurode.state import State, pack_state, unpack_state
from neurode.store import blobs, jobs
from neurode.store.database import Connection, Database
from neurode.store.jobs import JobRecord, Status
from neurode.store.queue import JobQueue

_REPORT_INTERVAL = 0.25
_CHECKPOINT_FORMAT = 2
"""Raise it when a release changes the default splits or networks. A job that another format's
release interrupted starts again, as its checkpoint would not match its new plan."""
_MAX_CHECKPOINT_OVERHEAD = 0.03  # as a fraction of the elapsed time
_FULL_HISTORY_STEPS = 1000


class LeaseLostError(Exception):
    """The job was cancelled, or requeued for another attempt."""


class EpochRunner(Protocol):
    @property
    def is_finished(self) -> bool: ...
    def run_epoch(self) -> EpochMetrics: ...


@runtime_checkable
class Resumable(Protocol):
    """A runner without these methods restarts after an interruption."""

    def get_state(self) -> State: ...
    def restore_state(self, state: State) -> None: ...


@dataclass
class Attempt:
    database: Database
    queue: JobQueue
    job: JobRecord
    stopping: threading.Event
    checkpoint_interval: float
    _step: int = 0
    _unsaved_history: dict[int, dict[str, Any]] = field(default_factory=dict)
    _progress: dict[str, Any] = field(default_factory=dict)

    @contextmanager
    def open_transaction(self) -> Iterator[Connection]:
        """Open a transaction, or raise `LeaseLostError` if the fencing token has changed."""
        with self.database.write() as connection:
            job = jobs.find_job(connection, self.job.id, lock=True)
            if job is None or job.has_ended or job.attempt != self.job.attempt:
                raise LeaseLostError
            self.job = job
            yield connection

    def run_epochs(self, runner: EpochRunner) -> None:
        """Run the epochs that remain after the last checkpoint."""
        resumable = runner if isinstance(runner, Resumable) else None
        if resumable and self.job.checkpoint is not None:
            with self.database.read() as connection:
                checkpoint = unpack_state(blobs.read_blob(connection, self.job.checkpoint))
            if checkpoint.get("format") == _CHECKPOINT_FORMAT:
                resumable.restore_state(checkpoint["steps"])
                self._step, self._progress = checkpoint["step"], checkpoint["progress"]
        start_time, start_fraction = time.monotonic(), self._progress.get("fraction", 0.0)
        next_report = start_time + _REPORT_INTERVAL
        next_checkpoint = start_time + self.checkpoint_interval
        while not runner.is_finished:
            if self.stopping.is_set():
                self._save_progress(resumable)
                with self.open_transaction() as connection:
                    lifecycle.requeue_job(connection, self.queue, self.job)
                raise LeaseLostError
            self._record_epoch(runner.run_epoch(), runner.is_finished)
            if (now := time.monotonic()) < next_report:
                continue
            if (fraction := self._progress["fraction"]) > start_fraction:
                eta = (now - start_time) * (1 - fraction) / (fraction - start_fraction)
                self._progress["eta_seconds"] = round(eta, 1)
            with suppress(Unavailable):  # training continues through a database outage
                self._save_progress(resumable if now >= next_checkpoint else None)
            save_time = time.monotonic()
            next_report = save_time + _REPORT_INTERVAL
            if now >= next_checkpoint:
                min_interval = (save_time - now) / _MAX_CHECKPOINT_OVERHEAD
                next_checkpoint = save_time + max(self.checkpoint_interval, min_interval)

    def end_job(
        self, connection: Connection, status: Status, outcome: dict[str, Any], **values: object
    ) -> None:
        progress = self._progress | {"eta_seconds": None}
        if status == "succeeded":
            progress = {"epoch": 0, "epochs": 0} | progress | {"fraction": 1.0, "eta_seconds": 0.0}
        jobs.write_history(connection, self.job.id, self._unsaved_history)
        values |= {"progress": progress, "outcome": self.job.outcome | outcome}
        lifecycle.end_job(connection, self.queue, self.job, status, **values)

    def _record_epoch(self, epoch: EpochMetrics, is_last: bool) -> None:
        self._step += 1
        point = {
            "epoch": epoch.epoch,
            "train_loss": _to_finite_or_none(epoch.train_loss),
            "validation_loss": _to_finite_or_none(epoch.validation_loss),
            "phase": epoch.phase,
        }
        # A long history keeps every 10th point, then every 100th, and so on.
        stride = 1 if self._step <= _FULL_HISTORY_STEPS else 10 ** (len(str(self._step)) - 3)
        if is_last or self._step % stride == 0:
            self._unsaved_history[self._step] = point
        fraction = min(float(epoch.completed_fraction), 1.0)
        self._progress |= point | {"epochs": epoch.epochs, "fraction": fraction}

    def _save_progress(self, resumable: Resumable | None) -> None:
        """Also save a checkpoint of `resumable`, if it is given."""
        staged = None
        if resumable is not None:
            state = {"steps": resumable.get_state(), "step": self._step, "progress": self._progress}
            state["format"] = _CHECKPOINT_FORMAT
            staged = blobs.stage_blob(self.database, pack_state(state), self.job.id)
        with self.open_transaction() as connection:
            values: dict[str, object] = {"progress": self._progress}
            if staged is not None:
                blobs.discard_blobs(connection, self.job.checkpoint)
                values |= {"checkpoint": staged.commit(connection), "crashes": 0}
            jobs.write_history(connection, self.job.id, self._unsaved_history)
            jobs.update_job(connection, self.job.id, **values)
        self._unsaved_history = {}


def _to_finite_or_none(loss: float | None) -> float | None:
    return float(loss) if loss is not None and math.isfinite(loss) else None
