"""Errors a caller can act on. The API maps each class to an HTTP status in one place."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

MAX_LISTED_CELLS = 20
_MAX_COMPARED_LENGTH = 200  # a comparison's cost grows with the length


@dataclass(frozen=True)
class BadCell:
    """`row` counts data rows from 0, like an index into a request's `rows`."""

    row: int
    column: str
    message: str


class NeurodeError(Exception):
    """`code` is stable and machine-readable. `detail` gives the cause and how to correct it."""

    def __init__(self, code: str, detail: str, cells: Sequence[BadCell] = ()) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail
        self.cells = list(cells[:MAX_LISTED_CELLS])

    def __reduce__(self) -> tuple[object, ...]:
        """Support pickling, which returns an error from a reader process."""
        return type(self), (self.code, self.detail, self.cells)


class InvalidInput(NeurodeError):
    """The request or file is invalid, so a retry will fail too."""


class TooLarge(NeurodeError):
    """The input exceeds a limit in `neurode.limits`."""


class NotFound(NeurodeError):
    """No such dataset, job, model, version or alias."""


class Conflict(NeurodeError):
    """The change would break something that is in use."""


class Unauthorized(NeurodeError):
    """No key, or an unknown one."""


class Forbidden(NeurodeError):
    """The key is valid, but lacks the permission."""


class Busy(NeurodeError):
    """A queue is full; the same request can succeed later."""


class Unavailable(NeurodeError):
    """The database is unreachable or cannot write; the same request can succeed later."""


def suggest_name(name: str, candidates: Iterable[str]) -> str:
    """Return a sentence that suggests the closest candidate, or "" if none is similar."""
    by_casefold = {candidate.casefold(): candidate for candidate in candidates}
    matches = get_close_matches(name[:_MAX_COMPARED_LENGTH].casefold(), by_casefold, n=1)
    return f" Did you mean '{by_casefold[matches[0]]}'?" if matches else ""
