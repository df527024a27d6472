"""The version in service, and the changes to it that its callers would not expect."""

from collections.abc import Collection

from neurode.data.schema import Schema
from neurode.store import models, versions
from neurode.store.database import Connection
from neurode.store.versions import Version
from neurode.training.spec import quote_names


def find_served_version(connection: Connection, name: str) -> Version | None:
    """Return the version that predict uses by default: `production`, else the newest."""
    record = models.find_model(connection, name)
    if record is None or record.newest is None:
        return None
    return versions.get_version(connection, record, versions.resolve_selector(record, None))


def list_schema_changes(served: Schema, new: Schema, excluded: Collection[str] = ()) -> list[str]:
    """Describe each incompatible change, as a predicate whose subject is the new version.

    `excluded` are the columns that it was asked not to read.
    """
    if change := describe_output_change(served, new):
        return [change]
    changes = []
    if (served.sequence, served.window) != (new.sequence, new.window):
        changes.append("has another 'sequence' or 'window'")
    before, after = ({each.name: each.type for each in schema.features} for schema in (served, new))
    if added := [name for name in after if name not in before]:
        changes.append(f"needs {quote_names(added)}")
    if removed := [name for name in before if name not in after and name not in excluded]:
        changes.append(f"does not read {quote_names(removed)}")
    if retyped := [name for name in after if before.get(name, after[name]) != after[name]]:
        changes.append(f"reads {quote_names(retyped)} as another type")
    return changes


def describe_output_change(served: Schema, new: Schema) -> str | None:
    """As `list_schema_changes`, if the two versions do not predict the same outcome."""
    if set(served.targets) != set(new.targets) or served.task != new.task:
        return f"predicts {_describe_output(new)}, not {_describe_output(served)}"
    if served.classes and set(served.classes).isdisjoint(new.classes):
        return f"has the classes {quote_names(new.classes)}"
    return None


def _describe_output(schema: Schema) -> str:
    return f"{quote_names(schema.targets) or 'no target'} ({schema.task})"
