"""An engine with a closed-form optimum."""

from functools import cache

import numpy as np

from neurode.analysis.optimize import OptimizeRequest, optimize_inputs
from tests.analysis.formula_models import build_regression_model, fit_summary

BOUNDS = {"spark": [0, 40], "mixture": [0.8, 1.2]}
POINT = {"speed": 3000, "load": 50}


def compute_best_spark(speed, load):
    return 10 + speed / 300 - load / 20


def simulate_engine(speed, load, spark, mixture):
    """Fuel is least at `compute_best_spark` and a mixture of 1.05; NOx rises with both settings."""
    fuel = 200 + ((spark - compute_best_spark(speed, load)) / 4) ** 2 + (20 * (mixture - 1.05)) ** 2
    return fuel, spark / 4 + 20 * mixture


@cache
def fit_engine():
    inputs = np.random.default_rng(0).uniform([1000, 0, 0, 0.8], [5000, 100, 40, 1.2], (4000, 4))
    inputs = inputs[(inputs[:, 0] > 2500) | (inputs[:, 1] < 50)]  # no high load at low speed
    model = build_regression_model(
        ["speed", "load", "spark", "mixture"], ["fuel", "NOx"], simulate_engine
    )
    return model, fit_summary(model, inputs)


def optimize_engine(**request):
    request = {"bounds": BOUNDS, "objective": {"minimize": "fuel"}, "confidence": 0.5} | request
    if "grid" not in request:
        request.setdefault("points", [POINT])
    return optimize_inputs(*fit_engine(), OptimizeRequest(**request))


def collect_values(result, field, name):
    return np.array([getattr(point, field)[name] for point in result.points])
