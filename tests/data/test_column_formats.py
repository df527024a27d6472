"""Formats that an upload infers for a column, and that requests then follow."""

import json
from datetime import date, datetime

import numpy as np
import polars as pl
import pytest

from neurode.data.binding import bind_table, fit_schema
from neurode.data.row_decoder import RowDecoder
from neurode.data.row_sources import CsvRows
from neurode.errors import InvalidInput
from tests.data.files import read_column, read_file


def read_named_column(name, cells, **options):
    return read_file(f"id,{name}\n" + "".join(f'1,"{cell}"\n' for cell in cells), **options)


def decode_cells(table, cells):
    """Return the values of `cells` in a request to a model of the last column of `table`."""
    name = table.columns[-1].name
    decoder = RowDecoder(fit_schema(table, [name], [], "unsupervised"))
    body = json.dumps([{name: cell} for cell in cells]).encode()
    return decoder.decode_rows(body, targets=False).features[:, 0].tolist()


def count_days(*fields):
    return (date(*fields) - date(1970, 1, 1)).days


@pytest.mark.parametrize(
    ("name", "years"),
    [
        ("birth_date", [1945, 1968, 1997, 2005]),
        ("DOB", [1958, 1964]),
        ("first_credit_line", [1950, 1968, 1985, 2011]),
        ("opened", [1999, 2024]),
        ("maturity", [2045, 2055, 2070]),
        ("last_payment", [2015, 2030, 2054]),
    ],
)
def test_two_digit_years_get_their_columns_century(name, years):
    cells = [f"08/15/{year % 100:02}" for year in years]
    table = read_named_column(name, cells)
    assert table.frame[name].dt.year().to_list() == years
    assert f"{years[0]} to {years[-1]}" in " ".join(table.notes)
    for cell, year in zip(cells, years, strict=True):
        assert decode_cells(table, [cell]) == [count_days(year, 8, 15)]


def test_first_year_overrides_the_century():
    table = read_named_column("birth_date", ["08/15/67"], first_year=1800)
    assert table.frame["birth_date"][0] == date(1867, 8, 15)
    assert decode_cells(table, ["01/02/03"]) == [count_days(1803, 1, 2)]


@pytest.mark.parametrize(
    ("name", "cells", "first"),
    [
        ("closing_date", [45322, 45400], date(2024, 1, 31)),
        ("CreatedAt", [45322.5, 45400], datetime(2024, 1, 31, 12)),
        ("Date", [45322, "2024-03-01", "N/A"], date(2024, 1, 31)),
        ("date_of_birth", [20000, 33000], date(1954, 10, 3)),
        ("amount", [45322, 45400], 45322),
        ("paid_to_date", [45322, 45400], 45322),
        ("date", [2023, 2024], 2023),
        ("sas_date", [23000, 23400], 23000),
    ],
)
def test_day_numbers_are_dates_only_under_a_date_like_name(name, cells, first):
    table = read_named_column(name, cells)
    assert table.frame[name][0] == first
    expected = bind_table(fit_schema(table, [name], [], "unsupervised"), table, targets=False)
    np.testing.assert_array_equal(decode_cells(table, cells), expected.features[:, 0])


def test_types_overrides_the_reading_of_day_numbers():
    assert read_named_column("date", [45322], types="date:number").frame["date"][0] == 45322
    assert read_column([45322], types="x:date").frame["x"][0] == date(2024, 1, 31)


def test_an_ambiguous_zone_is_noted():
    assert "CST was read as UTC-06:00" in " ".join(read_column(["2024-01-31 10:00 CST"]).notes)


@pytest.mark.parametrize(
    "cells",
    [
        ["12 kg", "13 kg", "14 kg", "3 km"],
        ["36", "60", "48", "5 years"],
        ["36 months", "60 months", "5 years", "48"],
        ["$5", "€5"],
    ],
)
def test_units_that_cannot_be_converted_are_rejected(cells):
    with pytest.raises(InvalidInput, match="Column 'x' mixes"):
        read_column(cells)
    assert read_column(cells, types="x:category").frame["x"].to_list() == cells


def test_a_request_is_converted_to_the_training_unit_or_rejected():
    months, dollars = read_column(["36 months", "60 months"]), read_column(["$5", "$6"])
    assert decode_cells(months, ["2 years", 12, "7 months"]) == [24, 12, 7]
    assert decode_cells(dollars, ["USD 7", 8]) == [7, 8]
    for table, cell in [(months, "30 days"), (dollars, "€7")]:
        with pytest.raises(InvalidInput, match="Row 1, column 'x'"):
            decode_cells(table, [1, cell])


def test_a_cell_is_read_in_the_training_format_whatever_its_neighbours():
    assert decode_cells(read_column(["0.5"]), ["1.234", "1,5"]) == [1.234, 1.5]
    assert decode_cells(read_column(["0,5"]), ["1.234", "1.5"]) == [1234, 1.5]
    iso, month_first = read_column(["2024-01-31"]), read_column(["01/31/2024"])
    assert decode_cells(iso, ["13/01/1970", "01/14/1970"]) == [12, 13]
    for table, row in [(iso, 0), (month_first, 1)]:
        with pytest.raises(InvalidInput, match=f"Row {row}, column 'x'"):
            decode_cells(table, ["01/02/2024", "13/02/2024"])


def test_only_the_training_files_invalid_words_are_missing_in_a_request():
    table = read_column(["Exempt", "Exempt", "Jane Roe", *range(30)])
    assert np.isnan(decode_cells(table, ["EXEMPT", "Jane Roe"])).all()
    assert "jane" not in table.get_column("x").model_dump_json().lower()
    with pytest.raises(InvalidInput, match="'Exmept' is not a number"):
        decode_cells(table, ["Exmept"])


def test_a_training_file_decodes_to_its_uploaded_values():
    rows = [
        {
            "rate": "Exempt" if row % 9 == 0 else f"{row},25",
            "amount": f"{row + 1}.000",
            "birth_date": "unknown" if row == 3 else f"13.04.{45 + row}",
            "elapsed": f"00:00:{row:02}.040",
            "term": "5 years" if row % 3 == 0 else "36 months",
        }
        for row in range(40)
    ]
    text = pl.DataFrame(rows).write_csv(separator=";")
    table = read_file(text)
    schema = fit_schema(table, list(rows[0])[:-1], ["term"], "classification")
    expected = bind_table(schema, table, targets=True)
    assert schema.classes == ["36", "60"]
    for source in (json.dumps(rows).encode(), CsvRows(text.encode(), "text/csv")):
        batch = RowDecoder(schema).decode_rows(source, targets=True)
        np.testing.assert_array_equal(batch.features, expected.features)
        np.testing.assert_array_equal(batch.targets, expected.targets)
