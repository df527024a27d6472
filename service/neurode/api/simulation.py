"""The simulate handler. `FastPathMiddleware` calls it, as it takes the same bodies as predict."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

from pydantic import Field

from neurode.api.auth import Headers
from neurode.api.bodies import parse_body
from neurode.api.fast_path import FastPathRoute, RequestContext
from neurode.api.predictions import parse_query
from neurode.inference.simulation import run_simulation
from neurode.strict import Strict

_CSV_HEADERS = {b"content-type": b"text/csv; charset=utf-8", b"x-content-type-options": b"nosniff"}
_EXECUTOR = ThreadPoolExecutor(2, thread_name_prefix="simulate")


class SimulateQuery(Strict):
    version: str | None = None
    """A number, an alias or `latest`. By default `production` if it is set, else `latest`."""
    group: str | None = Field(default=None, min_length=1)
    """The column that tells traces apart. By default, the model's `window.series`."""
    format: Literal["json", "csv"] = "json"


async def handle_simulate(context: RequestContext) -> bytes | tuple[bytes, Headers]:
    query = parse_query(context.query, SimulateQuery)
    rows, _ = await parse_body(context)

    def simulate_rows() -> bytes:
        _, servable = context.service.model_cache.get_model(context.path["name"], query.version)
        return run_simulation(servable, rows, query.group, as_csv=query.format == "csv")

    # A simulation takes seconds, so it must not occupy the threads of other requests.
    body = await asyncio.get_running_loop().run_in_executor(_EXECUTOR, simulate_rows)
    return (body, _CSV_HEADERS) if query.format == "csv" else body


FAST_PATH_ROUTES = [FastPathRoute("/v1/models/{name}/simulate", "predict", handle_simulate)]
