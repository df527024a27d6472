"""`neurode policy` and `neurode score`."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from neurode.cli.options import (
    ModelName,
    ReadOverrides,
    TableFile,
    VersionOption,
    parse_assignments,
)
from neurode.cli.reports import format_job_report
from neurode.cli.session import Session, pass_session

commands = typer.Typer()


@commands.command("policy")
@pass_session
def set_policy(
    session: Session,
    model: ModelName,
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="The policy, as JSON.")],
    version: Annotated[str, typer.Option(help="The version to copy.")] = "latest",
    positive: Annotated[str | None, typer.Option(help="Confirm the adverse class.")] = None,
) -> None:
    """Publish a copy of a version with a decision policy: thresholds and reason codes."""
    try:
        policy = json.loads(file.read_bytes())
    except ValueError as error:
        raise typer.BadParameter(f"{file} is not valid JSON: {error}.") from None
    created = session.client.freeze(model, version, policy=policy, positive=positive)
    session.print_result(created, [f"Published as version {created['version']} of '{model}'."])


@commands.command("score")
@pass_session
def score_file(
    session: Session,
    model: ModelName,
    file: TableFile,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", dir_okay=False, help="The CSV file to write.")
    ] = None,
    version: VersionOption = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add reason_1 to reason_4.")] = False,
    audit: Annotated[
        list[str] | None, typer.Option(help="A column to break the metrics down by. Repeatable.")
    ] = None,
    weight: Annotated[
        str | None,
        typer.Option(help="The metrics' weight column, or '' for none. By default the version's."),
    ] = None,
    read: ReadOverrides = None,
) -> None:
    """Upload a file and score it in a job. If it has the target, report the metrics."""
    if out and out.exists() and out.samefile(file):
        raise typer.BadParameter("It must differ from the input file.", param_hint="--out")
    client, fields = session.client, {"version": version, "explain": explain, "audit": audit or []}
    fields |= {} if weight is None else {"weight": weight or None}
    with ExitStack() as rollback:
        dataset = client.upload(file, **parse_assignments(read))
        rollback.callback(client.discard, dataset)
        job = client.score(model, dataset, out, **fields)
        rollback.pop_all()
    session.print_result(job, [*format_job_report(job), *([f"Wrote {out}."] if out else [])])
