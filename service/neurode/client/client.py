"""The client's methods for prediction, online learning, models and API keys."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, Self, TypedDict, Unpack, cast, overload

from neurode.client.calibration import CalibrationMixin
from neurode.client.chunking import ChunkedCall, get_default_selector
from neurode.client.connection import Connection, Route
from neurode.client.jobs import File, JobsMixin
from neurode.client.monitoring import MonitoringMixin
from neurode.client.responses import Json, Key, Learned, Model, Scope, Selector, Version
from neurode.client.review import ReviewMixin
from neurode.client.rows import Frame, Row, wrap_rows
from neurode.client.simulation import SimulationMixin


class PredictOptions(TypedDict, total=False):
    version: Selector | None
    """By default `production` if it is set, else `latest`."""
    explain: bool
    interval: float | None
    """The coverage of the prediction intervals to add, such as 0.9."""
    keep: Sequence[str]
    """A frame's columns to copy into the result, such as an identifier."""
    lexicon: Sequence[str]
    """The candidate words for handwriting recognition."""


class Client(JobsMixin, CalibrationMixin, MonitoringMixin, ReviewMixin, SimulationMixin):
    """An error response raises a `NeurodeError` with the server's `code`, `detail` and `cells`."""

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        timeout: float = 600,
        retries: int = 6,
        progress: bool = True,
    ) -> None:
        """`url` defaults to NEURODE_URL, then http://127.0.0.1:8000, and `key` to NEURODE_KEY.
        `timeout` is the read timeout in seconds. `progress` shows progress bars on a terminal."""
        url = url or os.environ.get("NEURODE_URL") or "http://127.0.0.1:8000"
        self._connection = Connection(url, key or os.environ.get("NEURODE_KEY"), timeout, retries)
        self._show_progress, self._timeout = progress, timeout

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @overload
    def predict[SameFrame: Frame](
        self, model: str, rows: SameFrame, **options: Unpack[PredictOptions]
    ) -> SameFrame: ...
    @overload
    def predict(self, model: str, rows: Row, **options: Unpack[PredictOptions]) -> Json: ...
    @overload
    def predict(
        self, model: str, rows: Sequence[Row], **options: Unpack[PredictOptions]
    ) -> list[Json]: ...
    def predict(self, model: str, rows: Any, **options: Unpack[PredictOptions]) -> Any:
        """Return a frame for a frame, a list for a list of dicts, and one prediction for one dict.
        All predictions come from the same version, and include its number."""
        if unknown_options := options.keys() - PredictOptions.__optional_keys__:
            raise TypeError(f"predict() has no option '{min(unknown_options)}'.")
        query = {name: options.get(name) for name in ("explain", "interval")}
        extra_fields = {"lexicon": options["lexicon"]} if "lexicon" in options else {}
        row_source = wrap_rows(rows, options.get("keep", ()))
        call = ChunkedCall(self._connection, model, options.get("version"), row_source)
        return call.predict(query, extra_fields)

    @overload
    def learn[SameFrame: Frame](self, model: str, rows: SameFrame) -> Learned[SameFrame]: ...
    @overload
    def learn(self, model: str, rows: Row) -> Learned[Json]: ...
    @overload
    def learn(self, model: str, rows: Sequence[Row]) -> Learned[list[Json]]: ...
    def learn(self, model: str, rows: Any) -> Learned[Any]:
        """Update the online model. Up to 100,000 rows are applied atomically. More are sent in
        chunks; if a later chunk fails, `PartlyLearned` has the number of rows applied."""
        return ChunkedCall(self._connection, model, "latest", wrap_rows(rows)).learn()

    def get_live_copy(self, model: str) -> Json:
        """Return the online model's `metrics`, `guard` and `verdict`."""
        return cast(Json, self._connection.get(["models", model, "live"]))

    def accept_held_rows(self, model: str) -> Json:
        return cast(Json, self._connection.request("POST", ["models", model, "live", "accept"]))

    def discard_held_rows(self, model: str) -> Json:
        return cast(Json, self._connection.request("DELETE", ["models", model, "live", "held"]))

    def models(self) -> Iterator[Model]:
        return self._connection.paginate(["models"])

    def model(self, model: str) -> Model:
        return cast(Model, self._connection.get(["models", model]))

    def versions(self, model: str) -> Iterator[Version]:
        """List the model's versions, newest first."""
        return self._connection.paginate(["models", model, "versions"])

    def version(self, model: str, version: Selector | None = None) -> Version:
        """In every method, `version` defaults to the version that `predict` uses."""
        return cast(Version, self._connection.get(self._resolve_version(model, version)))

    def promote(
        self,
        model: str,
        version: Selector,
        alias: str = "production",
        *,
        comment: str | None = None,
    ) -> int:
        """Point an alias at a version, newer or older. Returns the version's number.
        The alias's history keeps `comment`."""
        route, body = ["models", model, "aliases", alias], {"version": version, "comment": comment}
        return int(self._connection.request("PUT", route, body)["version"])

    def freeze(self, model: str, source: Selector = "latest", **fields: Any) -> Version:
        """Save the online model, or a copy of `source`, as a new version. `fields` are those of
        POST /versions, such as `policy`."""
        route = ["models", model, "versions"]
        return cast(Version, self._connection.request("POST", route, {"from": source, **fields}))

    @overload
    def rules(self, model: str, version: Selector | None = None) -> Json: ...
    @overload
    def rules(
        self, model: str, version: Selector | None = None, *, format: Literal["text", "sql"]
    ) -> str: ...
    def rules(self, model: str, version: Selector | None = None, *, format: str = "json") -> Any:
        """Return the rules of a model created by `extract_rules` or the `neurorule` algorithm."""
        return self._connection.get(self._resolve_version(model, version, "rules"), format=format)

    def weights(self, model: str, version: Selector | None = None) -> Json:
        return cast(Json, self._connection.get(self._resolve_version(model, version, "weights")))

    def save_weights(
        self,
        model: str,
        file: File,
        version: Selector | None = None,
        *,
        format: Literal["json", "safetensors", "onnx"],
    ) -> Path:
        route = self._resolve_version(model, version, "weights")
        return self._connection.download(route, Path(file), format=format)

    def export_version(self, model: str, file: File, version: Selector | None = None) -> Path:
        """Write the version to one file, for `import_version` on another server."""
        route = self._resolve_version(model, version, "export")
        return self._connection.download(route, Path(file))

    def import_version(
        self,
        model: str,
        file: File,
        *,
        replace: bool = False,
        acknowledge_protected: Sequence[str] = (),
    ) -> Version:
        """`replace` serves it even if it has other columns than the version in service.
        `acknowledge_protected` lists the protected attributes that the file's policy may use."""
        route = ["models", model, "import"]
        query = {"replace": replace or None, "acknowledge_protected": acknowledge_protected}
        return cast(Version, self._connection.request("POST", route, Path(file), query=query))

    def keys(self) -> Iterator[Key]:
        return self._connection.paginate(["keys"])

    def create_key(
        self, name: str, scopes: Sequence[Scope], models: Sequence[str] | None = None
    ) -> Key:
        """The result's `key` is the secret, which cannot be retrieved again."""
        request = {"name": name, "scopes": scopes, "models": models}
        return cast(Key, self._connection.request("POST", ["keys"], request))

    def revoke_key(self, key_id: str) -> None:
        self._connection.request("DELETE", ["keys", key_id])

    def _resolve_version(self, model: str, version: Selector | None, *segments: str) -> Route:
        selector = get_default_selector(self.model(model)) if version is None else version
        return ["models", model, "versions", selector, *segments]
