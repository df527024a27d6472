"""Running a window model over whole traces."""

from collections.abc import Sequence
from typing import Any, TypedDict, cast

import msgspec

from neurode.client.connection import Connection
from neurode.client.responses import Json, Selector
from neurode.client.rows import Frame, Row, wrap_rows


class Simulation(TypedDict):
    model: str
    version: int
    revision: int
    metrics: Json | None
    """The error against the measured targets, if the rows have any."""
    notes: list[str]
    predictions: Any
    """One for each row: a frame for a frame, and a list for a list."""


class SimulationMixin:
    _connection: Connection

    def simulate(
        self,
        model: str,
        rows: Frame | Sequence[Row],
        *,
        version: Selector | None = None,
        group: str | None = None,
        keep: Sequence[str] = (),
    ) -> Simulation:
        """Run a window model on its own outputs. `group` is the column that tells traces apart,
        and `keep` lists a frame's columns to copy into the predictions."""
        source = wrap_rows(rows, keep)
        response = self._connection.request(
            "POST",
            ["models", model, "simulate"],
            {"rows": msgspec.Raw(source.encode_json(0, len(source)))},
            query={"version": version, "group": group},
            is_safe_to_retry=lambda: True,
        )
        response["predictions"] = source.format_predictions(response["predictions"], lambda: None)
        return cast(Simulation, response)
