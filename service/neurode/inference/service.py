"""`InferenceService.predict`: the one path from a request's rows to its response."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import msgspec

from neurode.data.row_sources import CsvRows, RowSource, TensorRows
from neurode.inference.dynamic_batching import DynamicBatcher
from neurode.inference.logged_reasons import LogBatchBuilder
from neurode.inference.model_cache import ModelCache
from neurode.inference.output_limit import check_output_size, decode_within_limit
from neurode.inference.result import DEFAULT_OPTIONS, InferenceOptions, InferenceResult
from neurode.monitoring.log_entries import CountedSources
from neurode.monitoring.prediction_logger import LogBatch, PredictionLogger
from neurode.monitoring.traffic_counter import TrafficCounter, TrafficSample
from neurode.registry.model_format import LoadedVersion, ServableModel
from neurode.store.models import ModelRecord

# Work under about 1 ms stays on the event loop, where it costs less than a thread switch.
_MAX_INLINE_BYTES = 2**19
_MAX_INLINE_COST = 50 * 2**20  # rows times `LoadedVersion.row_cost`
_MAX_BATCHED_BYTES = 2**14

# Not asyncio's default executor, whose threads may all be waiting for the database's write lock.
_EXECUTOR = ThreadPoolExecutor(16, thread_name_prefix="predict")

_BatchKey = tuple[ServableModel, InferenceOptions]


class InferenceRequest[Response](msgspec.Struct, gc=False):
    rows: RowSource
    body_size: int
    encode_response: Callable[[InferenceResult, slice], Response]
    """Takes the result of a batch and this request's slice of it. It may run in a thread."""
    options: InferenceOptions = DEFAULT_OPTIONS


class InferenceService:
    def __init__(
        self, model_cache: ModelCache, traffic: TrafficCounter, logger: PredictionLogger
    ) -> None:
        self._model_cache, self._traffic, self._logger = model_cache, traffic, logger
        self._batcher = DynamicBatcher(self._run_inline)
        self._logged_batcher = DynamicBatcher(self._run_logged_inline)
        self._log_builder = LogBatchBuilder()

    async def predict[Response](
        self, name: str, selector: str | None, request: InferenceRequest[Response]
    ) -> Response:
        """Predict with the version that `selector` names: batched, inline or in a thread."""
        cache = self._model_cache
        model, servable = cache.get_cached(name, selector) or await _run_in_thread(
            cache.get_model, name, selector
        )
        response: Response
        if model.log_predictions and request.options.record:
            response = await self._predict_logged(model, servable, request)
        elif not _can_run_inline(servable.version, request):
            responses, sample, _ = await _run_in_thread(_run_batch, servable, [request])
            [response] = responses
            if request.options.record:
                self._traffic.record_sample(sample)
        elif request.body_size <= _MAX_BATCHED_BYTES:
            response = await self._batcher.submit((servable, request.options), request)
        else:
            [response] = self._run_inline((servable, request.options), [request])
        return response

    def _run_inline(self, key: _BatchKey, requests: list[InferenceRequest[Any]]) -> list[Any]:
        servable, options = key
        responses, sample, _ = _run_batch(servable, requests)
        if options.record:
            self._traffic.record_sample(sample)
        return responses

    async def _predict_logged(
        self, model: ModelRecord, servable: ServableModel, request: InferenceRequest[Any]
    ) -> Any:
        """Return the response once its entries are committed."""
        is_small = request.body_size <= _MAX_BATCHED_BYTES
        is_cheap = is_small and _can_run_inline(servable.version, request)
        if is_cheap and self._log_builder.defers_reasons(servable):
            key = servable, request.options
            response, committed = await self._logged_batcher.submit(key, (model, request))
        else:
            build_log = partial(self._log_builder.build_batch, model)
            responses, sample, batch = await _run_in_thread(
                _run_batch, servable, [request], build_log
            )
            response, committed = responses[0], self._submit_entries(model, sample, batch)
        await committed
        return response

    def _run_logged_inline(
        self, key: _BatchKey, items: list[tuple[ModelRecord, InferenceRequest[Any]]]
    ) -> list[tuple[Any, asyncio.Future[None]]]:
        model, requests = items[-1][0], [request for _, request in items]  # the newest settings
        build_log = partial(self._log_builder.build_batch, model)
        responses, sample, batch = _run_batch(key[0], requests, build_log)
        committed = self._submit_entries(model, sample, batch)
        return [(response, committed) for response in responses]

    def _submit_entries(
        self, model: ModelRecord, sample: TrafficSample, batch: LogBatch | None
    ) -> asyncio.Future[None]:
        """The requests count as traffic only if their entries are committed."""

        def record_traffic(committed: asyncio.Future[None]) -> None:
            if not committed.cancelled() and committed.exception() is None:
                self._traffic.record_sample(sample)

        assert batch is not None
        committed: asyncio.Future[None] = self._logger.submit(model.name, batch)
        committed.add_done_callback(record_traffic)
        return committed


def _run_in_thread[Result](function: Callable[..., Result], *args: Any) -> asyncio.Future[Result]:
    return asyncio.get_running_loop().run_in_executor(_EXECUTOR, function, *args)


def _can_run_inline(version: LoadedVersion, request: InferenceRequest[Any]) -> bool:
    rows, size = request.rows, request.body_size
    if request.options.explain or not version.reads_plain_rows or size > _MAX_INLINE_BYTES:
        return False
    if isinstance(rows, CsvRows):
        if size > _MAX_BATCHED_BYTES or rows.plain is None:
            return False
        max_row_count = len(rows.plain.rows)
    elif isinstance(rows, TensorRows):
        max_row_count = rows.max_row_count
    else:
        max_row_count = size // version.decoder.min_row_bytes
    return max_row_count * version.row_cost <= _MAX_INLINE_COST


def _run_batch(
    servable: ServableModel,
    requests: list[InferenceRequest[Any]],
    build_log: Callable[[InferenceResult, CountedSources], LogBatch] | None = None,
) -> tuple[list[Any], TrafficSample, LogBatch | None]:
    """Decode, predict and encode. The requests have the same model and options."""
    version, first = servable.version, requests[0]
    decoder, source, options = version.decoder, first.rows, first.options
    if first.body_size <= _MAX_BATCHED_BYTES and version.reads_plain_rows:
        rows, counts = decoder.decode_all([request.rows for request in requests])
        check_output_size(decoder.schema, max(counts), explain=options.explain)
    else:
        rows, *counts = decode_within_limit(source, decoder, explain=options.explain)
    result = InferenceResult(servable, rows, options, is_logged=build_log is not None)
    log_batch = None
    if build_log is not None:
        sources = [(each.rows, count) for each, count in zip(requests, counts, strict=True)]
        log_batch = build_log(result, sources)
    responses, start = [], 0
    for request, row_count in zip(requests, counts, strict=True):
        responses.append(request.encode_response(result, slice(start, start + row_count)))
        start += row_count
    return responses, (version, rows.features, result.outputs, len(requests)), log_batch
