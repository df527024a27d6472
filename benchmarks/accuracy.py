"""The default recipe's error and time beside its peers, on full-size tables and one thread."""

import json
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.accuracy_peers import PEERS
from benchmarks.accuracy_tables import (
    DEVELOPMENT_CASES,
    TEST_CASES,
    Case,
    compute_error,
    fit_model,
    load_case,
    split_frame,
    to_table,
)
from benchmarks.common import create_parser, print_table
from neurode.data.binding import bind_table

Evaluator = Callable[[Case, pd.DataFrame, pd.DataFrame], float]

_TABLE_SETS = {"test": TEST_CASES, "development": DEVELOPMENT_CASES}
_TIE_RATIO = 1.02


def evaluate_neurode(case: Case, train_frame: pd.DataFrame, test: pd.DataFrame) -> float:
    task = "classification" if case.is_classification else "regression"
    model = fit_model(train_frame, target=case.target, task=task).model
    outputs = model.compute_outputs(bind_table(model.schema, to_table(test), targets=False))
    return compute_error(outputs, test[case.target], model.schema.classes)


def measure_case(evaluator: Evaluator, case: Case, frame: pd.DataFrame) -> list[float]:
    """The error, and the CPU seconds of this process and its children."""
    start = sum(os.times()[:4])
    return [evaluator(case, *split_frame(frame)), sum(os.times()[:4]) - start]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--tables", choices=_TABLE_SETS, default="test")
    parser.add_argument("--cache", type=Path, help="a JSON file that keeps the peers' results")
    options = parser.parse_args()
    cache_path, cases = options.cache, _TABLE_SETS[options.tables]
    cache = json.loads(cache_path.read_text()) if cache_path and cache_path.exists() else {}
    # Compile the kernels before timing.
    measure_case(evaluate_neurode, cases[0], load_case(cases[0], options.data).head(200))
    results = []
    for case in cases:
        frame = load_case(case, options.data)
        for name, peer in PEERS.items():
            if f"{case.name}/{name}" not in cache:
                cache[f"{case.name}/{name}"] = measure_case(peer, case, frame)
                if cache_path:
                    cache_path.write_text(json.dumps(cache))
        peer_results = [cache[f"{case.name}/{name}"] for name in PEERS]
        results.append([measure_case(evaluate_neurode, case, frame), *peer_results])
    errors, seconds = np.moveaxis(np.array(results), 2, 0)
    ratios = errors[:, :1] / errors[:, 1:]
    print_table(
        "Brier score or RMSE (CPU seconds)",
        ["Table", "Neurode", *PEERS, f"Over the best peer (goal {_TIE_RATIO})"],
        [
            [case.name, *(f"{error:.5g} ({cpu:.1f})" for error, cpu in row), float(ratio)]
            for case, row, ratio in zip(cases, results, ratios.max(axis=1), strict=True)
        ],
    )
    print_table(
        "Neurode's error over each peer's",
        ["Peer", "Geometric mean (goal 0.9)", "Median", "Worst", "Tables won", "Time"],
        [
            [
                name,
                float(np.exp(np.log(ratio).mean())),
                float(np.median(ratio)),
                float(ratio.max()),
                f"{np.sum(ratio <= 1)} of {len(cases)}",
                float(seconds[:, 0].sum() / peer_seconds.sum()),
            ]
            for name, ratio, peer_seconds in zip(PEERS, ratios.T, seconds.T[1:], strict=True)
        ],
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
