"""The schema. A change here needs a migration; a test compares the two."""

import secrets
from datetime import UTC, datetime

import sqlalchemy as sa
from sqlalchemy import JSON, BigInteger, Boolean, Column, Float, Integer, LargeBinary, Table, Text

metadata = sa.MetaData()


def get_utc_now() -> datetime:
    return datetime.now(UTC)


def generate_id() -> str:
    return secrets.token_hex(12)


class UtcDateTime(sa.TypeDecorator[datetime]):
    """UTC on both databases; SQLite stores no time zone."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


def _create_serial_table(name: str, *columns: sa.schema.SchemaItem) -> Table:
    """A table that is listed newest first, by `serial`."""
    serial = Column("serial", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)
    return Table(name, metadata, serial, _create_timestamp(), *columns, sqlite_autoincrement=True)


def _create_timestamp() -> Column[datetime]:
    return Column("created_at", UtcDateTime, nullable=False, default=get_utc_now)


def _create_model_key(*, primary_key: bool = False) -> Column[str]:
    foreign_key = sa.ForeignKey("models.name")
    return Column("model", Text, foreign_key, nullable=False, primary_key=primary_key)


def _create_sparse_index(table_name: str, column_name: str) -> sa.Index:
    """A partial index, which costs nothing for the rows whose column is null."""
    is_set = sa.column(column_name).is_not(None)
    name = f"ix_{table_name}_{column_name}"
    return sa.Index(name, column_name, sqlite_where=is_set, postgresql_where=is_set)


blobs = Table(
    "blobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("expires_at", UtcDateTime, index=True),  # null while it is referenced
    Column("job_id", Text),  # the job that is writing it; null once it is committed
)

chunks = Table(
    "chunks",
    metadata,
    Column("blob", Text, sa.ForeignKey("blobs.id"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

datasets = _create_serial_table(
    "datasets",
    Column("id", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("rows", BigInteger, nullable=False),
    Column("columns", JSON, nullable=False),
    Column("notes", JSON, nullable=False),
    Column("profile", JSON, nullable=False),
    Column("part_starts", JSON, nullable=False),  # the first row of each chunk
    Column("blob", Text, nullable=False),
)

models = _create_serial_table(
    "models",
    Column("name", Text, nullable=False, unique=True),
    # A soft delete, so that version numbers are never reused.
    Column("deleted", Boolean, nullable=False, default=False),
    Column("last_number", Integer, nullable=False, default=0),
    Column("newest", Integer),
    Column("changes", BigInteger, nullable=False, default=0),  # other processes poll this
    Column("generation", BigInteger, nullable=False, default=0),  # counts online model resets
    Column("revision", BigInteger, nullable=False, default=0),
    Column("checkpoint", Text),
    Column("log_predictions", Boolean, nullable=False, default=False),
    Column("retention_days", Float),
    Column("reference_column", Text, nullable=False, default="reference"),
    Column("tracking", Text, nullable=False, server_default="auto"),
    Column("has_erased_labels", Boolean, nullable=False, server_default=sa.false()),
    Column("shadow", JSON(none_as_null=True)),  # a version's number, or an alias
    Column("audit_columns", JSON, nullable=False, server_default="[]"),
)

versions = Table(
    "versions",
    metadata,
    _create_model_key(primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("algorithm", Text, nullable=False),
    Column("origin", Text, nullable=False),
    Column("parent", JSON),
    Column("dataset", Text),
    Column("job", Text, unique=True),
    Column("spec", JSON, nullable=False),
    Column("input_schema", JSON, nullable=False),
    Column("metrics", JSON),
    Column("online", JSON),
    Column("notes", JSON, nullable=False),
    Column("policy", JSON),
    Column("blob", Text, nullable=False),
    _create_timestamp(),
)

aliases = Table(
    "aliases",
    metadata,
    _create_model_key(primary_key=True),
    Column("alias", Text, primary_key=True),
    Column("version", Integer, nullable=False),
    sa.ForeignKeyConstraint(["model", "version"], ["versions.model", "versions.version"]),
)

alias_moves = _create_serial_table(
    "alias_moves",
    _create_model_key(),
    Column("alias", Text, nullable=False),
    Column("previous", Integer),
    Column("version", Integer),
    Column("by", Text),
    Column("comment", Text),
    sa.Index("ix_alias_moves_model", "model", "serial"),
)

version_notes = _create_serial_table(
    "version_notes",
    _create_model_key(),
    Column("version", Integer, nullable=False),
    Column("text", Text, nullable=False),
    Column("by", Text, nullable=False),
    sa.Index("ix_version_notes_version", "model", "version", "serial"),
)

updates = Table(
    "lessons",
    metadata,
    _create_model_key(primary_key=True),
    Column("revision", BigInteger, primary_key=True),  # after this update
    Column("data", LargeBinary, nullable=False),
)

traffic = Table(
    "traffic",
    metadata,
    _create_model_key(primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("day", sa.Date, primary_key=True),
    Column("requests", BigInteger, nullable=False),
    Column("rows", BigInteger, nullable=False),
    Column("bins", JSON, nullable=False),
)

predictions = _create_serial_table(
    "predictions",
    Column("id", Text, nullable=False, unique=True),
    _create_model_key(),
    Column("version", Integer, nullable=False),
    Column("revision", BigInteger, nullable=False),
    Column("reference", Text),
    Column("inputs", JSON, nullable=False),
    Column("answer", JSON, nullable=False),
    Column("target", JSON(none_as_null=True)),
    Column("labelled_at", UtcDateTime),
    Column("learned", Boolean, nullable=False, default=False),
    Column("audit", JSON(none_as_null=True)),
    Column("error", JSON(none_as_null=True)),  # why a shadow version has no answer
    Column("is_bulk", Boolean, nullable=False, server_default=sa.true()),
    Column("shadow_of", Text),  # the id of the served entry
    Column("snapshot", Text),  # the blob with the online model's weights, for deferred reasons
    _create_sparse_index("predictions", "shadow_of"),
    _create_sparse_index("predictions", "snapshot"),
    sa.Index("ix_predictions_model", "model", "serial"),
    sa.Index("ix_predictions_version", "model", "version", "labelled_at", "serial"),
    sa.Index("ix_predictions_reference", "model", "reference", "serial"),
    sa.Index("ix_predictions_created_at", "model", "created_at"),
)

shadow_queue = _create_serial_table(
    "shadow_queue",
    Column(
        "entry",
        Text,
        sa.ForeignKey("predictions.id", ondelete="CASCADE"),
        nullable=False,
        unique=True,
    ),
    _create_model_key(),
    Column("version", Integer, nullable=False),  # the shadow version
    Column("row", LargeBinary, nullable=False),  # its columns as they were sent: a JSON object
    Column("error", JSON(none_as_null=True)),  # why it cannot read the request
    sa.Index("ix_shadow_queue_version", "model", "version", "serial"),
)

jobs = _create_serial_table(
    "jobs",
    Column("id", Text, nullable=False, unique=True),
    Column("kind", Text, nullable=False),
    Column("model", Text, nullable=False, index=True),  # the model that it publishes to or reads
    Column("request", JSON, nullable=False),
    Column("dataset", Text, nullable=False),
    Column("source", JSON(none_as_null=True)),  # the version that it starts from or scores with
    Column("weights", Text),  # a snapshot of the source, if that is an online model
    Column("resolved", JSON(none_as_null=True)),  # the spec, as the first attempt resolved it
    Column("parent", Text, index=True),  # the search that this is a trial of
    Column("status", Text, nullable=False, index=True),
    Column("attempt", Integer, nullable=False),  # the fencing token
    Column("worker", Text),
    Column("parked", Boolean, nullable=False, default=False),  # waits for its trials or predecessor
    Column("crashes", Integer, nullable=False, default=0),  # since the last checkpoint
    Column("checkpoint", Text),
    Column("progress", JSON, nullable=False),
    Column("outcome", JSON, nullable=False),
    Column("result", Text),
    Column("started_at", UtcDateTime),
    Column("finished_at", UtcDateTime),
)

history = Table(
    "history",
    metadata,
    Column("job", Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("step", Integer, primary_key=True),
    Column("point", JSON, nullable=False),
)

workers = Table(
    "workers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("beats", BigInteger, nullable=False),
)

keys = _create_serial_table(
    "keys",
    Column("id", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("digest", Text, nullable=False, unique=True),
    Column("scopes", JSON, nullable=False),
    Column("models", JSON),
)

responses = Table(
    "replies",
    metadata,
    Column("route", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("reply", LargeBinary, nullable=False),
    Column("resource_id", Text, index=True),  # the dataset or job that the request created
    _create_timestamp(),
    sa.Index("ix_replies_created_at", "created_at"),
)
