from dataclasses import replace

import numpy as np
import pytest

from neurode.algorithms.mlp import batch_loader
from neurode.data.schema import Feature
from neurode.errors import InvalidInput
from neurode.state import pack_state, unpack_state
from tests.mlp.problems import (
    CORNERS,
    compute_rmse,
    create_batch,
    create_data,
    create_trainer,
    generate_noisy_plane,
    predict_labels,
    run_to_completion,
    train_mlp,
)


def create_folded_data(x, y, classes=0, **options):
    return create_data(x, y, classes, folds=np.arange(len(x)) % 5, **options)


def create_category_features(count):
    return [Feature(name="c", type="category", categories=[str(i) for i in range(count)])]


def test_learns_xor_from_four_rows():
    outputs = train_mlp(create_data(CORNERS, [0, 1, 1, 0], 2)).model.compute_outputs(
        create_batch(CORNERS)
    )
    assert outputs[:, 1] == pytest.approx([0, 1, 1, 0], abs=0.1)


@pytest.mark.parametrize("held_out", ["folds", "validation", "nothing"])
def test_does_not_overfit_with_any_validation_scheme(held_out):
    x, y = generate_noisy_plane(200, noise=1.5)
    data = create_folded_data(x, y) if held_out == "folds" else create_data(x, y)
    if held_out == "validation":
        data = replace(data, validation=create_batch(*generate_noisy_plane(60, seed=1, noise=1.5)))
    fit_result = train_mlp(data)
    assert compute_rmse(fit_result.model, *generate_noisy_plane(500, seed=2, noise=0)) < 0.6
    assert (fit_result.out_of_fold is not None) == (held_out == "folds")


def test_out_of_fold_outputs_find_no_skill_in_noise():
    rng = np.random.default_rng(0)
    x, y = rng.integers(60, size=(300, 1)), rng.integers(2, size=300)
    probabilities = train_mlp(
        create_folded_data(x, y, 2, features=create_category_features(60)), epochs=20
    ).out_of_fold[:, 1]
    assert 0.24 < np.mean((probabilities - y) ** 2) < 0.265


def test_a_category_that_only_names_the_group_gives_no_skill_out_of_fold():
    groups = np.arange(400) // 5
    y = np.random.default_rng(0).normal(size=80)[groups]
    data = create_data(groups[:, None], y, features=create_category_features(80), folds=groups % 5)
    assert np.std(train_mlp(data, epochs=10).out_of_fold[:, 0] - y) > 0.95 * y.std()


def test_target_encoding_learns_rare_categories():
    rng = np.random.default_rng(0)
    effects, x = rng.normal(size=300), rng.integers(300, size=(3000, 1))
    y = effects[x[:, 0]] + 0.3 * rng.normal(size=3000)
    model = train_mlp(
        create_folded_data(x, y, features=create_category_features(300)), epochs=5
    ).model
    assert compute_rmse(model, np.arange(300)[:, None], effects) < 0.3
    assert model.compute_outputs(create_batch([[-1], [np.nan]])) == pytest.approx(0, abs=0.3)


def test_probabilities_match_the_odds_of_a_rare_class():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 2))
    probabilities = 1 / (1 + np.exp(3 - 1.5 * x[:, 0]))
    model = train_mlp(create_folded_data(x, rng.random(3000) < probabilities, 2), epochs=5).model
    assert np.abs(model.compute_outputs(create_batch(x))[:, 1] - probabilities).mean() < 0.02


def test_targets_of_any_size_are_each_learned():
    x, y = generate_noisy_plane(300, noise=0)
    targets = np.column_stack([1e9 + 1e3 * y, 1e-6 * (x[:, 2] > 0), np.full(300, 7.0)])
    outputs = train_mlp(create_folded_data(x, targets), epochs=20).out_of_fold
    assert (np.abs(outputs - targets).mean(axis=0) < [200, 1.5e-7, 1e-4]).all()


def generate_mixed_noise_targets(rows):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, size=(rows, 3))
    return x, np.column_stack([np.sin(x[:, 0]) + x[:, 1], rng.normal(size=(rows, 4))])


def test_noisy_targets_do_not_dominate_a_precise_one():
    x, targets = generate_mixed_noise_targets(300)
    errors = np.std(
        train_mlp(create_folded_data(x, targets), epochs=40).out_of_fold - targets, axis=0
    )
    assert errors[0] < 0.05  # 0.11 when every target counts the same
    assert errors[1:] == pytest.approx(targets[:, 1:].std(axis=0), rel=0.04)


def test_resumes_with_several_targets():
    data = create_folded_data(*generate_mixed_noise_targets(60))
    trainer, resumed = (create_trainer(data, epochs=8) for _ in range(2))
    for _ in range(3):
        trainer.run_epoch()
    resumed.restore_state(unpack_state(pack_state(trainer.get_state())))
    assert pack_state(run_to_completion(resumed).model.get_state()) == pack_state(
        run_to_completion(trainer).model.get_state()
    )


def test_monotonicity_holds_for_every_target():
    x, targets = generate_mixed_noise_targets(100)
    model = train_mlp(create_folded_data(x, targets, monotone={0: 1}), epochs=10).model
    grid = np.repeat(x[:20], 40, axis=0)
    grid[:, 0] = np.tile(np.linspace(-6, 6, 40), 20)
    assert (
        np.diff(model.compute_outputs(create_batch(grid)).reshape(20, 40, -1), axis=1).min() > -1e-5
    )


def test_a_large_table_is_subsampled_each_epoch(monkeypatch):
    monkeypatch.setattr(batch_loader, "_MAX_CACHED_VALUES", 20_000)
    monkeypatch.setattr(batch_loader, "_CHUNK_VALUES", 5000)
    x, y = generate_noisy_plane(1000, noise=0)
    assert np.std(train_mlp(create_folded_data(x, y), epochs=30).out_of_fold[:, 0] - y) < 0.25


def test_resumes_in_either_phase_when_nothing_is_held_out():
    data = create_data(*generate_noisy_plane(200, noise=2))
    trainer, states = create_trainer(data), {}
    while not trainer.is_finished:
        phase = trainer.run_epoch().phase
        states[phase] = states.get(phase) or pack_state(trainer.get_state())
    assert list(states) == ["rehearsal", "final"]
    for state in states.values():
        resumed = create_trainer(data)
        resumed.restore_state(unpack_state(state))
        assert pack_state(run_to_completion(resumed).model.get_state()) == pack_state(
            trainer.get_result().model.get_state()
        )


@pytest.mark.parametrize(
    "params",
    [
        {"activation": "tanh"},
        {"batch_size": "full"},
        {"dropout": 0.5},
        {"epochs": 0},
        {"l1": 0.01},
        {"l2": 0.01},
        {"learning_rate": 0.001},
        {"min_weight_change": 1e3},
        {"momentum": 0},
        {"scaling": "minmax"},
        {"shuffle": False},
        {"target_error": 1e3},
    ],
    ids=str,
)
def test_a_parameter_changes_the_ensemble(params):
    data = create_folded_data(*generate_noisy_plane(50))
    default, adjusted = (
        train_mlp(data, **{"epochs": 2} | overrides).model for overrides in ({}, params)
    )
    assert (default.compute_outputs(data.train) != adjusted.compute_outputs(data.train)).any()


@pytest.mark.parametrize("params", [{"optimizer": "sgd"}, {"gain": 2}, {"activation": "threshold"}])
def test_a_parameter_of_plain_networks_asks_for_hidden(params):
    with pytest.raises(InvalidInput, match="give hidden"):
        create_trainer(create_folded_data(*generate_noisy_plane(50)), **params)


@pytest.mark.parametrize(
    "params", [{"epochs": 5}, {"hidden": [9, 9], "epochs": 30}, {"hidden": []}]
)
@pytest.mark.parametrize("classes", [0, 2])
def test_monotonicity_holds_through_training_and_online_updates(params, classes):
    x = np.random.default_rng(0).normal(size=(300, 3))
    x[::10, 0] = np.nan
    y = np.sin(3 * np.nan_to_num(x[:, 0])) + x[:, 1] * x[:, 2] - x[:, 1]
    y = y > 0 if classes else y
    model = train_mlp(create_data(x, y, classes, monotone={0: 1, 1: -1}), **params).model
    for _ in range(2):
        for column, direction in [(0, 1), (1, -1)]:
            grid = np.repeat(x[:20], 40, axis=0)
            grid[:, column] = np.tile(np.linspace(-6, 6, 40), 20)
            curves = model.compute_outputs(create_batch(grid))[:, -1].reshape(20, 40)
            assert (direction * np.diff(curves)).min() > -1e-5
        assert np.ptp(curves) > 0.2
        model.learn(create_batch(x[:100], np.nan_to_num(x[:100, 1] - x[:100, 0]) > 0))


def test_monotone_is_rejected_where_it_cannot_hold():
    for params in ({"hidden": [4], "activation": "silu"}, {"output_coding": "hill"}):
        with pytest.raises(InvalidInput, match="cannot hold"):
            create_trainer(create_data(*generate_noisy_plane(50), monotone={0: 1}), **params)


def test_many_inputs_and_few_rows_still_generalise():
    rng = np.random.default_rng(0)
    y = np.arange(440) % 2
    x = rng.normal(size=(440, 50)) + 0.6 * y[:, None]
    model = train_mlp(create_data(x[:40], y[:40], 2), epochs=40).model
    assert np.mean(predict_labels(model, x[40:]) == y[40:]) > 0.9


def generate_spectra(count, seed):
    """40 channels that all follow one level. The target is a faint peak's height."""
    rng, channels = np.random.default_rng(seed), np.linspace(0, 1, 40)
    level, tilt, height = rng.uniform(-1, 1, (3, count, 1))
    peak = np.exp(-(((channels - 0.5) / 0.1) ** 2))
    x = level + 0.3 * tilt * channels + 0.003 * height * peak + rng.normal(0, 1e-4, (count, 40))
    return x, height[:, 0]


def test_finds_a_faint_signal_among_correlated_inputs():
    model = train_mlp(create_folded_data(*generate_spectra(150, 0)), epochs=10).model
    assert compute_rmse(model, *generate_spectra(500, 1)) < 0.03  # 0.58 for the mean


def test_finds_a_nonlinear_signal_among_correlated_inputs():
    (x, height), (new_x, new_height) = generate_spectra(200, 0), generate_spectra(500, 1)
    model = train_mlp(create_folded_data(x, height + height**2), epochs=60).model
    assert compute_rmse(model, new_x, new_height + new_height**2) < 0.15  # 0.3 for a line


def test_is_as_accurate_as_least_squares_on_a_linear_table():
    rng = np.random.default_rng(0)
    x, coefficients = rng.uniform(-1, 1, (1150, 20)), rng.normal(size=20)
    y, design = x @ coefficients + rng.normal(0, 0.3, 1150), np.c_[x, np.ones(1150)]
    model = train_mlp(create_folded_data(x[:150], y[:150]), epochs=20).model
    residuals = design[150:] @ np.linalg.lstsq(design[:150], y[:150])[0] - y[150:]
    assert compute_rmse(model, x[150:], y[150:]) < 1.03 * np.sqrt(np.mean(residuals**2))
    assert any(len(member.sizes) > 2 for member in model.ensemble.members)


def test_a_missing_duplicate_column_does_not_cause_an_extreme_prediction():
    rng = np.random.default_rng(0)
    amount, others = rng.uniform(1, 10, (300, 1)), rng.normal(size=(300, 2))
    x = np.hstack([amount, amount.round(3), amount.round(2), others])
    y = amount[:, 0] + others[:, 0] * others[:, 1] + rng.normal(0, 0.3, 300)
    model = train_mlp(create_folded_data(x, y), epochs=30).model
    x[:, 1] = np.nan
    assert compute_rmse(model, x, y) < y.std()
