"""The v1 predict and learn handlers. `FastPathMiddleware` calls them; `openapi` documents them."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from urllib.parse import parse_qsl

from pydantic import Field, ValidationError

from neurode.api.auth import authorize_key
from neurode.api.bodies import parse_body, slice_unchecked_rows
from neurode.api.errors import build_invalid_request_error
from neurode.api.fast_path import FastPathRoute, RequestContext
from neurode.api.routing import build_request_key, process_body
from neurode.data.row_sources import CsvRows
from neurode.errors import InvalidInput, NeurodeError
from neurode.inference.output_limit import decode_within_limit
from neurode.inference.responses import encode_csv_predictions, encode_predictions
from neurode.inference.result import InferenceOptions, InferenceResult
from neurode.inference.service import InferenceRequest
from neurode.online.update_batch import UpdateRequest
from neurode.registry.publishing import get_learn_route
from neurode.store.versions import LATEST
from neurode.strict import Strict


class PredictQuery(Strict):
    version: str | None = None
    """A number, an alias or `latest`. By default `production` if it is set, else `latest`."""
    explain: bool = False
    """Add `baseline`, `contributions` and `reasons`."""
    interval: float | None = Field(default=None, gt=0, lt=1)
    """Add prediction `intervals` with this coverage, such as 0.9."""
    record: bool = True
    """False omits the request from the traffic counts and the prediction log. It needs `admin`."""


class LearnQuery(Strict):
    version: str = LATEST
    """Only `latest` learns."""


def parse_query[Query: Strict](query: bytes, schema: type[Query]) -> Query:
    parameters = parse_qsl(query.decode("latin-1"), keep_blank_values=True)
    try:
        return schema.model_validate(dict(parameters))
    except ValidationError as error:
        raise build_invalid_request_error(error.errors(), list(schema.model_fields)) from None


@lru_cache(maxsize=256)
def _parse_predict_query(query: bytes) -> tuple[str | None, InferenceOptions]:
    parsed = parse_query(query, PredictQuery)
    return parsed.version, InferenceOptions(parsed.explain, parsed.interval, parsed.record)


async def handle_predict(context: RequestContext) -> bytes:
    name = context.path["name"]
    selector, options = _parse_predict_query(context.query)
    unchecked_rows, failure = slice_unchecked_rows(context), None
    if unchecked_rows is not None and options.record:
        # Checking the body first would cost as much as decoding it, so do so only after an error.
        request = InferenceRequest(unchecked_rows, len(context.body), encode_predictions, options)
        try:
            return await context.service.inference.predict(name, selector, request)
        except NeurodeError as error:
            failure = error
    rows, model_options = await parse_body(context)
    if failure is not None and rows == unchecked_rows:
        raise failure
    if model_options is not None:
        options = replace(options, model_options=model_options)
    if not options.record:
        authorize_key(context.key, "admin", name)
    encode_response: Callable[[InferenceResult, slice], bytes] = encode_predictions
    if isinstance(rows, CsvRows):
        rows = replace(rows, skip_non_data=True)
        encode_response = partial(encode_csv_predictions, rows)
    request = InferenceRequest(rows, len(context.body), encode_response, options)
    return await context.service.inference.predict(name, selector, request)


async def handle_learn(context: RequestContext) -> bytes:
    if context.query and (version := parse_query(context.query, LearnQuery).version) != LATEST:
        raise InvalidInput(
            "version_is_frozen",
            f"'version' must be 'latest', got '{version}': only the newest version learns online. "
            'To update an older version, first copy it with POST /versions {"from": N}.',
        )
    name = context.path["name"]
    rows, _ = await parse_body(context)
    content = rows.body if isinstance(rows, CsvRows) else rows
    build_key = partial(build_request_key, get_learn_route(name), context.key, context.headers)
    key = await process_body(lambda _: build_key(bytes(content)), context.body)
    decode = partial(decode_within_limit, rows, targets=True)
    request = UpdateRequest(lambda decoder: decode(decoder)[0], key)
    return await context.service.online_learning.submit(name, request)


FAST_PATH_ROUTES = [
    FastPathRoute("/v1/models/{name}/predict", "predict", handle_predict),
    FastPathRoute("/v1/models/{name}/learn", "learn", handle_learn),
]
