"""A decision list in the data's column names and units, serialised as JSON, text or SQL."""

import json
from collections.abc import Callable
from functools import partial
from operator import not_
from typing import Annotated, Literal

from pydantic import Field

from neurode.errors import InvalidInput
from neurode.strict import Strict

Comparison = Literal["<", "<=", ">", ">="]
Number = int | float
ColumnFormatter = Callable[[str], str]
Probabilities = dict[str, Annotated[float, Field(ge=0, le=1)]]


class Threshold(Strict):
    column: str
    op: Comparison
    value: Number | str
    """A number, or a date as YYYY-MM-DD."""

    def to_text(self) -> str:
        return f"{_quote_text(self.column)} {self.op} {self.value}"

    def to_sql(self, format_column: ColumnFormatter) -> str:
        value = _quote_literal(self.value) if isinstance(self.value, str) else self.value
        return f"{format_column(self.column)} {self.op} {value}"


class Membership(Strict):
    """A category unseen in training is in no list, so it satisfies `not_in`."""

    column: str
    op: Literal["in", "not_in"]
    value: list[str]

    def to_text(self) -> str:
        operator = "is" if self.op == "in" else "is not"
        values = ", ".join(map(_quote_text, self.value))
        operand = values if len(self.value) == 1 else f"in ({values})"
        return f"{_quote_text(self.column)} {operator} {operand}"

    def to_sql(self, format_column: ColumnFormatter) -> str:
        operator = "IN" if self.op == "in" else "NOT IN"
        values = ", ".join(map(_quote_literal, self.value))
        return f"{format_column(self.column)} {operator} ({values})"


class Missing(Strict):
    column: str
    op: Literal["missing"]

    def to_text(self) -> str:
        return f"{_quote_text(self.column)} is missing"

    def to_sql(self, format_column: ColumnFormatter) -> str:
        return f"{format_column(self.column)} IS NULL"


class Linear(Strict):
    weights: dict[str, Number]
    """The terms are added in this order, in double precision."""
    op: Comparison
    value: Number

    def to_text(self) -> str:
        return self._format_terms(_quote_text)

    def to_sql(self, format_column: ColumnFormatter) -> str:
        # Without the cast Postgres would use exact decimals, or overflow an integer.
        cast = "CAST({} AS DOUBLE PRECISION)"
        return self._format_terms(lambda name: cast.format(format_column(name)))

    def _format_terms(self, format_column: ColumnFormatter) -> str:
        terms = [
            ("- " if weight < 0 else "+ ")
            + ("" if abs(weight) == 1 else f"{abs(weight)} * ")
            + format_column(name)
            for name, weight in self.weights.items()
        ]
        return f"{' '.join(terms).removeprefix('+ ')} {self.op} {self.value}"


Condition = Threshold | Membership | Missing | Linear


class Rule(Strict):
    label: str
    """Not always the most probable class: a rule may select rows with a high rate of a rare one."""
    probabilities: Probabilities = {}
    """The class frequencies among the training rows that this rule matches first."""
    support: int = 0
    """The number of evaluated rows that this rule matched first."""
    precision: float | None = None
    """The fraction of those rows that it classified correctly."""
    conditions: list[Condition]


class RuleSet(Strict):
    """The first rule whose conditions are all true gives the label. A missing value satisfies only
    the `missing` operator."""

    default: str
    default_probabilities: Probabilities = {}
    accuracy: float | None = None
    fidelity: float | None = None
    """The fraction of rows on which the rules agree with the network or source version."""
    measured_on: Literal["held_out", "training"] = "training"
    """The rows on which support, precision, accuracy and fidelity were evaluated."""
    missing_codes: dict[str, list[float]] = Field(default={}, exclude_if=not_)
    """The numbers that count as a missing value, by column."""
    derive: dict[str, str] = Field(default={}, exclude_if=not_)
    """The SQL expression of each derived column that the rules may read."""
    rules: list[Rule]

    @property
    def labels(self) -> list[str]:
        """The label of each rule, then the default."""
        return [*(rule.label for rule in self.rules), self.default]

    @property
    def conditions(self) -> list[Condition]:
        return [condition for rule in self.rules for condition in rule.conditions]

    def to_text(self) -> str:
        lines = []
        for index, rule in enumerate(self.rules):
            conditions = " AND ".join(condition.to_text() for condition in rule.conditions)
            precision = "" if rule.precision is None else f", precision {rule.precision:.1%}"
            lines.append(
                f"{index}. IF {conditions} THEN {_quote_text(rule.label)}  "
                f"[support {rule.support}{precision}]"
            )
        lines += [f"OTHERWISE {_quote_text(self.default)}", ""]
        lines.append('The first rule that holds decides. A missing value meets only "is missing".')
        for name, codes in self.missing_codes.items():
            lines.append(f"{_quote_text(name)} is missing if it is {' or '.join(map(str, codes))}.")
        lines += [f"{_quote_text(name)} is {sql}" for name, sql in self.derive.items()]
        metrics = {"accuracy": self.accuracy, "fidelity": self.fidelity}
        summary = [f"{name} {value:.1%}" for name, value in metrics.items() if value is not None]
        if summary:
            lines.append(f"On {self.measured_on.replace('_', '-')} rows: {', '.join(summary)}.")
        return "\n".join(lines) + "\n"

    def to_sql(self) -> str:
        """Return one CASE expression, valid in SQLite and Postgres."""
        default = _quote_literal(self.default)
        branches = [
            f"  WHEN {' AND '.join(each.to_sql(self._format_column) for each in rule.conditions)} "
            f"THEN {_quote_literal(rule.label)}"
            for rule in self.rules
        ] or [f"  WHEN 1 = 1 THEN {default}"]  # CASE requires a WHEN.
        return "\n".join(["CASE", *branches, f"  ELSE {default}", "END"])

    def _format_column(self, name: str) -> str:
        expression = _quote_identifier(name)
        for code in self.missing_codes.get(name, []):
            expression = f"NULLIF({expression}, {code})"
        return expression


def _quote_text(name: str) -> str:
    """Quote `name` unless it is alphanumeric, so that it cannot be read as rule syntax."""
    return name if name.replace("_", "").isalnum() else json.dumps(name, ensure_ascii=False)


def _quote_sql(text: str, quote: str) -> str:
    if "\0" in text:
        raise InvalidInput(
            "not_expressible_in_sql",
            f"{text!r} contains a NUL character, which SQL does not allow. "
            "Request the rules as JSON, or remove it from the data and train again.",
        )
    return quote + text.replace(quote, quote * 2) + quote


_quote_identifier = partial(_quote_sql, quote='"')
_quote_literal = partial(_quote_sql, quote="'")
