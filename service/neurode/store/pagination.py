"""Cursor pagination."""

from dataclasses import dataclass

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict

from neurode.store.database import Connection, Select


class Record(BaseModel):
    """A database row. Responses include every field that is not excluded."""

    model_config = ConfigDict(
        frozen=True,
        from_attributes=True,
        use_attribute_docstrings=True,
        json_schema_serialization_defaults_required=True,
    )


class Page[Item](BaseModel):
    items: list[Item]
    next: str | None
    """The `cursor` of the next page, if there is one."""


@dataclass(frozen=True)
class Paging:
    limit: int = 100
    cursor: int | None = None


def read_page[Item: Record](
    connection: Connection, query: Select, order: sa.Column[int], paging: Paging, record: type[Item]
) -> Page[Item]:
    if paging.cursor is not None:
        query = query.where(order < paging.cursor)
    rows = connection.execute(query.order_by(order.desc()).limit(paging.limit + 1)).all()
    items = rows[: paging.limit]
    return Page(
        items=[record.model_validate(row) for row in items],
        next=str(getattr(items[-1], order.name)) if len(rows) > len(items) else None,
    )


def paginate_items[Item](items: list[Item], paging: Paging) -> Page[Item]:
    """For a short collection that is already in memory."""
    start = paging.cursor or 0
    end = start + paging.limit
    return Page(items=items[start:end], next=str(end) if end < len(items) else None)
