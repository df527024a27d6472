from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from neurode.data.batch import UNSEEN
from neurode.data.binding import bind_table, fit_schema, restore_request_order
from neurode.data.io import infer_table_from_frame
from neurode.data.schema import Sequences
from neurode.data.table import Column, Table
from neurode.errors import InvalidInput


def build_table(**columns):
    return infer_table_from_frame(pl.DataFrame(columns))


def test_missing_and_unseen_categories_have_different_codes():
    schema = fit_schema(build_table(job=["b", "a"]), ["job"], [], "unsupervised")
    batch = bind_table(schema, build_table(job=["b", None, "c"]), targets=False)
    np.testing.assert_array_equal(batch.features[:, 0], [1, np.nan, UNSEEN])


def test_singleton_categories_are_excluded_from_schema():
    schema = fit_schema(build_table(job=["a", "b"] * 40 + ["one-off"]), ["job"], [], "unsupervised")
    assert schema.features[0].categories == ["a", "b"]


def test_dates_are_converted_to_days():
    frame = pl.DataFrame({"day": [date(1970, 1, 3), None]})
    days = Table(frame, [Column(name="day", type="date", missing=1)])
    schema = fit_schema(days, ["day"], [], "unsupervised")
    np.testing.assert_array_equal(
        bind_table(schema, days, targets=False).features[:, 0], [2, np.nan]
    )


def test_numeric_classes_sort_numerically_and_minority_is_positive():
    schema = fit_schema(build_table(x=[1, 2, 3], y=[10, 9, 10]), ["x"], ["y"], "classification")
    assert (schema.classes, schema.positive) == (["9", "10"], "9")
    assert schema.get_columns(targets=True)[-1].categories == ["9", "10"]


@pytest.mark.parametrize(("label", "code"), [("c", "unknown_class"), (None, "missing_target")])
def test_invalid_target_is_rejected_with_row_index(label, code):
    schema = fit_schema(build_table(x=[1, 2], y=["a", "b"]), ["x"], ["y"], "classification")
    with pytest.raises(InvalidInput) as raised:
        bind_table(schema, build_table(x=[1, 2], y=["a", label]), targets=True)
    assert (raised.value.code, raised.value.cells[0].row) == (code, 1)


def test_interleaved_sequences_are_ordered_by_first_occurrence():
    steps = build_table(
        id=["z", "a", "z", "a"], t=[1, 0, 0, 1], x=[1, 2, 3, 4], y=["p", None, "p", "q"]
    )
    schema = fit_schema(steps, ["x"], ["y"], "classification", Sequences(id="id", order="t"))
    batch = bind_table(schema, steps, targets=True)
    assert batch.features[:, 0].tolist() == [3, 1, 2, 4]
    assert (batch.sequence_offsets.tolist(), batch.targets.tolist()) == ([0, 2, 4], [[0], [1]])
    assert [column.name for column in schema.get_columns(targets=False)] == ["x", "id", "t"]


def test_conflicting_sequence_targets_are_rejected():
    steps = build_table(id=[1, 1], x=[1, 2], y=["p", "q"])
    with pytest.raises(InvalidInput, match="'per': 'step'"):
        fit_schema(steps, ["x"], ["y"], "classification", Sequences(id="id"))


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.permutations(range(9)))
def test_step_predictions_are_restored_to_request_order(order):
    steps = build_table(id=[n // 3 for n in order], t=[n % 3 for n in order], x=order, y=order)
    schema = fit_schema(
        steps, ["x"], ["y"], "regression", Sequences(id="id", order="t", per="step")
    )
    batch = bind_table(schema, steps, targets=True)
    predictions = restore_request_order(schema, batch, [{"x": x} for x in batch.features[:, 0]])
    assert [prediction["x"] for prediction in predictions] == order
    assert (np.diff(batch.targets.reshape(3, 3)) == 1).all()
