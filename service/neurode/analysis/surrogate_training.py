"""Training the surrogate network, starting from the model's own hidden units if it has any."""

from itertools import pairwise

import numpy as np

from neurode.algorithms.base import Model
from neurode.arrays import F32, F64, Ints
from neurode.data.batch import Batch
from neurode.data.schema import Feature, Schema
from neurode.kernels.gemm import allocate_aligned
from neurode.kernels.optimizers import apply_adam_step
from neurode.kernels.surrogate import UNITS, Network, compute_gradients

_EPOCHS, _LEARNING_RATE = 7, 0.015
_MIN_BATCHES, _MAX_BATCH_ROWS = 40, 256
_RAMP_GAIN, _SLOPE_GAIN = 0.2, 0.5
_SELECTION_ROWS, _MAX_CANDIDATES, _RIDGE = 2000, 2048, 1e-3
_TABLE_GAIN = 5
"""A copied unit's standard deviation over its weight in the head."""


def flatten_knots(knots: list[F64]) -> tuple[F64, Ints]:
    """Return the input value for each row of the table, and [inputs + 1] offsets: each input's
    first row, which is for a missing value, and then the padding row."""
    blocks = [np.append(np.nan, values) for values in knots]
    return np.concatenate(blocks), np.cumsum([0, *map(len, blocks)])


def copy_hidden_units(model: Model, knots: list[F64], inputs: F64, targets: F32) -> Network:
    """Return a network of the up to UNITS hidden units of `model` that best predict the `targets`
    of `inputs`. Its table has no padding."""
    inputs, targets = inputs[:_SELECTION_ROWS], targets[:_SELECTION_ROWS]
    sums = model.compute_hidden_sums(Batch(inputs))[:, :_MAX_CANDIDATES]
    activations = np.maximum(sums, 0)
    means, deviations = activations.mean(axis=0), activations.std(axis=0) + np.float32(1e-6)
    standardized = np.asarray((activations - means) / deviations, np.float32)
    units, weights = _select_columns(standardized, targets - targets.mean(axis=0))
    biases = targets.mean(axis=0) - (means / deviations)[units] @ weights

    # The sums are additive over the inputs, so changing one input at a time gives the table.
    row_values, offsets = flatten_knots(knots)
    is_changed = np.eye(len(knots), dtype=np.bool_).repeat(np.diff(offsets), axis=0)
    probes = np.where(is_changed, row_values[:, None], inputs[0])
    table = model.compute_hidden_sums(Batch(probes))[:, units]
    table[offsets[1] :] -= sums[0, units]
    # A ReLU's scale is arbitrary, but Adam's steps are not relative to it.
    weights /= deviations[units, None]
    magnitudes = np.abs(weights).max(axis=1) + 1e-12
    scales = np.sqrt(_TABLE_GAIN * magnitudes / (sums[:, units].std(axis=0) + 1e-6))
    head = np.column_stack([weights.T / scales, biases])
    return (table * scales).astype(np.float32), head.astype(np.float32)


def _select_columns(design: F32, targets: F32) -> tuple[list[int], F64]:
    """Forward selection for ridge regression: return up to UNITS columns, and their weights."""
    gram, ridge = design.T @ design, _RIDGE * len(design)
    gram[np.diag_indices_from(gram)] += ridge
    products = (design.T @ targets).astype(np.float64)
    remaining, variances = products.copy(), gram.diagonal().astype(np.float64)
    factor, columns = np.zeros((min(UNITS, len(gram)), len(gram))), []
    for step in range(len(factor)):  # a pivoted Cholesky factorization
        column = int((np.square(remaining).sum(axis=1) / variances).argmax())
        pivot = np.sqrt(variances[column])
        factor[step] = (gram[column] - factor[:step, column] @ factor[:step]) / pivot
        remaining -= factor[step, :, None] * (remaining[column] / pivot)
        variances = np.maximum(variances - np.square(factor[step]), ridge)
        columns.append(column)
        variances[column] = np.inf
    return columns, np.linalg.solve(gram[np.ix_(columns, columns)], products[columns])


def _build_basis(feature: Feature, knots: F64, counts: Ints) -> F32:
    """Return the matrix that maps the trained weights to an input's rows of the table, which occur
    `counts` times.

    A number has a ramp between each two knots and a linear term, so that neighbouring knots learn
    together. All terms are centred, which speeds up training.
    """
    shares, basis = (counts + 1e-3) / (counts + 1e-3).sum(), np.eye(len(counts))
    if feature.type != "category":
        basis[2:, 2:] = _RAMP_GAIN * np.tri(len(counts) - 2)
        centred = knots / 2 - knots[len(knots) // 2] / 2
        scaled = centred / (np.abs(centred).max() or 1)
        basis[1:, 1] = _SLOPE_GAIN * scaled / (np.sqrt(shares[1:] @ scaled**2) or 1)
        basis[0, 1:] = shares[1:] @ basis[1:, 1:] / shares[1:].sum()
    return np.asarray(basis - shares @ basis, np.float32)


def train_network(
    schema: Schema, knots: list[F64], positions: F32, targets: F32, gain: float, initial: Network
) -> Network:
    """Train with Adam and a linearly decaying learning rate. The units that `initial` lacks start
    at random."""
    rng, offsets, copied = np.random.default_rng(0), flatten_knots(knots)[1], initial[0].shape[1]
    counts = np.bincount(np.rint(positions[:4096]).astype(np.int64).ravel(), minlength=offsets[-1])
    size = (offsets[-1] + 1) * UNITS
    table, table_gradient, initial_table = allocate_aligned(3 * size).reshape(3, -1, UNITS)
    flat = np.zeros((4, size + targets.shape[1] * (UNITS + 1)), np.float32)
    weights, gradient = flat[:2, :size].reshape(2, -1, UNITS)
    head, head_gradient = flat[:2, size:].reshape(2, -1, UNITS + 1)
    weights[:-1, copied:] = rng.normal(0, 0.5 / np.sqrt(len(table)), (offsets[-1], UNITS - copied))
    head[:] = rng.normal(0, 1 / np.sqrt(UNITS), head.shape)
    initial_table[:-1, :copied], head[:, [*range(copied), UNITS]] = initial
    blocks = [slice(*bounds) for bounds in pairwise(offsets)]
    block_counts = [counts[rows] for rows in blocks]
    bases = list(map(_build_basis, schema.inputs, knots, block_counts, strict=True))

    def update_table() -> None:
        for rows, basis in zip(blocks, bases, strict=True):
            np.dot(basis, weights[rows], table[rows])
        table[blocks[0]] += weights[-1]  # the hidden units' biases
        np.add(table, initial_table, table)

    batch_size = min(max(len(positions) // _MIN_BATCHES, 1), _MAX_BATCH_ROWS)
    starts = range(0, len(positions), batch_size)
    for step, start in enumerate(rng.permuted(np.tile(starts, (_EPOCHS, 1)), axis=1).flat):
        update_table()
        table_gradient[:] = head_gradient[:] = 0
        batch, gradients = slice(start, start + batch_size), (table_gradient, head_gradient)
        compute_gradients((table, head), gain, positions[batch], targets[batch], gradients)
        for rows, basis in zip(blocks, bases, strict=True):
            np.dot(basis.T, table_gradient[rows], gradient[rows])
        gradient[-1] = table_gradient[blocks[0]].sum(axis=0)
        rate = _LEARNING_RATE * (1 - step / (_EPOCHS * len(starts)))
        apply_adam_step(flat[0], flat[1], flat[2], flat[3], step + 1, rate, 0.9, 0.99, 0.0)
    update_table()
    return table.copy(), head.copy()
