from dataclasses import replace

import numpy as np
import pytest

from neurode.analysis.partial_dependence import compute_partial_dependence
from tests.analysis.formula_models import build_regression_model, fit_summary


def test_an_effect_is_averaged_over_the_other_inputs():
    model = build_regression_model("ab", "y", lambda a, b: [a**2 * b])
    inputs = np.random.default_rng(0).uniform([-1, 1], [1, 5], (200, 2))
    background = replace(fit_summary(model, inputs).background, inputs=inputs.copy())
    effect = compute_partial_dependence(model, background, 0)
    assert effect.values[[0, -1]] == pytest.approx(
        np.quantile(inputs[:, 0], [0.02, 0.98]), abs=0.01
    )
    assert effect.outputs[:, 0] == pytest.approx(effect.values**2 * inputs[:, 1].mean())
    assert (background.inputs == inputs).all()
