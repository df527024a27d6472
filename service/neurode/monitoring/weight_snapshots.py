"""Stored copies of an online model's weights, from which deferred reasons are computed."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from neurode.algorithms import registry
from neurode.monitoring.log_entries import MAX_EXPLAINED_ROWS
from neurode.registry.model_format import LoadedVersion, ServableModel, pack_stored, unpack_stored
from neurode.store import blobs
from neurode.store.database import Connection

_SNAPSHOT_BYTES_PER_ROW = 4096
_MAX_ROWS_BEFORE_SNAPSHOT = 1000  # the most that one call explains


@dataclass
class WeightSnapshot:
    packed: bytes
    blob_id: str | None = None

    def ensure_stored(self, connection: Connection) -> str:
        """Return the blob's id. It requires the model's lock, since erasing the last entry that
        refers to the blob discards it."""
        if self.blob_id is None or not blobs.is_referenced(connection, self.blob_id):
            self.blob_id = blobs.write_blob(connection, self.packed)
        return self.blob_id


class SnapshotPolicy:
    """Weights that change often have their few rows explained at once. Weights get a snapshot
    when they have served enough rows to amortise its size, which bounds the log's growth."""

    def __init__(self) -> None:
        self._row_counts: WeakKeyDictionary[ServableModel, int] = WeakKeyDictionary()
        self._snapshots: WeakKeyDictionary[ServableModel, WeightSnapshot] = WeakKeyDictionary()

    def has_snapshot(self, servable: ServableModel) -> bool:
        return servable in self._snapshots

    def request_snapshot(self, servable: ServableModel, row_count: int) -> WeightSnapshot | None:
        """Count `row_count` logged rows. Return None if they must be explained now."""
        if servable not in self._snapshots:
            total = self._row_counts[servable] = self._row_counts.get(servable, 0) + row_count
            threshold = servable.version.size_bytes // _SNAPSHOT_BYTES_PER_ROW
            if total > min(max(threshold, MAX_EXPLAINED_ROWS), _MAX_ROWS_BEFORE_SNAPSHOT):
                packed = pack_stored({"weights": servable.model.get_state()})
                self._snapshots.setdefault(servable, WeightSnapshot(packed))
        return self._snapshots.get(servable)


def load_snapshot(packed: bytes, version: LoadedVersion) -> ServableModel:
    frozen, weights = version.model, unpack_stored(packed)["weights"]
    return ServableModel(version, registry.load_weights(frozen.algorithm, frozen.schema, weights))
