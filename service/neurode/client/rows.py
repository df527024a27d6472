"""One interface to the input rows of `predict` and `learn`: dicts or frames."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import msgspec

from neurode.client.responses import Json
from neurode.client.values import to_builtin

Row = Mapping[str, Any]


class Frame(Protocol):
    """A pandas or Polars DataFrame."""

    @property
    def columns(self) -> Any: ...


class RowSource(Protocol):
    def __len__(self) -> int: ...

    def encode_json(self, start: int, end: int) -> bytes:
        """Encode the rows from `start` to `end` as a JSON array of objects."""

    def format_predictions(
        self, predictions: list[Json], get_sequence_column: Callable[[], str | None]
    ) -> Any:
        """Convert `predictions` to the input's type. `get_sequence_column` queries the server."""


def wrap_rows(rows: Row | Sequence[Row] | Frame, keep: Sequence[str] = ()) -> RowSource:
    if isinstance(rows, Mapping | list | tuple):
        if keep:
            raise TypeError("keep requires rows to be a DataFrame.")
        return _DictRows(rows)
    from neurode.client.frames import FrameRows

    return FrameRows(rows, keep)


class _DictRows:
    def __init__(self, rows: Row | Sequence[Row]) -> None:
        self._is_single = isinstance(rows, Mapping)
        self._rows = [rows] if isinstance(rows, Mapping) else rows
        if not all(isinstance(row, Mapping) for row in self._rows):
            raise TypeError("Each row must be a dict that maps column names to values.")

    def __len__(self) -> int:
        return len(self._rows)

    def encode_json(self, start: int, end: int) -> bytes:
        chunk = [
            {str(name): to_builtin(value) for name, value in row.items()}
            for row in self._rows[start:end]
        ]
        return msgspec.json.encode(chunk, enc_hook=str)

    def format_predictions(
        self, predictions: list[Json], get_sequence_column: Callable[[], str | None]
    ) -> Any:
        return predictions[0] if self._is_single else predictions
