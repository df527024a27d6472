"""Workers' heartbeats. They are counters, not timestamps, so clock skew does not matter."""

from neurode.store.database import Connection, insert_if_absent
from neurode.store.tables import workers

STOPPED = -1


def record_heartbeat(connection: Connection, worker: str) -> None:
    update = workers.update().filter_by(id=worker).values(beats=workers.c.beats + 1)
    if not connection.execute(update).rowcount:
        insert_if_absent(connection, workers, id=worker, beats=0)


def mark_stopped(connection: Connection, worker: str) -> None:
    """The row is kept, so that another worker recovers any job that this one has just claimed."""
    connection.execute(workers.update().filter_by(id=worker).values(beats=STOPPED))


def read_heartbeats(connection: Connection) -> dict[str, int]:
    return {row.id: row.beats for row in connection.execute(workers.select())}


def count_running(connection: Connection) -> int:
    return sum(beat != STOPPED for beat in read_heartbeats(connection).values())


def delete_worker(connection: Connection, worker: str) -> None:
    connection.execute(workers.delete().filter_by(id=worker))
