"""Users' notes on a version. They are append-only, and are deleted with their version."""

from datetime import datetime

from neurode.store.database import Connection
from neurode.store.pagination import Page, Paging, Record, read_page
from neurode.store.tables import version_notes
from neurode.store.versions import Version


class Note(Record):
    version: int
    text: str
    by: str
    """The name of the key that added it."""
    created_at: datetime


def add_note(connection: Connection, version: Version, text: str, by: str) -> Note:
    values = {"model": version.model, "version": version.version, "text": text, "by": by}
    insert = version_notes.insert().values(values).returning(version_notes)
    return Note.model_validate(connection.execute(insert).one())


def list_notes(connection: Connection, version: Version, paging: Paging) -> Page[Note]:
    query = version_notes.select().filter_by(model=version.model, version=version.version)
    return read_page(connection, query, version_notes.c.serial, paging, Note)
