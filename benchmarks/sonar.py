"""Gorman and Sejnowski's sonar experiment (1988), rerun through the API on the original split.

As there: logistic units, unscaled inputs, starting weights within 0.3 of zero, 300 epochs at a rate
of 2 with no momentum, and ten runs. Here one output unit stands for their two, and small errors are
not rounded to zero.
"""

from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.common import create_parser, print_table
from tests.support.server import Server

SEEDS = range(10)
BANDS = 60
# Hidden units: training accuracy, test accuracy and its standard deviation, in per cent.
PUBLISHED = {
    0: (79.3, 73.1, 4.8),
    2: (96.2, 85.7, 6.3),
    3: (98.1, 87.6, 3.0),
    6: (99.4, 89.3, 2.4),
    12: (99.8, 90.4, 1.8),
    24: (100.0, 89.2, 1.4),
}


def build_request(hidden, seed):
    rng = np.random.default_rng(seed)
    layers = [
        {
            "weights": rng.uniform(-0.3, 0.3, (units, inputs)).tolist(),
            "biases": rng.uniform(-0.3, 0.3, units).tolist(),
        }
        for inputs, units in pairwise([BANDS, hidden, 1] if hidden else [BANDS, 1])
    ]
    params = {
        "initial_weights": layers,
        "activation": "logistic",
        "output_activation": "logistic",
        "loss": "squared_error",
        "optimizer": "sgd",
        "learning_rate": 2.0,
        "batch_size": 1,
        "epochs": 300,
        "scaling": "none",
    }
    split = {"column": "split", "test": "test"}
    return {"target": "label", "split": split, "validation": 0, "seed": seed, "params": params}


def measure_accuracies(api, dataset, hidden, seed):
    """Return the training and test accuracy, in per cent."""
    job = api.run_job(model=f"sonar-{hidden}", dataset=dataset, **build_request(hidden, seed))
    if job["status"] != "succeeded":
        raise RuntimeError(f"The job did not succeed: {job}")
    return 100 * job["metrics"]["training"]["accuracy"], 100 * job["metrics"]["accuracy"]


def main():
    parser = create_parser(__doc__)
    directory = parser.parse_args().data or parser.error("--data must hold sonar.csv")
    results = []
    with TemporaryDirectory() as temporary_directory, Server(Path(temporary_directory)) as server:
        api = server.api
        dataset = api.upload(directory / "sonar.csv")
        for hidden, (published_training, published_test, published_deviation) in PUBLISHED.items():
            training, test = np.transpose(
                [measure_accuracies(api, dataset, hidden, s) for s in SEEDS]
            )
            measured = f"{test.mean():.1f} ± {test.std(ddof=1):.1f}"
            published = f"{published_test} ± {published_deviation}"
            results.append(
                [hidden, f"{training.mean():.1f}", f"{published_training}", measured, published]
            )
    header = ["Hidden units", "Training, %", "Paper's", "Test, %", "Paper's"]
    print_table("Sonar, mean of ten seeds", header, results)


if __name__ == "__main__":
    main()
