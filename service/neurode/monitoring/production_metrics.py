"""What the prediction log shows of a version: its outcomes, its groups and its shadow."""

from collections import defaultdict
from dataclasses import replace
from datetime import datetime
from typing import Any, get_args

import numpy as np
import polars as pl

from neurode.analysis.approvals import add_approval_ratios, get_risks
from neurode.analysis.policy import Decision
from neurode.monitoring.logged_scores import (
    build_audit_series,
    build_scored_rows,
    drop_superseded,
    limit_row_count,
)
from neurode.store import log_statistics, prediction_log, shadow_queue
from neurode.store.database import Connection
from neurode.store.models import ModelRecord
from neurode.store.prediction_log import EntryFilter
from neurode.store.versions import Version
from neurode.training.audit import assign_groups
from neurode.training.comparison import RATE_NAMES, ScoredRows
from neurode.training.metrics import Metrics, compute_ratio

_MAX_SCORED_ROWS = 20_000
_MAX_MONTHLY_ROWS = 100_000  # over all months
_MAX_AUDITED_ROWS = 100_000
_MONTHLY_KEYS = ("accuracy", "auc", "gini", "ks", "brier", "rmse", "mae", "r2", "targets")


def compute_outcome_metrics(connection: Connection, version: Version) -> Metrics | None:
    """Score the logged predictions that were labelled most recently."""
    labelled = EntryFilter(version.model, version=version.version, labelled=True, failed=False)
    total = prediction_log.count_entries(connection, labelled)
    if not total:
        return None
    limit = limit_row_count(version.input_schema, _MAX_SCORED_ROWS)
    outcomes = log_statistics.list_latest_outcomes(connection, labelled, limit)
    answers, targets, is_shadow = zip(*outcomes, strict=True)
    rows = build_scored_rows(version, answers, targets)
    metrics = {"labelled": total, **(rows.compute_metrics() or {"rows": 0})}
    if version.policy is not None:
        metrics["decisions"] = {
            name: {"rows": len(group), "bad_rate": compute_ratio(group.sum(), len(group))}
            for name in get_args(Decision)
            for group in [rows.is_bad[rows.find_decision(name) & ~np.array(is_shadow)]]
        }
    return metrics


def compute_monthly_outcomes(connection: Connection, version: Version) -> list[Metrics]:
    """By the month of the prediction, oldest first. A large month is scored on a sample."""
    selection = EntryFilter(version.model, version=version.version, failed=False)
    months = log_statistics.count_by_month(connection, selection)
    limit = limit_row_count(version.input_schema, _MAX_MONTHLY_ROWS) / max(len(months), 1)
    fractions = {m.month: limit / m.labelled_count for m in months if m.labelled_count > limit}
    outcomes = defaultdict(list)
    sample = log_statistics.sample_outcomes(
        connection, replace(selection, labelled=True), fractions
    )
    for month, answer, target in sample:
        outcomes[month].append((answer, target))
    return [
        {
            "month": month,
            "rows": row_count,
            "labelled": labelled_count,
            "unlabelled": row_count - labelled_count,
            "shadow_rows": shadow_count,
            **_summarize_outcomes(version, outcomes[month]),
        }
        for month, row_count, labelled_count, shadow_count in months
    ]


def _summarize_outcomes(version: Version, outcomes: list[tuple[dict[str, Any], Any]]) -> Metrics:
    rows = build_scored_rows(version, *zip(*outcomes, strict=True)) if outcomes else None
    scores = (rows and rows.compute_metrics()) or {"rows": 0}
    summary = {"scored_rows": scores["rows"]} | {k: scores[k] for k in _MONTHLY_KEYS if k in scores}
    if version.input_schema.positive is not None:
        summary |= {"predicted_bad_rate": None, "bad_rate": None}
        if rows and scores["rows"]:
            risks = get_risks(rows.schema, rows.outputs)[rows.is_labelled]
            summary["predicted_bad_rate"] = float(risks.mean())
            summary["bad_rate"] = float(rows.is_bad[rows.is_labelled].mean())
    return summary


def compute_group_approvals(
    connection: Connection, model: ModelRecord, version: Version, since: datetime
) -> dict[str, list[Metrics]] | None:
    """The served decisions' rates for each group of each audit column, largest group first."""
    if not model.audit_columns or version.input_schema.positive is None:
        return None
    selection = EntryFilter(model.name, version=version.version, since=since, shadow=False)
    audited = log_statistics.list_audited_answers(connection, selection, _MAX_AUDITED_ROWS)
    entries = drop_superseded(audited)
    rows = build_scored_rows(version, [e.answer for e in entries], [e.target for e in entries])
    return {
        name: _compute_group_rates(rows, [entry.audit for entry in entries], name)
        for name in model.audit_columns
    }


def _compute_group_rates(
    rows: ScoredRows, audits: list[dict[str, Any]], name: str
) -> list[Metrics]:
    """An entry from before `name` was an audit column is in none of its groups."""
    indices = [index for index, audit in enumerate(audits) if name in audit]
    if not indices:
        return []
    groups = assign_groups(build_audit_series(name, [audits[index][name] for index in indices]))
    masks = {key: rows.find_decision(decision)[indices] for decision, key in RATE_NAMES.items()}
    rates = pl.DataFrame({"value": groups, **masks}).group_by("value")
    report = rates.agg(pl.len().alias("rows"), pl.all().mean())
    is_missing = pl.col("value").is_null()
    report = report.sort(is_missing, "rows", "value", descending=[False, True, False])
    return add_approval_ratios(report.to_dicts())


def describe_shadow(connection: Connection, model: ModelRecord) -> dict[str, int] | None:
    """Count the shadow version's entries."""
    if (number := model.resolve_shadow()) is None:
        return None
    selection = EntryFilter(model.name, version=number, shadow=True)
    return {
        "version": number,
        "pending": shadow_queue.count_rows(connection, model.name, number),
        "scored": prediction_log.count_entries(connection, replace(selection, failed=False)),
        "failed": prediction_log.count_entries(connection, replace(selection, failed=True)),
    }
