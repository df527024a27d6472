"""The default recipe on tasks with a published result or a fixed goal."""

import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from benchmarks.accuracy_tables import fit_model, split_frame
from benchmarks.common import create_parser, print_table
from neurode.data.io import infer_table_from_frame
from neurode.training.run import train_on_table
from neurode.training.spec import TrainSpec

ResultRow = tuple[str, float, str]


def measure_sonar(directory: Path) -> Iterator[ResultRow]:
    frame = pd.read_csv(directory / "sonar.csv")
    train_frame, test = (
        frame[frame.split == part].drop(columns="split") for part in ("train", "test")
    )
    runs = [
        fit_model(train_frame, test, target="label", validation=0, seed=seed) for seed in range(5)
    ]
    accuracy = float(np.mean([run.metrics["accuracy"] for run in runs]))
    yield "sonar, original split, no validation, five seeds: accuracy", accuracy, "at least 0.904"


def measure_characters(directory: Path) -> Iterator[ResultRow]:
    tables = [("letter_recognition", "letter", 16_000), ("digits_8x8", "digit", 3823)]
    for name, target, rows in tables:
        frame = pd.read_csv(directory / f"{name}.csv")
        accuracy = fit_model(frame[:rows], frame[rows:], target=target).metrics["accuracy"]
        yield f"{name}, standard split: accuracy", accuracy, "at least 0.97"


def measure_engine(directory: Path) -> Iterator[ResultRow]:
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    frame = pd.read_csv(directory / "engine_bosch_1.csv")
    train_frame, test = frame[frame.index % 4 != 3], frame[frame.index % 4 == 3]
    settings, targets = list(frame)[:4], list(frame)[4:]
    scores = fit_model(train_frame, test, target=targets).metrics["targets"]
    kernel = kernels.ConstantKernel() * kernels.Matern([1] * 4, nu=2.5) + kernels.WhiteKernel(0.1)
    process, ratios = GaussianProcessRegressor(kernel, normalize_y=True), []
    for target in targets:
        with warnings.catch_warnings(action="ignore"):
            values = process.fit(train_frame[settings], train_frame[target]).predict(test[settings])
        ratios.append(scores[target]["rmse"] / np.sqrt(np.mean((values - test[target]) ** 2)))
    ratio = float(np.exp(np.mean(np.log(ratios))))
    yield "engine_bosch_1: RMSE over a Gaussian process's, geometric mean", ratio, "at most 1"


def measure_mortgages(directory: Path) -> Iterator[ResultRow]:
    train_frame, test = split_frame(pd.read_csv(directory / "mortgage_hmeq.csv"))
    monotone = dict.fromkeys(["DEBTINC", "DELINQ", "DEROG"], "increasing")
    unconstrained, constrained = (
        fit_model(train_frame, test, target="BAD", monotone=constraints).metrics
        for constraints in ({}, monotone)
    )
    yield "mortgage_hmeq: AUC", unconstrained["auc"], "at least 0.92"
    yield "mortgage_hmeq: calibration error", unconstrained["calibration_error"], "at most 0.03"
    yield (
        "mortgage_hmeq: AUC lost to three monotone inputs",
        unconstrained["auc"] - constrained["auc"],
        "at most 0.01",
    )


def measure_steering(directory: Path) -> Iterator[ResultRow]:
    frame = pd.read_csv(directory / "steering_30x32.csv.gz").drop(columns="frame")
    is_test = frame.index % 500 >= 400
    metrics = fit_model(frame[~is_test], frame[is_test], target="steering").metrics
    ratio = metrics["rmse"] / metrics["baseline"]["rmse"]
    yield "steering, frames 400-499 and 900-999 held out: RMSE over the mean's", ratio, "under 1"


def measure_million_rows(directory: Path) -> Iterator[ResultRow]:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1_000_000, 30))
    logits = (
        2 * np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + (x[:, 3] > 1) + x[:, 4:20].sum(axis=1) / 4
    )
    probabilities = 1 / (1 + np.exp(-logits))
    table = infer_table_from_frame(
        pl.DataFrame(x).with_columns(y=1 * (rng.random(len(x)) < probabilities))
    )
    start = time.process_time()
    brier = train_on_table(table, TrainSpec(target="y")).metrics["brier"]
    yield "1,000,000 x 30: CPU seconds", time.process_time() - start, "under 180"
    bayes_brier = np.mean(2 * probabilities * (1 - probabilities))
    yield (
        "1,000,000 x 30: Brier score, out of fold",
        brier,
        f"the best possible is {bayes_brier:.4f}",
    )


def main() -> None:
    tasks = {
        "sonar": measure_sonar,
        "characters": measure_characters,
        "engine": measure_engine,
        "mortgages": measure_mortgages,
        "steering": measure_steering,
        "million": measure_million_rows,
    }
    parser = create_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=tasks, default=tasks)
    options = parser.parse_args()
    results = (result_row for name in options.only for result_row in tasks[name](options.data))
    print_table("The default recipe", ["Task", "Result", "Goal"], results)


if __name__ == "__main__":
    main()
