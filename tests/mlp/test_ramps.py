"""The product through knots equals the dense product of the piecewise-linear inputs."""

import numpy as np
import pytest

from neurode.algorithms.mlp.features import find_ramps, fit_features
from neurode.kernels.dense import Network
from neurode.kernels.dense_descent import Optimizer, OptimizerConfig
from neurode.kernels.ramps import NO_RAMPS
from tests.mlp.problems import create_batch, create_data, generate_noisy_plane, train_mlp


def encode_random_rows(rng):
    """Return rows with ties, missing values and values out of range, and their ramps."""
    columns = rng.normal(size=900), rng.integers(9, size=900), 1e9 + rng.exponential(size=900)
    x = np.where(rng.random((900, 3)) < 0.1, np.nan, np.column_stack(columns))
    encoder = fit_features(create_data(x[:600], np.zeros(600)), None).encoder
    x[-50:] *= rng.normal(size=(50, 3)) * 5
    ramps = find_ramps(encoder)
    assert ramps.feature_count == 3
    return encoder.encode(x), ramps


@pytest.mark.parametrize("seed", range(8))
def test_outputs_and_gradients_match_the_dense_product(seed):
    rng = np.random.default_rng(seed)
    x, ramps = encode_random_rows(rng)
    sizes = [x.shape[1], int(rng.integers(1, 140)), 2]
    network = Network.create_random(sizes, "silu", "identity", rng)
    assert network.compute_outputs(x, ramps) == pytest.approx(network.compute_outputs(x), abs=1e-5)
    targets, gates = rng.normal(size=(len(x), 2)).astype(np.float32), rng.random(x.shape[1])
    config = OptimizerConfig(optimizer=None, batch_size=int(rng.integers(1, len(x))))
    dense, fast = (Optimizer(network, config, gates=gates, ramps=r) for r in (NO_RAMPS, ramps))
    for optimizer in (dense, fast):
        optimizer.train_epoch(x, targets, np.arange(len(x)))
    assert fast.gradient == pytest.approx(dense.gradient, abs=1e-5)


def test_predictions_follow_online_updates():
    x, y = generate_noisy_plane(400)
    model = train_mlp(create_data(x, y), epochs=3).model
    rows = create_batch(x[:20], y[:20] + 5)
    before = model.compute_outputs(rows)
    model.learn(rows)
    assert (model.compute_outputs(rows) == model.copy().compute_outputs(rows)).all()
    assert (model.compute_outputs(rows) > before).all()
