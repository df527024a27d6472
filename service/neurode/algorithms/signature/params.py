"""The hyperparameters, and inference of the pen columns and the genuine class from their names."""

import re

from pydantic import Field

from neurode.algorithms.stopping import StoppingParams
from neurode.data.schema import Schema
from neurode.errors import InvalidInput, suggest_name

_COLUMN_ALIASES = {
    "x": ("x", "posx", "xpos", "penx", "xcoord", "xcoordinate"),
    "y": ("y", "posy", "ypos", "peny", "ycoord", "ycoordinate"),
    "time": ("timems", "time", "t", "timestamp", "times", "ms", "seconds"),
    "pressure": ("pressure", "p", "force"),
}
_GENUINE_LABELS = {"genuine", "authentic", "real", "original"}
_FORGED_LABELS = {"forged", "forgery", "fake", "skilled", "impostor", "imposter"}
_TRUE_LABELS = {"1", "true", "yes"}


class SignatureParams(StoppingParams):
    x: str | None = Field(default=None, max_length=1000)
    """The column of the pen's horizontal position, if it is not named `x`."""
    y: str | None = Field(default=None, max_length=1000)
    """The column of the pen's vertical position, if it is not named `y`."""
    time: str | None = Field(default=None, max_length=1000)
    """The timestamp column, in any unit, if it is not named `time_ms`, `time` or `t`. Without
    one, the points are assumed to be evenly spaced."""
    pressure: str | None = Field(default=None, max_length=1000)
    """The optional pressure column, if it is not named `pressure`."""
    genuine: str | int | bool | None = None
    """The target value of a genuine signature, if it cannot be inferred from the class names.
    Every other value is a forgery."""
    units: int = Field(default=16, ge=1, le=1024)
    """Hidden units."""


def _resolve_column_names(names: list[str], params: SignatureParams) -> dict[str, str]:
    """Map x and y, and time and pressure if present, to a column in `names`."""
    normalized = [re.sub("[^a-z]", "", name.lower()) for name in names]
    columns = {}
    for role, aliases in _COLUMN_ALIASES.items():
        matches = (names[normalized.index(alias)] for alias in aliases if alias in normalized)
        name = getattr(params, role) or next(matches, None)
        if name is None and role in ("time", "pressure"):
            continue
        if name not in names:
            raise InvalidInput(
                "pen_column_needed",
                f"No feature is named '{name or role}'.{suggest_name(name or role, names)} Set "
                f"'params.{role}' to one of: {', '.join(names[:20])}. The columns in 'sequence' "
                "are not features.",
            )
        columns[role] = name
    return columns


def select_pen_columns(names: list[str], params: SignatureParams) -> list[str]:
    return [*dict.fromkeys(_resolve_column_names(names, params).values())]


def find_pen_inputs(schema: Schema, params: SignatureParams) -> dict[str, int]:
    names = [feature.name for feature in schema.inputs]
    columns = _resolve_column_names(names, params)
    for role, name in columns.items():
        if schema.inputs[names.index(name)].type == "category":
            raise InvalidInput(
                "wrong_column_type",
                f"'params.{role}' must be a numeric column, got the category column '{name}'.",
            )
    return {role: names.index(name) for role, name in columns.items()}


def find_genuine_class(schema: Schema, params: SignatureParams) -> int:
    classes = [name.strip().lower() for name in schema.classes]
    if params.genuine is not None:
        matches = [name == str(params.genuine).strip().lower() for name in classes]
    else:
        matches = [name in _GENUINE_LABELS for name in classes]
        tokens = set(re.findall("[a-z]+", schema.targets[0].lower()))
        if not any(matches) and len(classes) == 2:
            if _FORGED_LABELS.intersection(classes):
                matches = [name not in _FORGED_LABELS for name in classes]
            elif tokens & (_GENUINE_LABELS | _FORGED_LABELS) and not tokens & {"not", "non"}:
                true_is_genuine = bool(tokens & _GENUINE_LABELS)
                matches = [(name in _TRUE_LABELS) == true_is_genuine for name in classes]
    if sum(matches) != 1:
        raise InvalidInput(
            "genuine_class_needed",
            f"'params.genuine' must be the value of '{schema.targets[0]}' that marks a genuine "
            f"signature, got {'none' if params.genuine is None else repr(params.genuine)}. "
            f"Set it to one of: {', '.join(schema.classes[:20])}.",
        )
    return matches.index(True)
