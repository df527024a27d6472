"""The request and response schemas of suggestions."""

from typing import Self

import polars as pl
from pydantic import BaseModel, Field, model_validator

from neurode.analysis.optimize.results import build_frame, list_columns
from neurode.analysis.optimize.schemas import (
    MAX_LIMITS,
    NO_MARGIN_CONFIDENCE,
    Levels,
    Limit,
    Number,
    Point,
    validate_bounds,
)
from neurode.strict import Strict

MAX_COUNT = 500
MAX_VARIED_INPUTS = 32


class SuggestRequest(Strict):
    count: int = Field(ge=1, le=MAX_COUNT)
    """The number of points."""
    bounds: dict[str, tuple[Number, Number]] = Field(default={}, max_length=MAX_VARIED_INPUTS)
    """Each numeric input's [low, high], which may exceed its range in training. By default it is
    that range."""
    fixed: Point = {}
    """The inputs that have the same value at every point."""
    limits: dict[str, Limit] = Field(default={}, max_length=MAX_LIMITS)
    """Constraints on the predicted outputs."""
    confidence: float = Field(default=0.95, ge=NO_MARGIN_CONFIDENCE, lt=1)
    """How sure it must be that a measurement meets each limit. 0.5 limits the prediction alone."""
    discrete: dict[str, Levels | None] = {}
    """An input's only values, or null if it is continuous. By default this is detected."""

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        validate_bounds(self.bounds)
        if names := self.fixed.keys() & {*self.bounds, *self.discrete}:
            raise ValueError(
                f"'{min(names)}' is in 'fixed', so omit it from 'bounds' and 'discrete'."
            )
        return self


class SuggestResult(BaseModel):
    points: list[Point]
    """Rows with every input, the most informative first."""
    outputs: list[dict[str, float]]
    """The prediction at each point."""
    confidence: float | None
    """The confidence with which each limit holds. Null if none has a margin."""
    notes: list[str]

    def to_frame(self) -> pl.DataFrame:
        outputs = list_columns([*self.outputs[0]], self.outputs)
        return build_frame(
            *list_columns([*self.points[0]], self.points),
            *((f"predicted_{name}", values) for name, values in outputs),
        )
