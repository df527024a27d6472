"""Validation of a job's `prepare`, from column metadata alone."""

from neurode.data.prepare.program import ExpressionGraph, Program
from neurode.data.schema import Feature, Prepare
from neurode.data.table import Column
from neurode.errors import InvalidInput, suggest_name
from neurode.training.spec import TrainSpec, quote_names

_KEY_ROLES = ("window.series", "window.order", "sequence.order", "sequence.id")


def add_derived_columns(prepare: Prepare | None, columns: list[Column]) -> list[Column]:
    """Return `columns` with the derived ones. Raises if an expression is invalid."""
    if prepare is None:
        return columns
    raw = [column for column in columns if column.name not in prepare.derive]
    features = [
        Feature(name=each.name, type="category" if each.type == "text" else each.type)
        for each in raw
    ]
    derived = map(Program(prepare, features).columns.__getitem__, prepare.derive)
    return raw + [
        Column(name=each.name, type=each.type, missing=0, distinct=len(each.categories) or None)
        for each in derived
    ]


def validate_prepare(spec: TrainSpec, columns: list[Column]) -> None:
    """`columns` are the dataset's own."""
    if (prepare := spec.prepare) is None:
        return
    graph, by_name = ExpressionGraph(prepare), {column.name: column for column in columns}
    for name in prepare.derive:
        # A dataset from the prediction log holds the values of a derived target and weight.
        if name in by_name and not (name in (*spec.targets, spec.weight) and by_name[name].logged):
            _reject(f"'prepare.derive' names '{name}', which is already a column. Rename it.")
    _validate_alignment(spec, prepare, by_name)
    roles = spec.get_roles()
    for name in prepare.derive:
        role = roles.get(name)
        if role in _KEY_ROLES or (role == "group" and prepare.aligns_rows):
            _reject(f"'{role}' must name a column of the dataset, got the derived '{name}'.")
        if name in (spec.missing_codes or {}) or name in (spec.forward_fill or []):
            _reject(
                f"'missing_codes' and 'forward_fill' apply before '{name}' is derived. Name the "
                "columns that it is made from."
            )
        if name in (spec.features or []) and (reason := explain_unusable(spec, graph, name)):
            raise InvalidInput("column_in_two_roles", f"'{name}' cannot be a feature: {reason}.")


def explain_unusable(spec: TrainSpec, graph: ExpressionGraph, name: str) -> str | None:
    """Return why the derived column `name` must never be a feature, or None."""
    dependencies = graph.list_dependencies([name])
    for role, names in (("target", spec.targets), ("audit column", spec.audit)):
        if found := [each for each in names if each in dependencies]:
            return f"it is made from the {role} {quote_names(found)}"
    return None if graph.list_sources([name]) else "it reads no column"


def _validate_alignment(spec: TrainSpec, prepare: Prepare, columns: dict[str, Column]) -> None:
    fields = dict.fromkeys(prepare.delay, "delay")
    fields |= {prepare.resample.column: "resample.column"} if prepare.resample else {}
    for name, field in fields.items():
        if name in prepare.derive and (field != "delay" or name not in spec.targets):
            _reject(
                f"'prepare.{field}' names the derived column '{name}'. Name the columns that it "
                "is made from. Only a derived target can be delayed itself."
            )
        if name not in columns and name not in prepare.derive:
            detail = f"'prepare.{field}' names '{name}', which is not a column of the dataset."
            raise InvalidInput("unknown_column", detail + suggest_name(name, columns))
    if prepare.aligns_rows and any(column.type == "image" for column in columns.values()):
        _reject("'prepare.delay' and 'prepare.resample' are for logs, but this dataset has images.")
    if prepare.aligns_rows and len({column.logged for column in columns.values()}) > 1:
        _reject(
            "'dataset' mixes raw logs with a prediction log, whose rows are aligned already. Join "
            "them with 'after' when you make the dataset from the prediction log."
        )
    for name in prepare.delay:
        if (role := spec.get_roles().get(name)) in (*_KEY_ROLES, "group", "split.column"):
            _reject(f"'prepare.delay' names '{name}', which is the '{role}'. Remove it.")
    if prepare.resample is None:
        return
    time, series = columns[prepare.resample.column], spec.window or spec.sequence
    if time.type not in ("number", "date"):
        _reject(f"'prepare.resample.column' must hold numbers or dates, got {time.type}.")
    if time.name in prepare.delay or time.name in spec.targets:
        _reject(f"'prepare.resample.column' is '{time.name}', so it cannot be delayed or a target.")
    if series and series.order not in (None, time.name):
        _reject(f"'prepare.resample.column' must be '{series.order}', which orders the rows.")


def _reject(detail: str) -> None:
    raise InvalidInput("invalid_prepare", detail)
