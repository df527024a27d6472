"""The DBOS queue that dispatches each attempt of a job to one worker."""

import threading
from typing import TYPE_CHECKING

# DBOS imports this, and SQLAlchemy breaks other threads' queries while it is half imported.
import sqlalchemy.orm  # noqa: F401

from neurode.store.database import Connection, Database
from neurode.store.jobs import JobRecord
from neurode.store.migration import migrate_queue

if TYPE_CHECKING:
    from dbos import DBOSClient, EnqueueOptions

APPLICATION = "neurode"
QUEUE = "jobs"
WORKFLOW = "attempt"
# DBOS would derive this from the code, and an upgrade would then strand queued jobs.
APPLICATION_VERSION = "1"


class JobQueue:
    """Call `open` before the transaction that enqueues: DBOS migrates in one of its own."""

    _client: DBOSClient

    def __init__(self, database: Database) -> None:
        self._database = database
        self._open_lock = threading.Lock()
        self._is_open = False

    def open(self) -> None:
        with self._open_lock:
            if self._is_open:
                return
            # Imported here so that the API is ready to predict sooner.
            from dbos import DBOSClient, DBOSPortableJSONSerializer

            migrate_queue(self._database)
            self._client = DBOSClient(
                system_database_engine=self._database.engine,
                serializer=DBOSPortableJSONSerializer(),
                application_name=APPLICATION,
            )
            self._is_open = True

    def register_queue(self, jobs_per_worker: int, poll_seconds: float) -> None:
        self._client.register_queue(
            QUEUE, worker_concurrency=jobs_per_worker, polling_interval_sec=poll_seconds
        )

    def enqueue_job(self, connection: Connection, job: JobRecord) -> None:
        options: EnqueueOptions = {
            "workflow_name": WORKFLOW,
            "queue_name": QUEUE,
            "workflow_id": f"{job.id}-{job.attempt}",
            "app_version": APPLICATION_VERSION,
            "priority": job.serial,  # an interrupted job keeps its position in the queue
        }
        self._client.enqueue_in_transaction(connection, options, job.id, job.attempt)
