"""`neurode keys`."""

from typing import Annotated, Any, cast

import typer

from neurode.cli.session import CREATED_COLUMN, Columns, Session, pass_session

commands = typer.Typer(help="List, create and revoke API keys.", no_args_is_help=True)


@commands.command("list")
@pass_session
def list_keys(session: Session) -> None:
    """List the keys, without their secrets."""
    columns: Columns = {
        "Key": "id",
        "Name": "name",
        "Scopes": lambda key: ", ".join(key["scopes"]),
        "Models": lambda key: ", ".join(key["models"] or ["(all)"]),
    }
    session.print_table(list(session.client.keys()), columns | CREATED_COLUMN)


@commands.command("create")
@pass_session
def create_key(
    session: Session,
    name: Annotated[str, typer.Argument(help="The key's owner or purpose.")],
    scope: Annotated[list[str], typer.Option(help="predict, learn, read or admin. Repeatable.")],
    model: Annotated[
        list[str] | None, typer.Option(help="Limit it to this model. Repeatable.")
    ] = None,
) -> None:
    """Create a key and print its secret."""
    key = session.client.create_key(name, cast(Any, scope), model)
    session.print_notes(f"Created key {key['id']}. Keep its secret, which is shown only this once:")
    session.print_result(key, [key["key"]])


@commands.command("revoke")
@pass_session
def revoke_key(session: Session, key: Annotated[str, typer.Argument(help="The key's id.")]) -> None:
    """Revoke a key."""
    session.client.revoke_key(key)
    session.print_result({"id": key, "revoked": True}, [f"Revoked key {key}."])
