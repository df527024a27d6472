"""Type inference and value parsing, including ambiguous values."""

from datetime import date, datetime
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from neurode.data.binding import fit_schema
from neurode.data.coercion import coerce_to_schema
from neurode.data.io import ReadOptions, infer_table_from_frame
from neurode.errors import InvalidInput
from tests.data.files import read_column, read_file

NUMBERS = [
    (["1,234.5", "12"], [1234.5, 12.0]),
    (["1.234,5", "1.000"], [1234.5, 1000.0]),
    (["1,234", "12,34,567"], [1234, 1234567]),
    (["1\u202f234,5", "1'000"], [1234.5, 1000.0]),
    (["$1,200", "($300)", "-$5", "7-"], [1200, -300, -5, -7]),
    (["12,50 €", "\u22123 €"], [12.5, -3.0]),
    (["12%", "4.5 %"], [12.0, 4.5]),
    (["36 months", "60 months"], [36, 60]),
    (["1E-3", "+2", ".5"], [0.001, 2.0, 0.5]),
    (["1", "NA", "n/a", "?", "-", "#DIV/0!", "None", "NaN"], [1] + [None] * 7),
    (["36 months", "5 years", "1 month", "1.5yrs", "24 months"], [36, 60, 1, 18, 24]),
    (["100 °C", "20 °C", "68 °F", "32.9°F", "5 °C"], [100.0, 20.0, 20.0, 0.5, 5.0]),
    (["00:00:00.040", "1:01:01", "12:34.5", "-0:00:01"], [0.04, 3661.0, 754.5, -1.0]),
    (["1 day, 0:00:01", "59:59", "1:00:00", "1:00:00 PM"], [86401, 3599, 3600, 46800]),
    (["Exempt", "Exempt", "oops", *map(str, range(10, 40))], [None] * 3 + [*range(10, 40)]),
    (["9007199254740993", ""], [9007199254740993, None]),
]
DATES = [
    (["31/01/2024", "01/02/2024"], [date(2024, 1, 31), date(2024, 2, 1)]),
    (["1/31/24", "1/2/99"], [date(2024, 1, 31), date(1999, 1, 2)]),
    (["01.02.2024", "NA"], [date(2024, 2, 1), None]),
    (["Mon, Jan 1st, 2024", "2-Feb-24"], [date(2024, 1, 1), date(2024, 2, 2)]),
    (["3. März 2024", "2024/4/5"], [date(2024, 3, 3), date(2024, 4, 5)]),
    (["Mar-14", "DEC99", "Jan '05"], [date(2014, 3, 1), date(1999, 12, 1), date(2005, 1, 1)]),
    (["03/2014", "11/2014"], [date(2014, 3, 1), date(2014, 11, 1)]),
    (["08/15/67", "01/28/96"], [date(1967, 8, 15), date(1996, 1, 28)]),
    (["2024-02-19 19:00:00 EST"] * 100, [datetime(2024, 2, 20).date()] * 100),
    (["7/13/2024 1:00 PM PDT"], [datetime(2024, 7, 13, 20)]),
    (["Tue Jun 13 18:12:21 CEST 2017"] * 100, [datetime(2017, 6, 13, 16, 12, 21)] * 100),
    (
        ["2024-07-01 8:00 ET", "2024-01-01 8:00 America/New_York"] * 50,
        [datetime(2024, 7, 1, 12), datetime(2024, 1, 1, 13)] * 50,
    ),
    (["3. März 2024 10:05"] * 100, [datetime(2024, 3, 3, 10, 5)] * 100),
    (["1/31/2024 12:05 AM"], [datetime(2024, 1, 31, 0, 5)]),
    (["2024-01-31T10:00:00+02:00"], [datetime(2024, 1, 31, 8)]),
    (["2024-01-31T10:00:00+02:00"] * 100, [datetime(2024, 1, 31, 8)] * 100),
    (["2024-01-31 10:00:00.5"] * 100, [datetime(2024, 1, 31, 10, 0, 0, 500000)] * 100),
]
CATEGORIES = [
    (["yes", "Yes", " YES ", "yes", "no", "No"], ["yes"] * 4 + ["no"] * 2),
    (["Y", "y", "N"], ["Y", "Y", "N"]),
    (["Sales.", "Sales", "N/A", "?"], ["Sales", "Sales", None, None]),
]
VERBATIM = [
    ["02134", "10001"],
    ["None", "NA", "Gold"],
    ["a", "A", "b"],
    ["CO", "Co", "Ni"],
    ["aB3x", "Ab3X"],
    ["TRUE", "FALSE"],
    ["0", "1", "2", "3+", "3+", "1"],
    ["3a", "4a"],
    ["1 01,111", "2 02,222"],
    ["60:40", "50:50"],
    ["Mar-01", "Mar-02", "Mar-03", "Mar-04", "Mar-05"],
    ["30 days", "6 months", "30 days", "6 months"],
    ["1.2.3", "1.2.4"],
    ["123456789012345678901", "123456789012345678902"],
]


@pytest.mark.parametrize(
    ("column_type", "cells", "values"),
    [("number", *case) for case in NUMBERS]
    + [("date", *case) for case in DATES]
    + [("category", *case) for case in CATEGORIES]
    + [("category", cells, cells) for cells in VERBATIM],
)
def test_a_column_parses_the_same_in_uploads_and_requests(column_type, cells, values):
    table = read_column(cells)
    assert table.get_column("x").type == column_type
    assert [(type(v), v) for v in table.frame["x"]] == [(type(v), v) for v in values]
    features = fit_schema(table, ["x"], [], "unsupervised").features
    for cell, value in dict(zip(cells, values, strict=True)).items():
        assert coerce_to_schema(pl.DataFrame({"x": [cell]}), features).frame.item() == value


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.decimals(-(10**9), 10**9, places=2), min_size=1, max_size=5), st.booleans())
def test_formatted_amounts_keep_their_values(amounts, is_european):
    marks = str.maketrans(",.", ".,") if is_european else {}
    table = read_column([f"{amount:,}".translate(marks) for amount in amounts])
    assert table.frame["x"].to_list() == [float(amount) for amount in amounts]


def test_na_is_a_missing_category_only_where_numbers_use_it():
    assert read_file("n,x\n1,NA\n,EU\n").frame["x"].to_list() == ["NA", "EU"]
    assert read_file("n,x\n1,NA\nNA,None\nNone,EU\n").frame["x"].to_list() == [None, "None", "EU"]


@pytest.mark.parametrize("rows", [3, 300])
@pytest.mark.parametrize("word", ["oops", "inf"])
def test_an_invalid_number_is_reported_with_its_row(rows, word):
    table = read_file("n,x\n" + "1,2.5\n" * rows + f"1,{word}\n")
    assert (table.get_column("x").type, table.get_column("x").missing) == ("number", 1)
    assert f"'{word}' in row {rows}" in table.notes[0]


@pytest.mark.parametrize(
    ("last_cell", "value"), [("02134", "02134"), ("2.5", 2.5), ("1" * 25, "1" * 25), ("NA", None)]
)
def test_a_cell_after_the_sample_determines_the_type(last_cell, value):
    assert read_file("n,x\n" + "1,10001\n" * 300 + f"1,{last_cell}\n").frame["x"][-1] == value


def test_a_decimal_comma_after_the_sample_is_not_misread():
    table = read_file("a\tb\n" + "1.234\t1\n" * 300 + "1.234,5\t1\n")
    assert table.frame["a"].unique().sort().to_list() == [1234, 1234.5]


def test_an_ambiguous_date_order_needs_the_option():
    with pytest.raises(InvalidInput, match=r"'01/02/2024'.*date_order"):
        read_column(["01/02/2024", "03/04/2024"])
    with pytest.raises(InvalidInput, match="date_order"):
        read_column(["13/02/2024", "02/13/2024"])
    assert read_column(["01/02/2024"], date_order="mdy").frame["x"][0] == date(2024, 1, 2)
    assert read_file("a,b\n01/02/2024,13/02/2024\n").frame["a"][0] == date(2024, 2, 1)


def test_an_ambiguous_decimal_mark_needs_the_option():
    with pytest.raises(InvalidInput, match=r"'1\.234'.*decimal="):
        read_file("a;b\n1.234;1\n")
    with pytest.raises(InvalidInput, match="decimal="):
        read_file("a;b\n1.234;31.01.2024\n")
    assert read_file("a;b\n1.234;1\n", decimal=",").frame["a"][0] == 1234
    assert read_file("a;b\n1.234;1\n", decimal=".").frame["a"][0] == 1.234
    assert read_file("a;b\n1.234;0,5\n").frame["a"][0] == 1234


def test_integers_take_the_decimal_mark_of_their_file():
    features = fit_schema(read_file("a;b\n900;0,5\n"), ["a"], [], "unsupervised").features
    assert coerce_to_schema(pl.DataFrame({"a": ["1.200"]}), features).frame.item() == 1200


def test_fractions_among_percentages_are_rejected():
    with pytest.raises(InvalidInput, match="no percent sign"):
        read_column(["12%", "0.13"])


def test_types_can_be_declared():
    text = "zip,when,grade\n10001,20240131,a1\n1.50,20240201,A1\n"
    table = read_file(text, types="zip:category, when:date,grade:category")
    assert table.frame.row(1) == ("1.50", date(2024, 2, 1), "A1")
    assert read_column(["007"], types="x:number").frame["x"][0] == 7
    with pytest.raises(InvalidInput, match="Did you mean 'zip'"):
        read_file(text, types="zipp:text")
    with pytest.raises(InvalidInput, match="not a number"):
        read_file(text, types="grade:number")
    with pytest.raises(ValidationError, match="column:type"):
        ReadOptions(types="zip=category")


def test_high_cardinality_strings_are_text():
    assert read_column([f"name {i}x" for i in range(100)]).get_column("x").type == "text"


def test_dtypes_are_normalized():
    timestamp = pl.Series([datetime(2024, 1, 1, 12)]).dt.replace_time_zone("Europe/Berlin")
    frame = pl.DataFrame(
        {
            "small": pl.Series([0.1], dtype=pl.Float32),
            "nan": [float("nan")],
            "byte": pl.Series([3], dtype=pl.UInt8),
            "money": [Decimal("1.250")],
            "flag": [True],
            "kind": pl.Series(["a"], dtype=pl.Categorical),
            "timestamp": timestamp,
        }
    )
    row = (0.1, None, 3, 1.25, "true", "a", datetime(2024, 1, 1, 11))
    assert infer_table_from_frame(frame).frame.row(0) == row


def test_columns_typed_without_the_model_are_coerced_to_its_schema():
    table = read_file("code,n\n1,1.5\nx,2\ny,3\n")
    features = fit_schema(table, ["code", "n"], [], "unsupervised").features
    other = pl.DataFrame({"n": [float("nan"), 2], "code": pl.Series([b"1.0", b"X"]), "z": [1, 2]})
    assert coerce_to_schema(other, features).frame.rows() == [("1", None), ("x", 2)]
    assert coerce_to_schema(other.with_columns(code=1.0), features).frame["code"][0] == "1"
    with pytest.raises(InvalidInput, match="not a finite number"):
        coerce_to_schema(other.with_columns(n=float("inf")), features)
