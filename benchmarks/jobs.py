"""Whole jobs over HTTP beside scikit-learn and PyTorch, uploads beside pandas, and start-up."""

import json
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from sklearn.neural_network import MLPClassifier

from benchmarks.common import print_table, read_peak_memory, run_sections
from benchmarks.files import write_test_files
from benchmarks.load import SERVER_CORE, generate_numeric_table
from tests.support.server import Server

# Layers, batch, rows, epochs for a job of a few seconds, and the goal.
SHAPES = [
    ([60, 12, 2], 1, 5000, 600, 50),
    ([30, 32, 2], 32, 20_000, 800, 20),
    ([16, 128, 128, 26], 128, 20_000, 80, 2.5),
    ([64, 256, 256, 10], 256, 20_000, 30, 1.4),
]
PEER_SECONDS = 2.0
TIME_PANDAS = """
import json, sys, time, pandas
started = time.perf_counter()
pandas.read_csv(sys.argv[1], **json.loads(sys.argv[2]))
print(time.perf_counter() - started)
"""


def measure_epoch_seconds(run_epoch) -> float:
    """Return the fastest epoch's seconds, to extrapolate from: a peer's full job takes minutes."""
    times, deadline = [], time.perf_counter() + PEER_SECONDS
    while len(times) < 3 or time.perf_counter() < deadline:
        started = time.perf_counter()
        run_epoch()
        times.append(time.perf_counter() - started)
    return min(times)


def time_scikit_learn_epoch(sizes: list[int], batch: int, x: np.ndarray, y: np.ndarray) -> float:
    network = MLPClassifier(sizes[1:-1], batch_size=batch, max_iter=1, warm_start=True, alpha=0)
    with warnings.catch_warnings(action="ignore"):
        return measure_epoch_seconds(lambda: network.fit(x, y))


def time_pytorch_epoch(sizes: list[int], batch: int, x: np.ndarray, y: np.ndarray) -> float:
    torch.set_num_threads(1)
    layers = []
    for input_size, output_size in zip(sizes, sizes[1:], strict=False):  # noqa: RUF007
        layers += [torch.nn.Linear(input_size, output_size), torch.nn.ReLU()]
    network, inputs, labels = torch.nn.Sequential(*layers[:-1]), torch.tensor(x), torch.tensor(y)
    adam = torch.optim.Adam(network.parameters(), fused=True)

    def run_epoch() -> None:
        for rows in torch.randperm(len(x)).split(batch):
            adam.zero_grad()
            torch.nn.functional.cross_entropy(network(inputs[rows]), labels[rows]).backward()
            adam.step()

    return measure_epoch_seconds(run_epoch)


def time_job(server: Server, **request) -> float:
    started = time.perf_counter()
    job = server.api.run_job(model="m", target="y", **request)
    assert job["status"] == "succeeded", job
    return time.perf_counter() - started


def measure_training(directory: Path) -> None:
    results = []
    with Server(directory, prefix=SERVER_CORE) as server:
        small = {
            "dataset": server.api.upload(generate_numeric_table(200, 10)),
            "params": {"hidden": [16]},
        }
        small_job_seconds = float(np.median([time_job(server, **small) for _ in range(8)][1:]))
        for sizes, batch, rows, epochs, goal in SHAPES:
            table = generate_numeric_table(rows, sizes[0], sizes[-1])
            params = {"hidden": sizes[1:-1], "batch_size": batch, "epochs": epochs}
            params |= {"activation": "relu", "optimizer": "adam", "learning_rate": 0.001}
            request = {"dataset": server.api.upload(table), "validation": 0, "params": params}
            seconds = min(time_job(server, **request) for _ in range(2))
            x = table.drop("y").to_numpy(order="c").astype(np.float32)
            y = np.unique(table["y"].to_numpy(), return_inverse=True)[1]
            peers = [
                epochs * run(sizes, batch, x, y)
                for run in (time_scikit_learn_epoch, time_pytorch_epoch)
            ]
            shape = "-".join(map(str, sizes))
            results.append(
                (shape, batch, f"{rows:,} x {epochs}", seconds, *peers, min(peers) / seconds, goal)
            )
    header = ["Network", "Batch", "Rows x epochs", "Neurode", "scikit-learn", "PyTorch"]
    print_table("A whole job, seconds", [*header, "Ratio", "Goal"], results)
    print(f"\nA job on 200 rows, submit to done: {small_job_seconds:.2f} s (goal 0.5 s).")


def time_upload(directory: Path, file: Path, pandas_options: dict[str, str]) -> list[float]:
    pandas_command = [
        *SERVER_CORE,
        sys.executable,
        "-c",
        TIME_PANDAS,
        file,
        json.dumps(pandas_options),
    ]
    pandas = float(subprocess.run(pandas_command, capture_output=True, check=True).stdout)
    peaks, done = {}, threading.Event()

    def watch_reader(parent: int) -> None:
        while not done.wait(0.02):
            with suppress(OSError):
                for task in Path(f"/proc/{parent}/task").iterdir():
                    for child in (task / "children").read_text().split():
                        peaks[child] = max(peaks.get(child, 0), read_peak_memory(int(child)))

    with Server(directory, trainers=0, prefix=SERVER_CORE) as server:
        time.sleep(2)
        (pid,) = server.get_child_pids("api")
        before = read_peak_memory(pid)
        threading.Thread(target=watch_reader, args=[pid]).start()
        started = time.perf_counter()
        curl_command = ["curl", "-sf", "-X", "POST", "-T", file, f"{server.url}/v1/datasets"]
        try:
            subprocess.run(curl_command, check=True, stdout=subprocess.DEVNULL)
        finally:
            done.set()
        seconds = time.perf_counter() - started
        peak_bytes = read_peak_memory(pid) - before + max(peaks.values(), default=0)
    size = file.stat().st_size
    return [size / 1e6, seconds, pandas, seconds / pandas, peak_bytes / size]


def measure_upload(directory: Path) -> None:
    file, results = directory / "table.csv", []
    for name, pandas_options in write_test_files(file):
        runs = []
        for _ in range(3):
            with tempfile.TemporaryDirectory(dir=directory) as data:
                runs.append(time_upload(Path(data), file, pandas_options))
        results.append([name, *np.median(runs, axis=0).tolist()])
    print_table(
        "Upload until stored, medians of three (goal: ratio 3)",
        ["File", "MB", "Neurode, s", "pandas.read_csv, s", "Ratio", "Peak memory over file size"],
        results,
    )


def measure_start_up(directory: Path) -> None:
    seconds = []
    for _ in range(6):
        started = time.perf_counter()
        with Server(directory, cache_dir=directory / "cache") as server:
            seconds.append(time.perf_counter() - started)
            server.api.train("m", generate_numeric_table(200, 10), target="y")
    warm_seconds = float(np.median(seconds[1:]))
    results = [
        ("First, which compiles", seconds[0], 45),
        ("Later, median of five", warm_seconds, 3),
    ]
    print_table("Start to ready, seconds", ["Start", "Neurode", "Goal"], results)


if __name__ == "__main__":
    run_sections(__doc__, training=measure_training, upload=measure_upload, start=measure_start_up)
