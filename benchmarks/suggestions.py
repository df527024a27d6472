"""The rows that suggested points need for a given error, against random points."""

import numpy as np

from benchmarks.common import create_parser, print_table
from benchmarks.engines import EVALUATION_ENGINE, RANGES, sample_inputs, train_default_model
from neurode.algorithms.base import Model
from neurode.analysis.columns import compute_outputs
from neurode.analysis.suggest import SuggestRequest, suggest_points

SEED_COUNT = 5
BATCH_ROWS, ROUNDS = 50, 3
RANDOM_ROW_COUNTS = [100, 200, 400, 800]
TEST_INPUTS = sample_inputs(4000, np.random.default_rng(1000))


def compute_error(model: Model) -> float:
    """The RMSE against the true responses, in their standard deviations, averaged over them."""
    truth = EVALUATION_ENGINE.compute_truth(TEST_INPUTS)
    squares = (compute_outputs(model, TEST_INPUTS) - truth) ** 2
    return float((np.sqrt(squares.mean(axis=0)) / truth.std(axis=0)).mean())


def measure_errors(seed: int) -> list[float]:
    """Return the error after each round, then for each count of random rows. Both series start
    with the same random batch."""
    rng = np.random.default_rng(seed)
    random_rows = EVALUATION_ENGINE.measure_rows(sample_inputs(RANDOM_ROW_COUNTS[-1], rng), rng)
    rows, errors = random_rows[:BATCH_ROWS], []
    model, summary = train_default_model(rows)
    for _ in range(ROUNDS):
        result = suggest_points(model, summary, SuggestRequest(count=BATCH_ROWS, bounds=RANGES))
        inputs = result.to_frame().select(*RANGES).to_numpy()
        rows = np.vstack([rows, EVALUATION_ENGINE.measure_rows(inputs, rng)])
        model, summary = train_default_model(rows)
        errors.append(compute_error(model))
    models = (train_default_model(random_rows[:count])[0] for count in RANDOM_ROW_COUNTS)
    return [*errors, *map(compute_error, models)]


def main() -> None:
    create_parser(__doc__).parse_args()
    errors = np.array([measure_errors(seed) for seed in range(SEED_COUNT)])
    counts = [*(BATCH_ROWS * (i + 2) for i in range(ROUNDS)), *RANDOM_ROW_COUNTS]
    means, standard_errors = errors.mean(axis=0), errors.std(axis=0, ddof=1) / SEED_COUNT**0.5
    # The learning curve of random rows is interpolated on logarithmic axes.
    curve = -np.log(means[ROUNDS:]), np.log(RANDOM_ROW_COUNTS)
    equivalents = np.exp(np.interp(-np.log(means), *curve, left=np.nan, right=np.nan))
    kinds = ["Suggested"] * ROUNDS + ["Random"] * len(RANDOM_ROW_COUNTS)
    print_table(
        f"Mean error over {SEED_COUNT} seeds",
        ("Points", "Rows", "Error", "Standard error", "Random rows for that error"),
        zip(kinds, counts, means, standard_errors, equivalents, strict=True),
    )


if __name__ == "__main__":
    main()
