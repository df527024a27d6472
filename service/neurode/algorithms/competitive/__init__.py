"""Competitive learning (online k-means): the unit nearest to a row moves towards it."""

import numpy as np

from neurode.algorithms.base import Algorithm
from neurode.algorithms.classic.unsupervised import uses_every_row
from neurode.algorithms.competitive.model import CompetitiveModel
from neurode.algorithms.competitive.trainer import CompetitiveParams, CompetitiveTrainer
from neurode.algorithms.stopping import is_untrained_or_exercise
from neurode.kernels.competitive import assign_rows

ALGORITHM = Algorithm(
    name="competitive",
    summary="Groups similar rows into clusters, winner takes all. It needs no target.",
    params=CompetitiveParams,
    tasks=("unsupervised",),
    capabilities=frozenset({"learn", "export"}),
    create_trainer=CompetitiveTrainer,
    load_model=CompetitiveModel.load,
    warm_up=lambda: assign_rows(np.zeros((1, 1), np.float32), np.zeros((1, 1), np.float32)),
    uses_folds=uses_every_row,
    tracks_by_default=is_untrained_or_exercise,
)
