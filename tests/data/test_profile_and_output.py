import csv
import json
from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from neurode.data.csv_output import encode_csv
from neurode.data.io import infer_table_from_frame
from neurode.data.profile import profile_table, to_json_rows


def profile_values(values):
    return profile_table(infer_table_from_frame(pl.DataFrame({"x": values})))[0]


def test_numbers_are_summarised():
    summary = profile_values([4, 1, None, 2, 1])
    assert (summary.missing, summary.distinct, summary.min, summary.max) == (1, 3, 1, 4)
    assert (summary.mean, summary.quartiles) == (
        2,
        np.percentile([1, 1, 2, 4], [25, 50, 75]).tolist(),
    )
    assert (summary.histogram.edges, summary.histogram.counts) == ([1, 2, 3, 4, 5], [2, 1, 0, 1])


def test_dates_are_summarised_in_iso():
    summary = profile_values([date(2024, 1, 1), date(2024, 1, 5), date(9999, 12, 31)])
    assert (summary.min, summary.quartiles[1]) == ("2024-01-01", "2024-01-05")
    assert profile_values([datetime(2024, 1, 1, 6)]).max == "2024-01-01T06:00:00"


def test_categories_are_counted():
    frequent = profile_values(["b", "c", "c", None, "a"]).frequent
    assert [(item.value, item.count) for item in frequent] == [("c", 2), ("a", 1), ("b", 1)]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1)
    | st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1)
)
def test_a_profile_is_finite_and_counts_every_value(values):
    summary = profile_values(values)
    json.dumps(summary.model_dump(), allow_nan=False)
    assert (summary.min, summary.max) == (min(values), max(values))
    assert summary.distinct == len(set(values))
    assert sum(summary.histogram.counts) == len(values)
    assert len(summary.histogram.edges) == len(summary.histogram.counts) + 1


def test_preview_rows_are_exact_json():
    frame = pl.DataFrame(
        {"id": [2**53 + 1, None], "on": [date(2024, 1, 2), None], "f": [b"hi", None]}
    )
    assert to_json_rows(frame) == [
        {"id": 2**53 + 1, "on": "2024-01-02", "f": "aGk="},
        {"id": None, "on": None, "f": None},
    ]


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-1+A1", "@SUM(A1)", " =1", "\t1", '=A1,"x"'])
def test_text_stays_text_in_a_spreadsheet(text):
    frame = pl.DataFrame({text: [text], "label": ["-1"], "value": [-1.5]})
    rows = list(csv.reader(encode_csv(frame, header=True).decode().splitlines()))
    assert rows == [[f"'{text}", "label", "value"], [f"'{text}", "-1", "-1.5"]]
    assert encode_csv(frame, header=False).count(b"\n") == 1


def test_a_profile_does_not_reorder_the_rows():
    chunks = [pl.DataFrame({"x": cells}, {"x": pl.Float64}) for cells in ([3, 1, 2], [None])]
    table = infer_table_from_frame(pl.concat(chunks, rechunk=False))
    profile_table(table)
    assert table.frame["x"].to_list() == [3, 1, 2, None]


@pytest.mark.parametrize(("decimals", "last"), [(0, 7), (2, 0.5), (2, 0.125)])
def test_a_profile_matches_numpy(decimals, last):
    values = np.append(np.random.default_rng(0).normal(0, 8, 50_000).round(decimals), last)
    summary = profile_values(values if decimals else values.astype(int))
    assert summary.distinct == len(np.unique(values))
    assert (summary.min, summary.max) == (values.min(), values.max())
    assert summary.quartiles == pytest.approx(np.quantile(values, [0.25, 0.5, 0.75]))
    assert summary.histogram.counts == np.histogram(values, summary.histogram.edges)[0].tolist()
