"""Read-only queries that summarise the prediction log."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from neurode.store.database import Connection
from neurode.store.prediction_log import EntryFilter, Target
from neurode.store.tables import predictions

_columns = predictions.c
_MONTH = sa.func.substr(sa.cast(_columns.created_at, sa.Text), 1, 7)
_SAMPLE_DIGITS = 6


class Outcome(NamedTuple):
    answer: dict[str, Any]
    target: Target
    is_shadow: bool


class MonthCounts(NamedTuple):
    month: str
    row_count: int
    labelled_count: int
    shadow_count: int


def list_latest_outcomes(
    connection: Connection, selection: EntryFilter, limit: int
) -> list[Outcome]:
    """The most recently labelled first."""
    query = sa.select(_columns.answer, _columns.target, _columns.shadow_of.is_not(None))
    query = query.where(selection.build_condition())
    query = query.order_by(_columns.labelled_at.desc(), _columns.serial.desc())
    return [Outcome(*row) for row in connection.execute(query.limit(limit))]


def count_by_month(connection: Connection, selection: EntryFilter) -> list[MonthCounts]:
    """Oldest first. A month, such as 2026-01, is in UTC."""
    counted = _columns.serial, _columns.labelled_at, _columns.shadow_of
    query = sa.select(_MONTH.label("month"), *map(sa.func.count, counted))
    query = query.where(selection.build_condition()).group_by("month").order_by("month")
    return [MonthCounts(*row) for row in connection.execute(query)]


def sample_outcomes(
    connection: Connection, selection: EntryFilter, fractions: dict[str, float]
) -> Iterator[tuple[str, dict[str, Any], Target]]:
    """Yield the month, answer and target of a uniform sample of entries. `fractions` has the
    sampled share of each month that is not read whole."""
    query = sa.select(_MONTH, _columns.answer, _columns.target).where(selection.build_condition())
    if fractions:
        # An id's suffix is random, so comparing it with a bound samples uniformly.
        bounds = {
            month: f"{int(fraction * 16**_SAMPLE_DIGITS):0{_SAMPLE_DIGITS}x}"
            for month, fraction in fractions.items()
        }
        suffix = sa.func.substr(_columns.id, sa.func.length(_columns.id) - _SAMPLE_DIGITS + 1)
        query = query.where(suffix < sa.case(bounds, value=_MONTH, else_="g"))
    yield from connection.execute(query)


def list_audited_answers(connection: Connection, selection: EntryFilter, limit: int) -> list[Any]:
    """Return the `reference`, `target`, `audit` and `answer` of the newest audited entries."""
    query = sa.select(*_columns["reference", "target", "audit", "answer"])
    query = query.where(selection.build_condition(), _columns.audit.is_not(None))
    return list(connection.execute(query.order_by(_columns.serial.desc()).limit(limit)))


def list_answer_pairs(
    connection: Connection, selection: EntryFilter, numbers: list[int], limit: int
) -> list[Any]:
    """Return the newest requests that one of the versions `numbers` served and the other shadowed:
    their `reference`, `target`, served `version` and `answer`, and `shadow_answer` and `error`."""
    shadows = predictions.alias("shadows")
    query = sa.select(
        *_columns["reference", "target", "version", "answer"],
        shadows.c.answer.label("shadow_answer"),
        shadows.c.error,
    )
    query = query.join_from(predictions, shadows, shadows.c.shadow_of == _columns.id)
    query = query.where(selection.build_condition(), _columns.version.in_(numbers))
    query = query.where(shadows.c.version.in_(numbers)).order_by(_columns.serial.desc())
    return list(connection.execute(query.limit(limit)))
