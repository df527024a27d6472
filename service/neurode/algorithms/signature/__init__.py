"""`signature`: online signature verification with dynamic time warping (DTW) features."""

import numpy as np

from neurode.algorithms.base import Algorithm
from neurode.algorithms.signature.model import SignatureModel
from neurode.algorithms.signature.params import SignatureParams, select_pen_columns
from neurode.algorithms.signature.trainer import SignatureTrainer
from neurode.kernels.dense import Network
from neurode.kernels.dtw import compute_alignment_features


def _compile_kernels() -> None:
    trace = np.zeros((1, 2), np.float32)
    compute_alignment_features(trace, trace, 1, 1.0, np.zeros(3))
    Network([2, 1], "tanh", "logistic").compute_outputs(trace)


ALGORITHM = Algorithm(
    name="signature",
    summary="Classifies a pen trace as genuine or forged, given a few references of a new signer.",
    params=SignatureParams,
    tasks=("classification",),
    reads="sequence",
    capabilities=frozenset({"verify"}),
    create_trainer=SignatureTrainer,
    load_model=SignatureModel.load,
    warm_up=_compile_kernels,
    select_features=select_pen_columns,
)
