"""The hyperparameters, and the initial model that they and the training data determine."""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from neurode.algorithms.base import TrainingData
from neurode.algorithms.recurrent.model import RecurrentModel
from neurode.algorithms.recurrent.network import Network
from neurode.algorithms.stopping import StoppingParams
from neurode.algorithms.warm_start import check_parent_params, get_parent
from neurode.arrays import F64
from neurode.data.encoder import EncodedColumn, Encoder, Scaling, fit_encoding
from neurode.data.schema import Schema
from neurode.data.targets import fit_target_scaling
from neurode.errors import InvalidInput
from neurode.limits import check_limit


class RecurrentParams(StoppingParams):
    cell: Literal["lstm", "classic"] = "lstm"
    """`lstm` is gated and learns longer dependencies. `classic` is a sigmoid recurrent unit."""
    units: int | None = Field(default=None, ge=1, le=2048)
    """Units in each layer and direction. By default 64, or up to 128 for many columns."""
    layers: int = Field(default=1, ge=1, le=8)
    """The number of stacked recurrent layers."""
    bidirectional: bool | None = None
    """Also process each sequence backwards. By default only with one prediction per sequence, so
    that a step's prediction never depends on later steps."""
    window: int = Field(default=256, ge=2, le=10_000)
    """With a prediction per step, longer sequences are processed in windows of this many steps.
    Each prediction has at least half a window of context."""
    stride: int | None = Field(default=None, ge=1, le=1000)
    """With one prediction per sequence, the number of rows per time step. By default 1, or up to
    8 when the median sequence has at least 100 rows."""
    learning_rate: float | None = Field(default=None, gt=0, le=1)
    """Adam's peak learning rate. By default 0.015, or 0.003 when continuing from a version."""
    batch_size: int | None = Field(default=None, ge=1, le=4096)
    """Sequences or windows per update. By default from 4 to 32."""
    regularization: float | None = Field(default=None, ge=0, le=1)
    """The joint strength of input noise, dropout and weight decay. By default it adapts to the
    gap between the training and validation losses."""
    ensemble: bool = True
    """Train one network for each of five folds of the sequences, and average their outputs."""


def initialize_model(data: TrainingData, params: RecurrentParams) -> RecurrentModel:
    member_count = 1 if data.folds is None else int(data.folds.max()) + 1
    if parent := get_parent(data, RecurrentModel):
        return _copy_parent(parent, params, member_count)
    schema, train = data.schema, data.train
    assert schema.sequence is not None and train.targets is not None
    pooled, output_count = schema.sequence.per == "sequence", len(schema.output_names)
    if not pooled and params.stride not in (None, 1):
        raise InvalidInput(
            "invalid_params",
            f"'stride' must be 1 with a prediction per step, got {params.stride}. Remove 'stride'.",
        )
    encoder = _fit_encoder(schema, train.features)
    median_length = int(np.median(np.diff(train.offsets))) if pooled else 1
    stride = 1 if median_length < 100 else max(1, min(median_length // 24, 128 // encoder.width, 8))
    stride = params.stride or stride
    bidirectional = pooled if params.bidirectional is None else params.bidirectional
    width = (encoder.width + output_count) // (2 if bidirectional else 1)
    network = Network(
        inputs=encoder.width * stride,
        units=params.units or min(max(width // 16 * 16, 64), 128),
        layers=params.layers,
        outputs=output_count,
        gated=params.cell == "lstm",
        bidirectional=bidirectional,
        pooled=pooled,
    )
    weight_count = member_count * network.size
    check_limit("weights", weight_count, f"A recurrent model of {weight_count:,} weights")
    rng = np.random.default_rng(data.seed)
    members = np.stack([network.initialize_weights(rng) for _ in range(member_count)])
    scale = np.empty((2, 0))
    if schema.task == "regression":
        scale = fit_target_scaling(train.targets, "standard")
    return RecurrentModel(schema, encoder, network, members, stride, params.window, scale, [])


def _fit_encoder(schema: Schema, features: F64) -> Encoder:
    """Map binary columns to -1 and 1: standardising would turn a rare value into an outlier."""
    columns: list[EncodedColumn] = []
    for source, (feature, values) in enumerate(zip(schema.inputs, features.T, strict=True)):
        is_interior = (values != feature.low) & (values != feature.high) & ~np.isnan(values)
        scaling: Scaling = "standard" if is_interior.any() else "minmax_bipolar"
        columns += fit_encoding(feature, source, values, scaling)
    return Encoder.from_columns(columns)


def _copy_parent(parent: RecurrentModel, params: RecurrentParams, count: int) -> RecurrentModel:
    """Return a copy of `parent` with no optimiser state, and `count` members if that is over 1."""
    network, cell = parent.network, "lstm" if parent.network.gated else "classic"
    fixed = {name: getattr(network, name) for name in ("units", "layers", "bidirectional")}
    check_parent_params(params, cell=cell, stride=parent.stride, window=parent.window, **fixed)
    model = replace(parent, members=parent.members.copy(), optimizers=[])
    if count > 1:
        model.members = model.members[np.arange(count) % len(model.members)]
    return model
