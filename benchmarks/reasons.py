"""Contributions and first reasons, against Shapley values over the training rows themselves."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.accuracy_tables import (
    DEVELOPMENT_CASES,
    TEST_CASES,
    Case,
    fit_model,
    load_case,
    to_table,
)
from benchmarks.common import create_parser, print_table
from neurode.algorithms.base import Learner, Model
from neurode.analysis.background import MAX_NARROW_FEATURES, equal_or_nan
from neurode.analysis.explain import Explainer
from neurode.analysis.summary import Summary
from neurode.arrays import F64
from neurode.data.batch import Batch
from neurode.data.binding import bind_table

CASES = {case.name: case for case in DEVELOPMENT_CASES + TEST_CASES}
TUNED_TABLES = ("mortgage_hmeq", "credit", "pen_digits", "churn", "spectra", "cells")
HELD_OUT_TABLES = ("concrete", "mortgage_hmda", "baseball", "attrition", "sonar", "house_prices")
HEADER = (
    "Table",
    "Columns",
    "Error, %",
    "Goal",
    "Reference's noise, %",
    "Same first reason",
    "Evaluations a row",
    "ms a row",
    "Summary, s",
)
_MAX_TABLE_ROWS = 6000
_PATH_BATCH_VALUES = 2_000_000


@dataclass(frozen=True)
class Reference:
    values: F64
    """[rows, features]"""
    errors: F64
    """[rows, features]: the standard errors."""


class CountingModel:
    """Counts the rows that `model` evaluates."""

    def __init__(self, model: Model) -> None:
        self._model, self.row_count = model, 0

    def compute_outputs(self, rows: Batch) -> F64:
        self.row_count += len(rows)
        return self._model.compute_outputs(rows)

    def __getattr__(self, name: str) -> object:
        return getattr(self._model, name)


def sample_marginals(
    model: Model, row: F64, starts: F64, output: int, rng: np.random.Generator
) -> F64:
    """Return [starts, features]: the marginal contributions from each of `starts` to `row`,
    averaged over a random order and its reverse."""
    count = len(row)
    steps = rng.random(starts.shape).argsort(axis=1)
    steps, starts = np.vstack([steps, count - 1 - steps]), np.tile(starts, (2, 1))
    mixed = np.where(steps[:, None] < np.arange(count + 1)[:, None], row, starts[:, None])
    is_new = np.ones(mixed.shape[:2], bool)
    is_new[:, 1:] = np.take_along_axis(~equal_or_nan(starts, row), steps.argsort(axis=1), axis=1)
    outputs = model.compute_outputs(Batch(mixed[is_new]))[is_new.cumsum() - 1, output]
    marginals = np.take_along_axis(np.diff(outputs.reshape(is_new.shape)), steps, axis=1)
    return marginals.reshape(2, -1, count).mean(axis=0)


def estimate_reference(model: Model, rows: F64, training: F64, pair_count: int) -> Reference:
    """Follow about `pair_count` pairs of permutations, equally many from every training row.

    The only noise is then that of the permutations. It is estimated from repeats: of every
    training row, or of 200 if each is used once.
    """
    rng, values, errors = np.random.default_rng(0), [], []
    repeats = max(round(pair_count / len(training)), 1)
    repeated = rng.permutation(len(training))[: len(training) if repeats > 1 else 200]
    starts = np.vstack(
        [np.tile(training, (repeats, 1)), training[repeated[: 200 * (repeats == 1)]]]
    )
    batches = np.array_split(starts, starts.size * rows.shape[1] // _PATH_BATCH_VALUES + 1)
    outputs = model.compute_labels(Batch(rows), model.compute_outputs(Batch(rows)))
    if model.schema.positive is not None:
        outputs[:] = model.schema.positive_index
    for row, output in zip(rows, outputs, strict=True):
        marginals = np.vstack([sample_marginals(model, row, x, output, rng) for x in batches])
        values.append(marginals[: repeats * len(training)].mean(axis=0))
        if repeats > 1:
            variances = marginals.reshape(repeats, len(training), -1).var(axis=0, ddof=1)
        else:
            variances = np.square(marginals[len(training) :] - marginals[repeated]) / 2
        errors.append(np.sqrt(variances.mean(axis=0) / (repeats * len(training))))
    return Reference(np.array(values), np.array(errors))


def compare_first_reasons(actual: F64, reference: Reference) -> str:
    """Count the rows whose largest contribution is positive, and leads by two standard errors."""
    leaders = np.argsort(-reference.values, axis=1)[:, :2]
    first, second = np.take_along_axis(reference.values, leaders, axis=1).T
    noise = np.hypot(*np.take_along_axis(reference.errors, leaders, axis=1).T)
    is_clear = (first > 0) & (first - second > 2 * noise)
    return f"{(actual.argmax(axis=1) == leaders[:, 0])[is_clear].sum()} of {is_clear.sum()}"


def measure_explanations(
    model: Model, summary: Summary, rows: F64, reference: Reference
) -> list[object]:
    counter = CountingModel(model)
    explainer = Explainer(counter, summary)
    explainer.explain(Batch(rows[:1]))
    counter.row_count, start = 0, time.process_time()
    explanations = explainer.explain(Batch(rows))
    seconds = time.process_time() - start
    actual = np.array([list(item["contributions"].values()) for item in explanations])
    total = np.abs(reference.values).sum()
    return [
        rows.shape[1],
        round(100 * np.abs(actual - reference.values).sum() / total, 1),
        5 if rows.shape[1] <= MAX_NARROW_FEATURES else 10,
        round(100 * np.sqrt(2 / np.pi) * reference.errors.sum() / total, 1),
        compare_first_reasons(actual, reference),
        counter.row_count // len(rows),
        round(1e3 * seconds / len(rows), 1),
    ]


def learn_shifted_labels(model: Learner, rows: Batch) -> Learner:
    """Return a copy that has learned `rows`, with the top quarter of the first column made
    positive: a relation that the version has never seen."""
    is_high = rows.features[:, :1] > np.nanquantile(rows.features[:, 0], 0.75)
    learner = model.copy()
    learner.learn(
        replace(rows, targets=np.where(is_high, model.schema.positive_index, rows.targets))
    )
    return learner


def measure_case(case: Case, directory: Path, row_count: int) -> list[list[object]]:
    """Train on three quarters of the table, and explain `row_count` of the other rows."""
    frame = load_case(case, directory)
    if len(frame) > _MAX_TABLE_ROWS:
        frame = frame.sample(_MAX_TABLE_ROWS, random_state=0)
    is_test = np.arange(len(frame)) % 4 == 3
    trained = fit_model(frame[~is_test], target=case.target)
    start = time.process_time()
    summary = Summary.fit(trained.model, trained.train, trained.held_out, trained.held_out_outputs)
    seconds = round(time.process_time() - start, 1)
    test = bind_table(trained.model.schema, to_table(frame[is_test]), targets=True)
    test = test.take(np.random.default_rng(0).permutation(len(test)))
    models = {case.name: trained.model}
    if case.name == "mortgage_hmeq":
        models[f"{case.name}, after online learning"] = learn_shifted_labels(trained.model, test)
    rows, results = test.features[:row_count], []
    pair_count = 4000 if rows.shape[1] <= MAX_NARROW_FEATURES else 600
    for name, model in models.items():
        reference = estimate_reference(model, rows, trained.train.features, pair_count)
        results.append([name, *measure_explanations(model, summary, rows, reference), seconds])
    return results


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, default=12, help="the rows to explain in each table")
    parser.add_argument("--only", nargs="+", help="the names of the tables to measure")
    options = parser.parse_args()
    for title, names in [("Tuned on", TUNED_TABLES), ("Never tuned on", HELD_OUT_TABLES)]:
        selected = [CASES[name] for name in names if not options.only or name in options.only]
        results = (
            row for case in selected for row in measure_case(case, options.data, options.rows)
        )
        print_table(title, HEADER, results)


if __name__ == "__main__":
    main()
