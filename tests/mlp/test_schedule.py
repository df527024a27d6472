"""The default ensemble on a table that is large enough for threads and a shortened schedule."""

import numpy as np
import pytest

from neurode import parallel
from neurode.state import pack_state, unpack_state
from tests.mlp.problems import (
    compute_rmse,
    create_data,
    create_trainer,
    generate_noisy_plane,
    run_to_completion,
)


@pytest.fixture(scope="module")
def noisy_data():
    return create_data(*generate_noisy_plane(4000, noise=1.5), folds=np.arange(4000) % 5)


def test_a_shortened_schedule_resumes_to_the_same_weights_with_any_threads(noisy_data, monkeypatch):
    trainer = create_trainer(noisy_data)
    full_length = trainer.run_epoch().epochs
    while trainer.run_epoch().epochs == full_length:
        assert not trainer.is_finished
    checkpoint = pack_state(trainer.get_state())
    monkeypatch.setattr(parallel, "_IDLE_LOAD", 1000)  # every core counts as idle
    model = run_to_completion(trainer).model
    assert compute_rmse(model, *generate_noisy_plane(500, seed=1, noise=0)) < 0.12
    monkeypatch.setattr(parallel._HelperPool, "try_submit", lambda *_: None)
    resumed = create_trainer(noisy_data)
    resumed.restore_state(unpack_state(checkpoint))
    assert (run_to_completion(resumed).model.ensemble.weights == model.ensemble.weights).all()


def test_the_requested_epochs_are_never_shortened(noisy_data):
    trainer = create_trainer(noisy_data, epochs=8, patience=8)
    assert [trainer.run_epoch().epochs for _ in range(8)] == [8] * 8
    assert trainer.get_result().stop_reason == "max_epochs"


def test_a_failed_task_raises_in_the_caller():
    assert parallel.run_in_parallel([lambda i=i: i for i in range(9)]) == list(range(9))
    with pytest.raises(ZeroDivisionError):
        parallel.run_in_parallel([lambda i=i: 1 / i for i in range(3, -3, -1)])
