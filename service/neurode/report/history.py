"""What the database holds about a version besides its own record."""

from contextlib import suppress
from dataclasses import dataclass

from neurode.errors import NotFound
from neurode.store import datasets, version_notes, versions
from neurode.store.database import Connection
from neurode.store.datasets import Dataset
from neurode.store.models import ModelRecord
from neurode.store.pagination import Page, Paging
from neurode.store.version_notes import Note
from neurode.store.versions import AliasMove, Version

_PAGING = Paging(limit=200)
_MAX_ANCESTORS = 20


@dataclass(frozen=True)
class History:
    model: ModelRecord
    lineage: list[Version]
    """The version, then its ancestors that still exist in the same model."""
    datasets: dict[str, Dataset | None]
    """The training datasets by id. One is None if it is deleted, or may not be read."""
    can_read_datasets: bool
    notes: Page[Note]
    alias_moves: Page[AliasMove]


def read_history(
    connection: Connection, model: ModelRecord, version: Version, *, can_read_datasets: bool
) -> History:
    """It reads no other model, since the caller's key may be limited to this one."""
    lineage = [version]
    with suppress(NotFound):
        while (
            (parent := lineage[-1].parent)
            and parent.model == model.name
            and len(lineage) <= _MAX_ANCESTORS
        ):
            lineage.append(versions.get_version(connection, model, parent.version))
    records: dict[str, Dataset | None] = dict.fromkeys(version.dataset_ids)
    for dataset_id in version.dataset_ids if can_read_datasets else []:
        with suppress(NotFound):
            records[dataset_id] = datasets.get_dataset(connection, dataset_id)
    notes = version_notes.list_notes(connection, version, _PAGING)
    moves = versions.list_alias_moves(connection, model, None, _PAGING)
    return History(model, lineage, records, can_read_datasets, notes, moves)
