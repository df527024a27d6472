"""Paired differences between two versions, against SciPy and the bootstrap."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from neurode.data.schema import Schema
from neurode.training.comparison import ScoredRows, compare_rows

ROW_COUNT = 2000


def build_classifiers(rng, weights):
    """Two correlated models, whose classes are in opposite orders."""
    logits = rng.normal(-1, 1.5, ROW_COUNT)
    is_bad = rng.random(ROW_COUNT) < 1 / (1 + np.exp(-logits))
    for classes, noise in ((["bad", "good"], 1.0), (["good", "bad"], 0.5)):
        schema = Schema(
            features=[], task="classification", targets=["y"], classes=classes, positive="bad"
        )
        risks = 1 / (1 + np.exp(-logits - rng.normal(0, noise, ROW_COUNT)))
        outputs = np.column_stack([risks if each == "bad" else 1 - risks for each in classes])
        targets = np.where(is_bad, classes.index("bad"), classes.index("good"))[:, None] * 1.0
        targets[:100] = np.nan
        decisions = np.where(risks < 0.3, "approve", "decline").tolist()
        yield ScoredRows(schema, outputs, outputs.argmax(axis=1), targets, decisions, weights)


def build_regressors(rng, weights):
    schema = Schema(features=[], task="regression", targets=["y"])
    targets, shared = rng.normal(size=(2, ROW_COUNT, 1))
    for noise in (0.8, 0.5):
        outputs = targets + shared + rng.normal(0, noise, targets.shape)
        yield ScoredRows(schema, outputs, np.zeros(ROW_COUNT, int), targets, None, weights)


def resample_rows(rows, indices):
    arrays = {
        name: getattr(rows, name)[indices] for name in ("outputs", "labels", "targets", "weights")
    }
    return replace(
        rows, **arrays, decisions=rows.decisions and np.array(rows.decisions)[indices].tolist()
    )


def test_the_interval_of_a_mean_is_that_of_the_paired_t_test():
    old, new = build_regressors(np.random.default_rng(0), None)
    errors = [np.abs(rows.outputs - rows.targets)[:, 0] for rows in (new, old)]
    interval = compare_rows(old, new)["differences"]["mae"]["interval"]
    assert interval == pytest.approx(list(stats.ttest_rel(*errors).confidence_interval()), rel=1e-3)


@pytest.mark.parametrize("build_versions", [build_classifiers, build_regressors])
def test_weighted_differences_match_the_metrics_and_the_bootstrap(build_versions):
    rng = np.random.default_rng(1)
    pair = list(build_versions(rng, rng.choice([1.0, 10.0], ROW_COUNT)))
    old, new = (rows.compute_metrics() | (rows.compute_decision_rates() or {}) for rows in pair)
    differences = compare_rows(*pair)["differences"]
    differences.pop("targets", None)
    resamples = [
        compare_rows(*(resample_rows(rows, indices) for rows in pair))["differences"]
        for indices in rng.integers(ROW_COUNT, size=(200, ROW_COUNT))
    ]
    for name, entry in differences.items():
        assert entry["difference"] == pytest.approx(new[name] - old[name]), name
        standard_error = np.std([each[name]["difference"] for each in resamples])
        assert np.ptp(entry["interval"]) == pytest.approx(3.92 * standard_error, rel=0.15), name


def test_swap_sets_partition_the_weighted_rows():
    schema = Schema(
        features=[], task="classification", targets=["y"], classes=["0", "1"], positive="1"
    )
    targets, weights = np.array([[0], [1], [np.nan], [0], [1]]), np.array([9.0, 1, 2, 5, 3])
    decisions = ["refer", "decline", "decline", "approve", "approve"]
    old = ScoredRows(schema, np.full((5, 2), 0.5), np.zeros(5, int), targets, decisions, weights)
    new = replace(old, decisions=["approve"] * 4 + ["refer"])
    assert compare_rows(old, new)["swap_sets"] == {
        "swap_in": {"rows": 3, "share": 0.6, "labelled": 2, "bad_rate": 0.1},
        "swap_out": {"rows": 1, "share": 0.15, "labelled": 1, "bad_rate": 1},
        "both": {"rows": 1, "share": 0.25, "labelled": 1, "bad_rate": 0},
        "neither": {"rows": 0, "share": 0, "labelled": 0, "bad_rate": None},
    }
