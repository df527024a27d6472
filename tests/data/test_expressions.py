"""SQL expressions: their values against SQLite's, and what they must not reach."""

import itertools
import sqlite3
import time
from datetime import date

import numpy as np
import polars as pl
import pytest

from neurode.data.prepare.program import Program
from neurode.data.schema import Feature, Prepare
from neurode.errors import InvalidInput
from tests.support.expressions import EXPRESSIONS

COLUMNS = [
    Feature(name="a", type="number"),
    Feature(name="b", type="number"),
    Feature(name="gear", type="category", categories=["D", "N", "it's"]),
    Feature(name="Engine RPM (SAE)", type="number"),
    Feature(name="^a.*$", type="number"),
    Feature(name="day", type="date"),
    Feature(name="warm", type="category", categories=["no", "yes"]),
]


def evaluate_expression(text, **columns):
    program = Program(Prepare(derive={"result": text}), COLUMNS)
    values = program.evaluate_frame(pl.DataFrame(columns))
    return program.build_series("result", values["result"]).to_list()


def get_error(text):
    with pytest.raises(InvalidInput) as raised:
        Program(Prepare(filter=text), COLUMNS)
    assert raised.value.code == "invalid_expression"
    assert raised.value.detail.startswith(f"In 'prepare.filter' ({text[:50]}")
    return raised.value.detail


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_values_equal_those_of_sqlite(text):
    numbers = [-3.0, 0.0, 2.0, 7.0, None]
    rows = list(itertools.product(numbers, numbers, ["D", "N", "it's", None]))
    connection = sqlite3.connect(":memory:")
    connection.execute("CREATE TABLE t (a REAL, b REAL, gear TEXT)")
    connection.executemany("INSERT INTO t VALUES (?, ?, ?)", rows)
    query = text.replace("LEAST(a, b)", "COALESCE(MIN(a, b), a, b)")
    query = query.replace("GREATEST(a, b)", "COALESCE(MAX(a, b), a, b)").replace("IF(", "IIF(")
    query = query.replace("NULLIIF(", "NULLIF(")
    expected = [value for (value,) in connection.execute(f"SELECT {query} FROM t")]
    connection.close()
    expected = [None if value in (np.inf, -np.inf) else value for value in expected]
    a, b, gear = map(list, zip(*rows, strict=True))
    assert evaluate_expression(text, a=a, b=b, gear=gear) == pytest.approx(expected)


def test_integers_divide_as_floats_and_non_finite_results_are_missing():
    assert evaluate_expression("a / b", a=[1, 1, 0], b=[2, 0, 0]) == [0.5, None, None]
    assert evaluate_expression("7 / 2 + a", a=[0]) == [3.5]
    assert evaluate_expression("1 / (1 / a)", a=[0]) == [None]
    assert evaluate_expression("COALESCE(EXP(a), -1)", a=[1e6]) == [-1]


def test_quoted_names_are_literal_and_dates_are_days():
    columns = {"Engine RPM (SAE)": [900], "^a.*$": [1], "a": [50], "day": [date(2024, 3, 1)]}
    assert evaluate_expression('"Engine RPM (SAE)" + "^a.*$"', **columns) == [901]
    assert evaluate_expression("day >= '2024-03-01'", **columns) == [1]
    assert evaluate_expression("day < DATE '2024-03-01'", **columns) == [0]


def test_a_column_of_yes_and_no_is_a_condition():
    columns = {"warm": ["yes", "no", None], "a": [1, 1, 1]}
    assert evaluate_expression("warm AND a > 0", **columns) == [1, 0, None]
    assert evaluate_expression("IF(NOT warm, 5, 7)", **columns) == [7, 5, 7]


def test_derived_columns_may_use_each_other_in_any_order():
    program = Program(Prepare(derive={"c": "d + 1", "d": "2 * a"}), COLUMNS)
    assert program.evaluate_frame(pl.DataFrame({"a": [3]}))["c"].tolist() == [7]
    with pytest.raises(InvalidInput, match="depends on itself"):
        Program(Prepare(derive={"c": "d + 1", "d": "2 * c"}), COLUMNS)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("geer = 'D'", "Did you mean 'gear'?"),
        ("Engine RPM > 0", "in double quotes"),
        ("'Engine RPM (SAE)' > 0", "in double quotes"),
        ("gear = D", "in single quotes"),
        ("gear + 1 > 0", "type of 'gear' is category"),
        ("day > 2024", "Quote it"),
        ("day > 'soon'", "not a date"),
        ("a >", "not a valid SQL expression"),
        ("(a > 1", "not closed"),
        ("a ^ 2 > 1", "POWER"),
        ("0 < a <= 30", "cannot be chained"),
        ("a > 80 -- a", "Remove the comment"),
        ("a > 0 && a < 9", "Use AND"),
        ("MIN(a, 3) > 1", "Did you mean 'least'?"),
        ("'yes'", "must be a condition"),
        ("a > AVG(a)", "'avg' is not an allowed function"),
        ("LAG(a) OVER () > 1", "OVER is not supported"),
        ("RANDOM() > 0.5", "not an allowed function"),
        ("NOW() > day", "not an allowed function"),
        ("CURRENT_DATE > day", "not a column"),
        ("COLUMNS('^a.*$') > 1", "not an allowed function"),
        ("ABS(*) > 1", "SQL"),
        ("t.a > 1", "'.' is not allowed"),
        ("a IN (VALUES (1))", "not an allowed function"),
        ("a IN (TABLE t)", "no operator"),
        ("a > 1; a", "';' is not allowed"),
        ("a > 1e999", "too large"),
        ("ROUND(a, 1000000) > 1", "digit"),
    ],
)
def test_an_error_names_the_expression_and_the_cause(text, cause):
    assert cause in get_error(text)


def test_no_file_is_read(tmp_path):
    (path := tmp_path / "rows.csv").write_text("a\n1\n")
    assert "SELECT is not supported" in get_error(f"a IN (SELECT a FROM read_csv('{path}'))")
    assert "not an allowed function" in get_error(f"a IN (read_csv('{path}'))")


def nest_expression(template, depth):
    text = "a"
    for _ in range(depth):
        text = template.format(text)
    return text


@pytest.mark.parametrize(
    "text",
    [
        nest_expression("NULLIF({}, 1)", 19),
        nest_expression("({} BETWEEN 1 AND 2)", 19),
        nest_expression("{} BETWEEN 1 AND 2", 60),
        nest_expression("{} IN (1, 2, 3)", 40),
        nest_expression("CASE {} WHEN 1 THEN 1 WHEN 2 THEN 2 END", 19),
        nest_expression("({})", 200),
        nest_expression("{}+a", 1000),
    ],
    ids=lambda text: text[-20:],
)
def test_an_expression_that_would_explode_is_refused_at_once(text):
    start = time.process_time()
    assert any(cause in get_error(text) for cause in ("too complex", "the limit is"))
    assert time.process_time() - start < 1


@pytest.mark.parametrize(
    "template",
    ["ROUND({})", "LEAST({}, 9)", "IF({}, 1, 0)", "MOD({}, 2)", "POW({}, 1)", "({} IS TRUE)"],
)
def test_the_deepest_allowed_nesting_has_a_value(template):
    assert evaluate_expression(nest_expression(template, 19), a=[1]) == [1]


def test_the_longest_allowed_chains_have_a_value():
    assert evaluate_expression(nest_expression("{}+a", 124), a=[1]) == [125]
    assert evaluate_expression(nest_expression("- {}", 40), a=[1]) == [1]
