"""Loading a job's dataset and source version."""

from neurode.jobs.dataset_lists import get_job_dataset
from neurode.registry.model_format import LoadedVersion, ServableModel, pack_version, unpack_version
from neurode.registry.online_model import replay_update_log
from neurode.store import blobs, models, versions
from neurode.store.database import Connection, Database
from neurode.store.datasets import Dataset
from neurode.store.jobs import JobRecord
from neurode.store.versions import Parent


def load_dataset_record(database: Database, dataset_ids: str | list[str]) -> Dataset:
    with database.read() as connection:
        return get_job_dataset(connection, dataset_ids)


def load_source_model(database: Database, job: JobRecord) -> ServableModel:
    """Return the job's source version, or the snapshot of its online model taken at submission."""
    assert job.source is not None
    with database.read() as connection:
        record = models.get_model(connection, job.source.model)
        version_record = versions.get_version(connection, record, job.source.version)
        version = LoadedVersion.read(connection, version_record)
        if job.weights is None:
            return ServableModel(version, version.model)
        model, _ = unpack_version(blobs.read_blob(connection, job.weights))
    return ServableModel(version, model, job.source.revision)


def snapshot_online_model(connection: Connection, source: Parent | None) -> str | None:
    """Store the online model's weights if it has updates, and return the blob's id."""
    if source is None or not source.revision:
        return None
    online = replay_update_log(connection, models.get_model(connection, source.model), None)
    return blobs.write_blob(connection, pack_version(online.model, online.version.summary))
