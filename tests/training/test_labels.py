"""Class codes, and labels that only the test dataset has."""

import numpy as np
import pytest

from neurode.errors import InvalidInput
from tests.training.tables import build_table, plan_training

X, Z, NOISE = np.random.default_rng(0).normal(size=(3, 400))
CODES = np.array([100, 205, 330, 410])
QUADRANT = 2 * (X > 0) + (Z > 0)


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 1, 3, 2], [2, 0, 3, 1]])
def test_unordered_codes_are_classes(order):
    table = build_table(x=X, z=Z, y=CODES[order][QUADRANT])
    plan = plan_training(table)
    assert plan.data.schema.classes == ["100", "205", "330", "410"]
    assert "class codes" in plan.notes[0]
    assert plan_training(table, task="regression").task == "regression"


@pytest.mark.parametrize("noise", [0, 0.5, 2, 100])
def test_ordered_amounts_stay_a_regression(noise):
    latent = X + Z**2 / 2 + noise * NOISE
    amounts = CODES[np.argsort(np.argsort(latent)) // 100]
    assert plan_training(build_table(x=X, z=Z, y=amounts)).task == "regression"


@pytest.mark.parametrize("codes", [[0, 12, 47, 301], [10, 20, 30, 40], [101, 102, 103, 104]])
def test_codes_in_other_formats_are_classes(codes):
    table = build_table(x=X, z=Z, y=np.array(codes)[QUADRANT])
    assert plan_training(table).task == "classification"


@pytest.mark.parametrize("amounts", [[32, 33, 34, 37], [-30, -8, 8, 20]])
def test_consecutive_or_negative_amounts_of_clusters_stay_a_regression(amounts):
    table = build_table(x=X, z=Z, y=np.array(amounts)[QUADRANT])
    assert plan_training(table).task == "regression"


def test_amount_that_a_category_determines_stays_a_regression():
    population = np.array([105_780, 406_455, 582_625, 729_545])[QUADRANT]
    table = build_table(x=X, province=np.array([*"abcd"])[QUADRANT], y=population)
    assert plan_training(table).task == "regression"


def test_misspelled_test_label_is_refused():
    test = build_table(x=[1.0, 2.0], z=[0.0, 1.0], y=["<=50K.", ">50K."])
    with pytest.raises(InvalidInput, match=r"'<=50K\.', '>50K\.'.* only '<=50K', '>50K'"):
        plan_training(build_table(x=X, z=Z, y=np.where(X > 0, ">50K", "<=50K")), test=test)


def test_rare_class_of_the_test_dataset_gets_a_note():
    labels = np.array([*"abcd"])[QUADRANT]
    test = build_table(x=X, z=Z, y=["e", *labels[1:].tolist()])
    plan = plan_training(build_table(x=X, z=Z, y=labels), test=test)
    assert plan.data.schema.classes == [*"abcde"]
    assert "'y' has 'e'" in plan.notes[0]
