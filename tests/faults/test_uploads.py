"""Uploads that are interrupted."""

from contextlib import closing
from http.client import HTTPConnection

from tests.api.loans import generate_loans
from tests.support.server import Server
from tests.support.waiting import wait_until

CSV = generate_loans(2000).write_csv().encode()


def start_upload(server):
    """Send all but the last byte."""
    connection = HTTPConnection("127.0.0.1", server.port)
    connection.request("POST", "/v1/datasets", CSV[:-1], {"Content-Length": str(len(CSV))})
    return closing(connection)


def test_a_start_deletes_only_the_temporary_files_of_killed_servers(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def wait_for_uploads(count):
        wait_until(lambda: len([*tmp_path.glob("*/upload")]) == count, timeout=10)
        return set(tmp_path.glob("*/upload"))

    with Server(tmp_path, trainers=0) as running, Server(tmp_path, trainers=0) as killed:
        with start_upload(running):
            wait_for_uploads(1)
        wait_for_uploads(0)  # after a disconnect

        with start_upload(running) as connection:
            active_paths = wait_for_uploads(1)
            with start_upload(killed):
                wait_for_uploads(2)
                killed.kill()
            metrics_directories = set(tmp_path.glob("*/metrics"))
            killed.start()
            assert len(metrics_directories) == 2
            assert sum(directory.exists() for directory in metrics_directories) == 1
            assert "neurode_request_seconds_count" in running.api.get("/metrics").text
            assert set(tmp_path.glob("*/upload")) == active_paths
            connection.send(CSV[-1:])
            assert connection.getresponse().status == 201
    assert not [*tmp_path.glob("neurode-upload-*")]
