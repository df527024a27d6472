"""Which rows a filter excludes, given that a request may omit some of its columns."""

from collections.abc import Collection, Iterable, Mapping
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from neurode.arrays import F64, Bools
from neurode.data.prepare.evaluation import evaluate_node, is_true
from neurode.data.prepare.parsing import Node
from neurode.data.prepare.program import FILTER, ExpressionGraph, Program
from neurode.data.schema import Schema


def list_filter_only_columns(schema: Schema) -> list[str]:
    """Return the columns that the filter reads and a prediction does not need."""
    if schema.prepare is None or schema.prepare.filter is None:
        return []
    sources = ExpressionGraph(schema.prepare).list_sources([FILTER])
    return [name for name in sources if name not in schema.feature_names]


def find_excluded(
    program: Program,
    values: Mapping[str, F64],
    optional: Iterable[str],
    given: Collection[str] = (),
) -> Bools:
    """`values` is the result of `program.evaluate`. As in SQL, a NULL filter excludes a row.

    A missing value in an `optional` column is unknown instead of NULL, even to IS NULL or COALESCE.
    Its row is excluded only if the other conditions make the filter false. The derived columns
    `given` may have a value without their sources.
    """
    is_excluded: Bools = ~is_true(values[FILTER])
    if not is_excluded.any():
        return is_excluded
    is_unknown = {name: np.isnan(values[name]) for name in optional if name in values}
    for name, expression in program.expressions.items():
        is_unknown[name] = _find_unknown(expression.column_names, is_unknown)
        if name in given:
            is_unknown[name] = is_unknown[name] & np.isnan(values[name])
    # An unknown value can make a false filter NULL, but never the reverse.
    if (is_false := values[FILTER] == 0).any():
        with np.errstate(all="ignore"):
            root = program.expressions[FILTER].root
            is_false = _evaluate_condition(root, values, is_unknown) == 0
    return np.asarray(is_excluded & (is_false | ~is_unknown[FILTER]))


def _find_unknown(names: list[str], is_unknown: Mapping[str, Bools]) -> Any:
    """Return whether any of the columns `names` is unknown, as an array or a scalar."""
    return reduce(or_, (is_unknown[name] for name in names if name in is_unknown), np.False_)


def _evaluate_condition(
    node: Node, values: Mapping[str, F64], is_unknown: Mapping[str, Bools]
) -> Any:
    """Three-valued logic, in which a condition that reads an unknown value is NULL."""
    if node.operator not in ("and", "or", "not"):
        mask = _find_unknown(node.list_columns(), is_unknown)
        return np.where(mask, np.nan, evaluate_node(node, values))
    results = (_evaluate_condition(each, values, is_unknown) for each in node.operands)
    operands = tuple(Node("number", value=result) for result in results)
    return evaluate_node(Node(node.operator, operands), values)
