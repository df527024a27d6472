"""Submitting a job, and keeping its datasets until it ends."""

from neurode.errors import Busy, Conflict
from neurode.jobs.handlers import HANDLERS
from neurode.jobs.inputs import snapshot_online_model
from neurode.jobs.requests import JobRequest
from neurode.limits import get_limits
from neurode.store import datasets, jobs, models
from neurode.store.database import Connection, Database
from neurode.store.jobs import JobRecord
from neurode.store.queue import JobQueue
from neurode.training.spec import to_list


def submit_job(connection: Connection, queue: JobQueue, request: JobRequest) -> JobRecord:
    if jobs.count_unfinished(connection)["queued"] >= get_limits().queued_jobs:
        raise Busy(
            "queue_full",
            f"The queue is at its limit of {get_limits().queued_jobs:,} jobs. Try again later, add "
            "workers, or raise NEURODE_MAX_QUEUED_JOBS on the server.",
        )
    handler = HANDLERS[request.kind]
    models.find_model(connection, request.model, lock=True)  # lock order: the model, then datasets
    model, dataset_ids, source = handler.validate(connection, request)
    fields = request.model_dump(mode="json", by_alias=True, exclude_unset=True)
    if handler.publishes:
        models.create_if_absent(connection, model)
        models.get_model(connection, model, lock=True)
    job = jobs.add_job(
        connection,
        kind=request.kind,
        model=model,
        dataset=to_list(dataset_ids)[0],
        source=source and source.model_dump(),
        weights=snapshot_online_model(connection, source),
        request=fields | ({"dataset": dataset_ids} if isinstance(dataset_ids, list) else {}),
    )
    queue.enqueue_job(connection, job)
    return job


def delete_dataset(database: Database, dataset_id: str) -> None:
    with database.write() as connection:
        dataset = datasets.get_dataset(connection, dataset_id, lock=True)
        for job in jobs.list_unfinished(connection):
            if dataset.id in (*job.dataset_ids, job.request.get("test_dataset")):
                detail = f"Job {job.id} uses this dataset. Wait for the job, or cancel it."
                raise Conflict("in_use", detail)
        datasets.delete_dataset(connection, dataset)
