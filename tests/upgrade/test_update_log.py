"""Release 0.1.0 can leave an update log behind its last checkpoint, if it was killed."""

from contextlib import closing

import numpy as np

from neurode.data.batch import Batch
from neurode.registry.online_model import replay_update_log
from neurode.state import pack_state
from neurode.store import models, update_log
from neurode.store.database import Database
from tests.learning.streams import generate_test_bed


def test_a_logged_update_that_is_now_refused_replays_to_the_weights_that_were_served(server, name):
    params = {"hidden": [8], "epochs": 30}
    table = generate_test_bed(300, 0).drop("NOx")
    server.api.train(name, table, target="fuel", params=params)
    rows = Batch(np.array([[2000.0, 50.0], [3000.0, 60.0]]), np.array([[270.0], [9999.0]]))
    packed = pack_state({"cells": rows.features, "targets": rows.targets, "starts": None})
    with (
        closing(Database(server.settings["database_url"])) as database,
        database.write() as connection,
    ):
        update_log.advance_revision(connection, models.get_model(connection, name), 2)
        update_log.append_entries(connection, name, [(2, packed)])
        replayed = replay_update_log(connection, models.get_model(connection, name))
    expected = replayed.version.model.copy()
    expected.learn(rows)
    assert replayed.revision == 2
    assert (replayed.model.compute_outputs(rows) == expected.compute_outputs(rows)).all()
