"""Magnitude pruning of links, hidden units and features. An ensemble is distilled first."""

from neurode.algorithms.base import Model, Pruning, Trainer, TrainingData
from neurode.algorithms.pruning.distillation import DistillationTrainer
from neurode.algorithms.pruning.models import check_prunable, is_ensemble, select_pruned_inputs
from neurode.algorithms.pruning.params import PruneParams
from neurode.algorithms.pruning.trainer import PruneTrainer

__all__ = ["PRUNING", "PruneParams", "PruneTrainer", "check_prunable", "select_pruned_inputs"]


def _needs_distillation(model: Model) -> bool:
    return is_ensemble(check_prunable(model))


def _create_trainer(data: TrainingData, params: PruneParams) -> Trainer:
    assert data.parent is not None
    return (DistillationTrainer if _needs_distillation(data.parent) else PruneTrainer)(data, params)


PRUNING = Pruning(
    PruneParams, check_prunable, _needs_distillation, _create_trainer, select_pruned_inputs
)
