"""Worked examples and truth tables, as an HTTP client would reproduce them."""

import numpy as np
import polars as pl
import pytest

from tests.algorithms.worked import AND, EXAMPLES, XOR, make_example_frame, make_example_request


def get_weights(api, name):
    return api.expect_success(api.get(f"/v1/models/{name}/versions/1/weights"))


def predict_labels(api, name, frame):
    return [
        int(prediction["label"]) for prediction in api.predict(name, frame.drop("out").to_dicts())
    ]


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_a_single_layer_example(api, name, example):
    job = api.train(name, make_example_frame(example), **make_example_request(example))
    steps = example["weights_after_each_step"]
    np.testing.assert_allclose(
        get_weights(api, name)["weights"], np.atleast_2d(steps[-1]), atol=1e-12
    )
    assert job["metrics"]["steps"] == len(steps)
    if example["cycle_errors"]:
        assert job["metrics"]["cycle_error"] == pytest.approx(example["cycle_errors"][-1])


def test_han_and_kambers_backpropagation_step(api, name):
    params = {
        "initial_weights": [
            {"weights": [[0.2, 0.4, -0.5], [-0.3, 0.1, 0.2]], "biases": [-0.4, 0.2]},
            {"weights": [[-0.3, -0.2]], "biases": [0.1]},
        ],
        "activation": "logistic",
        "output_activation": "logistic",
        "optimizer": "sgd",
        "learning_rate": 0.9,
        "scaling": "none",
        "epochs": 1,
    }
    frame = pl.DataFrame({"x1": [1], "x2": [0], "x3": [1], "t": [1]})
    api.train(name, frame, target="t", task="regression", params=params)
    hidden, output = get_weights(api, name)["layers"]
    for actual, expected in [
        (hidden["weights"], [[0.1921479, 0.4, -0.5078521], [-0.3058879, 0.1, 0.1941121]]),
        (hidden["biases"], [-0.4078521, 0.1941121]),
        (output["weights"], [[-0.2608288, -0.1380251]]),
        (output["biases"], [0.2180522]),
    ]:
        np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_a_threshold_unit_for_and(api, name):
    params = {"initial_weights": [1, 1, -1.5], "scaling": "none", "epochs": 0}
    api.train(name, AND, target="out", algorithm="perceptron", params=params)
    assert (get_weights(api, name)["weights"], get_weights(api, name)["biases"]) == (
        [[1, 1]],
        [-1.5],
    )
    assert predict_labels(api, name, AND) == [0, 0, 0, 1]


def test_a_threshold_network_for_xor(api, name):
    params = {
        "initial_weights": [
            {"weights": [[1, 1], [1, 1]], "biases": [-0.5, -1.5]},
            {"weights": [[1, -1]], "biases": [-0.5]},
        ],
        "activation": "threshold",
        "output_activation": "threshold",
        "scaling": "none",
        "epochs": 0,
    }
    api.train(name, XOR, target="out", params=params)
    assert get_weights(api, name)["layers"] == params["initial_weights"]
    assert predict_labels(api, name, XOR) == [0, 1, 1, 0]


def test_by_default_the_perceptron_learns_and(api, name):
    assert api.train(name, AND, target="out", algorithm="perceptron")["stop_reason"] == "converged"
    assert predict_labels(api, name, AND) == [0, 0, 0, 1]


def test_by_default_the_perceptron_notes_why_it_cannot_learn_xor(api, name):
    job = api.train(name, XOR, target="out", algorithm="perceptron")
    assert any("may not be linearly separable" in note for note in job["notes"])


def test_by_default_mlp_learns_xor(api, name):
    api.train(name, XOR, target="out")
    assert predict_labels(api, name, XOR) == [0, 1, 1, 0]
