"""Training processes that are killed, suspended and stopped."""

import json
import signal

import pytest

from neurode.jobs.lifecycle import MAX_CRASHES
from neurode.state import pack_state
from neurode.store import blobs, tables
from neurode.store.database import Database
from tests.api.loans import generate_loans, get_weights
from tests.support.server import Process, Server
from tests.support.waiting import wait_until

SHORT_TIMEOUTS = {"worker_timeout": 2, "checkpoint_seconds": 0.1}
SEARCH = {"kind": "search", "budget": {"trials": 6}, "params": {"epochs": 30}}
LONG_PARAMS = {"hidden": [64, 64], "epochs": 1_000_000, "dropout": 0.1}


class Cluster:
    def __init__(self, directory, database_url):
        self.directory = directory
        self.server = Server(directory, trainers=0, database_url=database_url, **SHORT_TIMEOUTS)
        self.api, self.database, self.workers = self.server.api, Database(database_url), []

    def add_worker(self):
        log = self.directory / f"worker-{len(self.workers)}.log"
        self.workers.append(Process(["worker"], log, **self.server.settings))
        return self.workers[-1]

    def submit_job(self, name, **params):
        request = {
            "dataset": self.api.upload(generate_loans(2000)),
            "target": "repaid",
            "validation": 0,
        }
        request |= {"model": name, "params": LONG_PARAMS | params}
        return self.api.expect_success(self.api.post("/v1/jobs", json=request))["id"]

    def get_record(self, job):
        with self.database.read() as connection:
            return connection.execute(tables.jobs.select().filter_by(id=job)).one()

    def update_job(self, job, **values):
        with self.database.write() as connection:
            connection.execute(tables.jobs.update().filter_by(id=job).values(values))

    def suspend_worker(self, worker):
        """Between transactions: on SQLite a process suspended mid-write blocks every writer."""
        with self.database.write():
            worker.signal_group(signal.SIGSTOP)


@pytest.fixture
def cluster(tmp_path, database_url):
    running = Cluster(tmp_path, database_url)
    with running.server:
        yield running
        for worker in running.workers:
            worker.kill()
    running.database.close()


def test_a_job_resumes_after_each_kind_of_worker_failure(cluster):
    api = cluster.api
    killed, suspended = cluster.add_worker(), cluster.add_worker()
    wait_until(lambda: all("Waiting for jobs" in w.log.read_text() for w in cluster.workers))

    epochs = 1000
    job = cluster.submit_job("interrupted", epochs=epochs)
    wait_until(lambda: cluster.get_record(job).checkpoint)
    if job not in killed.log.read_text():
        killed, suspended = suspended, killed
    killed.kill()
    stopped = cluster.add_worker()
    wait_until(lambda: job in suspended.log.read_text() + stopped.log.read_text())
    if job not in suspended.log.read_text():
        suspended, stopped = stopped, suspended
    cluster.suspend_worker(suspended)
    wait_until(lambda: job in stopped.log.read_text())
    assert stopped.stop() == 0
    requeued = cluster.get_record(job)
    assert (requeued.status, requeued.attempt) == ("queued", 3)
    assert requeued.checkpoint is not None

    suspended.signal_group(signal.SIGCONT)
    ended = api.wait_for_job(job)
    assert (ended["status"], ended["version"], ended["progress"]["epoch"]) == (
        "succeeded",
        1,
        epochs,
    )
    uninterrupted = api.wait_for_job(cluster.submit_job("uninterrupted", epochs=epochs))
    assert get_weights(api, "interrupted") == get_weights(api, "uninterrupted")
    histories = [
        api.get(f"/v1/jobs/{record['id']}/history").json() for record in (ended, uninterrupted)
    ]
    assert histories[0] == histories[1]
    assert len(api.get("/v1/models/interrupted/versions").json()["items"]) == 1

    # With no worker left, the API detects the timeout and fails a job at MAX_CRASHES.
    crashing = cluster.submit_job("crashing")
    wait_until(lambda: cluster.get_record(crashing).worker)
    suspended.kill()
    cluster.update_job(crashing, crashes=MAX_CRASHES - 1)
    assert api.wait_for_job(crashing)["error"]["code"] == "worker_crashed"


def test_a_job_with_a_checkpoint_of_release_0_1_0_starts_again(cluster):
    job = cluster.submit_job("upgraded", epochs=5)
    checkpoint = {"steps": {"trainer": {}}, "step": 3, "progress": {"epoch": 3, "fraction": 0.6}}
    with cluster.database.write() as connection:
        blob = blobs.write_blob(connection, pack_state(checkpoint))
    cluster.update_job(job, checkpoint=blob)
    cluster.add_worker()
    assert cluster.api.wait_for_job(job)["status"] == "succeeded"
    history = cluster.api.get(f"/v1/jobs/{job}/history").json()["items"]
    assert [point["epoch"] for point in history] == [1, 2, 3, 4, 5]


def test_two_servers_and_three_workers_run_each_job_once(tmp_path, postgres_url):
    with Server(tmp_path, workers=2, trainers=3, database_url=postgres_url) as server:
        api = server.api
        request = {"model": "many", "dataset": api.upload(generate_loans(20)), "target": "repaid"}
        request["params"] = {"hidden": [2], "epochs": 1}
        new_connection = {"Connection": "close"}
        jobs = [
            api.expect_success(api.post("/v1/jobs", json=request, headers=new_connection))["id"]
            for _ in range(100)
        ]
        assert sorted(api.wait_for_job(job)["version"] for job in jobs) == list(range(1, 101))
        log = server.log.read_text()
        assert [log.count(f'"job": "{job}"') for job in jobs] == [1] * 100

        search = api.train("best", generate_loans(), target="repaid", **SEARCH)
        log_lines = [
            json.loads(line) for line in server.log.read_text().splitlines() if '"job"' in line
        ]
        trials = {trial["job"] for trial in search["leaderboard"]}
        assert len({line["worker"] for line in log_lines if line["job"] in trials}) > 1
