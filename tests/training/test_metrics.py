import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sklearn_metrics

from neurode.data.schema import Schema
from neurode.training.audit import Audit, PredictedRows
from neurode.training.discrimination import Ranking
from neurode.training.metrics import compute_metrics, get_primary_error

LOANS = Schema(
    features=[],
    task="classification",
    targets=["y"],
    classes=["bad", "good"],
    positive="bad",
    baseline=[0.25, 0.75],
)
ACTUAL = np.array([[0.0], [0], [1], [1]])
PROBABILITIES = np.array([[0.85, 0.15], [0.35, 0.65], [0.45, 0.55], [0.15, 0.85]])
ENGINE = Schema(features=[], task="regression", targets=["NOx", "CO"], baseline=[2, 100])
SAMPLE_WEIGHTS = np.random.default_rng(1).permutation(np.linspace(0.1, 1.9, 500))


def test_classification_metrics_match_worked_example():
    metrics = compute_metrics(LOANS, ACTUAL, PROBABILITIES)
    assert (metrics["accuracy"], metrics["auc"]) == (0.75, 0.75)
    assert metrics["confusion_matrix"] == [[1, 1], [0, 2]]
    assert metrics["classes"]["bad"] == {"precision": 1, "recall": 0.5, "rows": 2}
    assert metrics["brier"] == pytest.approx((0.15**2 + 0.65**2 + 0.45**2 + 0.15**2) / 2)
    assert metrics["log_loss"] == pytest.approx(-np.log(0.85 * 0.35 * 0.55 * 0.85) / 4)
    assert metrics["calibration_error"] == pytest.approx((0.15 + 0.65 + 0.45 + 0.15) / 4)
    assert [row["observed"] for row in metrics["reliability"]] == [0, 1, 0, 1]
    assert (metrics["baseline"]["accuracy"], metrics["baseline"]["brier"]) == (0.5, 0.625)


def test_regression_metrics_are_per_target_and_primary_error_is_scale_free():
    metrics = compute_metrics(
        ENGINE, np.array([[1.0, 0], [3, 200]]), np.array([[1.5, 0], [2.5, 200]])
    )
    assert metrics["targets"]["NOx"] == {"rmse": 0.5, "mae": 0.5, "r2": 0.75}
    assert metrics["baseline"]["targets"]["CO"]["rmse"] == 100
    assert get_primary_error(metrics) == 0.25


def test_undefined_metrics_are_none():
    one_class = compute_metrics(LOANS, ACTUAL[:1], np.array([[0.0, 1]]))
    overflowing = compute_metrics(ENGINE, np.array([[1.0, 1e300]]), np.array([[1.0, -1e300]]))
    json.dumps([one_class, overflowing], allow_nan=False)
    assert (one_class["auc"], overflowing["r2"], overflowing["rmse"]) == (None, None, None)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(*[st.lists(st.integers(0, 4), min_size=1, max_size=8)] * 2)
def test_auc_is_fraction_of_correctly_ordered_pairs(positives, negatives):
    pairs = np.sign(np.subtract.outer(positives, negatives)) / 2 + 0.5
    scores = np.array(positives + negatives, float)
    ranking = Ranking(scores, np.arange(len(scores)) < len(positives))
    assert ranking.compute_auc() == pytest.approx(pairs.mean())


def compute_group_metrics(columns, actual, probabilities):
    rows = PredictedRows(columns, probabilities, probabilities.argmax(axis=1))
    return Audit(LOANS, rows, rows, actual).compute_group_metrics()


def test_group_metrics_include_approval_and_error_rates():
    columns = pl.DataFrame({"g": ["a", None, "a", None]})
    first, second = compute_group_metrics(columns, ACTUAL, PROBABILITIES)["g"]
    assert (first["value"], first["approval_rate"], first["false_negative_rate"]) == ("a", 0.5, 0)
    assert (second["value"], second["approval_rate"], second["false_negative_rate"]) == (None, 1, 1)


def test_numeric_audit_column_is_binned_and_singletons_are_merged():
    columns = pl.DataFrame({"age": range(100), "town": ["big"] * 98 + ["hers", "his"]})
    groups = compute_group_metrics(columns, ACTUAL.repeat(25, 0), PROBABILITIES.repeat(25, 0))
    assert [group["value"] for group in groups["age"]][:2] == ["0 to 19", "20 to 39"]
    assert [group["value"] for group in groups["town"]] == ["big", "(other)"]


@pytest.mark.parametrize("sample_weight", [None, SAMPLE_WEIGHTS])
@pytest.mark.parametrize(("class_count", "positive"), [(2, "0"), (2, "1"), (5, None)])
def test_classification_metrics_match_scikit_learn(class_count, positive, sample_weight):
    rng = np.random.default_rng(0)
    actual = rng.integers(class_count, size=500)
    one_hot = np.eye(class_count)[actual]
    weights = rng.integers(1, 5, one_hot.shape) + one_hot  # integers, so that scores have ties
    probabilities = weights / weights.sum(axis=1, keepdims=True)
    predicted = probabilities.argmax(axis=1)
    classes = [str(index) for index in range(class_count)]
    schema = Schema(features=[], task="classification", classes=classes, positive=positive)
    targets, options = actual[:, None].astype(float), {"sample_weight": sample_weight}
    metrics = compute_metrics(schema, targets, probabilities, weights=sample_weight)

    expected = {
        "accuracy": sklearn_metrics.accuracy_score(actual, predicted, **options),
        "log_loss": sklearn_metrics.log_loss(actual, probabilities, **options),
        "brier": sklearn_metrics.brier_score_loss(
            actual, probabilities, scale_by_half=False, **options
        ),
        "auc": sklearn_metrics.roc_auc_score(one_hot, probabilities, average="macro", **options),
    }
    assert {key: metrics[key] for key in expected} == pytest.approx(expected)
    expected_matrix = sklearn_metrics.confusion_matrix(actual, predicted, **options)
    assert np.array(metrics["confusion_matrix"]) == pytest.approx(expected_matrix)
    precision, recall, *_ = sklearn_metrics.precision_recall_fscore_support(
        actual, predicted, average=None, **options
    )
    support = np.bincount(actual)
    for key, values in {"precision": precision, "recall": recall, "rows": support}.items():
        assert [metrics["classes"][name][key] for name in classes] == pytest.approx(values)


@pytest.mark.parametrize(
    ("key", "compute_metric"),
    [
        ("rmse", sklearn_metrics.root_mean_squared_error),
        ("mae", sklearn_metrics.mean_absolute_error),
        ("r2", sklearn_metrics.r2_score),
    ],
)
@pytest.mark.parametrize("weights", [None, SAMPLE_WEIGHTS])
def test_regression_metrics_match_scikit_learn(key, compute_metric, weights):
    targets, noise = np.random.default_rng(0).normal(size=(2, 500, 2)) * [1, 100]
    outputs = targets + noise / 2
    metrics = compute_metrics(ENGINE, targets, outputs, weights=weights)
    expected = compute_metric(targets, outputs, multioutput="raw_values", sample_weight=weights)
    assert [metrics["targets"][name][key] for name in ENGINE.targets] == pytest.approx(expected)
    # The overall RMSE pools the errors, whereas scikit-learn averages each target's RMSE.
    if key == "rmse":
        targets, outputs = targets.ravel(), outputs.ravel()
        weights = None if weights is None else weights.repeat(2)
    assert metrics[key] == pytest.approx(compute_metric(targets, outputs, sample_weight=weights))
