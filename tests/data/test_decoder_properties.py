"""Every way to send the same rows gives the same features, or the same error, as the frame reader
that uploads and score jobs use."""

import csv
import io
import json
import random
import struct

import numpy as np
import polars as pl
import pytest

from neurode.api.v2.inputs import InputTensors
from neurode.api.v2.schemas import Tensor
from neurode.data.binding import bind_frame
from neurode.data.row_decoder import RowDecoder, build_series
from neurode.data.row_sources import CsvRows
from neurode.data.schema import Feature, Schema
from neurode.data.table import ColumnFormat
from neurode.errors import InvalidInput

NUMBERS = [12, -0.5, 1e-7, 9999, None, "", "12", " 7.25 ", "1,5", "1,234", "1.234", "N/A", "007"]
NUMBERS += ["$1,200.50", "(12)", "1.234,5", "-", "1e3", "12-", "\u22123", "1 234", ".5", "12 USD"]
RARE_NUMBERS = ["12%", "€5", "36 months", "3 years", "0:01:30", "refused", "inf", "1e999", "1,2,3"]
DATES = ["2024-01-31", " 2024-01-31T08:30:00+01:00", "03.04.21", "Mar-14", "Jan 5, 2024", "", None]
RARE_DATES = ["03/04/2021", "31/01/2024", "45322", "never", "nat", "2024-02-30"]
CATEGORIES = ["Sales", "sales ", "Büro", 'a"b', "a/b", 1, 1.0, "01", True, "Pilot", "NA", None, ""]
FORMATS = [
    {},
    {"decimal": ",", "date_order": "dmy", "first_year": 1930},
    {"currency": "$", "date_order": "mdy", "missing_codes": [9999.0]},
    {"percent": True, "missing_words": ["refused", "never"], "day_numbers": True},
    {"unit": "months"},
    {"clock": "mm:ss", "missing_words": ["*"]},
]


def build_schema(column_format):
    spelling = ColumnFormat(**column_format)
    features = [
        Feature(name="count", type="number"),
        Feature(name="Größe/m", type="number", spelling=spelling),
        Feature(name="opened", type="date", spelling=spelling),
        Feature(name="job", type="category", categories=["1", "Büro", "Sales", 'a"b', "a/b"]),
    ]
    return Schema(features=features, task="unsupervised")


def generate_rows(rng, schema):
    def choose(usual, rare):
        return rng.choice(rare if rng.random() < 0.2 else usual)

    def generate_row():
        cells = choose(NUMBERS, RARE_NUMBERS), choose(DATES, RARE_DATES), rng.choice(CATEGORIES)
        return dict(zip(schema.feature_names, [rng.randrange(100), *cells], strict=True))

    return [generate_row() for _ in range(rng.choice([1, 1, 2, 3]))]


def get_outcome(decode, *arguments, **options):
    try:
        return decode(*arguments, **options).features.tolist()
    except InvalidInput as error:
        return error.code, [(cell.row, cell.column) for cell in error.cells]


def encode_csv(rows, delimiter):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


@pytest.mark.parametrize("column_format", FORMATS, ids=str)
def test_all_formats_agree_with_the_frame_reader(column_format):
    rng, schema = random.Random(0), build_schema(column_format)
    decoder, names, accepted_count = RowDecoder(schema), schema.feature_names, 0
    for _ in range(30):
        rows = generate_rows(rng, schema)
        columns = {name: [row[name] for row in rows] for name in names}
        series = [build_series(n, columns[n], is_number=n in names[:2]) for n in names]
        expected = get_outcome(bind_frame, schema, pl.DataFrame(series), targets=False)
        accepted_count += isinstance(expected, list)
        shuffled = [dict(rng.sample([*row.items(), ("id", "a\\")], 5)) for row in rows]
        tensors = [Tensor(name, "BYTES", [len(rows)], columns[name]) for name in names]
        for source in [
            json.dumps(rows).encode(),
            json.dumps(shuffled, ensure_ascii=False, indent=1).encode(),
            json.dumps([row | {"tags": [{"]": "}"}]} for row in rows])
            .encode()
            .replace(b"/", rb"\/"),
            InputTensors(tensors, 1000),
            CsvRows(encode_csv(rows, rng.choice(",;\t")), "text/csv"),
        ]:
            actual = get_outcome(decoder.decode_rows, source, targets=False)
            np.testing.assert_equal(actual, expected, err_msg=repr(source))
    assert accepted_count >= 10


@pytest.mark.parametrize(
    "line", ["Total,3,4,5", "kg,1,1,m/s", ",,,", "# remark,,,", "job,a,b,note", "x,1,2,3,", "x,1"]
)
@pytest.mark.parametrize("index", [0, 1, 3])
def test_a_csv_line_that_may_not_be_data_is_read_as_in_a_large_body(line, index):
    """A charset other than UTF-8 selects the layout analysis, as a large body does."""
    features = [Feature(name="job", type="category", categories=["x"])]
    features += [Feature(name=name, type="number") for name in "ab"]
    decoder = RowDecoder(Schema(features=features, task="unsupervised"))
    lines = ["x,1.5,2,3"] * 3
    body = "\n".join(["job,a,b,note", *lines[:index], line, *lines[index:]]).encode()
    sources = (CsvRows(body, each, True) for each in ("text/csv", "text/csv; charset=ascii"))
    np.testing.assert_equal(*(get_outcome(decoder.decode_rows, s, targets=False) for s in sources))


def test_numbers_are_correctly_rounded():
    rng = random.Random(0)
    literals = ["0", "-0.0", "1e22", "1e23", "9007199254740993", "5e-324", "0e999", "1" * 30]
    for _ in range(5000):
        number = rng.uniform(-1, 1) * 10 ** rng.randint(-70, 70)
        [single] = struct.unpack("f", struct.pack("f", rng.gauss()))
        digits = rng.randrange(10 ** rng.randint(1, 19))
        literals += [repr(number), repr(single), f"{digits}E{rng.randint(-30, 30):+}"]
        literals += [f"{2**53 + 2 * rng.randrange(10**6) + 1}.{rng.choice('001')}"]  # near a tie
    decoder = RowDecoder(Schema(features=[Feature(name="x", type="number")], task="unsupervised"))
    body = "[" + ",".join(f'{{"x":{literal}}}' for literal in literals) + "]"
    features = decoder.decode_rows(body.encode(), targets=False).features
    assert features[:, 0].tolist() == list(map(float, literals))


def test_mutated_json_is_accepted_only_if_it_is_valid():
    rng, decoder, accepted_count = random.Random(0), RowDecoder(build_schema({})), 0
    row = {"count": -1.5e-9, "Größe/m": "20", "id": [1], "opened": None, "job": "Sales", "z": True}
    originals = [json.dumps([each] * 2).encode() for each in (row, row | {"id": 0.5})]
    for _ in range(1500):
        body = bytearray(rng.choice(originals))
        start = rng.randrange(len(body))
        body[start : start + rng.randint(0, 1)] = rng.choices(
            b'[]{}",:\\ 0e.-\0\n', k=rng.randint(0, 1)
        )
        try:
            actual = decoder.decode_rows(bytes(body), targets=False).features
        except InvalidInput:
            continue
        expected = decoder.decode_rows(json.dumps(json.loads(body)).encode(), targets=False)
        np.testing.assert_array_equal(actual, expected.features)
        accepted_count += 1
    assert accepted_count > 300
