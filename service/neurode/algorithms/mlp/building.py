"""The initial model: random, from `initial_weights`, or a copy of the parent."""

from dataclasses import replace
from itertools import pairwise
from typing import NoReturn

import numpy as np

from neurode.algorithms.base import TrainingData
from neurode.algorithms.mlp.model import MlpModel
from neurode.algorithms.mlp.monotone import build_monotone_bounds
from neurode.algorithms.mlp.output_transform import OutputTransform, compute_class_weights
from neurode.algorithms.mlp.params import GivenLayer, MlpParams
from neurode.arrays import F64, Bools
from neurode.data.encoder import Encoder
from neurode.errors import InvalidInput
from neurode.kernels.dense import Ensemble, Network
from neurode.limits import check_limit

_HILL_HIDDEN_UNITS = 64
_CHUNK_VALUES = 2**22


def reject_params(detail: str) -> NoReturn:
    raise InvalidInput("invalid_params", detail)


def check_task(data: TrainingData, params: MlpParams) -> None:
    if data.schema.task == "classification":
        if params.output_coding == "hill" or params.scale_targets is not None or params.link:
            reject_params(
                "output_coding 'hill', link and scale_targets are for numeric targets, but the "
                'task is classification. Leave them out, or send "task": "regression".'
            )
    elif params.class_weights is not None:
        reject_params(
            "class_weights is for classification, but the task is regression. Leave it out, or "
            'send "task": "classification".'
        )


def count_weights(sizes: list[int]) -> int:
    return sum((inputs + 1) * units for inputs, units in pairwise(sizes))


def check_weight_count(description: str, weights: int) -> None:
    check_limit("weights", weights, f"{description}, with {weights:,} weights,")


def find_zero_inputs(encoder: Encoder, features: F64) -> Bools:
    """[width]: whether each input is always 0. Such inputs get no gradient, so random weights from
    them would persist and add noise once the input varies."""
    is_zero = np.ones(encoder.width, bool)
    step = max(_CHUNK_VALUES // encoder.width, 1)
    for start in range(0, len(features), step):
        remaining, chunk = np.flatnonzero(is_zero), features[start : start + step]
        is_zero[remaining] = ~encoder.select_columns(remaining).encode(chunk).any(axis=0)
    return is_zero


def create_model(data: TrainingData, params: MlpParams) -> MlpModel:
    schema, rows = data.schema, data.train
    activation = params.activation or "relu"
    output, loss = _choose_output_and_loss(data, params)
    hidden, initial = params.hidden, params.initial_weights
    if hidden is None:
        hidden = [len(layer.biases) for layer in initial[:-1]] if initial else [_HILL_HIDDEN_UNITS]
    activations = {output, activation} if hidden else {output}
    if "threshold" in activations and (params.epochs != 0 or initial is None):
        reject_params(
            "The activation 'threshold' has no gradient. Give initial_weights and epochs: 0, use "
            "logistic units, or train the perceptron algorithm."
        )
    if params.gain is not None and not activations & {"logistic", "bipolar"}:
        reject_params(
            "gain is for logistic and bipolar units, but this network has only "
            f"{' and '.join(sorted(activations))} units. Leave it out."
        )
    encoder = Encoder.fit(schema, rows.features, params.scaling or "standard")
    transform = OutputTransform.fit(schema, rows, params, output)
    sizes, gain = [encoder.width, *hidden, transform.units], params.gain or 1.0
    check_weight_count(f"A {'-'.join(map(str, sizes))} network", count_weights(sizes))
    if initial is None:
        rng = np.random.default_rng(data.seed)
        network = Network.create_random(sizes, activation, output, rng, loss, gain)
        network.get_layers()[0].weights[find_zero_inputs(encoder, rows.features)] = 0
        if output == "relu":  # so that the output unit starts active
            network.get_layers()[-1].weights[:] *= 0.1
            network.get_layers()[-1].biases[:] = 0.5
    else:
        layers = _convert_initial_weights(initial, sizes, encoder)
        network = Network.from_layers(layers, activation, output, loss, gain)
    unbounded = network.weights.copy()
    bounds = build_monotone_bounds(data, encoder, network)
    if initial and not np.array_equal(unbounded, network.weights):
        reject_params("initial_weights has signs that monotone forbids. Leave one out.")
    return MlpModel(schema, encoder, Ensemble([network]), transform, bounds)


def copy_parent_model(data: TrainingData, params: MlpParams) -> MlpModel:
    parent = data.parent
    assert parent is not None
    if not isinstance(parent, MlpModel):
        reject_params(
            f"An mlp cannot continue from a {parent.algorithm} version. Use that version's "
            "algorithm, or train from the start."
        )
    members = parent.ensemble.members
    first = members[0]
    inherited = {
        "hidden": first.sizes[1:-1] if len(members) == 1 else None,
        "activation": first.activation,
        "output_activation": first.output_activation,
        "gain": first.gain,
        "loss": first.loss,
        "output_coding": "hill" if parent.output_transform.kind == "hill" else "value",
        **dict.fromkeys(["scaling", "scale_targets", "link", "initial_weights"]),
    }
    for name, value in inherited.items():
        if (received := getattr(params, name)) not in (None, value):
            reject_params(
                f"A continued model keeps its parent's {name}, but got {received!r:.60}. Leave "
                "it out, or train from the start."
            )
    if "threshold" in (first.activation, first.output_activation):
        reject_params("The parent's threshold units have no gradient. Train from the start.")
    model = replace(parent.copy(), online_state=None)
    if params.class_weights is not None:
        weights = compute_class_weights(data.schema, data.train, params)
        model.output_transform = replace(model.output_transform, class_weights=weights)
    if data.monotone:
        bounds = [build_monotone_bounds(data, model.encoder, m) for m in model.ensemble.members]
        model.bounds = np.hstack(bounds)
        if parent.bounds.size:
            model.bounds[parent.bounds == 0] = 0
    return model


def _choose_output_and_loss(data: TrainingData, params: MlpParams) -> tuple[str, str]:
    is_classification, is_hill = bool(data.schema.classes), params.output_coding == "hill"
    has_single_output = params.initial_weights and len(params.initial_weights[-1].biases) == 1
    default = "softmax" if is_classification else "identity"
    if params.activation == "threshold":
        default = "threshold"
    elif is_hill or (is_classification and has_single_output):
        default = "logistic"
    output = params.output_activation or default
    if output == "softmax" and not is_classification:
        reject_params("output_activation 'softmax' is for classification. Use 'identity'.")
    if is_hill and params.scale_targets is False:
        reject_params("output_coding 'hill' needs scale_targets, but got false. Leave it out.")
    outputs_probabilities = output in ("softmax", "logistic")
    if params.loss == "cross_entropy" and not outputs_probabilities:
        reject_params(
            "loss 'cross_entropy' needs a softmax or logistic output_activation, but got "
            f"'{output}'. Use 'squared_error'."
        )
    prefers_cross_entropy = outputs_probabilities and (is_classification or is_hill)
    return output, params.loss or ("cross_entropy" if prefers_cross_entropy else "squared_error")


def _convert_initial_weights(
    layers: list[GivenLayer], sizes: list[int], encoder: Encoder
) -> list[tuple[F64, F64]]:
    if len(layers) != len(sizes) - 1:
        reject_params(
            f"initial_weights has {len(layers)} layers, but hidden calls for {len(sizes) - 1}, "
            "counting the output layer."
        )
    for depth, layer in enumerate(layers):
        inputs, units = sizes[depth : depth + 2]
        lengths = {len(row) for row in layer.weights}
        if (len(layer.weights), len(layer.biases), lengths) != (units, units, {inputs}):
            names = f" The inputs begin: {', '.join(encoder.names[:10])}." if depth == 0 else ""
            reject_params(
                f"Layer {depth} of initial_weights needs {units} biases, and {units} rows of "
                f"{inputs} weights (a row for each unit), but got {len(layer.biases)} biases and "
                f"{len(layer.weights)} rows of {sorted(lengths)} weights.{names}"
            )
    return [(np.array(layer.weights).T, np.array(layer.biases)) for layer in layers]
