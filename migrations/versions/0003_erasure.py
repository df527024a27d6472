"""Link stored replies and staged blobs to their resource, so that they are deleted with it."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("blobs", sa.Column("job_id", sa.Text))
    op.add_column("replies", sa.Column("resource_id", sa.Text))
    op.create_index("ix_replies_resource_id", "replies", ["resource_id"])
    replies = sa.table("replies", *map(sa.column, ("route", "key", "reply", "resource_id")))
    connection = op.get_bind()
    query = sa.select(replies).where(replies.c.route.in_(["datasets", "jobs"]))
    for row in connection.execute(query).all():
        update = replies.update().filter_by(route=row.route, key=row.key)
        connection.execute(update.values(resource_id=json.loads(row.reply)["id"]))
