"""Selecting each non-negative target's link, by cross-validating a small network with each."""

from dataclasses import replace
from itertools import compress

import numpy as np

from neurode.algorithms.base import TrainingData
from neurode.algorithms.mlp.batch_loader import BatchLoader
from neurode.algorithms.mlp.features import Features, fit_features
from neurode.algorithms.mlp.output_transform import OutputTransform
from neurode.algorithms.mlp.params import Link, MlpParams
from neurode.arrays import F64
from neurode.data.targets import average_present, fit_target_scaling, get_output_floors
from neurode.kernels.dense import Network
from neurode.kernels.dense_descent import Optimizer, OptimizerConfig

_MIN_VARIATION = 0.3
"""With a smaller coefficient of variation, a log link is close to the identity."""
_MIN_ROWS, _MAX_ROWS, _FOLD_COUNT = 50, 3000, 4
_HIDDEN_UNITS = (32, 32)
_OPTIMIZER = OptimizerConfig(learning_rate=0.02, batch_size=32, beta2=0.99, weight_decay=0.3)
_STAGE_COUNT, _STAGE_ROWS = 10, 1600
_MARGIN = 0.05
"""A smaller relative difference in squared error is a tie."""
_MIN_FLOORED_FRACTION = 0.01
"""A tie goes to the log link if the identity predicts exactly 0 for this fraction of the rows."""


def select_links(data: TrainingData, params: MlpParams) -> MlpParams:
    """Return `params` with the selected `link`, unless the job gave one."""
    schema, targets = data.schema, data.train.targets
    if params.link is not None or not schema.nonnegative or len(data.train) < _MIN_ROWS:
        return params
    assert targets is not None
    means, deviations = fit_target_scaling(targets, "standard")
    is_candidate = (get_output_floors(schema) == 0) & (deviations > _MIN_VARIATION * means)
    if not is_candidate.any():
        return params
    rows = np.random.default_rng(data.seed).permutation(len(data.train))[:_MAX_ROWS]
    folds = (np.arange(len(rows)) if data.folds is None else data.folds[rows]) % _FOLD_COUNT
    sample = replace(data, train=data.train.take(rows), validation=None, folds=folds)
    features = fit_features(sample, params.scaling)
    links: dict[str, Link] = dict.fromkeys(compress(schema.targets, is_candidate), "log")
    (identity_errors, floored_fractions), (log_errors, _) = (
        _cross_validate(sample, features, OutputTransform.fit(schema, data.train, each, "identity"))
        for each in (MlpParams(), MlpParams(link=links))
    )
    margins = np.where(floored_fractions >= _MIN_FLOORED_FRACTION, _MARGIN, -_MARGIN)
    is_log = is_candidate & (log_errors < (1 + margins) * identity_errors)
    return params.model_copy(
        update={"link": dict.fromkeys(compress(schema.targets, is_log), "log")}
    )


def _cross_validate(
    data: TrainingData, features: Features, transform: OutputTransform
) -> tuple[F64, F64]:
    """Return each target's out-of-fold squared error, at the stage of training where it is lowest,
    and the fraction of its last predictions that are at most 0."""
    folds, targets = data.folds, data.train.targets
    assert folds is not None and targets is not None
    train, held_out = (
        BatchLoader(features.encoder, transform, data.train, override).encode(slice(None))
        for override in (features.training, features.held_out)
    )
    sizes, link = [features.base_width, *_HIDDEN_UNITS, transform.units], transform.link.parameters
    values = np.zeros((_STAGE_COUNT, *targets.shape))
    for fold in np.unique(folds).tolist():
        rng, is_held_out = np.random.default_rng([data.seed, fold]), folds == fold
        optimizer = Optimizer(Network.create_random(sizes, "silu", "identity", rng), _OPTIMIZER)
        optimizer.network.get_layers()[-1].weights[:] *= 0.3
        for stage in range(_STAGE_COUNT):
            order = rng.choice(np.flatnonzero(~is_held_out), _STAGE_ROWS)
            rates = 1 - stage / _STAGE_COUNT, 1 - (stage + 1) / _STAGE_COUNT
            optimizer.train_epoch(
                train.x, train.targets, order, train.row_weights, rates, link=link
            )
            logits = optimizer.network.compute_outputs(held_out.x[is_held_out])
            values[stage, is_held_out] = transform.decode(logits)
    _, deviations = fit_target_scaling(targets, "standard")
    with np.errstate(all="ignore"):
        residuals = (np.maximum(values, 0) - targets) / deviations
        errors = [
            average_present(np.square(each), targets, data.train.weights) for each in residuals
        ]
    return np.fmin.reduce(errors), (values[-1] <= 0).mean(axis=0)
