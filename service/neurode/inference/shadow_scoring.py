"""Scores the queued rows of shadow versions, off the request path. Any API process may do so."""

import logging
import threading
from typing import Any

from neurode.errors import NeurodeError, Unavailable
from neurode.inference.model_cache import ModelCache
from neurode.inference.result import InferenceResult
from neurode.monitoring.log_entries import read_inputs
from neurode.monitoring.shadow_rows import describe_error
from neurode.registry.model_format import ServableModel
from neurode.registry.model_settings import check_shadow_schema
from neurode.store import models, shadow_queue, versions
from neurode.store.database import Database
from neurode.store.shadow_queue import QueuedRow

log = logging.getLogger(__name__)

_BATCH_SIZE = 200  # logged requests wait for each batch's transaction

Results = dict[str, dict[str, Any]]
"""The `inputs`, `answer` and `error` of each shadow entry, by served entry's id."""


def drain_shadow_queue(
    database: Database, model_cache: ModelCache, stopping: threading.Event
) -> None:
    """Score the rows that are queued now. Shadow versions take turns, so that none starves."""
    backlog = shadow_queue.read_backlog(database)
    for offset in range(0, max(backlog.values(), default=0), _BATCH_SIZE):
        for (name, number), row_count in backlog.items():
            if offset < row_count and not stopping.is_set():
                _score_oldest(database, model_cache, name, number)


def _score_oldest(database: Database, model_cache: ModelCache, name: str, number: int) -> None:
    with database.read() as connection:
        queued = shadow_queue.read_oldest(connection, name, number, _BATCH_SIZE)
        if not queued:
            return
        model = models.get_model(connection, name)
        schemas = {
            each: versions.get_version(connection, model, each).input_schema
            for each in {row.served_version for row in queued}
        }
    results = {row.entry: _build_failure(row.error) for row in queued if row.error}
    for served_version, schema in schemas.items():
        rows = [row for row in queued if row.served_version == served_version and not row.error]
        try:
            _, servable = model_cache.get_model(name, str(number))
            # An alias may have moved to such a version since it was made the shadow.
            check_shadow_schema(servable.model.schema, number, schema)
            results |= _score_rows(servable, rows) if rows else {}
        except Unavailable:
            raise
        except Exception as error:  # rows that stayed queued would block every later one
            results |= _fail_rows(rows, error)
    with database.write() as connection:
        models.lock_model(connection, name)
        shadow_queue.complete_rows(connection, number, results)


def _score_rows(servable: ServableModel, queued: list[QueuedRow]) -> Results:
    """A batch that fails is bisected, so that an error reaches only its own row's entry."""
    source = b"[%b]" % b",".join(row.row for row in queued)
    try:
        rows = servable.version.decoder.decode_rows(source, targets=False)
        inputs, _ = read_inputs(servable.model.schema, [(source, len(rows))], rows, [])
        predictions = InferenceResult(servable, rows).predictions
    except Exception as error:
        if middle := len(queued) // 2:
            return _score_rows(servable, queued[:middle]) | _score_rows(servable, queued[middle:])
        return _fail_rows(queued, error)
    return {
        row.entry: {"inputs": row_inputs, "answer": prediction, "error": None}
        for row, row_inputs, prediction in zip(queued, inputs, predictions, strict=True)
    }


def _fail_rows(queued: list[QueuedRow], error: Exception) -> Results:
    if not isinstance(error, NeurodeError):
        log.error("Shadow scoring failed", exc_info=error)
        error = NeurodeError("internal_error", "The server's log has the cause.")
    return {row.entry: _build_failure(describe_error(error)) for row in queued}


def _build_failure(error: dict[str, str]) -> dict[str, Any]:
    return {"inputs": {}, "answer": {}, "error": error}
