"""The commands for reviewing a version: its report, its notes and the alias history."""

from pathlib import Path
from typing import Annotated

import typer

from neurode.cli.options import ModelName, VersionOption
from neurode.cli.session import CREATED_COLUMN, Session, pass_session

commands = typer.Typer()
note_commands = typer.Typer(help="List and add notes on a version.", no_args_is_help=True)
commands.add_typer(note_commands, name="notes")


@commands.command("report")
@pass_session
def save_report(
    session: Session,
    model: ModelName,
    file: Annotated[Path, typer.Argument(dir_okay=False, help="The .html file to write.")],
    version: VersionOption = None,
) -> None:
    """Save a version's validation report. For a PDF, print it from a browser."""
    if file.suffix.lower() not in (".html", ".htm"):
        raise typer.BadParameter(f"Expected a name that ends in .html, got {file.name!r}.")
    session.client.save_report(model, file, version)
    session.print_result({"file": str(file)}, [f"Wrote {file}."])


@note_commands.command("list")
@pass_session
def list_notes(session: Session, model: ModelName, version: VersionOption = None) -> None:
    """List the notes that users added to a version."""
    notes = list(session.client.list_notes(model, version))
    session.print_table(notes, {**CREATED_COLUMN, "By": "by", "Note": "text"})


@note_commands.command("add")
@pass_session
def add_note(
    session: Session,
    model: ModelName,
    text: Annotated[str, typer.Argument(help="The note. It cannot be changed afterwards.")],
    version: VersionOption = None,
) -> None:
    """Add a note to a version, with the key's name and the time."""
    note = session.client.add_note(model, text, version)
    session.print_result(note, [f"Added a note to version {note['version']} of '{model}'."])


@commands.command("history")
@pass_session
def list_alias_moves(
    session: Session,
    model: ModelName,
    alias: Annotated[str, typer.Option(help="The alias whose moves to list.")] = "production",
) -> None:
    """List each promotion and rollback, with its key and comment."""
    columns = {"From": "previous", "To": "version", "By": "by", "Comment": "comment"}
    moves = list(session.client.list_alias_moves(model, alias))
    session.print_table(moves, {**CREATED_COLUMN, **columns})
