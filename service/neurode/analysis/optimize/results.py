"""The response schema of input optimization."""

from collections.abc import Mapping, Sequence
from typing import Literal

import polars as pl
from pydantic import BaseModel

from neurode.analysis.optimize.schemas import Point, Value
from neurode.arrays import F64


class Unmet(BaseModel):
    output: str
    limit: Literal["min", "max"]
    value: float
    best_attainable: float
    """The closest that the output comes to `value` without the objective and other limits. With
    a `confidence`, it includes the margin."""


class Reason(BaseModel):
    code: Literal["outside_data", "max_distance", "limit_unreachable", "limits_conflict"]
    message: str
    limits: list[Unmet] = []


class Fill(BaseModel):
    value: float
    source: Literal["base_map", "smooth", "prediction"]
    """`prediction` is an output at the filled settings."""


class Solution(BaseModel):
    point: Point
    feasible: bool
    settings: dict[str, float] | None = None
    outputs: dict[str, float] | None = None
    intervals: dict[str, list[float]] | None = None
    """The [low, high] of each limited output. Each end holds with the result's `confidence`."""
    objective: float | None = None
    reason: Reason | None = None
    """Why the point is infeasible."""
    filled: dict[str, Fill] | None = None
    """The value that a map has for each setting and output, if the point is infeasible."""
    exceeds_max_step: list[str] = []
    """The settings that are further than `max_step` from an adjacent point's."""

    def get_map_value(self, name: str, *, is_setting: bool) -> float | None:
        if (values := self.settings if is_setting else self.outputs) is not None:
            return values[name]
        return self.filled[name].value if self.filled and name in self.filled else None


class CycleResult(BaseModel):
    """Weighted means over all the points, the filled ones included."""

    feasible: bool
    """Whether the cycle's limits hold. If not, the points are the nearest solution."""
    objective: float | None = None
    outputs: dict[str, float] | None = None
    intervals: dict[str, list[float]] | None = None
    """The [low, high] of each limited mean. Each end holds with the result's `confidence`."""
    reason: Reason | None = None


class FrontSolution(BaseModel):
    objective: float
    pareto_objective: float
    outputs: dict[str, float]
    """These and both objectives are weighted means over the points."""
    settings: list[dict[str, float]]
    """For each point."""


class OptimizeResult(BaseModel):
    settings: list[str]
    outputs: list[str]
    """The names in each solution's `settings` and `outputs`."""
    feasible: int
    """The number of feasible points."""
    points: list[Solution]
    confidence: float | None = None
    """The confidence with which each limit holds. Null if none has a margin."""
    notes: list[str] = []
    cycle: CycleResult | None = None
    front: list[FrontSolution] | None = None
    """With `pareto`: from the best `objective` to the best `pareto_objective`."""

    def to_frame(self) -> pl.DataFrame:
        """Return one row for each point, or for each point of each solution of a `front`."""
        if self.front is not None:
            return self._build_front_frame(self.front)
        rows = self.points
        return build_frame(
            *list_columns([*rows[0].point], [row.point for row in rows]),
            *list_columns(self.settings, [row.settings for row in rows]),
            *list_columns(self.outputs, [row.outputs for row in rows]),
            ("objective", [row.objective for row in rows]),
            ("feasible", [row.feasible for row in rows]),
            ("reason", [row.reason.message if row.reason else None for row in rows]),
        )

    def _build_front_frame(self, front: list[FrontSolution]) -> pl.DataFrame:
        points = [row.point for row in self.points]
        rows = [solution for solution in front for _ in points]
        return build_frame(
            *list_columns([*points[0]], points * len(front)),
            *list_columns(self.settings, [row for each in front for row in each.settings]),
            *list_columns(self.outputs, [row.outputs for row in rows]),
            ("objective", [row.objective for row in rows]),
            ("pareto_objective", [row.pareto_objective for row in rows]),
            ("solution", [index for index in range(len(front)) for _ in points]),
        )


def name_values(names: list[str], values: F64) -> dict[str, float]:
    return dict(zip(names, values.tolist(), strict=True))


type Column = tuple[str, Sequence[Value]]


def list_columns(names: list[str], rows: Sequence[Mapping[str, Value] | None]) -> list[Column]:
    return [(name, [row[name] if row else None for row in rows]) for name in names]


def build_frame(*columns: Column) -> pl.DataFrame:
    """A duplicate column name gets a trailing underscore."""
    series: dict[str, pl.Series] = {}
    for name, values in columns:
        while name in series:
            name += "_"
        series[name] = pl.Series(values, strict=False)
    return pl.DataFrame(series)
