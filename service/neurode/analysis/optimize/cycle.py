"""Limits on weighted means over the points, and the global search for a map that meets them.

Lagrangian relaxation separates the points: with a multiplier for each limit, every point minimizes
its own objective plus the priced outputs. The multipliers are optimal for a pool of candidates at
each point, and each search with them adds to the pool (column generation).
"""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from neurode.analysis.optimize.responses import Responses
from neurode.analysis.optimize.schemas import CycleRequest, expand_values
from neurode.analysis.optimize.search import Candidates, Sample, Search
from neurode.arrays import F64, Ints
from neurode.kernels.local_search import CONSTRAINT_MARGIN, CONSTRAINT_PENALTY

MAX_MULTIPLIER = 300.0
"""The most objective that a limit is worth, with both in units of their scales."""
_ERROR_CORRELATION = 0.2
"""Between the errors at two points. A model's bias is shared, and a reading's noise is not."""
_ROUNDS = 2
_MAX_CUTS, _MAX_SWAPS = 60, 50


class MeanLimit(NamedTuple):
    """The weighted mean of `outputs @ coefficients` is limited by `value`."""

    output: str
    side: Literal["min", "max"]
    value: float
    coefficients: F64

    @property
    def sign(self) -> int:
        return 1 if self.side == "max" else -1


@dataclass(frozen=True)
class Cycle:
    weights: F64
    """[points]. They sum to 1."""
    limits: list[MeanLimit]
    scale: F64
    """[outputs]"""

    @classmethod
    def build(cls, request: CycleRequest, responses: Responses, scale: F64, count: int) -> Cycle:
        weights = expand_values(request.weights or 1.0, count)
        cycle = cls(weights / weights.sum(), [], scale)
        for name, limit in request.limits.items():
            low, high = cycle.build_interval_coefficients(responses, name)
            minimum = responses.resolve_minimum(name, expand_values(limit.min, 1)).item()
            if np.isfinite(minimum):
                cycle.limits.append(MeanLimit(name, "min", minimum, low))
            if limit.max is not None:
                cycle.limits.append(MeanLimit(name, "max", limit.max, high))
        return cycle

    def build_interval_coefficients(self, responses: Responses, name: str) -> F64:
        """Return [2, outputs], for the ends of the mean's interval. Its margin is a fraction of the
        points' margins, as their errors partly cancel."""
        independent_variance = (1 - _ERROR_CORRELATION) * self.weights @ self.weights
        fraction, columns = (
            np.sqrt(_ERROR_CORRELATION + independent_variance),
            np.eye(len(self.scale)),
        )
        ends = columns[[*responses.get_limited_columns(name)]]
        return np.asarray(fraction * ends + (1 - fraction) * columns[responses.names.index(name)])

    def build_constraints(self) -> tuple[F64, F64]:
        """Return A [limits, outputs] and b [limits], scaled. The limits are A @ means <= b."""
        signs = np.array([limit.sign for limit in self.limits])
        matrix = np.reshape([limit.coefficients for limit in self.limits], (-1, len(self.scale)))
        factors = signs / (np.abs(matrix) @ self.scale)
        values = np.array([limit.value for limit in self.limits])
        return matrix * factors[:, None], values * factors - CONSTRAINT_MARGIN

    def compute_violations(self, outputs: F64) -> F64:
        """Map [points, outputs] to [limits]: 0 where the limit holds."""
        matrix, bounds = self.build_constraints()
        return np.asarray((matrix @ (self.weights @ outputs) - bounds).clip(min=0))


def allocate_limits(
    search: Search, sample: Sample, start: Candidates, weights: F64, matrix: F64, bounds: F64
) -> F64:
    """Return the scaled settings [points, settings] with the least weighted objective for which
    `matrix @ (weights @ outputs) <= bounds`, or the nearest. `start` is feasible at each point."""
    criteria, points = search.criteria, np.arange(len(weights))
    is_feasible = criteria.compute_merit(sample.outputs, sample.distances) < CONSTRAINT_PENALTY
    pool: list[Any] = [sample.settings, sample.outputs, is_feasible]
    found = [start]
    for round_index in range(_ROUNDS + 1):
        columns = zip(
            *((c.settings, c.outputs, c.merit < CONSTRAINT_PENALTY) for c in found), strict=True
        )
        pool = [np.hstack([old, np.stack(new, 1)]) for old, new in zip(pool, columns, strict=True)]
        settings, outputs, is_feasible = pool
        costs = criteria.compute_objective(outputs.swapaxes(0, 1)).T / criteria.objective_scale
        costs = np.where(is_feasible, weights[:, None] * (costs - costs[:, -1:]), np.inf)
        usages = weights[:, None, None] * (outputs @ matrix.T)
        multipliers = _solve_dual(costs, usages, bounds)
        if round_index < _ROUNDS:
            prices = criteria.objective_scale * multipliers @ matrix
            priced = replace(search, criteria=replace(criteria, weights=criteria.weights + prices))
            found = priced.find_local_optima(sample, is_quick=True)
    # Slightly higher multipliers break ties in favor of the limits.
    selection = (costs + usages @ (1.001 * multipliers)).argmin(axis=1)
    return np.asarray(settings[points, _swap_candidates(selection, costs, usages, bounds)])


def _solve_dual(costs: F64, usages: F64, bounds: F64) -> F64:
    """Maximize the Lagrangian dual by Kelley's cutting planes, and return the multipliers.

    `costs` is [points, candidates], and `usages` is [points, candidates, limits].
    """
    from scipy.optimize import linprog

    points, multipliers = np.arange(len(costs)), np.zeros(len(bounds))
    cuts, cut_costs, upper_bound = [], [], np.inf
    for _ in range(_MAX_CUTS):
        selection = (costs + usages @ multipliers).argmin(axis=1)
        cost, excess = costs[points, selection].sum(), usages[points, selection].sum(0) - bounds
        if cost + multipliers @ excess >= upper_bound - 1e-5:
            break
        cuts.append([1, *-excess])
        cut_costs.append(cost)
        ranges = [(None, None)] + [(0, MAX_MULTIPLIER)] * len(bounds)
        result = linprog(-np.eye(len(ranges))[0], cuts, cut_costs, bounds=ranges)
        if not result.success:
            break
        upper_bound, multipliers = result.x[0], result.x[1:]
    return multipliers


def _swap_candidates(selection: Ints, costs: F64, usages: F64, bounds: F64) -> Ints:
    """Change one point at a time: first to reduce the violation at the least cost for each unit,
    and then to spend what is left of the limits."""
    points = np.arange(len(costs))
    for _ in range(_MAX_SWAPS):
        excess = usages[points, selection].sum(axis=0) - bounds
        changes = costs - costs[points, selection, None]
        violations = (excess + usages - usages[points, selection, None]).clip(min=0).sum(axis=2)
        reductions = excess.clip(min=0).sum() - violations
        if (repairs := (reductions > 1e-9) & np.isfinite(costs)).any():
            scores = np.where(repairs, changes / reductions.clip(min=1e-9), np.inf)
        elif not ((scores := np.where(reductions >= 0, changes, np.inf)) < -1e-9).any():
            break
        point, candidate = np.unravel_index(scores.argmin(), scores.shape)
        selection[point] = candidate
    return selection
