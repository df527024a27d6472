import pytest

from neurode.data.table import Column
from neurode.errors import InvalidInput
from neurode.training.spec import TrainSpec, inherit_spec
from neurode.training.spec_validation import validate_spec

TYPES = {"income": "number", "age": "number", "race": "category", "bad": "number"}
COLUMNS = [Column(name=name, type=column_type, missing=0) for name, column_type in TYPES.items()]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"target": None}, "Give 'target'"),
        ({"target": "BAD"}, "Did you mean 'bad'"),
        ({"ignore": ["rase"]}, "Did you mean 'race'"),
        ({"params": {"epocs": 3}}, "'params.epocs' is not a parameter.*Did you mean 'epochs'"),
        ({"params": {"epochs": -1}}, "'params.epochs'"),
        ({"features": ["age", "bad"]}, "both 'features' and 'target'"),
        ({"features": ["race"], "audit": ["race"]}, "both 'features' and 'audit'"),
        ({"features": ["age", "age"]}, "twice"),
        ({"target": ["bad", "race"]}, "must hold numbers"),
        ({"algorithm": "hebbian"}, "without a target"),
        ({"algorithm": "perceptron", "task": "regression"}, "not regression"),
        ({"algorithm": "perceptron", "monotone": {"age": "increasing"}}, "cannot keep 'age'"),
        ({"monotone": {"race": "increasing"}}, "numbers or dates"),
        ({"sequence": {"id": "race"}}, "does not read sequences"),
        ({"split": {"by": "time", "column": "race"}}, "cannot order the rows"),
        ({"split": {"test": "a"}}, "split.column"),
        ({"window": {}, "group": "race"}, "Remove 'group'"),
    ],
)
def test_invalid_spec_is_rejected_from_column_metadata(fields, expected):
    with pytest.raises(InvalidInput, match=expected):
        validate_spec(TrainSpec(**{"target": "bad", **fields}), COLUMNS, 100)


def test_safeguards_are_inherited_with_notes():
    safeguards = {"ignore": ["age"], "audit": ["race"], "positive": 1}
    previous = TrainSpec(target="bad", monotone={"income": "decreasing"}, **safeguards)
    spec, notes = inherit_spec(TrainSpec(target="bad"), previous, COLUMNS)
    assert spec == previous
    assert len(notes) == 4


def test_explicit_field_overrides_inherited_safeguard():
    previous = TrainSpec(target="bad", ignore=["age"], monotone={"income": "decreasing"})
    spec, notes = inherit_spec(TrainSpec(target="bad", ignore=[], monotone={}), previous, COLUMNS)
    assert (spec.ignore, spec.monotone, notes) == ([], {}, [])


def test_formerly_audited_column_is_ignored():
    previous = TrainSpec(target="bad", audit=["race"])
    spec, _ = inherit_spec(TrainSpec(target="bad", audit=["age"]), previous, COLUMNS)
    assert spec.ignore == ["race"]


def test_ignored_column_is_inherited_across_version_that_lacks_it():
    other_columns = [column for column in COLUMNS if column.name != "race"]
    second, _ = inherit_spec(TrainSpec(target="bad"), TrainSpec(ignore=["race"]), other_columns)
    validate_spec(second, other_columns, 100)
    assert inherit_spec(TrainSpec(target="bad"), second, COLUMNS)[0].ignore == ["race"]


def test_target_specific_fields_are_not_inherited_by_new_target():
    previous = TrainSpec(target="bad", features=["age", "income"], positive=1)
    spec, _ = inherit_spec(TrainSpec(target="income"), previous, COLUMNS)
    assert (spec.features, spec.positive) == (["age"], None)
