"""A job's state transitions: queued, running and ended."""

from collections.abc import Collection
from typing import Any

from neurode.errors import Conflict, NeurodeError
from neurode.store import jobs, workers
from neurode.store.database import Connection, Database
from neurode.store.jobs import JobRecord, Status
from neurode.store.queue import JobQueue
from neurode.store.tables import get_utc_now

MAX_CRASHES = 5


def claim_job(
    database: Database, job_id: str, attempt: int, worker_id: str, ordered_kinds: Collection[str]
) -> JobRecord | None:
    """Mark the job as running on `worker_id`. Return None if `attempt` is stale.

    One model's jobs of `ordered_kinds` run in the order of submission, as each inherits from the
    last and replaces it. A job that must wait is parked until the one before it ends.
    """
    with database.write() as connection:
        must_wait = jobs.lock_predecessor(connection, job_id, ordered_kinds)
        job = jobs.find_job(connection, job_id, lock=True)
        if job is None or job.has_ended or job.parked or job.attempt != attempt:
            return None
        if job.worker not in (None, worker_id):
            return None
        if must_wait and job.status == "queued":
            jobs.update_job(connection, job_id, parked=True)
            return None
        workers.record_heartbeat(connection, worker_id)
        values = {"worker": worker_id, "started_at": job.started_at or get_utc_now()}
        return jobs.update_job(connection, job_id, status="running", **values)


def requeue_job(connection: Connection, queue: JobQueue, job: JobRecord, **values: object) -> None:
    """Incrementing `attempt`, the fencing token, makes the previous attempt's writes fail."""
    reset = {"status": "queued", "worker": None, "parked": False, "attempt": job.attempt + 1}
    queue.enqueue_job(connection, jobs.update_job(connection, job.id, **reset | values))


def end_job(
    connection: Connection, queue: JobQueue, job: JobRecord, status: Status, **values: object
) -> JobRecord:
    ended_job = jobs.end_job(connection, job, status, **values)
    for trial in jobs.list_children(connection, job.id):
        if trial.has_ended or (locked := jobs.get_job(connection, trial.id, lock=True)).has_ended:
            continue
        jobs.end_job(connection, locked, "cancelled")
    search = job.parent and jobs.find_job(connection, job.parent, lock=True)
    if search and search.parked:
        requeue_job(connection, queue, search, status="running")
    if successor := jobs.lock_parked_successor(connection, job):
        requeue_job(connection, queue, successor)
    return ended_job


def build_failure(error: NeurodeError) -> dict[str, Any]:
    """Return the stored outcome of a job that failed with `error`."""
    cells = [{"row": c.row, "column": c.column, "message": c.message} for c in error.cells]
    return {"error": {"code": error.code, "detail": error.detail, "errors": cells}}


def cancel_job(database: Database, queue: JobQueue, job_id: str) -> JobRecord:
    """The worker stops at its next write, which raises `LeaseLostError`."""
    queue.open()
    with database.write() as connection:
        job = jobs.get_job(connection, job_id, lock=True)
        if job.status == "cancelled":
            return job
        if job.has_ended:
            raise Conflict("job_ended", f"The job has already {job.status}.")
        return end_job(connection, queue, job, "cancelled")


def delete_job(database: Database, job_id: str) -> None:
    with database.write() as connection:
        job = jobs.get_job(connection, job_id, lock=True)
        for related in (job, job.parent and jobs.find_job(connection, job.parent)):
            if related and not related.has_ended:
                raise Conflict("in_use", f"Job {related.id} has not ended. Cancel it first.")
        jobs.delete_job(connection, job)


def release_worker_jobs(
    database: Database, queue: JobQueue, worker_id: str, *, crashed: bool = True
) -> None:
    """Requeue the worker's jobs. Fail any that reaches `MAX_CRASHES` with no new checkpoint."""
    with database.read() as connection:
        held_jobs = jobs.list_for_worker(connection, worker_id)
        heartbeat = workers.read_heartbeats(connection).get(worker_id, workers.STOPPED)
    for held_job in held_jobs:
        queue.open()
        with database.write() as connection:
            job = jobs.find_job(connection, held_job.id, lock=True)
            if job is None or job.worker != worker_id:
                continue
            if job.crashes + crashed < MAX_CRASHES:
                requeue_job(connection, queue, job, crashes=job.crashes + crashed)
                continue
            error = NeurodeError(
                "worker_crashed",
                f"The training process died {MAX_CRASHES} times on this job without making "
                "progress. It most likely ran out of memory: use fewer rows, columns or units.",
            )
            end_job(connection, queue, job, "failed", outcome=job.outcome | build_failure(error))
    if heartbeat != workers.STOPPED:
        with database.write() as connection:
            workers.mark_stopped(connection, worker_id)
