"""Local optimization of a whole map, by sequential linear programming.

Each iteration linearizes the model at every point, and solves one linear program for all the
continuous settings, within a shrinking trust region. Its constraints are elastic, so that it always
has a solution. Their penalties rank them: the limits at each point, `max_step`, the smoothness of
the fill, the cycle's limits, and last the objective.
"""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from neurode.analysis.optimize.cycle import MAX_MULTIPLIER
from neurode.analysis.optimize.elastic_program import ElasticProgram, Terms
from neurode.analysis.optimize.map_problem import MapProblem
from neurode.analysis.optimize.search import compute_deltas
from neurode.analysis.region import TrainingRegion
from neurode.arrays import F64
from neurode.kernels.local_search import CONSTRAINT_MARGIN, CONSTRAINT_PENALTY

_LIMIT_PENALTY, _STEP_PENALTY, _FILL_PENALTY = 1e7, 1e5, 1e4
_RADII = np.geomspace(0.2, 1e-4, 26)
_LINEARIZATION_MARGIN = 0.1
"""A limit's margin, as a fraction of the largest change that the trust region allows."""
_MAX_DISTANCE = 100.0


class Score(NamedTuple):
    """Lower is better."""

    exceeds_max_step: bool
    violates_cycle: bool
    penalized_objective: float


def score_map(problem: MapProblem, values: F64, outputs: F64) -> Score:
    criteria, cycle = problem.search.criteria, problem.cycle
    excess = problem.compute_step_excess(values).sum()
    violation = cycle.compute_violations(outputs).sum() / cycle.weights.max()
    objective = problem.objective_weights @ criteria.compute_objective(outputs)
    penalty = _STEP_PENALTY * excess + MAX_MULTIPLIER * violation
    return Score(
        bool(excess), bool(violation), float(objective / criteria.objective_scale + penalty)
    )


def refine_map(problem: MapProblem, start: F64) -> tuple[Score, F64]:
    """Return the best map found. Each solved point meets its limits, as it must in `start`."""
    search, values = problem.search, start
    feasible_values, feasible_outputs = start.copy(), problem.compute_responses(start)
    outputs = feasible_outputs.copy()
    best = score_map(problem, start, outputs), start
    for iteration, radius in enumerate(_RADII if search.space.is_continuous.any() else []):
        moved = _Step(problem, values, outputs, radius, iteration).compute_next_values()
        is_excluded = search.find_excluded(problem.build_inputs(moved)) & problem.is_solved
        values = np.where(is_excluded[:, None], values, moved)
        inputs = problem.build_inputs(values)
        outputs = search.responses.compute_values(inputs)
        merit = search.criteria.compute_merit(outputs, search.compute_distances(inputs))
        mask = (merit < CONSTRAINT_PENALTY) | ~problem.is_solved
        feasible_values[mask], feasible_outputs[mask] = values[mask], outputs[mask]
        if (score := score_map(problem, feasible_values, feasible_outputs)) < best[0]:
            best = score, feasible_values.copy()
    return best


class _Step:
    """One iteration. Its variables are the changes in the scaled settings, in units of `radius`."""

    def __init__(
        self, problem: MapProblem, values: F64, outputs: F64, radius: float, iteration: int
    ) -> None:
        self._problem, self._values, self._outputs, self._radius = problem, values, outputs, radius
        self._criteria, self._space = problem.search.criteria, problem.search.space
        self._settings = self._space.scale_values(values)
        self._variables = np.arange(values.size).reshape(values.shape)
        is_movable = problem.is_solved[:, None] | np.isnan(problem.filler.base)
        self._is_free = is_movable & self._space.is_continuous
        deltas = compute_deltas(self._settings, radius, iteration)
        self._distances, derivatives = _linearize(problem, values, outputs, deltas)
        derivatives *= self._is_free[:, :, None]
        self._jacobians, self._distance_gradients = derivatives[:, :, :-1], derivatives[:, :, -1]

    def compute_next_values(self) -> F64:
        criteria, space = self._criteria, self._space
        box = self._is_free * ((space.box - self._settings) / self._radius).clip(-1, 1)
        gradients = self._jacobians @ criteria.weights / criteria.objective_scale
        costs = self._problem.objective_weights[:, None] * gradients
        program = ElasticProgram(costs.ravel(), box.reshape(2, -1))
        self._add_point_limits(program)
        self._add_targets(program)
        self._add_cycle_limits(program)
        for index in np.flatnonzero(space.is_continuous).tolist():
            self._add_smoothness(program, index)
        settings = self._settings + self._radius * program.solve().reshape(self._values.shape)
        moved = space.unscale_settings(settings.clip(*space.box))
        return np.where(self._is_free, moved, self._values)

    def _build_point_terms(self, gradients: F64) -> Terms:
        return Terms(np.arange(len(gradients))[:, None], self._variables, gradients)

    def _add_point_limits(self, program: ElasticProgram) -> None:
        criteria, limits = self._criteria, [(self._distance_gradients, 1 - self._distances)]
        for sign, values in ((-1, criteria.lower), (1, criteria.upper)):
            for i in np.flatnonzero(np.isfinite(values).any(axis=0)):
                factor, slack = sign / criteria.scale[i], values[:, i] - self._outputs[:, i]
                limits.append((factor * self._jacobians[:, :, i], factor * slack))
        for gradients, slack in limits:
            margins = _LINEARIZATION_MARGIN * np.abs(gradients).sum(axis=1)
            bounds = (slack - CONSTRAINT_MARGIN) / self._radius - margins
            bounds[~self._problem.is_solved] = np.inf
            terms = self._build_point_terms(gradients)
            program.add_constraints(terms, bounds, _LIMIT_PENALTY, is_monotone=True)

    def _add_targets(self, program: ElasticProgram) -> None:
        """An absolute deviation is the penalty of two opposite constraints."""
        criteria = self._criteria
        for i, sign in product(np.flatnonzero(criteria.target_weights), (-1, 1)):
            factor, slack = sign / criteria.scale[i], criteria.targets[:, i] - self._outputs[:, i]
            weight = criteria.target_weights[i] * criteria.scale[i] / criteria.objective_scale
            terms = self._build_point_terms(factor * self._jacobians[:, :, i])
            penalties = weight * self._problem.objective_weights
            program.add_constraints(terms, factor * slack / self._radius, penalties)

    def _add_cycle_limits(self, program: ElasticProgram) -> None:
        weights, (matrix, bounds) = (
            self._problem.cycle.weights,
            self._problem.cycle.build_constraints(),
        )
        gradients = weights[:, None, None] * (self._jacobians @ matrix.T)
        bounds = (bounds - matrix @ (weights @ self._outputs)) / self._radius
        bounds -= _LINEARIZATION_MARGIN * np.abs(gradients).sum(axis=(0, 1))
        terms = Terms(np.arange(len(bounds)), self._variables[..., None], gradients / weights.max())
        program.add_constraints(terms, bounds / weights.max(), MAX_MULTIPLIER)

    def _add_smoothness(self, program: ElasticProgram, index: int) -> None:
        """Bound the setting's steps, and its smooth fill's residuals."""
        problem, variables = self._problem, self._variables[:, index]
        settings, pairs = self._settings[:, index] / self._radius, problem.pairs
        # Slightly below `max_step`, by more than the solver's tolerance.
        max_step = (1 - 1e-6) * problem.max_step[index] / self._space.span[index] / self._radius
        for sign in (-1, 1):
            signs = sign * np.array([1.0, -1.0])
            terms = Terms(np.arange(len(pairs))[:, None], variables[pairs], signs)
            program.add_constraints(terms, max_step - 1e-6 - settings[pairs] @ signs, _STEP_PENALTY)
            if self._is_free[~problem.is_solved, index].any():
                matrix = (sign * problem.filler.laplacian).tocoo()
                terms = Terms(matrix.row, variables[matrix.col], matrix.data)
                program.add_constraints(terms, -(matrix.tocsr() @ settings), _FILL_PENALTY)


def _linearize(problem: MapProblem, values: F64, outputs: F64, deltas: F64) -> tuple[F64, F64]:
    """Return the distances [points] from the training region, and the derivatives [points,
    settings, outputs + 1] of the outputs and the distance."""
    search, space = problem.search, problem.search.space
    offsets = (deltas * space.span * space.is_continuous)[:, None] * np.eye(space.width)
    inputs = space.build_inputs(search.points, values[:, None] + offsets)
    distances = _compute_min_distances(search.region, problem.build_inputs(values))
    perturbed = np.column_stack(
        [search.responses.compute_values(inputs), _compute_min_distances(search.region, inputs)]
    )
    changes = perturbed.reshape(*values.shape, -1) - np.column_stack([outputs, distances])[:, None]
    return distances, changes / deltas[:, :, None]


def _compute_min_distances(region: TrainingRegion, inputs: F64) -> F64:
    """The distance from the nearest ellipsoid. Unlike `compute_distances`, it is continuous."""
    distances = [
        replace(region, ellipsoids=ellipsoid[None]).compute_distances(inputs)
        for ellipsoid in region.ellipsoids
    ]
    return np.min(distances or [region.compute_distances(inputs)], axis=0).clip(max=_MAX_DISTANCE)
