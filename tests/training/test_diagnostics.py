import numpy as np
import pytest

from tests.training.tables import SINGLE_NETWORK_PARAMS, build_loans, build_table, fit_model

X, Z, NOISE = np.random.default_rng(1).normal(size=(3, 400))
IS_BAD = (build_loans(400).frame["y"] == "bad").to_numpy()
XOR = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [0, 1, 1, 0]}
WIDE = {f"n{i}": np.random.default_rng(i).normal(size=400) for i in range(40)}

CASES = {
    "underfitting": (build_table(x=X, z=Z, y=1 * (X * Z > 0)), {"hidden": [1], "epochs": 200}),
    "contradict": (build_table(x=X.round(), z=Z.round(), y=1 * (X + NOISE > 0)), {}),
    "unrealistic": (build_loans(400), {"target_error": 1e-6, "epochs": 100}),
    "overfitting": (build_table(**WIDE, y=NOISE), {"hidden": [64], "epochs": 60}),
    "did not converge": (build_loans(400), {"epochs": 4, "learning_rate": 0.003}),
    "no better than the baseline": (build_table(x=X, z=Z, y=1 * (NOISE > 0)), {}),
    "'paid' alone predicts 'y'": (build_loans(400, paid=np.where(IS_BAD, 0, 9 + X)), {}),
    "'applicant_sex' (sex)": (build_loans(400, applicant_sex=np.where(X > 0, "f", "m")), {}),
    "'SampleWeight' looks like a sampling": (build_loans(400, SampleWeight=np.exp(X)), {}),
    "'weight' looks like a sampling": (build_loans(400, weight=np.where(IS_BAD, 1, 10)), {}),
    "Whether 'debt' is missing": (build_loans(400, debt=np.where(IS_BAD & (Z > 0), np.nan, X)), {}),
}


def get_notes(dataset, **spec):
    return " ".join(fit_model(dataset, **spec).notes)


@pytest.mark.parametrize("expected", CASES)
def test_each_diagnostic_is_triggered(expected):
    dataset, params = CASES[expected]
    test = (
        build_table(**{n: c[::-1] for n, c in WIDE.items()}, y=X)
        if expected == "overfitting"
        else None
    )
    spec = {"test": test, "validation": 0} if test else {}
    assert expected in get_notes(dataset, params=SINGLE_NETWORK_PARAMS | params, **spec)


def test_divergence_is_reported_and_weights_stay_finite():
    params = {"hidden": [], "optimizer": "sgd", "batch_size": "full", "epochs": 2000}
    dataset = build_table(x=X, twin=X + NOISE / 10, z=Z, y=Z)
    trained = fit_model(dataset, params=params | {"learning_rate": 1.1}, validation=0)
    assert "Training diverged" in " ".join(trained.notes)
    assert np.isfinite(trained.model.compute_outputs(trained.train)).all()


def test_rescaled_target_is_reported_as_leakage():
    assert "'fahrenheit' alone" in get_notes(build_table(z=Z, fahrenheit=X * 1.8 + 32, y=X))


def test_unfitted_truth_table_is_diagnosed():
    small = SINGLE_NETWORK_PARAMS | {"hidden": [1], "epochs": 500}
    assert "underfitting" in get_notes(build_table(**XOR), params=small)
    conflicting = build_table(**XOR | {"a": [0, 0, 1, 0]})
    assert "contradict" in get_notes(conflicting, params=small)
    assert "underfitting" not in get_notes(conflicting, params=small)


@pytest.mark.parametrize("params", [SINGLE_NETWORK_PARAMS, {}])
@pytest.mark.parametrize(
    "dataset", [build_loans(400), build_table(x=X, z=Z, y=X + Z**2 / 2 + NOISE / 2)]
)
def test_healthy_job_has_no_notes(dataset, params):
    assert get_notes(dataset, params=params) == ""


def test_a_mass_and_an_audited_attribute_get_no_notes():
    dataset = build_loans(400, weight=1500 + 100 * X, sex=np.where(Z > 0, "f", "m"))
    assert get_notes(dataset, audit=["sex"]) == ""


def build_words(**extra_columns):
    """Sixty sequences that each spell one of five words, with a noisy signal of each letter."""
    words = np.array(["bread", "drear", "adder", "rabbi", "beard"])[np.arange(60) % 5]
    letters = np.array([*"".join(words)])
    signal = letters.view(np.int32) + 3 * NOISE[:300]
    columns = {"id": np.arange(300) // 5, "signal": signal, "word": words.repeat(5), "y": letters}
    return build_table(**columns | extra_columns)


def get_sequence_notes(dataset, per, **spec):
    sequence, params = {"id": "id", "per": per}, {"units": 4, "epochs": 1, "ensemble": False}
    return get_notes(dataset, algorithm="recurrent", sequence=sequence, params=params, **spec)


def test_sequence_target_leakage_is_reported():
    assert "'word' with the step's index predicts 'y'" in get_sequence_notes(build_words(), "step")
    writers = build_words(word=np.array([*"pqr"])[np.arange(300) // 5 % 3])
    assert "leakage" not in get_sequence_notes(writers, "step")
    snakes = build_words(y=np.where(build_words().frame["word"] == "adder", "snake", "other"))
    assert "'word' alone predicts 'y'" in get_sequence_notes(snakes, "sequence", validation=0)


def test_per_sequence_identifiers_are_excluded():
    dataset = build_words(
        file=[f"{row // 5}.wav" for row in range(300)], serial=np.arange(300) // 5 + 1
    )
    notes = get_sequence_notes(dataset, "step")
    assert "Left out 'file' (most values occur once" in notes
    assert "Left out 'serial' (a row counter" in notes
