"""Durable online learning over HTTP beside River and scikit-learn, and a million rows of it."""

import json
import tempfile
import time
from pathlib import Path

from river import forest

from benchmarks import peer_apps
from benchmarks.common import create_parser, print_table, read_memory
from benchmarks.load import KEY, SERVER_CORE, generate_numeric_table, measure_request_rate, run_peer
from tests.support.server import Server, find_free_port

ROUTE = "/v1/models/{}/learn"
NETWORK = {"target": "y", "params": {"hidden": [64], "epochs": 5}}
NARROW_COLUMNS = 8  # about as many as the electricity and weather streams have


def build_body(rows: int, columns: int) -> bytes:
    return json.dumps({"rows": generate_numeric_table(rows, columns, seed=1).to_dicts()}).encode()


def build_single_rows() -> list[bytes]:
    """Return distinct rows, as the update guard would hold a repeated row."""
    rows = generate_numeric_table(5000, 30, seed=1).to_dicts()
    return [json.dumps({"rows": [row]}).encode() for row in rows]


def measure_river_rate(columns: int) -> float:
    rows = generate_numeric_table(4000, columns, seed=1).to_dicts()
    labels = [row.pop("y") for row in rows]
    trees, started = forest.ARFClassifier(seed=0), time.perf_counter()
    for row, label in zip(rows, labels, strict=True):
        trees.predict_proba_one(row)
        trees.learn_one(row, label)
    return len(rows) / (time.perf_counter() - started)


def main(directory: Path) -> None:
    with Server(directory, admin_key=KEY) as server:
        for name, columns in (("narrow", NARROW_COLUMNS), ("wide", 30), ("long", 30)):
            server.api.train(name, generate_numeric_table(1000, columns), **NETWORK)
    with Server(directory, trainers=0, prefix=SERVER_CORE, admin_key=KEY) as server:
        api, (pid,), batch = (
            server.api,
            server.get_child_pids("api"),
            build_body(1000, NARROW_COLUMNS),
        )
        api.expect_success(api.post(ROUTE.format("narrow"), content=batch))
        started = time.perf_counter()
        for _ in range(200):
            api.post(ROUTE.format("narrow"), content=batch).raise_for_status()
        batch_rate = 200_000 / (time.perf_counter() - started)
        single_row_rate = measure_request_rate(
            server.url + ROUTE.format("wide"), build_single_rows(), directory
        )

        batch, checkpoints = build_body(1000, 30), []
        for request_count in range(1, 1001):
            api.post(ROUTE.format("long"), content=batch).raise_for_status()
            if request_count in (100, 1000):
                stored = sum(file.stat().st_size for file in directory.glob("neurode.db*"))
                checkpoints.append(
                    (f"{request_count * 1000:,}", read_memory(pid) / 1e6, stored / 1e6)
                )
        server.kill()
        server.start()
        started = time.perf_counter()
        assert (
            api.expect_success(api.post("/v1/models/long/predict", content=build_body(1, 30)))[
                "revision"
            ]
            == 10**6
        )
        restart = time.perf_counter() - started

    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    with run_peer(peer_apps.build_command("create_partial_fit_app", port), f"{url}/openapi.json"):
        partial_fit = measure_request_rate(f"{url}/learn", build_single_rows(), directory)
    river = measure_river_rate(NARROW_COLUMNS)
    print_table(
        "Online learning, rows a second",
        ["Requests", "Neurode", "Peer", "Its rate", "Ratio", "Goal"],
        [
            (
                "1,000 rows each, 1 client",
                batch_rate,
                "River's forest",
                river,
                batch_rate / river,
                5,
            ),
            (
                "1 row each, 16 clients",
                single_row_rate,
                "partial_fit",
                partial_fit,
                single_row_rate / partial_fit,
                2,
            ),
        ],
    )
    print_table("A long stream", ["Rows learned", "Memory, MB", "Database, MB"], checkpoints)
    print(f"\nAfter kill -9, the live copy was served {restart:.2f} s after ready (goal 2 s).")


if __name__ == "__main__":
    create_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
