"""The monitor route."""

from datetime import UTC, date, datetime, time
from typing import Annotated, Any

from fastapi import Query

from neurode.api.routing import InjectedDependencies, ModelNamePath, VersionQuery, create_api_router
from neurode.monitoring import alerts, production_metrics
from neurode.registry.online_model import OnlineModel
from neurode.store import traffic
from neurode.store.pagination import Record

router = create_api_router("/v1/models/{name}", "insight")

Days = Annotated[int, Query(ge=1, le=36_500, description="The window, today included.")]


class Day(Record):
    day: date
    requests: int
    rows: int


class TrafficReport(Record):
    requests: int
    rows: int
    days: list[Day]


class ShadowReport(Record):
    version: int
    pending: int
    """Logged rows that it has yet to score."""
    scored: int
    failed: int
    """Entries with an `error` in place of an answer."""


class Monitor(Record):
    model: str
    version: int
    revision: int
    traffic: TrafficReport
    drift: dict[str, Any]
    online: dict[str, Any] | None
    """The online model's prequential metrics."""
    outcomes: dict[str, Any] | None
    """Metrics of this version's labelled predictions in the log, whatever their age."""
    outcomes_by_month: list[dict[str, Any]]
    """For each month of prediction: the `labelled` and `unlabelled` counts, and main metrics."""
    groups: dict[str, list[dict[str, Any]]] | None
    """For each of the model's `audit_columns`: each group's `approval_rate` and `approval_ratio`
    among the decisions that were served in the window."""
    shadow: ShadowReport | None
    """The progress of the model's shadow version."""


@router.get("/monitor")
def monitor(
    service: InjectedDependencies,
    name: ModelNamePath,
    version: VersionQuery = None,
    days: Days = alerts.DEFAULT_WINDOW_DAYS,
) -> Monitor:
    """Traffic, drift against the training rows, live accuracy, and approvals by group."""
    model, servable = service.model_cache.reload_model(name, version)
    record, first_day = servable.version.record, alerts.get_window_start(days)
    service.traffic.flush_counts()
    with service.database.read() as connection:
        daily = traffic.read_daily_counts(connection, name, record.version, first_day)
        since = datetime.combine(first_day, time(), UTC)
        from_log: dict[str, Any] = {
            "outcomes": production_metrics.compute_outcome_metrics(connection, record),
            "outcomes_by_month": production_metrics.compute_monthly_outcomes(connection, record),
            "groups": production_metrics.compute_group_approvals(connection, model, record, since),
            "shadow": production_metrics.describe_shadow(connection, model),
        }
    total = sum(daily.values(), traffic.Counts())
    day_reports = [Day(day=day, requests=c.requests, rows=c.rows) for day, c in daily.items()]
    return Monitor(
        model=name,
        version=record.version,
        revision=servable.revision,
        traffic=TrafficReport(requests=total.requests, rows=total.rows, days=day_reports),
        drift=alerts.build_drift_report(servable.version.summary.drift, daily),
        online=servable.build_report() if isinstance(servable, OnlineModel) else None,
        **from_log,
    )
