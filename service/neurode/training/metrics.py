"""Classification and regression metrics. Every value is a finite number or None."""

import math
from typing import Any

import numpy as np

from neurode.algorithms.base import Model
from neurode.arrays import F64, Bools, Floats, Ints
from neurode.data.batch import Batch
from neurode.data.binding import invert_differencing
from neurode.data.schema import Schema
from neurode.data.targets import average_present, compute_residuals
from neurode.data.weights import count_effective_rows, normalize_weights
from neurode.training.discrimination import Band, Ranking

Metrics = dict[str, Any]

_MAX_DETAILED_CLASSES = 200
MIN_PROBABILITY = 1e-7


def evaluate_batch(model: Model, batch: Batch) -> Metrics:
    return evaluate_with_outputs(model, batch)[0]


def evaluate_with_outputs(model: Model, batch: Batch) -> tuple[Metrics, Floats | None]:
    """Return the metrics and the outputs. A model with custom metrics returns no outputs."""
    custom_metrics = model.evaluate(batch)
    if custom_metrics is not None or batch.targets is None:
        return {"rows": len(batch), **(custom_metrics or {})}, None
    outputs = model.compute_outputs(batch)
    return score_batch(model.schema, batch, outputs, model.compute_labels(batch, outputs)), outputs


def score_batch(
    schema: Schema, batch: Batch, outputs: Floats, labels: Ints | None = None
) -> Metrics:
    """`compute_metrics`, and for windows also the metrics of the persistence forecast."""
    assert batch.targets is not None
    targets = invert_differencing(schema, batch, batch.targets)
    outputs, weights = invert_differencing(schema, batch, outputs), batch.weights
    metrics = compute_metrics(schema, targets, outputs, labels, weights)
    previous = batch.previous_targets
    if previous is not None and (mask := ~np.isnan(previous).any(axis=1)).any():
        targets, previous = targets[mask], previous[mask]
        weights = None if weights is None else weights[mask]
        if schema.task == "classification":
            accuracy = np.average((targets == previous)[:, 0], weights=weights)
            metrics["same_as_last_time"] = {"accuracy": float(accuracy)}
        else:
            metrics["same_as_last_time"] = _score_regression(schema, targets, previous, weights)
        if schema.predicts_change:
            metrics["baseline"] = metrics["same_as_last_time"]
    return metrics


def compute_metrics(
    schema: Schema,
    targets: Floats,
    outputs: Floats,
    labels: Ints | None = None,
    weights: F64 | None = None,
) -> Metrics:
    """`targets` and `weights` are as in `Batch`. `outputs` and `labels` are from
    `Model.compute_outputs` and `Model.compute_labels`; `labels` defaults to the argmax."""
    metrics: Metrics = {"rows": len(targets)}
    if not len(targets):
        return metrics
    if weights is not None:
        weights = normalize_weights(weights)
        metrics["effective_rows"] = count_effective_rows(weights)
    if schema.task == "regression":
        mean = np.array(schema.baseline or average_present(targets, targets, weights))
        metrics |= _score_regression(schema, targets, outputs, weights)
        return metrics | {"baseline": _score_regression(schema, targets, mean[None], weights)}
    actual = targets[:, 0].astype(np.int64)
    predicted = outputs.argmax(axis=1) if labels is None else labels
    return metrics | _score_classification(schema, actual, predicted, outputs, weights)


def get_primary_error(metrics: Metrics) -> float:
    """Return the error that models are ranked by: the Brier score, the mean ratio of each target's
    RMSE to the baseline's, or the first custom error metric. Infinity if there is none."""
    if "targets" in metrics:
        baseline = metrics["baseline"]["targets"]
        ratios = [
            math.inf if errors["rmse"] is None else errors["rmse"] / (baseline[name]["rmse"] or 1)
            for name, errors in metrics["targets"].items()
            if errors.get("rows") != 0
        ]
        return sum(ratios) / len(ratios)
    error = metrics.get("brier", next((metrics[key] for key in metrics if "error" in key), None))
    return math.inf if error is None else float(error)


def compute_ratio(numerator: Any, denominator: Any) -> float | None:
    return float(numerator / denominator) if denominator else None


def _to_json_floats(**values: Any) -> Metrics:
    """Return `values` as floats, with None in place of NaN and infinity."""
    return {key: float(value) if math.isfinite(value) else None for key, value in values.items()}


def _score_regression(
    schema: Schema, targets: Floats, outputs: Floats, weights: F64 | None
) -> Metrics:
    """Each target is scored on the rows that have it. With missing values, it reports `rows`."""
    counts = (~np.isnan(targets)).sum(axis=0)
    with np.errstate(all="ignore"):
        errors = np.abs(compute_residuals(outputs, targets))
        deviations = targets - average_present(targets, targets, weights)
        mse, mae, variance = (
            np.where(counts, average_present(values, targets, weights), np.nan)
            for values in (errors**2, errors, deviations**2)
        )
        is_varied = np.fmax.reduce(targets) > np.fmin.reduce(targets)
        r2 = 1 - mse / np.where(is_varied, variance, np.nan)
        mean_r2 = r2[np.isfinite(r2)].mean() if np.isfinite(r2).any() else math.nan
        metrics = _to_json_floats(
            rmse=np.sqrt(mse[counts > 0].mean()), mae=mae[counts > 0].mean(), r2=mean_r2
        )
        metrics["targets"] = {
            name: _to_json_floats(rmse=mse[i] ** 0.5, mae=mae[i], r2=r2[i])
            for i, name in enumerate(schema.targets)
        }
    if counts.min() < len(targets):
        for name, count in zip(schema.targets, counts.tolist(), strict=True):
            metrics["targets"][name]["rows"] = count
    return metrics


def _score_classification(
    schema: Schema, actual: Ints, predicted: Ints, probabilities: Floats, weights: F64 | None
) -> Metrics:
    class_count, rows, is_correct = len(schema.classes), np.arange(len(actual)), predicted == actual
    row_counts = np.bincount(actual, minlength=class_count)
    support = np.bincount(actual, weights, class_count)
    predicted_counts = np.bincount(predicted, weights, class_count)
    correct_weights = is_correct if weights is None else is_correct * weights
    true_positives = np.bincount(actual, correct_weights, class_count)
    squared_norms = np.einsum("ij,ij->i", probabilities, probabilities, dtype=np.float64)
    mean_squared_norm = np.average(squared_norms, weights=weights)
    priors = np.array(schema.baseline) if schema.baseline else support / support.sum()
    confusion_matrix = None
    if class_count <= _MAX_DETAILED_CLASSES:
        pair_counts = np.bincount(actual * class_count + predicted, weights, class_count**2)
        confusion_matrix = pair_counts.reshape(class_count, class_count).tolist()
    if class_count == 2:
        index = schema.positive_index if schema.positive else 1
        ranking_metrics = _score_risks(probabilities[:, index], actual == index, weights)
    else:
        confidence = Ranking(_clip_scores(probabilities[rows, predicted]), is_correct, weights)
        ranking_metrics = {"auc": _compute_mean_auc(actual, probabilities, weights)}
        ranking_metrics |= _describe_calibration(confidence.list_bands())
    return {
        "accuracy": float(true_positives.sum() / support.sum()),
        **_compute_losses(probabilities[rows, actual], mean_squared_norm, weights),
        **ranking_metrics,
        "labels": schema.classes,
        "positive": schema.positive,
        "confusion_matrix": confusion_matrix,
        "classes": {
            name: {
                "precision": compute_ratio(true_positives[i], predicted_counts[i]),
                "recall": compute_ratio(true_positives[i], support[i]),
                "rows": int(row_counts[i]),
            }
            for i, name in enumerate(schema.classes)
        },
        "baseline": {
            "label": schema.classes[priors.argmax()],
            "accuracy": float(support[priors.argmax()] / support.sum()),
            **_compute_losses(priors[actual], priors @ priors, weights),
        },
    }


def _compute_losses(likelihoods: Floats, mean_squared_norm: Any, weights: F64 | None) -> Metrics:
    """`likelihoods` is the probability that each row assigns to its actual class."""
    likelihoods = likelihoods.astype(np.float64)
    log_likelihoods = np.log(np.maximum(likelihoods, MIN_PROBABILITY))
    return _to_json_floats(
        log_loss=0.0 - np.average(log_likelihoods, weights=weights),
        brier=np.maximum(mean_squared_norm - 2 * np.average(likelihoods, weights=weights) + 1, 0),
    )


def _compute_mean_auc(actual: Ints, probabilities: Floats, weights: F64 | None) -> float | None:
    """The mean AUC of each class against the rest."""
    if probabilities.shape[1] > _MAX_DETAILED_CLASSES:
        return None
    rankings = (Ranking(scores, actual == i, weights) for i, scores in enumerate(probabilities.T))
    aucs = [auc for ranking in rankings if (auc := ranking.compute_auc()) is not None]
    return compute_ratio(sum(aucs), len(aucs))


def _clip_scores(probabilities: Floats) -> Floats:
    return np.clip(np.nan_to_num(probabilities), 0, 1)


def _score_risks(risks: Floats, is_positive: Bools, weights: F64 | None) -> Metrics:
    ranking = Ranking(_clip_scores(risks), is_positive, weights)
    auc, bands = ranking.compute_auc(), ranking.list_bands()
    return {
        "auc": auc,
        "auc_interval": ranking.compute_auc_interval(),
        "gini": None if auc is None else 2 * auc - 1,
        "ks": ranking.compute_ks(),
        **_describe_calibration(bands),
        "deciles": _describe_deciles(bands[::-1]),
    }


def _describe_calibration(bands: list[Band]) -> Metrics:
    gaps = (band.share * abs(band.predicted - band.observed) for band in bands)
    return {"calibration_error": sum(gaps), "reliability": [_describe_band(b) for b in bands]}


def _describe_deciles(bands: list[Band]) -> list[Metrics]:
    """`bands` are by descending risk."""
    positives = np.cumsum([band.share * band.observed for band in bands])
    return [
        {
            "decile": index + 1,
            **_describe_band(band),
            "lift": compute_ratio(band.observed, positives[-1]),
            "captured": compute_ratio(positives[index], positives[-1]),
        }
        for index, band in enumerate(bands)
    ]


def _describe_band(band: Band) -> Metrics:
    keys = ("from", "to", "rows", "share", "predicted", "observed")
    return dict(zip(keys, band, strict=True))
