from itertools import pairwise

import numpy as np
import pytest

from neurode.kernels.recurrent import Packing, RecurrentLayer

OFFSETS = np.array([0, 3, 4, 4, 10, 13])
LAYERS = [
    RecurrentLayer(3, units, gated, bidirectional)
    for units, gated, bidirectional in [
        (4, False, False),
        (5, False, True),
        (9, True, False),
        (2, True, True),
    ]
]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def compute_reference_outputs(layer: RecurrentLayer, weights, inputs):
    """One sequence and one step at a time, in float64."""
    outputs = np.zeros((len(inputs), layer.direction_count, layer.hidden_size))
    for direction, matrix in enumerate(layer.get_matrices(weights)):
        for start, end in pairwise(OFFSETS):
            hidden = cell = np.zeros(layer.hidden_size)
            for row in range(start, end)[:: -1 if direction else 1]:
                logits = np.concatenate([inputs[row], [1], hidden]) @ matrix
                if layer.gated:
                    input_gate, forget_gate, output_gate, candidate = logits.reshape(4, -1)
                    cell = sigmoid(forget_gate) * cell + sigmoid(input_gate) * np.tanh(candidate)
                    hidden = sigmoid(output_gate) * np.tanh(cell)
                else:
                    hidden = sigmoid(logits)
                outputs[row, direction] = hidden
    return outputs.reshape(len(inputs), -1)


def make_random_case(layer: RecurrentLayer):
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((OFFSETS[-1], layer.input_size), np.float32)
    output_gradient = rng.standard_normal((OFFSETS[-1], layer.output_size), np.float32)
    return layer.initialise_weights(rng), inputs, output_gradient


@pytest.mark.parametrize("layer", LAYERS, ids=str)
def test_a_batch_of_variable_length_sequences_matches_the_reference(layer: RecurrentLayer):
    weights, inputs, _ = make_random_case(layer)
    outputs, _ = layer.forward(weights, inputs, Packing(OFFSETS))
    np.testing.assert_allclose(
        outputs, compute_reference_outputs(layer, weights, inputs), atol=2e-5
    )


@pytest.mark.parametrize("layer", LAYERS, ids=str)
def test_gradients_match_finite_differences(layer: RecurrentLayer):
    weights, inputs, output_gradient = make_random_case(layer)
    gradient = np.full_like(weights, np.nan)
    _, cache = layer.forward(weights, inputs, Packing(OFFSETS))
    input_gradient = layer.backward(weights, cache, output_gradient, gradient)

    def compute_loss():
        return np.vdot(
            layer.forward(weights, inputs, Packing(OFFSETS))[0].astype(float), output_gradient
        )

    for values, analytic in [(weights, gradient), (inputs.ravel(), input_gradient.ravel())]:
        for i, value in enumerate(values.copy()):
            values[i] = value + 0.01
            above = compute_loss()
            values[i] = value - 0.01
            below = compute_loss()
            values[i] = value
            assert analytic[i] == pytest.approx((above - below) / 0.02, abs=1e-3, rel=1e-3)


@pytest.mark.parametrize("layer", LAYERS, ids=str)
def test_huge_inputs_give_finite_outputs(layer: RecurrentLayer):
    weights, inputs, _ = make_random_case(layer)
    outputs, _ = layer.forward(weights, inputs * np.float32(1e30), Packing(OFFSETS))
    assert np.abs(outputs).max() <= 1.0001
