"""The commands that run the service."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from neurode.errors import NeurodeError

commands = typer.Typer()


@commands.command()
def serve(
    host: Annotated[
        str, typer.Option(help="A non-loopback host requires NEURODE_ADMIN_KEY.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    workers: Annotated[int, typer.Option(min=1, help="API processes.")] = 1,
    trainers: Annotated[int, typer.Option(min=0, help="Training processes.")] = 1,
) -> None:
    """Migrate the database, then run the API and its training processes."""
    from neurode.server import supervisor

    _check_settings()
    with _exit_on_error():
        raise typer.Exit(supervisor.serve(host, port, workers, trainers))


@commands.command("worker")
def run_worker(
    heartbeat_file: Annotated[
        Path | None, typer.Option(help="Touched every few seconds, for a health check.")
    ] = None,
) -> None:
    """Run one training process, on any machine that reaches the database."""
    from neurode.server import supervisor

    _check_settings()
    raise typer.Exit(supervisor.supervise_worker(heartbeat_file))


@commands.command("example")
def print_example(
    rows: Annotated[int, typer.Option(min=1, max=10**7)] = 2000,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Print a CSV of synthetic loans. Its target is `repaid`."""
    from neurode.data.agrawal import generate_example_loans

    typer.echo(generate_example_loans(rows, seed).write_csv(), nl=False)


@commands.command("backup")
def back_up_database(copy: Annotated[Path, typer.Argument(help="The file to write.")]) -> None:
    """Copy the SQLite database, even while a server is using it."""
    from neurode.settings import Settings
    from neurode.store.database import Database
    from neurode.store.sqlite_file import create_backup

    _check_settings()
    with _exit_on_error():
        create_backup(Database(Settings().database_url), copy)


@commands.command("compile")
def compile_kernels() -> None:
    """Compile the kernels now, instead of at the first start and the first job."""
    from neurode.inference.warm_up import warm_up_inference, warm_up_online_learning
    from neurode.jobs.warm_up import warm_training_kernels

    warm_up_inference()
    warm_up_online_learning()
    warm_training_kernels()


@contextmanager
def _exit_on_error() -> Iterator[None]:
    try:
        yield
    except (NeurodeError, OSError) as error:  # OSError: such as no writable temporary directory
        typer.echo(error, err=True)
        raise typer.Exit(2) from None


def _check_settings() -> None:
    from pydantic import ValidationError

    from neurode.limits import Limits
    from neurode.settings import Settings

    for settings_class in (Settings, Limits):
        try:
            with _exit_on_error():
                settings_class()
        except ValidationError as error:
            for field_error in error.errors():
                name = f"{settings_class.model_config['env_prefix']}{field_error['loc'][0]}".upper()
                typer.echo(f"{name}: {field_error['msg']}.", err=True)
            raise typer.Exit(2) from None
