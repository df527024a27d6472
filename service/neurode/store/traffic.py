"""Daily request and row counts for each version."""

from dataclasses import dataclass, field
from datetime import date
from itertools import zip_longest

from neurode.store import versions
from neurode.store.database import Connection, insert_if_absent
from neurode.store.tables import get_utc_now, traffic


@dataclass(frozen=True)
class Counts:
    requests: int = 0
    rows: int = 0
    bins: list[int] = field(default_factory=list)
    """Rows in each of the version's drift bins."""

    def __add__(self, other: Counts) -> Counts:
        bins = [left + right for left, right in zip_longest(self.bins, other.bins, fillvalue=0)]
        return Counts(self.requests + other.requests, self.rows + other.rows, bins)


def add_counts(connection: Connection, model: str, version: int, counts: Counts) -> None:
    if not versions.find_existing_numbers(connection, model, [version]):
        return
    today = {"model": model, "version": version, "day": get_utc_now().date()}
    if not insert_if_absent(connection, traffic, **today, **_build_row(counts)):
        row = connection.execute(traffic.select().filter_by(**today).with_for_update()).one()
        total = counts + Counts(row.requests, row.rows, row.bins)
        connection.execute(traffic.update().filter_by(**today).values(_build_row(total)))


def _build_row(counts: Counts) -> dict[str, object]:
    return {"requests": counts.requests, "rows": counts.rows, "bins": counts.bins}


def read_daily_counts(
    connection: Connection, model: str, version: int, since: date
) -> dict[date, Counts]:
    query = traffic.select().filter_by(model=model, version=version).where(traffic.c.day >= since)
    rows = connection.execute(query.order_by(traffic.c.day))
    return {row.day: Counts(row.requests, row.rows, row.bins) for row in rows}
