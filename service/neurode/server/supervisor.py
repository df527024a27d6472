"""`neurode serve` and `neurode worker`: start API and training processes, and restart any that die.

This module imports little, so that child processes start quickly.
"""

import gc
import logging
import multiprocessing
import os
import secrets
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from ipaddress import ip_address
from multiprocessing.connection import wait
from pathlib import Path

from tenacity import Retrying, stop_after_delay, wait_fixed

from neurode.errors import InvalidInput, NeurodeError
from neurode.locked_directories import create_locked_path
from neurode.logs import configure_logs
from neurode.settings import Settings

log = logging.getLogger(__name__)

type _Target = Callable[[str, str | None], None]
"""A child's entry point. It takes the child's id, and that of the process that it replaces."""

_EXIT_STARTUP_FAILED = 3
_STARTUP_SECONDS = 60
_STOP_TIMEOUT = 30
_MIN_RESTART_INTERVAL = 1.0
# The children of a killed server take a moment to exit and release the port.
_retry_bind = Retrying(stop=stop_after_delay(2), wait=wait_fixed(0.05), reraise=True)


def serve(host: str, port: int, workers: int, trainers: int) -> int:
    settings = Settings()
    configure_logs(settings.log_level)
    listener = _create_listener(host, port, has_key=settings.admin_key is not None)
    url_host = f"[{host}]" if ":" in host else host
    log.info("Starting", extra={"url": f"http://{url_host}:{listener.getsockname()[1]}"})
    with create_locked_path("metrics") as metrics_directory:
        metrics_directory.mkdir()
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(metrics_directory)
        children = [_Child("api", partial(_run_api, listener)) for _ in range(workers)]
        children += [_Child("trainer", partial(_run_trainer, None)) for _ in range(trainers)]
        return _supervise_children(children)


def supervise_worker(heartbeat_file: Path | None) -> int:
    configure_logs(Settings().log_level)
    return _supervise_children([_Child("trainer", partial(_run_trainer, heartbeat_file))])


def _create_listener(host: str, port: int, *, has_key: bool) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not has_key and not ip_address(address[0]).is_loopback:
            raise InvalidInput(
                "key_needed",
                f"--host must be a loopback address while no key is set, got {host}. "
                "Set NEURODE_ADMIN_KEY to a long random secret, or listen on 127.0.0.1.",
            )
        return _retry_bind(socket.create_server, address, family=family, backlog=2048)
    except OSError as error:
        detail = f"Cannot listen on {host}:{port}: {error.strerror}. Change --port or --host."
        raise InvalidInput("cannot_listen", detail) from error


class _Child:
    def __init__(self, role: str, target: _Target) -> None:
        self.role, self._target = role, target
        self.previous_id: str | None = None
        self._id: str | None = None
        self._start_time = 0.0

    def start(self) -> None:
        time.sleep(max(0.0, self._start_time + _MIN_RESTART_INTERVAL - time.monotonic()))
        self.previous_id, self._id = self._id, secrets.token_hex(8)
        self.process = multiprocessing.get_context("spawn").Process(
            target=_run_child, args=[self._target, self._id, self.previous_id], name=self.role
        )
        self.process.start()
        log.info("Started", extra={"role": self.role, "pid": self.process.pid})
        self._start_time = time.monotonic()


def _supervise_children(children: list[_Child]) -> int:
    stopping = threading.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: stopping.set())
    for child in children:
        child.start()
    status = 0
    while not stopping.is_set():
        wait([child.process.sentinel for child in children], timeout=0.1)
        for child in children:
            exit_code = child.process.exitcode
            if exit_code == _EXIT_STARTUP_FAILED and child.previous_id is None:
                status = exit_code
                stopping.set()
            elif exit_code is not None and not stopping.is_set():
                log.warning("Restarting", extra={"role": child.role, "exit": exit_code})
                child.start()
    for child in children:
        child.process.terminate()
    deadline = time.monotonic() + _STOP_TIMEOUT
    for child in children:
        child.process.join(max(0.0, deadline - time.monotonic()))
        child.process.kill()
        child.process.join()
    _merge_wal()
    return status


def _merge_wal() -> None:
    """Children exit with their connections open, so this process closes SQLite's last one."""
    from neurode.store.database import Database
    from neurode.store.sqlite_file import merge_wal

    with suppress(InvalidInput):  # the children have reported an invalid URL
        merge_wal(Database(Settings().database_url))


def _run_child(target: _Target, child_id: str, previous_id: str | None) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # Small matrix products gain nothing from threads, which also vary the summation order.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Imports and large responses allocate many objects and few reference cycles.
    gc.set_threshold(20_000)
    configure_logs(Settings().log_level)
    status, start_time = 0, time.monotonic()
    try:
        target(child_id, previous_id)
    except NeurodeError as error:
        cause = getattr(error.__cause__, "orig", None) or error.detail
        log.error(f"Cannot use the database that NEURODE_DATABASE_URL names: {cause}")
        status = _EXIT_STARTUP_FAILED
    except Exception:
        log.exception("Stopped by an unhandled exception")
        status = _EXIT_STARTUP_FAILED if time.monotonic() - start_time < _STARTUP_SECONDS else 1
    sys.stderr.flush()
    os._exit(status)  # a thread may still be inside a kernel or a query


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(3)
    os._exit(1)


def _run_api(listener: socket.socket, *_: object) -> None:
    from neurode.server.api_process import serve_api

    serve_api(Settings(), listener)


def _run_trainer(heartbeat_file: Path | None, worker_id: str, previous_id: str | None) -> None:
    # Before any import starts a thread: on Linux, each thread inherits its creator's niceness.
    os.nice(10)
    from neurode.jobs.worker import Worker

    Worker(Settings(), worker_id).run(previous_id, heartbeat_file)
