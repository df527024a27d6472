"""A job's `dataset`, which is one id or a list of them."""

from neurode.data.concatenation import merge_columns
from neurode.store import datasets
from neurode.store.database import Connection
from neurode.store.datasets import Dataset


class DatasetList(Dataset):
    """The metadata of several datasets' concatenation. `reread_as_trained` reads its rows."""

    parts: list[Dataset]


def get_job_dataset(connection: Connection, ids: str | list[str], *, lock: bool = False) -> Dataset:
    ids = [ids] if isinstance(ids, str) else ids
    # Sorted, so that two submissions cannot deadlock.
    by_id = {each: datasets.get_dataset(connection, each, lock=lock) for each in sorted(ids)}
    first, *others = parts = [by_id[each] for each in ids]
    if not others:
        return first
    totals = {
        "rows": sum(part.rows for part in parts),
        "columns": merge_columns([(part.columns, part.rows) for part in parts]),
        "part_starts": [start for part in parts for start in part.part_starts],
    }
    return DatasetList(**dict(first) | totals, parts=parts)
