"""Changes to an online model that add no rows: an admin's decision on held rows, and erasure."""

from collections.abc import Callable

import numpy as np

from neurode.learning.state import OnlineState
from neurode.registry.online_model import replay_update_log, write_checkpoint
from neurode.store import models, prediction_log
from neurode.store.database import Connection, Database


def accept_held_rows(database: Database, name: str) -> None:
    with database.write() as connection:
        _revise_online_model(connection, name, OnlineState.accept_withheld)


def discard_held_rows(database: Database, name: str) -> None:
    with database.write() as connection:
        _revise_online_model(connection, name, OnlineState.discard_withheld)


def purge_erased_labels(database: Database) -> None:
    """Remove erased predictions from the replay buffers that still hold their rows."""
    with database.read() as connection:
        names = models.list_with_erased_labels(connection)
    for name in names:
        with database.write() as connection:

            def drop_erased(state: OnlineState, connection: Connection = connection) -> OnlineState:
                keys = state.get_keys()
                erased = np.setdiff1d(keys, prediction_log.find_serials(connection, keys.tolist()))
                return state.drop_keys(erased) if len(erased) else state

            _revise_online_model(connection, name, drop_erased)
            models.update_model(connection, name, has_erased_labels=False)


def _revise_online_model(
    connection: Connection, name: str, revise: Callable[[OnlineState], OnlineState]
) -> None:
    record = models.get_model(connection, name, lock=True)
    if not record.revision:
        return
    online_model = replay_update_log(connection, record)
    if (revised := revise(online_model.learning)) is not online_model.learning:
        write_checkpoint(connection, record, online_model.with_learning(revised))
