"""`neurode.data.windows` as ONNX nodes. The graph's rows are one series, oldest first."""

import numpy as np

from neurode.algorithms.export.graph import Graph
from neurode.data.schema import Schema


def add_lagged_inputs(graph: Graph, schema: Schema, values: str) -> str:
    """Map `values` [rows, schema.features] to [windows, schema.inputs]."""
    features = schema.features
    if any(feature.spelling.forward_fill for feature in features):
        columns = [graph.gather_columns(values, [index]) for index in range(len(features))]
        columns = [
            add_forward_fill(graph, column, fills_start=True)
            if feature.spelling.forward_fill
            else column
            for feature, column in zip(features, columns, strict=True)
        ]
        values = graph.add_node("Concat", *columns, axis=1)
    lags = sorted({lag for feature in features for lag in schema.get_lags(feature)})
    windows = _add_windows(graph, schema, values, lags)
    # An input is a column of `windows`. If its feature drifts, it is the difference of two.
    minuends, subtrahends = [], []
    for index, feature in enumerate(features):
        offsets = [lags.index(lag) * len(features) + index for lag in schema.get_lags(feature)]
        minuends += offsets[:1] * (len(offsets) - 1) if feature.drifts else offsets
        subtrahends += offsets[1:] if feature.drifts else offsets
    inputs = graph.gather_columns(windows, minuends)
    if minuends == subtrahends:
        return inputs
    differences = graph.add_node("Sub", inputs, graph.gather_columns(windows, subtrahends))
    is_difference = graph.add_constant(np.not_equal(minuends, subtrahends), np.bool_)
    return graph.add_node("Where", is_difference, differences, inputs)


def add_previous_targets(graph: Graph, schema: Schema, values: str) -> str:
    """Map `values` [rows, schema.features] to `Batch.previous_targets`, [windows, targets]."""
    assert schema.window is not None
    columns = []
    for index in map(schema.feature_names.index, schema.targets):
        column = graph.gather_columns(values, [index])
        fills_start = schema.features[index].spelling.forward_fill
        columns.append(add_forward_fill(graph, column, fills_start=fills_start))
    history = graph.add_node("Concat", *columns, axis=1)
    return _add_windows(graph, schema, history, [schema.window.min_target_lag])


def _add_windows(graph: Graph, schema: Schema, values: str, lags: list[int]) -> str:
    """Map `values` [rows, columns] to [windows, lags * columns]."""
    assert schema.window is not None
    zero, one, max_lag = (
        graph.add_constant(number, np.int64) for number in (0, 1, schema.window.sorted_lags[-1])
    )
    row_count = graph.add_node("Gather", graph.add_node("Shape", values), zero)
    last_rows = graph.add_node("Range", max_lag, row_count, one)
    last_rows = graph.add_node("Unsqueeze", last_rows, graph.add_constant([1], np.int64))
    rows = graph.add_node("Sub", last_rows, graph.add_constant(lags, np.int64))
    return graph.add_node("Flatten", graph.add_node("Gather", values, rows))


def add_forward_fill(graph: Graph, column: str, *, fills_start: bool) -> str:
    """Fill each NaN in `column` [rows, 1] with the previous value. With `fills_start`, leading NaNs
    take the first value."""
    node, zero = graph.add_node, graph.add_constant(0, np.int64)
    is_present = node("Not", node("IsNaN", column))
    mask = node("Reshape", is_present, graph.add_constant([-1], np.int64))
    present = node("Compress", column, mask)
    counts = node("CumSum", graph.cast(is_present, np.int64), zero)
    indices = node("Sub", counts, graph.add_constant(1, np.int64))
    # The index -1 selects the appended NaN.
    table = node("Concat", present, graph.add_constant([np.nan]), axis=0)
    return node("Gather", table, node("Max", indices, zero) if fills_start else indices)
