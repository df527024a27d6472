"""Evaluating a compiled expression on arrays. NULL is NaN, and TRUE and FALSE are 1 and 0.

NumPy runs it, not Polars, because one row then takes microseconds, and the inputs are those of a
`Batch`. `algorithms/export/expressions.py` mirrors each operator.
"""

from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np

from neurode.arrays import F64
from neurode.data.prepare.parsing import Node

type _Function = Callable[..., Any]


def is_true(values: Any) -> Any:
    return np.abs(values) > 0


def _compute_finite(function: _Function, *operands: Any) -> Any:
    result = function(*operands)
    return result + 0 * result  # infinity becomes NaN


def _compute_unless_null(function: _Function, left: Any, right: Any) -> Any:
    return function(left, right) + 0 * left + 0 * right


def _compute_and(left: Any, right: Any) -> Any:
    return np.where((left == 0) | (right == 0), 0.0, 1 + 0 * left + 0 * right)


def _compute_or(left: Any, right: Any) -> Any:
    return np.where(is_true(left) | is_true(right), 1.0, left + right)


def _round_half_away(values: Any, scale: Any) -> Any:
    return np.sign(values) * np.floor(np.abs(values) * scale + 0.5) / scale


def _fill_null(first: Any, second: Any) -> Any:
    return np.where(np.isnan(first), second, first)


_ARITHMETIC: dict[str, _Function] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "exp": np.exp,
    "log": lambda values, base: np.log(values) / np.log(base),
    "power": partial(_compute_unless_null, np.power),
    "round": _round_half_away,
}
_COMPARISONS = ("equal", "less", "less_equal", "greater", "greater_equal")
_FUNCTIONS: dict[str, _Function] = {
    **{name: partial(_compute_finite, function) for name, function in _ARITHMETIC.items()},
    **{name: partial(_compute_unless_null, getattr(np, name)) for name in _COMPARISONS},
    **{name: getattr(np, name) for name in ("abs", "ceil", "floor", "sign", "sin", "cos", "sqrt")},
    "remainder": np.fmod,
    "and": _compute_and,
    "or": _compute_or,
    "not": lambda values: (values == 0) + 0 * values,
    "is": lambda left, right: np.where(left == right, 1.0, 0.0),
    "is_null": lambda values: np.where(np.isnan(values), 1.0, 0.0),
    "if": lambda condition, first, second: np.where(is_true(condition), first, second),
    "coalesce": lambda *operands: reduce(_fill_null, operands),
    "least": lambda *operands: reduce(np.fmin, operands),
    "greatest": lambda *operands: reduce(np.fmax, operands),
}


def evaluate_node(node: Node, columns: Mapping[str, F64]) -> Any:
    """Return an array shaped like `columns`, or a scalar. Call it under `np.errstate`."""
    if node.operator == "column":
        return columns[node.value]
    if node.operator == "number":
        return node.value
    return _FUNCTIONS[node.operator](*[evaluate_node(each, columns) for each in node.operands])
