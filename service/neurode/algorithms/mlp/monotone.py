"""Weight bounds that keep a network monotonic in some inputs.

Each unit is increasing in those inputs, decreasing in them, or disconnected from them. A weight
between two connected units has the sign that preserves this. Increasing and decreasing rectifiers
together represent concave as well as convex functions.
"""

import numpy as np

from neurode.algorithms.base import TrainingData
from neurode.arrays import F32, Ints
from neurode.data.encoder import Encoder
from neurode.errors import InvalidInput
from neurode.kernels.dense import NO_BOUNDS, Network
from neurode.kernels.encode import LINEAR, MISSING, SOFT

_HIDDEN_DIRECTIONS = (1, -1, 0)


def build_monotone_bounds(data: TrainingData, encoder: Encoder, network: Network) -> F32:
    """Return bounds [2, weights]. Weights of the wrong sign are negated in place."""
    if not data.monotone:
        return NO_BOUNDS
    _check_constraints(data, network)
    sources, kinds = encoder.sources[: network.input_count], encoder.kinds[: network.input_count]
    input_directions = np.array([data.monotone.get(source, 0) for source in sources.tolist()])
    input_directions[kinds == MISSING] = 0
    is_periodic = (input_directions != 0) & ~np.isin(kinds, (LINEAR, SOFT))
    bounds = np.full((2, network.weights.size), np.inf, np.float32)
    bounds[0] = -np.inf
    layers = list(zip(network.get_layers(), *map(network.get_layers, bounds), strict=True))
    for depth, (layer, lower, upper) in enumerate(layers):
        if depth == len(layers) - 1:
            unit_directions = _get_output_directions(data, network.output_count)
        else:
            unit_directions = np.resize(_HIDDEN_DIRECTIONS, len(layer.biases))
        signs = np.outer(input_directions, unit_directions)
        is_masked = np.outer(input_directions != 0, unit_directions == 0)
        if depth == 0:
            is_masked[is_periodic] = True
        lower.weights[(signs > 0) | is_masked] = 0
        upper.weights[(signs < 0) | is_masked] = 0
        layer.weights[signs * layer.weights < 0] *= -1
        layer.weights[is_masked] = 0
        input_directions = unit_directions
    return bounds


def _get_output_directions(data: TrainingData, units: int) -> Ints:
    schema = data.schema
    if schema.task == "regression":
        return np.ones(units, np.int64)
    return np.array([1 if name == schema.positive else -1 for name in schema.classes[-units:]])


def _check_constraints(data: TrainingData, network: Network) -> None:
    schema, reason = data.schema, None
    if schema.task == "classification" and len(schema.classes) != 2:
        reason = f"needs 2 classes or numeric targets, but got {len(schema.classes)}. Leave it out"
    elif schema.task == "regression" and network.output_count != len(schema.targets):
        reason = "cannot hold with output_coding 'hill'. Leave out output_coding"
    elif network.activation == "silu" and len(network.sizes) > 2:
        reason = "cannot hold with activation 'silu', which is not monotonic. Retrain with 'elu'"
    elif any(schema.inputs[source].type == "category" for source in data.monotone):
        reason = "is for numbers and dates, as categories have no order. Leave them out of it"
    if reason:
        raise InvalidInput("invalid_monotone", f"monotone {reason}.")
