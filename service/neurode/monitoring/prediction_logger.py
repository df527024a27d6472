"""Commits prediction log entries, in groups, before their responses are sent."""

from dataclasses import dataclass, field
from typing import Any

from neurode.data.schema import Schema
from neurode.errors import NotFound
from neurode.monitoring.log_entries import CountedSources, NewEntries
from neurode.monitoring.shadow_rows import build_queued_rows
from neurode.monitoring.weight_snapshots import WeightSnapshot
from neurode.store import models, prediction_log, shadow_queue, versions
from neurode.store.database import Connection, Database
from neurode.store.group_commit import GroupCommitter
from neurode.store.tables import get_utc_now
from neurode.store.versions import Version

_COMMIT_DELAY_SECONDS = 0.001  # a commit costs as much as about 20 of its entries


@dataclass(frozen=True)
class LogBatch:
    """The entries of one forward pass."""

    version: int
    schema: Schema
    sources: CountedSources
    entries: NewEntries
    snapshot: WeightSnapshot | None


@dataclass(frozen=True)
class _ModelState:
    """What a commit needs to know of a model. It is valid while `changes` is current."""

    changes: int = -1
    existing_versions: set[int] = field(default_factory=set)
    shadow: Version | None = None


def _count_requests(batches: list[LogBatch]) -> int:
    return sum(len(batch.sources) for batch in batches)


class PredictionLogger:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._states: dict[str, _ModelState] = {}
        self.submit = GroupCommitter(
            self._commit_batches, _COMMIT_DELAY_SECONDS, _count_requests
        ).submit

    def _commit_batches(self, name: str, batches: list[LogBatch]) -> list[Exception | None]:
        entries: NewEntries = []
        queued_rows: list[dict[str, Any]] = []
        with self._database.write() as connection:
            state = self._lock_model(connection, name, {batch.version for batch in batches})
            for batch in batches:
                if batch.version not in state.existing_versions:
                    continue
                snapshot = batch.snapshot and batch.snapshot.ensure_stored(connection)
                shared = {"snapshot": snapshot, "created_at": get_utc_now()}
                entries += [entry | shared for entry in batch.entries]
                if state.shadow and state.shadow.version != batch.version:
                    queued_rows += build_queued_rows(
                        state.shadow, batch.schema, batch.sources, batch.entries
                    )
            prediction_log.add_entries(connection, entries)
            shadow_queue.enqueue_rows(connection, queued_rows)
        error = NotFound("version_not_found", "The version was just deleted. Retry the request.")
        return [None if batch.version in state.existing_versions else error for batch in batches]

    def _lock_model(self, connection: Connection, name: str, numbers: set[int]) -> _ModelState:
        """The lock keeps a version from being deleted before its first entry is committed."""
        state = self._states.get(name) or _ModelState()
        changes = models.lock_model(connection, name)
        if changes == state.changes and numbers <= state.existing_versions:
            return state
        model, shadow = models.get_model(connection, name), None
        if (number := model.resolve_shadow()) is not None:
            is_loaded = state.shadow is not None and state.shadow.version == number
            shadow = state.shadow if is_loaded else versions.get_version(connection, model, number)
        candidates = list(numbers | state.existing_versions)
        existing = versions.find_existing_numbers(connection, name, candidates)
        state = self._states[name] = _ModelState(model.changes, existing, shadow)
        return state
