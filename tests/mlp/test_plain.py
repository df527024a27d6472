import numpy as np
import pytest

from neurode.algorithms.mlp import batch_loader
from neurode.errors import InvalidInput, TooLarge
from neurode.state import pack_state, unpack_state
from tests.mlp.problems import (
    CORNERS,
    compute_rmse,
    create_batch,
    create_data,
    create_trainer,
    generate_noisy_plane,
    predict_labels,
    reload_model,
    run_to_completion,
    train_mlp,
)

TEXTBOOK = {
    "activation": "logistic",
    "output_activation": "logistic",
    "loss": "squared_error",
    "optimizer": "sgd",
    "batch_size": 1,
    "epochs": 1,
    "scaling": "none",
    "shuffle": False,
}


def create_layer(weights, biases):
    return {"weights": weights, "biases": biases}


def flatten_weights(model):
    return [
        n
        for layer in model.export_weights()["layers"]
        for n in (*layer["weights"].flat, *layer["biases"])
    ]


@pytest.mark.parametrize("classes", [0, 2])
def test_reproduces_the_step_in_han_and_kamber(classes):
    start = [
        create_layer([[0.2, 0.4, -0.5], [-0.3, 0.1, 0.2]], [-0.4, 0.2]),
        create_layer([[-0.3, -0.2]], [0.1]),
    ]
    data = create_data([[1, 0, 1]], [1], classes)
    trainer = create_trainer(data, initial_weights=start, learning_rate=0.9, **TEXTBOOK)
    assert trainer.run_epoch().train_loss == pytest.approx(0.13839645)
    hidden = [0.19214789, 0.4, -0.50785211, -0.30588788, 0.1, 0.19411212, -0.40785211, 0.19411212]
    expected = [*hidden, -0.26082885, -0.13802507, 0.21805217]
    assert flatten_weights(trainer.get_result().model) == pytest.approx(expected, abs=2e-7)


def test_reproduces_the_step_in_mazur():
    start = [
        create_layer([[0.15, 0.2], [0.25, 0.3]], [0.35, 0.35]),
        create_layer([[0.4, 0.45], [0.5, 0.55]], [0.6, 0.6]),
    ]
    data = create_data([[0.05, 0.1]], [[0.01, 0.99]])
    model = train_mlp(data, initial_weights=start, learning_rate=0.5, **TEXTBOOK).model
    hidden = [0.14978072, 0.19956143, 0.24975114, 0.29950229, 0.34561432, 0.34502287]
    output = [0.35891648, 0.40866619, 0.51130127, 0.56137012, 0.53075072, 0.61904912]
    assert flatten_weights(model) == pytest.approx([*hidden, *output], abs=2e-7)


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ([create_layer([[1, 1]], [-1])], [0, 0, 0, 1]),
        (
            [create_layer([[1, 1], [1, 1]], [-0.5, -1.5]), create_layer([[1, -1]], [-0.5])],
            [0, 1, 1, 0],
        ),
    ],
)
def test_publishes_threshold_networks_as_given(layers, expected):
    params = {"initial_weights": layers, "activation": "threshold", "scaling": "none"}
    model = train_mlp(create_data(CORNERS, expected, 2), epochs=0, **params).model
    assert model.compute_outputs(create_batch(CORNERS))[:, 1].tolist() == expected


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"activation": "logistic", "gain": 2, "output_activation": "logistic", "optimizer": "sgd"},
        {"activation": "bipolar", "output_activation": "bipolar", "scaling": "minmax_bipolar"},
        {"activation": "tanh", "loss": "squared_error", "batch_size": 1, "epochs": 300},
        {"optimizer": "sgd", "momentum": 0.9, "batch_size": "full"},
    ],
)
def test_learns_xor(params):
    fit_result = train_mlp(
        create_data(CORNERS, [0, 1, 1, 0], 2), hidden=[8], target_error=0.01, **params
    )
    assert predict_labels(fit_result.model, CORNERS) == [0, 1, 1, 0]
    assert not fit_result.notes


@pytest.mark.parametrize("output", ["identity", "logistic", "tanh", "relu"])
def test_predictions_are_in_target_units_for_any_output_activation(output):
    x, y = generate_noisy_plane(200, noise=0)
    model = train_mlp(
        create_data(x, 5e4 + 1e3 * y), hidden=[8], output_activation=output, epochs=150
    ).model
    assert compute_rmse(model, x, 5e4 + 1e3 * y) < 200


@pytest.mark.parametrize("output", ["softmax", "logistic", "tanh", "identity"])
def test_three_classes_get_probabilities(output):
    x, _ = generate_noisy_plane(200)
    model = train_mlp(
        create_data(x, x.argmax(axis=1), 3), hidden=[], output_activation=output, epochs=99
    )
    assert model.model.compute_outputs(create_batch(x)).sum(axis=1) == pytest.approx(1)
    assert np.mean(predict_labels(model.model, x) == x.argmax(axis=1)) > 0.9


@pytest.mark.parametrize(
    ("params", "reason"),
    [
        ({"epochs": 3}, "max_epochs"),
        ({"target_error": 0.1}, "target_error"),
        ({"min_improvement": 0.01}, "slow_improvement"),
        ({"patience": 3}, "no_improvement"),
        ({"min_weight_change": 1e-4, "optimizer": "sgd", "batch_size": "full"}, "weights_settled"),
        ({"max_seconds": 1e-9}, "max_seconds"),
    ],
)
def test_each_criterion_stops_training(params, reason):
    assert (
        train_mlp(create_data(*generate_noisy_plane(100)), hidden=[], **params).stop_reason
        == reason
    )


def test_restores_the_best_weights_when_validation_error_rises():
    held_out = generate_noisy_plane(200, seed=1, noise=1)
    data = create_data(*generate_noisy_plane(30, noise=1), validation=create_batch(*held_out))
    trainer, losses = create_trainer(data, hidden=[64, 64]), []
    while not trainer.is_finished:
        losses.append(trainer.run_epoch().validation_loss)
    fit_result = trainer.get_result()
    assert fit_result.stop_reason == "validation_error_rose"
    scaled = compute_rmse(fit_result.model, *held_out) / data.train.targets.std()
    assert scaled**2 / 2 == pytest.approx(min(losses), rel=1e-4)


@pytest.mark.parametrize("params", [{"hidden": [9], "dropout": 0.2}, {}])
def test_a_resumed_trainer_ends_with_the_same_weights(params):
    data = create_data(
        *generate_noisy_plane(80), validation=create_batch(*generate_noisy_plane(20, seed=1))
    )
    first, second = (create_trainer(data, epochs=6, **params) for _ in range(2))
    for _ in range(3):
        first.run_epoch()
    second.restore_state(unpack_state(pack_state(first.get_state())))
    assert pack_state(run_to_completion(first).model.get_state()) == pack_state(
        reload_model(run_to_completion(second).model).get_state()
    )


def test_a_table_too_large_to_encode_at_once_trains_the_same(monkeypatch):
    data = create_data(
        *generate_noisy_plane(100), validation=create_batch(*generate_noisy_plane(50, seed=1))
    )
    cached = train_mlp(data, hidden=[4], epochs=3).model
    monkeypatch.setattr(batch_loader, "_MAX_CACHED_VALUES", 0)
    monkeypatch.setattr(batch_loader, "_CHUNK_VALUES", 90)
    chunked = train_mlp(data, hidden=[4], epochs=3).model
    assert flatten_weights(chunked) == pytest.approx(flatten_weights(cached), abs=1e-5)


@pytest.mark.parametrize("params", [{"hidden": [8], "optimizer": "sgd"}, {}])
def test_divergence_is_rejected_with_advice(params):
    with pytest.raises(InvalidInput, match="Lower learning_rate"):
        train_mlp(create_data(*generate_noisy_plane(100)), learning_rate=1e6, **params)


def test_reports_a_dead_layer():
    dead = [create_layer([[0, 0]], [-1]), create_layer([[1]], [0])]
    fit_result = train_mlp(create_data(CORNERS, [0, 1, 1, 0], 2), initial_weights=dead, epochs=2)
    assert "stopped firing" in fit_result.notes[0]


@pytest.mark.parametrize("params", [{"hidden": [], "epochs": 300}, {"epochs": 30}])
@pytest.mark.parametrize(("weights", "probability"), [("balanced", 0.5), ({"1": 27}, 0.75)])
def test_class_weights_move_the_probabilities(params, weights, probability):
    data = create_data(np.zeros((100, 1)), np.arange(100) % 10 == 0, 2)
    model = train_mlp(data, class_weights=weights, **params).model
    assert model.compute_outputs(create_batch([[0]]))[0, 1] == pytest.approx(probability, abs=0.06)


@pytest.mark.parametrize("params", [{"hidden": [8], "epochs": 50}, {"epochs": 10}])
def test_continuing_does_not_mutate_the_parent(params):
    x, y = generate_noisy_plane(200, noise=0)
    parent = train_mlp(create_data(x, y), **params).model
    before = pack_state(parent.get_state())
    later = create_data(x, y + x[:, 2], parent=parent)
    assert pack_state(train_mlp(later, epochs=0).model.get_state()) == before
    assert compute_rmse(train_mlp(later, epochs=60).model, x, y + x[:, 2]) < 0.4
    assert pack_state(parent.get_state()) == before
    with pytest.raises(InvalidInput, match="keeps its parent's hidden"):
        train_mlp(later, hidden=[3])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"hidden": [2], "activation": "threshold"}, "no gradient"),
        ({"hidden": [2], "gain": 2}, "gain is for"),
        ({"hidden": [], "output_activation": "tanh", "loss": "cross_entropy"}, "squared_error"),
        ({"hidden": [], "output_coding": "hill"}, "numeric targets"),
        ({"hidden": [], "class_weights": {"2": 3}}, "not a class"),
        ({"initial_weights": [create_layer([[1, 2, 3]], [0])]}, "rows of 2 weights"),
        ({"initial_weights": [create_layer([[1, 2]], [0])], "hidden": [4]}, "calls for 2"),
    ],
)
def test_incompatible_parameters_are_rejected(params, message):
    with pytest.raises(InvalidInput, match=message):
        create_trainer(create_data(CORNERS, [0, 1, 1, 0], 2), **params)


def test_too_many_weights_are_rejected():
    with pytest.raises(TooLarge, match="NEURODE_MAX_WEIGHTS"):
        create_trainer(create_data(CORNERS, [0, 1, 1, 0]), hidden=[100_000, 100_000])
