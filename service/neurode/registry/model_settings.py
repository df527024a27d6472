"""A model's settings: its prediction log, its shadow version and its online learning."""

from typing import Annotated

from pydantic import AfterValidator, Field

from neurode.data.parsing.text import MAX_NAME_LENGTH, clean_name
from neurode.data.schema import Schema
from neurode.errors import InvalidInput
from neurode.learning.tracking import TrackingMode
from neurode.registry.serving import describe_output_change
from neurode.store import models, versions
from neurode.store.database import Connection, Database
from neurode.store.models import ModelRecord
from neurode.store.versions import LATEST
from neurode.strict import Selector, Strict

_MAX_AUDIT_COLUMNS = 20


def _clean_column_name(name: str) -> str:
    if not clean_name(name) or "\0" in name:
        raise ValueError("must name a column")
    return clean_name(name)


ColumnName = Annotated[str, Field(max_length=MAX_NAME_LENGTH), AfterValidator(_clean_column_name)]


class ModelSettings(Strict):
    """A field that is left out keeps its value."""

    log_predictions: bool = False
    """Store each prediction, and add its `id` to the reply."""
    retention_days: float | None = Field(default=None, gt=0, le=36_500)
    """Entries are erased at this age, those stored already too. Null keeps them."""
    reference_column: ColumnName = "reference"
    """The key of a row that holds your own name for the case, such as an application number."""
    audit_columns: list[ColumnName] = Field(default=[], max_length=_MAX_AUDIT_COLUMNS)
    """Keys of a row to log although the model does not read them, such as a protected attribute.
    `/monitor` gives the approval rates of their groups."""
    shadow: Selector | None = None
    """A version's number, or an alias, that also scores each logged request, after the response.
    Null turns that off."""
    tracking: TrackingMode = "auto"
    """Whether taught rows are learned one by one in order, with no guard. `auto` does so only
    while they have runs like those in the training rows."""


def update_settings(database: Database, name: str, settings: ModelSettings) -> ModelRecord:
    with database.write() as connection:
        record = models.get_model(connection, name, lock=True)
        if settings.log_predictions and record.newest is not None:
            for number in (record.newest, *record.aliases.values()):
                version = versions.get_version(connection, record, number)
                check_loggable(version.input_schema, number)
        models.update_model(connection, name, **settings.model_dump(exclude_unset=True))
        record = models.get_model(connection, name)
        if settings.shadow is not None:
            _validate_shadow(connection, record)
        return record


def _validate_shadow(connection: Connection, model: ModelRecord) -> None:
    if model.shadow == LATEST:
        raise InvalidInput(
            "invalid_shadow",
            "'shadow' must be a version's number or an alias, got 'latest', which changes as it "
            "learns. Give the newest version's number, or first freeze it with POST /versions.",
        )
    shadow = versions.select_version(connection, model, str(model.shadow))
    served = versions.get_version(connection, model, versions.resolve_selector(model, None))
    check_shadow_schema(shadow.input_schema, shadow.version, served.input_schema)
    if not model.log_predictions:
        detail = "A shadow version scores the logged requests, and this model logs none."
        raise InvalidInput("invalid_shadow", f"{detail} Also send 'log_predictions': true.")


def check_shadow_schema(schema: Schema, version: int, served: Schema) -> None:
    """One label must suit both versions."""
    check_loggable(schema, version)
    if change := describe_output_change(served, schema):
        detail = f"Version {version} cannot shadow the served version, as it {change}."
        raise InvalidInput("invalid_shadow", detail)


def check_loggable(schema: Schema, version: int) -> None:
    if schema.sequence or schema.window or any(each.type == "image" for each in schema.features):
        raise InvalidInput(
            "log_unsupported",
            f"The prediction log holds one table row for each answer, and version {version} reads "
            "sequences, windows or images. To use it, keep this model's 'log_predictions' false.",
        )
