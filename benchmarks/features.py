"""The seconds that each feature takes a caller, at a usual size and at ten times that size.

It also runs on the Postgres server that NEURODE_TEST_POSTGRES names, if that is set.
"""

import base64
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks.common import create_parser, print_table
from benchmarks.engines import EVALUATION_ENGINE, RANGES, sample_inputs
from benchmarks.maps import BOUNDS, GRID
from examples import mortgage, sequences, steering
from neurode.client import Client
from tests.conftest import POSTGRES_URL, create_database
from tests.support.server import Server

type Steps = Iterator[tuple[str, Callable[[], object]]]
"""Each step's name, with its size at scale 1, and its call. The code between steps is not timed."""


def generate_applications(count: int, seed: int) -> pl.DataFrame:
    """Loans with a date, and a category whose values differ from seed to seed."""
    rng = np.random.default_rng(seed)
    births = np.datetime64("1960-01-01") + rng.integers(14_000, size=count)
    brokers = [f"broker {index}" for index in rng.integers(seed, 12 + seed, size=count)]
    loans = mortgage.generate_loans(count, seed).drop("recoveries")
    return loans.with_columns(born=births, broker=pl.Series(brokers))


def list_lending_steps(server: Server, client: Client, directory: Path, scale: int) -> Steps:
    model, tape, cases = f"loans-{scale}", directory / "tape.csv", directory / "cases.csv"
    generate_applications(2000 * scale, 0).write_csv(tape)
    rows = generate_applications(1000 * scale, 1).with_row_index("reference")
    rows.write_csv(cases)
    fields = {"target": "outcome", "positive": "default", "audit": ["sex"]}
    plain = fields | {"params": {"hidden": [16], "epochs": 20}}
    yield "Upload 2,000 loans", lambda: client.upload(tape)
    dataset = client.upload(tape)
    yield "Train a plain network", lambda: client.train(model, dataset, **plain)
    default = fields | {"params": {}, "policy": {"threshold": 0.1}}
    yield "Train the default model", lambda: client.train(model, dataset, **default)
    for algorithm in ("perceptron", "delta"):
        request = fields | {"algorithm": algorithm}
        yield f"Train `{algorithm}`", lambda r=request: client.train(model + "-c", dataset, **r)
    budget = {"budget": {"trials": 3}}
    yield "Search, 3 trials", lambda: client.search(model + "-s", dataset, **plain, **budget)
    yield "Predict 1,000 rows", lambda: client.predict(model, rows)
    url, headers = f"/v1/models/{model}/predict", {"Content-Type": "text/csv"}
    csv = {"content": cases.read_bytes(), "headers": headers}
    yield "The same as a CSV body", lambda: server.api.post(url, **csv).raise_for_status()
    command = [sys.executable, "-m", "neurode", "predict", model, cases, "--url", server.url]
    options = {"check": True, "capture_output": True}
    yield "The same from the command line", lambda: subprocess.run(command, **options)
    yield "Explain 20 rows", lambda: client.predict(model, rows.head(20 * scale), explain=True)
    scored = client.upload(cases)
    yield "Score 1,000 rows", lambda: client.score(model, scored)
    few = client.upload(rows.head(100 * scale))
    yield "Score 100 rows with reasons", lambda: client.score(model, few, explain=True)
    yield "Compare two versions on 1,000 rows", lambda: client.compare(model, [1, 2], scored)
    yield "Validation report", lambda: client.save_report(model, directory / "report.html")
    client.update_model(model, log_predictions=True, audit_columns=["sex"], shadow="1")
    yield "Log 1,000 predictions, with a shadow", lambda: client.predict(model, rows)
    while client.monitor(model)["shadow"]["pending"]:
        time.sleep(0.1)
    labels = rows.select("reference", target="outcome").to_dicts()
    yield "Label them", lambda: client.post_labels(model, labels)
    yield "Monitor them", lambda: client.monitor(model)
    yield "Compare the versions on them", lambda: client.compare(model, [2, 1])
    yield "Make a dataset of them", lambda: client.create_dataset_from_log(model)
    yield "Learn 1,000 rows", lambda: client.learn(model, rows)


def list_tuning_steps(server: Server, client: Client, directory: Path, scale: int) -> Steps:
    model, rng = f"engine-{scale}", np.random.default_rng(0)
    inputs = sample_inputs(1000 * scale, rng)
    outputs = EVALUATION_ENGINE.compute_truth(inputs) * rng.normal(1, 0.01, (len(inputs), 2))
    rows = pl.DataFrame(np.hstack([inputs, outputs]), schema=[*RANGES, "fuel", "NOx"])
    dataset, targets = client.upload(rows), {"target": ["fuel", "NOx"]}
    yield "Train on 1,000 engine points", lambda: client.train(model, dataset, **targets)
    yield "Predict them with intervals", lambda: client.predict(model, rows, interval=0.9)
    size = round(5 * scale**0.5)
    grid = {name: np.linspace(each[0], each[-1], size).tolist() for name, each in GRID.items()}
    request = {"grid": grid, "bounds": BOUNDS, "objective": {"minimize": "fuel"}}
    yield "Optimise 25 points", lambda: client.optimize(model, **request)
    cycle = {"limits": {"NOx": {"max": rows["NOx"].mean()}}}
    yield "The same with a cycle limit", lambda: client.optimize(model, **request, cycle=cycle)
    yield "Suggest 10 points", lambda: client.suggest(model, count=10 * scale, bounds=RANGES)
    yield "Prune", lambda: client.prune(model)
    trace = pl.DataFrame({"load": rng.normal(size=1000 * scale)})
    trace = trace.with_columns(heat=pl.col("load").ewm_mean(alpha=0.1))
    window = {"target": "heat", "window": {"lags": 3, "target_lags": True}}
    yield "Train a window model on 1,000 rows", lambda: client.train(model + "-w", trace, **window)
    yield "Simulate them", lambda: client.simulate(model + "-w", trace)


def list_sequence_steps(server: Server, client: Client, directory: Path, scale: int) -> Steps:
    model, runs = f"runs-{scale}", pl.DataFrame(sequences.generate_engine_runs(50 * scale, 0))
    request = {"algorithm": "recurrent", "target": "fault", "features": ["load", "vibration"]}
    request |= {"sequence": {"id": "run", "order": "step"}, "params": {"epochs": 10}}
    yield "Train `recurrent` on 50 sequences", lambda: client.train(model, runs, **request)
    yield "Predict them", lambda: client.predict(model, runs)
    model, archive = f"roads-{scale}", directory / "roads.zip"
    archive.write_bytes(steering.build_archive(100 * scale, seed=0))
    yield "Train on 100 images", lambda: client.train(model, archive, **steering.SETTINGS)
    image = base64.b64encode(steering.render_frame(0, 0, 0, np.random.default_rng(0))).decode()
    yield "Predict 100 images", lambda: client.predict(model, [{"file": image}] * 100 * scale)


def measure_steps(database: str) -> Iterator[tuple[str, float, float]]:
    with (
        TemporaryDirectory() as name,
        create_database(database, Path(name)) as url,
        Server(Path(name), database_url=url) as server,
        Client(server.url) as client,
    ):
        for list_steps in (list_lending_steps, list_tuning_steps, list_sequence_steps):
            small, large = (
                [
                    (step, _time_call(call))
                    for step, call in list_steps(server, client, Path(name), n)
                ]
                for n in (1, 10)
            )
            yield from ((*first, second[1]) for first, second in zip(small, large, strict=True))


def _time_call(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


if __name__ == "__main__":
    create_parser(__doc__).parse_args()
    for database in ("sqlite", "postgres") if POSTGRES_URL else ("sqlite",):
        print_table(database, ["Step", "Seconds", "At ten times the size"], measure_steps(database))
