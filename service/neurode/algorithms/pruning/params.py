"""The parameters of a `prune` job."""

from pydantic import Field

from neurode.strict import Strict


class PruneParams(Strict):
    tolerance: float | None = Field(default=None, ge=0, le=1)
    """The maximum increase in error. For a single network it is 0.005 by default, and 0.01 is one
    point of validation accuracy or 1% of each target's root mean squared error. For an ensemble it
    is 0.05 by default: a fraction of the distilled network's estimated root mean squared error."""
    rounds: int = Field(default=200, ge=1, le=10_000)
    """The maximum number of pruning and retraining rounds within `tolerance`."""
    max_weights: int | None = Field(default=None, ge=1, le=10**9)
    """For an ensemble: the most weights and biases that the network stores, zeros included. It
    overrides `tolerance`. By default, under 2% of the ensemble's, or 300 if that is more."""
