"""The client's methods for optimising settings and suggesting measurements."""

from typing import Any, Literal, overload

from neurode.client.connection import Connection
from neurode.client.responses import Json, Selector


class CalibrationMixin:
    """`fields` are those of the route's body. No call changes the server, so all are retried."""

    _connection: Connection

    @overload
    def optimize(
        self, model: str, *, format: Literal["csv", "map", "dcm"], **fields: Any
    ) -> str: ...
    @overload
    def optimize(self, model: str, *, format: Literal["json"] = "json", **fields: Any) -> Json: ...
    def optimize(
        self,
        model: str,
        *,
        format: str = "json",
        version: Selector | None = None,
        setting: str | None = None,
        output: str | None = None,
        label: str | None = None,
        **fields: Any,
    ) -> Any:
        """Return the best settings at each operating point, as JSON or as the text of a file."""
        query: Json = {"format": format, "version": version}
        query |= {"setting": setting, "output": output, "label": label}
        return self._post_read_only(model, "optimize", fields, query)

    @overload
    def suggest(self, model: str, count: int, *, format: Literal["csv"], **fields: Any) -> str: ...
    @overload
    def suggest(
        self, model: str, count: int, *, format: Literal["json"] = "json", **fields: Any
    ) -> Json: ...
    def suggest(
        self,
        model: str,
        count: int,
        *,
        format: str = "json",
        version: Selector | None = None,
        **fields: Any,
    ) -> Any:
        """Return the `points` to measure next, as JSON or as the text of a CSV file."""
        query = {"format": format, "version": version}
        return self._post_read_only(model, "suggest", {"count": count, **fields}, query)

    def _post_read_only(self, model: str, segment: str, body: Json, query: Json) -> Any:
        route = ["models", model, segment]
        return self._connection.request(
            "POST", route, body, query=query, is_safe_to_retry=lambda: True
        )
