"""Large values (blobs), stored in bounded chunks and visible only when complete.

SQLite has one write lock and both databases cap a value's size, so all chunks but the last are
written in short transactions of their own. The last joins the transaction that refers to the blob.
"""

from collections.abc import Iterable, Iterator
from datetime import timedelta

import sqlalchemy as sa

from neurode.errors import NotFound, Unavailable
from neurode.store.database import Connection, Database, insert_if_absent, request_purge
from neurode.store.tables import blobs, chunks, generate_id, get_utc_now, jobs

CHUNK_BYTES = 4 * 2**20
_STAGING_TIMEOUT = timedelta(hours=1)
# The time that a download which started before a delete has to finish.
_DISCARD_DELAY = timedelta(seconds=2)
_FIND_REFERENCED = sa.select(blobs.c.id).filter_by(id=sa.bindparam("id"), expires_at=None)


class StagedBlob:
    """A blob being written. Unless it is committed, it is deleted after `_STAGING_TIMEOUT`, or
    when the job `job_id` ends."""

    def __init__(
        self, database: Database, parts: Iterable[bytes] = (), job_id: str | None = None
    ) -> None:
        self.id = generate_id()
        self._job_id = job_id
        self._database = database
        self._written_count = 0
        self._pending_chunk: bytes | None = None
        for part in parts:
            self.append_chunk(part)

    def append_chunk(self, part: bytes) -> None:
        if self._pending_chunk is not None:
            with self._database.write() as connection:
                self._write_pending_chunk(connection, _STAGING_TIMEOUT)
            self._written_count += 1
        self._pending_chunk = part

    def commit(self, connection: Connection) -> str:
        self._write_pending_chunk(connection, None)
        return self.id

    def discard_if_uncommitted(self, connection: Connection) -> None:
        staged = blobs.update().where(blobs.c.id == self.id, blobs.c.expires_at.is_not(None))
        connection.execute(staged.values(expires_at=get_utc_now()))

    def _write_pending_chunk(self, connection: Connection, lifetime: timedelta | None) -> None:
        now = get_utc_now()
        values = {"expires_at": lifetime and now + lifetime, "job_id": lifetime and self._job_id}
        if self._written_count == 0:
            insert_if_absent(connection, blobs, id=self.id, **values)
        else:
            unexpired = blobs.update().filter_by(id=self.id).where(blobs.c.expires_at > now)
            if not connection.execute(unexpired.values(values)).rowcount:
                detail = "A write stalled for over an hour and expired. Try again."
                raise Unavailable("write_expired", detail)
        row = {"blob": self.id, "position": self._written_count, "data": self._pending_chunk or b""}
        connection.execute(chunks.insert(), row)


def stage_blob(database: Database, data: bytes, job_id: str | None = None) -> StagedBlob:
    return StagedBlob(database, _split_into_chunks(data), job_id)


def write_blob(connection: Connection, data: bytes) -> str:
    """Write every chunk in the caller's transaction, for a value that is computed inside it."""
    blob = generate_id()
    connection.execute(blobs.insert(), {"id": blob})
    for position, part in enumerate(_split_into_chunks(data)):
        connection.execute(chunks.insert(), {"blob": blob, "position": position, "data": part})
    return blob


def _split_into_chunks(data: bytes) -> Iterator[bytes]:
    return (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))


def is_referenced(connection: Connection, blob: str) -> bool:
    """Whether the blob is committed and has not been discarded."""
    return connection.scalar(_FIND_REFERENCED, {"id": blob}) is not None


def read_blob(connection: Connection, blob: str) -> bytes:
    query = sa.select(chunks.c.data).where(chunks.c.blob == blob).order_by(chunks.c.position)
    return b"".join(connection.scalars(query))


def read_chunks(database: Database, blob: str, first: int = 0) -> Iterator[bytes]:
    """One transaction per chunk, so that a slow consumer does not hold a snapshot open."""
    with database.read() as connection:
        last = connection.scalar(sa.select(sa.func.max(chunks.c.position)).filter_by(blob=blob))
    for position in range(first, (last or 0) + 1):
        with database.read() as connection:
            query = sa.select(chunks.c.data).filter_by(blob=blob, position=position)
            part: bytes | None = connection.scalar(query)
        if part is None:
            raise NotFound("deleted", "The resource was deleted while it was being read.")
        yield part


def discard_blobs(connection: Connection, *blob_ids: str | None) -> None:
    """Mark blobs as expired. Their chunks are deleted later, to keep this transaction short."""
    for blob in filter(None, blob_ids):
        expiry = get_utc_now() + _DISCARD_DELAY
        connection.execute(blobs.update().filter_by(id=blob).values(expires_at=expiry))


def delete_expired(database: Database) -> None:
    job_is_active = sa.exists().where(jobs.c.id == blobs.c.job_id, jobs.c.finished_at.is_(None))
    is_orphaned = blobs.c.job_id.is_not(None) & ~job_is_active
    expired = sa.select(blobs.c.id).where(
        blobs.c.expires_at.is_not(None), (blobs.c.expires_at < get_utc_now()) | is_orphaned
    )
    with database.read() as connection:
        expired_ids = connection.scalars(expired).all()
    for blob in expired_ids:
        first_chunk = sa.select(sa.func.min(chunks.c.position)).filter_by(blob=blob)
        deletion = chunks.delete().filter_by(blob=blob, position=first_chunk.scalar_subquery())
        has_chunks = True
        while has_chunks:
            with database.write() as connection:
                if connection.scalar(expired.filter_by(id=blob).with_for_update()) is None:
                    break
                connection.execute(deletion)
                request_purge(connection)
                has_chunks = connection.scalar(first_chunk) is not None
                if not has_chunks:
                    connection.execute(blobs.delete().filter_by(id=blob))
