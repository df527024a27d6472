"""Calibration, drift, warnings, intervals and the optimiser, on real data."""

import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.common import create_parser, measure_cpu_seconds, print_table
from neurode.algorithms.base import Model
from neurode.analysis.optimize import OptimizeRequest, optimize_inputs
from neurode.analysis.summary import Summary, compile_kernels
from neurode.data.batch import Batch
from neurode.data.binding import bind_table
from neurode.data.io import infer_table_from_frame, read_table
from neurode.data.table import Table
from neurode.training.metrics import evaluate_batch
from neurode.training.run import train_on_table
from neurode.training.spec import TrainSpec

HEADER = ("Measure", "Result", "Goal")
FIXED = ["engine_speed", "engine_load"]
SETTINGS = ["intake_valve_opening", "air_fuel_ratio"]
FUEL = "specific_fuel_consumption"


def fit_model(table: Table, spec: TrainSpec) -> tuple[Model, Summary, float]:
    trained = train_on_table(table, spec)
    start = time.process_time()
    summary = Summary.fit(trained.model, trained.train, trained.held_out, trained.held_out_outputs)
    return trained.model, summary, time.process_time() - start


def fit_and_hold_out(table: Table, spec: TrainSpec) -> tuple[Model, Summary, Batch, float]:
    """Hold out every fourth row as a test set."""
    is_test = np.arange(table.frame.height) % 4 == 3
    model, summary, elapsed = fit_model(Table(table.frame.filter(~is_test), table.columns), spec)
    test_rows = bind_table(
        model.schema, Table(table.frame.filter(is_test), table.columns), targets=True
    )
    return model, summary, test_rows, elapsed


def measure_mortgage(directory: Path) -> None:
    path = directory / "mortgage_hmeq.csv"
    model, summary, test_rows, elapsed = fit_and_hold_out(
        read_table(path, path.name), TrainSpec(target="BAD")
    )
    rng = np.random.default_rng(0)

    def compute_alarm_rate(shift: float) -> float:
        """Return the fraction of 300-row samples flagged as drifted with loans times `shift`."""
        flagged = []
        for _ in range(200):
            features = test_rows.features[rng.choice(len(test_rows), 300, replace=False)]
            features[:, 0] *= shift
            counts = summary.drift.compute_histograms(
                features, model.compute_outputs(Batch(features))
            )
            flagged.append(summary.drift.build_report(counts)["status"] == "drifted")
        return float(np.mean(flagged))

    outputs, region = model.compute_outputs(test_rows), summary.region
    in_distribution = test_rows.features[region.compute_distances(test_rows.features) <= 1]
    count = partial(summary.drift.compute_histograms, test_rows.features, outputs)
    batch_seconds = measure_cpu_seconds(partial(region.build_warnings, in_distribution), 20)
    print_table(
        "mortgage_hmeq",
        HEADER,
        [
            (
                "Calibration error",
                evaluate_batch(model, test_rows)["calibration_error"],
                "at most 0.03",
            ),
            ("Fresh samples flagged as drifted", compute_alarm_rate(1), "0"),
            ("Samples with loans 30% larger flagged", compute_alarm_rate(1.3), "1"),
            ("Drift counts, µs a row", 1e6 * measure_cpu_seconds(count, 20) / len(test_rows), ""),
            ("Fresh rows warned of", 1 - len(in_distribution) / len(test_rows), "under 0.01"),
            (
                "Warnings, µs for one row",
                1e6
                * measure_cpu_seconds(partial(region.build_warnings, in_distribution[:1]), 9999),
                "",
            ),
            ("In a batch", 1e6 * batch_seconds / len(in_distribution), ""),
            ("Summary, ms", 1e3 * elapsed, ""),
        ],
    )


def search_grid(model: Model, summary: Summary, point: dict, max_nox: float) -> float:
    """Return the minimum fuel on a 101 by 101 grid, in distribution and within `max_nox`."""
    axes = [np.linspace(*bounds, 101) for bounds in summary.region.observed_range[:, 2:].T]
    features = np.stack(np.meshgrid(*point.values(), *axes), axis=-1).reshape(-1, 4)
    outputs = model.compute_outputs(Batch(features))
    fuel, nox = (outputs[:, model.schema.targets.index(name)] for name in (FUEL, "NOx"))
    allowed = (summary.region.compute_distances(features) <= 1) & (nox <= max_nox)
    return float(fuel[allowed].min(initial=np.inf))


def measure_engine(directory: Path) -> None:
    path = directory / "engine_bosch_1.csv"
    table = read_table(path, path.name)
    model, summary, test_rows, _ = fit_and_hold_out(
        table, TrainSpec(target=table.frame.columns[4:])
    )
    lower, upper = summary.compute_bounds(test_rows, model.compute_outputs(test_rows), 0.9)
    covered = ((lower <= test_rows.targets) & (test_rows.targets <= upper)).mean(axis=0)
    print_table(
        "engine_bosch_1: share of fresh rows inside the 90% interval",
        HEADER,
        [(name, covered[i], "0.85 to 0.95") for i, name in enumerate(model.schema.targets)],
    )

    request = {
        "grid": {name: np.linspace(-1.4, 1.4, 16).tolist() for name in FIXED},
        "bounds": dict.fromkeys(SETTINGS, (-9, 9)),
        "objective": {"minimize": FUEL},
        "limits": {"NOx": {"max": 0.0}},
        "confidence": 0.5,  # as in `search_grid`
    }
    optimize_free = partial(optimize_inputs, model, summary, OptimizeRequest(**request))
    steps = dict.fromkeys(SETTINGS, 0.3)
    optimize_smooth = partial(
        optimize_inputs, model, summary, OptimizeRequest(**request, max_step=steps)
    )
    free, stepped = optimize_free(), optimize_smooth()
    checked = free.points[::5]
    dense = np.array([search_grid(model, summary, item.point, 0.0) for item in checked])
    objectives = np.array([item.objective if item.feasible else np.inf for item in checked])
    both = np.isfinite(dense) & np.isfinite(objectives)
    excess = objectives[both] - dense[both]
    print_table(
        "engine_bosch_1: a 16x16 map of least fuel with NOx at most its mean",
        HEADER,
        [
            ("Seconds", measure_cpu_seconds(optimize_free), "under 2"),
            ("Seconds with max_step 0.3", measure_cpu_seconds(optimize_smooth), "under 2"),
            ("Feasible cells, without and with it", f"{free.feasible}, {stepped.feasible}", ""),
            ("Cells compared with a 101x101 grid", int(both.sum()), ""),
            ("Cells that only the grid solves", int((np.isfinite(dense) & ~both).sum()), "0"),
            ("Mean fuel above the grid's", excess.mean(), "at most 0"),
            ("Worst", excess.max(), "about 0"),
        ],
    )


def measure_synthetic_engine() -> None:
    rng = np.random.default_rng(0)
    speed, load, spark, mixture = rng.uniform([1000, 0, 0, 0.8], [5000, 100, 40, 1.2], (2000, 4)).T
    fuel = 200 + ((spark - 10 - speed / 300 + load / 20) / 4) ** 2 + (20 * (mixture - 1.05)) ** 2
    columns = {"speed": speed, "load": load, "spark": spark, "mixture": mixture}
    frame = pl.DataFrame({**columns, "fuel": fuel + rng.normal(0, 0.2, len(fuel))})
    model, summary, _ = fit_model(infer_table_from_frame(frame), TrainSpec(target="fuel"))
    request = OptimizeRequest(
        grid={"speed": [1500, 2500, 3500, 4500], "load": [20, 40, 60, 80]},
        bounds={"spark": (0, 40), "mixture": (0.8, 1.2)},
        objective={"minimize": "fuel"},
    )
    actual = optimize_inputs(model, summary, request).to_frame()
    best_spark = 10 + actual["speed"] / 300 - actual["load"] / 20
    print_table(
        "A synthetic engine, learned from 2,000 noisy rows: worst of 16 points",
        ("Setting", "Distance from the true optimum, as a share of its range"),
        [
            ("spark", (actual["spark"] - best_spark).abs().max() / 40),
            ("mixture", (actual["mixture"] - 1.05).abs().max() / 0.4),
        ],
    )


def main() -> None:
    directory = create_parser(__doc__).parse_args().data
    compile_kernels()
    if directory is not None:
        measure_mortgage(directory)
        measure_engine(directory)
    measure_synthetic_engine()


if __name__ == "__main__":
    main()
