"""Reference evaluation of a rule set without Neurode: from its JSON, and in a database."""

import operator
import sqlite3
from contextlib import closing

import polars as pl
import psycopg

OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
OPERATORS |= {"in": lambda x, values: x in values, "not_in": lambda x, values: x not in values}
SQL_TYPES = {pl.Int64: "BIGINT", pl.Float64: "DOUBLE PRECISION", pl.Date: "DATE", pl.String: "TEXT"}


def evaluate_condition(condition, row):
    if "weights" in condition:
        terms = [(weight, row[name]) for name, weight in condition["weights"].items()]
        value = None if any(x is None for _, x in terms) else sum(w * x for w, x in terms)
    else:
        value = row[condition["column"]]
    if value is None or condition["op"] == "missing":
        return value is None and condition["op"] == "missing"
    return OPERATORS[condition["op"]](value, condition["value"])


def predict_from_json(rule_set, row):
    """Return the label and the index of the first matching rule."""
    for index, rule in enumerate(rule_set["rules"]):
        if all(evaluate_condition(condition, row) for condition in rule["conditions"]):
            return rule["label"], index
    return rule_set["default"], None


def to_json_rows(frame):
    return frame.with_columns(pl.col(pl.Date).cast(pl.String)).to_dicts()


def predict_from_sql(expression, frame, postgres_url=None):
    names = ['"' + name.replace('"', '""') + '"' for name in frame.columns]
    columns = [f"{n} {SQL_TYPES[t]}" for n, t in zip(names, frame.dtypes, strict=True)]
    placeholders = ", ".join(["%s" if postgres_url else "?"] * (frame.width + 1))
    rows = [(index, *row.values()) for index, row in enumerate(to_json_rows(frame))]
    connect = psycopg.connect if postgres_url else sqlite3.connect
    with closing(connect(postgres_url or ":memory:")) as connection:
        cursor = connection.cursor()
        cursor.execute(f"CREATE TEMPORARY TABLE cases (row_index INTEGER, {', '.join(columns)})")
        cursor.executemany(f"INSERT INTO cases VALUES ({placeholders})", rows)
        results = cursor.execute(f"SELECT {expression} FROM cases ORDER BY row_index").fetchall()
    return [label for (label,) in results]
