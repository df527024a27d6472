"""Values for the points of a map that have no solution."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from neurode.analysis.anchors import find_nearest_neighbors
from neurode.analysis.optimize.results import Fill
from neurode.analysis.optimize.schemas import OptimizeRequest, expand_values
from neurode.arrays import F64, Bools, Ints

_MIN_DISTANCE, _MAX_DISTANCE = 1e-4, 10.0


def build_base_map(request: OptimizeRequest, names: list[str]) -> F64:
    """Return [points, names], with NaN for a name that has no base map."""
    columns = [expand_values(request.base_map.get(name), request.point_count) for name in names]
    return np.column_stack(columns)


@dataclass(frozen=True)
class Filler:
    """Takes the base map's value, or else interpolates harmonically: a value is the mean of the
    adjacent points', weighted by their inverse distances. It never leaves the solved range."""

    base: F64
    """[points, columns]"""
    is_solved: Bools
    laplacian: Any
    """Sparse [unsolved points, points]: each one's value minus that mean."""

    @classmethod
    def build(cls, base: F64, is_solved: Bools, coordinates: F64, pairs: Ints) -> Filler:
        from scipy import sparse

        count, solved = len(is_solved), np.flatnonzero(is_solved)
        edges = np.vstack([pairs, pairs[:, ::-1], _link_components(is_solved, coordinates, pairs)])
        distances = np.linalg.norm(coordinates[edges[:, 0]] - coordinates[edges[:, 1]], axis=1)
        weights = 1 / distances.clip(_MIN_DISTANCE, _MAX_DISTANCE)
        weights /= np.bincount(edges[:, 0], weights)[edges[:, 0]]
        means = sparse.csr_array((weights, tuple(edges.T)), (count, count))
        laplacian = sparse.eye_array(count, format="csr") - means
        return cls(base, is_solved, laplacian[np.delete(np.arange(count), solved)])

    def fill_values(self, values: F64) -> F64:
        """Return `values` [points, columns] with the unsolved points filled. A column stays NaN if
        it has no base map and no point is solved."""
        from scipy.sparse.linalg import splu

        filled = np.where(self.is_solved[:, None], values, np.nan)
        if self.is_solved.any() and not self.is_solved.all():
            known = self.laplacian[:, self.is_solved] @ values[self.is_solved]
            solution = splu(self.laplacian[:, ~self.is_solved].tocsc()).solve(-known)
            solved = values[self.is_solved]
            filled[~self.is_solved] = solution.clip(solved.min(axis=0), solved.max(axis=0))
        return np.where(self.is_solved[:, None] | np.isnan(self.base), filled, self.base)

    def describe_point(self, index: int, names: list[str], values: F64) -> dict[str, Fill]:
        """`values` is the result of `fill_values`."""
        return {
            name: Fill(value=value, source="smooth" if np.isnan(base) else "base_map")
            for name, value, base in zip(names, values[index], self.base[index], strict=True)
            if not np.isnan(value)
        }


def _link_components(is_solved: Bools, coordinates: F64, pairs: Ints) -> Ints:
    """Return [edges, 2]: from each point that `pairs` connect to no solved one, to the nearest."""
    from scipy import sparse

    graph = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (len(is_solved),) * 2)
    _, labels = sparse.csgraph.connected_components(graph, directed=False)
    isolated, solved = np.flatnonzero(~np.isin(labels, labels[is_solved])), is_solved.nonzero()[0]
    if not len(solved):
        return pairs[:0]
    nearest = find_nearest_neighbors(coordinates[isolated], coordinates[solved], 1)[:, 0]
    return np.column_stack([isolated, solved[nearest]])
