"""The client's methods for reviewing a version: its report, its notes and the alias history."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import cast

from neurode.client.connection import Connection, Route
from neurode.client.jobs import File
from neurode.client.responses import Json, Selector


class ReviewMixin:
    _connection: Connection
    _resolve_version: Callable[..., Route]

    def save_report(self, model: str, file: File, version: Selector | None = None) -> Path:
        """Write the version's validation report, a self-contained HTML page."""
        return self._connection.download(
            self._resolve_version(model, version, "report"), Path(file)
        )

    def add_note(self, model: str, text: str, version: Selector | None = None) -> Json:
        """Add a permanent note to a version. The server records the key's name and the time."""
        route = self._resolve_version(model, version, "notes")
        return cast(Json, self._connection.request("POST", route, {"text": text}))

    def list_notes(self, model: str, version: Selector | None = None) -> Iterator[Json]:
        """List the notes that users added to a version, newest first."""
        return self._connection.paginate(self._resolve_version(model, version, "notes"))

    def list_alias_moves(self, model: str, alias: str = "production") -> Iterator[Json]:
        """List the alias's history, newest first."""
        return self._connection.paginate(["models", model, "aliases", alias, "history"])
