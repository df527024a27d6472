"""Jobs."""

import asyncio
import time
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Annotated, Any

from fastapi import Body, Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from neurode.api.dependencies import Dependencies
from neurode.api.routing import (
    CSV_RESPONSE,
    Caller,
    IdempotencyKey,
    InjectedDependencies,
    PagingQuery,
    build_json_response,
    build_request_key,
    create_api_router,
)
from neurode.errors import BadCell, Conflict, NeurodeError
from neurode.jobs import lifecycle, submission
from neurode.jobs.requests import JobRequest
from neurode.store import blobs, idempotency, jobs
from neurode.store.jobs import JobRecord, Status
from neurode.store.pagination import Page, Paging, Record

router = create_api_router("/v1/jobs", "jobs")

_KEEP_ALIVE_SECONDS = 15
_FINAL_EVENT_ID = "final"
_EXAMPLE = {"model": "loans", "dataset": "ID", "target": "repaid"}


class Point(Record):
    epoch: int = 0
    train_loss: float | None = None
    validation_loss: float | None = None
    phase: str | None = None


class Progress(Point):
    epochs: int | None = None
    """The maximum number of epochs."""
    fraction: float = 0.0
    eta_seconds: float | None = None


class Failure(Record):
    code: str
    detail: str
    errors: list[BadCell] = []


class Job(Record):
    id: str
    kind: str
    model: str
    """The model that it publishes to, or reads."""
    dataset: str
    status: Status
    queue_position: int | None = None
    """While it is queued: 1 if it is the next to start."""
    progress: Progress
    task: str | None = None
    version: int | None = None
    metrics: dict[str, Any] | None = None
    stop_reason: str | None = None
    notes: list[str] = []
    leaderboard: list[dict[str, Any]] | None = None
    """A search's trials, best first."""
    error: Failure | None = None
    request: dict[str, Any]
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @classmethod
    def from_record(cls, record: JobRecord, queue_position: int | None = None) -> Job:
        fields = vars(record) | record.outcome | {"queue_position": queue_position}
        return cls.model_validate(fields)


@router.post("", status_code=202, response_model=Job)
def submit_job(
    service: InjectedDependencies,
    caller: Caller,
    http_request: Request,
    request: Annotated[JobRequest, Body(examples=[_EXAMPLE])],
    idempotency_key: IdempotencyKey = None,
) -> Response:
    content = request.model_dump_json(exclude_unset=True).encode()
    key = build_request_key("jobs", caller, dict(http_request.scope["headers"]), content)
    service.queue.open()
    with service.database.write() as connection:

        def create_job() -> bytes:
            job = submission.submit_job(connection, service.queue, request)
            positions = jobs.get_queue_positions(connection, [job])
            return Job.from_record(job, positions[job.id]).model_dump_json().encode()

        return build_json_response(idempotency.execute_once(connection, key, create_job), 202)


@router.get("")
def list_jobs(
    service: InjectedDependencies,
    paging: PagingQuery,
    model: str | None = None,
    status: Status | None = None,
) -> Page[Job]:
    with service.database.read() as connection:
        page = jobs.list_jobs(connection, paging, model, status)
        positions = jobs.get_queue_positions(connection, page.items)
    items = [_build_response(service, job, positions.get(job.id)) for job in page.items]
    return Page(items=items, next=page.next)


@router.get("/{job}")
async def get_job(
    service: InjectedDependencies,
    job: str,
    wait: Annotated[float, Query(ge=0, le=3600, description="Seconds to wait for its end.")] = 0,
) -> Job:
    state = await asyncio.to_thread(_read_job, service, job)
    if state.finished_at is not None or not wait:
        return state
    is_unfinished = jobs.watch_unfinished(service.database, state.id)
    async for _ in _poll_with_backoff(service, wait):
        if not await asyncio.to_thread(is_unfinished):
            break
    return await asyncio.to_thread(_read_job, service, job)


@router.get("/{job}/history")
def get_history(
    service: InjectedDependencies,
    job: str,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 10_000,
    cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,9}$")] = None,
) -> Page[Point]:
    """The learning curve, oldest first. Past 1,000 epochs it is downsampled."""
    with service.database.read() as connection:
        jobs.get_job(connection, job)
        page = jobs.read_history(connection, job, Paging(limit, int(cursor or 0)))
    return Page(items=[Point(**point) for point in page.items], next=page.next)


@router.get(
    "/{job}/events",
    response_class=StreamingResponse,
    responses={
        200: {"content": {"text/event-stream": {}}},
        204: {"description": "`Last-Event-ID` is the id of the final event."},
    },
)
async def stream_events(
    service: InjectedDependencies, job: str, last_event_id: Annotated[str | None, Header()] = None
) -> Response:
    """Server-sent events, each holding the job: `progress`, then its final status."""
    await asyncio.to_thread(_read_job, service, job)
    if last_event_id == _FINAL_EVENT_ID:
        return Response(status_code=204)  # an EventSource reconnects whenever a 200 ends
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    events = _generate_events(service, job)
    return StreamingResponse(events, headers=headers, media_type="text/event-stream")


@router.get("/{job}/result", response_class=StreamingResponse, responses=CSV_RESPONSE)
def download_result(service: InjectedDependencies, job: str) -> StreamingResponse:
    """A score job's predictions."""
    with service.database.read() as connection:
        result = jobs.get_job(connection, job).result
    if result is None:
        raise Conflict(
            "no_result",
            "Only a score job has a result file, from when it succeeds until its dataset or model "
            "is deleted.",
        )
    return StreamingResponse(blobs.read_chunks(service.database, result), media_type="text/csv")


@router.post("/{job}/cancel")
def cancel_job(service: InjectedDependencies, job: str) -> Job:
    return Job.from_record(lifecycle.cancel_job(service.database, service.queue, job))


@router.delete("/{job}", status_code=204)
def delete_job(service: InjectedDependencies, job: str) -> None:
    """The version that it published is kept."""
    lifecycle.delete_job(service.database, job)


def _read_job(service: Dependencies, job_id: str) -> Job:
    with service.database.read() as connection:
        record = jobs.get_job(connection, job_id)
        positions = jobs.get_queue_positions(connection, [record])
    return _build_response(service, record, positions.get(record.id))


def _build_response(service: Dependencies, record: JobRecord, queue_position: int | None) -> Job:
    if record.status == "succeeded":
        # The client may predict immediately, and must get the job's version.
        service.model_cache.ensure_version(record.model, record.outcome.get("version", 0))
    return Job.from_record(record, queue_position)


async def _poll_with_backoff(service: Dependencies, timeout: float) -> AsyncIterator[None]:
    """Yield at increasing intervals, until `timeout` expires or the server stops."""
    start_time = time.monotonic()
    while True:
        yield
        elapsed = time.monotonic() - start_time
        if elapsed >= timeout or service.stopping.is_set():
            return
        await asyncio.sleep(min(0.01 + elapsed / 100, 0.2, timeout - elapsed))


async def _generate_events(service: Dependencies, job: str) -> AsyncIterator[str]:
    last_state, last_send_time = None, 0.0
    try:
        async for _ in _poll_with_backoff(service, float("inf")):
            state = await asyncio.to_thread(_read_job, service, job)
            if state != last_state or time.monotonic() - last_send_time > _KEEP_ALIVE_SECONDS:
                event = "progress" if state.finished_at is None else state.status
                id_line = "" if state.finished_at is None else f"id: {_FINAL_EVENT_ID}\n"
                yield f"event: {event}\ndata: {state.model_dump_json()}\n{id_line}\n"
                last_state, last_send_time = state, time.monotonic()
            if state.finished_at is not None:
                return
    except NeurodeError:
        return  # the client reconnects, and then gets the error
