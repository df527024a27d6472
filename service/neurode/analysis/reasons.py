"""Selecting the reasons for a prediction, and mapping them to a lender's own reason codes."""

from collections import Counter
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, Field

from neurode.analysis.columns import map_first_inputs
from neurode.arrays import F64
from neurode.data.schema import Schema
from neurode.strict import Strict, check_text

MAX_REASONS = 4
_MIN_FRACTION = 0.01  # of the sum of absolute contributions
_MIN_CONTRIBUTION = 1e-6


def select_reasons(contributions: F64) -> list[int]:
    """Return the indices of the largest positive contributions, in descending order."""
    minimum = max(_MIN_CONTRIBUTION, _MIN_FRACTION * np.abs(contributions).sum())
    largest = np.argsort(-contributions, kind="stable")[:MAX_REASONS].tolist()
    return [index for index in largest if contributions[index] > minimum]


class ReasonCode(Strict):
    """One reason of an adverse action notice. Its columns' contributions are summed."""

    code: Annotated[
        str, Field(max_length=100, coerce_numbers_to_str=True), AfterValidator(check_text)
    ]
    message: Annotated[str, Field(max_length=1000), AfterValidator(check_text)]
    """The wording of the notice."""
    columns: list[str] = Field(min_length=1)
    """A column that the model does not read is ignored, so one list suits several versions."""
    when: Literal["always", "not_supplied"] = "always"
    """With `not_supplied`, it replaces a column's other reason in a row that lacks the value."""


def _check_unique(reasons: list[ReasonCode]) -> list[ReasonCode]:
    for code, count in Counter(reason.code for reason in reasons).items():
        if count > 1:
            raise ValueError(
                f"The code {code!r} is repeated. List all its 'columns' in one reason."
            )
    keys = ((column, reason.when) for reason in reasons for column in reason.columns)
    for (column, _), count in Counter(keys).items():
        if count > 1:
            raise ValueError(f"The column {column!r} must be in one reason, got {count}.")
    return reasons


ReasonCodes = Annotated[list[ReasonCode], Field(max_length=1000), AfterValidator(_check_unique)]


def _index_by_column(reasons: list[ReasonCode], when: str) -> dict[str, int]:
    return {name: i for i, each in enumerate(reasons) if each.when == when for name in each.columns}


def find_unmapped_features(reasons: list[ReasonCode], schema: Schema) -> list[str]:
    mapped = _index_by_column(reasons, "always")
    return [name for name in schema.feature_names if name not in mapped]


class ReasonMapper:
    """`reasons` must map every feature of `schema`."""

    def __init__(self, reasons: list[ReasonCode], schema: Schema) -> None:
        self._reasons, self._names = reasons, schema.feature_names
        default, missing = (_index_by_column(reasons, when) for when in ("always", "not_supplied"))
        self._default_indices = np.array([default[name] for name in self._names])
        self._missing_overrides = [
            (feature_index, input_index, missing[name])
            for feature_index, input_index in map_first_inputs(schema).items()
            if (name := self._names[feature_index]) in missing
        ]

    def build_reasons(self, row: F64, contributions: F64) -> list[dict[str, Any]]:
        """`row` is [inputs], and `contributions` [features]."""
        reason_indices = self._default_indices.copy()
        for feature_index, input_index, reason_index in self._missing_overrides:
            if np.isnan(row[input_index]):
                reason_indices[feature_index] = reason_index
        totals = np.asarray(np.bincount(reason_indices, contributions), np.float64)
        order, reasons = np.argsort(-contributions, kind="stable"), []
        for index in select_reasons(totals):
            columns = [self._names[i] for i in order[reason_indices[order] == index]]
            wording = self._reasons[index].model_dump(include={"code", "message"})
            contribution = float(totals[index])
            reasons.append(
                {"column": columns[0], **wording, "contribution": contribution, "columns": columns}
            )
        return reasons
