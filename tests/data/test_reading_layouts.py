"""A table reads the same in every format, dialect and layout."""

import gzip
import io
import json
from datetime import date

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from neurode.data.profile import profile_table
from neurode.errors import InvalidInput, NeurodeError
from tests.data.files import build_zip, read_file

LOANS = pl.DataFrame(
    {
        "job": ["Büro", "Sales", None, "Sales"],
        "amount": [1250.5, 0.1234567890123, -23000.0, None],
        "opened": [date(2024, 1, 15), date(2024, 2, 3), date(2023, 12, 1), date(2024, 5, 9)],
        "zip": ["02134", "10001", "94110", "00501"],
        "bad": [0, 1, 1, 0],
    }
)
CSV = LOANS.write_csv()
HEADER, _, BODY = CSV.partition("\n")
ROWS = json.loads(LOANS.write_json())


def write_to_bytes(write, **options):
    content = io.BytesIO()
    write(content, **options)
    return content.getvalue()


def build_workbook(**sheets):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return content.getvalue()


FILES = {
    "clean.csv": CSV,
    "tabs.tsv": LOANS.write_csv(separator="\t"),
    "bars.txt": LOANS.write_csv(separator="|"),
    "german.csv": LOANS.write_csv(separator=";", decimal_comma=True, date_format="%d.%m.%Y"),
    "quoted.csv": LOANS.write_csv(quote_style="always"),
    "padded.csv": LOANS.write_csv(quote_style="non_numeric").replace(",", ", "),
    "na.csv": LOANS.write_csv(null_value="NA"),
    "question_marks.csv": LOANS.write_csv(null_value="?"),
    "r.csv": LOANS.with_row_index("", 1).write_csv(quote_style="non_numeric", null_value="NA"),
    "r_table.csv": HEADER + "\n" + LOANS.with_row_index("", 1).write_csv(include_header=False),
    "bom.csv": CSV.encode("utf-8-sig"),
    "utf16.csv": CSV.encode("utf-16"),
    "utf16_no_bom.csv": CSV.encode("utf-16-le"),
    "windows.csv": CSV.replace("\n", "\r\n").encode("cp1252"),
    "old_mac.csv": CSV.replace("\n", "\r"),
    "decomposed.csv": CSV.replace("ü", "u\u0308"),
    "hint.csv": "sep=;\n" + LOANS.write_csv(separator=";"),
    "title.csv": "Loans, spring 2024\n\n" + CSV,
    "padded_title.csv": "Loans,,,,\nExported:,2024-06-01,,,\n,,,,\n" + CSV,
    "groups.csv": "Who,What,,Where,\n" + CSV,
    "units.csv": f"{HEADER}\n,$,,,-\n{BODY}",
    "no_units.csv": f"{HEADER}\n,-,,,-\n{BODY}",
    "empty_rows.csv": CSV.replace("\nSales", "\n\n  \n,,,,\nSales") + ",,,,\n\n",
    "footer.csv": CSV + "Total,-21749.4,,,2\n\nSource: the branch\n",
    "trailing_commas.csv": CSV.replace("\n", ",\n"),
    "trailing_commas_in_rows.csv": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "joined.csv": LOANS[:2].write_csv() + LOANS[2:].write_csv(),
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "packed.zip": build_zip({"loans.csv": CSV, "__MACOSX/._loans.csv": "x"}),
    "loans.xlsx": write_to_bytes(LOANS.write_excel),
    "offset.xlsx": write_to_bytes(LOANS.write_excel, position="C4"),
    "workbook_misnamed.csv": write_to_bytes(LOANS.write_excel),
    "loans.parquet": write_to_bytes(LOANS.write_parquet),
    "loans.json": LOANS.write_json(),
    "wrapped.json": json.dumps({"count": 4, "items": ROWS}).replace("null", "NaN"),
    "columns.json": json.dumps(LOANS.to_dict(as_series=False), default=str),
    "split.json": json.dumps({"columns": LOANS.columns, "data": LOANS.rows()}, default=str),
    "loans.jsonl": LOANS.write_ndjson(),
    "loans.jsonl.gz": gzip.compress(LOANS.write_ndjson().encode()),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_table(name):
    table = read_file(FILES[name], name)
    assert_frame_equal(table.frame, LOANS, check_exact=True)
    assert [c.type for c in table.columns] == ["category", "number", "date", "category", "number"]
    assert [(c.missing, c.distinct) for c in profile_table(table)[:2]] == [(1, 2), (1, 3)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("title.csv", "'Loans'"), ("footer.csv", "'Total'"), ("windows.csv", "Windows-1252")],
)
def test_changes_are_listed_in_the_notes(name, expected):
    assert any(expected in note for note in read_file(FILES[name], name).notes)


def test_the_content_type_gives_the_format_when_the_name_does_not():
    assert_frame_equal(read_file(LOANS.write_json(), "loans", "application/json").frame, LOANS)


@pytest.mark.parametrize("word", ["姑结谗埠", "Муму", "é", "👩\u200d🔬", "Ã", "½"])
def test_utf8_is_never_detected_as_another_encoding(word):
    assert read_file("n,x\n" + f"1,{word}\n" * 12).frame["x"][0] == word


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_a_late_non_ascii_character_is_decoded(encoding):
    text = "n,x\n" + "1,plain words\n" * 10_000 + "2,café\n"
    assert read_file(text.encode(encoding)).frame["x"][-1] == "café"


def test_another_encoding_can_be_given():
    assert read_file("n,x\n1,Муму\n".encode("cp1251"), encoding="cp1251").frame["x"][0] == "Муму"
    with pytest.raises(InvalidInput, match="not a known encoding"):
        read_file(CSV, encoding="klingon")


def test_a_file_without_a_header_asks_for_the_option():
    with pytest.raises(InvalidInput, match="header=false"):
        read_file(BODY)
    assert read_file(BODY, header=False).frame.rows() == LOANS.rows()
    assert read_file("name,2023,2024\na,1,2\n", header=True).frame.columns == [
        "name",
        "2023",
        "2024",
    ]


def test_skip_rows_sets_where_the_table_starts():
    assert_frame_equal(read_file("a,b,c,d,e\n\n" + CSV, skip_rows=2).frame, LOANS)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("x\n1,5\n2,25\n", [(1.5,), (2.25,)]),
        ("x\na b\nc\n", [("a b",), ("c",)]),
        ("x,y\n1,a;b;c\n2,d;e;f\n", [(1, "a;b;c"), (2, "d;e;f")]),
        ("x,y\nred,\nblue,b\ngreen,\n", [("red", None), ("blue", "b"), ("green", None)]),
        ('x,y\n1,5" pipe\n2,6" pipe\n', [(1, '5" pipe'), (2, '6" pipe')]),
        ("x,y\nTotal,1\nPart,2\nTotal,3\n", [("Total", 1), ("Part", 2), ("Total", 3)]),
        ("x,y\n1,2", [(1, 2)]),
        ("x\n-\n6\n", [(None,), (6,)]),
        ("year,rate (%)\nold,high\nnew,3.5\n", [("old", "high"), ("new", "3.5")]),
        ("Loans, spring\n\nx,y\n1,2\n3,4\n", [(1, 2), (3, 4)]),
        ("By:,me\nOn:,2024-01-01\nx,y\n1,2\n3,4\n", [(1, 2), (3, 4)]),
        ("x,y\nGood,1\nPoor,2\nAverage,3\n", [("Good", 1), ("Poor", 2), ("Average", 3)]),
        (",x\n5,2\n9,3\n", [(5, 2), (9, 3)]),
        ("0,1\n0,1\nNA,1\n1,NA\n", [(0, 1), (None, 1), (1, None)]),
        ("x,y\nx^2,1\nx^3,2\n", [("x^2", 1), ("x^3", 2)]),  # "x^" is zlib's signature
    ],
)
def test_small_tables_lose_no_rows(text, rows):
    assert read_file(text).frame.rows() == rows


def test_column_names_become_unique_and_not_selectors():
    table = read_file('a,a,a_2,, b ,*,^.*$,"two\nlines",../x\n' + "1,2,3,4,5,6,7,8,9\n" * 2)
    names = ["a", "a_2_", "a_2", "column_4", "b", "_*", "_^.*$", "two lines", "../x"]
    assert table.frame.select(names).row(0) == tuple(range(1, 10))


@pytest.mark.parametrize("row_count", [2, 200])
def test_ragged_rows_are_reported_by_line(row_count):
    start = "a,b,c\n" + "1,2,3\n" * row_count
    with pytest.raises(InvalidInput, match=f"Line {row_count + 2} has 4 cells"):
        read_file(start + "1,2,3,4\n1,2,3\n")
    with pytest.raises(InvalidInput, match=f"quote opens on line {row_count + 2}"):
        read_file(start + '1,"2,3\n1,2,3\n')
    table = read_file(start + "4,5\n1,2,3\n")
    assert table.frame.row(row_count) == (4, 5, None)
    assert f"Line {row_count + 2}" in table.notes[0]


def test_one_sheet_must_be_chosen_when_several_hold_tables():
    first, second = [["a", "b"], [1, 2]], [["c", "d"], [True, 4]]
    assert read_file(build_workbook(Cover=[["Loans"]], Data=first), "x.xlsx").frame.rows() == [
        (1, 2)
    ]
    both = build_workbook(Old=first, New=second)
    with pytest.raises(InvalidInput, match=r"'Old', 'New'.*'sheet'"):
        read_file(both, "x.xlsx")
    assert read_file(both, "x.xlsx", sheet="new").frame.rows() == [("true", 4)]
    with pytest.raises(InvalidInput, match="no sheet"):
        read_file(both, "x.xlsx", sheet="3")


def test_nested_json_becomes_columns():
    table = read_file('[{"a": {"b": 1}, "c": [1]}, {"d": true}]', "x.json")
    assert table.frame.to_dicts()[0] == {"a.b": 1, "c": "[1]", "d": None}


@pytest.mark.parametrize("name", ["x.csv", "x.json", "x.xlsx", "x.parquet", "x.zip"])
@pytest.mark.parametrize(
    "content",
    [b"", b"\n \n", b"a,b\n", b"[]", b"{}", b"[[]]", b"\x1f\x8b\x08", bytes(range(256)) * 4],
    ids=lambda content: repr(content[:6]),
)
def test_a_file_without_a_table_is_rejected(content, name):
    with pytest.raises(InvalidInput):
        read_file(content, name)


TOKENS = [*',;\t\n\n\r" -.1230a', "NA", "1,5", "Total", "é", "%", "1/2/2024", "2024-01-02", "1e400"]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from(TOKENS), max_size=30))
def test_any_text_is_read_or_rejected(tokens):
    assert_read_or_rejected("".join(tokens), "x.csv")


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.sampled_from([name for name in FILES if ".csv" not in name[-4:]]), st.data())
def test_a_corrupt_file_is_read_or_rejected(name, data):
    content = bytearray(FILES[name].encode() if isinstance(FILES[name], str) else FILES[name])
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    assert_read_or_rejected(bytes(content), name)


def assert_read_or_rejected(content, name):
    try:
        table = read_file(content, name)
    except NeurodeError as error:
        assert error.detail.endswith((".", "?"))
    else:
        assert table.frame.height > 0
        assert table.frame.columns == [column.name for column in table.columns]
