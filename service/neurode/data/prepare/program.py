"""The expressions of one `prepare`: their dependencies, and their evaluation."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter

import numpy as np
import polars as pl

from neurode.arrays import F64
from neurode.data.columns import to_category_codes, to_floats
from neurode.data.prepare.compilation import Expression, compile_expression
from neurode.data.prepare.evaluation import evaluate_node
from neurode.data.prepare.parsing import Node, parse_expression
from neurode.data.prepare.tokens import MAX_NODES, ExpressionError
from neurode.data.schema import Feature, Prepare
from neurode.errors import InvalidInput

FILTER = ""
"""The filter's name among the expressions. No derived column has it."""

_MAX_TOTAL_NODES = 2 * MAX_NODES
_MAX_QUOTED_LENGTH = 200


class ExpressionGraph:
    """The parsed expressions, by name. They are ordered by dependency, as JSON objects have no
    order."""

    def __init__(self, prepare: Prepare) -> None:
        self.texts = prepare.derive | ({} if prepare.filter is None else {FILTER: prepare.filter})
        self.roots: dict[str, Node] = {}
        node_count = 0
        for name, text in self.texts.items():
            with self.report_errors(name):
                self.roots[name] = parse_expression(text)
                node_count += sum(1 for _ in self.roots[name].walk())
                if node_count > _MAX_TOTAL_NODES:
                    raise ExpressionError(
                        f"The expressions together exceed {_MAX_TOTAL_NODES:,} operations."
                    )
                if FILTER in self.roots[name].list_columns():
                    raise ExpressionError("\"\" is not a column. An empty text is ''.")
        reads = {name: root.list_columns() for name, root in self.roots.items()}
        try:
            self._order = list(TopologicalSorter(reads).static_order())
        except CycleError as error:
            with self.report_errors(name := error.args[1][0]):
                message = f"'{name}' depends on itself. Give the derived column a new name."
                raise ExpressionError(message) from None
        self._ancestors: dict[str, set[str]] = {}
        for name in self._order:
            inherited = (self._ancestors[each] for each in reads.get(name, []))
            self._ancestors[name] = {name}.union(*inherited)

    def list_dependencies(self, names: Iterable[str]) -> list[str]:
        """Return those of `names` that occur in expressions and all that they read, each after its
        own dependencies."""
        needed = set[str]().union(*(self._ancestors.get(name, ()) for name in names))
        return [name for name in self._order if name in needed]

    def list_sources(self, names: Iterable[str]) -> list[str]:
        """Return the raw columns that the expressions among `names` read."""
        dependencies = self.list_dependencies(name for name in names if name in self.roots)
        return [name for name in dependencies if name not in self.roots]

    @contextmanager
    def report_errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except ExpressionError as error:
            field = "prepare.filter" if name == FILTER else f"prepare.derive.{name}"
            text = self.texts[name]
            text = text[:_MAX_QUOTED_LENGTH] + "..." * (len(text) > _MAX_QUOTED_LENGTH)
            raise InvalidInput("invalid_expression", f"In '{field}' ({text}): {error}") from None


class Program:
    """Computes the expressions `names`, by default all, from the raw `columns`."""

    def __init__(
        self, prepare: Prepare, columns: Iterable[Feature], names: Iterable[str] | None = None
    ) -> None:
        graph = ExpressionGraph(prepare)
        names = list(graph.roots if names is None else names)
        self.columns = {name: Feature(name=name, type="number") for name in prepare.derive}
        """The raw and the derived columns."""
        self.columns |= {each.name: each for each in columns if each.name not in prepare.derive}
        self.expressions: dict[str, Expression] = {}
        for name in filter(graph.roots.__contains__, graph.list_dependencies(names)):
            with graph.report_errors(name):
                expression = compile_expression(
                    graph.roots[name], self.columns, is_filter=name == FILTER
                )
            self.expressions[name] = expression
            if categories := expression.categories:
                self.columns[name] = Feature(name=name, type="category", categories=categories)
        self.sources = [self.columns[name] for name in graph.list_sources(names)]

    def evaluate(self, sources: Mapping[str, F64], shape: tuple[int, ...]) -> dict[str, F64]:
        """`sources` are encoded as in a `Batch`. Return them with the expressions' values."""
        values = dict(sources)
        with np.errstate(all="ignore"):
            for name, expression in self.expressions.items():
                if name not in sources:
                    result = evaluate_node(expression.root, values)
                    values[name] = result if np.shape(result) == shape else np.full(shape, result)
        return values

    def evaluate_frame(self, frame: pl.DataFrame, given: Iterable[str] = ()) -> dict[str, F64]:
        """The derived columns `given` are read from `frame` instead of being computed."""
        columns = [*self.sources, *(self.columns[name] for name in given)]
        sources = {each.name: encode_series(frame[each.name], each) for each in columns}
        return self.evaluate(sources, (frame.height,))

    def build_series(self, name: str, values: F64) -> pl.Series:
        """Return a derived column with the data type that a file of its values would have."""
        series = pl.Series(name, values, nan_to_null=True)
        if categories := self.columns[name].categories:
            return pl.Series(name, categories).gather(series.cast(pl.UInt32))
        integers = series.cast(pl.Int64, strict=False)
        return integers if integers.eq_missing(series).all() else series


def encode_series(series: pl.Series, column: Feature) -> F64:
    if column.type == "category":
        return to_category_codes(series, column.categories)
    return to_floats(series)
