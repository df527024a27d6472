"""Cross-validated ridge and logistic regression: the delta rule's optimum, with an L2 penalty."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from neurode.algorithms.mlp.batch_loader import EncodedBatch
from neurode.algorithms.mlp.objective import Objective
from neurode.arrays import F32, F64, Bools, Ints

_MIN_IMPROVEMENT, _FRAGILE_PENALTY, _FRAGILE_IMPROVEMENT_ROWS = 0.002, 1e-3, 5
"""A smaller penalty must lower the held-out error by this fraction. Below that penalty per row, it
must also save the error of that many rows: weights on the small differences between correlated
inputs amplify any change in those inputs, so they need more evidence."""
_MAX_ERROR_RATIO = 1.03
"""The search ends when the held-out error has risen to this multiple of its minimum."""
_SOLVER_OPTIONS = {"maxiter": 20, "ftol": 1e-5}
_CROSS_ENTROPY_CURVATURE = 0.1


class LinearFit(NamedTuple):
    weights: F64
    """[folds, inputs + 1, units], with the biases last. Each is fitted outside its fold."""
    relative_penalty: float
    """The selected penalty, as the variance of the input noise that would have the same effect."""


class FoldMoments:
    """The means and the centered Gram matrix of the rows outside each fold."""

    def __init__(self, x: F32, folds: Ints, fold_count: int) -> None:
        self.folds, self.fold_count = folds, fold_count
        self.center = x.mean(axis=0, dtype=np.float64)
        self.x = x - self.center
        """[rows, inputs], centered on all rows."""
        is_training = folds != np.arange(fold_count)[:, None]
        self._counts = np.maximum(is_training.sum(axis=1), 1)
        self.means = is_training @ self.x / self._counts[:, None]

    def get_rows(self, fold: int) -> F64:
        return np.asarray(self.x[self.folds != fold] - self.means[fold])

    def compute_gram(self, fold: int) -> F64:
        gram = sum(each for index, each in enumerate(self._fold_grams) if index != fold)
        return np.asarray(gram - self._counts[fold] * np.outer(self.means[fold], self.means[fold]))

    @cached_property
    def _fold_grams(self) -> list[F64]:
        parts = (self.x[self.folds == fold] for fold in range(self.fold_count))
        return [part.T @ part for part in parts]


class _Basis(NamedTuple):
    """Directions in which one fold's penalty and its squared error's Hessian are both diagonal."""

    directions: F64
    """[inputs, rank]"""
    eigenvalues: F64
    """[rank]"""


def fit_linear_folds(
    batch: EncodedBatch,
    moments: FoldMoments,
    objective: Objective,
    penalties: Iterable[float],
    scales: F64,
    signs: F32,
) -> LinearFit:
    """Minimize the loss plus `penalty * (weight / scale) ** 2`, for descending `penalties`.

    `scales` is [folds, inputs]. `signs` [inputs, units] is 1 or -1 where a weight must have that
    sign, and otherwise 0. Each fold's penalty is selected on the other folds' held-out rows.
    """
    problem, folds = _FoldProblem(batch, moments, objective, scales, signs), moments.folds
    best_weights = np.zeros((len(scales), scales.shape[1] + 1, len(objective.prior)))
    best_errors = np.full((len(scales), objective.column_count), np.inf)
    best_penalties = best_errors.copy()
    for penalty in penalties:
        weights = problem.solve(penalty)
        errors = problem.compute_held_out_errors(weights)
        errors = errors.sum(axis=0) - errors
        is_fragile = penalty * scales.max() ** -2 < _FRAGILE_PENALTY * len(folds)
        margin = _MIN_IMPROVEMENT + is_fragile * _FRAGILE_IMPROVEMENT_ROWS / len(folds)
        is_better = errors < (1 - margin) * best_errors
        best_weights = np.where(is_better[:, None], weights, best_weights)
        best_errors[is_better], best_penalties[is_better] = errors[is_better], penalty
        if (errors > _MAX_ERROR_RATIO * best_errors).all() or problem.is_negligible(penalty):
            break
    best_weights[:, -1] -= moments.center @ best_weights[:, :-1]
    return LinearFit(best_weights, float(np.median(best_penalties)) / len(folds))


class _FoldProblem:
    """All folds as one L-BFGS problem, so that one matrix product serves them all."""

    def __init__(
        self,
        batch: EncodedBatch,
        moments: FoldMoments,
        objective: Objective,
        scales: F64,
        signs: F32,
    ) -> None:
        self._x, self._batch, self._folds = moments.x.astype(np.float32), batch, moments.folds
        self._objective = objective
        folds, fold_count = moments.folds, moments.fold_count
        self._is_training = folds != np.arange(fold_count)[:, None]
        # One row for each fold and row of `batch`. A held-out one has no weight.
        self._targets = np.asfortranarray(np.tile(batch.targets, (fold_count, 1)))
        weights = batch.row_weights if batch.row_weights.size else np.float32(1)
        self._row_weights = (self._is_training * weights).ravel()
        is_signed = signs.any(axis=1)
        bases = [_find_basis(moments, fold, scales[fold], is_signed) for fold in range(fold_count)]
        rank = min(len(basis.eigenvalues) for basis in bases)
        self._means = moments.means[:, None]
        self._directions = np.stack([basis.directions[:, :rank] for basis in bases])
        eigenvalues = [np.append(basis.eigenvalues[:rank], len(folds)) for basis in bases]
        self._eigenvalues = np.stack(eigenvalues)[..., None]
        self._coefficients = np.zeros((fold_count, rank + 1, len(objective.prior)))
        self._signs = np.zeros_like(self._coefficients)
        self._signs[:, : is_signed.sum()] = signs[is_signed]

    def solve(self, penalty: float) -> F64:
        """Return the weights for centered inputs. The search starts from the previous solution."""
        from scipy.optimize import Bounds, minimize

        curvature = _CROSS_ENTROPY_CURVATURE if self._objective.is_classification else 2
        penalties = np.full(self._eigenvalues.shape, curvature * penalty)
        penalties[:, -1] = 0
        steps = 1 / np.sqrt(curvature * self._eigenvalues + penalties)

        def compute_objective(point: F64) -> tuple[float, F64]:
            coefficients = steps * point.reshape(self._coefficients.shape)
            loss, gradient = self._compute_training_loss(coefficients)
            loss += float(np.sum(penalties * coefficients**2)) / 2
            return loss, (steps * (gradient + penalties * coefficients)).ravel()

        signs, bounds = self._signs.ravel(), None
        if signs.any():
            bounds = Bounds(np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf))
        start = (self._coefficients / steps).ravel()
        fit = minimize(
            compute_objective, start, (), "L-BFGS-B", True, bounds=bounds, options=_SOLVER_OPTIONS
        )
        self._coefficients = steps * fit.x.reshape(self._coefficients.shape)
        return self._to_weights(self._coefficients)

    def is_negligible(self, penalty: float) -> bool:
        """Whether it shrinks no direction in which the inputs vary by more than 3%."""
        eigenvalues = self._eigenvalues[self._eigenvalues > 1e-10 * self._eigenvalues.max()]
        return bool(penalty < 0.03 * eigenvalues.min())

    def compute_held_out_errors(self, weights: F64) -> F64:
        """[folds, columns]: each fold's total cross-entropy or squared errors."""
        logits = self._compute_logits(weights)[:, self._folds, np.arange(len(self._folds))].T
        errors = self._objective.compute_errors(logits, *self._batch[1:])
        return np.asarray(~self._is_training @ errors)

    def _to_weights(self, coefficients: F64) -> F64:
        weights = self._directions @ coefficients[:, :-1]
        biases = self._objective.prior + coefficients[:, -1:] - self._means @ weights
        return np.concatenate([weights, biases], axis=1)

    def _compute_logits(self, weights: F64) -> F64:
        """[units, folds, rows]"""
        by_unit = weights.transpose(2, 0, 1)
        products = np.tensordot(by_unit[..., :-1].astype(np.float32), self._x, (2, 1))
        return np.asarray(products + by_unit[..., -1:])

    def _compute_training_loss(self, coefficients: F64) -> tuple[float, F64]:
        logits = self._compute_logits(self._to_weights(coefficients))
        losses, gradients = self._objective.compute_losses(
            logits.reshape(len(logits), -1).T, self._targets, self._row_weights
        )
        by_logit = gradients.T.reshape(logits.shape).astype(np.float32)
        by_bias = by_logit.sum(axis=2, dtype=np.float64).T[..., None]
        by_weight = np.tensordot(by_logit, self._x, 1).swapaxes(0, 1) - by_bias * self._means
        return float(losses.sum()), np.concatenate([by_weight @ self._directions, by_bias], 2).mT


def _find_basis(moments: FoldMoments, fold: int, scales: F64, is_signed: Bools) -> _Basis:
    """The signed inputs come first, and are not rotated, so that bounds still apply to them."""
    if len(moments.x) < len(scales):
        x = moments.get_rows(fold) * scales
        squares = np.square(x).sum(axis=0)
        eigenvalues, vectors = decompose_gram(x[:, ~is_signed])
    else:
        gram = moments.compute_gram(fold) * np.outer(scales, scales)
        squares = gram.diagonal()
        eigenvalues, vectors = _decompose(gram[~is_signed][:, ~is_signed])
    signed_count = int(is_signed.sum())
    directions = np.zeros((len(scales), signed_count + len(eigenvalues)))
    directions[is_signed, :signed_count] = np.eye(signed_count)
    directions[~is_signed, signed_count:] = vectors
    return _Basis(scales[:, None] * directions, np.concatenate([squares[is_signed], eigenvalues]))


def decompose_gram(x: F64) -> tuple[F64, F64]:
    """Return the eigenvalues of `x.T @ x` in descending order, and its eigenvectors as columns."""
    if len(x) < x.shape[1]:
        _, singular_values, vectors = np.linalg.svd(x, full_matrices=False)
        return singular_values**2, vectors.T
    return _decompose(x.T @ x)


def _decompose(gram: F64) -> tuple[F64, F64]:
    eigenvalues, vectors = np.linalg.eigh(gram)
    return eigenvalues[::-1].clip(0), vectors[:, ::-1]
