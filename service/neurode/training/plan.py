"""Building a training plan: the schema, and the training, validation and test batches."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import polars as pl

from neurode.algorithms.base import Algorithm, Model, TrainingData
from neurode.algorithms.stopping import StoppingParams
from neurode.arrays import Bools, Ints
from neurode.data.batch import Batch
from neurode.data.binding import bind_table, fit_schema, sort_series
from neurode.data.schema import Feature, Schema, Task
from neurode.data.table import Table
from neurode.errors import InvalidInput
from neurode.strict import Strict
from neurode.training.column_inference import extend_classes
from neurode.training.data_usage import describe_data_usage
from neurode.training.derived_features import attach_prepare, check_derived_monotone
from neurode.training.feature_selection import select_features
from neurode.training.omitted_channels import sample_unused_channels
from neurode.training.partitions import (
    TEST,
    TRAIN,
    VALIDATION,
    assign_partitions,
    bind_partitions,
    detect_group_leakage,
    filter_rows,
    get_source_indices,
)
from neurode.training.preparation import (
    PreparedDataset,
    coerce_columns,
    drop_unlabeled_rows,
    prepare_as_trained,
    prepare_dataset,
    resolve_label,
)
from neurode.training.prepare_steps import build_bare_schema, prepare_new_rows
from neurode.training.sample_weights import prepare_test_weights
from neurode.training.spec import TrainSpec, quote_names
from neurode.training.spec_validation import validate_holdout
from neurode.training.target_checks import check_partial_targets, infer_nonnegative_targets
from neurode.training.trend_selection import add_timeline, refit_trend

MeasuredOn = Literal["test", "validation", "out_of_fold", "training"]


@dataclass(frozen=True)
class TrainingPlan:
    algorithm: Algorithm
    params: Strict
    data: TrainingData
    test: Batch | None
    """Rows that do not affect training. They may be validation rows that it did not need."""
    measured_on: MeasuredOn
    audit: pl.DataFrame
    """The audit columns, with one row for each scored prediction."""
    notes: list[str]
    data_usage: dict[str, Any]
    positions: Ints | None = None
    """With lagged targets, each scored window's index in the sorted series."""
    build_refit: Callable[[], TrainingPlan] | None = None
    """If the latest rows are held out, builds the plan that trains on them too."""
    weight: str | None = None
    """The column that weights the scored rows."""
    report: dict[str, Any] = field(default_factory=dict)
    """Joins the version's metrics."""
    unused_channels: pl.DataFrame = field(default_factory=pl.DataFrame)
    """In a log, a sample of the scored rows' columns that the model does not read."""

    @property
    def task(self) -> Task:
        return self.data.schema.task


def make_plan(
    table: Table,
    spec: TrainSpec,
    *,
    test: Table | None = None,
    parent: Model | None = None,
    is_cold_start: bool = False,
) -> TrainingPlan:
    dataset = replace(prepare_dataset(table, spec, parent), is_cold_start=is_cold_start)
    validate_holdout(spec, has_test_table=test is not None)
    test_mask = dataset.match_split_values(spec.split.test if spec.split else [])
    plan = build_plan(dataset, ~test_mask, test_mask, test)
    has_validation = plan.data.validation is not None or plan.measured_on == "validation"
    # Rule sets are not refitted: each rule reports its own measured statistics.
    can_refit = "learn" in plan.algorithm.capabilities and bool(dataset.spec.targets)
    if not (spec.refit and can_refit and has_validation and dataset.splitter.is_temporal):
        return plan
    params, schema = plan.params, plan.data.schema
    if isinstance(params, StoppingParams) and params.max_seconds is not None:
        params = params.model_copy(update={"max_seconds": params.max_seconds / 2})
    # The refit keeps the features and the positive class that the metrics describe.
    spec = dataset.spec.model_copy(update={"select": None, "positive": schema.positive})
    features = [name for name in schema.inner.feature_names if name not in schema.targets]
    dataset = replace(dataset, spec=spec, features=features, params=params)
    refit = partial(build_plan, dataset, ~test_mask, test_mask, test, is_refit=True)
    return replace(plan, params=params, build_refit=refit)


def build_plan(
    dataset: PreparedDataset,
    train_mask: Bools,
    test_mask: Bools,
    test: Table | None = None,
    *,
    is_refit: bool = False,
) -> TrainingPlan:
    """Train and validate on `train_mask`, and score on `test_mask` or on the table `test`."""
    spec, notes = dataset.spec, list(dataset.notes)
    has_test = test is not None or bool(test_mask.any())
    partitions = assign_partitions(dataset, train_mask, test_mask, has_test, is_refit)
    is_cross_fitted = partitions.max() > TRAIN
    train_table = filter_rows(dataset.table, partitions >= TRAIN)
    schema = _build_schema(dataset, train_table, test, notes)
    batches = bind_partitions(dataset, schema, partitions, train_table)
    train, train_rows = batches[TRAIN]
    notes += check_partial_targets(schema, train)
    validation = batches[VALIDATION][0] if VALIDATION in batches else None
    folds = None
    if is_cross_fitted:
        folds = np.unique(partitions[train_rows[train.offsets[:-1]]], return_inverse=True)[1]
    data = TrainingData(
        schema=schema,
        train=train,
        validation=None if is_cross_fitted else validation,
        folds=folds if folds is not None and folds.any() else None,
        seed=spec.seed,
        monotone=_get_monotone_signs(spec, schema.inner),
        parent=None if dataset.is_cold_start else dataset.parent,
    )

    measured_on: MeasuredOn = "training" if data.folds is None else "out_of_fold"
    frame, scored, scored_rows = dataset.table.frame, train, train_rows
    weight = spec.weight
    if test is not None:
        test, _, test_notes = prepare_as_trained(test, spec, schema)
        test, weight, weight_notes = prepare_test_weights(test, spec)
        test, unlabeled_notes = drop_unlabeled_rows(test, spec)
        group = spec.group if spec.group in test.frame.columns else None
        scored = bind_table(schema, test, targets=True, group=group, weight=weight)
        measured_on, frame, scored_rows = "test", test.frame, get_source_indices(scored)
        test_notes += weight_notes + unlabeled_notes
        notes += [f"In the test dataset, {note}" for note in test_notes]
        if not len(scored):
            raise InvalidInput("too_few_rows", "The test dataset has no rows to score.")
    elif has_test or validation is not None:
        if has_test and TEST not in batches:
            raise InvalidInput("too_few_rows", "No test row has a full window. Hold out more rows.")
        measured_on = "test" if has_test else "validation"
        scored, scored_rows = batches[TEST if has_test else VALIDATION]
    elif measured_on == "training" and spec.validation != 0 and spec.targets:
        notes.append(
            "There are too few rows or groups to hold any out, so the metrics are measured on the "
            "training rows and do not estimate accuracy on new ones."
        )
    if spec.group and (test_mask.any() or (spec.split and spec.split.validation != [])):
        notes += detect_group_leakage(dataset, partitions)
    if schema.predicts_per == "sequence":
        scored_rows = scored_rows[scored.offsets[:-1]]
    positions = None
    if schema.window is not None and schema.window.target_lags:
        positions = np.argsort(sort_series(schema.window, frame)[0])[get_source_indices(scored)]
    return TrainingPlan(
        algorithm=dataset.algorithm,
        params=dataset.params,
        data=data,
        test=scored if has_test or (validation is not None and is_cross_fitted) else None,
        measured_on=measured_on,
        audit=_select_audit_columns(spec, frame, scored_rows),
        notes=notes,
        data_usage=describe_data_usage(dataset, schema, partitions),
        positions=positions,
        weight=weight,
        report=dataset.report,
        unused_channels=sample_unused_channels(dataset, scored_rows)
        if test is None
        else pl.DataFrame(),
    )


def _build_schema(
    dataset: PreparedDataset, train: Table, test: Table | None, notes: list[str]
) -> Schema:
    """Fit the schema to `train`, or reuse the parent's. It appends to `notes`."""
    spec, classes = dataset.spec, dataset.classes
    if classes is not None and test is not None and dataset.parent is None:
        if dataset.prepare is not None:
            test = prepare_new_rows(test, spec, build_bare_schema(spec, dataset.prepare)).table
        target = Feature(name=spec.targets[0], type="category", categories=classes)
        labels = coerce_columns(test, [target]).frame[target.name]
        classes, class_notes = extend_classes(classes, labels)
        notes += class_notes
    positive = _resolve_positive_class(spec, classes)
    nonnegative = infer_nonnegative_targets(dataset)
    if dataset.parent is not None:
        if positive not in (None, dataset.parent.schema.positive):
            message = f"To change 'positive' to '{positive}', train a version from scratch."
            raise InvalidInput("differs_from_parent", message)
        schema = dataset.parent.schema
        return refit_trend(schema, train.frame) if dataset.is_cold_start else schema
    schema = fit_schema(
        train,
        dataset.features,
        spec.targets,
        dataset.task,
        spec.sequence,
        window=spec.window,
        grid=spec.grid if dataset.algorithm.reads == "table" else None,
        classes=classes,
        positive=positive,
        weight=spec.weight,
    ).model_copy(update={"nonnegative": nonnegative})
    timeline = dataset.timeline
    if spec.select is not None and spec.select < len(dataset.features):
        required = [*spec.monotone, *([timeline.column] if timeline and timeline.has_trend else [])]
        batch = bind_table(schema, train, targets=True, weight=spec.weight)
        selected = select_features(
            schema, batch, max(spec.select, len(required)), required, spec.seed
        )
        excluded = [name for name in dataset.features if name not in selected]
        ranking = quote_names(selected, max_count=50)
        notes.append(
            f"Selected {ranking}, the most useful first. Left out {quote_names(excluded)}."
        )
        schema = schema.replace_features([f for f in schema.features if f.name not in excluded])
    schema = schema if timeline is None else add_timeline(schema, train.frame, timeline)
    if dataset.prepare is None:
        return schema
    schema = attach_prepare(schema, dataset.prepare, train)
    check_derived_monotone(spec, schema, train.frame)
    return schema


def _resolve_positive_class(spec: TrainSpec, classes: list[str] | None) -> str | None:
    if classes is None or len(classes) != 2:
        if spec.positive is None:
            return None
        message = f"'positive' needs a target with 2 classes, got {len(classes or [])}."
        raise InvalidInput("invalid_positive", message + ' Send "positive": null.')
    if spec.positive is None:
        # Otherwise a change of minority class would reverse the constraints and the reasons.
        return spec.previous_positive if spec.previous_positive in classes else None
    return resolve_label(spec.positive, classes, spec.targets[0], "invalid_positive")


def _get_monotone_signs(spec: TrainSpec, schema: Schema) -> dict[int, int]:
    if spec.monotone and len(schema.classes) > 2:
        message = f"'monotone' needs regression or 2 classes, got {len(schema.classes)} classes."
        raise InvalidInput("invalid_monotone", message)
    directions = [spec.monotone.get(schema.get_source_name(i)) for i in range(len(schema.inputs))]
    return {i: 1 if d == "increasing" else -1 for i, d in enumerate(directions) if d}


def _select_audit_columns(spec: TrainSpec, frame: pl.DataFrame, rows: Ints) -> pl.DataFrame:
    if missing := [name for name in spec.audit if name not in frame.columns]:
        message = f"The test dataset lacks {quote_names(missing)}, which 'audit' names."
        raise InvalidInput("unknown_column", message)
    return frame[list(dict.fromkeys(spec.audit))][rows] if spec.audit else pl.DataFrame()
