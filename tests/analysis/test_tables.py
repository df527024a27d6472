"""Maps as CSV matrices and DCM files."""

import csv

import numpy as np
import pytest

from neurode.analysis.optimize import OptimizeRequest
from neurode.analysis.optimize.dcm import encode_dcm
from neurode.analysis.optimize.tables import Axis, LookupTable, Quantity, TableLayout, encode_matrix
from neurode.data.schema import Feature, Schema
from neurode.errors import InvalidInput
from tests.analysis.formula_engine import compute_best_spark, optimize_engine

SPARK = Quantity("spark", is_setting=True)
SPEED, LOAD = Axis("speed", np.array([1000, 2000.5])), Axis("load", np.array([-20.0, 0, 80]))
VALUES = np.array([[1, 2], [-0.00001, -0.0], [5, 6.25]])
SCHEMA = Schema(
    features=[
        Feature(name=n, type="number", unit=u) for n, u in (("speed", "rpm"), ("spark", "°"))
    ],
    task="regression",
)


def test_table_has_ascending_axes_and_no_holes():
    grid = {"speed": [4000, 3000, 9000], "load": [60, 20]}
    layout = TableLayout.build(OptimizeRequest(grid=grid))
    table = layout.build_table(optimize_engine(grid=grid, base_map={"spark": 7}), SPARK)
    assert [axis.breakpoints.tolist() for axis in table.axes] == [[3000, 4000, 9000], [20, 60]]
    expected = compute_best_spark(np.array([3000, 4000]), np.array([[20], [60]]))
    assert table.values[:, :2] == pytest.approx(expected, abs=0.1)
    assert (table.values[:, 2].tolist(), table.filled_count) == ([7, 7], 2)


def test_table_with_nothing_to_fill_from_is_refused():
    grid = {"speed": [8000, 9000], "load": [20]}
    with pytest.raises(InvalidInput, match="speed is above its range"):
        TableLayout.build(OptimizeRequest(grid=grid)).build_table(optimize_engine(grid=grid), SPARK)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"grid": {"a": [1, 2], "b": [1, 2], "c": [1, 2]}}, "3 inputs vary"),
        ({"grid": {"a": [1, 2, 2.0]}}, "no repeated value"),
        ({"grid": {"a": [1, 2], "gear": ["low", "high"]}}, "'gear' has 'low'"),
        ({"points": [{"a": 1, "b": 1}, {"a": 2, "b": 2}]}, "each of the 4 combinations"),
    ],
)
def test_points_that_are_not_a_map_are_refused(fields, expected):
    with pytest.raises(InvalidInput, match=expected):
        TableLayout.build(OptimizeRequest(**fields))


def test_matrix_has_the_breakpoints_of_both_axes():
    text = encode_matrix(LookupTable("spark", [SPEED, LOAD], VALUES, 0)).decode()
    assert text == "load \\ speed,1000,2000.5\n-20,1,2\n0,-0.00001,0\n80,5,6.25\n"


def test_names_stay_text_in_a_matrix():
    table = LookupTable('@a,"b"', [SPEED._replace(name="=1+1")], VALUES[:1], 0)
    rows = [*csv.reader(encode_matrix(table).decode().splitlines())]
    assert rows == [["'=1+1", "1000", "2000.5"], ['\'@a,"b"', "1", "2"]]


def test_dcm_has_a_map_with_units():
    text = encode_dcm([LookupTable("spark", [SPEED, LOAD], VALUES, 2)], SCHEMA, "KFZW").decode()
    assert [line.strip() for line in text.split("\r\n")[2:]] == [
        *("KONSERVIERUNG_FORMAT 2.0", "", "* 2 of 6 cells are filled, not solved"),
        *("KENNFELD KFZW 2 3", 'LANGNAME "spark"'),
        *('EINHEIT_X "rpm"', 'EINHEIT_Y ""', 'EINHEIT_W "deg"', "ST/X 1000 2000.5"),
        *("ST/Y -20", "WERT 1 2", "ST/Y 0", "WERT -0.00001 0", "ST/Y 80", "WERT 5 6.25", "END", ""),
    ]


def test_dcm_has_valid_identifiers_and_short_lines():
    values = np.linspace(-1, 1, 40)
    names = ['2 Zünd"\nEND\n', "2_Zund_END", "点火" * 200]
    tables = [LookupTable(name, [Axis("speed", values)], values[None], 0) for name in names]
    lines = encode_dcm(tables, SCHEMA, None).decode("ascii").splitlines()
    labels = [line.split()[1] for line in lines if line.startswith("KENNLINIE")]
    assert labels == ["_2_Zund_END", "_2_Zund_END_2", "map"]
    assert (lines.count("END"), '   LANGNAME "2 Zund  END "' in lines) == (3, True)
    assert max(map(len, lines)) <= 132
    numbers = [float(n) for line in lines if "WERT" in line for n in line.split()[1:]]
    assert numbers == values.tolist() * 3
