"""The prediction log of a model with a `prepare`, which retraining applies to its rows again."""

from dataclasses import replace

from neurode.data.coercion import describe_column
from neurode.data.conforming import conform_table
from neurode.data.prepare.rows import drop_skipped_rows
from neurode.data.schema import Feature, Schema
from neurode.data.table import Table
from neurode.training.prepare_steps import prepare_chunks


def list_dataset_columns(schema: Schema) -> list[Feature]:
    """The columns of a dataset from the log. One that only `prepare` reads may have no values."""
    columns = {each.name: each for each in schema.get_columns(targets=True)}
    return [*columns.values(), *(each for each in schema.raw_columns if each.name not in columns)]


def align_like_log(table: Table, schema: Schema) -> Table:
    """Resample and delay `table`, and derive its targets, so that logged rows can follow."""
    if schema.prepare is None:
        return table
    frames, unfiltered = [conform_table(table, schema).frame], schema.omit_steps("filter")
    frame = drop_skipped_rows(next(prepare_chunks(frames, table.columns, unfiltered, [])))
    columns = {each.name: describe_column(frame[each.name], each) for each in table.columns}
    for feature in list_dataset_columns(schema):
        if feature.name in frame:
            columns[feature.name] = describe_column(frame[feature.name], feature)
    return replace(table, frame=frame[list(columns)], columns=list(columns.values()))


def mark_as_logged(table: Table) -> Table:
    columns = [column.model_copy(update={"logged": True}) for column in table.columns]
    return replace(table, columns=columns)
