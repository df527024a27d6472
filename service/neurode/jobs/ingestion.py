"""Storing an uploaded file as a dataset, in the API process or in a reader process."""

import logging
import multiprocessing
import os
import resource
import signal
import sys
import threading
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import polars as pl
import psutil

from neurode.data.io import ReadOptions, read_table
from neurode.data.table import Table
from neurode.errors import NeurodeError
from neurode.jobs.source_files import FileSource, pack_source
from neurode.limits import get_limits
from neurode.logs import configure_logs
from neurode.settings import Settings
from neurode.store import datasets, idempotency
from neurode.store.database import Database
from neurode.system_memory import get_available_bytes

log = logging.getLogger(__name__)

_MAX_COMPRESSION_RATIO = 1000  # deflate's
_MAX_MEMORY_PER_FILE_BYTE = 16  # a CSV cell of 2 bytes takes 24 while it is parsed
_ALLOCATOR_RESERVE_BYTES = 2**29


@dataclass(frozen=True)
class Upload:
    path: Path
    name: str
    content_type: str | None
    options: ReadOptions
    request_key: idempotency.RequestKey | None


def ingest_upload(database: Database, upload: Upload) -> bytes:
    """Store the dataset, and return it as JSON."""
    table = read_table(upload.path, upload.name, upload.content_type, upload.options)
    source = FileSource(name=upload.name, content_type=upload.content_type, options=upload.options)
    chunks = pack_source(source, upload.path)
    return store_dataset(database, upload.name, table, upload.request_key, chunks)


def store_dataset(
    database: Database,
    name: str,
    table: Table,
    request_key: idempotency.RequestKey | None,
    source_chunks: Iterable[bytes] = (),
) -> bytes:
    """Return the dataset as JSON."""
    staged = datasets.stage_dataset(database, name, table, source_chunks)
    with database.write() as connection:
        response = idempotency.execute_once(
            connection,
            request_key,
            lambda: staged.commit(connection).model_dump_json().encode(),
        )
        staged.blob.discard_if_uncommitted(connection)  # a repeated request's copy of the rows
    return response


def initialize_reader() -> None:
    os.nice(10)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the API process handles Ctrl-C
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Rust code aborts at the memory limit
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    configure_logs(Settings().log_level)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def ingest_in_reader(upload: Upload) -> bytes:
    """Run `ingest_upload` under a memory limit, which raises MemoryError or aborts the process."""
    try:
        if sys.platform == "linux":  # elsewhere, RLIMIT_DATA does not cover mmap
            _limit_memory(upload.path.stat().st_size)
        with closing(Database(Settings().database_url)) as database:
            return ingest_upload(database, upload)
    except NeurodeError, MemoryError:
        raise
    except BaseException:  # a Rust panic is not an Exception, and cannot be pickled
        log.exception("Reading a file failed")
        raise RuntimeError("The reader process failed, and logged the traceback.") from None


def _limit_memory(file_bytes: int) -> None:
    """The limit also grows with `file_bytes`, so that a small decompression bomb stops early."""
    max_bytes = get_limits().upload_bytes
    budget = min(
        2 * max_bytes + _MAX_COMPRESSION_RATIO * file_bytes,
        _MAX_MEMORY_PER_FILE_BYTE * max_bytes,
        get_available_bytes(),
    )
    _, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
    limit = _measure_idle_bytes() + _ALLOCATOR_RESERVE_BYTES + budget
    if hard_limit != resource.RLIM_INFINITY:
        limit = min(limit, hard_limit)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, hard_limit))


@cache
def _measure_idle_bytes() -> int:
    pl.read_csv(b"x\n1\n")  # starts Polars' threads, whose stacks count towards the limit
    return int(psutil.Process().memory_info().data)
