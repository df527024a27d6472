"""A whole map: the points, and the constraints that couple them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurode.analysis.optimize.cycle import Cycle
from neurode.analysis.optimize.filling import Filler
from neurode.analysis.optimize.search import Search
from neurode.arrays import F64, Bools, Ints

_MIN_RELATIVE_WEIGHT = 1e-3
"""A point outside the cycle still gets its best settings, where that costs the others little."""


@dataclass(frozen=True)
class MapProblem:
    """A map is [points, settings], in the inputs' units, with its unsolved points filled."""

    search: Search
    filler: Filler
    cycle: Cycle
    pairs: Ints
    """[pairs, 2]: the adjacent points."""
    max_step: F64
    """[settings]: infinite for a setting that has none."""

    @property
    def is_solved(self) -> Bools:
        return self.filler.is_solved

    @cached_property
    def objective_weights(self) -> F64:
        """[points]: at most 1, and 0 for an unsolved point."""
        relative_weights = self.cycle.weights / self.cycle.weights.max()
        return np.asarray(relative_weights.clip(min=_MIN_RELATIVE_WEIGHT) * self.is_solved)

    def fill_map(self, values: F64) -> F64:
        """A smooth fill takes a discrete setting's nearest level."""
        filled = self.filler.fill_values(values)
        is_smooth = np.isnan(self.filler.base) & ~np.isnan(filled)
        return np.where(is_smooth, self.search.space.snap_values(filled.copy()), filled)

    def build_inputs(self, values: F64) -> F64:
        return self.search.space.build_inputs(self.search.points, values[:, None])

    def compute_responses(self, values: F64) -> F64:
        return self.search.responses.compute_values(self.build_inputs(values))

    def compute_step_excess(self, values: F64) -> F64:
        """Return [pairs, settings], scaled: 0 where `max_step` holds."""
        steps = np.abs(values[self.pairs[:, 0]] - values[self.pairs[:, 1]])
        # The difference between two decimal levels may be rounded above `max_step`.
        return np.asarray(np.fmax(steps - (1 + 1e-9) * self.max_step, 0) / self.search.space.span)
