"""Files with more rows than the samples that type inference and its fast paths use."""

from datetime import datetime, timedelta

import pytest
from polars.testing import assert_frame_equal

from neurode.data.io import delimited
from tests.data.files import read_column, read_file


def join_lines(*rows, header="a;b;c"):
    return "\n".join([header, *rows]) + "\n"


def test_multiline_cells_read_the_same_with_standard_and_padded_quotes():
    rows = [f'{n};{n},5;"one ""two"";\n{n}"' + "\n" * (n % 7 == 3) for n in range(100)]
    content = "Title\n\n" + join_lines(*rows)
    standard, padded = read_file(content), read_file(content.replace(',5;"', ',5; "'))
    assert standard.frame.row(99) == (99, 99.5, 'one "two";\n99')
    assert_frame_equal(padded.frame, standard.frame)
    assert (padded.notes, padded.frame.height) == (standard.notes, 100)


@pytest.mark.parametrize(
    ("last", "expected"), [("2,25", 2.25), ("1.234", 1234), ("NaN", None), ("007", "007")]
)
def test_a_cell_after_the_sample_among_decimal_commas(last, expected):
    table = read_file(join_lines(*["1,5;01.02.2024;x"] * 70, f"{last};01.02.2024;x"))
    assert table.frame[-1, "a"] == expected


@pytest.mark.parametrize(
    ("last", "note_prefix", "expected"),
    [
        ("1;NA;NA", "Columns 'a', 'b'", None),
        ("1;;x", "Column 'a'", "x"),
        ("NA;NA;", "Columns 'a', 'b'", None),
    ],
)
def test_only_columns_with_a_missing_marker_are_noted(last, note_prefix, expected):
    table = read_file(join_lines("NA;1;x", *["1;2;x"] * 70, last))
    assert table.frame.height == 72
    assert table.frame.row(-1)[1:] == (None, expected)
    assert table.notes[0].startswith(note_prefix)


@pytest.mark.parametrize("last", ["-8", "007", "+7", "7 ", "7.5", "x"])
@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
def test_the_block_size_does_not_change_the_table(monkeypatch, last, line_ending):
    rows = [f'{n - 9};{n}.5;"a ""b"";\n{n}"' + "\n" * (n % 7 == 3) for n in range(100)]
    content = join_lines(*rows, f"{last};1.5;").replace("\n", line_ending).rstrip()
    expected = read_file(content)
    monkeypatch.setattr(delimited, "_CHECK_BLOCK_BYTES", 1)
    monkeypatch.setattr(delimited, "_PARSE_BLOCK_BYTES", 1)
    table = read_file(content)
    assert_frame_equal(table.frame, expected.frame)
    assert (table.notes, table.frame.height) == (expected.notes, 101)


def test_many_distinct_formatted_amounts():
    amounts = [n * 1234.25 for n in range(150)]
    cells = [f"${amount:,.2f}" for amount in amounts] + ["($1,000)", "-$2", "$1,23,4"]
    assert read_column(cells).frame["x"].to_list() == [*amounts, -1000, -2, None]


@pytest.mark.parametrize(
    "date_format", ["%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p", "%Y-%m-%d %H:%M:%S"]
)
def test_many_distinct_timestamps(date_format):
    timestamps = [datetime(2024, 1, 1) + n * timedelta(minutes=777) for n in range(150)]
    cells = [timestamp.strftime(date_format) for timestamp in timestamps] + ["NA"]
    assert read_column(cells).frame["x"].to_list() == [*timestamps, None]
