"""The commands for the prediction log, outcomes, monitoring and comparing versions."""

from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from neurode.cli.monitoring_reports import format_comparison, format_monitor_report
from neurode.cli.options import (
    ModelName,
    ReadOverrides,
    TableFile,
    VersionOption,
    parse_assignments,
)
from neurode.cli.session import CREATED_COLUMN, Columns, Session, format_table, pass_session
from neurode.errors import NeurodeError

commands = typer.Typer()

_SETTING_NAMES = (
    "log_predictions",
    "reference_column",
    "audit_columns",
    "retention_days",
    "shadow",
)
_ENTRY_COLUMNS: Columns = {
    "Id": "id",
    **CREATED_COLUMN,
    "Reference": "reference",
    "Version": lambda entry: f"{entry['version']}{' (shadow)' if entry['shadow_of'] else ''}",
    "Answer": lambda entry: _summarize_answer(entry["answer"] or entry["error"]),
    "Outcome": "target",
}
Since = Annotated[str | None, typer.Option(help="Only predictions from this date or time on.")]
Before = Annotated[str | None, typer.Option(help="Only predictions before this date or time.")]


@commands.command("configure")
@pass_session
def configure_model(
    session: Session,
    model: ModelName,
    log: Annotated[bool | None, typer.Option(help="Store each prediction.")] = None,
    reference_column: Annotated[
        str | None, typer.Option(help="The column with your own name for a case.")
    ] = None,
    audit: Annotated[
        list[str] | None,
        typer.Option(help="A column to log for approval ratios. Repeatable; '' for none."),
    ] = None,
    retention_days: Annotated[
        str | None, typer.Option(help="Erase entries at this age; '' keeps them.")
    ] = None,
    shadow: Annotated[
        str | None,
        typer.Option(help="A version or alias that also scores each logged request; '' for none."),
    ] = None,
) -> None:
    """Show or change a model's prediction log and shadow version."""
    values = log, reference_column, audit, retention_days, shadow
    settings: dict[str, Any] = {
        name: None if value == "" else value
        for name, value in zip(_SETTING_NAMES, values, strict=True)
        if value is not None
    }
    if audit:
        settings["audit_columns"] = [name for name in audit if name]
    client = session.client
    record: Any = client.update_model(model, **settings) if settings else client.model(model)
    rows = [(name, record[name]) for name in _SETTING_NAMES]
    session.print_result(record, format_table(["Setting", "Value"], rows))


@commands.command("log")
@pass_session
def list_predictions(
    session: Session,
    model: ModelName,
    reference: Annotated[str | None, typer.Option(help="Only this case's entries.")] = None,
    version: Annotated[int | None, typer.Option(help="Only this version's entries.")] = None,
    since: Since = None,
    before: Before = None,
    limit: Annotated[int, typer.Option(min=1, help="The most entries to list.")] = 20,
) -> None:
    """List logged predictions, newest first."""
    filters = {"reference": reference, "version": version, "since": since, "before": before}
    entries = session.client.list_predictions(
        model, limit=min(limit, 1000), reasons=session.as_json, **filters
    )
    session.print_table(list(islice(entries, limit)), _ENTRY_COLUMNS)


def _summarize_answer(answer: dict[str, Any]) -> object:
    keys = ("decision", "label", "values", "cluster", "code")
    return next((answer[key] for key in keys if key in answer), None)


@commands.command("label")
@pass_session
def post_labels(
    session: Session,
    model: ModelName,
    file: TableFile,
    learn: Annotated[bool, typer.Option("--learn", help="Also update the online model.")] = False,
    read: ReadOverrides = None,
) -> None:
    """Store the outcomes of logged predictions. The file has the model's target or the columns
    that it is derived from, and its reference column or else `id`."""
    from neurode.cli.files import read_labels

    counts, sent_count = dict.fromkeys(["labelled", "corrected", "learned"], 0), 0
    for labels in read_labels(session, file, parse_assignments(read), model):
        try:
            response = session.client.post_labels(model, labels, learn=learn)
        except NeurodeError as error:
            if sent_count:
                prefix = (
                    f"The first {sent_count:,} labels were stored. For the next {len(labels):,}: "
                )
                raise type(error)(error.code, prefix + error.detail, error.cells) from None
            raise
        sent_count += len(labels)
        counts = {name: count + response[name] for name, count in counts.items()}
    message = "Labelled {labelled:,} predictions, corrected {corrected:,} and learned {learned:,}."
    session.print_result(counts, [message.format(**counts)])


@commands.command("monitor")
@pass_session
def monitor_model(
    session: Session,
    model: ModelName,
    version: VersionOption = None,
    days: Annotated[int, typer.Option(help="The window for traffic, drift and groups.")] = 30,
) -> None:
    """Show drift, outcomes by month and approval ratios by group."""
    report = session.client.monitor(model, version, days)
    session.print_result(report, format_monitor_report(report))


@commands.command("compare")
@pass_session
def compare_versions(
    session: Session,
    model: ModelName,
    versions: Annotated[list[str], typer.Argument(help="2 to 5. The first is the reference.")],
    data: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="A file to upload. By default, the log."),
    ] = None,
    weight: Annotated[str | None, typer.Option(help="The file's column of sample weights.")] = None,
    since: Since = None,
    before: Before = None,
    read: ReadOverrides = None,
) -> None:
    """Compare versions on the same rows: paired differences, approval rates and swap sets."""
    dataset = session.client.upload(data, **parse_assignments(read)) if data else None
    options = {"weight": weight, "since": since, "before": before}
    comparison = session.client.compare(model, versions, dataset, **options)
    session.print_result(comparison, format_comparison(comparison))
