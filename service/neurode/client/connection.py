"""HTTP transport. A request is retried only if that cannot repeat a side effect."""

import random
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from ipaddress import ip_address
from itertools import count
from pathlib import Path
from time import sleep
from typing import Any
from urllib.parse import quote

import httpx
import msgspec

from neurode import __version__
from neurode.client.errors import Unreachable, build_foreign_response_error, parse_error
from neurode.client.responses import Json
from neurode.errors import InvalidInput

Route = Sequence[str | int]
"""The unencoded path segments under /v1."""

_CONNECT_ERRORS = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_TRANSIENT_STATUSES = (429, 502, 503, 504)
_BASE_BACKOFF = 0.25  # seconds
_MAX_BACKOFF = 60


class Connection:
    def __init__(self, url: str, key: str | None, timeout: float, retries: int) -> None:
        base_url, headers = _parse_base_url(url), {"User-Agent": f"neurode/{__version__}"}
        if key := (key or "").strip():
            if not key.isprintable():
                raise InvalidInput("invalid_key", "The key has a control character. Copy it again.")
            headers["Authorization"] = f"Bearer {key}"
        self._http = httpx.Client(
            base_url=base_url,
            headers=httpx.Headers(headers, encoding="utf-8"),
            timeout=httpx.Timeout(timeout, connect=min(timeout, 10)),
            # With an explicit transport, httpx ignores the environment's proxy settings.
            transport=httpx.HTTPTransport() if _is_loopback(base_url.host) else None,
        )
        self._retries = retries
        self._has_connected = False

    def close(self) -> None:
        self._http.close()

    def get(self, route: Route, **query: Any) -> Any:
        return self.request("GET", route, query=query)

    def paginate(self, route: Route, **query: Any) -> Iterator[Any]:
        """Yield every item of a collection, fetching one page at a time."""
        page = self.get(route, **query)
        yield from page["items"]
        while page["next"] is not None:
            page = self.get(route, cursor=page["next"], **query)
            yield from page["items"]

    def download(self, route: Route, file: Path, **query: Any) -> Path:
        with replace_atomically(file) as temporary_file:
            self.request("GET", route, query=query, output_file=temporary_file)
        return file

    def request(
        self,
        method: str,
        route: Route,
        body: Json | bytes | Path | None = None,
        *,
        query: Json | None = None,
        idempotent: bool = False,
        is_safe_to_retry: Callable[[], bool] = lambda: False,
        output_file: Path | None = None,
    ) -> Any:
        """Return the response's JSON or text, or write it to `output_file`. A request that may have
        reached the server is retried only if it is a GET, is `idempotent` (sent with an
        Idempotency-Key), or `is_safe_to_retry()` is true."""
        path = _build_path(route)
        if isinstance(body, Path) and body.is_fifo():
            raise InvalidInput("not_a_file", f"'{body}' is a pipe. Save it as a file first.")
        headers = {"Idempotency-Key": secrets.token_urlsafe(18)} if idempotent else {}
        if isinstance(body, dict | bytes):
            headers["Content-Type"] = "application/json"
        if isinstance(body, dict):
            body = msgspec.json.encode(body, enc_hook=_encode_array)
        params = {name: value for name, value in (query or {}).items() if value is not None}
        request = {"method": method, "url": path, "params": params, "headers": headers}
        for attempt in count():
            delay = random.uniform(0.75, 1) * min(_BASE_BACKOFF * 2**attempt, _MAX_BACKOFF)
            try:
                response = self._send(request, body, output_file)
            except httpx.RequestError as cause:
                error: Exception = self._build_unreachable_error(cause)
                had_no_effect = isinstance(cause, _CONNECT_ERRORS)
                # Retry a failed connection only after an earlier success, as in a restart.
                is_transient = self._has_connected or not had_no_effect
            else:
                if response.is_success:
                    return None if output_file else _decode_body(response)
                error, status = parse_error(response), response.status_code
                had_no_effect, is_transient = status == 429, status in _TRANSIENT_STATUSES
                retry_after = response.headers.get("retry-after", "")
                delay = int(retry_after) if retry_after.isdecimal() else delay
            if not is_transient or attempt >= self._retries or delay > _MAX_BACKOFF:
                break
            if not (had_no_effect or idempotent or method == "GET" or is_safe_to_retry()):
                break
            sleep(delay)
        raise error

    def _send(self, request: Json, body: bytes | Path | None, file: Path | None) -> httpx.Response:
        """Send the request once. A successful response is written to `file`, if one is given."""
        with ExitStack() as stack:
            content = stack.enter_context(body.open("rb")) if isinstance(body, Path) else body
            response = stack.enter_context(self._http.stream(**request, content=content))
            self._has_connected = True
            if file is not None and response.is_success:
                stack.enter_context(file.open("wb")).writelines(response.iter_bytes())
            else:
                response.read()
            return response

    def _build_unreachable_error(self, cause: httpx.RequestError) -> Unreachable:
        url = self._http.base_url.copy_with(userinfo=b"")
        reason = str(cause) or type(cause).__name__
        if isinstance(cause, _CONNECT_ERRORS):
            return Unreachable(
                "unreachable",
                f"Cannot connect to {url} ({reason}). Start a server with 'neurode serve', "
                "or set NEURODE_URL to your server's URL.",
            )
        detail = f"No response from {url} ({reason}). It may have executed the request."
        return Unreachable("no_reply", detail)


def _build_path(route: Route) -> str:
    """Return the path under /v1, with each item of `route` encoded as exactly one segment."""
    for segment in route:
        if str(segment) in ("", ".", "..") or "/" in str(segment):
            raise InvalidInput("invalid_name", f"'{segment}' is not a valid name or id.")
    return "/v1/" + "/".join(quote(str(segment), safe="") for segment in route)


@contextmanager
def replace_atomically(file: Path) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `file` unless an exception is raised."""
    temporary_file = file.with_name(f"{file.name}.{secrets.token_hex(4)}.part")
    temporary_file.touch()  # fail early if the directory is not writable
    try:
        yield temporary_file
        temporary_file.replace(file)
    finally:
        temporary_file.unlink(missing_ok=True)


def _encode_array(value: Any) -> Any:
    """Encode NumPy scalars and arrays, and a frame's `columns`."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"A {type(value).__name__} cannot be sent as JSON.")
    return value.tolist()


def _decode_body(response: httpx.Response) -> Any:
    content_type = response.headers.get("content-type", "")
    if not response.content or content_type.startswith(("text/plain", "text/csv")):
        return response.text
    try:
        return msgspec.json.decode(response.content)
    except msgspec.DecodeError:
        raise build_foreign_response_error(response) from None


def _parse_base_url(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        base_url = httpx.URL(url)
        if base_url.scheme in ("http", "https") and base_url.host:
            return base_url
    raise InvalidInput("invalid_url", f"Expected a URL like http://127.0.0.1:8000, got '{url}'.")


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
