"""A training process. It runs attempts from the DBOS queue, each in a thread."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from dbos import DBOS, DBOSPortableJSONSerializer
from sqlalchemy.exc import SQLAlchemyError
from tenacity import Retrying, retry_if_exception_type, wait_fixed

from neurode.errors import NeurodeError, Unavailable
from neurode.jobs import lifecycle
from neurode.jobs.attempt import Attempt, LeaseLostError
from neurode.jobs.handlers import HANDLERS
from neurode.jobs.heartbeats import HeartbeatMonitor
from neurode.jobs.memory import scope_memory_reservation
from neurode.jobs.requests import parse_request
from neurode.jobs.warm_up import warm_training_kernels
from neurode.parallel import count_allowed_cores
from neurode.settings import Settings
from neurode.store import jobs, queue, workers
from neurode.store.database import Database
from neurode.store.migration import migrate_database

log = logging.getLogger(__name__)

_MIN_POLL_INTERVAL, _MAX_POLL_INTERVAL = 0.01, 0.1
_DBOS_POLL_INTERVAL = 1.0
_HEARTBEATS_PER_TIMEOUT = 6
_REQUEUE_TIMEOUT = 20
_MAX_CONCURRENT_JOBS = 4
_ORDERED_KINDS = [kind for kind, handler in HANDLERS.items() if handler.publishes]
_retry_while_unavailable = Retrying(retry=retry_if_exception_type(Unavailable), wait=wait_fixed(1))


class Worker:
    def __init__(self, settings: Settings, worker_id: str) -> None:
        self._settings, self._id = settings, worker_id
        self._database = Database(settings.database_url)
        self._queue = queue.JobQueue(self._database)
        self._stopping = threading.Event()
        self._max_jobs = min(count_allowed_cores(), _MAX_CONCURRENT_JOBS)
        self._job_count, self._job_ended = 0, threading.Condition()
        self._has_job_ended = False
        self._crash_retry_lock = threading.Lock()

    def run(self, dead_worker_id: str | None, heartbeat_file: Path | None) -> None:
        """Run until SIGTERM or SIGINT. `dead_worker_id` is the worker that this one replaces."""
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal_number, lambda *_: self._stopping.set())
        migrate_database(self._database)
        self._queue.open()
        self._launch_dbos()
        if dead_worker_id is not None:
            self._recover_dead_worker(dead_worker_id)
        threading.Thread(target=warm_training_kernels, daemon=True).start()
        log.info("Waiting for jobs", extra={"worker": self._id})
        heartbeats = HeartbeatMonitor(self._database, self._settings.worker_timeout)
        while not self._stopping.is_set():
            with suppress(Unavailable, SQLAlchemyError):
                self._send_heartbeat()
                for worker_id in heartbeats.find_dead_workers():
                    self._recover_dead_worker(worker_id)
                _delete_finished_workflows()
                if heartbeat_file is not None:
                    heartbeat_file.touch()
            self._stopping.wait(self._settings.worker_timeout / _HEARTBEATS_PER_TIMEOUT)
        # An attempt requeues itself between epochs. After the timeout, its last checkpoint stands.
        with self._job_ended:
            self._job_ended.wait_for(lambda: not self._job_count, _REQUEUE_TIMEOUT)
        with suppress(Unavailable):
            lifecycle.release_worker_jobs(self._database, self._queue, self._id, crashed=False)

    def _launch_dbos(self) -> None:
        DBOS(
            config={
                "name": queue.APPLICATION,
                "system_database_url": self._database.url.render_as_string(hide_password=False),
                "system_database_engine": self._database.engine,
                "use_listen_notify": False,  # unused, and LISTEN needs a session of its own
                "application_version": queue.APPLICATION_VERSION,
                "executor_id": self._id,
                "serializer": DBOSPortableJSONSerializer(),
                "run_migrations": False,
                "log_level": "WARNING",
            }
        )

        # DBOS would count an ordinary restart as a crash, so `jobs.crashes` counts them instead.
        @DBOS.workflow(name=queue.WORKFLOW, max_recovery_attempts=None)
        def run_workflow(job_id: str, attempt_number: int) -> None:
            DBOS.run_step(None, self._run_attempt, job_id, attempt_number)

        self._send_heartbeat()
        self._queue.register_queue(self._max_jobs, _DBOS_POLL_INTERVAL)
        DBOS.launch()
        threading.Thread(target=self._poll_queue, daemon=True).start()

    def _poll_queue(self) -> None:
        """DBOS polls with a write transaction, so wake it only when a read finds a job. Jobs arrive
        in bursts, so the interval is shortest just after one."""
        interval = _MIN_POLL_INTERVAL
        while not self._stopping.wait(interval):
            interval = min(1.01 * interval, _MAX_POLL_INTERVAL)
            with self._job_ended:
                self._job_ended.wait_for(lambda: self._job_count < self._max_jobs)
                interval = _MIN_POLL_INTERVAL if self._has_job_ended else interval
                self._has_job_ended = False
            with suppress(Unavailable, SQLAlchemyError):
                if jobs.has_waiting_jobs(self._database):
                    DBOS.wake_queue(queue.QUEUE)

    def _send_heartbeat(self) -> None:
        with self._database.write() as connection:
            workers.record_heartbeat(connection, self._id)

    def _recover_dead_worker(self, worker_id: str) -> None:
        lifecycle.release_worker_jobs(self._database, self._queue, worker_id)
        DBOS.recover_workflows([worker_id])  # attempts that it dequeued but had not claimed
        with self._database.write() as connection:
            workers.delete_worker(connection, worker_id)

    def _run_attempt(self, job_id: str, attempt_number: int) -> None:
        with self._count_job(), scope_memory_reservation(), suppress(LeaseLostError):
            _retry_while_unavailable(self._run_isolated, job_id, attempt_number)
        if self._stopping.is_set():
            # Returning would complete the workflow, and an unclaimed attempt would be lost.
            threading.Event().wait()

    @contextmanager
    def _count_job(self) -> Iterator[None]:
        with self._job_ended:
            self._job_count += 1
        try:
            yield
        finally:
            with self._job_ended:
                self._job_count, self._has_job_ended = self._job_count - 1, True
                self._job_ended.notify_all()

    def _run_isolated(self, job_id: str, attempt_number: int) -> None:
        """A crash counts against every job in the process. Retrying those one at a time keeps the
        job that causes it from failing the others."""
        with self._database.read() as connection:
            job = jobs.find_job(connection, job_id)
        with self._crash_retry_lock if job and job.crashes else nullcontext():
            self._run_job(job_id, attempt_number)

    def _run_job(self, job_id: str, attempt_number: int) -> None:
        if self._stopping.is_set():
            return
        job = lifecycle.claim_job(self._database, job_id, attempt_number, self._id, _ORDERED_KINDS)
        if job is None:
            return
        checkpoint_interval = self._settings.checkpoint_seconds
        attempt = Attempt(self._database, self._queue, job, self._stopping, checkpoint_interval)
        log_fields = {"job": job_id, "attempt": attempt_number, "worker": self._id}
        log.info("Running a job", extra=log_fields)
        try:
            HANDLERS[job.kind].run(attempt, parse_request(job.request))
            return
        except LeaseLostError, Unavailable:
            raise
        except NeurodeError as error:
            failure = lifecycle.build_failure(error)
        except MemoryError:
            detail = "The job ran out of memory. Use fewer rows, columns or units."
            failure = lifecycle.build_failure(NeurodeError("out_of_memory", detail))
        except BaseException:  # Polars' PanicException is not an Exception
            log.exception("A job failed", extra=log_fields)
            detail = "The job failed with an internal error. The worker's log has the traceback."
            failure = lifecycle.build_failure(NeurodeError("internal_error", detail))
        with attempt.open_transaction() as connection:
            attempt.end_job(connection, "failed", failure)


def _delete_finished_workflows() -> None:
    workflows = DBOS.list_workflows(
        status=["SUCCESS", "ERROR"], limit=200, load_input=False, load_output=False
    )
    if workflows:
        DBOS.delete_workflows([workflow.workflow_id for workflow in workflows])
