"""The distribution of risk in each audited group, from which any policy's rates follow."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from neurode.arrays import F64, Ints
from neurode.state import Stored

GOOD, BAD, ALL = 0, 1, 2
"""The strata: scored rows by their outcome, and all rows. A scored row is in two."""
_BIN_COUNT = 1000


@dataclass(frozen=True)
class GroupRisks(Stored):
    column: Annotated[str, "column"]
    values: Annotated[list[str | None], "values"]
    """The name of each group, the largest first."""
    keys: Annotated[Ints, "keys"]
    """[entries, 3]: the index in `values`, the stratum, and 1 if the risk is unreliable."""
    risks: Annotated[F64, "risks"]
    counts: Annotated[Ints, "counts"]
    weights: Annotated[F64, "weights"]
    """[entries] each. `weights` sums the rows' sample weights, and `counts` counts the rows."""

    def to_histogram(self) -> GroupRisks:
        """Merge the entries into bins, so that the size is bounded and no row's risk is stored."""
        bins = (self.risks * _BIN_COUNT).astype(np.int64)
        shape = len(self.values), ALL + 1, 2, _BIN_COUNT + 1
        cells = np.ravel_multi_index((*self.keys.T, bins), shape)
        totals = np.bincount(cells, self.counts)
        *keys, bins = np.unravel_index(indices := np.flatnonzero(totals), shape)
        risks, counts = (bins + 0.5) / _BIN_COUNT, totals[indices].astype(np.int64)
        weights = np.bincount(cells, self.weights)[indices]
        return replace(
            self, keys=np.column_stack(keys), risks=risks, counts=counts, weights=weights
        )
