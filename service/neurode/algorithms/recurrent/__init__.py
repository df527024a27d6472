"""`recurrent`: LSTM and simple recurrent networks for sequences."""

import numpy as np

from neurode.algorithms.base import Algorithm
from neurode.algorithms.recurrent.model import RecurrentModel
from neurode.algorithms.recurrent.network import ForwardPass, Network
from neurode.algorithms.recurrent.params import RecurrentParams
from neurode.algorithms.recurrent.trainer import RecurrentTrainer
from neurode.algorithms.stopping import is_untrained_or_exercise
from neurode.data.encoder import EncodedColumn, Encoder
from neurode.kernels.encode import LINEAR


def _compile_kernels() -> None:
    inputs = Encoder.from_columns([EncodedColumn("x", 0, LINEAR)]).encode(np.zeros((1, 1)))
    network = Network(1, 1, 1, 1, gated=True, bidirectional=False, pooled=False)
    ForwardPass(network, np.zeros(network.size, np.float32), inputs, np.arange(2))


ALGORITHM = Algorithm(
    name="recurrent",
    summary="A recurrent network for sequences of any length, with one prediction per "
    "sequence or per step.",
    params=RecurrentParams,
    tasks=("classification", "regression"),
    reads="sequence",
    capabilities=frozenset({"learn"}),
    create_trainer=RecurrentTrainer,
    load_model=RecurrentModel.load,
    warm_up=_compile_kernels,
    uses_folds=lambda params: params.ensemble,
    tracks_by_default=is_untrained_or_exercise,
)
