"""A model's inputs and outputs. The schema is fitted during training and stored with the version.

These are declared wire schemas: their field names are public, and are the storage keys.
"""

from functools import cached_property
from operator import not_
from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints

from neurode.data.table import ColumnFormat
from neurode.strict import Strict

Task = Literal["classification", "regression", "transcription", "unsupervised"]
Lag = Annotated[int, Field(ge=1, le=1000)]
Sql = Annotated[str, StringConstraints(min_length=1, max_length=4000)]
DerivedName = Annotated[str, StringConstraints(pattern=r"^\S(.*\S)?$", max_length=200)]
DelayRows = Annotated[int, Field(ge=0, le=100_000)]


class Feature(Strict):
    name: str
    type: Literal["number", "category", "date", "image"]
    unit: str | None = None
    """The unit of a number, if the training file stated one."""
    categories: list[str] = []
    missing: bool = False
    """Whether any training row had a missing value."""
    low: float | None = None
    high: float | None = None
    """The range of a number or date in the training data."""
    grid: tuple[int, int] | None = None
    """The width and height that an image is downsampled to. Each of its inputs inherits this."""
    drawings: bool = False
    """The training images were strokes on a plain background, so polarity is normalized."""
    spelling: ColumnFormat = ColumnFormat()
    drifts: bool = False
    """In a window: the series is non-stationary, like a price, so its inputs are differences."""
    timeline: Literal["cyclic", "acyclic"] | None = None
    """Set if new rows lie beyond its range. A network then reads only a cyclic date's calendar
    cycles, and never the level, which is left to `Schema.trend`."""


class Trend(Strict):
    """A piecewise-linear function of time, which is added to a regression's outputs."""

    column: str
    knots: list[float] = Field(max_length=100)
    """Ascending values of `column`. Dates are days since 1970."""
    slopes: list[list[float]]
    """[targets, knots]: the slope from each knot to the next. The last continues without end."""


class Sequences(Strict):
    """Sequences in long format: one row for each step."""

    id: str
    """The column that identifies the sequence."""
    order: str | None = None
    """The column that orders the steps. The default is row order."""
    per: Literal["sequence", "step"] = "sequence"
    """Whether there is one prediction for each sequence or for each row."""


class Window(Strict):
    """A sliding window over a time series: each row's inputs include lagged rows."""

    order: str | None = None
    """The number or date column that orders the rows. The default is row order."""
    series: str | None = None
    """The column that identifies the series, such as a test run or a ticker."""
    lags: Lag | Annotated[list[Lag], Field(min_length=1, max_length=1000)] = [1, 2, 3, 5, 8, 13, 21]
    """The number of earlier rows to include, or a list of their lags."""
    horizon: int = Field(default=0, ge=0, le=100_000)
    """How many rows ahead to predict. 0 predicts the target of the latest row."""
    target_lags: bool | None = None
    """Whether lagged targets are inputs, and so must be sent to predict. By default they are only
    if there are no other features, or if the forecast targets are non-stationary."""

    @property
    def sorted_lags(self) -> list[int]:
        """`lags` as a sorted list."""
        return list(range(1, self.lags + 1)) if isinstance(self.lags, int) else sorted({*self.lags})

    @property
    def min_target_lag(self) -> int:
        """The lag of the latest target value that is known at prediction time."""
        return 0 if self.horizon else 1


class Resample(Strict):
    """One row for each interval of time, with the mean of each number."""

    column: str
    """The time: dates, or numbers, which are seconds unless the file states their unit."""
    seconds: float = Field(ge=1e-6, le=1e9)
    """The length of an interval."""


class Prepare(Strict):
    """Steps that run in the order `resample`, `delay`, `derive`, `filter`."""

    filter: Sql | None = None
    """A SQL condition on one row, such as `coolant > 80`. Only rows that meet it are learned."""
    derive: dict[DerivedName, Sql] = Field(default={}, max_length=100)
    """New columns, each a SQL expression on one row. The version computes them from raw columns."""
    delay: dict[str, DelayRows] = Field(default={}, max_length=1000)
    """By column: the rows by which its sensor is late. Its values move that many rows earlier."""
    resample: Resample | None = None

    @property
    def aligns_rows(self) -> bool:
        """Whether a prepared row depends on other rows."""
        return bool(self.resample or self.delay)


class FittedPrepare(Prepare):
    """A job's `prepare`, with what a version needs to repeat it."""

    columns: list[Feature] = []
    """The raw columns that the steps read."""
    boundaries: list[str] = []
    """The columns whose values `delay` and `resample` never mix, such as the `group`."""
    clock: str | None = None
    """The time column. `delay` and `resample` never cross a restart or a pause of it."""
    features: list[Feature] = []
    """The features that the algorithm reads, if any of them is derived."""

    def get_request(self) -> Prepare:
        return Prepare(**{name: getattr(self, name) for name in Prepare.model_fields})


class Schema(Strict):
    features: list[Feature]
    """The source columns of the inputs. They include the targets if `window.target_lags` is set."""
    task: Task
    targets: list[str] = []
    classes: list[str] = []
    positive: str | None = None
    """The positive class, in binary classification."""
    baseline: list[float] = []
    """Each class's frequency, or each target's mean, in the training rows."""
    nonnegative: list[str] = []
    """The numeric targets whose predictions and interval bounds are at least 0."""
    sequence: Sequences | None = None
    window: Window | None = None
    written: list[Feature] = []
    """The type and format of the order column and the numeric targets in the training file."""
    trend: Trend | None = None
    prepare: FittedPrepare | None = Field(default=None, exclude_if=not_)

    @property
    def inner(self) -> Schema:
        """The schema that the algorithm sees. It is this one unless a feature is derived."""
        return self._derived_schema if self.prepare and self.prepare.features else self

    @cached_property
    def _derived_schema(self) -> Schema:
        assert self.prepare is not None
        return self.replace_fields(features=self.prepare.features, prepare=None)

    @property
    def raw_columns(self) -> list[Feature]:
        """`features`, then the other columns that `prepare` reads."""
        names, prepared = set(self.feature_names), self.prepare.columns if self.prepare else []
        return self.features + [column for column in prepared if column.name not in names]

    @cached_property
    def inputs(self) -> list[Feature]:
        """One for each column of `Batch.features`: `features` with images and lags expanded."""
        return [column for feature in self.features for column in self._expand_feature(feature)]

    @cached_property
    def sources(self) -> list[int]:
        """For each input, the index of its source feature."""
        return [i for i, feature in enumerate(self.features) for _ in self._expand_feature(feature)]

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def missing_codes(self) -> dict[str, list[float]]:
        """The numbers that mean a missing value, for each feature that has some."""
        formats = {feature.name: feature.spelling for feature in self.features}
        return {name: each.missing_codes for name, each in formats.items() if each.missing_codes}

    @property
    def output_names(self) -> list[str]:
        return self.classes if self.task == "classification" else self.targets

    @property
    def positive_index(self) -> int:
        """The index of `positive` in `classes`. Only binary classification has one."""
        return self.classes.index(self.positive or "")

    @property
    def order_column(self) -> str | None:
        """The column that orders the rows of a sequence or window."""
        ordering = self.sequence or self.window
        return ordering.order if ordering else None

    @property
    def predicts_per(self) -> Literal["row", "sequence", "step"]:
        return self.sequence.per if self.sequence else "row"

    @property
    def predicts_change(self) -> bool:
        """Whether targets and outputs are differences from `Batch.previous_targets`."""
        return self.task == "regression" and bool(self.window and self.window.target_lags)

    def replace_features(self, features: list[Feature]) -> Schema:
        return self.replace_fields(features=features)

    def replace_fields(self, **changes: Any) -> Schema:
        """`model_copy` would keep the cached properties of the old fields."""
        return Schema(**{name: getattr(self, name) for name in Schema.model_fields} | changes)

    def omit_steps(self, *steps: str) -> Schema:
        """Return the schema without these fields of its `prepare`."""
        if self.prepare is None:
            return self
        defaults = {step: Prepare.model_fields[step].default for step in steps}
        return self.replace_fields(prepare=self.prepare.model_copy(update=defaults))

    def get_source_name(self, input_index: int) -> str:
        return self.features[self.sources[input_index]].name

    def get_columns(self, targets: bool) -> list[Feature]:
        """Return the distinct raw columns that a row must have, starting with `features`."""
        required = list(self.features)
        id_names = [self.sequence and self.sequence.id, self.window and self.window.series]
        required += [Feature(name=name, type="category") for name in id_names if name is not None]
        numeric_names = [] if self.order_column is None else [self.order_column]
        fitted = {feature.name: feature for feature in self.written}
        if targets and self.task == "regression":
            numeric_names += self.targets
        elif targets:
            for name in self.targets:
                spelling = fitted[name].spelling if name in fitted else ColumnFormat()
                required.append(
                    Feature(name=name, type="category", categories=self.classes, spelling=spelling)
                )
        required += [fitted.get(n) or Feature(name=n, type="number") for n in numeric_names]
        by_name: dict[str, Feature] = {}
        for feature in required:
            by_name.setdefault(feature.name, feature)
        return list(by_name.values())

    def get_lags(self, feature: Feature) -> list[int]:
        """Return the lags at which `feature` is an input. 0 is the latest row."""
        if self.window is None:
            return [0]
        min_lag = self.window.min_target_lag if feature.name in self.targets else 0
        return sorted({min_lag, *self.window.sorted_lags})

    def _expand_feature(self, feature: Feature) -> list[Feature]:
        if feature.type == "image":
            width, height = feature.grid or (0, 0)
            names = [f"{feature.name}[{y},{x}]" for y in range(height) for x in range(width)]
            return [Feature(name=n, type="number", low=0, high=1, grid=feature.grid) for n in names]
        if self.window is None:
            return [feature]
        names = [f"{feature.name}[t{-lag or ''}]" for lag in self.get_lags(feature)]
        if feature.drifts:
            names = [f"{names[0]} - {name}" for name in names[1:]]
            return [Feature(name=name, type="number", missing=feature.missing) for name in names]
        return [feature.model_copy(update={"name": name}) for name in names]
