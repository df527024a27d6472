"""Jobs. This table is the source of truth; the queue only dispatches attempts to workers."""

from bisect import bisect_left
from collections.abc import Callable, Collection
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa

from neurode.errors import NotFound
from neurode.store import blobs, idempotency
from neurode.store.database import Connection, Database, request_purge
from neurode.store.pagination import Page, Paging, Record, read_page
from neurode.store.tables import generate_id, get_utc_now, history, jobs
from neurode.store.versions import Parent

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
_UNFINISHED = jobs.c.status.in_(["queued", "running"])
# Includes a search that is resuming after its trials, whose status is `running`.
_UNCLAIMED = sa.select(jobs.c.serial).where(_UNFINISHED).filter_by(worker=None)
_WAITING = _UNCLAIMED.filter_by(parked=False).limit(1)
_ALL_WAITING = _UNCLAIMED.where(~jobs.c.parked | (jobs.c.status == "queued"))


class JobRecord(Record):
    serial: int
    id: str
    kind: str
    model: str
    request: dict[str, Any]
    dataset: str
    source: Parent | None
    weights: str | None
    resolved: dict[str, Any] | None
    parent: str | None
    status: Status
    attempt: int
    worker: str | None
    parked: bool
    crashes: int
    checkpoint: str | None
    progress: dict[str, Any]
    outcome: dict[str, Any]
    result: str | None
    """The blob that holds a score job's CSV."""
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @property
    def dataset_ids(self) -> list[str]:
        """`dataset` is the first of them."""
        listed = self.request.get("dataset")
        return listed if isinstance(listed, list) else [self.dataset]

    @property
    def has_ended(self) -> bool:
        return self.status not in {"queued", "running"}


def add_job(connection: Connection, **values: object) -> JobRecord:
    initial = {"id": generate_id(), "status": "queued", "attempt": 0, "progress": {}, "outcome": {}}
    row = connection.execute(jobs.insert().returning(jobs), {**values, **initial}).one()
    return JobRecord.model_validate(row)


def find_job(connection: Connection, job: str, *, lock: bool = False) -> JobRecord | None:
    query = jobs.select().filter_by(id=job)
    # A search is always locked before its trials, so that the two cannot deadlock.
    if lock and (search := connection.scalar(sa.select(jobs.c.parent).filter_by(id=job))):
        find_job(connection, search, lock=True)
    row = connection.execute(query.with_for_update(key_share=True) if lock else query).first()
    return None if row is None else JobRecord.model_validate(row)


def get_job(connection: Connection, job: str, *, lock: bool = False) -> JobRecord:
    record = find_job(connection, job, lock=lock)
    if record is None:
        raise NotFound("job_not_found", f"There is no job '{job}'. GET /v1/jobs lists them.")
    return record


def lock_predecessor(connection: Connection, job: str, kinds: Collection[str]) -> bool:
    """If `job` is of `kinds`, lock the last unfinished one before it for its model, and return
    whether there is one. An earlier job is always locked before a later one."""
    if (later := find_job(connection, job)) is None or later.kind not in kinds:
        return False
    is_earlier = jobs.c.model == later.model, jobs.c.serial < later.serial, jobs.c.kind.in_(kinds)
    return _lock_first(connection, jobs.c.serial.desc(), _UNFINISHED, *is_earlier) is not None


def lock_parked_successor(connection: Connection, job: JobRecord) -> JobRecord | None:
    is_later = jobs.c.model == job.model, jobs.c.serial > job.serial
    is_parked = jobs.c.status == "queued", jobs.c.parked
    return _lock_first(connection, jobs.c.serial.asc(), *is_parked, *is_later)


def _lock_first(
    connection: Connection, order: sa.ColumnElement[Any], *conditions: sa.ColumnElement[bool]
) -> JobRecord | None:
    query = jobs.select().where(*conditions).order_by(order).limit(1)
    row = connection.execute(query.with_for_update(key_share=True)).first()
    return None if row is None else JobRecord.model_validate(row)


def has_waiting_jobs(database: Database) -> bool:
    return bool(database.execute_poll_query(_WAITING))


def get_queue_positions(connection: Connection, records: list[JobRecord]) -> dict[str, int]:
    """By id, for those of `records` that are queued. Workers take the lowest serial first."""
    queued = [job for job in records if job.status == "queued"]
    serials = sorted(connection.scalars(_ALL_WAITING)) if queued else []
    return {job.id: bisect_left(serials, job.serial) + 1 for job in queued}


def watch_unfinished(database: Database, job: str) -> Callable[[], bool]:
    """Returns a predicate that is cheap enough to poll many times a second."""
    query = sa.select(jobs.c.serial).filter_by(id=job, finished_at=None)
    return lambda: bool(database.execute_poll_query(query))


def list_jobs(
    connection: Connection, paging: Paging, model: str | None, status: Status | None
) -> Page[JobRecord]:
    filters = {name: value for name, value in [("model", model), ("status", status)] if value}
    query = jobs.select().filter_by(parent=None, **filters)
    return read_page(connection, query, jobs.c.serial, paging, JobRecord)


def _select_jobs(connection: Connection, *conditions: sa.ColumnElement[bool]) -> list[JobRecord]:
    rows = connection.execute(jobs.select().where(*conditions).order_by(jobs.c.serial))
    return [JobRecord.model_validate(row) for row in rows]


def list_unfinished(connection: Connection) -> list[JobRecord]:
    return _select_jobs(connection, _UNFINISHED)


def list_for_worker(connection: Connection, worker: str) -> list[JobRecord]:
    return _select_jobs(connection, _UNFINISHED, jobs.c.worker == worker)


def list_children(connection: Connection, job: str) -> list[JobRecord]:
    return _select_jobs(connection, jobs.c.parent == job)


def count_unfinished(connection: Connection) -> dict[str, int]:
    query = sa.select(jobs.c.status, sa.func.count()).where(_UNFINISHED).group_by(jobs.c.status)
    return {"queued": 0, "running": 0} | dict(connection.execute(query).all())


def update_job(connection: Connection, job: str, **values: object) -> JobRecord:
    update = jobs.update().filter_by(id=job).values(values).returning(jobs)
    return JobRecord.model_validate(connection.execute(update).one())


def end_job(connection: Connection, job: JobRecord, status: Status, **values: object) -> JobRecord:
    blobs.discard_blobs(connection, job.checkpoint, job.weights)
    released = {"worker": None, "parked": False, "checkpoint": None, "weights": None}
    values |= {"status": status, "finished_at": get_utc_now()}
    return update_job(connection, job.id, **released, **values)


def delete_job(connection: Connection, job: JobRecord) -> None:
    blobs.discard_blobs(connection, job.result)
    idempotency.delete_for_resource(connection, job.id)
    request_purge(connection, rewrite=True)
    connection.execute(jobs.delete().where((jobs.c.id == job.id) | (jobs.c.parent == job.id)))


def write_history(connection: Connection, job: str, points: dict[int, dict[str, Any]]) -> None:
    """Replaces the points that an interrupted attempt wrote for these and later steps."""
    if points:
        connection.execute(history.delete().filter_by(job=job).where(history.c.step >= min(points)))
        rows = [{"job": job, "step": step, "point": point} for step, point in points.items()]
        connection.execute(history.insert(), rows)


def read_history(connection: Connection, job: str, paging: Paging) -> Page[dict[str, Any]]:
    """Oldest first."""
    query = history.select().filter_by(job=job).where(history.c.step > (paging.cursor or 0))
    rows = connection.execute(query.order_by(history.c.step).limit(paging.limit + 1)).all()
    items = rows[: paging.limit]
    has_more = len(rows) > len(items)
    return Page(items=[row.point for row in items], next=str(items[-1].step) if has_more else None)
