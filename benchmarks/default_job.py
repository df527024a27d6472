"""The whole default job over HTTP, on one core and on two, beside default CatBoost on one."""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.accuracy_peers import evaluate_catboost
from benchmarks.accuracy_tables import TEST_CASES, Case, load_case, split_frame
from benchmarks.common import create_parser, print_table
from tests.support.server import Server

_MIN_ROWS, _MAX_ROWS = 7500, 17_000


def time_job(cores: list[int], case: Case, frame: pd.DataFrame) -> tuple[float, bytes]:
    """Return the seconds from submission to the published version, and its weights."""
    prefix = ["taskset", "--cpu-list", ",".join(map(str, cores))]
    task = "classification" if case.is_classification else "regression"
    request = {"target": case.target, "task": task}
    with TemporaryDirectory() as directory, Server(Path(directory), prefix=prefix) as server:
        api = server.api
        api.train("warm", frame.head(1000).to_csv(index=False), **request, params={"epochs": 1})
        dataset_id, start = api.upload(frame.to_csv(index=False)), time.perf_counter()
        job = api.run_job(model="m", dataset=dataset_id, **request)
        seconds = time.perf_counter() - start
        assert job["status"] == "succeeded", job
        return seconds, api.get("/v1/models/m/versions/1/weights").raise_for_status().content


def main() -> None:
    data_directory, cores = (
        create_parser(__doc__).parse_args().data,
        sorted(os.sched_getaffinity(0)),
    )
    rows = []
    for case in TEST_CASES:
        train, test = split_frame(load_case(case, data_directory))
        if len(train := train.head(_MAX_ROWS)) < _MIN_ROWS:
            continue
        start = time.perf_counter()
        evaluate_catboost(case, train, test.head(10))
        peer = time.perf_counter() - start
        (one, weights), (two, other) = (time_job(cores[:count], case, train) for count in (1, 2))
        rows.append(
            (case.name, len(train), peer, one, two, peer / one, one / two, weights == other)
        )
    means = np.exp(np.log([row[5:7] for row in rows]).mean(axis=0)).tolist()
    header = ["Table", "Rows", "CatBoost, s", "One core, s", "Two cores, s"]
    header += ["Over CatBoost (goal 2)", "Second core (goal 1.7)", "Identical weights"]
    print_table("The default job", header, [*rows, ("Geometric mean", *[""] * 4, *means, "")])


if __name__ == "__main__":
    main()
