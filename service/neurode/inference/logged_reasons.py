"""The reasons of logged predictions. Most are deferred: computed when an entry is first read,
from the weights that made the prediction and with their version's policy."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

import msgspec

from neurode.algorithms import registry
from neurode.data.batch import Batch
from neurode.errors import Unavailable
from neurode.inference.model_cache import ModelCache
from neurode.inference.result import InferenceResult
from neurode.monitoring.log_entries import CountedSources, build_entries
from neurode.monitoring.prediction_logger import LogBatch
from neurode.monitoring.weight_snapshots import SnapshotPolicy, load_snapshot
from neurode.registry.model_format import ServableModel
from neurode.store import blobs, models, prediction_log
from neurode.store.database import Database
from neurode.store.models import ModelRecord
from neurode.store.prediction_log import LogEntry


class LogBatchBuilder:
    def __init__(self) -> None:
        self._snapshots = SnapshotPolicy()

    def defers_reasons(self, servable: ServableModel) -> bool:
        """Whether `build_batch` is certain to compute no explanation."""
        is_stored = servable.revision == 0 or self._snapshots.has_snapshot(servable)
        return is_stored or not _has_reasons(servable)

    def build_batch(
        self, model: ModelRecord, result: InferenceResult, sources: CountedSources
    ) -> LogBatch:
        """Build the entries of `result`, and give each prediction its entry's id."""
        servable, rows, snapshot = result.servable, result.rows, None
        entries, predictions = build_entries(model, servable, sources, rows), result.predictions
        for entry, prediction in zip(entries, predictions, strict=True):
            entry["answer"] = prediction.copy()
            prediction["id"] = entry["id"]
        if servable.revision and "reasons" not in predictions[0] and _has_reasons(servable):
            snapshot = self._snapshots.request_snapshot(servable, len(rows))
            if snapshot is None:
                for entry, reasons in zip(entries, _compute_reasons(servable, rows), strict=True):
                    entry["answer"]["reasons"] = reasons
        return LogBatch(result.version_number, servable.model.schema, sources, entries, snapshot)


def add_deferred_reasons(
    database: Database, model_cache: ModelCache, name: str, entries: list[LogEntry]
) -> list[LogEntry]:
    """Return `entries` with their reasons. These are then stored, so they never change."""
    by_weights: defaultdict[tuple[int, str | None], list[LogEntry]] = defaultdict(list)
    for entry in entries:
        is_deferred = entry.revision == 0 or entry.snapshot is not None
        if is_deferred and entry.error is None and "reasons" not in entry.answer:
            by_weights[entry.version, entry.snapshot].append(entry)
    answers: dict[int, dict[str, Any]] = {}
    for (number, snapshot), group in by_weights.items():
        _, servable = model_cache.get_model(name, str(number))
        if not _has_reasons(servable):
            continue
        if snapshot is not None:
            servable = load_snapshot(
                b"".join(blobs.read_chunks(database, snapshot)), servable.version
            )
        for entry in group:
            source = msgspec.json.encode([entry.inputs])
            rows = servable.version.decoder.decode_rows(source, targets=False)
            answers[entry.serial] = entry.answer | {"reasons": _compute_reasons(servable, rows)[0]}
    if answers:
        # A full disk must not fail a read.
        with suppress(Unavailable), database.write() as connection:
            models.lock_model(connection, name)
            prediction_log.set_answers(connection, answers)
    return [
        entry.model_copy(update={"answer": answers.get(entry.serial, entry.answer)})
        for entry in entries
    ]


def _compute_reasons(servable: ServableModel, rows: Batch) -> list[Any]:
    return [each["reasons"] for each in servable.explainer.explain(rows)]


def _has_reasons(servable: ServableModel) -> bool:
    return (
        servable.model.schema.positive is not None
        and servable.version.summary.background is not None
        and "explain" in registry.get_algorithm(servable.model.algorithm).capabilities
    )
