"""The processes that read large or compressed uploads, isolated from the API's CPU and memory."""

import multiprocessing
import os
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import suppress
from queue import Empty, Full, Queue

from neurode.errors import TooLarge
from neurode.jobs.ingestion import Upload, ingest_in_reader, initialize_reader


class ReaderPool:
    """Each executor has one process, because a worker's death fails all its executor's tasks.

    One executor is kept idle, as a process's imports take longer than reading most files.
    """

    def __init__(self) -> None:
        self._idle: Queue[ProcessPoolExecutor] = Queue(1)

    def start_idle_reader(self) -> None:
        self._release(_start_executor())

    def kill_readers(self) -> None:
        """A reader that outlived the server would reopen the database."""
        for process in multiprocessing.active_children():
            process.kill()
            process.join()
        with suppress(Empty):
            self._idle.get_nowait().shutdown()  # releases its named semaphores

    def ingest_upload(self, upload: Upload) -> bytes:
        executor = self._acquire()
        try:
            return executor.submit(ingest_in_reader, upload).result()
        except BrokenProcessPool, MemoryError:
            executor.shutdown()
            raise TooLarge(
                "out_of_memory",
                "Reading the file exceeded the memory limit, which depends on the server's free "
                "memory and NEURODE_MAX_UPLOAD_BYTES. Send fewer rows or columns.",
            ) from None
        finally:
            self._release(executor)

    def _acquire(self) -> ProcessPoolExecutor:
        # An executor that is broken or shut down raises RuntimeError.
        with suppress(Empty, RuntimeError):
            executor = self._idle.get_nowait()
            executor.submit(os.getpid).result()
            return executor
        return _start_executor()

    def _release(self, executor: ProcessPoolExecutor) -> None:
        try:
            self._idle.put_nowait(executor)
        except Full:
            executor.shutdown()


def _start_executor() -> ProcessPoolExecutor:
    executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initialize_reader)
    executor.submit(os.getpid)  # the first task starts the process
    return executor
