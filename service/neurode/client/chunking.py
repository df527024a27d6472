"""Splits large predict and learn calls into several requests."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec

from neurode.client.connection import Connection
from neurode.client.errors import PartlyLearned
from neurode.client.responses import Json, Learned, Model, Selector
from neurode.client.rows import RowSource
from neurode.errors import Conflict, Forbidden, NeurodeError, TooLarge

_MAX_LEARN_CHUNK_ROWS = 100_000
_PREDICT_CHUNK_BYTES = 2**22
_MAX_EXPLAIN_CHUNK_ROWS = 200
_SAMPLE_ROWS = 20
_SKIPPED_ROW_CODES = {"excluded_by_filter", "no_delayed_value"}


def get_default_selector(model: Model) -> str:
    return "production" if "production" in model["aliases"] else "latest"


@dataclass
class ChunkedCall:
    """One predict or learn call. Its model version is fetched lazily, as few calls need it."""

    connection: Connection
    model: str
    selector: Selector | None
    rows: RowSource

    def predict(self, query: Json, extra_fields: Json) -> Any:
        """`extra_fields` are the request body's fields other than `rows`."""
        chunk_rows = len(self.rows)
        if chunk_rows > 1:
            sample_rows = min(chunk_rows, _SAMPLE_ROWS)
            sample_bytes = len(self.rows.encode_json(0, sample_rows))
            max_rows = max(1, _PREDICT_CHUNK_BYTES * sample_rows // sample_bytes)
            max_rows = min(max_rows, _MAX_EXPLAIN_CHUNK_ROWS) if query["explain"] else max_rows
            # An online model may change between chunks, so it is split only on a 413 response.
            if chunk_rows > max_rows and self._can_split() and self._version.get("version"):
                chunk_rows = max_rows

        def send_chunk(body: Json, is_only_chunk: bool) -> Any:
            number = None if is_only_chunk else self._version.get("version")
            return self.connection.request(
                "POST",
                ["models", self.model, "predict"],
                extra_fields | body,
                query=query | {"version": number or self.selector},
                is_safe_to_retry=self._is_logging_disabled,
            )

        predictions: list[Json] = []
        for _, response in self._send_chunks(chunk_rows, send_chunk, self._can_split):
            version_fields = {"version": response["version"], "revision": response["revision"]}
            if predictions and not version_fields.items() <= predictions[0].items():
                raise Conflict(
                    "model_changed",
                    f"Model '{self.model}' was updated between two chunks of this prediction. "
                    "Freeze it, and predict with that version's number.",
                )
            for prediction in response["predictions"]:
                prediction.update(version_fields)
            predictions += response["predictions"]
        return self.rows.format_predictions(predictions, self._get_sequence_column)

    def learn(self) -> Learned[Any]:
        def send_chunk(body: Json, _: bool) -> Any:
            route = ["models", self.model, "learn"]
            return self.connection.request("POST", route, body, idempotent=True)

        def can_split() -> bool:
            return len(self.rows) > _MAX_LEARN_CHUNK_ROWS and self._can_split()

        chunk_rows = _MAX_LEARN_CHUNK_ROWS if can_split() else len(self.rows)
        predictions: list[Json] = []
        row_count = 0
        try:
            for end, response in self._send_chunks(chunk_rows, send_chunk, can_split):
                for prediction in response["predictions"]:
                    if "row" in prediction:  # it ends a resampled interval
                        prediction["row"] += row_count
                row_count = end
                predictions += response["predictions"]
        except NeurodeError as error:
            if row_count:
                raise PartlyLearned(error, row_count) from error
            raise
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(f"{row_count:,} rows were learned, and the next chunk may be too.")
            raise
        codes = (warning["code"] for each in predictions for warning in each.get("warnings", ()))
        row_count -= sum(code in _SKIPPED_ROW_CODES for code in codes)
        formatted = self.rows.format_predictions(predictions, self._get_sequence_column)
        fields = {name: response[name] for name in ("version", "revision", "served", "guard")}
        return Learned(rows=row_count, predictions=formatted, **fields)

    def _send_chunks(
        self, size: int, send_chunk: Callable[[Json, bool], Json], can_split: Callable[[], bool]
    ) -> Iterator[tuple[int, Json]]:
        """Yield each chunk's end index and response. A 413 response halves the chunk `size`."""
        encode, total = self.rows.encode_json, len(self.rows)
        start, chunk = 0, encode(0, size)
        with ThreadPoolExecutor(1) as executor:
            while True:
                end = min(start + size, total)
                # Encode the next chunk while the server processes this one.
                next_chunk = executor.submit(encode, end, end + size) if end < total else None
                try:
                    response = send_chunk({"rows": msgspec.Raw(chunk)}, end - start == total)
                except NeurodeError as error:
                    if not (isinstance(error, TooLarge) and end - start > 1 and can_split()):
                        raise _offset_row_indices(error, start) from None
                    size = (end - start + 1) // 2
                    chunk = encode(start, start + size)
                    continue
                yield end, response
                if next_chunk is None:
                    return
                start, chunk = end, next_chunk.result()

    @cached_property
    def _version(self) -> Json:
        """The version's record, or {} if the API key lacks the `read` scope. `version` is None
        for an online model with updates, which has no immutable number."""
        with suppress(Forbidden):
            record = self.connection.get(["models", self.model])
            selector = get_default_selector(record) if self.selector is None else self.selector
            version: Json = self.connection.get(["models", self.model, "versions", selector])
            has_updates = selector == "latest" and record["revision"] > 0
            return version | {"version": None} if has_updates else version
        return {}

    def _can_split(self) -> bool:
        """Return whether the rows are known to be independent: no sequences or windows."""
        schema = self._version.get("input_schema")
        return schema is not None and not (schema["sequence"] or schema["window"])

    def _get_sequence_column(self) -> str | None:
        return self._version["input_schema"]["sequence"]["id"] if self._version else None

    def _is_logging_disabled(self) -> bool:
        with suppress(NeurodeError):
            return not self.connection.get(["models", self.model])["log_predictions"]
        return False


def _offset_row_indices(error: NeurodeError, offset: int) -> NeurodeError:
    """Convert the error's row indices from the chunk to the caller's table."""
    detail = re.sub(r"^Row (\d+)", lambda match: f"Row {int(match[1]) + offset}", error.detail)
    cells = [replace(cell, row=cell.row + offset) for cell in error.cells]
    return type(error)(error.code, detail, cells)
