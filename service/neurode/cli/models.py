"""The commands that manage models and their versions."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from neurode.cli.options import ModelName, VersionOption
from neurode.cli.reports import format_main_metric
from neurode.cli.session import CREATED_COLUMN, Columns, Session, pass_session, print_data
from neurode.errors import NeurodeError

commands = typer.Typer()

_MODEL_COLUMNS: Columns = {
    "Model": "name",
    "Newest version": "newest",
    "Production": lambda model: model["aliases"].get("production"),
    "Online updates (rows)": "revision",
}


@commands.command("models")
@pass_session
def list_models(
    session: Session,
    model: Annotated[str | None, typer.Argument(help="List this model's versions.")] = None,
) -> None:
    """List the models, or the versions of one."""
    if model is None:
        session.print_table(list(session.client.models()), _MODEL_COLUMNS)
        return
    aliases = session.client.model(model)["aliases"]
    columns: Columns = {
        "Version": "version",
        "Algorithm": "algorithm",
        "Origin": "origin",
        "Measured": lambda version: format_main_metric(version["metrics"]),
        **CREATED_COLUMN,
        "Aliases": lambda row: ", ".join(a for a in aliases if aliases[a] == row["version"]),
    }
    session.print_table(list(session.client.versions(model)), columns)


@commands.command("promote")
@pass_session
def promote_version(
    session: Session,
    model: ModelName,
    version: Annotated[
        str, typer.Argument(help="A number, an alias, or latest with its online updates.")
    ],
    alias: Annotated[str, typer.Option(help="The alias to move.")] = "production",
    comment: Annotated[
        str | None, typer.Option(help="The reason, for the alias's history.")
    ] = None,
) -> None:
    """Serve a version in production, or roll back to an older one."""
    client = session.client
    if version == "latest":
        has_updates = client.model(model)["revision"] > 0
        newest = client.freeze(model) if has_updates else client.version(model, version)
        version = str(newest["version"])
    number = client.promote(model, version, alias, comment=comment)
    message = f"Version {number} of '{model}' is now '{alias}'."
    session.print_result({"model": model, "alias": alias, "version": number}, [message])


@commands.command("rules")
@pass_session
def print_rules(
    session: Session,
    model: ModelName,
    version: VersionOption = None,
    sql: Annotated[bool, typer.Option("--sql", help="Print them as SQL.")] = False,
) -> None:
    """Print a model's rules. For a network, first extract rules that approximate it."""
    number = session.client.version(model, version)["version"]
    try:
        session.client.rules(model, number)
    except NeurodeError as error:
        if error.code != "unsupported_by_algorithm":
            raise
        job = session.client.extract_rules(model, version=version)
        model, number = job["model"], job["version"] or 0
        notes = (f"- {note}" for note in job["notes"])
        session.print_notes(f"These rules are saved as version {number} of '{model}'.", *notes)
    if session.as_json:
        session.print_result(session.client.rules(model, number), [])
    else:
        text = session.client.rules(model, number, format="sql" if sql else "text")
        print_data(text.encode().rstrip(b"\n") + b"\n")


@commands.command("export")
@pass_session
def export_version(
    session: Session,
    model: ModelName,
    file: Annotated[Path, typer.Argument(dir_okay=False, help="The file to write.")],
    version: VersionOption = None,
) -> None:
    """Save a version for another server. A file ending in .onnx, .safetensors or .json gets the
    weights in that format instead."""
    formats: list[Literal["json", "safetensors", "onnx"]] = ["json", "safetensors", "onnx"]
    weights_format = next((name for name in formats if file.suffix.lower() == f".{name}"), None)
    if weights_format is None:
        session.client.export_version(model, file, version)
    else:
        session.client.save_weights(model, file, version, format=weights_format)
    session.print_result({"file": str(file), "bytes": file.stat().st_size}, [f"Wrote {file}."])


@commands.command("import")
@pass_session
def import_version(
    session: Session,
    model: ModelName,
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="An exported version.")],
    replace: Annotated[bool, typer.Option(help="Serve it even if its columns differ.")] = False,
    acknowledge_protected: Annotated[
        list[str] | None,
        typer.Option(help="A protected attribute that its policy may use. Repeatable."),
    ] = None,
) -> None:
    """Add an exported version to a model, as its newest."""
    version = session.client.import_version(
        model, file, replace=replace, acknowledge_protected=acknowledge_protected or ()
    )
    session.print_result(version, [f"Imported as version {version['version']} of '{model}'."])
    session.print_notes(*(f"- {note}" for note in version["notes"]))
