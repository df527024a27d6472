"""Running a window model over whole traces, with no measured targets after the first rows."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from neurode.algorithms.base import Model
from neurode.arrays import F64, Bools, Ints
from neurode.data.batch import Batch, compute_offsets
from neurode.data.binding import bind_table, extract_targets, sort_series
from neurode.data.schema import Feature, Schema, Window
from neurode.data.table import Table
from neurode.errors import InvalidInput
from neurode.limits import check_limit
from neurode.training.closed_loop import encode_classes, run_closed_loop, score_closed_loop
from neurode.training.metrics import Metrics
from neurode.training.spec import quote_names

_WARM_UP_ROWS = 500
"""The steps for which the first row is held, so that an unmeasured target reaches steady state."""


@dataclass(frozen=True)
class Simulation:
    """Each array has a row for each row of the table, in the table's order."""

    outputs: F64
    """[rows, outputs]: class probabilities, or the targets' values."""
    inputs: F64
    """[rows, schema.inputs]: the window from which each row was predicted."""
    measured: F64
    """[rows, targets]: values or class indices, and NaN where none was sent."""
    is_initial: Bools
    """[rows, targets]: whether the output is the measured initial state, and not a prediction."""
    notes: list[str]

    def compute_metrics(self, schema: Schema, rows: Ints) -> Metrics | None:
        """The error on those of `rows` that are both measured and predicted."""
        actual = np.where(self.is_initial[rows], np.nan, self.measured[rows])
        if not (is_scored := ~np.isnan(actual).all(axis=1)).any():
            return None
        return score_closed_loop(schema, actual[is_scored], self.outputs[rows[is_scored]])


def get_simulated_window(schema: Schema) -> Window:
    """Raise `InvalidInput` if a model with this schema cannot be simulated."""
    if schema.task not in ("classification", "regression"):
        reason = f"predicts no class or number: its task is '{schema.task}'"
    elif schema.sequence is not None:
        reason = "reads sequences and never its own outputs, so /predict already runs a whole trace"
    elif schema.window is None:
        reason = (
            "reads one row at a time, so it has no dynamics. Use /predict, or train with "
            '"window": {"target_lags": true}'
        )
    else:
        return schema.window
    raise InvalidInput("not_simulatable", f"Simulation needs a window model. This one {reason}.")


def simulate_traces(model: Model, table: Table, ordering: Window) -> Simulation:
    """`table` has the model's features and targets, correctly typed. `ordering` names its `order`
    and `series` columns, if it has them."""
    schema, window = model.schema, get_simulated_window(model.schema)
    order, offsets = sort_series(ordering, table.frame)
    measured, lengths = extract_targets(schema, table.frame), np.diff(offsets)
    history_rows = window.sorted_lags[-1] + window.horizon
    state, is_initial = _find_initial_state(schema, measured[order], offsets, history_rows)

    # Each trace is preceded by copies of its first row. `steps` is negative for those.
    is_unmeasured = ~is_initial[offsets[:-1]] & bool(window.target_lags)
    can_settle = np.array([not feature.drifts for feature in _get_target_features(schema)])
    padding = history_rows + _WARM_UP_ROWS * (is_unmeasured & can_settle).any(axis=1)
    _check_size(schema, int((padding + lengths).sum()))
    traces = np.repeat(np.arange(len(lengths)), padding + lengths)
    steps = np.arange(len(traces)) - (compute_offsets(padding + lengths)[:-1] + padding)[traces]
    rows = offsets[traces] + np.maximum(steps, 0)
    windows = _bind_windows(schema, table, order[rows], traces, state[rows])

    assert windows.source_indices is not None
    ends = windows.source_indices
    windows = windows.take(np.flatnonzero(steps[ends] + window.horizon < lengths[traces[ends]]))
    assert windows.source_indices is not None
    positions = windows.source_indices + window.horizon
    steps, rows = steps[positions], rows[positions]
    if window.target_lags:
        is_fed_back = ~is_initial[rows] & (can_settle | (steps >= 0)[:, None])
        outputs = run_closed_loop(model, windows, positions, steps, state[rows], is_fed_back)
    else:
        outputs = np.asarray(model.compute_outputs(windows), np.float64)

    ranks = np.argsort(order)
    indices, state, is_initial = np.flatnonzero(steps >= 0)[ranks], state[ranks], is_initial[ranks]
    initial_outputs = state == np.arange(len(schema.classes)) if schema.classes else state
    outputs = np.where(is_initial, initial_outputs, outputs[indices])
    notes = _describe_start(schema, is_unmeasured.any(axis=0), can_settle, history_rows)
    return Simulation(outputs, windows.features[indices], measured, is_initial, notes)


def _check_size(schema: Schema, row_count: int) -> None:
    subject, advice = f"A simulation of {row_count:,} rows", "Send fewer or shorter traces"
    check_limit("simulated_rows", row_count, f"{subject}, with each trace's warm-up,", advice)
    width = len(schema.inputs)
    check_limit("simulated_values", row_count * width, f"{subject} times {width:,} inputs", advice)


def _get_target_features(schema: Schema) -> list[Feature]:
    columns = {column.name: column for column in schema.get_columns(targets=True)}
    return [columns[name] for name in schema.targets]


def _find_initial_state(
    schema: Schema, measured: F64, offsets: Ints, history_rows: int
) -> tuple[F64, Bools]:
    """Return two arrays like `measured`, which is sorted into traces. The first has the values
    measured in each trace's first `history_rows` rows, with every gap filled. The second is True
    up to the last of those values."""
    if schema.classes:
        defaults = [float(np.argmax(schema.baseline))]
    else:
        defaults = [(f.low or 0) / 2 + (f.high or 0) / 2 for f in _get_target_features(schema)]
    traces = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    is_read = np.arange(len(traces)) - offsets[traces] < history_rows
    is_read &= bool(schema.window and schema.window.target_lags)
    values = pl.DataFrame(np.where(is_read[:, None], measured, np.nan), orient="row").fill_nan(None)
    trace = pl.lit(pl.Series(traces))
    state = values.select(pl.all().forward_fill().backward_fill().over(trace)).to_numpy()
    is_initial = values.select(pl.all().backward_fill().is_not_null().over(trace)).to_numpy()
    return np.where(np.isnan(state), defaults, state), is_initial


def _bind_windows(schema: Schema, table: Table, rows: Ints, traces: Ints, targets: F64) -> Batch:
    """Bind the `rows` of `table`, in that order, with `targets` in place of the measured ones."""
    assert schema.window is not None
    series = pl.Series("_".join([*table.frame.columns, "trace"]), traces)  # an unused name
    frame = table.frame[rows].with_columns(series)
    for feature, values in zip(_get_target_features(schema), targets.T, strict=True):
        if feature.type == "category":
            column = pl.Series(schema.classes).gather(values.astype(np.int64))
        else:
            column = pl.Series(encode_classes(schema, values) if schema.classes else values)
        frame = frame.with_columns(column.alias(feature.name))
    window = schema.window.model_copy(update={"order": None, "series": series.name})
    schema = schema.model_copy(update={"window": window})
    return bind_table(schema, replace(table, frame=frame), targets=False)


def _describe_start(
    schema: Schema, is_unmeasured: Bools, can_settle: Bools, history_rows: int
) -> list[str]:
    assert schema.window is not None
    if not schema.window.target_lags:
        return ["This version reads no earlier targets, so measured values are only compared."]
    starts = {
        "it starts from the model's steady state at the first row": can_settle,
        "it starts from the middle of its training range. The model reads only its changes, so "
        "its level is arbitrary": ~can_settle,
    }
    return [
        f"Where {quote_names(names)} has no value in a trace's first {history_rows} rows, {start}."
        for start, mask in starts.items()
        if (names := np.array(schema.targets)[is_unmeasured & mask].tolist())
    ]
