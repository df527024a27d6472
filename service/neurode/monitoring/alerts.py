"""The conditions that operators alert on. They are read from the database, so every API process
reports the same values."""

import threading
from collections.abc import Iterator
from datetime import date, timedelta
from typing import Any, NamedTuple

import numpy as np

from neurode.analysis.drift import DriftDetector
from neurode.learning.report import GuardStatus, describe_guard
from neurode.registry.model_format import LoadedVersion
from neurode.registry.online_model import replay_update_log
from neurode.store import models, traffic, versions
from neurode.store.database import Connection
from neurode.store.models import ModelRecord
from neurode.store.pagination import Paging
from neurode.store.tables import get_utc_now
from neurode.store.traffic import Counts

DEFAULT_WINDOW_DAYS = 30


class ModelStatus(NamedTuple):
    name: str
    drift: dict[int, dict[str, Any]]
    """The drift report of each version that has traffic, and is in service or has an alias."""
    guard: GuardStatus | None
    """None if the online model has received no row."""


def get_window_start(day_count: int) -> date:
    """Return the first day of a window that ends today."""
    return get_utc_now().date() - timedelta(day_count - 1)


def build_drift_report(detector: DriftDetector, daily: dict[date, Counts]) -> dict[str, Any]:
    total = sum(daily.values(), Counts(bins=[0] * detector.size))
    return detector.build_report(np.array(total.bins, np.int64))


class StatusReader:
    """It keeps only the small parts that it needs, so a scrape evicts no model from serving."""

    def __init__(self) -> None:
        self._detectors: dict[tuple[str, int], DriftDetector] = {}
        self._guards: dict[tuple[str, int], GuardStatus] = {}
        self._lock = threading.Lock()

    def read_statuses(self, connection: Connection) -> list[ModelStatus]:
        with self._lock:
            detectors, guards, statuses = {}, {}, []
            for model in _iterate_models(connection):
                reports, guard = {}, None
                for number, daily in _iterate_traffic(connection, model):
                    detector = self._load_detector(connection, model, number)
                    detectors[model.name, number] = detector
                    reports[number] = build_drift_report(detector, daily)
                if model.revision:
                    guard = guards[model.name, model.changes] = self._load_guard(connection, model)
                statuses.append(ModelStatus(model.name, reports, guard))
            self._detectors, self._guards = detectors, guards
        return statuses

    def _load_detector(
        self, connection: Connection, model: ModelRecord, number: int
    ) -> DriftDetector:
        if detector := self._detectors.get((model.name, number)):
            return detector
        record = versions.get_version(connection, model, number)
        return LoadedVersion.read(connection, record).summary.drift

    def _load_guard(self, connection: Connection, model: ModelRecord) -> GuardStatus:
        cached = self._guards.get((model.name, model.changes))
        return cached or describe_guard(replay_update_log(connection, model).learning)


def _iterate_models(connection: Connection) -> Iterator[ModelRecord]:
    paging = Paging()
    while True:
        page = models.list_models(connection, paging, None)
        yield from (model for model in page.items if model.newest is not None)
        if page.next is None:
            return
        paging = Paging(cursor=int(page.next))


def _iterate_traffic(
    connection: Connection, model: ModelRecord
) -> Iterator[tuple[int, dict[date, Counts]]]:
    """A retired version is omitted, so that a promotion ends its alerts."""
    served = versions.resolve_selector(model, None) or model.newest
    assert served is not None
    start = get_window_start(DEFAULT_WINDOW_DAYS)
    for number in sorted({served, *model.aliases.values()}):
        if daily := traffic.read_daily_counts(connection, model.name, number, start):
            yield number, daily
