"""An API process's startup, periodic tasks and shutdown."""

import logging
import threading
import time
from collections.abc import Callable

from neurode.algorithms import registry
from neurode.api import prometheus
from neurode.api.dependencies import Dependencies
from neurode.data.json_chunks import warm_up_json_kernels
from neurode.errors import NeurodeError
from neurode.inference.shadow_scoring import drain_shadow_queue
from neurode.inference.warm_up import warm_up_inference, warm_up_online_learning
from neurode.jobs import lifecycle
from neurode.jobs.heartbeats import HeartbeatMonitor
from neurode.locked_directories import delete_orphaned_directories
from neurode.online.guard_actions import purge_erased_labels
from neurode.store import blobs, idempotency, prediction_log, sqlite_file
from neurode.store.migration import migrate_database

log = logging.getLogger(__name__)

type Task = Callable[[], object]

_CACHE_POLL_SECONDS = 0.07  # another process's changes must be served within 250 ms
_METRICS_FLUSH_SECONDS = 0.2
_SHADOW_POLL_SECONDS = 0.25
_MAINTENANCE_SECONDS = 1.0
_ORPHAN_SWEEP_SECONDS = 30.0  # a killed server's children keep their locks for a few seconds
_REWRITE_SECONDS = 5.0
_SLOW_START_SECONDS = 3.0


def start_service(service: Dependencies) -> None:
    delete_orphaned_directories()
    migrate_database(service.database)
    service.api_keys.refresh()
    warm_up_json_kernels()  # before the event loop needs them
    registry.list_algorithms()  # imported here, as concurrent imports can deadlock
    threading.Thread(target=_warm_up, args=[service], daemon=True).start()
    _start_periodic_tasks(service)


def stop_service(service: Dependencies) -> None:
    service.stopping.set()
    service.readers.kill_readers()
    _run_task(service.traffic.flush_counts)
    _run_task(lambda: service.model_cache.save_checkpoints(only_idle=False))
    _run_task(lambda: sqlite_file.rewrite_file(service.database))


def _warm_up(service: Dependencies) -> None:
    start_time = time.monotonic()
    notice = "Compiling the prediction kernels. This happens once, and takes under a minute."
    notice_timer = threading.Timer(_SLOW_START_SECONDS, log.info, [notice])
    notice_timer.daemon = True
    notice_timer.start()
    try:
        warm_up_inference()
    except Exception as error:
        service.warm_up_error = error
        # The warm-up uses no user data, so the exception's message is safe to log.
        log.exception(f"Cannot compile the prediction kernels: {error}")
        return
    finally:
        notice_timer.cancel()
    service.is_warm = True
    log.info("Ready", extra={"seconds": round(time.monotonic() - start_time, 1)})
    _run_task(service.queue.open)
    _run_task(service.readers.start_idle_reader)
    warm_up_online_learning()


def _start_periodic_tasks(service: Dependencies) -> None:
    database = service.database
    heartbeats = HeartbeatMonitor(database, service.settings.worker_timeout)

    def release_abandoned_jobs() -> None:
        """Workers do this too, but all of them may have died."""
        for worker_id in heartbeats.find_dead_workers():
            lifecycle.release_worker_jobs(database, service.queue, worker_id)

    def schedule(interval: float, *tasks: Task) -> None:
        def run_loop() -> None:
            while not service.stopping.wait(interval):
                for task in tasks:
                    _run_task(task)

        threading.Thread(target=run_loop, daemon=True).start()

    schedule(_CACHE_POLL_SECONDS, service.api_keys.refresh)
    schedule(_CACHE_POLL_SECONDS, service.model_cache.poll_changes)
    schedule(
        _SHADOW_POLL_SECONDS,
        lambda: drain_shadow_queue(database, service.model_cache, service.stopping),
    )
    schedule(_ORPHAN_SWEEP_SECONDS, delete_orphaned_directories)
    schedule(_METRICS_FLUSH_SECONDS, service.traffic.aggregate_samples, prometheus.flush_durations)
    schedule(
        _MAINTENANCE_SECONDS,
        service.traffic.flush_counts,
        lambda: service.model_cache.save_checkpoints(only_idle=True),
        release_abandoned_jobs,
        lambda: blobs.delete_expired(database),
        lambda: idempotency.delete_expired(database),
        lambda: prediction_log.delete_expired(database),
        lambda: purge_erased_labels(database),
    )
    schedule(_MAINTENANCE_SECONDS, lambda: sqlite_file.purge_deleted_data(database))
    schedule(_REWRITE_SECONDS, lambda: sqlite_file.rewrite_file(database))


def _run_task(task: Task) -> None:
    try:
        task()
    except NeurodeError as error:
        log.debug("A background task will be retried", extra={"code": error.code})
    except Exception:
        log.exception("A background task failed")
