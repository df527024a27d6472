"""Prometheus metrics, aggregated over a server's API processes."""

from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress

from prometheus_client import CollectorRegistry, Histogram, generate_latest, multiprocess
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from neurode.api.dependencies import Dependencies
from neurode.errors import Unavailable
from neurode.monitoring.alerts import ModelStatus
from neurode.store import jobs, shadow_queue, workers
from neurode.store.database import Database

_REQUEST_SECONDS = Histogram(
    "neurode_request_seconds",
    "Time from a request's arrival to its response.",
    ["method", "route", "status"],
    buckets=(0.0002, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60),
    registry=None,
)
_buffers: defaultdict[tuple[str, str, int], deque[float]] = defaultdict(deque)


def record_duration(method: str, route: str, status: int, seconds: float) -> None:
    """Buffer the duration, as `Histogram.observe` takes two locks and writes to shared memory."""
    _buffers[method, route, status].append(seconds)


def flush_durations() -> None:
    for labels, durations in list(_buffers.items()):
        histogram = _REQUEST_SECONDS.labels(*labels)
        with suppress(IndexError):  # the buffer is empty
            while True:
                histogram.observe(durations.popleft())


class _DatabaseCollector(Collector):
    def __init__(self, service: Dependencies) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        gauges: list[Metric] = []
        database = self._service.database
        with suppress(Unavailable), database.read() as connection:
            job_gauge = GaugeMetricFamily("neurode_jobs", "Unfinished jobs.", labels=["status"])
            for status, job_count in jobs.count_unfinished(connection).items():
                job_gauge.add_metric([status], job_count)
            worker_count = workers.count_running(connection)
            worker_gauge = GaugeMetricFamily("neurode_trainers", "Trainers.", worker_count)
            statuses = self._service.status_reader.read_statuses(connection)
            gauges = [job_gauge, worker_gauge, _build_backlog_gauge(database)]
            gauges += [*_build_drift_gauges(statuses), *_build_guard_gauges(statuses)]
        yield GaugeMetricFamily("neurode_database_up", "Whether queries succeed.", bool(gauges))
        yield from gauges


def _create_gauge(name: str, description: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"neurode_{name}", description, labels=["model", *labels])


def _build_drift_gauges(statuses: list[ModelStatus]) -> list[Metric]:
    """A column that is not tested, or has too few rows, has no sample."""
    detected = _create_gauge("drift_detected", "Whether any column has drifted.", "version")
    labels = "version", "kind", "column"
    psi = _create_gauge("drift_psi", "The population stability index.", *labels)
    threshold = _create_gauge("drift_psi_threshold", "The index above which it drifts.", *labels)
    for status in statuses:
        for number, report in status.drift.items():
            version = [status.name, str(number)]
            detected.add_metric(version, report["status"] == "drifted")
            for kind, key in (("feature", "features"), ("score", "score")):
                for column, entry in report[key].items():
                    if entry["psi"] is not None:
                        psi.add_metric([*version, kind, column], entry["psi"])
                        threshold.add_metric([*version, kind, column], entry["alarm_at"])
    return [detected, psi, threshold]


def _build_guard_gauges(statuses: list[ModelStatus]) -> list[Metric]:
    held = _create_gauge("update_guard_held_rows", "Rows kept out of the served weights.")
    holding = _create_gauge("update_guard_holding", "Whether it holds rows for a reason.", "reason")
    for name, _, guard in statuses:
        held.add_metric([name], guard["held_rows"] if guard else 0)
        if guard and guard["reason"]:
            holding.add_metric([name, guard["reason"]], 1)
    return [held, holding]


def _build_backlog_gauge(database: Database) -> Metric:
    gauge = _create_gauge("shadow_pending_rows", "Logged rows that wait to be scored.", "version")
    for (name, number), row_count in shadow_queue.read_backlog(database).items():
        gauge.add_metric([name, str(number)], row_count)
    return gauge


def render_metrics(service: Dependencies) -> bytes:
    flush_durations()
    with suppress(Unavailable):
        service.traffic.flush_counts()
    registry = CollectorRegistry()
    registry.register(_DatabaseCollector(service))
    multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)
