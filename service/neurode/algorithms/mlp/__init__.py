"""Multilayer perceptrons for tables: one plain network, or the default ensemble."""

import numpy as np

from neurode.algorithms.base import Algorithm, ProblemSize, Pruning, Trainer, TrainingData
from neurode.algorithms.mlp.batch_loader import MAX_CACHE_BYTES
from neurode.algorithms.mlp.building import check_task, count_weights, create_model
from neurode.algorithms.mlp.ensemble_refit import EnsembleRefitTrainer, needs_refit
from neurode.algorithms.mlp.ensemble_trainer import EnsembleTrainer
from neurode.algorithms.mlp.features import estimate_bin_count
from neurode.algorithms.mlp.link_selection import select_links
from neurode.algorithms.mlp.model import MlpModel
from neurode.algorithms.mlp.params import MlpParams
from neurode.algorithms.mlp.plain import PlainTrainer
from neurode.algorithms.mlp.search_space import suggest_params
from neurode.algorithms.stopping import is_untrained_or_exercise
from neurode.data.batch import Batch
from neurode.data.schema import Feature, Schema
from neurode.limits import get_limits

_BYTES_PER_WEIGHT = 72  # with gradients, optimizer state, the best copy and a checkpoint
_ENSEMBLE_EQUIVALENT_UNITS = 500  # a hidden layer that takes as much memory as the default ensemble


def _create_trainer(data: TrainingData, params: MlpParams) -> Trainer:
    check_task(data, params)
    if params.is_plain or data.parent is not None:
        return PlainTrainer(data, params)
    params = select_links(data, params)
    if needs_refit(data, params):
        return EnsembleRefitTrainer(data, params)
    return EnsembleTrainer(data, params)


def _estimate_bytes(size: ProblemSize, params: MlpParams) -> int:
    width, hidden = size.width, params.hidden or []
    if not params.is_plain:
        width, hidden = width + estimate_bin_count(size.input_count), [_ENSEMBLE_EQUIVALENT_UNITS]
    weights = min(count_weights([width, *hidden, size.output_count]), get_limits().weights)
    return min(4 * size.row_count * width, MAX_CACHE_BYTES) + _BYTES_PER_WEIGHT * weights


def _create_warm_up_example() -> tuple[MlpModel, Batch]:
    schema = Schema(features=[Feature(name="x", type="number")], task="regression", targets=["y"])
    rows = Batch(np.zeros((1, 1)), np.zeros((1, 1)))
    return create_model(TrainingData(schema, rows), MlpParams(hidden=[])), rows


def _load_pruning() -> Pruning:
    from neurode.algorithms.pruning import PRUNING  # it imports this package

    return PRUNING


ALGORITHM = Algorithm(
    name="mlp",
    summary="A multilayer network for classes or numbers. With no parameters, a tuned ensemble.",
    params=MlpParams,
    tasks=("classification", "regression"),
    capabilities=frozenset({"learn", "explain", "export", "rules", "prune", "monotone", "search"}),
    create_trainer=_create_trainer,
    load_model=MlpModel.load,
    warm_up=lambda: MlpModel.compute_outputs(*_create_warm_up_example()),
    warm_up_learning=lambda: MlpModel.learn(*_create_warm_up_example()),
    estimate_bytes=_estimate_bytes,
    uses_folds=lambda params: not params.is_plain,
    suggest_params=suggest_params,
    tracks_by_default=is_untrained_or_exercise,
    load_pruning=_load_pruning,
)
