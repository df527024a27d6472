"""A simulate request: decoding its traces, and encoding the simulation as JSON or CSV."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import msgspec
import numpy as np
import polars as pl
from msgspec import Meta
from numpy.typing import NDArray

from neurode.arrays import Ints
from neurode.data.batch import Batch
from neurode.data.coercion import coerce_to_schema
from neurode.data.conforming import conform_request
from neurode.data.csv_output import encode_csv
from neurode.data.prediction_table import build_prediction_columns
from neurode.data.prepare.rows import RowPreparer
from neurode.data.row_decoder import build_frame
from neurode.data.row_sources import CsvRows, JsonRows, read_json_columns
from neurode.data.schema import Feature, Schema, Window
from neurode.data.table import ROW_COLUMN, SKIP_COLUMN, Table
from neurode.errors import InvalidInput
from neurode.inference.output_limit import check_output_size
from neurode.inference.responses import Prediction, encode_in_chunks
from neurode.inference.result import drain_in_chunks, postprocess_predictions
from neurode.limits import check_limit
from neurode.registry.model_format import ServableModel
from neurode.training.simulation import Simulation, get_simulated_window, simulate_traces

_MAX_SCORED_TRACES = 100


class SimulatedRow(Prediction, total=False):
    initial: Annotated[bool, Meta(description="Whether a value is the measured initial state.")]


class SimulationResponse(msgspec.Struct):
    model: str
    version: int
    revision: int
    metrics: Annotated[
        dict[str, Any] | None, Meta(description="The error against measured targets, if any.")
    ]
    notes: list[str]
    predictions: Annotated[list[SimulatedRow], Meta(description="One for each row, in order.")]


@dataclass(frozen=True)
class _Traces:
    table: Table
    ordering: Window
    """Its `order` and `series` are None unless the request has those columns."""
    row_indices: Ints
    """[rows]: each row's index in the request."""
    skip_reasons: NDArray[np.int8] | None = None


def run_simulation(
    servable: ServableModel, source: JsonRows | CsvRows, group: str | None, *, as_csv: bool
) -> bytes:
    """`group` is the column that tells traces apart. By default it is `window.series`."""
    schema, record = servable.model.schema, servable.version.record
    traces = _read_traces(source, schema, group)
    check_output_size(schema, len(traces.row_indices))
    simulation = simulate_traces(servable.model, traces.table, traces.ordering)
    predictions = _build_predictions(servable, simulation, traces)
    if as_csv:
        frame, ordering = traces.table.frame, traces.ordering
        measured = [name for name in schema.targets if frame[name].count()]
        names = dict.fromkeys(filter(None, [ordering.series, ordering.order, *measured]))
        columns = build_prediction_columns(predictions, names)
        return encode_csv(pl.DataFrame([*(frame[name] for name in names), *columns]), header=True)
    metrics = _compute_metrics(schema, simulation, traces)
    response = SimulationResponse(
        record.model, record.version, servable.revision, metrics, simulation.notes, []
    )
    return encode_in_chunks(response, drain_in_chunks(predictions, schema))


def _read_traces(source: JsonRows | CsvRows, schema: Schema, group: str | None) -> _Traces:
    window = get_simulated_window(schema)
    columns = {column.name: column for column in schema.get_columns(targets=True)}
    required = [name for name in schema.feature_names if name not in schema.targets]
    if schema.prepare and schema.prepare.resample:
        required.append(schema.prepare.resample.column)
    if group is not None:
        columns.setdefault(group, Feature(name=group, type="category"))
        required.append(group)
    raw_columns = list((columns | {each.name: each for each in schema.raw_columns}).values())
    optional = [column.name for column in raw_columns if column.name not in required]
    frame, row_indices = _read_frame(source, schema, raw_columns, optional)
    table = coerce_to_schema(frame, raw_columns)
    order, series = (
        name if name is not None and table.frame[name].count() else None
        for name in (window.order, window.series)
    )
    ordering = Window(order=order, series=group or series)
    if (prepare := schema.prepare) is None:
        return _Traces(table, ordering, row_indices)
    # The rows are resampled and aligned as in training, but the filter only marks them.
    boundaries = [*prepare.boundaries, *filter(None, [group])]
    prepare = prepare.model_copy(update={"boundaries": boundaries})
    preparer = RowPreparer(schema.replace_fields(window=ordering, prepare=prepare))
    frame = preparer.prepare_frame(table.frame, optional)
    table = coerce_to_schema(frame, list(columns.values()))
    rows, skip_reasons = frame[ROW_COLUMN].to_numpy(), frame[SKIP_COLUMN].to_numpy()
    return _Traces(table, ordering, row_indices[rows], skip_reasons)


def _read_frame(
    source: JsonRows | CsvRows, schema: Schema, columns: list[Feature], optional: list[str]
) -> tuple[pl.DataFrame, Ints]:
    """An absent `optional` column is null. Also return each row's index in the request."""
    row_indices = None
    if isinstance(source, CsvRows):
        rows = replace(source, skip_non_data=True).parse_rows(schema)
        frame = conform_request(rows.frame, rows.units, schema, targets=True)
        absent = [pl.lit(None, pl.String).alias(name) for name in optional if name not in frame]
        frame, row_indices = frame.with_columns(absent), rows.row_indices
    else:
        names = [column.name for column in columns]
        frame = build_frame(columns, read_json_columns(source, names, optional))
    if frame.is_empty():
        raise InvalidInput("no_rows", "The request has no rows. Send at least one.")
    check_limit("simulated_rows", frame.height, f"A simulation of {frame.height:,} rows")
    return frame, np.arange(frame.height) if row_indices is None else np.array(row_indices)


def _build_predictions(
    servable: ServableModel, simulation: Simulation, traces: _Traces
) -> list[dict[str, Any]]:
    outputs, is_initial = simulation.outputs, simulation.is_initial.any(axis=1)
    formatted = servable.model.format_predictions(outputs)
    fields = zip(traces.row_indices.tolist(), formatted, is_initial.tolist(), strict=True)
    predictions = [{"row": row, **each, "initial": initial} for row, each, initial in fields]
    rows = Batch(simulation.inputs, skip_reasons=traces.skip_reasons)
    return postprocess_predictions(servable, rows, predictions, outputs)


def _compute_metrics(
    schema: Schema, simulation: Simulation, traces: _Traces
) -> dict[str, Any] | None:
    frame, series = traces.table.frame, traces.ordering.series
    metrics = simulation.compute_metrics(schema, np.arange(frame.height))
    if metrics is None or series is None or not 1 < frame[series].n_unique() <= _MAX_SCORED_TRACES:
        return metrics
    names = frame[series].cast(pl.String)
    by_trace = {
        name: simulation.compute_metrics(schema, np.flatnonzero(names == name))
        for name in names.unique(maintain_order=True)
    }
    return metrics | {"traces": by_trace}
