"""Running a window model whose lagged targets are its own earlier outputs, and its error."""

import numpy as np

from neurode.algorithms.base import Model
from neurode.arrays import F64, Bools, Floats, Ints
from neurode.data.batch import UNSEEN, Batch
from neurode.data.binding import invert_differencing
from neurode.data.schema import Feature, Schema
from neurode.training.metrics import Metrics, compute_metrics

_MAX_WINDOWS = 5000
_MAX_SHIFT = 1e100
_METRIC_KEYS = ("rows", "accuracy", "brier", "rmse", "mae", "r2", "targets")


def run_closed_loop(
    model: Model, windows: Batch, positions: Ints, steps: Ints, assumed: F64, is_fed_back: Bools
) -> F64:
    """Return [windows, outputs]: class probabilities, or the targets' values.

    `positions` are the windows' ascending indices in the sorted series, and `steps` their indices
    within their own series. `assumed` [windows, targets] are the values, as in `Batch.targets` but
    not differenced, that later windows were built with. Where `is_fed_back`, the model's output
    replaces that value, in place in `windows.features`.
    """
    schema, window = model.schema, model.schema.window
    assert window is not None and windows.previous_targets is not None
    assumed = encode_classes(schema, assumed) if schema.classes else assumed
    lags = schema.get_lags(schema.features[schema.feature_names.index(schema.targets[0])])
    expected = positions[:, None] - window.horizon - np.array(lags)
    sources = np.searchsorted(positions, expected)  # the window that predicts each lagged target
    sources[positions[sources] != expected] = len(windows)
    inputs, minuends, subtrahends = _index_lagged_targets(schema, len(lags))
    signs = 1.0 * (minuends != subtrahends)
    # shifts[i] is what window i's output adds to its assumed value. The last row stays 0.
    shifts = np.zeros((len(windows) + 1, len(schema.targets)))
    outputs = np.empty((len(windows), len(schema.output_names)))
    # Windows that read none of each other's outputs are computed together.
    rounds = steps // (window.horizon + lags[0])
    order = np.argsort(rounds, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(rounds[order])) + 1):
        lagged = shifts[sources[rows]]
        flat, features = lagged.reshape(len(rows), -1), windows.features[rows]
        features[:, inputs] += flat.take(minuends, axis=1) - signs * flat.take(subtrahends, axis=1)
        windows.features[rows], previous = features, windows.previous_targets[rows] + lagged[:, 0]
        values = model.compute_outputs(Batch(features, previous_targets=previous))
        if schema.classes:
            outputs[rows], values = values, encode_classes(schema, values.argmax(axis=1)[:, None])
        else:
            outputs[rows] = values = values + previous
        shift = np.fmin(np.fmax(values - assumed[rows], -_MAX_SHIFT), _MAX_SHIFT)
        shifts[rows] = shift * is_fed_back[rows]
    return outputs


def _index_lagged_targets(schema: Schema, lag_count: int) -> Ints:
    """Return [3, inputs that are lagged targets]: each one's index, and two indices into a
    flattened [lags, targets]. They differ if the input is a difference."""
    indices = []
    for target_index, name in enumerate(schema.targets):
        source = schema.feature_names.index(name)
        inputs = np.flatnonzero(np.array(schema.sources) == source)
        lagged = np.arange(lag_count) * len(schema.targets) + target_index
        if schema.features[source].drifts:
            indices.append([inputs, np.full(len(inputs), lagged[0]), lagged[1:]])
        else:
            indices.append([inputs, lagged, lagged])
    return np.hstack(indices)


def evaluate_closed_loop(model: Model, windows: Batch, positions: Ints) -> Metrics:
    """`positions` are the windows' ascending indices in the sorted series. Each stretch of
    consecutive windows starts from measured targets, and then reads none."""
    steps = np.arange(min(len(windows), _MAX_WINDOWS))
    schema, windows = model.schema, windows.take(steps)
    assert windows.targets is not None
    actual = np.asarray(invert_differencing(schema, windows, windows.targets), np.float64)
    outputs = run_closed_loop(model, windows, positions[steps], steps, actual, ~np.isnan(actual))
    return score_closed_loop(schema, actual, outputs, windows.weights)


def score_closed_loop(
    schema: Schema, actual: F64, outputs: F64, weights: F64 | None = None
) -> Metrics:
    metrics = compute_metrics(schema, actual, outputs, weights=weights)
    return {key: metrics[key] for key in _METRIC_KEYS if key in metrics}


def describe_closed_loop(metrics: Metrics) -> str:
    name, key = ("accuracy", "accuracy") if "accuracy" in metrics else ("RMSE", "rmse")
    measured, simulated = (
        "unbounded" if value is None else f"{value:.3g}"
        for value in (metrics[key], metrics["closed_loop"][key])
    )
    return (
        f"The {name} is {measured} when earlier targets are measured, and {simulated} when the "
        "model is fed its own outputs ('closed_loop'). If they will not be measured, set "
        "'window.target_lags' to false."
    )


def encode_classes(schema: Schema, labels: Floats | Ints) -> F64:
    """Convert class indices to the values that the lagged target has as an input."""
    feature = schema.features[schema.feature_names.index(schema.targets[0])]
    values = np.array([_encode_class(feature, name) for name in schema.classes])
    return np.asarray(values[labels.astype(np.int64)])


def _encode_class(feature: Feature, name: str) -> float:
    if feature.type != "category":
        return float(name)
    return feature.categories.index(name) if name in feature.categories else UNSEEN
