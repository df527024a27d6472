"""Reviewing a version: its validation report and its notes."""

from fastapi.responses import HTMLResponse

from neurode.api.routing import (
    Caller,
    InjectedDependencies,
    ModelNamePath,
    PagingQuery,
    VersionPath,
    create_api_router,
)
from neurode.report import read_history, render_report
from neurode.store import models, version_notes, versions
from neurode.store.pagination import Page
from neurode.store.version_notes import Note
from neurode.strict import FreeText, Strict

router = create_api_router("/v1/models/{name}/versions/{version}", "versions")


class NoteRequest(Strict):
    text: FreeText


@router.get("/report", response_class=HTMLResponse)
def get_report(
    service: InjectedDependencies, caller: Caller, name: ModelNamePath, version: VersionPath
) -> HTMLResponse:
    """The validation report: one printable HTML page, with no script or external resource."""
    with service.database.read() as connection:
        model = models.get_model(connection, name)
        record = versions.select_version(connection, model, version)
        history = read_history(connection, model, record, can_read_datasets=caller.models is None)
    servable = service.model_cache.reload_model(name, str(record.version))[1]
    report = render_report(servable.version, history)
    security_policy = f"{report.content_security_policy}; frame-ancestors 'none'"
    return HTMLResponse(report.html, headers={"Content-Security-Policy": security_policy})


@router.post("/notes", status_code=201)
def add_note(
    service: InjectedDependencies,
    caller: Caller,
    name: ModelNamePath,
    version: VersionPath,
    request: NoteRequest,
) -> Note:
    """The note records the key's name and the time. It cannot be changed or deleted."""
    with service.database.write() as connection:
        record = versions.select_version(
            connection, models.get_model(connection, name, lock=True), version
        )
        return version_notes.add_note(connection, record, request.text, caller.name)


@router.get("/notes")
def list_notes(
    service: InjectedDependencies, name: ModelNamePath, version: VersionPath, paging: PagingQuery
) -> Page[Note]:
    """The notes that users added. The version's own `notes` field has those of its training."""
    with service.database.read() as connection:
        record = versions.select_version(connection, models.get_model(connection, name), version)
        return version_notes.list_notes(connection, record, paging)
