"""Predict latency on an idle server, and while a job trains and a large file uploads."""

import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.common import print_table, run_sections
from benchmarks.load import KEY, generate_numeric_table
from benchmarks.serving import PLAIN, build_rows_body
from tests.support.server import Server


def measure_p99_milliseconds(port: int, should_continue: Callable[[int], bool]) -> float:
    """Send 1,000 requests per second while `should_continue(sent_count)`. After a stall, latency
    counts from the scheduled time, which avoids coordinated omission."""
    body = build_rows_body(1)
    head = f"POST /v1/models/plain/predict HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {KEY}\r\n"
    request = (
        f"{head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n".encode()
    )
    latencies, due = [], time.perf_counter()
    with socket.create_connection(("127.0.0.1", port)) as connection:
        while should_continue(len(latencies)):
            due += 0.001
            started = due
            if (early := due - time.perf_counter()) > 0:
                time.sleep(early)
                started = due = time.perf_counter()
            connection.sendall(request + body)
            response = connection.recv(4096)
            while not response.endswith(b"]}"):
                response += connection.recv(4096)
            latencies.append(time.perf_counter() - started)
    return float(np.percentile(latencies, 99)) * 1000


def measure_idle_and_busy(server: Server, dataset: str, large_file: Path) -> tuple[float, float]:
    api = server.api
    time.sleep(2)
    idle = measure_p99_milliseconds(server.port, lambda sent: sent < 6000)
    job_fields = {"target": "y", "validation": 0, "params": PLAIN | {"epochs": 1_000_000}}
    job = api.expect_success(
        api.post("/v1/jobs", json={"model": "busy", "dataset": dataset} | job_fields)
    )["id"]
    upload = [
        "nice",
        "curl",
        "-sf",
        "-X",
        "POST",
        "-H",
        f"Authorization: Bearer {KEY}",
        "-T",
        large_file,
    ]
    with subprocess.Popen(
        [*upload, f"{server.url}/v1/datasets"], stdout=subprocess.DEVNULL
    ) as curl:
        busy = measure_p99_milliseconds(server.port, lambda _: curl.poll() is None)
    assert curl.returncode == 0
    assert api.wait_for_job(job, 0)["status"] == "running"
    api.expect_success(api.post(f"/v1/jobs/{job}/cancel"))
    return idle, busy


def measure_latency(directory: Path) -> None:
    large_file = directory / "large.csv"
    generate_numeric_table(1_000_000, 30).write_csv(large_file)
    with Server(directory, admin_key=KEY) as server:
        api = server.api
        dataset = api.train("plain", generate_numeric_table(20_000, 30), target="y", params=PLAIN)[
            "dataset"
        ]
        api.expect_success(api.post("/v1/models/plain/predict", content=build_rows_body(1)))
        rounds = [measure_idle_and_busy(server, dataset, large_file) for _ in range(5)]
    results = [(f"Round {n + 1}", *times) for n, times in enumerate(rounds)]
    results.append(("Median", *np.median(rounds, axis=0).tolist()))
    print_table(
        "Predict p99 at 1,000 requests a second, milliseconds",
        ["", "Idle", "While a job trains and a large file uploads", "Ratio", "Goal"],
        [(title, idle, busy, busy / idle, "at most 3") for title, idle, busy in results],
    )


if __name__ == "__main__":
    run_sections(__doc__, latency=measure_latency)
