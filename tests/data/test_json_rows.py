import base64
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from neurode.data.batch import UNSEEN
from neurode.data.images import encode_png
from neurode.data.row_decoder import RowDecoder
from neurode.data.row_sources import CsvRows
from neurode.data.schema import Feature, Schema, Sequences
from neurode.data.table import ColumnFormat
from neurode.errors import InvalidInput, TooLarge

LOANS = Schema(
    features=[
        Feature(name="loan", type="number"),
        Feature(name="years", type="number", missing=True),
        Feature(name="job", type="category", categories=["1", "Sales", "true"]),
    ],
    task="classification",
    targets=["bad"],
    classes=["no", "yes"],
)
ROW = {"loan": 3, "years": None, "job": "Sales"}


def decode_rows(*rows, schema=LOANS, targets=False):
    return RowDecoder(schema).decode_rows(json.dumps(rows).encode(), targets=targets)


def decode_value(value, **feature):
    schema = Schema(features=[Feature(name="x", **feature)], task="unsupervised")
    return decode_rows({"x": value}, schema=schema).features[0, 0]


@pytest.mark.parametrize(
    "row",
    [
        ROW,
        dict(reversed(ROW.items())),
        ROW | {"loan": 3.0, "note": {"a": [1]}},
        ROW | {"loan": "3"},
        ROW | {"loan": " $3.00 ", "years": "N/A"},
        ROW | {"job": "SALES "},
        {" loan ": 3, "years": "", "job": "Sales"},
    ],
)
def test_equivalent_formats_decode_to_the_same_features(row):
    rows = decode_rows(row)
    np.testing.assert_array_equal(rows.features, [[3, np.nan, 1]])
    assert RowDecoder(LOANS).find_warnings(rows) == {}


def test_csv_decodes_to_the_same_features():
    body = b"job,extra,years,loan\nSales,x,,3\n1.0,y,2.5,4\n"
    rows = RowDecoder(LOANS).decode_rows(CsvRows(body, "text/csv"), targets=False)
    np.testing.assert_array_equal(rows.features, [[3, np.nan, 1], [4, 2.5, 0]])


@pytest.mark.parametrize("loan", [3, "3"])
def test_unseen_and_missing_values_get_different_warnings(loan):
    rows = decode_rows(
        ROW | {"loan": loan}, ROW | {"job": "Pilot"}, ROW | {"job": None, "loan": None}
    )
    np.testing.assert_array_equal(rows.features[:, 2], [1, UNSEEN, np.nan])
    warnings = RowDecoder(LOANS).find_warnings(rows)
    assert {i: [(w["column"], w["code"]) for w in each] for i, each in warnings.items()} == {
        1: [("job", "unseen_category")],
        2: [("loan", "missing_value"), ("job", "missing_value")],
    }


JSON_VALUES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-3, 3),
    st.sampled_from([1.0, 0.5, "1", "1.0", "01", "sales", " Sales", "TRUE", "NA", "None", ""]),
)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.floats(allow_nan=False, allow_infinity=False), JSON_VALUES)
def test_fast_path_agrees_with_fallback(loan, job):
    row = ROW | {"loan": loan, "job": job}
    batch = decode_rows(row, ROW | {"loan": "1,5"})
    np.testing.assert_array_equal(batch.features[:1], decode_rows(row).features)


@pytest.mark.parametrize(
    ("value", "categories", "code"),
    [
        (1, ["0", "1"], 1),
        (1.0, ["0", "1"], 1),
        (1, ["0.0", "1.0"], 1),
        (True, ["FALSE", "TRUE"], 1),
        (True, ["no", "yes"], 1),
        ("02134", ["2134", "x"], UNSEEN),
        ("2134", ["02134", "2134"], 1),
        ("B", ["A", "a", "b"], UNSEEN),
        ("NA", ["EU", "NA"], 1),
        ("NA", ["EU", "US"], np.nan),
        ("None", ["EU", "US"], UNSEEN),
    ],
)
def test_category_matching(value, categories, code):
    np.testing.assert_equal(decode_value(value, type="category", categories=categories), code)


@pytest.mark.parametrize(
    ("value", "spelling", "number"),
    [
        ("1.234,5", {"decimal": ","}, 1234.5),
        ("1.234", {"decimal": ","}, 1234),
        (1.234, {"decimal": ","}, 1.234),
        ("1.5", {"decimal": ","}, 1.5),
        ("1,234", {}, 1234),
        ("12%", {"percent": True}, 12),
    ],
)
def test_numbers_use_the_training_format(value, spelling, number):
    assert decode_value(value, type="number", spelling=ColumnFormat(**spelling)) == number


def test_dates_use_the_training_date_order():
    assert decode_value("02/01/1970", type="date", spelling=ColumnFormat(date_order="dmy")) == 1
    assert decode_value("02/01/1970", type="date", spelling=ColumnFormat(date_order="mdy")) == 31
    assert decode_value("1970-01-02T13:00:00+01:00", type="date") == 1.5
    with pytest.raises(InvalidInput, match="year-month-day"):
        decode_value("02/01/1970", type="date")


def test_an_image_is_base64():
    png = base64.b64encode(encode_png(np.eye(4, dtype=np.float32))).decode()
    expected = decode_value(png, type="image", grid=(1, 1))
    assert expected == decode_value(f"data:image/png;base64,{png}", type="image", grid=(1, 1)) > 0
    for invalid in ["é", "aGVsbG8=", None, 3]:
        with pytest.raises(InvalidInput, match="Row 0, column 'x'"):
            decode_value(invalid, type="image", grid=(1, 1))


def test_missing_column_error_suggests_the_misspelt_key():
    with pytest.raises(InvalidInput, match=r"Row 1 lacks 'loan'.*'laon'.*Did you mean 'loan'"):
        decode_rows(ROW, {"laon": 3, "years": 1, "job": "Sales"})


@pytest.mark.parametrize("value", ["abc", "inf", "1e999", "12%", True, [1], {"a": 1}, 10**400])
def test_invalid_value_is_reported_by_row_and_column(value):
    with pytest.raises(InvalidInput) as error:
        decode_rows(ROW, ROW | {"loan": value})
    assert [(cell.row, cell.column) for cell in error.value.cells] == [(1, "loan")]


@pytest.mark.parametrize(
    "rows",
    [b"[]", b"{}", b"[1]", b"null", b'[{"job": "\xff"}]', b"[" * 100_000]
    + [b'[{"loan": %s, "years": 1, "job": "1"}]' % n for n in (b"NaN", b"Infinity", b"1e999")],
    ids=lambda rows: repr(rows[:20]),
)
def test_malformed_rows_are_rejected(rows):
    with pytest.raises(TooLarge if rows.startswith(b"[[") else InvalidInput):
        RowDecoder(LOANS).decode_rows(rows, targets=False)


def test_targets_are_decoded_and_validated():
    rows = decode_rows(ROW | {"bad": "yes"}, ROW | {"bad": "NO"}, targets=True)
    assert rows.targets.tolist() == [[1], [0]]
    assert rows.features.shape == (2, 3)
    for row, reason in [({}, "lacks"), ({"bad": None}, "missing"), ({"bad": "maybe"}, "classes")]:
        with pytest.raises(InvalidInput, match=reason):
            decode_rows(ROW | row, targets=True)


def test_column_name_with_json_escapes():
    schema = Schema(features=[Feature(name='size "', type="number")], task="unsupervised")
    assert decode_rows({'size "': 2}, schema=schema).features.tolist() == [[2]]


@pytest.mark.parametrize(("per", "index"), [("sequence", 0), ("step", 2)])
def test_sequence_warning_has_its_prediction_index(per, index):
    schema = LOANS.model_copy(update={"sequence": Sequences(id="id", per=per)})
    rows = decode_rows(
        ROW | {"id": 1}, ROW | {"id": 2}, ROW | {"id": 1, "job": "?!"}, schema=schema
    )
    assert list(RowDecoder(schema).find_warnings(rows)) == [index]


def test_csv_skips_blank_lines_and_rejects_words_for_numbers():
    decoder = RowDecoder(LOANS)
    body = b"job,loan,years\nSales,1,1\n\nSales,,\n1,2,2\n \n"
    rows = decoder.decode_rows(CsvRows(body, "text/csv; charset=UTF-8"), targets=False)
    np.testing.assert_array_equal(rows.features[:, 0], [1, np.nan, 2])
    with pytest.raises(InvalidInput, match="Row 0, column 'loan'"):
        decoder.decode_rows(
            CsvRows(b"job,loan,years\n1,a,3\n" + b"1,2,3\n" * 4, "text/csv"), targets=False
        )


def test_category_cache_distinguishes_true_from_one():
    decoder = RowDecoder(LOANS)
    for job, code in [(1, 0), (True, 2), (1.0, 0), (True, 2), ("1", 0), (2, UNSEEN)]:
        rows = decoder.decode_rows(json.dumps([ROW | {"job": job}]).encode(), targets=False)
        assert rows.features[0, 2] == code
        assert bool(decoder.find_warnings(rows)) == (code == UNSEEN)


def test_values_of_ignored_keys_are_not_parsed():
    for loan in (b"3", b'"$3"'):  # the fast path, then the fallback
        rows = b'[{"loan": %b, "years": 1, "job": "Sales", "note": 1e999}]' % loan
        assert RowDecoder(LOANS).decode_rows(rows, targets=False).features.tolist() == [[3, 1, 1]]
