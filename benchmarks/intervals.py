"""The coverage of 90% prediction intervals in each fifth of the predictions, their width against a
constant width, their coverage outside the training range, and their cost."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.accuracy_tables import DEVELOPMENT_CASES, fit_model, load_case, to_table
from benchmarks.common import create_parser, measure_cpu_seconds, print_table
from neurode.algorithms.base import Model
from neurode.analysis.summary import Summary
from neurode.data.batch import Batch
from neurode.data.binding import bind_frame

LEVEL = 0.9
TEST_ROWS = 5000
TUNING_TABLES = ("turbine_co", "diamonds", "concrete")
HELD_OUT_TABLES = ("turbine_nox", "engine_nox", "house_prices", "sacramento")


@dataclass(frozen=True)
class Problem:
    name: str
    train: pd.DataFrame
    test: pd.DataFrame
    target: str
    is_held_out: bool = False
    """Whether it played no part in tuning the method."""
    noise_input: str | None = None
    """The fifths are of this input, instead of the prediction."""


def generate_problems() -> Iterator[Problem]:
    rng = np.random.default_rng(0)

    def create_problem(name, train_rows, frame, **fields):
        return Problem(name, frame[:train_rows], frame[train_rows:][:TEST_ROWS], "y", **fields)

    a, b, c = rng.uniform(0, 1, (3, 2000 + TEST_ROWS))
    noise, inputs = rng.normal(size=len(a)), pd.DataFrame({"a": a, "b": b, "c": c})
    emissions = 10 * np.exp(3 * a + 1.2 * b) * (1 + 0.08 * noise)
    yield create_problem("Noise in proportion to the level", 400, inputs.assign(y=emissions))
    by_input = inputs.assign(y=np.sin(4 * a) + b + (0.03 + 0.5 * c**2) * noise)
    yield create_problem("Noise set by an input", 1000, by_input, noise_input="c")
    is_default = rng.random(len(a)) < 1 / (1 + np.exp(4 - 4 * a))
    losses = inputs.assign(y=is_default * 1e5 * (0.2 + b) * np.exp(noise / 3))
    yield create_problem("Zero-inflated losses", 1600, losses)
    yield create_problem("Constant noise", 400, inputs.assign(y=3 * a - b + 0.3 * noise))
    skewed = inputs.assign(y=4 * a * b + (0.1 + b) * rng.exponential(size=len(a)))
    yield create_problem("Skewed noise", 1000, skewed, is_held_out=True)


def load_problems(directory: Path) -> Iterator[Problem]:
    cases = {case.name: case for case in DEVELOPMENT_CASES}
    cases["turbine_nox"] = replace(cases["turbine_co"], target="NOX", drop=("CO",))
    for name in TUNING_TABLES + HELD_OUT_TABLES:
        case = cases[name]
        frame = load_case(case, directory)
        if len(frame) > 2000 + TEST_ROWS:
            frame = frame.sample(2000 + TEST_ROWS, random_state=0)
        frame = frame.sample(frac=1, random_state=0)
        count = min(len(frame) // 2, 2000)
        yield Problem(name, frame[:count], frame[count:], case.target, name in HELD_OUT_TABLES)


def fit_problem(problem: Problem) -> tuple[Model, Summary, Batch]:
    trained = fit_model(problem.train, target=problem.target, task="regression")
    summary = Summary.fit(trained.model, trained.train, trained.held_out, trained.held_out_outputs)
    rows = bind_frame(trained.model.schema, to_table(problem.test).frame, targets=True)
    return trained.model, summary, rows


def use_constant_width(summary: Summary) -> Summary:
    calibration = replace(summary.calibration, distributions=[], extrapolation=None)
    return replace(summary, calibration=calibration)


def measure_coverage(problem: Problem, model: Model, summary: Summary, rows: Batch) -> list[float]:
    """Return the coverage, its minimum and maximum over the fifths, and the mean width."""
    outputs = model.compute_outputs(rows)
    lower, upper = summary.compute_bounds(rows, outputs, LEVEL)
    is_covered = ((lower <= rows.targets) & (rows.targets <= upper))[:, 0]
    keys = outputs[:, 0] if problem.noise_input is None else problem.test[problem.noise_input]
    fifths = [each.mean() for each in np.array_split(is_covered[np.argsort(keys)], 5)]
    return [is_covered.mean(), min(fifths), max(fifths), (upper - lower).mean()]


def split_by_range(problem: Problem, summary: Summary) -> Problem:
    """Train on the lower 80% of the most important numeric input, and test on the rest."""
    name = next(n for n in summary.metrics["importance"] if problem.train[n].nunique() > 20)
    limit = problem.train[name].quantile(0.8)
    train, test = (
        problem.train[problem.train[name] <= limit],
        problem.test[problem.test[name] > limit],
    )
    return replace(problem, train=train, test=test)


def main() -> None:
    options = create_parser(__doc__).parse_args()
    inside, outside = [], []
    for problem in [*generate_problems(), *load_problems(options.data)]:
        model, summary, rows = fit_problem(problem)
        summaries = summary, use_constant_width(summary)
        new, old = (measure_coverage(problem, model, each, rows) for each in summaries)
        inside.append([problem.name, problem.is_held_out, *new[:3], *old[1:3], new[3] / old[3]])
        if problem.name == "turbine_co":
            costs = [
                [count, *(measure_cost(model, each, rows, count) for each in summaries)]
                for count in (1, 1000)
            ]
        shifted = split_by_range(problem, summary)
        model, summary, rows = fit_problem(shifted)
        summaries = summary, use_constant_width(summary)
        new, old = (measure_coverage(shifted, model, each, rows) for each in summaries)
        outside.append([problem.name, problem.is_held_out, new[0], old[0], new[3] / old[3]])
    header = ["Coverage", "Lowest fifth", "Highest fifth", "Constant: lowest", "Constant: highest"]
    print_table("Goal: 0.80 to 0.98", ["Table", "Held out", *header, "Width ratio"], inside)
    header = ["Table", "Held out", "Coverage", "Constant: coverage", "Width ratio"]
    print_table("Beyond the range of an input", header, outside)
    print_table("Predicting with intervals", ["Rows", "Microseconds", "Constant"], costs)


def measure_cost(model: Model, summary: Summary, rows: Batch, row_count: int) -> float:
    def predict_intervals(batch: Batch) -> None:
        outputs = model.compute_outputs(batch)
        model.format_predictions(outputs)
        summary.compute_intervals(batch, outputs, LEVEL)

    predict = partial(predict_intervals, rows.take(np.arange(row_count)))
    return 1e6 * measure_cpu_seconds(predict, calls=1 + 1000 // row_count, rounds=5)


if __name__ == "__main__":
    main()
