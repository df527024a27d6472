"""A model's tracking mode, and whether its replay buffer may hold erased predictions."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("models", sa.Column("tracking", sa.Text, nullable=False, server_default="auto"))
    op.add_column(
        "models",
        sa.Column("has_erased_labels", sa.Boolean, nullable=False, server_default=sa.false()),
    )
