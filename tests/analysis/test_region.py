import numpy as np
import pytest

from tests.analysis.formula_models import (
    build_loan_model,
    build_regression_model,
    fit_summary,
    sample_applicants,
)


def fit_region(inputs, names=None):
    names = names or [f"x{i}" for i in range(inputs.shape[1])]
    return fit_summary(
        build_regression_model(names, "y", lambda *x: [np.nan_to_num(x[0])]), inputs
    ).region


@pytest.mark.parametrize("distribution", ["normal", "lognormal", "uniform", "poisson"])
@pytest.mark.parametrize(("rows", "columns"), [(200, 4), (200, 30), (3000, 12), (1000, 60)])
def test_false_alarm_rate_is_low(distribution, rows, columns):
    rng = np.random.default_rng(0)
    inputs = getattr(rng, distribution)(size=(rows + 3000, columns)).astype(float)
    inputs[:, 1] += 2 * inputs[:, 0]
    inputs[rng.random(inputs.shape) < 0.03] = np.nan
    assert len(fit_region(inputs[:rows]).build_warnings(inputs[rows:])) < 30


def test_out_of_range_warning_names_column():
    region = fit_summary(build_loan_model(), sample_applicants(500)[0]).region
    warnings = region.build_warnings(np.array([[35, 5e4, 0, 42], [np.nan, 1e300, -1, 4]]))
    assert list(warnings) == [1]
    assert [(warning["column"], warning["code"]) for warning in warnings[1]] == [
        ("income", "outside_range"),
        ("shoe", "outside_range"),
    ]
    assert "below" in warnings[1][1]["message"]


def test_unseen_combination_is_flagged_despite_missing_value():
    inputs = np.random.default_rng(0).random((3000, 3))
    inputs = inputs[(inputs[:, 0] > 0.5) | (inputs[:, 2] < 0.5)]
    rows = np.array([[0.1, 0.5, 0.9], [0.1, np.nan, 0.9], [0.9, 0.5, 0.9], [0.1, 0.5, np.nan]])
    warnings = fit_region(inputs, ["speed", "air", "load"]).build_warnings(rows)
    assert sorted(warnings) == [0, 1]
    assert (warnings[0][0]["column"], warnings[0][0]["code"]) == (None, "outside_data")
    assert "speed and load" in warnings[0][0]["message"]
