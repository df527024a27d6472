"""What is on disk after a deletion, a backup and a shutdown."""

import lzma
import random
import signal
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

from tests.api.loans import FAST_PARAMS, generate_applicants, generate_loans, train_loan_model
from tests.support.server import Process, Server
from tests.support.waiting import wait_until

RELEASED_DATABASE = Path(__file__).parents[1] / "upgrade" / "0.1.0.db.xz"


def list_files(directory):
    return sorted(path.name for path in directory.glob("neurode.db*"))


def is_on_disk(directory, text):
    return any(text.encode() in path.read_bytes() for path in directory.glob("neurode.db*"))


def count_rows(path, table):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def generate_large_csv():
    """Large enough for a reader process, and incompressible."""
    generator = random.Random(0)
    return "id,text\n" + "".join(f"{i},{generator.randbytes(100).hex()}\n" for i in range(60_000))


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_a_stopped_database_is_one_private_file(tmp_path, signal_number):
    with Server(tmp_path, workers=2, trainers=2) as server:
        train_loan_model(server.api, "m")
        server.api.upload(generate_large_csv())
        with Process(
            ["backup", str(tmp_path / "copy.db")], server.log, **server.settings
        ) as backup:
            assert backup.process.wait(60) == 0
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("*.db*")}
        assert modes == dict.fromkeys(
            ["copy.db", "neurode.db", "neurode.db-shm", "neurode.db-wal"], 0o600
        )
        server.signal_group(signal_number)
        assert server.process.wait(60) == 0
    assert list_files(tmp_path) == ["neurode.db"]
    assert count_rows(tmp_path / "neurode.db", "datasets") == 2


def test_a_worker_and_a_backup_leave_one_file(tmp_path):
    url = f"sqlite:///{tmp_path / 'neurode.db'}"
    with Process(["worker"], tmp_path / "log", database_url=url) as worker:
        wait_until(lambda: "Waiting for jobs" in worker.log.read_text())
        assert worker.stop() == 0
    assert list_files(tmp_path) == ["neurode.db"]
    with Process(["backup", str(tmp_path / "copy.db")], worker.log, database_url=url) as backup:
        assert backup.process.wait(60) == 0
    assert list_files(tmp_path) == ["neurode.db"]
    assert count_rows(tmp_path / "copy.db", "workers") == 1


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    """A server on a database that release 0.1.0 created, and its directory."""
    directory = tmp_path_factory.mktemp("upgraded")
    (directory / "neurode.db").write_bytes(lzma.decompress(RELEASED_DATABASE.read_bytes()))
    with Server(directory, workers=2) as server:
        yield server.api, directory


def assert_deletion_erases(upgraded, route, text):
    api, directory = upgraded
    assert is_on_disk(directory, text)
    api.expect_success(api.delete(route))
    wait_until(lambda: not is_on_disk(directory, text), 15)


def test_an_erased_prediction_leaves_the_disk(upgraded, name):
    api, _ = upgraded
    train_loan_model(api, name)
    api.expect_success(api.patch(f"/v1/models/{name}", json={"log_predictions": True}))
    api.predict(name, [row | {"reference": "SECRET-CUSTOMER"} for row in generate_applicants()])
    route = f"/v1/models/{name}/predictions?reference=SECRET-CUSTOMER"
    assert_deletion_erases(upgraded, route, "SECRET-CUSTOMER")


def test_a_deleted_dataset_leaves_the_disk(upgraded, name):
    api, _ = upgraded
    train_loan_model(api, name)
    table = generate_loans().with_columns(note=pl.lit("SECRET-CELL"))
    upload = {"params": {"name": "SECRET-CELL.csv"}, "headers": {"Idempotency-Key": name}}
    dataset = api.expect_success(api.post("/v1/datasets", content=table.write_csv(), **upload))[
        "id"
    ]
    assert api.run_job(kind="score", model=name, dataset=dataset)["status"] == "succeeded"
    assert_deletion_erases(upgraded, f"/v1/datasets/{dataset}", "SECRET-CELL")


def test_a_deleted_model_leaves_the_disk(upgraded, name):
    api, _ = upgraded
    table = generate_loans().with_columns(pl.col("repaid").replace("yes", "SECRET-CLASS"))
    dataset = api.upload(table)
    request = {"model": name, "dataset": dataset, "target": "repaid", "positive": "SECRET-CLASS"}
    job = api.post(
        "/v1/jobs", json=request | {"params": FAST_PARAMS}, headers={"Idempotency-Key": name}
    )
    assert api.wait_for_job(api.expect_success(job)["id"])["status"] == "succeeded"
    assert (
        api.run_job(kind="score", model=name, dataset=api.upload(generate_loans()))["version"] == 1
    )
    api.expect_success(api.delete(f"/v1/datasets/{dataset}"))
    assert_deletion_erases(upgraded, f"/v1/models/{name}", "SECRET-CLASS")


def test_the_space_of_a_deleted_dataset_is_released(upgraded):
    api, directory = upgraded

    def measure_size():
        return sum(path.stat().st_size for path in directory.glob("neurode.db*"))

    initial_size = (directory / "neurode.db").stat().st_size
    upload = {"content": generate_large_csv(), "headers": {"Idempotency-Key": "large"}}
    (dataset,) = {api.expect_success(api.post("/v1/datasets", **upload))["id"] for _ in range(2)}
    assert measure_size() > initial_size + 5 * 2**20
    api.expect_success(api.delete(f"/v1/datasets/{dataset}"))
    wait_until(lambda: measure_size() < initial_size + 2**20, 15)
