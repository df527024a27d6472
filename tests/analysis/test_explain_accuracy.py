"""Contributions against Shapley values over the training rows, for cheap and for costly models."""

import numpy as np
import pytest

from neurode.analysis.explain import Explainer
from neurode.data.batch import Batch
from neurode.data.schema import Schema
from tests.analysis.formula_models import (
    FormulaModel,
    build_numeric_features,
    compute_exact_shapley,
    fit_summary,
)


class CostlyModel(FormulaModel):
    """As large as the default ensemble, so it is explained through a surrogate."""

    def export_weights(self):
        return {"weights": np.zeros(250_000, np.float32)}


def build_schema(column_count, **fields):
    return Schema(features=build_numeric_features(f"x{i}" for i in range(column_count)), **fields)


def build_classifier(compute_logit, model_class=CostlyModel):
    def compute_probabilities(*columns):
        probability = 1 / (1 + np.exp(-compute_logit(*columns)))
        return probability, 1 - probability

    schema = build_schema(8, task="classification", classes=["bad", "good"], positive="bad")
    return model_class(schema, compute_probabilities)


def compute_risk_logit(debt, loan, value, arrears, age, income, weak, ignored):
    """It increases with `weak`."""
    logit = np.nan_to_num(debt, nan=2) + 2 * np.abs(loan - value) + 3 * arrears * (age < 0.5)
    return logit + np.sin(3 * age) * income + weak / 1000 - 4


def sample_applicants(row_count, seed=0):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(row_count, 8)) + rng.normal(size=(row_count, 1))
    inputs[rng.random(row_count) < 0.2, 0] = np.nan
    inputs[:, [3, 6]] = rng.random((row_count, 2)) < [0.1, 0.5]
    return inputs


TRAINING, ROWS = sample_applicants(800), sample_applicants(12, seed=1)


@pytest.fixture(scope="module")
def summary():
    return fit_summary(build_classifier(compute_risk_logit), TRAINING)


def compute_contributions(model, summary, rows):
    explanations = Explainer(model, summary).explain(Batch(rows))
    return np.array([list(item["contributions"].values()) for item in explanations])


def compute_error(actual, expected):
    return np.abs(actual - expected).sum() / np.abs(expected).sum()


def assert_close_to_exact_values(model, summary):
    actual = compute_contributions(model, summary, ROWS)
    expected = np.array([compute_exact_shapley(model, row, TRAINING)[:, 0] for row in ROWS])
    assert compute_error(actual, expected) < 0.05
    second, first = np.sort(expected)[:, -2:].T
    is_clear = first - second > 0.005
    assert is_clear.sum() >= 8
    assert (actual.argmax(axis=1) == expected.argmax(axis=1))[is_clear].all()


def test_costly_model_is_accurate(summary):
    assert_close_to_exact_values(build_classifier(compute_risk_logit), summary)


def test_cheap_model_is_accurate():
    model = build_classifier(compute_risk_logit, FormulaModel)
    assert_close_to_exact_values(model, fit_summary(model, TRAINING))


@pytest.mark.parametrize("weight", [0.2, 1])
def test_changed_weights_stay_accurate(summary, weight):
    """As after online learning: the model now relies on the column that its version ignored."""
    changed = build_classifier(lambda *x: compute_risk_logit(*x) * (1 - weight / 2) + weight * x[7])
    explainer = Explainer(changed, summary)
    changed.evaluated_rows = 0
    explainer.explain(Batch(ROWS))
    assert changed.evaluated_rows < 5000 * len(ROWS)
    assert_close_to_exact_values(changed, summary)


def test_surrogate_starts_from_hidden_units_of_network():
    """It sees too few rows to learn them, so without them the correction needs more points."""
    rng = np.random.default_rng(0)
    weights, inputs = rng.normal(size=(16, 40)), rng.normal(size=(305, 16))

    def compute_sum(*columns):
        return [np.maximum(np.column_stack(columns) @ weights, 0) @ np.resize([1, -1], 40)]

    class NetworkModel(CostlyModel):
        def compute_hidden_sums(self, rows):
            return (np.nan_to_num(rows.features) @ weights).astype(np.float32)

    counts, schema = [], build_schema(16, task="regression", targets=["y"])
    for model in (NetworkModel(schema, compute_sum), CostlyModel(schema, compute_sum)):
        explainer = Explainer(model, fit_summary(model, inputs[5:]))
        model.evaluated_rows = 0
        explainer.explain(Batch(inputs[:5]))
        counts.append(model.evaluated_rows)
    assert counts[0] < counts[1] / 2


def test_ignored_column_gets_zero_and_monotone_column_its_sign(summary):
    rows = sample_applicants(40, seed=2)
    actual = compute_contributions(build_classifier(compute_risk_logit), summary, rows)
    assert not actual[:, 7].any()
    assert actual[:, 6].any()
    assert (actual[:, 6] * (2 * rows[:, 6] - 1) >= 0).all()


def test_constant_model_gets_no_contributions(summary):
    assert not compute_contributions(build_classifier(lambda *x: 0 * x[1]), summary, ROWS).any()


def test_contributions_sum_to_output_independently_of_batch(summary):
    model = build_classifier(compute_risk_logit)
    rows = np.vstack([ROWS[:3], np.full(8, 9.0), summary.background.inputs[0]])
    explanations = Explainer(model, summary).explain(Batch(rows))
    assert explanations[2:3] == Explainer(model, summary).explain(Batch(rows[2:3]))
    totals = [item["baseline"] + sum(item["contributions"].values()) for item in explanations]
    assert totals == pytest.approx(model.compute_outputs(Batch(rows))[:, 0], abs=1e-12)


def test_wide_table_is_accurate_for_each_target():
    """Sums of products of two columns have Shapley values in closed form."""
    rng = np.random.default_rng(0)
    inputs = rng.lognormal(0, 0.5, (405, 60)) + rng.normal(size=(405, 1))
    rows, training, weights = inputs[:5], inputs[5:], 0.9 ** np.arange(30)
    model = CostlyModel(
        build_schema(60, task="regression", targets=["products", "sum"]),
        lambda *x: [1e6 * weights @ np.multiply(x[:30], x[30:]), sum(x) + 1e4],
    )
    explanations = Explainer(model, fit_summary(model, training)).explain(Batch(rows))
    products, sums = (
        np.array([list(item["contributions"][target].values()) for item in explanations])
        for target in model.schema.targets
    )
    means, partners = training.mean(axis=0), np.roll(np.arange(60), 30)
    shared = rows * rows[:, partners] - (training * training[:, partners]).mean(axis=0)
    own = rows * means[partners] - rows[:, partners] * means
    assert compute_error(products, 1e6 * np.tile(weights, 2) * (shared + own) / 2) < 0.1
    assert compute_error(sums, rows - means) < 0.1


def test_background_has_no_training_row_among_near_duplicates():
    """Each customer has six loans that differ in one column, so mixing them gives real rows."""
    rng = np.random.default_rng(0)
    inputs = rng.integers(100, size=(60, 8)).repeat(6, axis=0).astype(float)
    inputs[:, 7] = np.tile(np.arange(6), 60)
    model = build_classifier(lambda *x: sum(x[:7]) / 100 - 3, FormulaModel)
    background = fit_summary(model, inputs).background.inputs
    assert not set(map(tuple, background)) & set(map(tuple, inputs))
