"""The fixed quantities of a version against which its online updates are judged."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from neurode.algorithms.base import Learner, Model
from neurode.analysis.anchors import Embedding, find_nearest_neighbors
from neurode.analysis.summary import Summary
from neurode.arrays import F64, Bools, Floats
from neurode.data.batch import Batch
from neurode.data.schema import Schema

_NEIGHBOURHOOD_FRACTION = 1 / 32
"""A row visits this fraction of the anchors: those nearest to it."""


@dataclass(frozen=True, eq=False)
class Reference:
    frozen: Model
    summary: Summary

    @property
    def schema(self) -> Schema:
        return self.frozen.schema

    @property
    def is_supervised(self) -> bool:
        return bool(self.schema.output_names)

    @property
    def longest_run(self) -> int:
        return self.summary.stream.longest_run if self.summary.stream else 0

    @cached_property
    def anchors(self) -> Batch | None:
        if self.summary.stream is not None:
            return self.summary.stream.anchors
        background = self.summary.background
        return Batch(background.inputs) if background else None

    @cached_property
    def anchor_outputs(self) -> F64:
        """The frozen version's outputs on the anchors."""
        if self.anchors is None:
            return np.empty((0, len(self.schema.output_names)))
        return np.asarray(self.frozen.compute_outputs(self.anchors), np.float64)

    def calibrate(self, outputs: Floats) -> F64:
        """`outputs` as they must be compared with labels: without the bias of class weights."""
        return cast(Learner, self.frozen).remove_class_weights(np.asarray(outputs, np.float64))

    @cached_property
    def target_range(self) -> F64:
        """[2, targets]: the minimum and maximum of each numeric target in training."""
        written = {feature.name: feature for feature in self.schema.written}
        features = [written[name] for name in self.schema.targets]
        return np.array([[each.low or 0.0, each.high or 0.0] for each in features]).T

    @cached_property
    def target_span(self) -> F64:
        """[targets]: the width of `target_range`. For a constant target, its magnitude."""
        low, high = self.target_range
        span = np.where(high > low, high - low, np.maximum(np.abs(high), 1))
        return np.asarray(span.clip(1e-100, 1e100))

    @cached_property
    def residual_scale(self) -> F64:
        """[targets]: the held-out RMSE, or a nominal one if no rows were held out."""
        span, errors = self.target_span, self.summary.calibration
        if errors is None:
            return span / 20
        rmse = np.sqrt(np.square(np.minimum(errors.absolute_errors, span)).mean(axis=0))
        scale: F64 = np.maximum(rmse, span / 1000)
        return scale

    @cached_property
    def base_shares(self) -> F64:
        """[outputs]: each class's share of the training rows, or the share of each numeric
        target's values above its mean."""
        if self.schema.classes:
            return np.array(self.schema.baseline)
        stream = self.summary.stream
        return stream.above_mean if stream else np.full(len(self.schema.targets), 0.5)

    @cached_property
    def typical_loss(self) -> float:
        """The `compute_losses` that the frozen version expects on new rows."""
        if not self.schema.classes:
            return 1.0
        outputs = self.calibrate(self.anchor_outputs) if self.anchors else self.base_shares[None]
        return max(float((outputs * (1 - outputs)).sum(axis=1).mean()), 0.01)

    def compute_losses(self, targets: F64, outputs: Floats) -> F64:
        """[predictions]: the Brier score, or the mean squared error in units of `residual_scale`.
        `targets` are in output space, and a missing one counts as no error."""
        errors = np.nan_to_num(targets - self.calibrate(outputs))
        if self.schema.classes:
            return np.asarray(np.square(errors).sum(axis=1))
        bounded = errors.clip(-self.target_span, self.target_span)
        return np.asarray(np.square(bounded / self.residual_scale).mean(axis=1))

    def find_visited_anchors(self, rows: Batch) -> Bools:
        """[anchors]: which lie in the region that `rows` cover."""
        embedding, points = self._embedded_anchors
        count = max(round(len(points) * _NEIGHBOURHOOD_FRACTION), 1)
        visited = np.zeros(len(points), bool)
        visited[find_nearest_neighbors(embedding.transform(rows), points, count)] = True
        return visited

    @cached_property
    def _embedded_anchors(self) -> tuple[Embedding, F64]:
        assert self.anchors is not None
        importance = self.summary.metrics.get("importance")
        embedding = Embedding.fit(self.schema, self.anchors.features, importance)
        return embedding, embedding.transform(self.anchors)
