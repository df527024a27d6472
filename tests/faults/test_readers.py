"""Reader processes: their memory limit, and their exit with the server."""

import io
import os
import signal
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import psutil
import pytest
import xlsxwriter

from tests.data.files import build_zip
from tests.support.server import Server
from tests.support.waiting import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA")


def build_workbook(cells):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as workbook:
        sheet = workbook.add_worksheet()
        for address, value in cells.items():
            sheet.write(address, value)
    return content.getvalue()


def build_shared_string_bomb():
    """200 cells that refer to one 10 MB string."""
    content = build_workbook({f"A{row}": "PLACEHOLDER" for row in range(1, 201)})
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    return build_zip({k: v.replace(b"PLACEHOLDER", b"x" * 10**7) for k, v in entries.items()})


def build_parquet_bomb():
    """1 GB of strings in under 1 MB."""
    content = io.BytesIO()
    frame = pl.DataFrame({"a": ["x" * 10**7]}).lazy()
    pl.concat([frame] * 100).sink_parquet(content, row_group_size=1, statistics=False)
    return content.getvalue()


def get_reader(server):
    (reader,) = wait_until(psutil.Process(server.get_child_pids("api")[0]).children)
    return reader


def test_bombs_get_413_and_do_not_affect_other_uploads(tmp_path):
    bombs = [
        build_workbook({"A1": "a", "XFD1048576": 1}),
        build_shared_string_bomb(),
        build_parquet_bomb(),
    ]
    valid = build_workbook({"A1": "a", "B1": "b", "A2": 1, "B2": 2})
    with (
        Server(tmp_path, trainers=0, max_upload_bytes=20 * 2**20) as server,
        ThreadPoolExecutor(1) as pool,
    ):
        api, (api_pid,) = server.api, server.get_child_pids("api")
        for bomb in bombs:
            future = pool.submit(api.post, "/v1/datasets", content=bomb)
            api.upload(valid)
            response = future.result()
            assert (response.status_code, response.json()["code"]) == (413, "out_of_memory")
        api.upload(valid)
        assert server.get_child_pids("api") == [api_pid]
        assert len(api.get("/v1/datasets").json()["items"]) == len(bombs) + 1

        reader = get_reader(server)
        assert server.stop() == 0
        assert not reader.is_running()
    assert "leaked" not in server.log.read_text()


def test_a_reader_exits_when_its_api_process_is_killed(tmp_path):
    def has_exited(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    with Server(tmp_path, trainers=0) as server:
        reader = get_reader(server)
        os.kill(server.get_child_pids("api")[0], signal.SIGKILL)
        wait_until(lambda: has_exited(reader))
