"""Cycle solutions of the default model, judged on a generated engine's true responses."""

from collections.abc import Callable
from itertools import product

import numpy as np

from benchmarks.common import create_parser, measure_cpu_seconds, print_table
from benchmarks.engines import (
    EVALUATION_ENGINE,
    RANGES,
    Engine,
    sample_inputs,
    train_default_model,
)
from neurode.algorithms.base import Model
from neurode.analysis.optimize import OptimizeRequest, optimize_inputs
from neurode.analysis.summary import Summary
from neurode.arrays import F64

SEED_COUNT = 5
BOUNDS = {"spark": (2, 38), "mixture": (0.9, 1.1)}
GRID = {"speed": [1500, 2250, 3000, 3750, 4500], "load": [20, 35, 50, 65, 80]}
WEIGHTS = np.outer([4, 5, 3, 2, 1], [3, 5, 4, 2, 1]).ravel() / 225
POINTS = np.stack(np.meshgrid(*GRID.values(), indexing="ij"), axis=-1).reshape(-1, 2)


def build_true_solver(engine: Engine) -> Callable[[float], F64]:
    """Return a function from a price of NOx to the true mean fuel and NOx at the optimum."""
    settings = np.stack(np.meshgrid(*(np.linspace(*b, 145) for b in BOUNDS.values())), axis=-1)
    inputs = np.broadcast_arrays(POINTS[:, None], settings.reshape(1, -1, 2))
    truth = engine.compute_truth(np.concatenate(inputs, axis=-1))
    return lambda price: WEIGHTS @ truth[np.arange(len(POINTS)), (truth @ [1, price]).argmin(1)]


def compute_least_fuel(solve: Callable[[float], F64], max_nox: float) -> float:
    """The Lagrangian dual: no map within `max_nox` uses less fuel."""
    prices = np.geomspace(0.01, 1000, 300)
    return max(float((solve(price) - [0, max_nox]) @ [1, price]) for price in prices)


def measure_cycle(
    engine: Engine, model: Model, summary: Summary, max_nox: float, confidence: float
) -> F64:
    """Return the solution's true mean fuel and NOx."""
    request = OptimizeRequest(
        grid=GRID,
        bounds=BOUNDS,
        objective={"minimize": "fuel"},
        cycle={"weights": WEIGHTS.tolist(), "limits": {"NOx": {"max": max_nox}}},
        confidence=confidence,
    )
    result = optimize_inputs(model, summary, request)
    assert result.cycle and result.cycle.feasible and result.feasible == len(POINTS)
    return WEIGHTS @ engine.compute_truth(result.to_frame().select(*RANGES).to_numpy())


def measure_times(model: Model, summary: Summary, max_nox: float) -> list[tuple[str, float]]:
    grid = {name: np.linspace(each[0], each[-1], 16).tolist() for name, each in GRID.items()}
    limits, max_step = {"limits": {"NOx": {"max": max_nox}}}, {"max_step": {"spark": 0.5}}
    cases = {
        "A limit at each point": limits,
        "A limit at each point and max_step": limits | max_step,
        "A cycle limit": {"cycle": limits},
        "A cycle limit and max_step": {"cycle": limits} | max_step,
    }

    def time_request(fields: dict) -> float:
        request = OptimizeRequest(
            grid=grid, bounds=BOUNDS, objective={"minimize": "fuel"}, **fields
        )
        return measure_cpu_seconds(lambda: optimize_inputs(model, summary, request), rounds=2)

    return [(name, time_request(fields)) for name, fields in cases.items()]


def main() -> None:
    create_parser(__doc__).parse_args()
    engine, results = EVALUATION_ENGINE, dict[tuple[int, float, float], list[F64]]()
    solve = build_true_solver(engine)
    limits = {fraction: fraction * solve(0)[1] for fraction in (0.75, 0.5)}
    least_fuel = {fraction: compute_least_fuel(solve, limit) for fraction, limit in limits.items()}
    for row_count, seed in product((300, 1000), range(SEED_COUNT)):
        rng = np.random.default_rng(seed)
        trained = train_default_model(engine.measure_rows(sample_inputs(row_count, rng), rng))
        for (fraction, limit), confidence in product(limits.items(), (0.95, 0.5)):
            means = measure_cycle(engine, *trained, limit, confidence)
            ratios = means / [least_fuel[fraction], limit]
            results.setdefault((row_count, fraction, confidence), []).append(100 * ratios - 100)
    print_table(
        f"Cycle solutions over {SEED_COUNT} seeds. The limit is a fraction of the unlimited NOx",
        ("Rows", "Limit", "Confidence", "Extra fuel (%)", "Worst", "Limit holds", "Worst NOx (%)"),
        [
            (*key, fuel.mean(), fuel.max(), int((nox <= 0).sum()), nox.max())
            for key, (fuel, nox) in ((key, np.transpose(each)) for key, each in results.items())
        ],
    )
    times = measure_times(*trained, limits[0.75])
    print_table("A 16 x 16 map of two settings", ("Request", "CPU seconds"), times)


if __name__ == "__main__":
    main()
