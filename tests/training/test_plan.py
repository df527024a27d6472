import io
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from neurode.algorithms import mlp, registry
from neurode.data.table import Column, Table
from neurode.errors import InvalidInput
from tests.training.tables import build_loans, build_table, get_feature_names, plan_training

ROW = np.arange(200)
SHUFFLED = np.random.default_rng(0).permutation(200)


@pytest.fixture
def patch_algorithm(monkeypatch):
    """A plan depends on an algorithm's declared fields, not on its name."""

    def patch_fields(**fields):
        monkeypatch.setattr(
            registry, "get_algorithm", lambda name: replace(mlp.ALGORITHM, **fields)
        )

    return patch_fields


def get_first_column_values(batch):
    return set(batch.features[:, 0])


@pytest.mark.parametrize(
    ("target", "task"),
    [
        (ROW % 2, "classification"),
        (ROW % 2 * 1.0, "classification"),
        (ROW % 2 * 2 - 1, "classification"),
        (ROW % 10, "classification"),
        (ROW % 11, "regression"),
        (ROW % 3 / 2, "regression"),
        (np.array([2, 4, 6, 8]), "regression"),
    ],
)
def test_task_is_inferred(target, task):
    assert plan_training(build_loans(len(target), y=target)).task == task


def test_single_class_is_rejected():
    with pytest.raises(InvalidInput, match="'good' on every row"):
        plan_training(build_loans(y=["good"] * 200))


def test_unlabeled_rows_are_dropped_with_note():
    result = plan_training(build_loans(y=np.where(ROW < 50, np.nan, ROW / 7)), validation=0)
    assert len(result.data.train) == 150
    assert "50 rows" in result.notes[0]


def test_identifiers_are_excluded_but_unique_measurements_are_kept():
    dataset = build_loans(
        n=ROW + 1,
        CustomerID=SHUFFLED * 17 + 1000,
        code=[f"k{i}" for i in ROW],
        income=SHUFFLED * 17 + 1000,
        rpm=ROW * 25,
        year=ROW + 1820,
        humid=SHUFFLED * 3,
    )
    result = plan_training(dataset)
    assert get_feature_names(result) == ["x", "z", "income", "rpm", "year", "humid"]
    assert all(name in " ".join(result.notes) for name in ("'n'", "'CustomerID'", "'code'"))
    assert get_feature_names(plan_training(dataset, features=["n", "x"])) == ["n", "x"]


def test_counter_is_kept_as_only_feature():
    assert get_feature_names(plan_training(build_table(x=ROW, y=np.sin(ROW / 20)))) == ["x"]


@pytest.mark.parametrize(
    ("spec", "sizes", "measured_on"),
    [
        ({}, (160, 40, 0, False), "validation"),
        ({"validation": 0.5}, (100, 100, 0, False), "validation"),
        ({"validation": 0}, (200, 0, 0, False), "training"),
        ({"params": {}}, (200, 0, 0, True), "out_of_fold"),
        ({"params": {}, "validation": 0.25}, (150, 0, 50, True), "validation"),
        ({"params": {}, "validation": 0}, (200, 0, 0, False), "training"),
        ({"params": {}, "split": {"by": "time"}}, (160, 0, 40, True), "validation"),
        ({"params": {}, "select": 1}, (160, 0, 40, True), "validation"),
    ],
)
def test_partition_sizes(spec, sizes, measured_on, patch_algorithm):
    patch_algorithm(uses_folds=lambda params: params.hidden is None)
    result = plan_training(build_loans(), **spec)
    data = result.data
    counts = [len(batch or []) for batch in (data.train, data.validation, result.test)]
    assert (*counts, data.folds is not None) == sizes
    assert result.measured_on == measured_on


def test_small_table_has_no_holdout_and_gets_note():
    result = plan_training(
        build_table(a=[0, 0, 1, 1], b=[0, 1, 0, 1], y=[0, 1, 1, 0]), validation=0.2
    )
    assert (len(result.data.train), result.measured_on) == (4, "training")
    assert "measured on the training rows" in result.notes[0]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.integers(1, 60), min_size=2, max_size=6), st.floats(0.1, 0.9))
def test_split_is_stratified_and_training_keeps_every_class(sizes, fraction):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    data = plan_training(
        build_loans(len(labels), y=labels), task="classification", validation=fraction
    ).data
    train_counts = np.bincount(data.train.targets[:, 0].astype(int), minlength=len(sizes))
    assert train_counts.min() >= 1
    assert np.abs(train_counts - np.array(sizes) * (1 - fraction)).max() <= len(sizes)


def test_preprocessing_is_fitted_on_training_rows_only():
    dataset = build_loans(
        x=ROW / 2, job=np.where(ROW < 160, "old", "new"), y=np.where(ROW < 199, ROW % 2, 2)
    )
    schema = plan_training(dataset, split={"by": "time"}).data.schema
    assert (schema.features[0].high, schema.features[2].categories) == (79.5, ["old"])
    assert (schema.classes, schema.baseline) == (["0", "1", "2"], [0.5, 0.5, 0])


def test_groups_are_not_split_across_holdout_or_folds(patch_algorithm):
    patch_algorithm(uses_folds=lambda params: True)
    dataset = build_loans(x=SHUFFLED % 20 / 2, signer=SHUFFLED % 20)
    result = plan_training(dataset, group="signer", validation=0.2)
    train, folds = result.data.train, result.data.folds
    assert "signer" not in get_feature_names(result)
    assert not get_first_column_values(train) & get_first_column_values(result.test)
    assert len(set(zip(train.features[:, 0], folds, strict=True))) == 16


def test_duplicate_rows_are_not_split():
    original = build_loans(100)
    data = plan_training(Table(pl.concat([original.frame] * 2), original.columns)).data
    assert not get_first_column_values(data.train) & get_first_column_values(data.validation)


def test_repeated_truth_table_keeps_every_pattern_in_training():
    bits = {f"bit{i}": ROW.repeat(4) >> i & 1 for i in range(5)}
    data = plan_training(build_table(**bits, y=bits["bit0"] ^ bits["bit1"])).data
    assert len(np.unique(data.train.features, axis=0)) == 32


def test_temporal_split_holds_out_latest_rows_and_keeps_ties_together():
    day = SHUFFLED // 7
    data = plan_training(
        build_loans(x=day / 2, day=day), split={"by": "time", "column": "day"}
    ).data
    assert max(get_first_column_values(data.train)) < min(get_first_column_values(data.validation))
    assert 33 < len(data.validation) <= 40


def test_split_by_column_values():
    split = {"column": "part", "test": [0, 1], "validation": "2"}
    result = plan_training(build_loans(x=ROW % 5 / 2, part=ROW % 5), split=split)
    parts = result.test, result.data.validation, result.data.train
    assert [get_first_column_values(batch) for batch in parts] == [{0, 0.5}, {1}, {1.5, 2}]
    with pytest.raises(InvalidInput, match="'7' is not a value of 'part'"):
        plan_training(build_loans(part=ROW % 5), split={"column": "part", "test": 7})


def test_separate_test_table_is_coerced_to_schema():
    test = build_table(y=[1.0, 0.0, None], z=["1", "2", "3"], x=[1, 2, 3])
    result = plan_training(build_loans(y=ROW % 2), test=test)
    assert result.test.targets.tolist() == [[1], [0]]
    assert result.test.features.tolist() == [[1, 1], [2, 2]]


def test_sequences_are_not_split(patch_algorithm):
    patch_algorithm(reads="sequence")
    dataset = build_loans(x=SHUFFLED % 40 / 2, word=SHUFFLED % 40)
    sequence = {"id": "word", "per": "step"}
    data = plan_training(dataset, sequence=sequence).data
    assert len(data.train) == 32
    assert set(np.diff(data.train.sequence_offsets)) == {5}


def test_image_column_is_downsampled_to_grid():
    def encode_image(intensity):
        Image.fromarray(np.uint8(np.tri(16) * intensity)).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    frame = pl.DataFrame({"file": [encode_image(255), encode_image(90)], "y": ["a", "b"]})
    types = {"file": "image", "y": "category"}
    images = Table(
        frame, [Column(name=n, type=column_type, missing=0) for n, column_type in types.items()]
    )
    assert plan_training(images).data.train.features.shape == (2, 80)
    assert plan_training(images, grid=[3, 2]).data.train.features.shape == (2, 6)


def test_feature_selection_skips_noise_and_duplicates_and_finds_interaction():
    a, b, c, *noise = np.random.default_rng(0).normal(size=(9, 1500))
    columns = {f"noise{i}": column for i, column in enumerate(noise)}
    dataset = build_table(**columns, a=a, b=b, c=c, copy=2 * c, y=np.sign(a * b) + c)
    result = plan_training(dataset, select=3)
    assert set(get_feature_names(result)) in ({"a", "b", "c"}, {"a", "b", "copy"})
    assert result.data.train.features.shape[1] == 3


def test_monotone_constraints_are_keyed_by_input_index():
    assert plan_training(build_loans(), params={}, monotone={"z": "decreasing"}).data.monotone == {
        1: -1
    }
