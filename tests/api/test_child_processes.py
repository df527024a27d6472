"""The trainer and reader processes that run beside the API."""

import gzip
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.api.loans import generate_loans, train_loan_model
from tests.support.waiting import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

LARGE_FILE = gzip.compress(generate_loans(30_000).write_csv().encode(), 1)


def list_readers(server):
    (api_pid,) = server.get_child_pids("api")
    pids = []
    for children in Path(f"/proc/{api_pid}/task").glob("*/children"):
        with suppress(OSError):
            pids += map(int, children.read_text().split())
    return pids


def test_one_reader_waits_for_large_files_and_a_dead_one_is_replaced(server, api):
    wait_until(lambda: list_readers(server))
    api.upload(LARGE_FILE)
    (first,) = list_readers(server)
    api.upload(LARGE_FILE)
    assert list_readers(server) == [first]

    os.kill(first, signal.SIGKILL)
    wait_until(lambda: not psutil.pid_exists(first))
    assert api.expect_success(api.get(f"/v1/datasets/{api.upload(LARGE_FILE)}"))["rows"] == 30_000
    (second,) = list_readers(server)
    assert second != first


def test_trainers_and_readers_have_a_lower_priority_than_the_api(server, api, name):
    train_loan_model(api, name)
    api.upload(LARGE_FILE)
    api_niceness = os.getpriority(os.PRIO_PROCESS, server.get_child_pids("api")[0])
    for pid in server.get_child_pids("trainer") + list_readers(server):
        assert os.getpriority(os.PRIO_PROCESS, pid) == min(api_niceness + 10, 19)
