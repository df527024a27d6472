"""Parsing a SQL expression with Polars, into a tree of allowed operators."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import polars as pl

from neurode.data.prepare.tokens import ExpressionError, Token, rewrite_sql

_OPERATORS = {
    "Plus": "add",
    "Minus": "subtract",
    "Mul": "multiply",
    "Div": "divide",
    "Rem": "remainder",
    "Eq": "equal",
    "Lt": "less",
    "LtEq": "less_equal",
    "Gt": "greater",
    "GtEq": "greater_equal",
    "And": "and",
    "Or": "or",
    "Not": "not",
    "EqValidity": "is",
    "IsNull": "is_null",
    "Abs": "abs",
    "Ceil": "ceil",
    "Floor": "floor",
    "Sign": "sign",
    "Exp": "exp",
    "Log": "log",
    "Sin": "sin",
    "Cos": "cos",
    "Sqrt": "sqrt",
    "Generic": "power",
    "Coalesce": "coalesce",
    "MinHorizontal": "least",
    "MaxHorizontal": "greatest",
}
"""By Polars' name."""
_NEGATIONS = {"IsNotNull": "IsNull", "NotEqValidity": "EqValidity", "NotEq": "Eq"}


class Node(NamedTuple):
    operator: str
    """`column`, `number` and `text` are leaves. NULL is the number NaN, and TRUE is 1."""
    operands: tuple[Node, ...] = ()
    value: Any = None

    def walk(self) -> Iterator[Node]:
        stack = [self]
        while stack:
            yield (node := stack.pop())
            stack += reversed(node.operands)

    def list_columns(self) -> list[str]:
        return list(dict.fromkeys(node.value for node in self.walk() if node.operator == "column"))


@lru_cache(maxsize=256)
def parse_expression(text: str) -> Node:
    sql, placeholders = rewrite_sql(text)
    try:
        tree = pl.sql_expr(sql).meta.serialize(format="json")
    except pl.exceptions.PolarsError:
        # Its message quotes the placeholders.
        raise ExpressionError(
            "It is not a valid SQL expression. Check that each operator has its operands, and "
            "each function its arguments, as in LOG(x, base)."
        ) from None
    return _convert_tree(msgspec.json.decode(tree), placeholders)


def _convert_tree(tree: Any, placeholders: dict[str, Token]) -> Node:
    match tree:
        case {"Column": name} if name in placeholders:
            kind, value = placeholders[name]
            return Node(kind, value=float(value) if kind == "number" else value)
        case {"Literal": {"Scalar": {"Null": _}}}:
            return Node("number", value=math.nan)
        case {"Literal": {"Scalar": {"Boolean": number}} | {"Dyn": {"Int": number}}}:
            return Node("number", value=float(number))
        case {"Literal": {"Dyn": {"Float": number}}}:
            return Node("number", value=number)
        case {"Cast": {"expr": operand, "dtype": {"Literal": "Boolean"}}}:
            return _convert_tree(operand, placeholders)
        case {"Ternary": {"predicate": condition, "truthy": first, "falsy": second}}:
            name, operands = "Ternary", [condition, first, second]
        case {"BinaryExpr": {"left": left, "op": name, "right": right}}:
            operands = [left, right]
        case {"Function": {"input": operands, "function": name}}:
            while isinstance(name, dict):
                (name,) = name.values()
        case _:
            name, operands = "", []
    return _build_node(name, tuple(_convert_tree(each, placeholders) for each in operands))


def _build_node(name: str | int, operands: tuple[Node, ...]) -> Node:
    if isinstance(name, int):  # the innermost value of ROUND is its digit count
        return Node("round", (*operands, Node("number", value=10.0**name)))
    if name == "ToFloat":
        return operands[0]
    if name == "Ternary":
        return Node("if", operands)
    if name in _NEGATIONS:
        return Node("not", (_build_node(_NEGATIONS[name], operands),))
    if name not in _OPERATORS:
        raise ExpressionError("It uses a form of SQL that is not supported.")
    return Node(_OPERATORS[name], operands)
