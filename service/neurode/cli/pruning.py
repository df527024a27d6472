"""`neurode prune`."""

from pathlib import Path
from typing import Annotated

import typer

from neurode.cli.options import ModelName, VersionOption
from neurode.cli.reports import format_job_report
from neurode.cli.session import Session, pass_session

commands = typer.Typer()


@commands.command("prune")
@pass_session
def prune_model(
    session: Session,
    model: ModelName,
    version: VersionOption = None,
    into: Annotated[str | None, typer.Option(help="By default MODEL-pruned.")] = None,
    data: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="By default, the version's training rows."),
    ] = None,
    test: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="A test set, used only for metrics."),
    ] = None,
    tolerance: Annotated[
        float | None, typer.Option(help="The maximum increase in error, such as 0.05.")
    ] = None,
    max_weights: Annotated[
        int | None, typer.Option(help="The most weights that an ensemble is distilled into.")
    ] = None,
) -> None:
    """Make one small network from a model, and report its size and the accuracy lost."""
    params = {"tolerance": tolerance, "max_weights": max_weights}
    job = session.client.prune(model, data, test=test, version=version, into=into, params=params)
    session.print_result(job, format_job_report(job))
