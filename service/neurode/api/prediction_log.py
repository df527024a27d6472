"""Routes for the prediction log and its labels."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated

from fastapi import Depends, Path, Query

from neurode.api.auth import authorize_key
from neurode.api.models import get_model
from neurode.api.routing import (
    Caller,
    InjectedDependencies,
    ModelNamePath,
    PagingQuery,
    create_api_router,
    require_scope,
)
from neurode.errors import InvalidInput
from neurode.inference.logged_reasons import add_deferred_reasons
from neurode.monitoring import labelled_dataset, log_entries
from neurode.online import labels
from neurode.online.labels import Labelled, LabelRequest
from neurode.registry.model_settings import ModelSettings, update_settings
from neurode.store import models, prediction_log
from neurode.store.datasets import Dataset
from neurode.store.models import ModelRecord
from neurode.store.pagination import Page, Record
from neurode.store.prediction_log import EntryFilter, LogEntry
from neurode.store.tables import get_utc_now

router = create_api_router("/v1/models/{name}", "prediction log")

PredictionId = Annotated[str, Path(description="The `id` in the predict response.")]
Since = Annotated[datetime | None, Query(description="Predicted at this time or later.")]
Before = Annotated[datetime | None, Query(description="Predicted before this time.")]
Reference = Annotated[
    str | None,
    Query(
        min_length=1,
        max_length=log_entries.MAX_REFERENCE_LENGTH,
        description="The caller's identifier for a case.",
    ),
]
_REASONS_DESCRIPTION = (
    "Whether to compute deferred reasons. By default they are computed, except for shadow entries "
    "and requests of over 50 rows, unless those are among the first 50 listed by `reference`."
)


class Erased(Record):
    deleted: int


async def _parse_selection(
    name: ModelNamePath,
    reference: Reference = None,
    version: Annotated[int | None, Query(ge=1, lt=2**31, description="A number.")] = None,
    since: Since = None,
    before: Before = None,
) -> EntryFilter:
    reference = reference and log_entries.normalize_reference(reference)
    return EntryFilter(name, reference, version, parse_timestamp(since), parse_timestamp(before))


def parse_timestamp(timestamp: datetime | None) -> datetime | None:
    if timestamp is not None and not 1900 <= timestamp.year < 9999:
        detail = f"'since' and 'before' must be in the years 1900 to 9998, got {timestamp.year}."
        raise InvalidInput("invalid_request", detail)
    return timestamp and timestamp.replace(tzinfo=timestamp.tzinfo or UTC)


SelectionQuery = Annotated[EntryFilter, Depends(_parse_selection)]


def _add_reasons(
    service: InjectedDependencies, name: str, entries: list[LogEntry]
) -> list[LogEntry]:
    return add_deferred_reasons(service.database, service.model_cache, name, entries)


@router.patch("")
def change_log_settings(
    service: InjectedDependencies, name: ModelNamePath, settings: ModelSettings
) -> ModelRecord:
    """Turning the log off keeps its entries."""
    record = update_settings(service.database, name, settings)
    service.model_cache.refresh_model(name)
    return record


@router.get("/predictions")
def list_predictions(
    service: InjectedDependencies,
    selection: SelectionQuery,
    paging: PagingQuery,
    labelled: Annotated[bool | None, Query(description="Whether the outcome is known.")] = None,
    shadow: Annotated[bool | None, Query(description="Whether it is a shadow entry.")] = None,
    failed: Annotated[bool | None, Query(description="Whether it has an `error`.")] = None,
    reasons: Annotated[bool | None, Query(description=_REASONS_DESCRIPTION)] = None,
) -> Page[LogEntry]:
    """Reasons take milliseconds for each entry, the first time that it is read."""
    selection = replace(selection, labelled=labelled, shadow=shadow, failed=failed)
    with service.database.read() as connection:
        models.get_model(connection, selection.model)
        page = prediction_log.list_entries(connection, selection, paging)
    explained = page.items if reasons else []
    if reasons is None:
        newest_count = log_entries.MAX_EXPLAINED_ROWS if selection.reference else 0
        explained = [e for i, e in enumerate(page.items) if i < newest_count or not e.is_bulk]
    by_id = {entry.id: entry for entry in _add_reasons(service, selection.model, explained)}
    return Page(items=[by_id.get(entry.id, entry) for entry in page.items], next=page.next)


@router.delete("/predictions")
def erase_predictions(
    service: InjectedDependencies,
    name: ModelNamePath,
    reference: Reference = None,
    erase_all: Annotated[bool, Query(alias="all", description="Erase the whole log.")] = False,
) -> Erased:
    """Erase the entries with one `reference`, or all entries."""
    if erase_all == (reference is not None):
        detail = "Give exactly one of ?reference=..., to erase one customer, and ?all=true."
        raise InvalidInput("invalid_request", detail)
    get_model(service, name)
    # Exclude entries logged during the call, so that it terminates.
    selection = EntryFilter(name, before=get_utc_now())
    if reference is not None:
        selection = EntryFilter(name, reference=log_entries.normalize_reference(reference))
    return Erased(deleted=sum(prediction_log.erase_entries(service.database, selection)))


@router.post("/predictions/dataset", status_code=201)
def dataset_from_outcomes(
    service: InjectedDependencies,
    caller: Caller,
    selection: SelectionQuery,
    after: Annotated[str | None, Query(description="A dataset whose rows come first.")] = None,
) -> Dataset:
    """The inputs and outcomes of the labelled entries, to train on."""
    authorize_key(caller, "admin", None)  # a dataset belongs to no one model
    get_model(service, selection.model)
    return labelled_dataset.create_labelled_dataset(service.database, selection, after)


@router.get("/predictions/{prediction}")
def get_prediction(
    service: InjectedDependencies, name: ModelNamePath, prediction: PredictionId
) -> LogEntry:
    with service.database.read() as connection:
        models.get_model(connection, name)
        entry = prediction_log.get_entry(connection, name, prediction)
    return _add_reasons(service, name, [entry])[0]


@router.delete("/predictions/{prediction}", status_code=204)
def erase_prediction(
    service: InjectedDependencies, name: ModelNamePath, prediction: PredictionId
) -> None:
    with service.database.write() as connection:
        models.get_model(connection, name)
        entry = prediction_log.get_entry(connection, name, prediction)
        prediction_log.delete_entries(connection, [entry.serial])


@router.post("/labels")
@require_scope("learn")
def post_labels(
    service: InjectedDependencies, name: ModelNamePath, request: LabelRequest
) -> Labelled:
    """Outcomes of logged predictions. The call is idempotent."""
    return labels.post_labels(service.database, service.online_learning, name, request)
