"""Deleting what ended jobs retain of a deleted dataset or model."""

import sqlalchemy as sa

from neurode.store import blobs, idempotency
from neurode.store.database import Connection
from neurode.store.tables import jobs, versions

# Allowlists: any other field may quote a cell, a class name or a lexicon.
_RETAINED_REQUEST_FIELDS = {"kind", "model", "dataset", "test_dataset", "version", "into"}
_RETAINED_OUTCOME_FIELDS = {"task", "version", "revision", "stop_reason"}


def erase_dataset_from_jobs(connection: Connection, dataset_id: str) -> None:
    is_test_dataset = jobs.c.request["test_dataset"].as_string() == dataset_id
    is_listed = jobs.c.request["dataset"].as_string().contains(f'"{dataset_id}"', autoescape=True)
    _erase_jobs(connection, (jobs.c.dataset == dataset_id) | is_listed | is_test_dataset, "dataset")


def erase_model_from_jobs(connection: Connection, model_name: str) -> None:
    """Call this after the model's versions are deleted."""
    source_model = jobs.c.source["model"].as_string()
    _erase_jobs(connection, (jobs.c.model == model_name) | (source_model == model_name), "model")


def _erase_jobs(connection: Connection, condition: sa.ColumnElement[bool], resource: str) -> None:
    """Skips a job whose version still exists, as the version has the same metrics and notes."""
    has_version = sa.exists().where(versions.c.job == jobs.c.id)
    query = sa.select(jobs.c.id, jobs.c.request, jobs.c.outcome, jobs.c.result)
    query = query.where(condition, jobs.c.finished_at.is_not(None), ~has_version)
    message = f"This job's details were erased when its {resource} was deleted."
    for job in connection.execute(query.order_by(jobs.c.serial)).all():
        request = {key: job.request[key] for key in job.request if key in _RETAINED_REQUEST_FIELDS}
        outcome = {key: job.outcome[key] for key in job.outcome if key in _RETAINED_OUTCOME_FIELDS}
        outcome["notes"] = [message]
        if error := job.outcome.get("error"):
            outcome["error"] = {"code": error["code"], "detail": message}
        update = jobs.update().values(request=request, outcome=outcome, resolved=None, result=None)
        connection.execute(update.filter_by(id=job.id))
        blobs.discard_blobs(connection, job.result)
        idempotency.delete_for_resource(connection, job.id)
