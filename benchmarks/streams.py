"""Online learning in one process: test-then-train accuracy on streams that drift."""

import numpy as np
import pandas as pd

from benchmarks.accuracy_tables import to_table
from benchmarks.common import create_parser, print_table
from benchmarks.online_safety import start_learning
from neurode.data.binding import bind_table
from neurode.learning.state import Update

FIRST_ROWS = 1000
BATCH_SIZES = [20, 1000, 100_000]
STREAMS = [("stream_elec2.csv.gz", "class", 0.89), ("stream_weather.csv", "target", 0.80)]
MODELS = {"default recipe": {}, "64 units": {"hidden": [64]}}


def evaluate_neurode(stream: pd.DataFrame, target: str, params: dict, batch_size: int) -> float:
    """The accuracy after the first rows, which are sent in requests of `batch_size`."""
    state = start_learning(stream[:FIRST_ROWS], target=target, params=params)
    rows = bind_table(state.model.schema, to_table(stream[FIRST_ROWS:]), targets=True)
    labels = []
    for batch in np.split(np.arange(len(rows)), range(batch_size, len(rows), batch_size)):
        result = state.apply(Update(rows.take(batch)))
        state = result.state
        labels += result.outputs.argmax(axis=1).tolist()
    return float(np.mean(labels == rows.targets[:, 0]))


def evaluate_river_forest(stream: pd.DataFrame, target: str) -> float:
    from river.forest import ARFClassifier

    forest, is_correct = ARFClassifier(seed=0), []
    rows, labels = stream.drop(columns=target).to_dict("records"), stream[target].tolist()
    for row, label in zip(rows, labels, strict=True):
        is_correct.append(forest.predict_one(row) == label)
        forest.learn_one(row, label)
    return float(np.mean(is_correct[FIRST_ROWS:]))


def main() -> None:
    directory = create_parser(__doc__).parse_args().data
    results = []
    for file, target, goal in STREAMS:
        stream = pd.read_csv(directory / file)
        for name, params in MODELS.items():
            accuracies = [evaluate_neurode(stream, target, params, size) for size in BATCH_SIZES]
            results.append([file, name, goal, *accuracies])
        river = [evaluate_river_forest(stream, target)] + [""] * (len(BATCH_SIZES) - 1)
        results.append([file, "River's adaptive random forest", "", *river])
    sizes = [f"{size:,} rows a request" for size in BATCH_SIZES]
    print_table("Test-then-train accuracy", ["Stream", "Learner", "Goal", *sizes], results)


if __name__ == "__main__":
    main()
