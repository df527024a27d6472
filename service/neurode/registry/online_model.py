"""The online model (the API's "live copy"): the newest version, a checkpoint and the log."""

import time
from dataclasses import dataclass, field, replace
from typing import Any

from neurode.algorithms import registry
from neurode.arrays import Floats
from neurode.data.batch import Batch
from neurode.learning.prequential_metrics import PrequentialMetrics
from neurode.learning.reference import Reference
from neurode.learning.state import OnlineState, Update
from neurode.registry.model_format import LoadedVersion, ServableModel, pack_stored, unpack_stored
from neurode.state import dump_fields, load_fields, pack_state, unpack_state
from neurode.store import blobs, models, update_log, versions
from neurode.store.database import Connection, Database
from neurode.store.models import ModelRecord

# These bound the update log, and the time that a restart spends replaying it.
_MAX_REPLAY_SECONDS = 0.12
_CHECKPOINT_BYTES_PER_SECOND = 20e6  # a large model is checkpointed less often
_MAX_LOG_BYTES = 16 * 2**20
_IDLE_SECONDS = 1.0


@dataclass(eq=False, kw_only=True)
class OnlineModel(ServableModel):
    """Immutable once it is served: an update returns a new instance."""

    generation: int
    checkpoint: str | None = None
    learning: OnlineState
    metrics: PrequentialMetrics
    replay_seconds: float = 0.0
    unsaved_bytes: int = 0
    updated_at: float = field(default_factory=time.monotonic)

    def with_learning(self, learning: OnlineState) -> OnlineModel:
        return replace(self, model=learning.model, revision=learning.revision, learning=learning)

    def with_checkpoint(self, blob_id: str) -> OnlineModel:
        return replace(self, checkpoint=blob_id, replay_seconds=0.0, unsaved_bytes=0)

    def apply(self, update: Update, logged_bytes: int) -> tuple[OnlineModel, Floats]:
        """Returns the updated model, and the outputs from before each row was learned."""
        start_time = time.thread_time()
        result, metrics, targets = self.learning.apply(update), self.metrics, update.batch.targets
        if targets is not None:
            arrays = targets, result.outputs, result.frozen_outputs
            metrics = metrics.add_rows(self.model.schema, *(each[result.order] for each in arrays))
        updated = replace(
            self.with_learning(result.state),
            metrics=metrics,
            replay_seconds=self.replay_seconds + time.thread_time() - start_time,
            unsaved_bytes=self.unsaved_bytes + logged_bytes,
            updated_at=time.monotonic(),
        )
        return updated, result.outputs

    def build_report(self) -> dict[str, Any] | None:
        return self.metrics.build_report(self.model.schema)

    @property
    def is_checkpoint_due(self) -> bool:
        buffer = self.learning.buffer
        size = self.version.size_bytes + (buffer.size_bytes if buffer else 0)
        max_seconds = _MAX_REPLAY_SECONDS + size / _CHECKPOINT_BYTES_PER_SECOND
        return self.replay_seconds > max_seconds or self.unsaved_bytes > _MAX_LOG_BYTES

    @property
    def is_idle_and_unsaved(self) -> bool:
        return self.unsaved_bytes > 0 and time.monotonic() - self.updated_at > _IDLE_SECONDS


def pack_update(update: Update) -> bytes:
    batch = update.batch
    rows = {"cells": batch.features, "targets": batch.targets, "starts": batch.sequence_offsets}
    keys = {"keys": update.keys, "replaced_keys": update.replaced_keys}
    return pack_state(rows | keys | {"tracking": update.tracking})


def _unpack_update(packed: bytes) -> Update:
    state = unpack_state(packed)
    batch = Batch(state["cells"], state["targets"], state["starts"])
    # Release 0.1.0 logged only the rows, and learned each in order with no guard.
    tracking = state.get("tracking", "on")
    return Update(batch, state.get("keys"), tracking, state.get("replaced_keys"), is_replayed=True)


def pack_checkpoint(online_model: OnlineModel) -> bytes:
    state = {
        "revision": online_model.revision,
        "model": online_model.model.get_state(),
        "scores": dump_fields(online_model.metrics),
        "learning": online_model.learning.get_state(),
    }
    return pack_stored(state)


def write_checkpoint(connection: Connection, record: ModelRecord, revised: OnlineModel) -> None:
    """Replace the stored online model and its log. Every process then loads `revised`."""
    blob_id = blobs.write_blob(connection, pack_checkpoint(revised))
    update_log.replace_with_checkpoint(connection, record, revised.revision, blob_id)
    models.update_model(connection, record.name, revision=revised.revision)


def replay_update_log(
    connection: Connection, record: ModelRecord, cached: OnlineModel | None = None
) -> OnlineModel:
    """The online model as of `record`. It continues from `cached` if that is still valid."""
    # Replay is exact only on one kind of CPU, so another process's checkpoint replaces `cached`.
    if (
        cached is not None
        and (cached.generation, cached.checkpoint) == (record.generation, record.checkpoint)
        and cached.revision <= record.revision
    ):
        online_model = cached
    elif cached is not None and cached.version.record.version == record.newest:
        online_model = _load_checkpoint(connection, record, cached.version)
    else:
        version = LoadedVersion.read(connection, versions.get_version(connection, record, None))
        online_model = _load_checkpoint(connection, record, version)
    if online_model.revision < record.revision:
        for packed in update_log.read_entries(connection, record.name, online_model.revision):
            online_model, _ = online_model.apply(_unpack_update(packed), len(packed))
    return online_model


def _load_checkpoint(
    connection: Connection, record: ModelRecord, version: LoadedVersion
) -> OnlineModel:
    frozen = version.model
    learning = OnlineState(Reference(frozen, version.summary), frozen)
    metrics = PrequentialMetrics.create(frozen.schema)
    if record.checkpoint is not None:
        state = unpack_stored(blobs.read_blob(connection, record.checkpoint))
        model = registry.load_weights(frozen.algorithm, frozen.schema, state["model"])
        learning = replace(learning, model=model, revision=state["revision"])
        learning = learning.restore_state(state["learning"]) if state["learning"] else learning
        metrics = PrequentialMetrics(**load_fields(PrequentialMetrics, state["scores"]))
    return OnlineModel(
        version,
        learning.model,
        learning.revision,
        generation=record.generation,
        checkpoint=record.checkpoint,
        learning=learning,
        metrics=metrics,
    )


def save_checkpoint(
    database: Database, name: str, online_model: OnlineModel
) -> tuple[ModelRecord, OnlineModel] | None:
    """Store a checkpoint and truncate the log. Returns None if another process did so first."""
    staged = blobs.stage_blob(database, pack_checkpoint(online_model))
    with database.write() as connection:
        record = models.get_model(connection, name, lock=True)
        expected = online_model.generation, online_model.checkpoint
        if (record.generation, record.checkpoint) != expected:
            return None
        blob_id = staged.commit(connection)
        update_log.replace_with_checkpoint(connection, record, online_model.revision, blob_id)
        models.update_model(connection, name)
        record = models.get_model(connection, name)
        return record, replay_update_log(connection, record, online_model.with_checkpoint(blob_id))
