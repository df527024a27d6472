"""Lagged windows on engine dynamics and on a stock index, scored on the last fifth of the rows,
and what learning that fifth does for later rows."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.common import create_parser, print_table
from neurode.analysis.summary import Summary
from neurode.data.binding import bind_table, invert_differencing
from neurode.data.io import read_table
from neurode.training.metrics import evaluate_batch
from neurode.training.run import train_on_table
from neurode.training.spec import TrainSpec

SETTINGS = ["speed", "load", "lambda", "ignition_angle", "fuel_cutoff"]
TIME_SPLIT = {"split": {"by": "time"}}
SERIES = [
    ("stream_elec2.csv.gz", np.s_[-4000:], {"target": "class", **TIME_SPLIT}),
    ("stream_weather.csv", np.s_[-4000:], {"target": "target", **TIME_SPLIT}),
    (
        "engine_gas_turbine.csv.gz",
        np.s_[-16000::4],
        {"target": "NOX", "ignore": ["CO", "year"], **TIME_SPLIT},
    ),
    (
        "engine_gas_turbine.csv.gz",
        np.s_[-16000::4],
        {"target": "CO", "ignore": ["NOX", "year"], **TIME_SPLIT},
    ),
    (
        "engine_bosch_dynamic.csv",
        np.s_[-4000:],
        {"target": "NOx", "features": SETTINGS, "window": {}},
    ),
    ("stock_sp500.csv", np.s_[:], {"target": "Close", "window": {"order": "Date", "horizon": 5}}),
]


def measure_engine(path: Path) -> None:
    table = read_table(path, path.name)
    targets = [name for name in table.frame.columns if name not in ["step", *SETTINGS]]
    configurations = {
        "static": {"split": {"by": "time", "column": "step"}},
        "window": {"window": {"order": "step"}},
        "window with target lags": {"window": {"order": "step", "target_lags": True}},
    }
    scores = {
        name: train_on_table(table, TrainSpec(target=targets, refit=False, **configuration)).metrics
        for name, configuration in configurations.items()
    }
    scores["same as last time"] = scores["window"]["same_as_last_time"]
    rows = [[name, *(s["targets"][name]["rmse"] for s in scores.values())] for name in targets]
    rows.append(["all", *(s["rmse"] for s in scores.values())])
    print_table(f"{path.stem}: RMSE (goal: window below static)", ["target", *scores], rows)


def measure_stock(path: Path) -> None:
    table, rows = read_table(path, path.name), []
    for horizon in (1, 5, 20):
        spec = TrainSpec(target="Close", window={"order": "Date", "horizon": horizon}, refit=False)
        metrics = train_on_table(table, spec).metrics
        neurode_result, naive = metrics["rmse"], metrics["same_as_last_time"]["rmse"]
        rows.append([horizon, neurode_result, naive, neurode_result / naive])
    header = ["days ahead", "window", "same as last time", "ratio"]
    print_table(f"{path.stem}: RMSE of Close", header, rows)


def measure_refit(directory: Path) -> None:
    """Train on the first 80% of each series, and evaluate on the rest."""
    results = []
    for name, row_slice, spec in SERIES:
        table = read_table(directory / name, name)
        frame = table.frame[row_slice]
        train_count = frame.height * 4 // 5
        past, future = (
            replace(table, frame=frame[:train_count]),
            replace(table, frame=frame[train_count:]),
        )
        errors, calibration = [], []
        for refit in (False, True):
            trained = train_on_table(past, TrainSpec(**spec, refit=refit))
            rows = bind_table(trained.model.schema, future, targets=True)
            metrics = evaluate_batch(trained.model, rows)
            errors.append(metrics.get("brier") or metrics["rmse"])
            if "brier" in metrics:
                calibration.append(metrics["calibration_error"])
            else:
                model = trained.model
                summary = Summary.fit(
                    model, trained.train, trained.held_out, trained.held_out_outputs
                )
                lower, upper = summary.compute_bounds(rows, model.compute_outputs(rows), 0.9)
                targets = invert_differencing(model.schema, rows, rows.targets)
                calibration.append(np.mean((lower <= targets) & (targets <= upper)))
        results.append([name, spec["target"], *errors, *calibration])
    header = ["Brier or RMSE", "refitted", "Calibration error or 90% coverage", "refitted"]
    print_table("Later rows", ["data", "target", *header], results)


if __name__ == "__main__":
    directory = create_parser(__doc__).parse_args().data
    measure_engine(directory / "engine_bosch_dynamic.csv")
    measure_stock(directory / "stock_sp500.csv")
    measure_refit(directory)
