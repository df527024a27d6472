"""Multi-start trust-region search, vectorized over operating points to minimize model calls.

A low-discrepancy sample of the bounds gives the starting points. From each, a local search takes
the best step under a finite-difference linear model, within a shrinking radius. Settings are
scaled to [0, 1] throughout. A local search holds the discrete ones fixed, and is repeated for each
of their values.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from neurode.analysis.anchors import find_nearest_neighbors
from neurode.analysis.columns import MAX_BATCH_VALUES
from neurode.analysis.optimize.criteria import Criteria
from neurode.analysis.optimize.points import scale_points
from neurode.analysis.optimize.responses import Responses
from neurode.analysis.optimize.settings import SettingSpace
from neurode.analysis.region import TrainingRegion
from neurode.arrays import F64, Bools, Ints
from neurode.data.prepare.request_filter import ExclusionTest
from neurode.kernels.local_search import REGION_PENALTY, find_best_steps

_STEPS_PER_SETTING = 32
_FINAL_RADIUS = 3e-4
_EXCLUDED_DISTANCE = 2.0


@dataclass(frozen=True)
class Candidates:
    settings: F64
    """[points, settings]"""
    outputs: F64
    merit: F64
    """[points]: lower is better."""

    def take(self, points: Ints | Bools) -> Candidates:
        return Candidates(self.settings[points], self.outputs[points], self.merit[points])

    def put(self, points: Ints | Bools, other: Candidates) -> None:
        self.settings[points], self.outputs[points] = other.settings, other.outputs
        self.merit[points] = other.merit

    def keep_best(self, other: Candidates) -> None:
        is_better = other.merit < self.merit
        self.put(is_better, other.take(is_better))


@dataclass(frozen=True)
class Sample:
    """The same low-discrepancy sample, scaled to each point's box."""

    unit_settings: F64
    """[rows, settings]: before that scaling."""
    settings: F64
    """[points, rows, settings]"""
    outputs: F64
    """[points, rows, outputs]. 0 outside the training region."""
    distances: F64
    """[points, rows]"""

    def select_points(self, points: Ints | Bools) -> Sample:
        arrays = self.settings, self.outputs, self.distances
        return Sample(self.unit_settings, *(array[points] for array in arrays))


@dataclass(frozen=True)
class Search:
    responses: Responses
    region: TrainingRegion
    find_excluded: ExclusionTest
    criteria: Criteria
    space: SettingSpace
    points: F64
    """[points, inputs]"""
    request_size: int
    """The point count of the whole request. With fewer points, each gets more evaluations."""

    def select_points(self, points: Ints | Bools) -> Search:
        criteria, space = self.criteria.select_points(points), self.space.select_points(points)
        return replace(self, points=self.points[points], criteria=criteria, space=space)

    @cached_property
    def _sample_size(self) -> int:
        width = self.space.width
        return min(max(16_384 * width // self.request_size, 48 * width), 4096 * width)

    @cached_property
    def _spacing(self) -> float:
        return float(np.clip(self._sample_size ** (-1 / self.space.width), 0.02, 0.3))

    def compute_distances(self, inputs: F64) -> F64:
        """As the region's, which may cover rows that the filter kept out of training."""
        distances = self.region.compute_distances(inputs)
        return np.asarray(np.maximum(distances, _EXCLUDED_DISTANCE * self.find_excluded(inputs)))

    def evaluate_sample(self) -> Sample:
        unit_settings = sample_low_discrepancy(self._sample_size, self.space.width)
        settings = self.space.scale_to_boxes(unit_settings)
        distances = np.empty(settings.shape[:2])
        outputs = np.zeros((*distances.shape, len(self.responses.names)))
        chunk_size = max(1, MAX_BATCH_VALUES // (self._sample_size * self.points.shape[1]))
        for start in range(0, len(self.points), chunk_size):
            chunk = slice(start, start + chunk_size)
            inputs = self.space.build_inputs(
                self.points[chunk], self.space.unscale_settings(settings[chunk])
            )
            distances[chunk] = self.compute_distances(inputs).reshape(-1, self._sample_size)
            if (is_inside := distances[chunk] <= 1).any():
                outputs[chunk][is_inside] = self.responses.compute_values(inputs[is_inside.ravel()])
        return Sample(unit_settings, settings, outputs, distances)

    def find_best(self, sample: Sample | None = None) -> Candidates:
        best, *others = self.find_local_optima(sample or self.evaluate_sample())
        for other in others:
            best.keep_best(other)
        best.keep_best(self._try_neighbor_settings(best.settings))
        best.keep_best(self.search_locally(best.settings, self._spacing / 2, _FINAL_RADIUS))
        return best

    def find_local_optima(self, sample: Sample, *, is_quick: bool = False) -> list[Candidates]:
        """Return coarse optima: one for each start and for each level of a discrete setting."""
        indices, width = np.arange(len(self.points)), self.space.width
        min_starts, precision = (2, 4) if is_quick else (max(3, 2 * width - 1), 20)
        start_count = min(max(512 // self.request_size, min_starts), 16 + 2 * width)
        starts = self._select_starts(sample, start_count).reshape(-1, width)
        repeated = self.select_points(indices.repeat(start_count))
        coarse = repeated.search_locally(starts, 1.5 * self._spacing, self._spacing / precision)
        optima = [coarse.take(indices * start_count + i) for i in range(start_count)]
        best_starts = coarse.merit.reshape(-1, start_count).argmin(axis=1)
        best = coarse.take(indices * start_count + best_starts)
        for index, levels in self.space.scaled_levels.items():
            for level in levels:
                start = np.where(np.arange(width) == index, level, best.settings)
                optima.append(self.search_locally(start, 0.3, 0.02))
                best.keep_best(optima[-1])
        return optima

    def evaluate_settings(self, settings: F64) -> Candidates:
        """`settings` is [points, settings]. It is clipped to each point's box."""
        settings = settings.clip(*self.space.box)
        inputs = self._build_inputs(settings[:, None])
        outputs = self.responses.compute_values(inputs)
        merit = self.criteria.compute_merit(outputs, self.compute_distances(inputs))
        return Candidates(settings, outputs, merit)

    def search_locally(self, start: F64, max_radius: float, min_radius: float) -> Candidates:
        """Return the best iterate as the trust region's radius shrinks."""
        current = self.evaluate_settings(start)
        best = current.take(np.arange(len(start)))
        if self.space.is_continuous.any():
            step_count = int(np.ceil(np.log(max_radius / min_radius) * (2 + self.space.width / 2)))
            for iteration, radius in enumerate(np.geomspace(max_radius, min_radius, step_count)):
                current = self._take_step(current, radius, iteration)
                best.keep_best(current)
        return best

    def _take_step(self, current: Candidates, radius: float, iteration: int) -> Candidates:
        (point_count, width), space = current.settings.shape, self.space
        deltas = compute_deltas(current.settings, radius, iteration)
        perturbed = current.settings[:, None] + deltas[:, None] * np.eye(width)
        outputs = self.responses.compute_values(self._build_inputs(perturbed))
        changes = outputs.reshape(point_count, width, -1) - current.outputs[:, None]
        next_settings = np.empty(current.settings.shape)
        find_best_steps(
            current.settings,
            np.ascontiguousarray(current.outputs - self.criteria.center),
            np.ascontiguousarray(changes / deltas[:, :, None]),
            radius * _sample_steps(width, iteration),
            np.ascontiguousarray(np.where(space.is_continuous, space.box, current.settings)),
            self.criteria.packed,
            self.points,
            space.indices,
            np.stack([space.low, space.high - space.low]),
            (self.region.fences, self.region.axes, self.region.ellipsoids),
            next_settings,
        )
        # The filter has no gradient, so a step into excluded rows waits for a smaller radius.
        is_excluded = self.find_excluded(self._build_inputs(next_settings[:, None]))
        next_settings[is_excluded] = current.settings[is_excluded]
        return self.evaluate_settings(next_settings)

    def _select_starts(self, sample: Sample, start_count: int) -> F64:
        """Return [points, start_count, settings]: the best well-separated rows of `sample`."""
        point_count, width = len(self.points), self.space.width
        merit = self.criteria.compute_merit(sample.outputs, sample.distances)
        soft_merit = self.criteria.compute_soft_merit(sample.outputs)
        soft_merit = np.where(sample.distances <= 1, soft_merit, merit)
        starts = np.empty((point_count, start_count, width))
        min_separation = 0.4 / (start_count + 1) ** (1 / width)
        for i in range(start_count):
            rows = (soft_merit if i % 2 else merit).argmin(axis=1)
            starts[:, i] = sample.settings[np.arange(point_count), rows]
            is_near = np.ones(merit.shape, np.bool_)
            for values in sample.unit_settings.T:
                is_near &= np.abs(values - values[rows, None]) < min_separation
            merit[is_near] += REGION_PENALTY / 2
            soft_merit[is_near] += REGION_PENALTY / 2
        return starts

    def _try_neighbor_settings(self, settings: F64) -> Candidates:
        """The best settings at one point are often also the best at its nearest neighbors."""
        scaled = scale_points(self.region, self.points)
        best = self.evaluate_settings(settings)
        for neighbors in find_nearest_neighbors(scaled, scaled, min(9, len(scaled))).T:
            best.keep_best(self.evaluate_settings(settings[neighbors]))
        return best

    def _build_inputs(self, settings: F64) -> F64:
        return self.space.build_inputs(self.points, self.space.unscale_settings(settings))


def compute_deltas(settings: F64, radius: float, iteration: int) -> F64:
    """Return the finite differences' steps, which stay in [0, 1]. Their sign alternates, so that
    their bias cancels."""
    delta = max(radius / 4, 1e-3) * (-1) ** iteration
    return np.asarray(np.where(np.abs(settings + delta - 0.5) > 0.5, -delta, delta))


def _sample_steps(width: int, seed: int) -> F64:
    """Return [steps, width]: a zero step, then random directions of decreasing length."""
    steps = np.random.default_rng(seed).normal(size=(_STEPS_PER_SETTING * width, width))
    lengths = np.geomspace(0.6, 0.03, len(steps)) / np.sqrt(width)
    steps *= (lengths / np.linalg.norm(steps, axis=1))[:, None]
    steps[0] = 0
    return steps


def sample_low_discrepancy(count: int, width: int, margin: float = 0.08) -> F64:
    """Return [count, width] in [0, 1]. The sample exceeds that by `margin` and is clipped, which
    puts some points on the faces, where optima often lie."""
    root = 2.0
    for _ in range(30):  # the generalized golden ratio, for an additive recurrence sequence
        root = (1 + root) ** (1 / (width + 1))
    sample = (0.5 + np.arange(count)[:, None] * root ** -np.arange(1.0, width + 1)) % 1
    return np.asarray(np.clip((1 + 2 * margin) * sample - margin, 0, 1))
