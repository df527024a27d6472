"""The network configurations of the default ensemble, sized to the table."""

import math
from bisect import bisect
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neurode.algorithms.base import TrainingData
from neurode.algorithms.mlp.building import check_weight_count, count_weights, reject_params
from neurode.algorithms.mlp.features import Features, find_ramps
from neurode.algorithms.mlp.params import MlpParams
from neurode.algorithms.mlp.plain import choose_batch_size
from neurode.algorithms.mlp.whitening import Whitening
from neurode.arrays import F64
from neurode.kernels.dense_descent import OptimizerConfig
from neurode.kernels.encode import EQUALS
from neurode.kernels.ramps import NO_RAMPS, Ramps

FOLD_COUNT = 5
_REFERENCE_ROWS, _REFERENCE_STEPS = 1800, 1900
_MAX_EPOCHS, _MIN_EPOCHS = 300, 4
_OPERATIONS_PER_WEIGHT = 5
_MAX_OPERATIONS = 5e12
"""About 80 seconds on one core."""
_NOISE_FREE_INPUTS = 4
_MAX_OMITTED_NOISE = 0.03
"""The fast product of ramps adds no noise to them, which matters only if there is more."""
_REFERENCE_SAMPLES = 120_000


class _Preset(NamedTuple):
    name: str
    hidden: tuple[int, ...]
    activation: str
    rate: float
    decay: float
    gate_rate: float
    number_gate: float
    category_gate: float
    ramp_gate: float
    """With 0, the network omits the piecewise-linear inputs and is widened for a large table."""
    is_balanced: bool = True
    """Whether numeric targets with lower error get more weight in the loss."""
    dropout: float = 0.0


# Steps and kinks, as in decision trees. It does not balance targets, so it suits noisy ones.
_STEPPED = _Preset("stepped", (96, 96), "relu", 0.012, 0.6, 8, 0.7, 0.5, 0.4, is_balanced=False)
# Smooth surfaces and high-order interactions.
_SMOOTH = _Preset("smooth", (64, 64, 64), "silu", 0.02, 0.3, 3, 1, 1, 0)
# The same, for the noisier labels of a small classification table.
_SMOOTH_DROPOUT = _Preset("smooth", (128, 128), "silu", 0.012, 0.3, 3, 1, 1, 0, dropout=0.15)
# Small differences between correlated inputs. Its gates are those of the `Whitening`.
_WHITENED = _Preset("whitened", (64, 64), "silu", 0.02, 0.3, 3, 1, 1, 0, dropout=0.1)
# A few relevant inputs among many irrelevant ones.
_SPARSE = _Preset("sparse", (64, 64), "silu", 0.01, 1, 8, 0.7, 0.15, 0.12, dropout=0.15)
_SPARSE_MULTI_TARGET = _Preset("sparse", (64,), "silu", 0.012, 1, 8, 1.5, 0.15, 0.06)
# A smooth surface with small local variations. It is added for regression on few inputs.
_RIPPLED = _Preset("rippled", (64, 64), "silu", 0.025, 0.3, 2, 1.5, 0.3, 0.06)
_MAX_RIPPLED_INPUTS = 8
_MAX_DROPOUT_ROWS = 8000
_WIDTH_STEP_ROWS = (3000, 8000, 25_000, 100_000)
_WIDTH_FACTORS, _MULTI_OUTPUT_WIDTH_FACTORS = (1, 1.5, 1.5, 2, 2), (1, 1.5, 2.5, 2.5, 2)
"""For the smooth network, below and above each of those row counts."""


@dataclass(frozen=True)
class MemberConfig:
    name: str
    """It seeds the initial weights, so changing it changes the results."""
    sizes: list[int]
    activation: str
    optimizer: OptimizerConfig
    gates: F64
    """[inputs]: the initial input gates."""
    is_balanced: bool
    whitening: Whitening | None
    ramps: Ramps


def check_params(data: TrainingData, params: MlpParams) -> None:
    is_classification = data.schema.task == "classification"
    fixed = {
        "optimizer": "adam",
        "output_activation": "softmax" if is_classification else "identity",
        "loss": "cross_entropy" if is_classification else "squared_error",
        "gain": None,
        "scale_targets": True,
    }
    unsupported = [name for name in fixed if getattr(params, name) not in (None, fixed[name])]
    if unsupported or params.activation == "threshold":
        name = unsupported[0] if unsupported else "activation"
        reject_params(
            f"The default recipe does not support {name}={getattr(params, name)!r}. Leave it out, "
            "or give hidden, such as [64, 64], to train one plain network."
        )


def choose_member_configs(
    data: TrainingData,
    params: MlpParams,
    features: Features,
    whitening: Whitening | None,
    epoch_rows: int,
    budget_fraction: float,
) -> tuple[list[MemberConfig], int]:
    """Return the configurations, and their schedule's length in epochs of `epoch_rows` rows.
    `budget_fraction` scales the cap on operations, which only very large tables reach."""
    row_count, is_classification = len(data.train), data.schema.task == "classification"
    units = len(data.schema.output_names)
    is_multi_target = not is_classification and units > 1
    layers = _choose_layers(data, features, whitening)
    weights = FOLD_COUNT * sum(map(count_weights, layers.values()))
    check_weight_count("The default recipe for this table", weights)
    exponent = 0.85 if row_count > _REFERENCE_ROWS else 0.6
    sample_count = _REFERENCE_SAMPLES * (row_count / _REFERENCE_ROWS) ** exponent
    sample_count *= 1 if is_classification else min(units, 9) ** 0.5
    max_samples = budget_fraction * _MAX_OPERATIONS / (_OPERATIONS_PER_WEIGHT * weights)
    epochs = min(max(round(min(sample_count, max_samples) / epoch_rows), _MIN_EPOCHS), _MAX_EPOCHS)
    epochs = epochs if params.epochs is None else params.epochs
    default_batch_size = 16 * 2 ** int(np.searchsorted([150, 1000, 8000, 50_000], row_count))
    batch = choose_batch_size(params, epoch_rows, default_batch_size)
    # Weight decay and gate updates accumulate, so a longer schedule takes smaller steps.
    relative_length = max(epochs * math.ceil(epoch_rows / batch) / _REFERENCE_STEPS, 1)
    # With many inputs and few rows, a network can interpolate the rows without generalizing. Input
    # noise regularizes it.
    numeric_count = sum(feature.type != "category" for feature in data.schema.inputs)
    noise = min(2 * max(numeric_count - _NOISE_FREE_INPUTS, 0) / row_count, 1)
    configs = []
    for preset, sizes in layers.items():
        default_rate = preset.rate * (preset.hidden[0] / sizes[1]) ** 0.75
        optimizer = OptimizerConfig(
            learning_rate=params.learning_rate or default_rate,
            batch_size=batch,
            momentum=0.9 if params.momentum is None else params.momentum,
            beta2=0.99,
            l1=params.l1,
            l2=params.l2,
            weight_decay=preset.decay / relative_length**0.75,
            dropout=preset.dropout if params.dropout is None else params.dropout,
            noise=noise**0.5 if is_classification and not preset.ramp_gate else noise,
            gate_rate=preset.gate_rate / relative_length**0.5,
        )
        gates = np.where(features.encoder.kinds == EQUALS, preset.category_gate, preset.number_gate)
        gates[features.base_width :] = preset.ramp_gate
        gates, member_whitening = gates[: sizes[0]], None
        if whitening and preset is _WHITENED:
            gates, member_whitening = whitening.gates, whitening
            max_noise = whitening.noise_variance**0.5
            optimizer = optimizer._replace(noise=min(optimizer.noise, max_noise))
        activation = "elu" if data.monotone and preset.activation == "silu" else preset.activation
        activation = params.activation or activation
        has_knots = preset.ramp_gate and noise <= _MAX_OMITTED_NOISE
        ramps = find_ramps(features.encoder) if has_knots else NO_RAMPS
        is_balanced = is_multi_target and preset.is_balanced
        configs.append(
            MemberConfig(
                preset.name,
                sizes,
                activation,
                optimizer,
                gates,
                is_balanced,
                member_whitening,
                ramps,
            )
        )
    return configs, epochs


def _choose_layers(
    data: TrainingData, features: Features, whitening: Whitening | None
) -> dict[_Preset, list[int]]:
    """Return the presets for this table, with their layer sizes."""
    schema, width = data.schema, features.encoder.width
    if width == features.piecewise_start:  # a wide table has no piecewise-linear columns to read
        width = features.base_width
    is_regression, units = schema.task == "regression", len(schema.output_names)
    width_factors = _WIDTH_FACTORS if units <= 2 - is_regression else _MULTI_OUTPUT_WIDTH_FACTORS
    width_factor = width_factors[bisect(_WIDTH_STEP_ROWS, len(data.train))]
    smooth, sparse = _SMOOTH, _SPARSE
    if is_regression and units > 1:  # the targets share the hidden units
        sparse, width_factor = _SPARSE_MULTI_TARGET, max(width_factor, 1.5)
    elif not is_regression and len(data.train) < _MAX_DROPOUT_ROWS:
        smooth, width_factor = _SMOOTH_DROPOUT, 1
    layers = {
        _STEPPED: [width, *_STEPPED.hidden, units],
        smooth: [features.base_width, *(int(width_factor * size) for size in smooth.hidden), units],
        sparse: [width, *sparse.hidden, units],
    }
    if is_regression and len(schema.inputs) <= _MAX_RIPPLED_INPUTS:
        layers[_RIPPLED] = [width, *_RIPPLED.hidden, units]
    if whitening:
        layers[_WHITENED] = [len(whitening.gates), *_WHITENED.hidden, units]
    return layers
