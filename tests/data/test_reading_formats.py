"""Workbooks, Parquet, MDF, ARFF and text encodings, and the formats that are refused by name."""

import base64
import bz2
import io
import random
import sys
import uuid
import zipfile
from datetime import date, datetime
from importlib.util import find_spec

import numpy as np
import pandas as pd
import polars as pl
import pytest

from neurode.errors import InvalidInput, TooLarge
from tests.data.exports import ARFF, build_mdf, build_ods, build_xlsx
from tests.data.files import build_zip, read_file

needs_asammdf = pytest.mark.skipif(not find_spec("asammdf"), reason="asammdf has no 3.15 build")


def replace_in_zip(content, old, new):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in entry for entry in entries.values())
    return build_zip({name: entry.replace(old, new) for name, entry in entries.items()})


def read_parquet(*columns):
    content = io.BytesIO()
    pl.DataFrame([pl.Series("id", range(len(columns[0]))), *columns]).write_parquet(content)
    return read_file(content.getvalue(), "x.parquet").frame.drop("id")


def test_an_opendocument_workbook_is_read():
    table = read_file(build_ods([["job", "rate"], ["Sales", 3.77], ["Büro", 5]]), "x.ods")
    assert table.frame.rows() == [("Sales", 3.77), ("Büro", 5)]


@pytest.mark.parametrize("error", [b"#SPILL!", b"#CALC!", b"#N/A", b"#NEW_ERROR!"])
def test_an_error_cell_is_missing(error):
    content = build_xlsx(
        [["a", "b"], [1, 2], [3]], lambda _, sheet: sheet.write_formula("B3", "=1/0", None, "#REF!")
    )
    table = read_file(replace_in_zip(content, b"#REF!", error), "x.xlsx")
    assert table.frame["b"].to_list() == [2, None]


@pytest.mark.parametrize("stored", [b"<v>0</v>", b"<v/>", b""])
def test_formulas_without_a_stored_value_are_missing(stored):
    def write_formulas(_, sheet):
        sheet.write_formula("D2", "=B2-1", None, 0.0)
        sheet.write_formula("D3", "=B3-1", None, 2)

    content = build_xlsx([[None, *"abc"], [None, 1, "=B2*2"], [None, 3, "=B3*2"]], write_formulas)
    table = read_file(replace_in_zip(content, b"*2</f><v>0</v>", b"*2</f>" + stored), "x.xlsx")
    assert table.frame.rows() == [(1, None, 0), (3, None, 2)]
    assert "'C2', 'C3' have no stored value" in table.notes[0]


@pytest.mark.parametrize("number_format", ["[h]:mm:ss", "h:mm:ss", "mm:ss.000"])
def test_durations_in_a_workbook_are_seconds(number_format):
    seconds = [90.5, 3600, 86_400, 129_600]

    def write_durations(workbook, sheet):
        cell_format = workbook.add_format({"num_format": number_format})
        sheet.write_column("B2", [each / 86_400 for each in seconds], cell_format)

    table = read_file(build_xlsx([["id", "lap"], [1], [2], [3], [4]], write_durations), "x.xlsx")
    assert table.frame["lap"].to_list() == seconds


def test_merged_cells_apply_to_each_of_their_rows():
    def merge_cells(_, sheet):
        sheet.merge_range("A1:C1", "Loans of 2024")
        sheet.merge_range("A2:A3", "branch")
        sheet.merge_range("B2:C2", "Application")
        sheet.merge_range("A4:A5", "North")

    rows = [[], [], [None, "amount", "term"], [None, 1, 2], [None, 3, 4], ["South", 5, 6]]
    assert read_file(build_xlsx(rows, merge_cells), "x.xlsx").frame.to_dict(as_series=False) == {
        "branch": ["North", "North", "South"],
        "amount": [1, 3, 5],
        "term": [2, 4, 6],
    }


def test_a_sheet_with_a_huge_used_range_is_too_large():
    with pytest.raises(TooLarge, match="used range is too large"):
        read_file(build_xlsx([["a"]], lambda _, sheet: sheet.write("XFD1048576", 1)))


def test_skip_rows_counts_from_the_first_row_of_a_sheet():
    content = build_xlsx([[], [], [None, "x", "y"], [None, "a", "b"], [None, 1, 2]])
    assert read_file(content, "x.xlsx", skip_rows=3).frame.to_dicts() == [{"a": 1, "b": 2}]


@pytest.mark.parametrize("frequency", ["Y-DEC", "Y-JUN", "Q-DEC", "Q-MAR", "M", "W-TUE", "D", "h"])
def test_a_pandas_period_is_its_start(frequency):
    periods = pd.period_range("1969-06-15 05:00", periods=30, freq=frequency)
    dtype = pl.Extension("pandas.period", pl.Int64, f'{{"freq": "{frequency}"}}')
    frame = read_parquet(pl.Series("period", periods.asi8).ext.to(dtype))
    assert frame["period"].cast(pl.Datetime).to_list() == periods.start_time.to_list()


def test_binary_nested_and_index_parquet_columns_are_read():
    key = uuid.UUID(int=2**127 + 255)
    frame = read_parquet(
        pl.Series("key", [key.bytes]),
        pl.Series("digest", [b"\xff\x01"]),
        pl.Series("json", [b'{"a": 1}']).ext.to(pl.Extension("arrow.json", pl.Binary)),
        pl.Series("address", [{"city": "Oslo"}]),
        pl.Series("tags", [["a"]]),
        pl.Series("__index_level_0__", [7]),
        pl.Series("__index_level_1__", [date(2024, 1, 31)]),
    )
    assert frame.row(0, named=True) == {
        "key": str(key),
        "digest": "0xff01",
        "json": '{"a": 1}',
        "address.city": "Oslo",
        "tags": '["a"]',
        "index": date(2024, 1, 31),
    }


def test_a_parquet_time_zone_may_be_an_offset():
    file = io.BytesIO()
    times = pl.Series("at", [1_706_405_400_000_000]).cast(pl.Datetime("us", "Israel"))
    times.to_frame().write_parquet(file)
    # Polars cannot write an offset, so it replaces a zone name of the same length.
    schema = pl.read_parquet_metadata(file.getvalue())["ARROW:schema"].encode()
    edited = base64.b64encode(base64.b64decode(schema).replace(b"Israel", b"+05:30"))
    assert edited != schema
    table = read_file(file.getvalue().replace(schema, edited))
    assert table.frame.item() == datetime(2024, 1, 28, 1, 30)


@needs_asammdf
@pytest.mark.parametrize("version", ["3.30", "4.10"])
def test_mdf_channels_at_several_rates_become_one_table(version):
    rpm = {"name": "rpm", "samples": [8, 9, 10, 11], "timestamps": np.arange(4) * 0.1}
    oil = {"name": "oil", "samples": [900, 910], "timestamps": [0.05, 0.3], "unit": "K"}
    content = build_mdf([oil | {"conversion": {"a": 0.5, "b": 1}}], [rpm], version=version)
    table = read_file(content, "upload")
    assert table.frame.to_dict(as_series=False) == {
        "time": [0, 0.05, 0.1, 0.2, 0.3],
        "oil": [None, 451, 451, 451, 456],
        "rpm": [8, 8, 9, 10, 11],
    }
    assert [column.unit for column in table.columns] == ["s", "K", None]


@needs_asammdf
def test_mdf_text_and_invalid_samples_are_read():
    signal = {"samples": [0, 1], "timestamps": [0, 1]}
    gears = {"val_0": 0, "text_0": "park", "val_1": 1, "text_1": "drive"}
    group = [
        signal | {"name": "gear", "conversion": gears},
        signal | {"name": "knock", "invalidation_bits": np.array([True, False])},
        signal | {"name": "load", "conversion": {"formula": "2 * X + 0.5"}},
    ]
    assert read_file(build_mdf(group)).frame.rows() == [
        (0, "park", None, 0.5),
        (1, "drive", 1, 2.5),
    ]


@needs_asammdf
@pytest.mark.parametrize("formula", ["X + 9**9", "X.real", "open(X)"])
def test_an_mdf_formula_must_be_arithmetic(formula):
    signal = {"name": "x", "samples": [1], "timestamps": [0], "conversion": {"formula": formula}}
    with pytest.raises(InvalidInput, match="not plain arithmetic"):
        read_file(build_mdf([signal]))


def test_mdf_without_its_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "asammdf", None)
    with pytest.raises(InvalidInput, match=r"neurode\[mdf\]"):
        read_file(b"MDF     4.10    ")


def test_arff_gives_its_declared_types():
    assert read_file(ARFF, "upload").frame.to_dict(as_series=False) == {
        "loan amount": [1.234, None, 0],
        "grade": ["2", "1", "1"],
        "purpose": ["Ann's car, used", "roof", "50% down"],
        "opened": [date(2024, 2, 1), None, date(2024, 4, 3)],
    }
    with pytest.raises(InvalidInput, match=r"Line 11 .* has 2 values, but there are 4"):
        read_file(ARFF + "1,2\n")


@pytest.mark.parametrize("seed", range(20))
def test_generated_arff_rows_are_read_exactly(seed):
    rng = random.Random(seed)

    def quote(text):
        mark = rng.choice("'\"")
        return mark + text.replace("\\", "\\\\").replace(mark, "\\" + mark) + mark

    rows = [
        (rng.uniform(-1e4, 1e4), "a" + "".join(rng.choices(",'\"\\% {}?é\t", k=4)) + "z")
        for _ in range(10)
    ]
    templates = ["{0},{1}", " {0} , {1} % remark", "{{0 {0}, 1 {1}}}", "{0}\t{1}"]
    lines = ["@relation r", "@attribute x numeric", "@attribute y {a}", "@data"]
    lines += [rng.choice(templates).format(number, quote(text)) for number, text in rows]
    assert read_file("\n".join(lines), "x.arff").frame.rows() == rows


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["Peña", "Muñoz", "préstamo"]),
        ("cp1252", ["Crème", "città", "São Paulo"]),
        ("cp1250", ["Łódź", "Kraków", "pożyczka", "mieszkanie własne"]),
        ("cp1251", ["Ремонт дома", "Новая машина"]),
    ],
)
def test_a_windows_code_page_is_detected(encoding, words):
    text = "n;x\n" + "1;plain\n" * 500 + "".join(f"2;{word}\n" for word in words)
    assert read_file(text.encode(encoding)).frame["x"][500:].to_list() == words


@pytest.mark.parametrize(
    ("content", "description"),
    [
        (b"%PDF-1.7\n1,2\n3,4\n", "a PDF document"),
        (b"<html><table><tr><td>1,2", "an HTML page"),
        (b"SQLite format 3\0", "a SQLite database"),
        (bz2.compress(b"a,b\n1,2\n"), "compressed with bzip2"),
        (build_zip({"word/document.xml": ""}), "a Word"),
        (random.Random(0).randbytes(4000), "binary data in an unknown format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unsupported_format_is_named(content, description):
    with pytest.raises(InvalidInput, match=f"The file is {description}.*not supported"):
        read_file(content, "loans.xls")
