"""How each numeric input varied in training: over a few discrete values, or only with others.

An input that other inputs determine was never swept on its own. A model can then attribute their
effect to it with any sign at no cost in accuracy, so it cannot be optimized.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from neurode.arrays import F64
from neurode.data.schema import Feature, Schema
from neurode.state import Stored

MAX_UNSWEPT_SHARE = 0.1
"""An input is unswept if other inputs leave at most this share of its spread unexplained."""
MAX_LEVELS, _MAX_NON_COUNT_LEVELS = 12, 4
_MIN_ROWS_PER_LEVEL = 3
_MIN_ROWS, _MAX_ROWS = 20, 600
_MAX_INPUTS, _MAX_DETERMINANTS, _MAX_CATEGORIES, _MAX_CENTERS = 32, 6, 16, 60
_MIN_IMPROVEMENT = 0.03
_RIDGE_PENALTY = 1e-3


@dataclass(frozen=True)
class SweepProfile(Stored):
    levels: Annotated[dict[str, list[float]], "levels"]
    """The ascending values of each discrete input."""
    determinants: Annotated[dict[str, list[str]], "determinants"]
    """The inputs that determine each unswept input."""

    @classmethod
    def fit(cls, schema: Schema, sample: F64, importance: F64) -> SweepProfile:
        """`sample` is shuffled training rows. `importance` selects the inputs of a wide table."""
        columns = zip(schema.inputs, sample.T, strict=True)
        found = {each.name: _find_levels(v) for each, v in columns if each.type == "number"}
        levels = {name: values for name, values in found.items() if values}
        dependences = measure_dependences(schema, sample, importance, levels)
        unswept = {
            n: names for n, (share, names) in dependences.items() if share <= MAX_UNSWEPT_SHARE
        }
        return cls(levels, unswept)


def snap_to_levels(values: F64, levels: F64) -> F64:
    """Return the nearest of the ascending `levels` to each value."""
    return levels[((levels[1:] + levels[:-1]) / 2).searchsorted(values)]


def _find_levels(values: F64) -> list[float]:
    """More than a few values are discrete only as a count or a gear is: they differ by 1. Others
    are the grid of an experiment, between whose points a setting can lie."""
    levels, counts = np.unique_counts(values[~np.isnan(values)])
    order = np.argsort(levels)
    levels, counts = levels[order], counts[order]
    if not 2 <= len(levels) <= min(MAX_LEVELS, counts.sum() / _MIN_ROWS_PER_LEVEL):
        return []
    is_count = (levels == levels.round()).all() and np.median(np.diff(levels)) == 1
    if not is_count and len(levels) > _MAX_NON_COUNT_LEVELS:
        return []
    # A value that occurs once belongs to one row, which a version must not disclose.
    repeated: list[float] = levels[counts > 1].tolist()
    return repeated


def measure_dependences(
    schema: Schema, sample: F64, importance: F64, levels: dict[str, list[float]]
) -> dict[str, tuple[float, list[str]]]:
    """Return the share of each numeric input's spread that other inputs leave unexplained, and
    their names."""
    indices = np.sort(np.argsort(-importance, kind="stable")[:_MAX_INPUTS]).tolist()
    columns = {schema.inputs[index].name: sample[:_MAX_ROWS, index] for index in indices}
    predictors = {
        feature.name: _Predictor.encode(feature, columns[feature.name])
        for feature in map(schema.inputs.__getitem__, indices)
    }
    dependences = {}
    for feature in map(schema.inputs.__getitem__, indices):
        name, is_known = feature.name, ~np.isnan(columns[feature.name])
        values = columns[name][is_known]
        if feature.type == "number" and len(values) >= _MIN_ROWS and values.min() < values.max():
            others = {other: each for other, each in predictors.items() if other != name}
            dependences[name] = _select_determinants(columns[name], others, levels.get(name))
    return dependences


@dataclass(frozen=True)
class _Predictor:
    coordinates: F64
    """[rows, dimensions]: a number's z-score, or a category's indicators."""
    basis: F64
    """[rows, terms]: an orthonormal basis of its linear splines."""

    @classmethod
    def encode(cls, feature: Feature, values: F64) -> _Predictor:
        is_missing = np.isnan(values)
        if feature.type == "category" or is_missing.all():
            codes, counts = np.unique_counts(np.nan_to_num(values, nan=-2))
            frequent = codes[np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES]]
            coordinates = terms = np.asarray(values[:, None] == frequent, np.float64)
        else:
            scores = _standardize_values(values)
            coordinates, knots = scores[:, None], np.quantile(scores, [0.2, 0.4, 0.6, 0.8])
            terms = np.column_stack([scores, is_missing, np.maximum(coordinates - knots, 0)])
        vectors, strengths, _ = np.linalg.svd(terms - terms.mean(axis=0), full_matrices=False)
        return cls(coordinates, vectors[:, strengths > 1e-6])


def _standardize_values(values: F64) -> F64:
    """Return z-scores, and 0 for a missing value. Scaling first prevents overflow."""
    values = values / (np.nanmax(np.abs(values)) or 1)
    return np.asarray(np.nan_to_num((values - np.nanmean(values)) / (np.nanstd(values) or 1)))


def _select_determinants(
    values: F64, candidates: dict[str, _Predictor], levels: list[float] | None
) -> tuple[float, list[str]]:
    """Greedy forward selection, until `values` are explained or no candidate helps."""
    is_known = ~np.isnan(values)
    residuals = scores = _standardize_values(values)
    best_share, selected = 1.0, list[str]()
    while best_share > MAX_UNSWEPT_SHARE and len(selected) < _MAX_DETERMINANTS:
        gains = {
            name: float(np.sum((residuals @ predictor.basis) ** 2))
            for name, predictor in candidates.items()
            if name not in selected
        }
        if not gains:
            break
        names = [*selected, max(gains, key=gains.__getitem__)]
        design = _build_design([candidates[name] for name in names])[is_known]
        errors = _compute_loo_residuals(design, scores[is_known])
        share = float(np.sqrt(np.mean(errors**2)))
        if levels is not None:
            # A smooth fit blurs a switching threshold, so count the wrongly predicted levels.
            steps, counts = np.unique(scores[is_known], return_counts=True)
            is_wrong = snap_to_levels(scores[is_known] - errors, steps) != scores[is_known]
            share = min(share, is_wrong.sum() / (counts.sum() - counts.max()))
        if share > best_share * (1 - _MIN_IMPROVEMENT):
            break
        best_share, selected, residuals = share, names, np.zeros(len(values))
        residuals[is_known] = errors
    return best_share, selected


def _build_design(predictors: list[_Predictor]) -> F64:
    """An intercept, additive splines, and Gaussian radial basis functions for interactions."""
    points = np.hstack([predictor.coordinates for predictor in predictors])
    terms = [np.ones((len(points), 1)), *(np.sqrt(len(points)) * p.basis for p in predictors)]
    if len(predictors) > 1:
        centers = points[: min(_MAX_CENTERS, len(points) // 5)]
        distances = (points**2).sum(axis=1)[:, None] - 2 * points @ centers.T + (centers**2).sum(1)
        terms.append(np.exp(-distances / len(predictors)))
    return np.hstack(terms)


def _compute_loo_residuals(design: F64, values: F64) -> F64:
    """Return the leave-one-out residuals of a ridge regression."""
    gram = design.T @ design + _RIDGE_PENALTY * np.eye(design.shape[1])
    projection = design @ np.linalg.inv(gram)
    leverages = (projection * design).sum(axis=1)
    return np.asarray((values - projection @ (design.T @ values)) / np.maximum(1 - leverages, 0.05))
