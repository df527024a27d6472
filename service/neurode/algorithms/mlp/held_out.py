"""The rows on which the default ensemble's members are validated and blended."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import numpy as np

from neurode.algorithms.base import TrainingData
from neurode.algorithms.mlp.batch_loader import BatchLoader, EncodedBatch
from neurode.algorithms.mlp.blend import Blend
from neurode.arrays import F32, F64
from neurode.kernels.dense import Network
from neurode.parallel import run_in_parallel

_MAX_ROWS = 20_000


class Design(Protocol):
    """One configuration of the ensemble, with a member for each fold."""

    def compute_logits(self, fold: int, x: F32) -> F32: ...
    def build_networks(self, output: str) -> list[Network]: ...


class HeldOutRows:
    """`loader` has the training rows if `data` has folds, and otherwise the validation rows."""

    def __init__(self, data: TrainingData, loader: BatchLoader, member_count: int) -> None:
        self._loader, self._folds = loader, data.folds
        rows = np.random.default_rng(data.seed).permutation(len(loader))
        rows = rows[: min(_MAX_ROWS, loader.max_cached_rows)]
        if data.folds is None:
            self.batches = [loader.encode(rows)] * member_count
        else:
            self.batches = [loader.encode(rows[data.folds[rows] == i]) for i in range(member_count)]

    def compute_logits(self, designs: Sequence[Design]) -> list[F32]:
        """For each member, [designs, its rows, units]."""
        batches = enumerate(self.batches)
        return run_in_parallel([partial(_stack_logits, designs, i, each.x) for i, each in batches])

    def pool_logits(
        self, logits: list[F32], excluded_fold: int | None = None
    ) -> tuple[F32, EncodedBatch]:
        """Return [designs, rows, units], and those rows without their inputs."""
        batches = [batch._replace(x=np.empty(0, np.float32)) for batch in self.batches]
        if self._folds is None:
            return np.mean(logits, axis=0), batches[0]
        folds = [fold for fold in range(len(batches)) if fold != excluded_fold]
        parts = zip(*(batches[fold] for fold in folds), strict=True)
        pooled = np.concatenate([logits[fold] for fold in folds], axis=1)
        return pooled, EncodedBatch(*map(np.concatenate, parts))

    def compute_out_of_fold(
        self, designs: Sequence[Design], fit_blend_without: Callable[[int], Blend]
    ) -> F64:
        """Return every training row's logits, from members and a blend not fitted to its fold."""
        folds = self._folds
        assert folds is not None
        logits = np.empty((len(folds), self.batches[0].targets.shape[1]))

        def predict_fold(fold: int) -> None:
            blend, rows = fit_blend_without(fold), np.flatnonzero(folds == fold)
            chunks = (_stack_logits(designs, fold, x) for x, *_ in self._loader.iter_chunks(rows))
            logits[rows] = np.vstack([blend.apply(chunk) for chunk in chunks])

        run_in_parallel([partial(predict_fold, fold) for fold in np.unique(folds).tolist()])
        return logits


def _stack_logits(designs: Sequence[Design], member: int, x: F32) -> F32:
    return np.stack([design.compute_logits(member, x) for design in designs])
