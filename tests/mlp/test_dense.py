from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from neurode.kernels.dense import UNWEIGHTED, Network, convert_mask_to_bounds
from neurode.kernels.dense_descent import Optimizer, OptimizerConfig

GAIN = 1.5
ACTIVATIONS = {
    "identity": lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "logistic": lambda z: 1 / (1 + np.exp(-GAIN * z)),
    "bipolar": lambda z: 2 / (1 + np.exp(-GAIN * z)) - 1,
    "tanh": np.tanh,
    "silu": lambda z: z / (1 + np.exp(-z)),
    "elu": lambda z: np.where(z > 0, z, np.expm1(z)),
    "softmax": lambda z: np.exp(z) / np.exp(z).sum(axis=1, keepdims=True),
}


def compute_loss_and_gradient(network, x, targets, row_weights=UNWEIGHTED):
    optimizer = Optimizer(network, OptimizerConfig(optimizer=None, batch_size=len(x)))
    return optimizer.train_epoch(x, targets, np.arange(len(x)), row_weights), optimizer.gradient


def create_example(sizes, rows, activation="tanh", output="softmax", loss=None):
    rng = np.random.default_rng(0)
    network = Network.create_random(sizes, activation, output, rng, loss, GAIN)
    x = rng.normal(size=(rows, sizes[0])).astype(np.float32)
    return network, x, np.eye(sizes[-1], dtype=np.float32)[rng.integers(sizes[-1], size=rows)]


def compute_reference_outputs(network, flat, x):
    *hidden, last = network.get_layers(flat)
    for weights, biases in hidden:
        x = ACTIVATIONS[network.activation](x @ weights + biases)
    return ACTIVATIONS[network.output_activation](x @ last.weights + last.biases)


def compute_reference_loss(network, flat, x, targets, row_weights):
    outputs = compute_reference_outputs(network, flat, x)
    if network.loss == "squared_error":
        losses = (outputs - targets) ** 2 / 2
    else:
        losses = -targets * np.log(outputs)
        if network.output_activation == "logistic":
            losses -= (1 - targets) * np.log(1 - outputs)
    return np.mean(row_weights * losses.sum(axis=1))


def assert_gradient_matches(network, x, targets):
    rng = np.random.default_rng(1)
    row_weights = rng.uniform(0.5, 2, len(x)).astype(np.float32)
    loss, gradient = compute_loss_and_gradient(network, x, targets, row_weights)
    flat = network.weights.astype(float)
    assert loss == pytest.approx(
        compute_reference_loss(network, flat, x, targets, row_weights), rel=1e-4
    )
    for _ in range(5):
        perturbation = 1e-8 * rng.normal(size=flat.size)
        up, down = (
            compute_reference_loss(network, flat + d, x, targets, row_weights)
            for d in (perturbation, -perturbation)
        )
        assert gradient @ perturbation * 1e8 == pytest.approx(
            (up - down) / 2e-8, rel=1e-3, abs=1e-4
        )


@pytest.mark.parametrize("activation", [name for name in ACTIVATIONS if name != "softmax"])
@pytest.mark.parametrize(
    ("output", "loss"),
    [("softmax", "cross_entropy"), ("logistic", "cross_entropy")]
    + [(output, "squared_error") for output in ("softmax", "identity", "bipolar", "relu")],
)
def test_gradients_match_finite_differences(activation, output, loss):
    assert_gradient_matches(*create_example([4, 9, 5, 3], 7, activation, output, loss))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.lists(st.sampled_from([2, 7, 8, 17, 24, 70, 270]), min_size=2, max_size=4),
    st.sampled_from([1, 2, 3, 4, 5, 6, 8, 10, 15, 300]),
)
def test_any_shape_matches_the_reference(sizes, rows):
    network, x, targets = create_example(sizes, rows)
    outputs = network.compute_outputs(x)
    assert outputs == pytest.approx(
        compute_reference_outputs(network, network.weights, x), abs=1e-5
    )
    assert network.compute_outputs(x[-1:]) == pytest.approx(outputs[-1:], abs=1e-7)
    assert_gradient_matches(network, x, targets)


def test_momentum_and_penalties_follow_their_formulas():
    network, x, targets = create_example([3, 4, 2], 5)
    expected, velocity, is_penalized = network.copy(), 0, np.zeros_like(network.weights)
    for layer in network.get_layers(is_penalized):
        layer.weights[:] = 1
    optimizer = Optimizer(
        network,
        OptimizerConfig("sgd", learning_rate=0.1, batch_size=5, momentum=0.5, l1=0.02, l2=0.3),
    )
    for _ in range(3):
        optimizer.train_epoch(x, targets, np.arange(5))
        penalty = is_penalized * (0.02 * np.sign(expected.weights) + 0.3 * expected.weights)
        velocity = 0.5 * velocity - 0.1 * (
            compute_loss_and_gradient(expected, x, targets)[1] + penalty
        )
        expected.weights += velocity
    assert network.weights == pytest.approx(expected.weights, abs=1e-6)


def test_an_epoch_may_be_split_inside_a_batch():
    network, x, targets = create_example([3, 4, 2], 50)
    chunked = Optimizer(network.copy(), OptimizerConfig(batch_size=16))
    Optimizer(network, OptimizerConfig(batch_size=16)).train_epoch(x, targets, np.arange(50))
    for start, end in pairwise([0, 5, 37, 50]):
        chunked.train_epoch(x, targets, np.arange(start, end), position=(start, 50))
    assert chunked.network.weights == pytest.approx(network.weights, abs=1e-6)


def test_masked_weights_stay_zero_while_the_others_train():
    network, x, targets = create_example([3, 4, 2], 50)
    before, mask = network.copy(), np.ones_like(network.weights)
    network.get_layers(mask)[0].weights[1] = 0
    Optimizer(network, OptimizerConfig(), bounds=convert_mask_to_bounds(mask)).train_epoch(
        x, targets, np.arange(50)
    )
    assert not network.get_layers()[0].weights[1].any()
    assert (network.get_layers()[0].weights[0] != before.get_layers()[0].weights[0]).all()


def test_dropout_zeroes_its_fraction_of_units_and_preserves_the_mean():
    layers = [(np.ones((1, 4000)), np.zeros(4000)), (np.zeros((4000, 1)), np.zeros(1))]
    network, one = Network.from_layers(layers, "relu", "identity"), np.ones((1, 1), np.float32)
    optimizer = Optimizer(network, OptimizerConfig(optimizer=None, dropout=0.25))
    optimizer.train_epoch(one, one, np.arange(1))
    activations = -network.get_layers(optimizer.gradient)[1].weights
    assert (np.mean(activations == 0), activations.mean()) == pytest.approx((0.25, 1), abs=0.03)


@pytest.mark.parametrize(("sizes", "rows"), [([64, 64, 128, 2], 64), ([261, 150, 70, 3], 333)])
def test_skipping_zeros_changes_no_output_and_no_gradient(sizes, rows):
    network, x, targets = create_example(sizes, rows, "relu")
    x[np.abs(x) < 1] = 0
    unbatched = np.vstack([network.compute_outputs(row[None]) for row in x])
    np.testing.assert_array_equal(network.compute_outputs(x), unbatched)
    assert_gradient_matches(network, x, targets)
