import numpy as np
import pytest

from neurode.analysis.explain import Explainer
from neurode.data.batch import UNSEEN, Batch
from neurode.data.schema import Feature, Schema, Window
from neurode.errors import TooLarge
from tests.analysis.formula_models import (
    FormulaModel,
    build_loan_model,
    build_numeric_features,
    build_regression_model,
    compute_exact_shapley,
    fit_summary,
    sample_applicants,
)


def explain_rows(model, inputs, rows):
    summary = fit_summary(model, inputs)
    return Explainer(model, summary).explain(Batch(rows)), summary.background.inputs


def get_contributions(explanation):
    return np.array(list(explanation["contributions"].values()))


def sample_normal(rows, columns):
    return np.random.default_rng(0).normal(size=(rows, columns))


def compute_sigmoid(*x):
    """Every column interacts with every other, but the last is ignored."""
    return [1 / (1 + np.exp(-sum(x[:-1]) / 2 - x[0] * x[1] / 2))]


def test_few_features_give_exact_shapley_values():
    model, (inputs, _) = build_loan_model(), sample_applicants(500)
    explanations, background = explain_rows(model, inputs, inputs[:8])
    for row, explanation in zip(inputs, explanations, strict=False):
        assert get_contributions(explanation) == pytest.approx(
            compute_exact_shapley(model, row, background)[:, 0]
        )
        assert explanation["contributions"]["shoe"] == 0
        assert explanation["baseline"] == pytest.approx(
            model.compute_outputs(Batch(inputs))[:, 0].mean(), abs=0.01
        )


def test_sampled_values_are_exact_for_pairwise_interactions_and_close_otherwise():
    inputs = sample_normal(500, 9)
    inputs[:, 2] = inputs[:, 2] > 0  # often equal to the background's value
    for formula, tolerance in [
        (lambda *x: [x[0] * x[2] + x[3] ** 2 * x[7]], 1e-9),
        (compute_sigmoid, 0.04),
    ]:
        model = build_regression_model("abcdefghi", "y", formula)
        explanations, background = explain_rows(model, inputs, inputs[:10])
        expected = np.array(
            [compute_exact_shapley(model, row, background)[:, 0] for row in inputs[:10]]
        )
        actual = np.array([get_contributions(explanation) for explanation in explanations])
        assert np.abs(actual - expected).sum() < tolerance * np.abs(expected).sum()
        assert not actual[:, -1].any()


def test_synthetic_background_approximates_training_background():
    """Skewed amounts, rare flags and missing values, which a few median rows would miss."""
    rng = np.random.default_rng(0)
    inputs = rng.lognormal(size=(400, 8))
    inputs[:, :3] = rng.random((400, 3)) < [0.03, 0.06, 0.1]
    inputs[rng.random(400) < 0.05, 3] = np.nan

    def compute_risk(*x):
        logit = 3 * sum(x[:3]) + np.nan_to_num(x[3], nan=9) / 3 + sum(x[4:]) / 4 - 5
        return [1 / (1 + np.exp(-logit))]

    model = build_regression_model("abcdefgh", "y", compute_risk)
    actual = np.array(
        [get_contributions(item) for item in explain_rows(model, inputs, inputs[:10])[0]]
    )
    expected = np.array([compute_exact_shapley(model, row, inputs)[:, 0] for row in inputs[:10]])
    assert np.abs(actual - expected).sum() < 0.08 * np.abs(expected).sum()


@pytest.mark.parametrize("columns", [1, 2, 7, 8, 30, 300])
def test_contributions_sum_to_output_independently_of_batch_within_budget(columns):
    model = build_regression_model(
        [f"x{i}" for i in range(columns)], "y", lambda *x: [np.tanh(sum(x))]
    )
    inputs = sample_normal(100, columns)
    explainer = Explainer(model, fit_summary(model, inputs))
    model.evaluated_rows = 0
    explanations = explainer.explain(Batch(inputs[:3]))
    assert model.evaluated_rows * columns <= 3 * 1_000_000
    assert explanations[2:] == explainer.explain(Batch(inputs[2:3]))
    totals = [item["baseline"] + get_contributions(item).sum() for item in explanations]
    assert totals == pytest.approx(model.compute_outputs(Batch(inputs[:3]))[:, 0], abs=1e-12)


def test_reason_codes_distinguish_missing_high_low_and_category():
    rows = np.array([[np.nan, 15_000, 2, 42], [50, 50_000, UNSEEN, 42], [20, 200_000, 0, 42]])
    (incomplete, indebted, low_risk), _ = explain_rows(
        build_loan_model(), sample_applicants(2000)[0], rows
    )
    assert [(reason["column"], reason["code"]) for reason in incomplete["reasons"]] == [
        ("debt", "not_supplied"),
        ("income", "low"),
        ("job", "category"),
    ]
    assert incomplete["reasons"][2]["message"] == "job is 'sales'."
    assert indebted["reasons"][0]["message"].startswith("debt is high: 50, where 3")
    assert low_risk["reasons"] == []


def test_each_target_and_class_has_own_baseline():
    inputs = sample_normal(200, 2)
    model = build_regression_model("ab", "zy", lambda a, b: [a + 9, b])
    (actual,), _ = explain_rows(model, inputs, np.array([[2.0, 3.0]]))
    assert actual["baseline"]["z"] + actual["contributions"]["z"]["a"] == pytest.approx(11)
    assert actual["baseline"]["y"] + actual["contributions"]["y"]["b"] == pytest.approx(3)

    schema = Schema(
        features=build_numeric_features("ab"), task="classification", classes=list("pqr")
    )
    model = FormulaModel(schema, lambda a, b: np.exp([a, b, 0 * a]) / (np.exp(a) + np.exp(b) + 1))
    explanations, _ = explain_rows(model, inputs, inputs[:30])
    totals = [item["baseline"] + get_contributions(item).sum() for item in explanations]
    assert totals == pytest.approx(model.compute_outputs(Batch(inputs[:30])).max(axis=1))
    assert len({item["baseline"] for item in explanations}) == 3


def test_lags_are_attributed_to_source_column_and_sum_to_forecast():
    features = [
        *build_numeric_features(["rate"]),
        Feature(name="price", type="number", drifts=True),
    ]
    window = Window(lags=2, horizon=1, target_lags=True)
    schema = Schema(features=features, task="regression", targets=["price"], window=window)
    model, inputs = FormulaModel(schema, lambda *x: [x[1] + x[2]]), sample_normal(200, 5)
    rows = Batch(np.ones((1, 5)), previous_targets=np.array([[100.0]]))
    (actual,) = Explainer(model, fit_summary(model, inputs)).explain(rows)
    assert actual["contributions"] == pytest.approx({"rate": 2 - actual["baseline"], "price": 100})


def test_row_limit_is_enforced():
    with pytest.raises(TooLarge, match="smaller batches"):
        explain_rows(build_loan_model(), sample_applicants(50)[0], sample_applicants(1001)[0])
