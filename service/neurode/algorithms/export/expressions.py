"""Derived features as ONNX nodes. It mirrors `neurode.data.prepare.evaluation`."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from neurode.algorithms.export.encoding import add_features
from neurode.algorithms.export.graph import Graph
from neurode.algorithms.export.windows import add_forward_fill
from neurode.data.prepare.features import FeatureDeriver
from neurode.data.prepare.parsing import Node

_ARITHMETIC = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div"}
_UNARY = ("abs", "ceil", "cos", "exp", "floor", "sin", "sqrt")
_COMPARISONS = {
    "equal": "Equal",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
}


def add_derived_inputs(graph: Graph, deriver: FeatureDeriver) -> None:
    """Add the raw columns as inputs, and define the tensor of each derived feature."""
    program, translator = deriver.program, _Translator(graph)
    schema, tensors = deriver.schema, {}
    features = add_features(graph, schema)
    for source in program.sources:
        tensor = graph.gather_columns(features, [schema.feature_names.index(source.name)])
        tensor = _restore_decimals(graph, tensor) if source.type == "number" else tensor
        is_filled = schema.window is not None and source.spelling.forward_fill
        tensors[source.name] = (
            add_forward_fill(graph, tensor, fills_start=True) if is_filled else tensor
        )
    shape = graph.add_node("Shape", graph.gather_columns(features, [0]))
    for name, expression in program.expressions.items():
        tensor = translator.translate_node(expression.root, tensors)
        tensors[name] = graph.add_node("Expand", tensor, shape)
    for feature in deriver.schema.inner.features:
        if (expression_result := program.expressions.get(feature.name)) is None:
            continue
        tensor, categories = tensors[feature.name], expression_result.categories
        if categories:  # an empty text is a missing value
            index = translator.fill_null(tensor, graph.add_constant(len(categories)))
            labels = graph.add_constant([*categories, ""], object)
            graph.define_input(
                feature.name, graph.add_node("Gather", labels, graph.cast(index, np.int64))
            )
        else:
            graph.define_input(feature.name, graph.cast(tensor, np.float32))


def _restore_decimals(graph: Graph, values: str) -> str:
    """Undo an input's rounding to float32 if it has up to 7 significant digits. Otherwise 0.8
    would arrive as 0.80000001, and `ltv > 0.8` would be true."""
    node, constant = graph.add_node, graph.add_constant
    exponents = node("Floor", node("Div", node("Log", node("Abs", values)), constant(np.log(10))))
    # 1e22 is the largest power of ten that float64 holds exactly.
    decimals = node("Clip", node("Sub", constant(6), exponents), constant(0), constant(22))
    scales = node("Pow", constant(10), decimals)
    rounded = node("Div", node("Round", node("Mul", values, scales)), scales)
    is_same = node("Equal", graph.cast(rounded, np.float32), graph.cast(values, np.float32))
    return node("Where", is_same, rounded, values)


class _Translator:
    """Each method takes and returns float64 tensors, unless its name starts with `_test`."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._node = graph, graph.add_node
        self._zero, self._one = graph.add_constant(0), graph.add_constant(1)

    def translate_node(self, node: Node, columns: dict[str, str]) -> str:
        if node.operator == "column":
            return columns[node.value]
        if node.operator == "number":
            return self._graph.add_constant(node.value)
        operands = [self.translate_node(operand, columns) for operand in node.operands]
        result = self._get_function(node.operator)(*operands)
        return self._propagate_null(result, result)  # infinity becomes NaN

    def fill_null(self, first: str, second: str) -> str:
        return self._node("Where", self._node("IsNaN", first), second, first)

    def _get_function(self, operator: str) -> Callable[..., str]:
        node, zero, one = self._node, self._zero, self._one
        if operator in _ARITHMETIC or operator in _UNARY:
            return partial(node, _ARITHMETIC.get(operator) or operator.title())
        if operator in _COMPARISONS:
            return partial(self._compare, _COMPARISONS[operator])
        functions: dict[str, Callable[..., str]] = {
            "remainder": partial(node, "Mod", fmod=1),
            "power": lambda x, y: self._propagate_null(node("Pow", x, y), x, y),
            "log": lambda x, base: node("Div", node("Log", x), node("Log", base)),
            "sign": lambda x: self._propagate_null(node("Sign", x), x),
            "round": self._round_half_away,
            "and": self._compute_and,
            "or": self._compute_or,
            "not": lambda x: self._compare("Equal", x, zero),
            "is": lambda x, y: node("Where", node("Equal", x, y), one, zero),
            "is_null": lambda x: node("Where", node("IsNaN", x), one, zero),
            "if": lambda condition, x, y: node("Where", self._test_true(condition), x, y),
            "coalesce": lambda *operands: reduce(self.fill_null, operands),
            "least": lambda *operands: reduce(partial(self._select, "Less"), operands),
            "greatest": lambda *operands: reduce(partial(self._select, "Greater"), operands),
        }
        return functions[operator]

    def _propagate_null(self, result: str, *operands: str) -> str:
        for operand in operands:
            result = self._node("Add", result, self._node("Sub", operand, operand))
        return result

    def _compare(self, operator: str, left: str, right: str) -> str:
        result = self._graph.cast(self._node(operator, left, right), np.float64)
        return self._propagate_null(result, left, right)

    def _test_true(self, values: str) -> str:
        return self._node("Greater", self._node("Abs", values), self._zero)

    def _compute_and(self, left: str, right: str) -> str:
        node, zero = self._node, self._zero
        is_false = node("Or", node("Equal", left, zero), node("Equal", right, zero))
        return node("Where", is_false, zero, self._propagate_null(self._one, left, right))

    def _compute_or(self, left: str, right: str) -> str:
        is_true = self._node("Or", self._test_true(left), self._test_true(right))
        return self._node("Where", is_true, self._one, self._node("Add", left, right))

    def _round_half_away(self, values: str, scale: str) -> str:
        node, half = self._node, self._graph.add_constant(0.5)
        magnitude = node("Floor", node("Add", node("Mul", node("Abs", values), scale), half))
        return node("Div", node("Mul", node("Sign", values), magnitude), scale)

    def _select(self, comparison: str, left: str, right: str) -> str:
        """Return `right` where it wins the comparison or `left` is missing."""
        wins = self._node(comparison, right, left)
        return self._node("Where", wins, right, self.fill_null(left, right))
