"""An LRU cache of this process's loaded models. A cache hit needs no database query."""

import logging
import threading
from dataclasses import dataclass, field
from itertools import count

from neurode.errors import NotFound, Unavailable
from neurode.registry.model_format import LoadedVersion, ServableModel
from neurode.registry.online_model import OnlineModel, replay_update_log, save_checkpoint
from neurode.store import models, versions
from neurode.store.database import Database
from neurode.store.models import ModelRecord

log = logging.getLogger(__name__)
_LOCK_COUNT = 64


@dataclass(frozen=True)
class CacheEntry:
    """An immutable snapshot of one model, so that readers need no lock."""

    record: ModelRecord
    online_model: OnlineModel | None = None
    frozen_versions: dict[int, ServableModel] = field(default_factory=dict)


class ModelCache:
    def __init__(self, database: Database, max_versions: int, max_bytes: int) -> None:
        self._database = database
        self._max_versions, self._max_bytes = max_versions, max_bytes
        self._entries: dict[str, CacheEntry] = {}
        self._entries_lock = threading.Lock()
        # Striped by model name, so that concurrent cache misses load a model once.
        self._load_locks = [threading.RLock() for _ in range(_LOCK_COUNT)]
        self._clock = count(1)

    def get_cached(
        self, name: str, selector: str | None
    ) -> tuple[ModelRecord, ServableModel] | None:
        entry = self._entries.get(name)
        if entry is None:
            return None
        try:
            number = versions.resolve_selector(entry.record, selector)
        except NotFound:
            return None
        servable = entry.online_model if number is None else entry.frozen_versions.get(number)
        if servable is None:
            return None
        servable.last_used = next(self._clock)
        return entry.record, servable

    def get_model(self, name: str, selector: str | None) -> tuple[ModelRecord, ServableModel]:
        with self._get_load_lock(name):
            return self.get_cached(name, selector) or self.reload_model(name, selector)

    def reload_model(self, name: str, selector: str | None) -> tuple[ModelRecord, ServableModel]:
        """Like `get_model`, but always reload the model's record from the database first."""
        entry = self._load_entry(name, [selector])
        number = versions.resolve_selector(entry.record, selector)
        servable = entry.online_model if number is None else entry.frozen_versions[number]
        assert servable is not None
        servable.last_used = next(self._clock)
        self._evict_excess()
        return entry.record, servable

    def get_online_model(self, name: str) -> tuple[ModelRecord, OnlineModel]:
        record, live = self.get_model(name, versions.LATEST)
        assert isinstance(live, OnlineModel)
        return record, live

    def refresh_model(self, name: str) -> None:
        """Call after a commit and before responding. It never raises, since the commit stands."""
        # The lock waits for a first load, which may have started before the commit.
        with self._get_load_lock(name):
            if name not in self._entries:
                return
            try:
                self._load_entry(name, [])
            except Unavailable:
                return  # keep serving; `poll_changes` retries
            except Exception as error:
                # Evict it, so that the next request reloads it and reports the error.
                with self._entries_lock:
                    self._entries.pop(name, None)
                if not isinstance(error, NotFound):
                    log.exception("Could not reload a model", extra={"model": name})
        self._evict_excess()

    def ensure_version(self, name: str, version: int) -> None:
        """Refresh the entry if it predates the publication of `version`."""
        entry = self._entries.get(name)
        if entry is None or entry.record.last_number < version:
            self.refresh_model(name)

    def poll_changes(self) -> None:
        """Refresh the entries that other processes have changed."""
        if not self._entries:
            return
        change_counts = models.read_change_counts(self._database, list(self._entries))
        for name, change_count in change_counts.items():
            entry = self._entries.get(name)
            if entry is not None and entry.record.changes < change_count:
                self.refresh_model(name)

    def put_online_model(self, record: ModelRecord, live: OnlineModel) -> None:
        """Cache an online model that this process has just committed."""
        with self._entries_lock:
            entry = self._entries.get(record.name)
            if entry is None or entry.record.changes > record.changes:
                return
            self._entries[record.name] = CacheEntry(record, live, entry.frozen_versions)
        if entry.record.changes < record.changes - 1:
            self.refresh_model(record.name)  # another process may have moved or deleted versions

    def save_checkpoints(self, *, only_idle: bool) -> None:
        for name, entry in list(self._entries.items()):
            live = entry.online_model
            is_due = live and (live.is_idle_and_unsaved if only_idle else live.unsaved_bytes)
            if live and is_due and (saved := save_checkpoint(self._database, name, live)):
                self.put_online_model(*saved)

    def _load_entry(self, name: str, selectors: list[str | None]) -> CacheEntry:
        """Update the cached entry, and load the versions that `selectors` name."""
        with self._get_load_lock(name):
            previous = self._entries.get(name)
            with self._database.read() as connection:
                record = models.get_model(connection, name)
                numbers = {versions.resolve_selector(record, selector) for selector in selectors}
                live, frozen = None, {}
                if previous is not None:
                    live, loaded = previous.online_model, previous.frozen_versions
                    existing = versions.find_existing_numbers(connection, name, list(loaded))
                    frozen = {number: loaded[number] for number in existing}
                    # Preload the new target of a moved alias, so that no request waits for it.
                    in_use = {a for a, old in previous.record.aliases.items() if old in frozen}
                    numbers |= {record.aliases[alias] for alias in in_use & record.aliases.keys()}
                if live is not None or None in numbers:
                    last_used = live.last_used if live else 0
                    live = replay_update_log(connection, record, live)
                    live.last_used = last_used
                for number in numbers - frozen.keys():
                    if number is not None:
                        stored = versions.get_version(connection, record, number)
                        version = LoadedVersion.read(connection, stored)
                        last_used = next(self._clock)
                        frozen[number] = ServableModel(version, version.model, last_used=last_used)
            entry = CacheEntry(record, live, frozen)
            with self._entries_lock:
                current = self._entries.get(name)
                if current is None or current.record.changes <= record.changes:
                    self._entries[name] = entry
                elif current.record.generation == record.generation:
                    self._entries[name] = CacheEntry(current.record, current.online_model, frozen)
            return entry

    def _get_load_lock(self, name: str) -> threading.RLock:
        return self._load_locks[hash(name) % _LOCK_COUNT]

    def _evict_excess(self) -> None:
        with self._entries_lock:
            cached = [
                (name, number, servable)
                for name, entry in self._entries.items()
                for number, servable in [(None, entry.online_model), *entry.frozen_versions.items()]
                if servable is not None
            ]
            cached.sort(key=lambda item: -item[2].last_used)
            size = sum(servable.version.size_bytes for _, _, servable in cached)
            while len(cached) > self._max_versions or (size > self._max_bytes and len(cached) > 1):
                name, number, servable = cached.pop()
                size -= servable.version.size_bytes
                entry = self._entries.pop(name)
                frozen = {n: each for n, each in entry.frozen_versions.items() if n != number}
                live = None if number is None else entry.online_model
                if live is not None or frozen:
                    self._entries[name] = CacheEntry(entry.record, live, frozen)
