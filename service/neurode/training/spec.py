"""`TrainSpec`, the training request, and what the next version inherits from it."""

from collections.abc import Iterable, Sequence
from operator import not_
from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from neurode.data.schema import Prepare, Schema, Sequences, Task, Window
from neurode.data.table import MAX_MISSING_CODES, Column
from neurode.strict import Strict

MAX_FOLDS = 100

Value = str | int | float
MissingCodes = Annotated[list[float], Field(max_length=MAX_MISSING_CODES)]
GridSide = Annotated[int, Field(ge=1, le=256)]


class Split(Strict):
    """Which rows are held out, for data on which a random split would leak."""

    by: Literal["column", "time", "blocks", "random"] = "column"
    """`time` holds out the last rows, and `blocks` makes folds of consecutive rows. `random`
    turns off the detection of both, and of `group`. `column` splits by the values of a column."""
    column: str | None = None
    """It is never a feature. Without it, a split by time uses the file's row order."""
    test: Value | list[Value] = []
    """The column's values on rows that are only scored."""
    validation: Value | list[Value] = []
    """The column's values on rows that are used for early stopping."""

    @property
    def is_ordered(self) -> bool:
        return self.by in ("time", "blocks")

    @property
    def defines_folds(self) -> bool:
        """Whether each value of `column` is a cross-validation fold."""
        return self.by == "column" and self.test == self.validation == []


class TrainSpec(Strict):
    target: str | Annotated[list[str], Field(min_length=1)] | None = None
    """The column to predict, or several columns of numbers."""
    algorithm: str = "mlp"
    """One of those that `GET /v1/algorithms` lists."""
    task: Task | None = None
    """By default it is inferred: labels, 0 and 1, the digits 0 to 9, and codes are classes."""
    features: list[str] | None = None
    """The input columns. By default, all that are not identifiers or free text."""
    ignore: list[str] = []
    """Columns that are never features."""
    weight: str | None = None
    """A column of sample weights: how many cases of the population each row stands for. It weights
    training, the metrics and the expected rates. It is never a feature, and predict ignores it."""
    prepare: Prepare | None = None
    """Rows to keep, columns to derive, late sensors and resampling. The version stores them."""
    missing_codes: dict[str, MissingCodes] | None = None
    """The numbers that mean a missing value, by column. By default, a code such as 999 or -9999
    does if it repeats and lies far from the other values. {} turns that off."""
    forward_fill: list[str] | None = None
    """The features whose gaps hold the previous row's value. By default, the slowly sampled
    channels of a log. [] turns that off."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """The same seed gives the same split and the same weights."""
    validation: float | None = Field(default=None, ge=0, lt=1)
    """The fraction of rows held out. 0 holds out nothing and turns early stopping off."""
    params: dict[str, Any] = {}
    """The algorithm's hyperparameters."""
    positive: Value | None = None
    """The positive class, in binary classification. The default is the minority class."""
    monotone: dict[str, Literal["increasing", "decreasing"]] = {}
    """Monotonic constraints on the positive class's probability, or on the output, by feature."""
    nonnegative: bool | list[str] | None = None
    """Whether numeric targets' predictions have a floor at 0, or the targets that do. By default,
    those that have at least 20 values and no negative one."""
    group: str | None = None
    """Rows that share a value of this column stay on one side of every split. By default it is a
    repeated identifier, if one is detected."""
    sequence: Sequences | None = None
    """How the rows form sequences, for an algorithm that reads them."""
    split: Split | None = None
    """By default: by time if a column dates the rows, in blocks if they are autocorrelated, and
    otherwise at random, stratified by class."""
    trend: bool | None = None
    """Whether a regression continues its trend over the rows' date. By default it does if later
    rows bear the trend out."""
    refit: bool = True
    """If the last rows were held out to evaluate a network, retrain it on all rows."""
    window: Window | None = None
    """Add lagged rows of a time series to each row's inputs."""
    grid: tuple[GridSide, GridSide] = (8, 10)
    """The width and height that images are downsampled to, for a tabular algorithm."""
    audit: list[str] = Field(default=[], max_length=20)
    """Columns to break the metrics down by. They are never features."""
    select: int | None = Field(default=None, ge=1)
    """Feature selection: keep only this many features, the most useful ones."""
    folds: int = Field(default=5, ge=2, le=MAX_FOLDS)
    """The number of cross-validation folds."""
    previous_positive: SkipJsonSchema[str | None] = None
    """The previous version's positive class. It is kept while it is one of exactly two classes."""
    cold_start_params: SkipJsonSchema[dict[str, Any] | None] = None
    """In a warm start: the `params` of the last training from scratch, for the next one."""
    withheld: SkipJsonSchema[list[str]] = []
    """Columns that an earlier version excluded but `ignore` cannot list, for the next version."""
    datasets: SkipJsonSchema[list[str]] = Field(default=[], exclude_if=not_)
    """The ids of the training datasets, if there are several."""

    @property
    def targets(self) -> list[str]:
        return [] if self.target is None else to_list(self.target)

    def get_roles(self) -> dict[str, str]:
        """Map each column that cannot be a feature to the field that names it."""
        by_role: dict[str, Sequence[str | None]] = {
            "ignore": self.ignore,
            "audit": self.audit,
            "group": [self.group],
            "weight": [self.weight],
            "split.column": [self.split.column] if self.split else [],
            "window.series": [self.window.series] if self.window else [],
            "window.order": [self.window.order] if self.window else [],
            "sequence.order": [self.sequence.order] if self.sequence else [],
            "sequence.id": [self.sequence.id] if self.sequence else [],
            "target": self.targets,
        }
        return {name: role for role, names in by_role.items() for name in names if name is not None}

    def inherit_from_parent(self, parent: Schema | None) -> TrainSpec:
        """Return a copy with the fields that a warm start from `parent` determines."""
        if parent is None:
            return self
        inherited = {
            "target": self.target or parent.targets or None,
            "task": self.task or parent.task,
            "sequence": self.sequence or parent.sequence,
            "window": parent.window,
            "prepare": parent.prepare and parent.prepare.get_request(),
        }
        return self.model_copy(update=inherited)


def to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def inherit_spec(
    spec: TrainSpec, previous: TrainSpec, columns: list[Column]
) -> tuple[TrainSpec, list[str]]:
    """Inherit the safeguards of `previous` that `spec` does not set. Call it before validation."""
    explicit, available = spec.model_fields_set, {column.name for column in columns}
    unassigned = available - set(spec.targets) - set(spec.features or [])
    inherited: dict[str, Any] = {}
    if "audit" not in explicit:
        inherited["audit"] = [name for name in previous.audit if name in unassigned]
    is_group_unassigned = previous.group in unassigned - spec.get_roles().keys()
    if is_group_unassigned and not explicit & {"group", "window"}:
        inherited["group"] = previous.group
    inherits_weight = previous.weight is not None and "weight" not in explicit
    if inherits_weight and previous.weight in unassigned:
        inherited["weight"] = previous.weight
    split = previous.split
    is_reusable = split and split.by != "column" and split.column in {None, *unassigned}
    if is_reusable and not explicit & {"split", "window"}:
        inherited["split"] = split
    withheld = []
    if "ignore" not in explicit:
        non_features = [name for name, role in previous.get_roles().items() if role != "target"]
        excluded = dict.fromkeys([*non_features, *previous.withheld])
        ignorable = unassigned - spec.model_copy(update=inherited).get_roles().keys()
        inherited["ignore"] = [name for name in excluded if name in ignorable]
        withheld = [name for name in excluded if name not in available or name in spec.targets]
    candidates = available - spec.model_copy(update=inherited).get_roles().keys()
    if "features" not in explicit:
        inherited["features"] = [name for name in previous.features or [] if name in candidates]
    if spec.targets in ([], previous.targets) and spec.task in (None, previous.task or spec.task):
        features = inherited.get("features") or spec.features or candidates
        if "positive" not in explicit:
            inherited["positive"] = previous.positive
        if "nonnegative" not in explicit:
            inherited["nonnegative"] = previous.nonnegative
        if not explicit & {"trend", "window"}:
            inherited["trend"] = previous.trend
        if "monotone" not in explicit:
            inherited["monotone"] = {n: d for n, d in previous.monotone.items() if n in features}
    inherited = {field: value for field, value in inherited.items() if value not in (None, [], {})}
    inherited |= _inherit_missing_values(spec, previous, columns)
    notes = [
        f"Kept '{field}' from the previous version: {_format_value(value)}. Set it to change it."
        for field, value in inherited.items()
    ]
    missing = [n for n in [*(previous.features or []), *previous.monotone] if n not in available]
    if missing and "features" not in explicit:
        notes.append(f"This dataset lacks {quote_names(missing)}, which the previous version used.")
    if inherits_weight and "weight" not in inherited:
        notes.append(
            f"The previous version weighted its rows by '{previous.weight}', but these rows count "
            "equally. If they are a sample, name its 'weight' column."
        )
    return spec.model_copy(update={**inherited, "withheld": withheld}), notes


def _inherit_missing_values(
    spec: TrainSpec, previous: TrainSpec, columns: list[Column]
) -> dict[str, Any]:
    """An empty value is inherited too, as it turns detection off."""
    types = {column.name: column.type for column in columns}
    inherited: dict[str, Any] = {}
    if (codes := previous.missing_codes) is not None:
        inherited["missing_codes"] = {n: codes[n] for n in codes if types.get(n) == "number"}
    if (channels := previous.forward_fill) is not None:
        inherited["forward_fill"] = [n for n in channels if n in types and n not in spec.targets]
    return {name: inherited[name] for name in inherited if name not in spec.model_fields_set}


def _format_value(value: Any) -> str:
    if value in ([], {}):
        return "none"
    if isinstance(value, Split):
        return "the last rows are held out" if value.by == "time" else f"'{value.by}'"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict):
        return ", ".join(f"'{name}' {direction}" for name, direction in value.items())
    return quote_names(to_list(value))


def quote_names(names: Iterable[Any], max_count: int = 12) -> str:
    """Format the distinct `names` for a message."""
    names = list(dict.fromkeys(names))
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(f"'{name}'" for name in names[:max_count]) + suffix
