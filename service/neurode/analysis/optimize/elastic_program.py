"""A linear program whose constraints may be violated at a penalty, so that it has a solution."""

from typing import NamedTuple

import numpy as np

from neurode.arrays import F64, Ints


class Terms(NamedTuple):
    """A sparse matrix in coordinate format. The arrays are broadcast to one shape."""

    rows: Ints
    variables: Ints
    coefficients: F64


class ElasticProgram:
    """Minimizes `costs @ x` plus the penalties, for x within `box` [2, variables]."""

    def __init__(self, costs: F64, box: F64) -> None:
        self._costs, self._box, self._row_count = costs, box, 0
        self._terms: list[Terms] = []
        self._rows: list[F64] = []

    def add_constraints(
        self, terms: Terms, bounds: F64, penalty: float | F64, *, is_monotone: bool = False
    ) -> None:
        """Add `terms @ x <= bounds`. With `is_monotone`, no violation may exceed that at x = 0."""
        rows, variables, coefficients = (array.ravel() for array in np.broadcast_arrays(*terms))
        maxima = (coefficients * self._box[:, variables]).max(axis=0)
        can_bind = np.bincount(rows, maxima, len(bounds)) > bounds
        indices, mask = self._row_count + np.cumsum(can_bind) - 1, can_bind[rows]
        self._terms.append(Terms(indices[rows[mask]], variables[mask], coefficients[mask]))
        max_slack = (-bounds).clip(min=0) if is_monotone else np.inf
        self._rows.append(np.stack(np.broadcast_arrays(bounds, penalty, max_slack))[:, can_bind])
        self._row_count += int(can_bind.sum())

    def solve(self) -> F64:
        """Return 0 if the solver fails."""
        from scipy.optimize import milp
        from scipy.sparse import csc_array

        count, slacks = len(self._costs), np.arange(self._row_count)
        terms = [*self._terms, Terms(slacks, count + slacks, -np.ones(len(slacks)))]
        rows, variables, coefficients = map(np.concatenate, zip(*terms, strict=True))
        matrix = csc_array((coefficients, (rows, variables)), (len(slacks), count + len(slacks)))
        bounds, penalties, max_slack = np.hstack(self._rows)
        box = np.hstack([self._box, [np.zeros(len(slacks)), max_slack]])
        costs = np.r_[self._costs, penalties]
        result = milp(costs, bounds=tuple(box), constraints=(matrix, -np.inf, bounds))
        return np.asarray(result.x[:count]) if result.success else np.zeros(count)
