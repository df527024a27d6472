"""Hebbian learning: plain, or normalised (Oja, Sanger) to find the principal components."""

from neurode.algorithms.base import Algorithm
from neurode.algorithms.classic.supervised_model import warm_up_prediction
from neurode.algorithms.classic.unsupervised import uses_every_row
from neurode.algorithms.hebbian.model import HebbianModel
from neurode.algorithms.hebbian.trainer import HebbianParams, HebbianTrainer
from neurode.algorithms.stopping import is_untrained_or_exercise

ALGORITHM = Algorithm(
    name="hebbian",
    summary="Finds the directions in which the rows vary most. It needs no target.",
    params=HebbianParams,
    tasks=("unsupervised",),
    capabilities=frozenset({"learn", "export"}),
    create_trainer=HebbianTrainer,
    load_model=HebbianModel.load,
    warm_up=warm_up_prediction,
    uses_folds=uses_every_row,
    tracks_by_default=is_untrained_or_exercise,
)
