from datetime import date
from itertools import product

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from neurode.algorithms.base import PredictOptions
from neurode.algorithms.neurorule.model import RuleModel
from neurode.algorithms.rule_set import RuleSet
from neurode.data.binding import bind_table
from neurode.data.schema import Feature, Schema
from neurode.data.table import Table
from neurode.errors import InvalidInput
from tests.conftest import DATABASES
from tests.rules.reference import predict_from_json, predict_from_sql, to_json_rows

UNSAFE_NAME, UNSAFE_VALUE, UNSAFE_LABEL = 'a "b"; -- 100%s', "O'Neil\\'); --\n", "it's ?"
PROBABILITIES = {"A": 0.2, "B": 0.7, UNSAFE_LABEL: 0.1}


def make_rule(label, *conditions):
    metrics = {"probabilities": PROBABILITIES, "support": 3, "precision": 0.5}
    return {"label": label, **metrics, "conditions": list(conditions)}


def make_condition(column, op, *value):
    return {"column": column, "op": op, **dict(zip(["value"], value, strict=False))}


RULES = {
    "default": "B",
    "default_probabilities": PROBABILITIES,
    "accuracy": 0.98,
    "fidelity": 0.99,
    "measured_on": "held_out",
    "rules": [
        make_rule(
            "A", make_condition("age", "<", 40), make_condition(UNSAFE_NAME, "in", [UNSAFE_VALUE])
        ),
        make_rule(
            UNSAFE_LABEL,
            make_condition("day", ">=", "2020-02-29"),
            make_condition(UNSAFE_NAME, "not_in", ["Sales", "Law"]),
        ),
        # 0.1 * 3 + 0.2 * 3 exceeds 0.9 in double precision, but not in decimal arithmetic.
        make_rule("A", {"weights": {"age": 0.1, "debt": 0.2}, "op": ">", "value": 0.9}),
        make_rule(
            UNSAFE_LABEL, make_condition("age", "missing"), make_condition("debt", "<=", -1e-07)
        ),
        make_rule("A", {"weights": {"debt": -1, "age": -2}, "op": ">=", "value": -6}),
    ],
}
COLUMN_VALUES = {
    "age": [3, 39, 40, 2**62, None],
    "debt": [-1e-07, 0.0, 3.0, -100.0, None],
    UNSAFE_NAME: [UNSAFE_VALUE, "Sales", "Art", "never seen", None],
    "day": [date(2020, 2, 28), date(2020, 2, 29), None],
}
FRAME = pl.DataFrame(list(product(*COLUMN_VALUES.values())), list(COLUMN_VALUES), orient="row")


def predict_with_model():
    features = [
        Feature(name="age", type="number"),
        Feature(name="debt", type="number"),
        Feature(
            name=UNSAFE_NAME, type="category", categories=["Art", "Law", UNSAFE_VALUE, "Sales"]
        ),
        Feature(name="day", type="date"),
    ]
    schema = Schema(features=features, task="classification", classes=["A", "B", UNSAFE_LABEL])
    model = RuleModel(schema, RuleSet(**RULES))
    return model.predict(bind_table(schema, Table(FRAME, []), targets=False), PredictOptions())


def test_json_has_the_documented_format_and_matches_the_model():
    assert RuleSet(**RULES).model_dump(mode="json") == RULES
    predictions = [(prediction["label"], prediction["rule"]) for prediction in predict_with_model()]
    assert predictions == [predict_from_json(RULES, row) for row in to_json_rows(FRAME)]
    assert {index for _, index in predictions} == {0, 1, 2, 3, 4, None}


@pytest.mark.parametrize("database", DATABASES)
def test_sql_matches_the_model(database, request):
    url = request.getfixturevalue("postgres_url") if database == "postgres" else None
    labels = [prediction["label"] for prediction in predict_with_model()]
    assert predict_from_sql(RuleSet(**RULES).to_sql(), FRAME, url) == labels
    assert set(predict_from_sql(RuleSet(default=UNSAFE_LABEL, rules=[]).to_sql(), FRAME, url)) == {
        UNSAFE_LABEL
    }


TEXT = st.text("'\"`\\;-/*%?:$() \n\ra\u00e9\U0001f600", min_size=1)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(TEXT, TEXT, TEXT)
def test_names_and_values_are_escaped(name, value, label):
    rule_set = RuleSet(default="", rules=[make_rule(label, make_condition(name, "in", [value]))])
    frame = pl.DataFrame([pl.Series(name, [value, value + "x", None])])
    assert predict_from_sql(rule_set.to_sql(), frame) == [label, "", ""]
    assert rule_set.to_text().split("\n")[1] == 'OTHERWISE ""'


def test_sql_rejects_a_nul_character():
    with pytest.raises(InvalidInput, match="NUL"):
        RuleSet(default="a\0b", rules=[]).to_sql()


def test_the_text_has_a_line_for_each_rule():
    lines = RuleSet(**RULES).to_text().splitlines()
    assert lines[2] == "2. IF 0.1 * age + 0.2 * debt > 0.9 THEN A  [support 3, precision 50.0%]"
    assert lines[5] == "OTHERWISE B"
    assert lines[-1] == "On held-out rows: accuracy 98.0%, fidelity 99.0%."


def test_sql_reads_a_missing_code_as_null():
    rules = [
        {"label": "high", "conditions": [{"column": "dti", "op": ">", "value": 40}]},
        {"label": "unknown", "conditions": [{"column": "dti", "op": "missing"}]},
    ]
    sql = RuleSet(default="low", rules=rules, missing_codes={"dti": [999]}).to_sql()
    frame = pl.DataFrame({"dti": [50.0, 999.0, None, 10.0]})
    assert predict_from_sql(sql, frame) == ["high", "unknown", "unknown", "low"]
