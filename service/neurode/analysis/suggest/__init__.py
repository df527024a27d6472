"""Active learning: the rows to measure next, so that the model's error falls the most."""

from neurode.analysis.suggest.schemas import SuggestRequest, SuggestResult
from neurode.analysis.suggest.solver import suggest_points

__all__ = ["SuggestRequest", "SuggestResult", "suggest_points"]
