"""The job field `weight`: validating it, and the rows that it excludes."""

from dataclasses import replace

import polars as pl

from neurode.algorithms import registry
from neurode.data.table import ColumnType, Table
from neurode.data.weights import read_weights
from neurode.errors import InvalidInput
from neurode.training.spec import TrainSpec


def validate_weight(name: str, column_type: ColumnType, algorithm: str, targets: list[str]) -> None:
    if registry.get_algorithm(algorithm).reads != "table" or not targets:
        message = f"'weight' needs a supervised algorithm for tables, got {algorithm}."
        raise InvalidInput("unsupported_by_algorithm", f'{message} Send "weight": null.')
    if column_type != "number":
        message = f"'weight' must name a column of numbers, but '{name}' is a {column_type} column."
        raise InvalidInput("invalid_weight", f"{message} Correct its values, or name another.")


def drop_weightless_rows(table: Table, spec: TrainSpec) -> tuple[Table, list[str]]:
    """Check the weights, and return `table` without the rows of weight 0, and a note with their
    count. Windows keep those rows for their features."""
    if spec.weight is None:
        return table, []
    frame = table.frame
    is_labeled = frame.select(pl.any_horizontal(frame[n].is_not_null() for n in spec.targets))
    has_target = is_labeled.to_series().to_numpy()
    # An audit also counts the rows that have no target.
    weights = read_weights(frame[spec.weight], has_target | bool(spec.audit))
    if has_target.any() and not weights[has_target].any():
        message = f"The 'weight' column '{spec.weight}' is 0 in every row that has a target."
        raise InvalidInput("invalid_weight", f"{message} Give some a positive weight.")
    is_weightless = has_target & (weights == 0)
    if not is_weightless.any():
        return table, []
    note = f"{is_weightless.sum():,} rows whose '{spec.weight}' is 0 were excluded."
    return table if spec.window else replace(table, frame=frame.filter(~is_weightless)), [note]


def prepare_test_weights(test: Table, spec: TrainSpec) -> tuple[Table, str | None, list[str]]:
    """As `drop_weightless_rows`, and also return the weight column, which `test` may lack."""
    if spec.weight is None or spec.weight in test.frame.columns:
        test, notes = drop_weightless_rows(test, spec)
        return test, spec.weight, notes
    note = f"there is no column '{spec.weight}', so its rows count equally in the metrics."
    return test, None, [note]
