"""Input optimization: the best settings at each operating point, within the training region."""

from neurode.analysis.optimize.results import OptimizeResult
from neurode.analysis.optimize.schemas import OptimizeRequest
from neurode.analysis.optimize.solver import optimize_inputs

__all__ = ["OptimizeRequest", "OptimizeResult", "optimize_inputs"]
