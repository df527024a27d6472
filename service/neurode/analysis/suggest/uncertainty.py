"""A Gaussian process for a model's error, from the model's shape and the version's summary.

A version stores no training row, so its synthetic background rows stand for the measured ones.
"""

import numpy as np

from neurode.algorithms.base import Model
from neurode.analysis.columns import compute_importance, compute_outputs, compute_scales
from neurode.analysis.suggest.design import ErrorProcess
from neurode.analysis.suggest.space import InputSpace
from neurode.analysis.summary import Summary
from neurode.arrays import F64
from neurode.data.batch import Batch

_MAX_MEASURED_ROWS = 1024
_STEP = 0.1
"""Of the finite differences, as a fraction of the bounds."""
_CURVATURE_LENGTH = 0.25
"""The distance over which a change of slope counts as much as the slope."""
_MIN_SENSITIVITY, _MAX_FIXED_SENSITIVITY = 0.2, 2.0
_MAX_COORDINATE = 1e3


def fit_error_process(
    model: Model, summary: Summary, space: InputSpace, reference: F64, candidates: F64
) -> tuple[ErrorProcess, F64]:
    """`reference` and `candidates` are [rows, inputs]. Also return the reference rows' weights.

    An input's length scale is shorter the more the outputs depend on it. The error is taken to be
    larger where they are steep or curved, and where an ensemble's members disagree.
    """
    assert summary.background is not None
    measured = summary.background.inputs[
        :: -(-len(summary.background.inputs) // _MAX_MEASURED_ROWS)
    ]
    roughness = _measure_roughness(model, space, reference)
    sensitivities = np.sqrt(_normalize_columns(np.sqrt(roughness.mean(axis=(0, 2)))))

    def embed_rows(inputs: F64, offsets: F64 | float = 0.0) -> F64:
        scaled = np.nan_to_num(space.scale_inputs(inputs), nan=0.5)
        scaled = scaled.clip(-_MAX_COORDINATE, _MAX_COORDINATE) * sensitivities.clip(
            _MIN_SENSITIVITY
        )
        return np.column_stack([scaled, np.broadcast_to(offsets, len(inputs))])

    offsets = _measure_fixed_distances(model, summary, space, measured)
    process = ErrorProcess(
        embed_rows(reference), embed_rows(candidates), embed_rows(measured, offsets)
    )
    weights = _normalize_columns(roughness.sum(axis=1)).mean(axis=1)
    if (disagreement := model.compute_disagreement(Batch(reference))) is not None:
        variances = _normalize_columns(disagreement).mean(axis=1)
        weights = np.sqrt(weights) * variances / process.reference_variances
    return process, weights


def _normalize_columns(values: F64) -> F64:
    """Divide by each column's mean. A column of zeros becomes ones."""
    values = values + np.finfo(float).tiny
    return np.asarray(values / values.mean(axis=0))


def _measure_roughness(model: Model, space: InputSpace, inputs: F64) -> F64:
    """Return [rows, varied inputs, targets]: the squared slope plus the squared curvature, with the
    bounds and each target's standard deviation as units."""
    centers, parts = space.scale_inputs(inputs).clip(_STEP, 1 - _STEP), []
    outputs = compute_outputs(model, space.build_inputs(centers))
    scales = compute_scales(outputs)
    for step in _STEP * np.eye(len(space.names)):
        above, below = (
            (compute_outputs(model, space.build_inputs(centers + offset)) - outputs) / scales
            for offset in (step, -step)
        )
        slopes, curvatures = (above - below) / (2 * _STEP), (above + below) / _STEP**2
        parts.append(slopes**2 + (_CURVATURE_LENGTH * curvatures) ** 2)
    return np.stack(parts, axis=1)


def _measure_fixed_distances(model: Model, summary: Summary, space: InputSpace, rows: F64) -> F64:
    """Return [rows]: the distance from the fixed inputs' values, in length scales. A row that was
    measured at another value of an important input tells less about these."""
    if not space.fixed:
        return np.zeros(len(rows))
    shuffled = np.random.default_rng(0).permutation(rows)
    importance = compute_importance(model, shuffled, compute_outputs(model, shuffled))
    sensitivities = np.sqrt(importance / (importance[space.indices].mean() + 1e-9))
    sensitivities[space.indices] = 0
    span = np.diff(summary.region.observed_range, axis=0)[0]
    is_category = np.array([feature.type == "category" for feature in model.schema.features])
    with np.errstate(over="ignore"):
        differences = np.nan_to_num(np.abs(rows - space.row) / np.where(span > 0, span, 1))
    differences = np.where(is_category, differences > 0, differences.clip(max=_MAX_COORDINATE))
    return np.asarray(
        np.linalg.norm(differences * sensitivities.clip(max=_MAX_FIXED_SENSITIVITY), axis=1)
    )
