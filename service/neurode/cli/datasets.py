"""`neurode datasets`."""

from itertools import islice
from typing import Annotated

import typer

from neurode.cli.options import ReadOverrides, parse_assignments
from neurode.cli.session import CREATED_COLUMN, Session, format_table, pass_session

commands = typer.Typer(help="List datasets, and correct how one was read.", no_args_is_help=True)


@commands.command("list")
@pass_session
def list_datasets(session: Session, limit: Annotated[int, typer.Option(min=1)] = 20) -> None:
    """List the newest datasets."""
    columns = {"Dataset": "id", "Name": "name", "Rows": "rows", **CREATED_COLUMN}
    session.print_table(list(islice(session.client.datasets(), limit)), columns)


@commands.command("reread")
@pass_session
def reread_dataset(
    session: Session,
    dataset: Annotated[str, typer.Argument(help="The dataset's id.")],
    read: ReadOverrides = None,
) -> None:
    """Read a dataset's file again as a new dataset, as with --read types=zip:category."""
    record = session.client.reread(dataset, **parse_assignments(read))
    session.print_notes(*(f"- {note}" for note in record["notes"]))
    cells = [(column["name"], column["type"], column["missing"]) for column in record["columns"]]
    table = format_table(["Column", "Type", "Missing"], cells)
    session.print_result(record, [*table, f"The new dataset is {record['id']}."])
