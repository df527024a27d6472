"""The request schema of input optimization."""

from collections.abc import Iterable
from itertools import product
from math import prod
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from neurode.arrays import F64
from neurode.errors import TooLarge
from neurode.strict import Strict

MAX_POINTS = 4096
MAX_SETTINGS = 16
MAX_LIMITS = 16
_MAX_CYCLE_LIMITS = 8
_MAX_LEVELS = 32
_MAX_FRONT_SIZE = 32
NO_MARGIN_CONFIDENCE = 0.5

Value = bool | int | float | str | None
Point = dict[str, Value]
Number = Annotated[float, Field(ge=-1e100, le=1e100)]
Distance = Annotated[float, Field(gt=0, le=1e100)]
Levels = Annotated[list[Number], Field(min_length=1, max_length=_MAX_LEVELS)]
Weights = Annotated[dict[str, Number], Field(min_length=1)]
PerPoint = Number | list[Number]
"""One number for all the points, or one for each, in their order."""


def expand_values(values: PerPoint | list[float | None] | None, count: int) -> F64:
    """Return [count], with NaN for None."""
    return np.broadcast_to(np.array(values, np.float64), count)


class WeightedSum(Strict):
    """The name of an output or a setting, or several with the weights of their sum."""

    minimize: str | Weights | None = None
    """The output or weighted sum to minimise."""
    maximize: str | Weights | None = None
    """The output or weighted sum to maximise."""

    def _require_one_field(self, **fields: object) -> None:
        if sum(value is not None for value in fields.values()) != 1:
            raise ValueError(f"Give exactly one of {', '.join(map(repr, fields))}.")
        if self.weights and not any(self.weights.values()):
            raise ValueError("Give at least one output a weight other than 0.")

    @property
    def weights(self) -> dict[str, float]:
        objective = self.maximize if self.minimize is None else self.minimize
        return {objective: 1.0} if isinstance(objective, str) else objective or {}

    @property
    def sign(self) -> int:
        """The factor that makes the sum one to minimize."""
        return 1 if self.maximize is None else -1


class Objective(WeightedSum):
    target: Annotated[dict[str, PerPoint], Field(min_length=1)] | None = None
    """The value that each output should reach, for all points or for each. The objective is then
    the sum of the absolute differences."""

    @model_validator(mode="after")
    def _validate_direction(self) -> Self:
        self._require_one_field(minimize=self.minimize, maximize=self.maximize, target=self.target)
        return self


class Pareto(WeightedSum):
    count: int = Field(default=9, ge=2, le=_MAX_FRONT_SIZE)
    """The most solutions on the front, with both of its ends."""

    @model_validator(mode="after")
    def _validate_direction(self) -> Self:
        self._require_one_field(minimize=self.minimize, maximize=self.maximize)
        return self


def _validate_limit(minimum: object, maximum: object) -> None:
    if minimum is None and maximum is None:
        raise ValueError("Give 'min', 'max' or both.")
    lows, highs = (np.array(each, np.float64, ndmin=1) for each in (minimum, maximum))
    if len(lows) == len(highs) or 1 in (len(lows), len(highs)):
        lows, highs = np.broadcast_arrays(lows, highs)
        for index in np.flatnonzero(lows >= highs):
            raise ValueError(
                f"'min' must be below 'max', got {lows[index]:g} and {highs[index]:g}. To reach "
                "one value, allow a tolerance, or use the objective 'target'."
            )


class Limit(Strict):
    min: Number | None = None
    """The output's lower limit."""
    max: Number | None = None
    """The output's upper limit."""

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        _validate_limit(self.min, self.max)
        return self


class PointLimit(Strict):
    min: Number | list[Number | None] | None = None
    """The output's lower limit, for all points or for each. Null is no limit."""
    max: Number | list[Number | None] | None = None
    """The output's upper limit, likewise."""

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        _validate_limit(self.min, self.max)
        return self


class CycleRequest(Strict):
    weights: list[Annotated[float, Field(ge=0, le=1e100)]] | None = None
    """Each point's weight, such as the time spent there. They are divided by their sum, and are
    equal by default."""
    limits: dict[str, Limit] = Field(default={}, max_length=_MAX_CYCLE_LIMITS)
    """Constraints on the outputs' weighted means."""

    @model_validator(mode="after")
    def _validate_weights(self) -> Self:
        if self.weights is not None and not any(self.weights):
            raise ValueError("Give at least one point a weight above 0 in 'weights'.")
        return self


def validate_bounds(bounds: dict[str, tuple[float, float]]) -> None:
    for name, (low, high) in bounds.items():
        if low > high:
            raise ValueError(f"'bounds.{name}' must be [low, high], got {[low, high]}.")


def require_subset(
    field: str, names: Iterable[str], superset_field: str, superset: Iterable[str]
) -> None:
    if unknown := set(names).difference(superset):
        raise ValueError(f"'{field}' names '{min(unknown)}', which is not in '{superset_field}'.")


class OptimizeRequest(Strict):
    points: Annotated[list[Point], Field(min_length=1)] | None = None
    """The operating points. Each gives every input that is not in `bounds`."""
    grid: dict[str, Annotated[list[Value], Field(min_length=1)]] | None = None
    """In place of `points`: the values of each fixed input. Every combination is a point, and the
    last input varies fastest."""
    bounds: dict[str, tuple[Number, Number]] = Field(default={}, max_length=MAX_SETTINGS)
    """The inputs to optimise, each with its [low, high]. Without `bounds` and `objective`, the
    result is a map of the predicted outputs."""
    objective: Objective | None = None
    limits: dict[str, PointLimit] = Field(default={}, max_length=MAX_LIMITS)
    """Constraints on the outputs at each point."""
    confidence: float = Field(default=0.95, ge=NO_MARGIN_CONFIDENCE, lt=1)
    """How sure it must be that a measurement meets each limit of a regression. 0.5 limits the
    prediction alone."""
    discrete: dict[str, Levels | None] = {}
    """A setting's only values, or null if it is continuous. By default this is detected."""
    allow_unswept: bool = False
    """Optimise a setting even if other inputs determined it in the training rows."""
    max_step: dict[str, Distance] = {}
    """The maximum difference in a setting between adjacent points of a map."""
    cycle: CycleRequest | None = None
    """Optimise the objective's weighted mean over the points, within limits on weighted means."""
    base_map: dict[str, PerPoint] = {}
    """A setting's present value, for all points or for each. It fills the points that have no
    solution. Without `bounds`, it names outputs."""
    max_distance: dict[str, Distance] = {}
    """The maximum difference between a setting and its value in `base_map`."""
    pareto: Pareto | None = None
    """A second objective. The result's `front` is the trade-off between the two."""

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if self.points is not None and self.grid is not None:
            raise ValueError("Give either 'points' or 'grid', not both.")
        if bool(self.bounds) != (self.objective is not None):
            raise ValueError(
                "Give both 'bounds' and 'objective', or neither for a map of the predicted outputs."
            )
        for field in ("limits", "cycle", "pareto"):
            if getattr(self, field) and not self.bounds:
                raise ValueError(f"'{field}' needs 'bounds' and an 'objective'.")
        validate_bounds(self.bounds)
        for field in ("max_step", "discrete", "max_distance", *["base_map"] * bool(self.bounds)):
            require_subset(field, getattr(self, field), "bounds", self.bounds)
        require_subset("max_distance", self.max_distance, "base_map", self.base_map)
        self._validate_lengths()
        return self

    def _validate_lengths(self) -> None:
        targets = (self.objective and self.objective.target) or {}
        fields: dict[str, object] = {"cycle.weights": self.cycle and self.cycle.weights}
        fields |= {f"base_map.{name}": values for name, values in self.base_map.items()}
        fields |= {f"objective.target.{name}": values for name, values in targets.items()}
        for name, limit in self.limits.items():
            fields |= {f"limits.{name}.min": limit.min, f"limits.{name}.max": limit.max}
        for field, values in fields.items():
            if isinstance(values, list) and len(values) != self.point_count:
                raise ValueError(
                    f"'{field}' needs one value for each of the {self.point_count:,} points, got "
                    f"{len(values):,}."
                )

    @property
    def point_count(self) -> int:
        return len(self.points) if self.points else prod(map(len, (self.grid or {}).values()))

    def list_points(self) -> list[Point]:
        if (count := self.point_count) > MAX_POINTS:
            message = f"One request takes at most {MAX_POINTS:,} operating points, got {count:,}."
            raise TooLarge("limit_exceeded", f"{message} Split the map.")
        grid = self.grid or {}
        return self.points or [dict(zip(grid, row, strict=True)) for row in product(*grid.values())]
