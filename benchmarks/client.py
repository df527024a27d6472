"""The client's overhead over the server's time, and the start-up time of `neurode --help`."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import pandas as pd
import polars as pl

from benchmarks.common import create_parser, print_table
from benchmarks.load import generate_numeric_table
from neurode.algorithms.base import PredictOptions
from neurode.client import Client
from neurode.data.io import infer_table_from_frame
from neurode.data.row_decoder import RowDecoder
from neurode.data.row_sources import CsvRows
from neurode.training.run import train_on_table
from neurode.training.spec import TrainSpec
from tests.support.server import SOURCE_DIRECTORY, Server

ROWS, COLUMNS, REPEATS = 100_000, 30, 3
SPEC = {"target": "y", "params": {"hidden": [64, 64], "epochs": 5}}
CHUNK_ROWS = 10_000


def read_server_seconds(server: Server) -> float:
    sums = r'neurode_request_seconds_sum\{[^\n]*/predict"[^\n]*\} (\S+)'
    return sum(map(float, re.findall(sums, server.api.get("/metrics").text)))


def measure_best_run(
    server: Server, function: Callable[[], object]
) -> tuple[float, float, float, float]:
    """Return the fastest run's wall, server and client CPU seconds, and wall / server."""
    runs = []
    for _ in range(REPEATS):
        before, started, cpu_seconds = (
            read_server_seconds(server),
            time.perf_counter(),
            time.process_time(),
        )
        function()
        wall_seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_seconds
        server_seconds = read_server_seconds(server) - before
        runs.append((wall_seconds, server_seconds, cpu_seconds, wall_seconds / server_seconds))
    return min(runs)


def send_as_csv(server: Server, frame: pl.DataFrame) -> None:
    for chunk in frame.iter_slices(CHUNK_ROWS):
        headers = {"Content-Type": "text/csv"}
        response = server.api.post(
            "/v1/models/m/predict", content=chunk.write_csv(), headers=headers
        )
        msgspec.json.decode(response.raise_for_status().content)


def profile_server_steps(table: pl.DataFrame, frame: pl.DataFrame) -> list[tuple[str, float]]:
    """The main steps of a predict, run in this process."""
    model = train_on_table(infer_table_from_frame(table), TrainSpec(**SPEC)).model
    decoder, step_seconds = RowDecoder(model.schema), {}

    def time_step(step: str, function: Callable, *arguments, **options):
        started = time.process_time()
        result = function(*arguments, **options)
        step_seconds[step] = step_seconds.get(step, 0) + time.process_time() - started
        return result

    model.compute_outputs(decoder.decode_rows(frame.head().write_json().encode(), targets=False))
    for chunk in frame.iter_slices(CHUNK_ROWS):
        body, text = chunk.write_json().encode(), chunk.write_csv().encode()
        time_step("Finding the rows in the body", msgspec.json.decode, body, type=msgspec.Raw)
        rows = time_step("JSON to arrays", decoder.decode_rows, body, targets=False)
        time_step("(CSV to arrays)", decoder.decode_rows, CsvRows(text, "text/csv"), targets=False)
        time_step("The network alone", model.compute_outputs, rows)
        predictions = time_step(
            "The network and its answers", model.predict, rows, PredictOptions()
        )
        time_step("Answers to JSON", msgspec.json.encode, predictions)
    return list(step_seconds.items())


def measure_help_seconds() -> tuple[float, float]:
    """Return the wall and CPU seconds of the fastest of five runs."""
    command, runs = [sys.executable, "-m", "neurode", "--help"], []
    environment = os.environ | {"PYTHONPATH": str(SOURCE_DIRECTORY)}
    for _ in range(5):
        started, cpu_seconds = time.perf_counter(), sum(os.times()[2:4])
        subprocess.run(command, env=environment, check=True, capture_output=True)
        runs.append((time.perf_counter() - started, sum(os.times()[2:4]) - cpu_seconds))
    return min(runs)


def main() -> None:
    create_parser(__doc__).parse_args()
    table, frame = (
        generate_numeric_table(2000, COLUMNS),
        generate_numeric_table(ROWS, COLUMNS, seed=1).drop("y"),
    )
    pandas_frame = pd.DataFrame(frame.to_numpy(), columns=frame.columns)
    with (
        TemporaryDirectory() as directory,
        Server(Path(directory)) as server,
        Client(server.url, progress=False) as client,
    ):
        client.train("m", table, **SPEC)
        client.predict("m", frame.head())
        timings = [
            ("Polars", *measure_best_run(server, lambda: client.predict("m", frame)), "at most 2"),
            (
                "pandas",
                *measure_best_run(server, lambda: client.predict("m", pandas_frame)),
                "at most 2",
            ),
            (
                "Bare CSV requests",
                *measure_best_run(server, lambda: send_as_csv(server, frame)),
                "",
            ),
        ]
    header = ["Rows from", "In all, s", "Server, s", "Client's CPU, s", "All / server", "Goal"]
    print_table(f"Predicting {ROWS:,} rows with a 30-64-64-2 network", header, timings)
    print_table(
        "Where the server's time goes", ["Step", "CPU, s"], profile_server_steps(table, frame)
    )
    print_table(
        "neurode --help", ["Seconds", "CPU, s", "Goal"], [(*measure_help_seconds(), "under 0.3")]
    )


if __name__ == "__main__":
    main()
