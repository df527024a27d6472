"""The objective and the limits at each point, as arrays over the columns of `Responses`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from neurode.analysis.optimize.responses import Responses
from neurode.analysis.optimize.schemas import (
    Limit,
    Objective,
    PointLimit,
    WeightedSum,
    expand_values,
)
from neurode.arrays import F64, Bools, Ints
from neurode.kernels.local_search import CONSTRAINT_MARGIN, compute_merits


@dataclass(frozen=True)
class Criteria:
    weights: F64
    target_weights: F64
    """[outputs] each. The objective, which is minimized, is the weighted sum of the outputs plus
    that of their absolute deviations from `targets`."""
    targets: F64
    lower: F64
    upper: F64
    """[points, outputs] each. A limit is infinite where there is none."""
    center: F64
    scale: F64
    """[outputs] each."""

    @classmethod
    def build(
        cls,
        responses: Responses,
        objective: Objective | None,
        limits: Mapping[str, Limit | PointLimit],
        point_count: int,
    ) -> Criteria:
        names, shape = responses.names, (point_count, len(responses.names))
        lower, upper = np.full(shape, -np.inf), np.full(shape, np.inf)
        for name, limit in limits.items():
            low, high = responses.get_limited_columns(name)
            lower[:, low] = responses.resolve_minimum(name, expand_values(limit.min, point_count))
            upper[:, high] = np.fmin(expand_values(limit.max, point_count), np.inf)
        targets, target_weights = np.zeros(shape), np.zeros(len(names))
        for name, values in ((objective and objective.target) or {}).items():
            targets[:, names.index(name)], target_weights[names.index(name)] = values, 1
        weights = build_weights(responses, objective or WeightedSum())
        return cls(weights, target_weights, targets, lower, upper, *responses.measure_columns())

    def select_points(self, points: Ints | Bools) -> Criteria:
        lower, upper = self.lower[points], self.upper[points]
        return replace(self, targets=self.targets[points], lower=lower, upper=upper)

    def replace_objective(self, weights: F64) -> Criteria:
        return replace(self, weights=weights, target_weights=np.zeros(len(weights)))

    @cached_property
    def objective_scale(self) -> float:
        return float((np.abs(self.weights) + self.target_weights) @ self.scale) or 1.0

    @cached_property
    def packed(self) -> F64:
        """The layout that `kernels.local_search` describes."""
        parts = np.broadcast_arrays(
            self.weights / self.objective_scale,
            self.lower - self.center,
            self.upper - self.center,
            1 / self.scale,
            self.targets - self.center,
            self.target_weights / self.objective_scale,
        )
        return np.ascontiguousarray(np.stack(parts, axis=1))

    def compute_objective(self, outputs: F64) -> F64:
        """Map [..., points, outputs] to [..., points]."""
        deviations = np.abs(outputs - self.targets)
        return np.asarray(outputs @ self.weights + deviations @ self.target_weights)

    def compute_merit(self, outputs: F64, distances: F64) -> F64:
        """`distances` is [points] or [points, rows], and `outputs` has one more dimension."""
        merit = np.empty(distances.size)
        centered = np.ascontiguousarray(
            (outputs - self.center).reshape(len(merit), len(self.center))
        )
        compute_merits(centered, distances.ravel(), self.packed, merit)
        return merit.reshape(distances.shape)

    def compute_soft_merit(self, outputs: F64) -> F64:
        """Map [points, rows, outputs] to the objective plus a linear penalty, so that a slightly
        infeasible row can rank well."""
        outputs = outputs.swapaxes(0, 1)
        violations = np.maximum(self.lower - outputs, outputs - self.upper).clip(min=0)
        objective = self.compute_objective(outputs) - self.center @ self.weights
        return np.asarray(objective / self.objective_scale + violations @ (1 / self.scale)).T

    def violates_limit(self, values: F64, output: int, sign: int) -> Bools:
        """Test `values` [points] of one output against its upper (`sign` 1) or lower (-1) limit."""
        limits = (self.upper if sign > 0 else self.lower)[:, output]
        return np.asarray(sign * (values - limits) / self.scale[output] + CONSTRAINT_MARGIN > 0)


def build_weights(responses: Responses, objective: WeightedSum) -> F64:
    """Return [outputs]: the weights of the sum to minimize."""
    weights = np.zeros(len(responses.names))
    for name, weight in objective.weights.items():
        weights[responses.names.index(name)] = objective.sign * weight
    return weights
