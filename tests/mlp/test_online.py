from functools import cache
from itertools import pairwise

import numpy as np
import pytest

from neurode.errors import InvalidInput
from neurode.state import pack_state
from tests.mlp.problems import (
    compute_rmse,
    create_batch,
    create_data,
    generate_noisy_plane,
    predict_labels,
    reload_model,
    train_mlp,
)

parametrize_hidden = pytest.mark.parametrize("hidden", [None, (16,)], ids=["ensemble", "plain"])


@cache
def get_trained_model(hidden, classes, last_is_constant=False):
    x, y = generate_noisy_plane(300)
    x[:, 2] *= not last_is_constant
    data = create_data(x, y > 0 if classes else y, classes)
    return train_mlp(data, hidden=hidden, epochs=10 if hidden is None else 40).model


@parametrize_hidden
def test_the_result_depends_on_neither_chunks_nor_saving(hidden):
    x, y = generate_noisy_plane(1100, seed=1)
    single_call, chunked, parts = (
        get_trained_model(hidden, 0, True).copy(),
        get_trained_model(hidden, 0, True),
        [],
    )
    before = pack_state(chunked.get_state())
    outputs = single_call.learn(create_batch(x, y))
    for start, end in pairwise([0, 1, 50, 1100]):
        chunked = reload_model(chunked) if start == 50 else chunked.copy()
        parts.append(chunked.learn(create_batch(x[start:end], y[start:end])))
    assert (np.vstack(parts) == outputs).all()
    assert pack_state(chunked.get_state()) == pack_state(single_call.get_state())
    assert pack_state(get_trained_model(hidden, 0, True).get_state()) == before


@parametrize_hidden
def test_adapts_to_inverted_labels(hidden):
    model, (x, y) = get_trained_model(hidden, 2).copy(), generate_noisy_plane(1200, seed=1, noise=0)
    model.learn(create_batch(x[:1000], y[:1000] < 0))
    assert np.mean(predict_labels(model, x[1000:]) == (y[1000:] < 0)) > 0.9


@parametrize_hidden
def test_uses_runs_of_one_class_that_the_inputs_do_not_explain(hidden):
    x, runs = generate_noisy_plane(1500, seed=1)[0], np.arange(1500) // 25 % 2
    outputs = get_trained_model(hidden, 2).copy().learn(create_batch(x, runs))
    assert np.mean(outputs.argmax(axis=1)[500:] == runs[500:]) > 0.88


@parametrize_hidden
def test_a_stationary_stream_does_not_raise_the_error(hidden):
    model, test = get_trained_model(hidden, 0).copy(), generate_noisy_plane(500, seed=2)
    model.learn(create_batch(*generate_noisy_plane(1000, seed=1)))
    assert compute_rmse(model, *test) < 1.02 * compute_rmse(get_trained_model(hidden, 0), *test)


@parametrize_hidden
@pytest.mark.parametrize(("value", "target"), [(1e30, 0), (0, 1e30), (-1e300, 1e300)])
def test_one_outlier_has_a_bounded_effect(hidden, value, target):
    model, test = get_trained_model(hidden, 0).copy(), generate_noisy_plane(500, seed=2)
    model.learn(create_batch([[value, 0, 0]], [target]))
    assert compute_rmse(model, *test) < 1.5 * compute_rmse(get_trained_model(hidden, 0), *test)


@parametrize_hidden
@pytest.mark.parametrize("size", [1, 1000])
def test_a_constant_column_is_ignored_until_it_is_learned(hidden, size):
    model, (x, y) = (
        get_trained_model(hidden, 2, True).copy(),
        generate_noisy_plane(1300, seed=1, noise=0),
    )
    y, x[:, 2] = y + 3 * np.sign(x[:, 2]) > 0, size * x[:, 2]
    assert (
        model.compute_outputs(create_batch(x)) == model.compute_outputs(create_batch(x * [1, 1, 0]))
    ).all()
    model.learn(create_batch(x[:1000], y[:1000]))
    assert np.mean(predict_labels(model, x[1000:]) == y[1000:]) > 0.85


def test_an_update_that_is_not_finite_is_rejected():
    steep = [{"weights": [[1e9]], "biases": [0]}] * 3
    model = train_mlp(
        create_data([[1]], [1]), initial_weights=steep, scaling="none", epochs=0
    ).model
    assert np.isfinite(model.compute_outputs(create_batch([[1e15]]))).all()
    with pytest.raises(InvalidInput, match="row 0 would make the weights infinite"):
        model.learn(create_batch([[1e15]], [1]))


@pytest.mark.parametrize("target", [-1, np.nan])
def test_an_unknown_target_is_rejected(target):
    with pytest.raises(InvalidInput, match="never saw") as error:
        get_trained_model((16,), 2).copy().learn(create_batch(np.zeros((2, 3)), [1, target]))
    assert [cell.row for cell in error.value.cells] == [1]
