import numpy as np
import pytest

from neurode.algorithms.base import PredictOptions
from tests.mlp.problems import compute_rmse, create_batch, create_data, reload_model, train_mlp


def test_hill_coding_covers_the_whole_target_range():
    x = np.linspace(-1, 1, 200)[:, None]
    model = train_mlp(
        create_data(x, 50 * x), output_coding="hill", hidden=[4], activation="tanh"
    ).model
    assert [len(layer["biases"]) for layer in model.export_weights()["layers"]] == [4, 30]
    assert compute_rmse(reload_model(model), x, 50 * x) < 1.5
    assert model.compute_outputs(create_batch([[-1], [1]])).ravel() == pytest.approx(
        [-50, 50], abs=4
    )


def test_a_bimodal_target_gives_one_mode_with_low_confidence():
    x, y = np.tile([[0], [1], [1]], (20, 1)), np.tile([0, -1, 1], 20)
    model = train_mlp(create_data(x, y), output_coding="hill", epochs=200).model
    straight, fork = model.predict(create_batch([[0], [1]]), PredictOptions())
    assert straight["values"]["y0"] == pytest.approx(0, abs=0.03)
    assert abs(fork["values"]["y0"]) == pytest.approx(1, abs=0.05)
    assert straight["confidence"] > 0.95
    assert fork["confidence"] < 0.7
