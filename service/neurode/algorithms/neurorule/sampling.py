"""A bounded, stratified sample of the training rows, and univariate feature selection."""

from dataclasses import dataclass

import numpy as np

from neurode.algorithms.base import Model, TrainingData
from neurode.arrays import F64, Bools, Ints
from neurode.data.batch import Batch
from neurode.data.schema import Feature
from neurode.data.weights import normalize_weights, sample_population

FOLD_COUNT = 5

_MAX_ROWS = 10_000
_MAX_COLUMNS = 64
_MAX_VALUES = 20_000_000
_MIN_ROWS_TO_SPLIT = 50
_DISTILLATION_ROWS = 4000
_SWAP_PROBABILITY = 0.3


@dataclass(frozen=True)
class TrainingSample:
    inputs: list[Feature]
    seed: int
    features: F64
    labels: Ints
    """The class of each row: its target, or the teacher model's prediction when distilling."""
    folds: Ints
    priors: F64
    """[classes]: the class frequencies in the sample, never 0."""
    class_weights: F64
    """[classes]: importance weights that correct for oversampling rare classes."""

    def get_fold_masks(self, fold: int) -> tuple[Bools, Bools]:
        """Return the training and validation rows. In a one-fold sample, both are all rows."""
        if not self.folds.any():
            return self.folds == 0, self.folds == 0
        return self.folds != fold, self.folds == fold


def predict_labels(model: Model, rows: Batch) -> Ints:
    return model.compute_labels(rows, model.compute_outputs(rows))


def draw_sample(data: TrainingData) -> TrainingSample:
    rng, train = np.random.default_rng(data.seed), data.train
    assert train.targets is not None
    class_count, labels = len(data.schema.classes), train.targets[:, 0].astype(np.int64)
    max_rows = min(_MAX_ROWS, max(_MAX_VALUES // train.features.shape[1], 1000))
    totals = np.bincount(labels, normalize_weights(train.weights), class_count)
    rows = _thin_classes(labels, train.weights, rng)
    counts = np.bincount(labels[rows], minlength=class_count)
    min_quota = max_rows // (10 * class_count) + 1
    quotas = np.minimum(np.maximum(counts * max_rows // len(rows), min_quota), counts)
    order = rows[rng.permutation(len(rows))]
    order = order[np.argsort(labels[order], kind="stable")]
    indices = order[np.arange(len(order)) < np.repeat(counts.cumsum() - counts + quotas, counts)]
    features, labels = train.features[indices], labels[indices]
    weights = np.where(counts, totals, 1) / np.maximum(quotas, 1)
    group_ids = np.arange(len(indices))
    if train.groups is not None and len(np.unique(train.groups[indices])) >= FOLD_COUNT:
        group_ids = np.unique(train.groups[indices], return_inverse=True)[1]
    if data.parent is not None:
        if len(indices) < len(train) or train.weights is not None:
            # Sample uniformly: stratifying by target would skew the teacher's class frequencies.
            features = train.features[
                sample_population(len(train), train.weights, len(indices), rng)
            ]
        synthetic_count = max(min(_DISTILLATION_ROWS, max_rows) - len(features), 0)
        features = np.vstack([features, _synthesize_rows(features, synthetic_count, rng)])
        labels = predict_labels(data.parent, Batch(features))
        group_ids, weights = np.arange(len(features)), np.ones(class_count)
    folds = group_ids % (FOLD_COUNT if len(features) >= _MIN_ROWS_TO_SPLIT else 1)
    priors = np.maximum(np.bincount(labels, minlength=class_count), 0.5) / len(labels)
    weights = weights / weights[labels].mean()
    return TrainingSample(data.schema.inputs, data.seed, features, labels, folds, priors, weights)


def _thin_classes(labels: Ints, weights: F64 | None, rng: np.random.Generator) -> Ints:
    """Return the indices of rows that are distributed like the population within each class."""
    if weights is None:
        return np.arange(len(labels))
    by_class = (np.flatnonzero(labels == label) for label in np.unique(labels))
    return np.concatenate(
        [rows[sample_population(len(rows), weights[rows], len(rows), rng)] for rows in by_class]
    )


def _synthesize_rows(features: F64, count: int, rng: np.random.Generator) -> F64:
    """Apply swap noise: copy random rows, and take some of their values from other rows."""
    shape = count, features.shape[1]
    base_rows = rng.integers(len(features), size=(count, 1))
    donor_rows = rng.integers(len(features), size=shape)
    rows = np.where(rng.random(shape) < _SWAP_PROBABILITY, donor_rows, base_rows)
    return features[rows, np.arange(shape[1])]


def select_columns(sample: TrainingSample) -> list[int]:
    """Return the `_MAX_COLUMNS` columns with the highest chi-squared statistic for the class."""
    if len(sample.inputs) <= _MAX_COLUMNS:
        return list(range(len(sample.inputs)))
    class_count, scores = len(sample.priors), []
    for values, feature in zip(sample.features.T, sample.inputs, strict=True):
        if feature.type != "category":
            ordered = np.sort(values)
            bins = np.searchsorted(ordered[:: len(ordered) // 6 + 1], values, side="right")
            values = np.where(np.isnan(values), -1, bins)
        bins = np.unique(values, return_inverse=True)[1]
        expected = np.outer(np.bincount(bins), sample.priors).ravel()
        observed = np.bincount(bins * class_count + sample.labels, minlength=len(expected))
        degrees_of_freedom = bins.max() * (class_count - 1)
        scores.append((np.square(observed - expected) / expected).sum() - degrees_of_freedom)
    return sorted(np.argsort(scores, kind="stable")[-_MAX_COLUMNS:].tolist())
