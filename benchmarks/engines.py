"""Generated engines, whose true responses are known.

`DEVELOPMENT_ENGINES` guided the design of the cycle margin and of the suggestions.
`EVALUATION_ENGINE` was fixed before that, and played no part in it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from benchmarks.analysis import fit_model
from neurode.algorithms.base import Model
from neurode.analysis.summary import Summary
from neurode.arrays import F64
from neurode.data.io import infer_table_from_frame
from neurode.training.spec import TrainSpec

RANGES = {"speed": (1000, 5000), "load": (10, 100), "spark": (0, 40), "mixture": (0.85, 1.15)}
TARGETS = ["fuel", "NOx"]
_LOW, _HIGH = np.transpose([*RANGES.values()])


@dataclass(frozen=True)
class Engine:
    formula: Callable[[F64, F64, F64, F64], tuple[F64, F64]]
    noise: tuple[float, float]
    """The standard deviation of a reading of each target, as a fraction of its value."""

    def compute_truth(self, inputs: F64) -> F64:
        """Map [..., RANGES] to [..., TARGETS]."""
        return np.stack(self.formula(*np.moveaxis(inputs, -1, 0)), axis=-1)

    def measure_rows(self, inputs: F64, rng: np.random.Generator) -> F64:
        """Return [rows, RANGES + TARGETS]."""
        readings = self.compute_truth(inputs) * rng.normal(1, self.noise, (len(inputs), 2))
        return np.hstack([inputs, readings])


def sample_inputs(count: int, rng: np.random.Generator) -> F64:
    return rng.uniform(_LOW, _HIGH, (count, len(RANGES)))


def train_default_model(rows: F64) -> tuple[Model, Summary]:
    table = infer_table_from_frame(pl.DataFrame(rows, schema=[*RANGES, *TARGETS]))
    return fit_model(table, TrainSpec(target=TARGETS))[:2]


def _simulate_spark_ignition(speed: F64, load: F64, spark: F64, mixture: F64) -> tuple[F64, F64]:
    """Friction dominates at low load, lean mixtures burn slowly, and NOx peaks slightly lean."""
    best_spark = 14 + speed / 330 - load / 12 + 30 * (mixture - 1)
    friction = (5 + 2.5 * (speed / 3000) ** 2) / (load + 8)
    combustion = 1 + 0.0006 * (spark - best_spark) ** 2 + 3 * (mixture - 1.07) ** 2
    temperature = np.exp((spark - best_spark) / 22) * (load / 60) ** 0.7
    nox = 9 * temperature * np.exp(-(((mixture - 1.05) / 0.13) ** 2)) * (1.2 - speed / 12_000)
    return 215 * (1 + friction) * combustion, 0.2 + nox


def _simulate_quadratic(speed: F64, load: F64, spark: F64, mixture: F64) -> tuple[F64, F64]:
    fuel = 280 - load / 2 + 0.12 * (spark - 20 - speed / 400) ** 2 + 900 * (mixture - 1.04) ** 2
    return fuel, 0.5 + load * mixture * np.exp(spark / 25) / 25


def _simulate_resonant(speed: F64, load: F64, spark: F64, mixture: F64) -> tuple[F64, F64]:
    """An intake resonance, and knock at high load."""
    resonance = np.exp(-(((speed - 3200) / 700) ** 2))
    knock = np.logaddexp(0, (spark - 45 + load / 4 - speed / 900) / 3)
    fuel = 240 + 900 / load**0.8 - 14 * resonance + 0.08 * (spark - 26) ** 2 + 7 * knock
    nox = 1 + load / 12 * (1 + 0.3 * resonance) * (0.4 + spark / 35) * mixture**3
    return fuel + 600 * (mixture - 1.03) ** 2, nox


EVALUATION_ENGINE = Engine(_simulate_spark_ignition, (0.005, 0.02))
DEVELOPMENT_ENGINES = {
    "quadratic": Engine(_simulate_quadratic, (0.004, 0.04)),
    "resonant": Engine(_simulate_resonant, (0.003, 0.01)),
}
