"""Zips of images, and the limits on decompressed size."""

import gzip
import io
import json
import zipfile

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from neurode.data.images import encode_png
from neurode.errors import InvalidInput, TooLarge
from neurode.limits import get_limits
from tests.data.files import build_zip, read_file

BLACK, WHITE = (encode_png(np.full((8, 8), grey, np.float32)) for grey in (0, 1))


def test_labels_name_the_images():
    labels = "file,text\nimg/b.png,NA\na.png,Berg\n"
    entries = {"set/labels.csv": labels, "set/img/a.png": BLACK, "set/img/b.png": WHITE}
    table = read_file(
        build_zip(entries | {"__MACOSX/set/._a.png": b"", "set/c.png": BLACK}), "x.zip"
    )
    assert table.frame.rows() == [(WHITE, "NA", "img/b.png"), (BLACK, "Berg", "a.png")]
    assert [column.type for column in table.columns] == ["image", "category", "text"]
    assert "set/c.png" in table.notes[0]


def test_directories_name_the_classes():
    entries = {"set/1/a.PNG": WHITE, "../../0/a.png": BLACK, "set/.DS_Store": b""}
    table = read_file(build_zip(entries), "x.zip")
    assert table.frame.select("file", "label").rows() == [(BLACK, "0"), (WHITE, "1")]


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_entry_names_without_the_utf8_flag_are_decoded(encoding):
    encoded = "grün".encode(encoding)
    placeholder = "X" * len(encoded)  # zipfile sets the flag for any name that is not ASCII
    content = build_zip({f"{placeholder}/a.png": BLACK}).replace(placeholder.encode(), encoded)
    assert read_file(content, "x.zip").frame["label"].to_list() == ["grün"]


@pytest.mark.parametrize(
    ("entries", "reason"),
    [
        ({"labels.csv": "file,y\nb.png,1\n", "a.png": BLACK}, "no PNG or JPEG file 'b.png'"),
        ({"labels.csv": "name,y\na.png,1\n", "a.png": BLACK}, "column called 'file'"),
        ({"a/x.png": BLACK, "b/x.png": b"not an image"}, "'b/x.png'"),
        ({"notes.pdf": b""}, "no table"),
    ],
)
def test_an_invalid_zip_is_rejected_with_the_cause(entries, reason):
    with pytest.raises(InvalidInput, match=reason):
        read_file(build_zip(entries), "x.zip")


def build_parquet(frame):
    content = io.BytesIO()
    frame.write_parquet(content, statistics=False)
    return content.getvalue()


def build_workbook(cells):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as book:
        sheet = book.add_worksheet()
        for address, value in cells.items():
            sheet.write(address, value)
    return content.getvalue()


def test_a_workbook_with_an_impossible_cell_address_is_rejected():
    with zipfile.ZipFile(io.BytesIO(build_workbook({"A1": 1, "B2": 1}))) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    entries = {k: v.replace(b'r="B2"', b'r="ZZZZZZ999999999"') for k, v in entries.items()}
    with pytest.raises(InvalidInput, match="cannot be read as an Excel or OpenDocument workbook"):
        read_file(build_zip(entries), "x.xlsx")


def build_header(count):
    return ",".join(f"c{i}" for i in range(count)) + "\n"


LONG_CSV = "a,b\n" + "1,2\n" * 100_000
OVERSIZED_FILES = {
    "plain.csv": (lambda: LONG_CSV, "UPLOAD_BYTES"),
    "bomb.csv.gz": (lambda: gzip.compress(LONG_CSV.encode()), "UPLOAD_BYTES"),
    "bomb.zip": (lambda: build_zip({"a.csv": LONG_CSV}), "UPLOAD_BYTES"),
    "bomb.xlsx": (
        lambda: build_workbook({f"A{i}": f"{i:30000}" for i in range(1, 9)}),
        "UPLOAD_BYTES",
    ),
    "far_cell.xlsx": (lambda: build_workbook({"A1": "a", "Z1000000": 1}), "UPLOAD_BYTES"),
    "one_long_text.xlsx": (
        lambda: build_workbook({f"A{i}": "x" * 30_000 for i in range(1, 50)}),
        "UPLOAD_BYTES",
    ),
    "runs.parquet": (lambda: build_parquet(pl.select(a=pl.repeat(1, 10**5))), "UPLOAD_BYTES"),
    "long_cell.parquet": (
        lambda: build_parquet(pl.DataFrame({"a": ["x" * 10**6]})),
        "UPLOAD_BYTES",
    ),
    "repeats.parquet": (
        lambda: build_parquet(pl.DataFrame({"a": ["x" * 999] * 999})),
        "UPLOAD_BYTES",
    ),
    "short_rows.csv": (lambda: build_header(50) + "1,2\n" * 20_000, "UPLOAD_BYTES"),
    "wide.csv": (lambda: build_header(51) * 2, "COLUMNS"),
    "keys.json": (lambda: json.dumps([{f"k{i}": 1} for i in range(51)]), "COLUMNS"),
    "deep.json": (lambda: '{"a":' * 40 + "1" + "}" * 40, "NESTING"),
    "deeper.json": (lambda: "[" * 49_000 + "]" * 49_000, "NESTING"),
    "pixels.zip": (lambda: build_zip({"a/x.png": BLACK}), "IMAGE_PIXELS"),
}


@pytest.fixture
def low_limits(monkeypatch):
    for name, limit in {"UPLOAD_BYTES": 100_000, "COLUMNS": 50, "IMAGE_PIXELS": 60}.items():
        monkeypatch.setenv(f"NEURODE_MAX_{name}", str(limit))
    get_limits.cache_clear()
    yield
    get_limits.cache_clear()


@pytest.mark.usefixtures("low_limits")
@pytest.mark.parametrize("name", OVERSIZED_FILES)
def test_the_error_names_the_exceeded_limit(name):
    build_content, limit = OVERSIZED_FILES[name]
    with pytest.raises(TooLarge, match=f"NEURODE_MAX_{limit}"):
        read_file(build_content(), name)
