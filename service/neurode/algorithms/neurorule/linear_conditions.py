"""Weighted sums of a few columns, for oblique conditions (after Setiono and Liu's NeuroLinear).

They come from the hidden units of a network trained on the continuous inputs. Each becomes another
axis, which is kept only if it survives pruning and outweighs its higher penalty.
"""

import numpy as np

from neurode.algorithms.neurorule.axes import Axis, discretize_features, encode_bits, select_bits
from neurode.algorithms.neurorule.networks import FoldTrainer
from neurode.algorithms.neurorule.sampling import TrainingSample
from neurode.algorithms.neurorule.thresholds import Boundary, concatenate_gains, find_round_numbers
from neurode.arrays import F64, Bools
from neurode.data.encoder import fit_scaling
from neurode.data.schema import Feature
from neurode.kernels.boxes import MISSING, NUMBER

_MAX_TERMS = 4
_MAX_LINEAR_AXES = 6
_NETWORK_COUNT = 2
_MIN_RELATIVE_WEIGHT = 0.15
_MAX_CORRELATION = 0.98
"""Sums with a higher absolute correlation are duplicates."""
_ROUNDING_TOLERANCE = 0.02
"""How far rounding a weight may move the sum, in standard deviations of the sum."""
_MAX_Z_SCORE = 6.0


def find_linear_axes(axes: list[Axis], sample: TrainingSample, hidden_units: int) -> list[Axis]:
    numeric = [axis.columns[0] for axis in axes if _is_summable(axis, sample.inputs)]
    if len(numeric) < 2:
        return []
    standardized, _ = _standardize_columns(sample.features, numeric)
    bins = discretize_features(axes, sample.features)
    bits = select_bits(axes, bins, bits_per_axis=4)
    bits = bits[[axes[axis].columns[0] not in numeric or mask == MISSING for axis, mask in bits]]
    x = np.hstack([standardized, encode_bits(bits, bins)], dtype=np.float32)
    feature_indices = np.array(numeric + [axes[axis].columns[0] for axis in bits[:, 0]])
    trainer = FoldTrainer(x, feature_indices, sample)
    units: list[tuple[float, F64]] = []
    for fold in range(_NETWORK_COUNT):
        sparse, _ = trainer.train_network(fold, hidden_units)
        sparse, _ = trainer.prune_network(fold, sparse)
        weights = np.zeros((x.shape[1], sparse.network.sizes[1]))
        weights[sparse.input_indices] = sparse.network.get_layers()[0].weights
        saliences = sparse.compute_saliences(sparse.compute_layer_inputs(x))[1]
        units += zip(np.linalg.norm(saliences, axis=1), weights[: len(numeric)].T, strict=True)

    linear_axes: list[Axis] = []
    projections: list[F64] = []
    for _, weights in sorted(units, key=lambda unit: -unit[0]):
        term_count = min(np.count_nonzero(_is_significant(weights)), _MAX_TERMS)
        terms = np.argsort(-np.abs(weights), kind="stable")[:term_count]
        projection = standardized[:, terms] @ weights[terms]
        if len(terms) < 2 or len(linear_axes) == _MAX_LINEAR_AXES or not projection.std():
            continue
        projection = (projection - projection.mean()) / projection.std()
        if all(abs(np.mean(projection * other)) < _MAX_CORRELATION for other in projections):
            projections.append(projection)
            columns = [numeric[term] for term in terms]
            linear_axes.append(_build_rounded_axis(sample.features, columns, weights[terms]))
    return linear_axes


def refit_linear_axis(axis: Axis, boundaries: list[Boundary], features: F64) -> Axis:
    """Refit the weights of `axis` to the rows whose predictions depend on its `boundaries`."""
    standardized, _ = _standardize_columns(features, axis.columns)
    rows, gains = concatenate_gains(boundaries)
    intercepts = np.eye(len(boundaries)).repeat([len(each.rows) for each in boundaries], axis=0)
    x = np.hstack([standardized[rows], intercepts]) * np.sign(gains)[:, None]
    weights = _fit_logistic_regression(x, np.abs(gains))[: len(axis.columns)]
    terms = np.flatnonzero(_is_significant(weights))
    # The rules keep their bin ranges, so the sum must still increase with its first column.
    if len(terms) < 2 or terms[0] != 0 or weights[0] <= 0:
        return axis
    refitted = _build_rounded_axis(features, [axis.columns[term] for term in terms], weights[terms])
    return refitted if len(refitted.cuts) else axis


def _standardize_columns(features: F64, columns: list[int]) -> tuple[F64, F64]:
    """Return the standardised values [rows, columns], 0 where missing, and each column's scale."""
    values = features[:, columns]
    statistics = [fit_scaling(column[~np.isnan(column)], "robust") for column in values.T]
    centers, scales = np.array(statistics).T
    with np.errstate(over="ignore"):
        scaled = np.nan_to_num((values - centers) / scales).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
    std = np.maximum(scaled.std(axis=0), 1e-3)
    return scaled / std, scales * std


def _is_summable(axis: Axis, inputs: list[Feature]) -> bool:
    # Far outside these magnitudes a product overflows or underflows, which is an error in Postgres.
    is_number = axis.kind == NUMBER and inputs[axis.columns[0]].type == "number"
    return is_number and len(axis.cuts) > 0 and 1e-12 < np.abs(axis.cuts).max() < 1e15


def _is_significant(weights: F64) -> Bools:
    return np.asarray(np.abs(weights) > _MIN_RELATIVE_WEIGHT * np.abs(weights).max())


def _build_rounded_axis(features: F64, columns: list[int], weights: F64) -> Axis:
    """Convert `weights` on the standardised `columns` to round ones in data units, the first 1."""
    standardized, scales = _standardize_columns(features, columns)
    tolerance = _ROUNDING_TOLERANCE * (standardized @ weights).std() / scales
    weights = weights / scales
    weights, tolerance = weights / weights[0], np.abs(tolerance / weights[0]) + 1e-300
    rounded, _ = find_round_numbers(weights - tolerance, weights + tolerance)
    return Axis.from_weights(features, columns, [1.0, *rounded[1:].tolist()])


def _fit_logistic_regression(x: F64, row_weights: F64) -> F64:
    """Fit the margins `x @ weights` to be positive by Newton's method, down-weighting outliers."""
    weights, ridge = np.zeros(x.shape[1]), 0.003 * np.eye(x.shape[1])
    for _ in range(15):
        p = 0.5 + 0.5 * np.tanh(x @ weights / 2)
        robust_weights = row_weights * p / (p + 0.02)
        gradient = x.T @ (robust_weights * (1 - p)) - ridge @ weights
        weights += np.linalg.solve((x.T * (robust_weights * p * (1 - p))) @ x + ridge, gradient)
    return weights
