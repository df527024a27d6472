"""Validation of an imported version's schema and summary. Each model validates its own state."""

from typing import Any

import numpy as np
from pydantic import FiniteFloat, TypeAdapter

from neurode.algorithms import registry
from neurode.algorithms.base import Model
from neurode.algorithms.validation import check_array, check_condition, check_range
from neurode.analysis.group_risks import ALL
from neurode.analysis.summary import Summary
from neurode.analysis.sweeps import MAX_LEVELS
from neurode.data.batch import UNSEEN
from neurode.data.prepare.program import Program
from neurode.data.schema import Schema
from neurode.kernels.histogram import BIN_COUNT, VALUE_BINS
from neurode.kernels.region import MAX_AXES
from neurode.limits import check_limit


def check_model(model: Model) -> None:
    schema, algorithm = model.schema, registry.get_algorithm(model.algorithm)
    names = [feature.name for feature in schema.features]
    check_limit("columns", len(names), "The model")
    check_condition(0 < len(names) == len(set(names)), "features")
    check_condition(schema.task in algorithm.tasks, "task")
    check_condition((schema.sequence is not None) == (algorithm.reads == "sequence"), "sequences")
    check_condition(schema.sequence is None or schema.window is None, "sequences")
    check_condition(bool(schema.classes) == (schema.task == "classification"), "classes")
    check_condition(len(set(schema.classes)) == len(schema.classes), "classes")
    check_condition(schema.positive in (None, *schema.classes), "classes")
    targets = {"unsupervised": 0, "regression": max(len(set(schema.targets)), 1)}
    check_condition(len(schema.targets) == targets.get(schema.task, 1), "targets")
    numeric_targets = schema.targets if schema.task == "regression" else []
    check_condition(set(schema.nonnegative) <= set(numeric_targets), "targets")
    _check_prepare(schema)
    model.validate_state()


def _check_prepare(schema: Schema) -> None:
    """Kernels use a category's value as an index, so no number may reach an input of that type."""
    if (prepare := schema.prepare) is None:
        return
    names = schema.inner.feature_names
    check_limit("columns", len(names) + len(prepare.columns), "The model")
    check_condition(len(names) == len(set(names)), "prepare")
    types = {name: each.type for name, each in Program(prepare, prepare.columns).columns.items()}
    read = {*prepare.delay, *prepare.boundaries, prepare.clock}
    read.add(prepare.resample.column if prepare.resample else None)
    check_condition(read <= {*types, None}, "prepare")
    types |= {feature.name: feature.type for feature in schema.features}
    check_condition(all(types.get(f.name) == f.type for f in schema.inner.features), "prepare")
    check_condition(prepare.derive.keys() & schema.feature_names <= {*schema.targets}, "prepare")


def check_summary(summary: Summary) -> None:
    schema, drift, input_count = summary.schema, summary.drift, len(summary.schema.inputs)
    for bounds in (summary.region.observed_range, summary.region.fences):
        check_array("ranges", bounds, np.float64, 2, input_count, finite=False)
    axes, ellipsoids = summary.region.axes, summary.region.ellipsoids
    check_array("region", axes, np.float64, None, 5, finite=False)
    check_array("region", ellipsoids, np.float32, None, len(axes) + 1, MAX_AXES, finite=False)
    check_condition(len(axes) <= MAX_AXES, "region")
    check_range("region", axes[:, 0], 0, input_count)
    score_count = len(schema.targets) if schema.output_names else 0
    for bins, width in ((drift.feature_bins, input_count), (drift.score_bins, score_count)):
        check_array("drift bins", bins.columns, np.int64, None, 3)
        check_array("drift bins", bins.lookup, np.int64, None)
        edges = len(bins.columns), VALUE_BINS - 1
        check_array("drift bins", bins.edges, np.float64, *edges, finite=False)
        column, start, length = bins.columns.T
        check_range("drift bins", column, 0, width)
        check_range("drift bins", bins.lookup, 0, BIN_COUNT)
        bounds = np.concatenate([start, length, start + length])
        check_range("drift bins", bounds, -1, len(bins.lookup) + 1)
    histogram_count = len(drift.feature_bins.columns) + len(drift.score_bins.columns)
    check_array("drift counts", drift.expected_counts, np.int64, histogram_count, BIN_COUNT)
    if (calibration := summary.calibration) is not None:
        calibration.validate_state(schema)
    if (stream := summary.stream) is not None:
        check_condition(isinstance(stream.longest_run, int), "stream profile")
        numeric_count = len(schema.targets) if schema.task == "regression" else 0
        check_array("stream profile", stream.above_mean, np.float64, numeric_count)
        if (anchors := stream.anchors) is not None:
            _check_model_inputs("anchors", schema, anchors.features)
            offsets = anchors.offsets
            check_array("anchors", offsets, np.int64, None)
            is_partition = offsets[0] == 0 and offsets[-1] == len(anchors.features)
            check_condition(is_partition and bool((np.diff(offsets) > 0).all()), "anchors")
            has_sequences = anchors.sequence_offsets is not None
            check_condition(has_sequences == (schema.sequence is not None), "anchors")
    if (sweeps := summary.sweeps) is not None:
        TypeAdapter(dict[str, list[FiniteFloat]]).validate_python(sweeps.levels, strict=True)
        TypeAdapter(dict[str, list[str]]).validate_python(sweeps.determinants, strict=True)
        check_condition(all(len(each) <= MAX_LEVELS for each in sweeps.levels.values()), "sweeps")
    for group in summary.groups:
        check_array("audit", group.keys, np.int64, None, 3)
        check_array("audit", group.risks, np.float64, len(group.keys))
        check_array("audit", group.counts, np.int64, len(group.keys))
        check_array("audit", group.weights, np.float64, len(group.keys))
        check_range("audit", group.weights, 0, np.inf)
        for keys, count in zip(group.keys.T, (len(group.values), ALL + 1, 2), strict=True):
            check_range("audit", keys, 0, count)
    if (background := summary.background) is not None:
        _check_model_inputs("background", schema, background.inputs)
        check_array("background", background.medians, np.float64, input_count, finite=False)
        check_condition(background.evaluation_budget in range(10**6 + 1), "background")
        if background.surrogate is not None:
            check_condition(len(schema.features) > 1, "surrogate")
            background.surrogate.validate_state(schema, len(background.inputs))


def _check_model_inputs(part: str, schema: Schema, features: Any) -> None:
    """The model reads these rows, and uses a category's value as an index."""
    check_array(part, features, np.float64, None, len(schema.inputs), finite=False)
    for feature, codes in zip(schema.inputs, features.T, strict=True):
        if feature.type == "category":
            present = codes[~np.isnan(codes)]
            check_range(part, present, UNSEEN, len(feature.categories))
            check_condition(bool((present == present.round()).all()), part)
