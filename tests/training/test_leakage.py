import numpy as np
import polars as pl
import pytest

from neurode.data.agrawal import generate_applicants, generate_example_loans
from neurode.data.io import infer_table_from_frame
from tests.support.leaks import generate_leaks
from tests.support.tapes import generate_population
from tests.training.tables import build_table, fit_model

AMOUNTS = np.random.default_rng(1).lognormal(12, 0.5, 6000)
LOANS = generate_population(6000).with_columns(amount=AMOUNTS)
IS_BAD = (LOANS["y"] == "bad").to_numpy()
LEAKS = generate_leaks(AMOUNTS, IS_BAD)


def get_leakage_notes(table, target="y"):
    trained = fit_model(table, target=target, params={"hidden": [], "epochs": 1})
    return " ".join(note for note in trained.notes if "leakage" in note)


def add_columns(columns, frame=LOANS):
    return infer_table_from_frame(frame.hstack(pl.DataFrame(columns, nan_to_null=True)))


@pytest.mark.parametrize("kind", LEAKS)
def test_leaking_columns_are_named(kind):
    notes = get_leakage_notes(add_columns(LEAKS[kind]))
    assert all(f"'{name}'" in notes for name in LEAKS[kind])
    assert "'area'" not in notes


@pytest.mark.parametrize("kind", ["written-off balance", "payments stopped early", "recoveries"])
def test_leaks_are_found_without_names(kind):
    columns = {f"c{index}": values for index, values in enumerate(LEAKS[kind].values())}
    labels = LOANS.with_columns(y=pl.Series(IS_BAD * 1))
    notes = get_leakage_notes(add_columns(columns, labels))
    assert all(f"'{name}'" in notes for name in columns)


def test_leak_of_one_status_among_several_is_found():
    statuses = np.where(IS_BAD, "Charged Off", np.where(AMOUNTS > 2e5, "Current", "Fully Paid"))
    table = add_columns(LEAKS["total paid"], LOANS.with_columns(y=statuses))
    assert "'total_paid'" in get_leakage_notes(table)


def test_earlier_payments_are_not_a_leak():
    noise = np.random.default_rng(2).normal(size=6000)
    assert get_leakage_notes(add_columns({"total_paid": AMOUNTS * np.exp(noise - IS_BAD)})) == ""


@pytest.mark.parametrize("function", [2, 7, 9])
def test_a_rule_on_independent_columns_is_not_a_leak(function):
    table = infer_table_from_frame(generate_applicants(2000, function=function, seed=0))
    assert get_leakage_notes(table, "group") == ""


@pytest.mark.parametrize("row_count", [300, 3000])
def test_the_example_loans_have_no_leak(row_count):
    table = infer_table_from_frame(generate_example_loans(row_count, 0))
    assert get_leakage_notes(table, "repaid") == ""


def test_separate_clusters_are_not_a_leak():
    labels = np.arange(400) % 2
    points = np.random.default_rng(0).normal(size=(10, 400)) + 2 * labels
    assert (
        get_leakage_notes(build_table(**{f"x{i}": x for i, x in enumerate(points)}, y=labels)) == ""
    )


def test_constant_and_extreme_columns_are_tolerated():
    columns = {"zero": np.zeros(6000), "huge": AMOUNTS * 1e290, "tiny": -AMOUNTS * 1e-290}
    assert "'total_paid'" in get_leakage_notes(add_columns(columns | LEAKS["total paid"]))
