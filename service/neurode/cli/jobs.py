"""`neurode jobs`."""

from itertools import islice
from typing import Annotated

import typer

from neurode.cli.reports import format_job_report
from neurode.cli.session import CREATED_COLUMN, Session, pass_session

commands = typer.Typer(help="List, follow and cancel jobs.", no_args_is_help=True)

JobId = Annotated[str, typer.Argument(help="The job's id.")]


@commands.command("list")
@pass_session
def list_jobs(
    session: Session,
    model: Annotated[str | None, typer.Option(help="List only this model's jobs.")] = None,
    limit: Annotated[int, typer.Option(min=1)] = 20,
) -> None:
    """List the newest jobs."""
    columns = {"Job": "id", "Kind": "kind", "Model": "model", "Status": "status"}
    jobs = list(islice(session.client.jobs(model), limit))
    session.print_table(jobs, {**columns, "Version": "version", **CREATED_COLUMN})


@commands.command("show")
@pass_session
def show_job(session: Session, job: JobId) -> None:
    """Show a job's progress or its result."""
    from neurode.client.terminal import describe_progress

    record = session.client.job(job)
    lines = list(format_job_report(record))
    if not record["finished_at"]:
        lines.append(f"{record['progress']['fraction']:.0%} done: {describe_progress(record)}.")
    session.print_result(record, lines)


@commands.command("wait")
@pass_session
def wait_for_job(
    session: Session,
    job: JobId,
    timeout: Annotated[float | None, typer.Option(min=0, help="Timeout in seconds.")] = None,
) -> None:
    """Wait for a job to finish, and show its result."""
    record = session.client.wait(job, float("inf") if timeout is None else timeout)
    session.print_result(record, format_job_report(record))


@commands.command("cancel")
@pass_session
def cancel_job(session: Session, job: JobId) -> None:
    """Cancel a job. It publishes nothing."""
    record = session.client.cancel(job)
    session.print_result(record, format_job_report(record))
