"""Prediction intervals whose width depends on the row."""

import numpy as np
import pytest

from neurode.algorithms.validation import CorruptModelError
from neurode.analysis.intervals import ConformalCalibration
from neurode.data.batch import Batch
from neurode.data.schema import Feature
from neurode.state import pack_state, unpack_state
from tests.analysis.formula_models import FormulaModel, build_regression_model, fit_summary

MODEL = build_regression_model("abc", "y", lambda a, b, c: [np.exp(3 * a) + 2 * b])
NOISES = {
    "level": lambda rng, mean, c: 0.1 * mean * rng.normal(size=len(c)),
    "input": lambda rng, mean, c: (0.1 + 2 * c**2) * rng.normal(size=len(c)),
    "constant": lambda rng, mean, c: rng.normal(size=len(c)),
    "skewed": lambda rng, mean, c: rng.exponential(size=len(c)) - 1,
    "zero-inflated": lambda rng, mean, c: (rng.random(len(c)) < 0.3) * mean / 0.3 - mean,
}


def generate_rows(noise, row_count=1500, seed=0):
    rng = np.random.default_rng(seed)
    inputs = rng.random((row_count, 3))
    mean = MODEL.compute_outputs(Batch(inputs))[:, 0]
    return inputs, (mean + NOISES[noise](rng, mean, inputs[:, 2]))[:, None]


def compute_bounds(summary, inputs, level=0.9, **options):
    rows = Batch(np.array(inputs, float))
    lower, upper = summary.compute_bounds(rows, MODEL.compute_outputs(rows), level, **options)
    return lower[:, 0], upper[:, 0]


@pytest.mark.parametrize("noise", NOISES)
def test_each_fifth_of_the_rows_is_covered(noise):
    nonnegative = ["y"] if noise == "zero-inflated" else []
    model = FormulaModel(
        MODEL.schema.model_copy(update={"nonnegative": nonnegative}), MODEL.formula
    )
    summary = fit_summary(model, *generate_rows(noise))
    inputs, targets = generate_rows(noise, 5000, seed=1)
    lower, upper = compute_bounds(summary, inputs)
    is_covered = (lower <= targets[:, 0]) & (targets[:, 0] <= upper)
    assert is_covered.mean() == pytest.approx(0.9, abs=0.025)
    for column in inputs.T:
        fifths = is_covered[np.argsort(column)].reshape(5, -1).mean(axis=1)
        assert fifths.min() >= 0.8 and fifths.max() <= 0.98
    assert noise != "zero-inflated" or not lower.any()


def test_constant_noise_has_a_nearly_constant_width():
    inputs, targets = generate_rows("constant")
    lower, upper = compute_bounds(fit_summary(MODEL, inputs, targets), inputs)
    np.testing.assert_allclose(upper - lower, 2 * 1.645, rtol=0.15)


def test_skewed_errors_have_asymmetric_and_valid_one_sided_bounds():
    summary = fit_summary(MODEL, *generate_rows("skewed"))
    inputs, targets = generate_rows("skewed", 5000, seed=1)
    lower, upper = compute_bounds(summary, inputs, 0.95, one_sided=True)
    assert np.mean(targets[:, 0] >= lower) == pytest.approx(0.95, abs=0.02)
    assert np.mean(targets[:, 0] <= upper) == pytest.approx(0.95, abs=0.02)
    mean = MODEL.compute_outputs(Batch(inputs))[:, 0]
    assert (upper - mean).mean() > 1.7 * (mean - lower).mean()


@pytest.mark.parametrize("noise", ["skewed", "level"])
def test_intervals_are_nested_and_contain_the_prediction(noise):
    inputs, targets = generate_rows(noise)
    summary = fit_summary(MODEL, inputs, targets)
    levels = [0.01, 0.5, 0.9, 0.99, 0.995, 0.999]
    lowers, uppers = np.array([compute_bounds(summary, inputs, each) for each in levels]).swapaxes(
        0, 1
    )
    mean = MODEL.compute_outputs(Batch(inputs)).T
    assert np.diff(np.vstack([lowers[::-1], mean, uppers]), axis=0).min() >= 0


def test_intervals_widen_outside_the_data_along_important_inputs():
    summary = fit_summary(MODEL, *generate_rows("constant"))
    points = [[0.9, 0.5, 0.5], [1.1, 0.5, 0.5], [1.5, 0.5, 0.5], [0.9, 0.5, 1.1], [np.nan] * 3]
    rows = Batch(np.array(points))
    lower, upper = summary.compute_bounds(rows, np.full((5, 1), 10.0))
    inside, near, far, unimportant, missing = (upper - lower)[:, 0]
    assert 2 * inside < near < far / 2
    assert [unimportant, missing] == pytest.approx([inside, inside], rel=0.3)


def test_the_width_follows_a_category_and_a_missing_value():
    features = [*MODEL.schema.features[:2], Feature(name="c", type="category", categories=[*"xy"])]
    model = FormulaModel(MODEL.schema.replace_features(features), MODEL.formula)
    inputs, targets = generate_rows("constant")
    inputs[:, 2] = np.resize([0, 1, np.nan], len(inputs))
    mean = MODEL.compute_outputs(Batch(inputs))
    targets = mean + (targets - mean) * np.resize([1, 3, 9], (len(inputs), 1))
    lower, upper = compute_bounds(fit_summary(model, inputs, targets), inputs[:300])
    widths = (upper - lower).reshape(-1, 3).mean(axis=0)
    np.testing.assert_allclose(widths, 2 * 1.645 * np.array([1, 3, 9]), rtol=0.2)


def test_the_sign_of_a_drift_is_not_learned():
    inputs, targets = generate_rows("constant")
    lower, upper = compute_bounds(fit_summary(MODEL, inputs, targets + 2), inputs)
    np.testing.assert_allclose((lower + upper) / 2, MODEL.compute_outputs(Batch(inputs))[:, 0])


def test_a_calibration_holds_no_input_value_and_is_validated():
    inputs, targets = generate_rows("input")
    calibration = fit_summary(MODEL, inputs, targets).calibration
    calibration.validate_state(MODEL.schema)
    state = unpack_state(pack_state(calibration.get_state()))
    factor = state["distributions"][0]["factors"][0]
    assert not np.isin([*factor["knots"], *state["extrapolation"]["ranges"].flat], inputs).any()
    factor["column"] = 4
    with pytest.raises(CorruptModelError, match="intervals"):
        ConformalCalibration.load(state).validate_state(MODEL.schema)
