"""How long other clients wait while the server handles one very large request."""

import json
import subprocess
import tempfile
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.common import create_parser, print_table, read_peak_memory
from benchmarks.load import generate_numeric_table
from tests.support.server import Server

BODY_BYTES = 60 * 2**20
PARAMS = {"hidden": [16], "epochs": 1}


def repeat_to_body_size(elements: list) -> tuple[str, int]:
    """The comma-separated JSON of `elements`, repeated to `BODY_BYTES`, and the repeat count."""
    text = json.dumps(elements)[1:-1]
    count = BODY_BYTES // len(text)
    return ",".join([text] * count), count


def build_tensor_body(values: str, row_count: int) -> str:
    tensor = f'"name": "x", "datatype": "FP32", "shape": [{row_count}, 30], "data": [{values}]'
    return f'{{"inputs": [{{{tensor}}}]}}'


def build_requests(table: pl.DataFrame) -> list[tuple[str, str, str]]:
    """The title, path and body of each, from 2,000 rows."""
    features = table.drop("y")
    rows, values = features.to_dicts(), features.to_numpy().ravel().tolist()
    many_values, count = repeat_to_body_size(values)
    formatted = [row | {"x0": "$1,200"} for row in rows]
    header, _, lines = features.write_csv().partition("\n")
    points = {"points": [{"x0": []}] * 60_000, "bounds": {"x1": [0, 1]}}
    wide, narrow = "/v1/models/wide", "/v1/models/narrow"
    return [
        ("2,000 rows of 1,000 classes", f"{wide}/predict", json.dumps({"rows": rows})),
        ("The same to learn", f"{wide}/learn", json.dumps({"rows": table.to_dicts()})),
        ("The same to /v2", "/v2/models/wide/infer", build_tensor_body(str(values)[1:-1], 2000)),
        ("60 MiB of rows", f"{narrow}/predict", f'{{"rows": [{repeat_to_body_size(rows)[0]}]}}'),
        (
            "The same with formatted numbers",
            f"{narrow}/predict",
            f'{{"rows": [{repeat_to_body_size(formatted)[0]}]}}',
        ),
        ("60 MiB of CSV", f"{narrow}/predict", f"{header}\n{lines * (BODY_BYTES // len(lines))}"),
        ("60 MiB to /v2", "/v2/models/narrow/infer", build_tensor_body(many_values, 2000 * count)),
        ("60,000 invalid points to optimize", f"{narrow}/optimize", json.dumps(points)),
    ]


def measure_request(server: Server, path: str, body_file: Path, probe: str) -> list[float]:
    """Its status, its seconds, and the longest latency in ms of the `probe` predictions."""
    command = ["curl", "-s", "-o", "/dev/null", "-w", "%{http_code} %{time_total}", "-X", "POST"]
    command += ["-T", str(body_file), server.url + path]
    latencies = []
    with (
        closing(HTTPConnection("127.0.0.1", server.port)) as connection,
        subprocess.Popen(command, stdout=subprocess.PIPE) as curl,
    ):
        while curl.poll() is None:
            started = time.perf_counter()
            connection.request("POST", "/v1/models/narrow/predict", probe.encode())
            assert b"predictions" in connection.getresponse().read()
            latencies.append(time.perf_counter() - started)
            time.sleep(0.002)
        return [*map(float, curl.stdout.read().split()), 1000 * max(latencies)]


def run_benchmark(directory: Path) -> None:
    labels = pl.Series("y", [f"c{index % 1000}" for index in range(6000)])
    table = generate_numeric_table(6000, 30).with_columns(labels)
    probe, body_file, results = json.dumps({"rows": table[:1].to_dicts()}), directory / "body", []
    with Server(directory) as server:
        server.api.train("wide", table, target="y", task="classification", params=PARAMS)
        server.api.train("narrow", generate_numeric_table(3000, 30), target="y", params=PARAMS)
        for title, path, body in build_requests(table[:2000]):
            body_file.write_text(body)
            rounds = [measure_request(server, path, body_file, probe) for _ in range(3)]
            status, seconds, wait = np.median(rounds, axis=0).tolist()
            peak_mib = read_peak_memory(server.get_child_pids("api")[0]) // 2**20
            results.append((title, int(status), seconds, wait, peak_mib))
    header = ["Request", "Status", "Seconds", "Longest wait, ms (goal: 100)", "Peak so far, MiB"]
    print_table("One-row predictions beside a large request, median of 3", header, results)


if __name__ == "__main__":
    create_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_benchmark(Path(temporary_directory))
