"""The perceptron and competitive learning beside scikit-learn's Perceptron and MiniBatchKMeans.

Both sides run the same number of epochs on one thread. "Fit" is the time from raw values to a
model, with scaling. "Epoch" is what one more epoch adds. With --data, public tables join the
generated ones.
"""

import time
import warnings
from functools import partial

import numpy as np
import polars as pl
from sklearn.cluster import MiniBatchKMeans
from sklearn.linear_model import Perceptron
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.common import create_parser, print_table
from neurode.data.io import infer_table_from_frame, read_table
from neurode.training.plan import make_plan
from neurode.training.spec import TrainSpec

GOAL = 2
EPOCHS = 20
# File, target, clusters.
PUBLIC = [
    ("sonar.csv", "label", 4),
    ("letter_recognition.csv", "letter", 26),
    ("mnist_5k.csv.gz", "digit", 50),
]
# Rows, columns, classes, clusters.
GENERATED = [(500, 10, 2, 4), (10_000, 14, 2, 8), (200_000, 30, 2, 16)]


def generate_tables(directory):
    """Yield each table's name, the table with 20% of rows marked as test, and its cluster count."""
    rng = np.random.default_rng(0)
    frames = []
    for rows, columns, classes, clusters in GENERATED:
        centres = rng.normal(size=(clusters, columns))
        features = centres[rng.integers(clusters, size=rows)] + rng.normal(size=(rows, columns))
        logits = features @ rng.normal(size=(columns, classes)) + rng.normal(size=(rows, classes))
        frame = pl.from_numpy(features, orient="row").with_columns(label=logits.argmax(axis=1))
        frames.append(("generated", frame, clusters))
    for name, target, clusters in PUBLIC if directory else []:
        frame = read_table(directory / name, name).frame
        numbers = frame.drop(target).select(pl.selectors.numeric())
        frames.append((name, numbers.with_columns(label=frame[target]), clusters))
    for name, frame, clusters in frames:
        is_test = rng.random(frame.height) < 0.2
        frame = frame.with_columns(is_test=1 * is_test)
        yield (
            f"{name}, {(~is_test).sum():,} x {frame.width - 2}",
            infer_table_from_frame(frame),
            clusters,
        )


def measure_best_times(fit):
    """Return the model and the minimum of each timing over several runs."""
    runs = []
    while len(runs) < 2 or (sum(run[1] for run in runs) < 0.3 and len(runs) < 30):
        runs.append(fit())
    return runs[0][0], *np.min([run[1:] for run in runs], axis=0).tolist()


def fit_neurode(plan):
    """The model, and the CPU seconds of the whole fit and of an epoch."""
    start = time.process_time()
    trainer = plan.algorithm.create_trainer(plan.data, plan.params)
    ready = time.process_time()
    while not trainer.is_finished:
        last = trainer.run_epoch()
    epoch = (time.process_time() - ready) / last.epoch
    return trainer.get_result().model, time.process_time() - start, epoch


def fit_peer(peer, rows, epochs):
    features = rows.features.astype(np.float32)
    labels = None if rows.targets is None else rows.targets[:, 0]
    start = time.process_time()
    model = make_pipeline(StandardScaler(), peer(max_iter=epochs)).fit(features, labels)
    return model, time.process_time() - start


def build_plan(table, **request):
    split = {"column": "is_test", "test": 1}
    features = [name for name in table.frame.columns if name not in ("label", "is_test")]
    return make_plan(table, TrainSpec(split=split, validation=0, features=features, **request))


def compare_speed(plan, peer):
    """Return both models, and their timings and speed ratios."""
    model, fit_seconds, epoch_seconds = measure_best_times(partial(fit_neurode, plan))
    peer_model, peer_fit_seconds = measure_best_times(
        partial(fit_peer, peer, plan.data.train, EPOCHS)
    )
    _, peer_setup_seconds = measure_best_times(partial(fit_peer, peer, plan.data.train, 1))
    # On a small table, many epochs are needed to outweigh the peer's setup time.
    long_epoch_count = max(EPOCHS, 200_000 // len(plan.data.train))
    peer_long_seconds = peer_fit_seconds
    if long_epoch_count > EPOCHS:
        _, peer_long_seconds = measure_best_times(
            partial(fit_peer, peer, plan.data.train, long_epoch_count)
        )
    peer_epoch_seconds = (peer_long_seconds - peer_setup_seconds) / (long_epoch_count - 1)
    ratios = [peer_epoch_seconds / epoch_seconds, GOAL, peer_fit_seconds / fit_seconds]
    return (model, peer_model), [1000 * epoch_seconds, 1000 * peer_epoch_seconds, *ratios]


def compare_perceptrons(table):
    plan = build_plan(table, algorithm="perceptron", target="label", params={"epochs": EPOCHS})
    (model, peer), speeds = compare_speed(plan, partial(Perceptron, tol=None))
    labels = plan.test.targets[:, 0]
    accuracy = float(np.mean(model.compute_outputs(plan.test).argmax(axis=1) == labels))
    return [*speeds, accuracy, peer.score(plan.test.features, labels)]


def compare_clusterings(table, units):
    plan = build_plan(table, algorithm="competitive", params={"units": units, "epochs": EPOCHS})
    kmeans = partial(MiniBatchKMeans, units, max_no_improvement=None, random_state=0)
    (model, peer), speeds = compare_speed(plan, kmeans)
    rows = plan.data.train
    distance = model.evaluate(rows)["mean_squared_distance"]
    return [*speeds, distance, -peer.score(rows.features.astype(np.float32)) / len(rows)]


def main():
    tables = list(generate_tables(create_parser(__doc__).parse_args().data))
    speeds = ["Epoch, ms", "Peer's", "Epoch ratio", "Goal", "Fit ratio"]
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        print_table(
            "perceptron against Perceptron",
            ["Table", *speeds, "Test accuracy", "Peer's"],
            [[name, *compare_perceptrons(table)] for name, table, _ in tables],
        )
        print_table(
            "competitive against MiniBatchKMeans",
            ["Table", "Units", *speeds, "Mean squared distance", "Peer's"],
            [[name, units, *compare_clusterings(table, units)] for name, table, units in tables],
        )


if __name__ == "__main__":
    main()
