"""Checking an expression's types, and replacing its texts and dates by the numbers of a `Batch`."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from neurode.data.parsing.categories import CategoryMatcher, format_cell
from neurode.data.parsing.dates import parse_date
from neurode.data.prepare.parsing import Node
from neurode.data.prepare.tokens import QUOTING_HINT, ExpressionError
from neurode.data.schema import Feature
from neurode.errors import suggest_name

_INEQUALITIES = {"less", "less_equal", "greater", "greater_equal"}
_COMPARISONS = {"equal", "is", *_INEQUALITIES}
_NO_CATEGORY = -2.0  # equals no code, not even that of an unseen category
_EPOCH = datetime(1970, 1, 1)


@dataclass(frozen=True)
class Expression:
    root: Node
    """Its leaves are columns and numbers."""
    categories: list[str]
    """If its results are texts, they are indices into this list."""
    compared: dict[str, list[str]]
    """The values that it compares each category column with."""

    @cached_property
    def column_names(self) -> list[str]:
        return self.root.list_columns()


def compile_expression(
    root: Node, columns: Mapping[str, Feature], *, is_filter: bool
) -> Expression:
    for name in root.list_columns():
        if name not in columns:
            raise ExpressionError(
                f"'{name:.100}' is not a column.{suggest_name(name, columns)} {QUOTING_HINT} "
                "Put a text value in single quotes."
            )
    compiler = _Compiler(columns)
    is_text = any(result.operator == "text" for result in _list_results(root))
    if is_filter and is_text:
        raise ExpressionError("It must be a condition, such as coolant > 80.")
    root = compiler.to_condition(root) if is_filter else root
    compiled = compiler.compile_text(root) if is_text else compiler.compile_number(root)
    return Expression(compiled, compiler.categories, compiler.compared)


def _list_results(node: Node) -> list[Node]:
    """Return the branches of a CASE, or else `node` itself."""
    if node.operator != "if":
        return [node]
    return [result for branch in node.operands[1:] for result in _list_results(branch)]


def _is_null(node: Node) -> bool:
    return node.operator == "number" and node.value != node.value


class _Compiler:
    def __init__(self, columns: Mapping[str, Feature]) -> None:
        self._columns, self._matchers = columns, dict[str, CategoryMatcher]()
        self.categories: list[str] = []
        self.compared: dict[str, list[str]] = {}

    def compile_text(self, node: Node) -> Node:
        if node.operator == "if":
            condition, *branches = node.operands
            compiled = self.compile_number(self.to_condition(condition))
            return Node("if", (compiled, *map(self.compile_text, branches)))
        if _is_null(node):
            return node
        if node.operator != "text":
            raise ExpressionError("If one result of a CASE is a quoted text, all must be.")
        if node.value not in self.categories:
            self.categories.append(node.value)
        return Node("number", value=float(self.categories.index(node.value)))

    def compile_number(self, node: Node) -> Node:
        operator, operands = node.operator, node.operands
        if operator == "text":
            raise ExpressionError(
                f"'{node.value:.100}' is a text, where a number is needed. {QUOTING_HINT}"
            )
        if (column_type := self._get_type(node)) in ("category", "image"):
            raise ExpressionError(
                f"The type of '{node.value}' is {column_type}, not number. A category can only be "
                "compared with a value: use =, <>, IN or IS NULL."
            )
        # SQL would compare the first result, 0 or 1, with the last operand.
        if operator in _INEQUALITIES and operands[0].operator in _INEQUALITIES:
            raise ExpressionError("Comparisons cannot be chained. Write 0 < x AND x < 30.")
        if operator in ("and", "or", "not"):
            operands = tuple(map(self.to_condition, operands))
        elif operator == "if":
            operands = (self.to_condition(operands[0]), *operands[1:])
        types = list(map(self._get_type, operands))
        if operator == "is_null" and types == ["category"]:
            return node
        if operator in ("equal", "is") and "category" in types:
            column, literal = operands if types[0] == "category" else operands[::-1]
            if literal.operator in ("text", "number"):
                return Node(operator, (column, self._encode_category(column.value, literal)))
        if operator in _COMPARISONS and "date" in types:
            operands = tuple(map(_encode_date, operands))
        return Node(operator, tuple(map(self.compile_number, operands)), node.value)

    def to_condition(self, node: Node) -> Node:
        """A column of yes and no is a category, and stands for its comparison with TRUE."""
        is_category = self._get_type(node) == "category"
        return Node("equal", (node, Node("text", value="true"))) if is_category else node

    def _get_type(self, node: Node) -> str | None:
        return self._columns[node.value].type if node.operator == "column" else None

    def _encode_category(self, name: str, literal: Node) -> Node:
        if _is_null(literal):
            return literal
        categories, text = self._columns[name].categories, format_cell(literal.value)
        if name not in self._matchers:
            self._matchers[name] = CategoryMatcher(categories)
        category = self._matchers[name].match_category(text) or text
        self.compared.setdefault(name, []).append(category)
        is_known = category in categories
        return Node("number", value=float(categories.index(category)) if is_known else _NO_CATEGORY)


def _encode_date(node: Node) -> Node:
    if node.operator == "number" and not _is_null(node):
        raise ExpressionError("A date is compared with a number. Quote it, as in '2024-01-31'.")
    if node.operator != "text":
        return node
    if (timestamp := parse_date(node.value.strip(), None)) is None:
        raise ExpressionError(f"'{node.value:.100}' is not a date such as '2024-01-31'.")
    return Node("number", value=(timestamp - _EPOCH) / timedelta(days=1))
