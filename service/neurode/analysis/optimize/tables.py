"""A result as lookup tables: one setting or output over the breakpoints of one or two axes."""

from dataclasses import dataclass
from math import floor, log10, prod
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from neurode.analysis.optimize.points import require_names
from neurode.analysis.optimize.responses import list_output_names
from neurode.analysis.optimize.results import OptimizeResult
from neurode.analysis.optimize.schemas import OptimizeRequest, Point
from neurode.arrays import F64, Ints
from neurode.data.csv_output import encode_csv
from neurode.data.schema import Schema
from neurode.errors import InvalidInput

_SIGNIFICANT_DIGITS = 7


class Axis(NamedTuple):
    name: str
    breakpoints: F64
    """Strictly ascending."""


class Quantity(NamedTuple):
    name: str
    is_setting: bool


@dataclass(frozen=True)
class LookupTable:
    name: str
    axes: list[Axis]
    """The first is across the columns, and the second, if any, is down the rows."""
    values: F64
    """[rows, columns]"""
    filled_count: int


@dataclass(frozen=True)
class TableLayout:
    axes: list[Axis]
    order: Ints
    """[rows, columns]: the index of each cell's point."""

    @classmethod
    def build(cls, request: OptimizeRequest) -> TableLayout:
        """The axes are the inputs that vary between the points."""
        if request.pareto is not None:
            message = "A Pareto front has several maps. Omit 'pareto', or use format=json or csv."
            raise InvalidInput("not_a_map", message)
        points = request.list_points()
        names = [n for n, value in points[0].items() if any(p.get(n) != value for p in points)]
        if len(names) not in (1, 2):
            raise InvalidInput(
                "not_a_map",
                f"A map has one or two axes, and {len(names)} inputs vary between these points. "
                "Give a 'grid' in which every other input has one value.",
            )
        columns = [_read_axis_values(points, name) for name in names]
        axes = [Axis(name, np.unique(values)) for name, values in zip(names, columns, strict=True)]
        cell_count = prod(len(axis.breakpoints) for axis in axes)
        if not len(points) == len(np.unique(columns, axis=1).T) == cell_count:
            raise InvalidInput(
                "not_a_map",
                f"A map needs one point for each of the {cell_count:,} combinations of "
                f"{' and '.join(map(repr, names))}, got {len(points):,} points. Give a 'grid' "
                "with no repeated value.",
            )
        return cls(axes, np.lexsort(columns).reshape(-1, len(axes[0].breakpoints)))

    def build_table(self, result: OptimizeResult, quantity: Quantity) -> LookupTable:
        name, is_setting = quantity
        cells = [point.get_map_value(name, is_setting=is_setting) for point in result.points]
        if None in cells:
            reason = result.points[0].reason
            raise InvalidInput(
                "no_solution",
                f"No point has a value of '{name}' to fill the map from. At the first point: "
                f"{reason and reason.message}",
            )
        values = np.array(cells, np.float64)[self.order]
        # With the same decimals in every cell, rounding cannot exceed a round `max_step`.
        decimals = _SIGNIFICANT_DIGITS - 1 - floor(log10(max(np.abs(values).max(), 1e-20)))
        return LookupTable(name, self.axes, values.round(decimals), len(cells) - result.feasible)


def _read_axis_values(points: list[Point], name: str) -> F64:
    values = [point.get(name) for point in points]
    for value in values:
        if type(value) not in (int, float) or abs(cast(float, value)) > 1e100:
            message = f"A breakpoint must be a number up to 1e100, and '{name}' has {value!r}."
            raise InvalidInput("not_a_map", message)
    return np.array(values, np.float64)


def select_quantities(
    schema: Schema, request: OptimizeRequest, setting: str | None, output: str | None
) -> list[Quantity]:
    """By default every setting, or every output if the request has no settings."""
    outputs, selected = list_output_names(schema), []
    if setting is not None:
        if setting in outputs and setting not in request.bounds:
            message = f"'{setting}' is an output, not a setting. Name it in 'output'."
            raise InvalidInput("unknown_column", message)
        require_names([setting], [*request.bounds], "setting", "inputs in 'bounds'")
        selected.append(Quantity(setting, is_setting=True))
    if output is not None:
        require_names([output], outputs, "output", "outputs")
        selected.append(Quantity(output, is_setting=False))
    return selected or [Quantity(name, bool(request.bounds)) for name in request.bounds or outputs]


def format_numbers(values: F64) -> list[str]:
    """Without an exponent, which some tuning tools do not read, and without a negative zero."""
    return [np.format_float_positional(value + 0.0, trim="-") for value in values]


def encode_matrix(table: LookupTable) -> bytes:
    """Return CSV. The first row and the first column hold the breakpoints."""
    across, *down = table.axes
    corner = " \\ ".join(axis.name for axis in reversed(table.axes))
    labels = format_numbers(down[0].breakpoints) if down else [table.name]
    rows = [[corner, *format_numbers(across.breakpoints)]]
    rows += [[label, *format_numbers(row)] for label, row in zip(labels, table.values, strict=True)]
    return encode_csv(pl.DataFrame(rows, orient="row"), header=False)
