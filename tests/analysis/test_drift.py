import numpy as np
import pytest

from neurode.data.batch import UNSEEN, Batch
from tests.analysis.formula_models import (
    build_loan_model,
    build_regression_model,
    fit_summary,
    sample_applicants,
)


@pytest.fixture(scope="module")
def drift():
    return fit_summary(build_loan_model(), sample_applicants(3000)[0]).drift


def count_bins(drift, inputs):
    return drift.compute_histograms(inputs, build_loan_model().compute_outputs(Batch(inputs)))


def test_counts_are_additive_across_batches(drift):
    inputs, _ = sample_applicants(50, seed=1)
    assert count_bins(drift, inputs).shape == (drift.size,)
    assert (
        count_bins(drift, inputs[:7]) + count_bins(drift, inputs[7:]) == count_bins(drift, inputs)
    ).all()
    assert drift.build_report(count_bins(drift, inputs))["status"] == "too_few_rows"
    assert drift.build_report(np.zeros(drift.size, int))["rows"] == 0


@pytest.mark.parametrize(
    ("train_size", "test_size"), [(150, 100), (150, 20_000), (5000, 100), (900, 300)]
)
def test_no_false_alarm_with_many_columns(train_size, test_size):
    model = build_regression_model([f"x{i}" for i in range(40)], "y", lambda *x: [x[0]])
    rng = np.random.default_rng(0)
    drift = fit_summary(model, rng.lognormal(size=(train_size, 40))).drift
    for _ in range(3):
        inputs = rng.lognormal(size=(test_size, 40))
        assert (
            drift.build_report(drift.compute_histograms(inputs, inputs[:, :1]))["status"]
            == "stable"
        )


@pytest.mark.parametrize(
    ("name", "index", "shift"),
    [
        ("debt", np.s_[:, 0], 6),
        ("income", np.s_[:60, 1], np.nan),
        ("job", np.s_[:60, 2], None),
    ],
)
def test_shift_missing_values_and_unseen_categories_are_detected(drift, name, index, shift):
    inputs, _ = sample_applicants(300, seed=1)
    inputs[index] = UNSEEN if shift is None else inputs[index] + shift
    report = drift.build_report(drift.compute_histograms(inputs, None))
    assert (report["status"], report["drifted"]) == ("drifted", [name])


def test_prediction_drift_is_detected(drift):
    inputs, _ = sample_applicants(300, seed=1)
    report = drift.build_report(count_bins(drift, inputs * [1, 0.3, 1, 1]))
    assert report["score"]["probability"]["status"] == "drifted"


def test_psi_of_imbalanced_flag_matches_formula():
    def build_flags(zeros):
        return (np.arange(1000) >= zeros).astype(float)[:, None]

    drift = fit_summary(build_regression_model("x", "y", lambda x: [x]), build_flags(50)).drift
    entry = drift.build_report(drift.compute_histograms(build_flags(400), None))["features"]["x"]
    assert entry["psi"] == pytest.approx(0.35 * np.log(0.4 / 0.05) - 0.35 * np.log(0.6 / 0.95))
    assert [bin_["count"] for bin_ in entry["bins"]] == [400, 600, 0]
