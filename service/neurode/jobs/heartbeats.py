"""Detecting dead workers from their heartbeat counters."""

import time

from neurode.store import workers
from neurode.store.database import Database


class HeartbeatMonitor:
    def __init__(self, database: Database, timeout: float) -> None:
        self._database, self._timeout = database, timeout
        self._first_seen: dict[tuple[str, int], float] = {}

    def find_dead_workers(self) -> list[str]:
        """Return the workers that exited, or whose counter was unchanged for the timeout."""
        # Cleared first, so that a database outage restarts every worker's timeout.
        previous, self._first_seen = self._first_seen, {}
        with self._database.read() as connection:
            counters = workers.read_heartbeats(connection)
        now = time.monotonic()
        first_seen = {heartbeat: previous.get(heartbeat, now) for heartbeat in counters.items()}
        ages = [now - seen for (_, count), seen in first_seen.items() if count != workers.STOPPED]
        if max(ages, default=0) > self._timeout / 3 and not self._is_database_writable():
            return []
        self._first_seen = first_seen
        return [
            worker_id
            for (worker_id, count), seen in first_seen.items()
            if now - seen > (0 if count == workers.STOPPED else self._timeout)
        ]

    def _is_database_writable(self) -> bool:
        """A full disk or a long write transaction also blocks the heartbeats of live workers."""
        start_time = time.monotonic()
        with self._database.write() as connection:
            workers.record_heartbeat(connection, "probe")
            workers.delete_worker(connection, "probe")
        return time.monotonic() - start_time < self._timeout / 6
