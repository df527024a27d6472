"""Responses to a `predict` key disclose no training value, and are self-consistent."""

import re

import numpy as np
import pytest

from neurode.analysis.explain import Explainer
from neurode.analysis.optimize import OptimizeRequest, optimize_inputs
from neurode.analysis.rounding import format_bound
from neurode.data.batch import Batch
from neurode.data.schema import Feature
from neurode.errors import InvalidInput
from tests.analysis.formula_models import (
    build_loan_model,
    build_regression_model,
    fit_summary,
    sample_applicants,
)

MODEL = build_regression_model(["salary"], ["limit"], lambda salary: [salary])
SALARIES = np.linspace(20_137, 148_731, 200)[:, None]


def parse_range(message):
    bounds = re.search(r"about (\S+) to (\S+)[,.] ", message).groups()
    return [float(bound.replace(",", "")) for bound in bounds]


def maximize_limit(low, high):
    request = OptimizeRequest(bounds={"salary": (low, high)}, objective={"maximize": "limit"})
    return (
        optimize_inputs(MODEL, fit_summary(MODEL, SALARIES), request).points[0].settings["salary"]
    )


def test_warning_rounds_range():
    [warning] = fit_summary(MODEL, SALARIES).region.build_warnings(np.array([[1e7]]))[0]
    assert parse_range(warning["message"]) == [20_000, 150_000]


@pytest.mark.parametrize(("offset", "scale"), [(0, 1e5), (1000, 0.7), (-3, 1e-6), (0, 1e30)])
@pytest.mark.parametrize("distribution", ["uniform", "lognormal"])
def test_rounded_range_contains_data_and_excludes_flagged_values(distribution, offset, scale):
    inputs = offset + scale * getattr(np.random.default_rng(0), distribution)(size=(3000, 1))
    region = fit_summary(MODEL, inputs).region
    flagged = np.nextafter(region.fences, [[-np.inf], [np.inf]])
    low, high = parse_range(region.build_warnings(flagged)[1][0]["message"])
    assert flagged[0, 0] < low < inputs.min() and inputs.max() < high < flagged[1, 0]


def test_constant_column_value_is_not_disclosed():
    [warning] = fit_summary(MODEL, SALARIES[:1]).region.build_warnings(np.array([[1e7]]))[0]
    assert not re.search(r"\d", warning["message"])


def test_date_bound_keeps_time_of_day():
    feature = Feature(name="opened", type="date")
    assert [format_bound(feature, day) for day in (1, 1.5)] == ["1970-01-02", "1970-01-02T12:00:00"]


def test_boundary_optimum_is_rounded_inward():
    assert maximize_limit(0, 1e9) == pytest.approx(148_000)


def test_bounds_are_rejected_only_outside_rounded_range():
    assert maximize_limit(149_500, 1e9) == 149_500
    with pytest.raises(InvalidInput) as raised:
        maximize_limit(150_001, 1e9)
    assert parse_range(raised.value.detail) == [20_000, 150_000]


def test_reason_rounds_median_consistently_with_code():
    model, inputs = build_loan_model(), sample_applicants(500)[0]
    summary = fit_summary(model, inputs)
    rows = np.tile(summary.background.medians, (400, 1))
    rows[:, 1] *= np.append(np.linspace(0.97, 1.03, 398), [0.3, 3])
    reasons = [
        re.fullmatch(r"income is (\w+): (\S+), where (\S+) is typical\.", reason["message"])
        for explanation in Explainer(model, summary).explain(Batch(rows))
        for reason in explanation["reasons"]
    ]
    assert any(reasons)
    for code, *numbers in (reason.groups() for reason in reasons if reason):
        value, typical = (float(number.replace(",", "")) for number in numbers)
        assert typical % 1000 == 0
        assert value > typical if code == "high" else value < typical
