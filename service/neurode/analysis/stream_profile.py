"""The statistics of a version's training rows that online learning uses."""

from dataclasses import dataclass

import numpy as np

from neurode.algorithms.base import Model
from neurode.analysis.anchors import synthesize_anchors
from neurode.arrays import F64, Floats
from neurode.data.batch import Batch
from neurode.data.schema import Schema
from neurode.data.targets import average_present
from neurode.state import State

_MAX_ROWS = 2000
_MIN_AUTOCORRELATION = 0.3
_MAX_CLASS_AUTOCORRELATION = 0.85
"""Above this, the file was sorted by its class, as a whole or in blocks."""
_MAX_NUMERIC_RUN = 100
"""A numeric target that keeps its direction for more rows than this was sorted."""


@dataclass(frozen=True)
class StreamProfile:
    anchors: Batch | None
    longest_run: int
    """The longest run of one label, if the training rows showed runs to track. Otherwise 0."""
    above_mean: F64
    """[targets]: the fraction of each numeric target's values that exceed its mean."""

    @classmethod
    def fit(
        cls,
        model: Model,
        train: Batch,
        out_of_fold: Floats | None,
        importance: dict[str, float] | None,
        rng: np.random.Generator,
    ) -> StreamProfile:
        schema, longest_run, above_mean = model.schema, 0, np.empty(0)
        anchors = synthesize_anchors(schema, train, importance, rng)
        if train.targets is None or not schema.output_names:
            return cls(anchors, longest_run, above_mean)
        if not schema.classes:
            above_mean = average_present(
                train.targets > np.array(schema.baseline or 0), train.targets, train.weights
            )
        # A regression model without a window is queried at arbitrary points, not in row order.
        if schema.sequence is None and (schema.classes or schema.window):
            recent = train.take(np.arange(len(train))[-_MAX_ROWS:])
            outputs = model.compute_outputs(recent) if out_of_fold is None else out_of_fold
            longest_run = _measure_runs(schema, train.targets[-_MAX_ROWS:], outputs[-_MAX_ROWS:])
        return cls(anchors, longest_run, above_mean)

    def get_state(self) -> State:
        batch = self.anchors
        anchors = batch and {"cells": batch.features, "starts": batch.sequence_offsets}
        return {"anchors": anchors, "longest_run": self.longest_run, "above_mean": self.above_mean}

    @classmethod
    def load(cls, state: State) -> StreamProfile:
        stored = state["anchors"]
        anchors = stored and Batch(stored["cells"], sequence_offsets=stored["starts"])
        return cls(anchors, state["longest_run"], state["above_mean"])


def to_output_space(schema: Schema, targets: F64) -> F64:
    """`targets` in the shape of a model's outputs: class indices become one-hot rows."""
    if not schema.classes:
        return targets
    return np.asarray(targets == np.arange(len(schema.classes)), np.float64)


def compute_autocorrelation(residuals: F64) -> float:
    """At lag 1, pooled over the columns of `residuals` [rows, outputs]."""
    bounded = np.nan_to_num(residuals).clip(-1e100, 1e100)
    centered = bounded - bounded.mean(axis=0)
    return float(np.vdot(centered[1:], centered[:-1]) / (np.vdot(centered, centered) or 1.0))


def find_longest_run(schema: Schema, targets: F64) -> int:
    """Of one class, or of steps in which a numeric target does not reverse its direction."""
    labels = targets if schema.classes else np.diff(targets, axis=0, prepend=targets[:1]) >= 0
    return max(
        int(np.diff(np.flatnonzero(np.r_[True, column[1:] != column[:-1], True])).max())
        for column in labels.T
    )


def _measure_runs(schema: Schema, targets: F64, outputs: Floats) -> int:
    autocorrelation = compute_autocorrelation(to_output_space(schema, targets) - outputs)
    longest_run = find_longest_run(schema, targets)
    if schema.classes:
        is_sorted = autocorrelation > _MAX_CLASS_AUTOCORRELATION
    else:
        is_sorted = longest_run > _MAX_NUMERIC_RUN
    is_significant = autocorrelation > max(_MIN_AUTOCORRELATION, 4 / len(targets) ** 0.5)
    return longest_run if is_significant and not is_sorted else 0
