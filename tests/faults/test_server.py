"""Starting, stopping and restoring a server."""

import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.api.loans import (
    LONG_RUNNING_PARAMS,
    assert_problem,
    generate_applicants,
    generate_loans,
    post_learn,
    train_loan_model,
)
from tests.support.server import Process, Server
from tests.support.waiting import wait_until

requires_linux = pytest.mark.skipif(not Path("/proc/self").exists(), reason="reads /proc")


def run_failing_command(directory, *arguments, **settings):
    with Process(list(arguments), directory / "command.log", **settings) as command:
        assert command.process.wait(120) != 0
        return command.log.read_text()


def test_only_loopback_is_served_without_a_key(tmp_path):
    assert "NEURODE_ADMIN_KEY" in run_failing_command(tmp_path, "serve", "--host", "0.0.0.0")


def test_invalid_settings_are_named(tmp_path):
    assert "NEURODE_MAX_COLUMNS" in run_failing_command(tmp_path, "serve", max_columns="many")
    log = run_failing_command(
        tmp_path, "serve", "--port=0", "--trainers=0", database_url="mysql://u:secret@x"
    )
    assert "NEURODE_DATABASE_URL" in log and "secret" not in log


def test_a_file_that_is_not_a_database_fails_startup(tmp_path):
    (tmp_path / "notes.txt").write_text("Not a database. " * 100)
    url = f"sqlite:///{tmp_path / 'notes.txt'}"
    assert "not a database" in run_failing_command(
        tmp_path, "serve", "--port=0", "--trainers=0", database_url=url
    )


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and stat.read_text().rpartition(")")[2].split()[0] != "Z"


@requires_linux
def test_nothing_acknowledged_is_lost_to_a_kill_a_full_disk_or_a_restore(tmp_path):
    rows = generate_applicants(200)
    with Server(tmp_path) as server:
        api = server.api
        train_loan_model(api, "m")
        request = {"model": "long", "dataset": api.upload(generate_loans()), "target": "repaid"}
        request |= {"params": LONG_RUNNING_PARAMS, "validation": 0}
        job = api.expect_success(api.post("/v1/jobs", json=request))["id"]
        wait_until(lambda: api.wait_for_job(job, 0.1)["progress"]["epoch"])

        # A limit on file size fails writes as a full disk does.
        (pid,) = server.get_child_pids("api")
        max_size = (tmp_path / "neurode.db-wal").stat().st_size + 100_000
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (max_size, resource.RLIM_INFINITY))
        revision = 0
        while (response := post_learn(api, "m", rows)).is_success:
            revision = response.json()["revision"]
        assert assert_problem(response, 503) and "retry-after" in response.headers
        assert api.post("/v1/models/m/predict", json={"rows": rows}).json()["revision"] == revision
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert api.expect_success(post_learn(api, "m", rows))["revision"] == revision + len(rows)

        expected, children = (
            api.predict("m", rows),
            server.get_child_pids("api") + server.get_child_pids("trainer"),
        )
        with Process(
            ["backup", str(tmp_path / "copy.db")], server.log, **server.settings
        ) as backup:
            assert backup.process.wait(120) == 0
        os.kill(server.process.pid, signal.SIGKILL)
        server.process.wait()
        wait_until(lambda: not any(map(is_running, children)))

    with Server(tmp_path, trainers=0, database_url=f"sqlite:///{tmp_path / 'copy.db'}") as restored:
        assert restored.api.predict("m", rows) == expected
        with ThreadPoolExecutor(1) as client:
            waiting = client.submit(restored.api.wait_for_job, job)
            restored.api.expect_success(post_learn(restored.api, "m", rows))
            assert restored.stop() == 0
            assert waiting.result()["id"] == job
