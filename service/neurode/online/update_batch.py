"""The learn requests of one transaction."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from prometheus_client import Counter

from neurode.algorithms import registry
from neurode.arrays import Floats, Ints
from neurode.data.batch import Batch, concatenate_batches
from neurode.data.row_decoder import RowDecoder
from neurode.errors import NeurodeError
from neurode.inference.model_cache import ModelCache
from neurode.inference.responses import Learned, encode_in_chunks
from neurode.inference.result import drain_in_chunks, postprocess_predictions
from neurode.learning.report import describe_guard
from neurode.learning.state import Update
from neurode.learning.tracking import TrackingMode
from neurode.limits import check_limit
from neurode.registry.online_model import OnlineModel, pack_checkpoint, pack_update
from neurode.store import blobs, idempotency, models, update_log, versions
from neurode.store.database import Connection
from neurode.store.idempotency import RequestKey, StoredResponse
from neurode.store.models import ModelRecord
from neurode.store.versions import Version

_MAX_MERGED_ROWS = 16
_HELD_UPDATES = Counter(
    "neurode_online_updates_held",
    "Learn requests whose rows the update guard kept out of the served weights.",
    ["model", "reason"],
    registry=None,
)


@dataclass(frozen=True)
class UpdateRequest:
    decode: Callable[[RowDecoder], Batch]
    """Deferred, because a version with other columns may be published while the request waits."""
    key: RequestKey | None = None
    row_keys: Ints | None = None
    replaced_keys: Ints | None = None


class UpdateBatch:
    """Applies `requests` in order to a copy of `online_model`. Nothing is stored until `commit`."""

    def __init__(
        self,
        record: ModelRecord,
        online_model: OnlineModel,
        requests: list[UpdateRequest],
        stored_responses: dict[str, StoredResponse],
    ) -> None:
        self.online_model = online_model
        self.results: list[bytes | Exception] = [b""] * len(requests)
        self._record, self._requests, self._stored = record, requests, stored_responses
        self._log_entries: list[tuple[int, bytes]] = []
        self._new_responses: list[tuple[RequestKey, bytes]] = []
        self._hold_reasons: list[str] = []
        self._pending: dict[int, Batch] = {}
        for index, request in enumerate(requests):
            try:
                self._enqueue(index, request)
            except NeurodeError as error:
                self.results[index] = error
        self._flush()
        # A checkpoint replaces a long log, which other processes would have to replay.
        is_due = self._log_entries and self.online_model.is_checkpoint_due
        self._checkpoint = pack_checkpoint(self.online_model) if is_due else None

    def _enqueue(self, index: int, request: UpdateRequest) -> None:
        """Consecutive small requests are merged, because most of an update's cost is fixed."""
        if (key := request.key) is not None:
            pending_keys = (self._requests[pending].key for pending in self._pending)
            if any(pending and pending.key == key.key for pending in pending_keys):
                self._flush()
            if key.key in self._stored:
                self.results[index] = self._stored[key.key].replay(key)
                return
        registry.require_capability(self.online_model.model.algorithm, "learn")
        batch = request.decode(self.online_model.version.decoder)
        check_limit("learned_rows", len(batch.features), "The request")
        is_mergeable = len(batch.features) <= _MAX_MERGED_ROWS and batch.previous_targets is None
        is_mergeable &= batch.skip_reasons is None or not batch.skip_reasons.any()
        if not is_mergeable:
            self._flush()
        self._pending[index] = batch
        if not is_mergeable:
            self._flush()

    def _flush(self) -> None:
        batches, self._pending = self._pending, {}
        if len(batches) > 1:
            # One request's error must not fail the others, so each is then applied alone.
            with suppress(NeurodeError):
                self._apply(batches, concatenate_batches(list(batches.values())))
                return
        for index, batch in batches.items():
            try:
                self._apply({index: batch}, batch)
            except NeurodeError as error:
                self.results[index] = error

    def _apply(self, batches: dict[int, Batch], merged: Batch) -> None:
        before, version = self.online_model, self.online_model.version.record
        request = self._requests[min(batches)]  # one with row keys is alone in its transaction
        outputs = self._learn_kept_rows(merged, request)
        served = versions.resolve_selector(self._record, None) is None
        guard, revision = describe_guard(self.online_model.learning), before.revision
        if guard["reason"] and guard["held_rows"] > before.learning.held_row_count:
            self._hold_reasons += [guard["reason"]] * len(batches)
        for index, batch in batches.items():
            count = len(batch if batch.targets is None else batch.targets)
            own_outputs, outputs = outputs[:count], outputs[count:]
            predictions = before.model.format_predictions(own_outputs)
            predictions = postprocess_predictions(before, batch, predictions, own_outputs)
            skipped = 0 if batch.skip_reasons is None else int(np.count_nonzero(batch.skip_reasons))
            revision += len(batch.features) - skipped
            response = Learned(version.model, version.version, revision, [], served, guard)
            chunks = drain_in_chunks(predictions, before.model.schema)
            self.results[index] = body = encode_in_chunks(response, chunks)
            if (key := self._requests[index].key) is not None:
                self._new_responses.append((key, body))
                self._stored[key.key] = StoredResponse(key.digest, body)

    def _learn_kept_rows(self, rows: Batch, request: UpdateRequest) -> Floats:
        """Return each row's outputs before it was learned, or would have been if `prepare` had not
        skipped it."""
        if rows.skip_reasons is None or not rows.skip_reasons.any():
            return self._learn_rows(rows, request)
        outputs = np.array(self.online_model.model.compute_outputs(rows))
        if len(kept := np.flatnonzero(rows.skip_reasons == 0)):
            row_keys = None if request.row_keys is None else request.row_keys[kept]
            outputs[kept] = self._learn_rows(rows.take(kept), replace(request, row_keys=row_keys))
        return outputs

    def _learn_rows(self, rows: Batch, request: UpdateRequest) -> Floats:
        tracking = _resolve_tracking(self._record, self.online_model.version.record)
        update = Update(rows, request.row_keys, tracking, request.replaced_keys)
        packed = pack_update(update)
        self.online_model, outputs = self.online_model.apply(update, len(packed))
        self._log_entries.append((self.online_model.revision, packed))
        return outputs

    def commit(self, connection: Connection) -> bool:
        """Returns False, and writes nothing, if the model has changed since `record` was read."""
        record, revision = self._record, self.online_model.revision
        if not self._log_entries:
            return models.is_unchanged(connection, record)
        if not update_log.advance_revision(connection, record, revision):
            return False
        idempotency.add_responses(connection, self._new_responses)
        if self._checkpoint is None:
            update_log.append_entries(connection, record.name, self._log_entries)
        else:
            blob_id = blobs.write_blob(connection, self._checkpoint)
            update_log.replace_with_checkpoint(connection, record, revision, blob_id)
            self.online_model = self.online_model.with_checkpoint(blob_id)
        changed = {"revision": revision, "checkpoint": self.online_model.checkpoint}
        self._record = record.model_copy(update=changed | {"changes": record.changes + 1})
        return True

    def publish(self, model_cache: ModelCache) -> None:
        """Serve the updated model. Call this after the transaction has committed."""
        model_cache.put_online_model(self._record, self.online_model)
        for reason in self._hold_reasons:
            _HELD_UPDATES.labels(self._record.name, reason).inc()


def _resolve_tracking(model: ModelRecord, version: Version) -> TrackingMode:
    if model.tracking != "auto":
        return model.tracking
    algorithm, params = registry.get_algorithm(version.algorithm), version.spec.get("params") or {}
    return "on" if algorithm.tracks_by_default(params, version.parent is not None) else "auto"
