"""Shadow versions, audit columns and deferred reasons in the prediction log."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("models", sa.Column("shadow", sa.JSON))
    op.add_column(
        "models", sa.Column("audit_columns", sa.JSON, nullable=False, server_default="[]")
    )
    op.add_column("predictions", sa.Column("audit", sa.JSON))
    op.add_column("predictions", sa.Column("error", sa.JSON))
    op.add_column(
        "predictions", sa.Column("is_bulk", sa.Boolean, nullable=False, server_default=sa.true())
    )
    for name in ("shadow_of", "snapshot"):
        op.add_column("predictions", sa.Column(name, sa.Text))
        is_set = sa.column(name).is_not(None)
        op.create_index(
            f"ix_predictions_{name}",
            "predictions",
            [name],
            sqlite_where=is_set,
            postgresql_where=is_set,
        )
    served_entry = sa.ForeignKey("predictions.id", ondelete="CASCADE")
    op.create_table(
        "shadow_queue",
        sa.Column("serial", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("entry", sa.Text, served_entry, nullable=False, unique=True),
        sa.Column("model", sa.Text, sa.ForeignKey("models.name"), nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("row", sa.LargeBinary, nullable=False),
        sa.Column("error", sa.JSON),
        sa.Index("ix_shadow_queue_version", "model", "version", "serial"),
        sqlite_autoincrement=True,
    )
