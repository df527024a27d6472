"""A training job's memory estimate beside the resident memory that it gains at its peak."""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.common import print_table, read_memory, read_peak_memory
from neurode.analysis.summary import Summary
from neurode.data.io import infer_table_from_frame
from neurode.data.table import Table
from neurode.jobs.memory import estimate_training_bytes
from neurode.registry.model_format import pack_version
from neurode.state import pack_state
from neurode.store import datasets
from neurode.store.database import Database
from neurode.store.datasets import Dataset
from neurode.store.migration import migrate_database
from neurode.training.plan import make_plan
from neurode.training.run import create_run
from neurode.training.spec import TrainSpec

PLAIN = {"params": {"hidden": [32], "epochs": 1}}
ONE_EPOCH = {"params": {"epochs": 1}}
PERCEPTRON = {"algorithm": "perceptron", **ONE_EPOCH}
SEQUENCES = {"algorithm": "recurrent", "sequence": {"id": "trace"}}
# The arguments of `generate_table`, and the job's fields.
CASES = {
    "mlp, 1,000,000 x 30": ((1_000_000, 30), PLAIN),
    "mlp, 40,000 x 600": ((40_000, 600), PLAIN),
    "mlp, 2,000,000 x 3": ((2_000_000, 3), PLAIN),
    "mlp, 2 of 60 columns": ((500_000, 60), PLAIN | {"features": ["x0", "x1"]}),
    "mlp, 10 categories of 100": ((300_000, 2, 10, 100), PLAIN),
    "mlp, 200 classes": ((200_000, 5, 0, 0, 200), PLAIN),
    "mlp, 9 million weights": ((300, 5), {"params": {"hidden": [3000, 3000], "epochs": 1}}),
    "mlp, full batch": (
        (50_000, 5),
        {"params": {"hidden": [1000], "epochs": 1, "batch_size": "full"}},
    ),
    "mlp, 100 lags": ((60_000, 5), PLAIN | {"window": {"lags": 100}}),
    "default mlp, 100,000 x 30": ((100_000, 30), ONE_EPOCH),
    "default mlp, 10,000 x 600": ((10_000, 600), ONE_EPOCH),
    "default mlp, 1,200 x 4,000": ((1200, 4000), ONE_EPOCH),
    "default mlp, 10 categories of 100": ((40_000, 2, 10, 100), ONE_EPOCH),
    "perceptron, 300,000 x 30": ((300_000, 30), PERCEPTRON),
    "perceptron, 10 categories of 100": ((150_000, 2, 10, 100), PERCEPTRON),
    "delta, 300,000 x 30": ((300_000, 30), {"algorithm": "delta", **ONE_EPOCH}),
    "hebbian, 300,000 x 30": (
        (300_000, 30),
        {"algorithm": "hebbian", "params": {"epochs": 1}, "target": None},
    ),
    "competitive, 300,000 x 30": (
        (300_000, 30),
        {"algorithm": "competitive", "target": None, **ONE_EPOCH},
    ),
    "recurrent, 200,000 x 30": (
        (200_000, 30),
        SEQUENCES | {"params": {"epochs": 1, "units": 8}},
    ),
    "neurorule, 500,000 x 10": ((500_000, 10), {"algorithm": "neurorule"}),
}


def generate_table(
    row_count: int, numbers: int, categories: int = 0, levels: int = 0, classes: int = 2
) -> Table:
    """Each 20 rows share a `trace` and a target `y`, which `x0` predicts."""
    rng = np.random.default_rng(0)
    trace = np.arange(row_count) // 20
    columns = {f"x{index}": rng.random(row_count) for index in range(numbers)}
    columns["x0"] += trace % classes
    for index in range(categories):
        columns[f"c{index}"] = "v" + pl.Series(rng.integers(levels, size=row_count)).cast(str)
    target = "k" + pl.Series(trace % classes).cast(str)
    return infer_table_from_frame(pl.DataFrame(columns | {"trace": trace, "y": target}))


def run_training(table: Table, spec: TrainSpec) -> None:
    run = create_run(make_plan(table, spec))
    del table
    while not run.is_finished:
        run.run_epoch()
        pack_state(run.get_state())
    trained = run.evaluate_model()
    summary = Summary.fit(trained.model, trained.train, trained.held_out, trained.held_out_outputs)
    pack_version(trained.model, summary)


def measure_peak_bytes(url: str, dataset: Dataset, spec: TrainSpec) -> int:
    """Call it in a new process. A small run first loads the kernels."""
    database = Database(url)
    small = spec.model_copy(update={"params": spec.params | {"hidden": [2]}})
    sample = Table(datasets.read_rows(database, dataset, 0, 400), dataset.columns)
    run_training(sample, small if "hidden" in spec.params else spec)
    Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
    baseline = read_memory()
    run_training(datasets.load_table(database, dataset), spec)
    return read_peak_memory() - baseline


def compare_estimate(shape: tuple[int, ...], fields: dict) -> tuple[int, int]:
    """The estimated and the measured bytes."""
    ignored = [] if "sequence" in fields else ["trace"]
    spec = TrainSpec(**{"target": "y", "ignore": ignored} | fields)
    with tempfile.TemporaryDirectory() as directory:
        url = f"sqlite:///{directory}/neurode.db"
        database = Database(url)
        migrate_database(database)
        staged = datasets.stage_dataset(database, "table", generate_table(*shape))
        with database.write() as connection:
            dataset = staged.commit(connection)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            measured = pool.submit(measure_peak_bytes, url, dataset, spec).result()
    return estimate_training_bytes([dataset], spec, None), measured


def main() -> None:
    rows = []
    for name, case in CASES.items():
        estimated, measured = compare_estimate(*case)
        rows.append([name, estimated // 10**6, measured // 10**6, estimated / measured])
    print_table("Training memory", ["Job", "Estimate, MB", "Peak, MB", "Ratio"], rows)


if __name__ == "__main__":
    main()
