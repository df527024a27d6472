"""Time and memory at ten times the typical rows, columns and stored versions."""

import io
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.common import create_parser, print_table, read_memory, read_peak_memory
from benchmarks.load import generate_numeric_table
from tests.support.server import Server

NETWORK = {"target": "y", "validation": 0, "params": {"hidden": [32], "epochs": 3}}


def measure_wall_seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def measure_table(directory: Path, rows: int, columns: int) -> tuple:
    csv = generate_numeric_table(rows, columns).write_csv().encode()
    with Server(directory) as server:
        api, (trainer,), dataset_ids = server.api, server.get_child_pids("trainer"), []
        api.train("warm", generate_numeric_table(100, 3), **NETWORK)
        before = read_memory(trainer)
        upload = measure_wall_seconds(lambda: dataset_ids.append(api.upload(io.BytesIO(csv))))

        def run_job(**request) -> None:
            job = api.run_job(model="m", dataset=dataset_ids[0], **request)
            assert job["status"] == "succeeded", job

        train = measure_wall_seconds(lambda: run_job(**NETWORK))
        training_memory = read_peak_memory(trainer) - before
        server.stop()
        server.start()
        api.train("warm", generate_numeric_table(100, 3), **NETWORK)
        (trainer,) = server.get_child_pids("trainer")
        before = read_memory(trainer)
        score = measure_wall_seconds(lambda: run_job(kind="score"))
        scoring_memory = read_peak_memory(trainer) - before
    return (
        f"{rows:,} x {columns}",
        upload,
        train,
        training_memory / 1e6,
        score,
        scoring_memory / 1e6,
    )


def measure_versions(directory: Path) -> list[tuple]:
    uncached_versions = iter(range(1, 100))
    results, row = [], generate_numeric_table(1, 30).to_dicts()
    with Server(directory) as server:
        api, (pid,), newest = server.api, server.get_child_pids("api"), 1
        api.train("m", generate_numeric_table(500, 30), **NETWORK)
        for stored in (300, 3000):
            while newest < stored:
                newest = api.expect_success(api.post("/v1/models/m/versions"))["version"]
                api.predict("m", row, version=newest)
            actions = [
                lambda: api.expect_success(api.post("/v1/models/m/versions")),
                lambda: api.expect_success(api.get("/v1/models/m/versions?limit=20")),
                lambda: api.predict("m", row, version=next(uncached_versions)),
            ]
            times = [
                1000 * min(measure_wall_seconds(action) for _ in range(5)) for action in actions
            ]
            results.append((stored, *times, read_memory(pid) / 1e6))
    return results


if __name__ == "__main__":
    create_parser(__doc__).parse_args()
    results = []
    for shape in ((100_000, 30), (1_000_000, 30), (100_000, 300)):
        with tempfile.TemporaryDirectory() as temporary_directory:
            results.append(measure_table(Path(temporary_directory), *shape))
    header = ["Table", "Upload, s", "Train, s", "Its memory, MB", "Score, s", "Its memory, MB"]
    print_table("Ten times the rows, and the columns", header, results)
    with tempfile.TemporaryDirectory() as temporary_directory:
        header = ["Versions", "Add one, ms", "List 20, ms", "First predict, ms", "API memory, MB"]
        print_table("Ten times the versions", header, measure_versions(Path(temporary_directory)))
