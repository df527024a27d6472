"""The Open Inference Protocol over REST: a tensor codec around `InferenceService.predict`."""

from functools import partial

from neurode.api.auth import Headers
from neurode.api.fast_path import FastPathRoute, RequestContext
from neurode.api.routing import check_query_names, process_body
from neurode.api.v2.inputs import InputTensors, parse_request
from neurode.api.v2.outputs import encode_response
from neurode.api.v2.routes import MODEL_PATHS, router
from neurode.inference.service import InferenceRequest

__all__ = ["router"]


async def handle_infer(context: RequestContext) -> bytes | tuple[bytes, Headers]:
    if context.query:
        check_query_names([context.query.partition(b"=")[0].decode("latin-1")], set())
    parsed = await process_body(partial(parse_request, context.headers), context.body)
    size, path = len(context.body), context.path
    rows = InputTensors(parsed.inputs, size)
    request = InferenceRequest(rows, size, partial(encode_response, parsed))
    return await context.service.inference.predict(path["name"], path.get("version"), request)


FAST_PATH_ROUTES = [
    FastPathRoute(f"/v2{path}/infer", "predict", handle_infer) for path in MODEL_PATHS
]
