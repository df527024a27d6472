"""Maps error responses to the classes of `neurode.errors`, and defines client-side errors."""

import httpx

from neurode import errors
from neurode.client.responses import Job, Json
from neurode.errors import BadCell, NeurodeError

_ERROR_CLASS_BY_STATUS: dict[int, type[NeurodeError]] = {
    401: errors.Unauthorized,
    403: errors.Forbidden,
    404: errors.NotFound,
    409: errors.Conflict,
    413: errors.TooLarge,
    422: errors.InvalidInput,
    429: errors.Busy,
    503: errors.Unavailable,
}
_API_KEY_HINT = (
    "Set the environment variable NEURODE_KEY (or Client(key=...) in Python) to "
    "the server's NEURODE_ADMIN_KEY, or a key from 'neurode keys create'."
)


class Unreachable(NeurodeError):
    """No response was received. With the code `no_reply`, the request may have been executed."""


class JobFailed(NeurodeError):
    """The job failed or was cancelled."""

    def __init__(self, job: Job) -> None:
        error = job["error"] or {"code": "cancelled", "detail": f"Job {job['id']} was cancelled."}
        super().__init__(error["code"], error["detail"], _parse_cell_errors(error))
        self.job = job


class PartlyLearned(NeurodeError):
    """The first `learned` rows were committed before a later chunk failed."""

    def __init__(self, cause: NeurodeError, learned: int) -> None:
        detail = f"The first {learned:,} rows were learned, so do not send them again. Then: "
        super().__init__(cause.code, detail + cause.detail, cause.cells)
        self.learned = learned


def parse_error(response: httpx.Response) -> NeurodeError:
    error_class = _ERROR_CLASS_BY_STATUS.get(response.status_code, NeurodeError)
    if "problem+json" not in response.headers.get("content-type", ""):
        return build_foreign_response_error(response, error_class)
    problem = response.json()
    detail = problem["detail"]
    if error_class is errors.Unauthorized:
        has_key = "authorization" in response.request.headers
        cause = "The API key is invalid." if has_key else "The server requires an API key."
        detail = f"{cause} {_API_KEY_HINT}"
    elif error_class is NeurodeError:
        detail += f" The request id is {problem['request_id']}."
    return error_class(problem["code"], detail, _parse_cell_errors(problem))


def build_foreign_response_error(
    response: httpx.Response, error_class: type[NeurodeError] = NeurodeError
) -> NeurodeError:
    return error_class(
        "foreign_reply",
        f"{response.url.netloc.decode()} returned {response.status_code} {response.reason_phrase}, "
        "which is not a Neurode response. Check NEURODE_URL and any proxy.",
    )


def _parse_cell_errors(problem: Json) -> list[BadCell]:
    return [BadCell(c["row"], c["column"], c["message"]) for c in problem.get("errors", [])]
