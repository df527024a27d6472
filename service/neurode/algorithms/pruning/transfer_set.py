"""The rows on which a student imitates its teacher: the training rows, and mixtures of them."""

from dataclasses import dataclass

import numpy as np

from neurode.algorithms.mlp.link import OutputLink
from neurode.algorithms.mlp.model import MlpModel
from neurode.algorithms.pruning.sparse import SparseNetwork
from neurode.arrays import F32, F64, Bools, Ints
from neurode.data.batch import Batch
from neurode.data.encoder import Encoder
from neurode.data.schema import Schema
from neurode.data.targets import average_present
from neurode.kernels.encode import LINEAR

_MAX_MIXED_ROWS, _MAX_ROWS, _MIN_ROWS = 40_000, 140_000, 1000
_MAX_VALUES = 20_000_000
_VALIDATION_FRACTION = 0.1
_MIN_VARIANCE = 1e-4
"""Added to the teacher's squared error on a standardized target, in case that fit is exact."""
_MAX_ERROR_SHARE = 0.2
"""Of the variance of the teacher's outputs. On a noisy target, a few percent of the error would be
much of what the teacher explains."""
_MAX_DISCRETE_SPAN = 20
_NEIGHBOR_COUNT, _MAX_CANDIDATES, _CHUNK_ROWS = 8, 1000, 1024


@dataclass(frozen=True)
class TransferSet:
    x: F32
    targets: F32
    """[rows, units]: the teacher's probabilities, or its means times `scales`."""
    train_count: int
    """The rows after these are for validation."""
    scales: F32
    """[units]: they give each numeric target the same teacher's error, and so the same weight."""
    link: OutputLink
    """For the scaled targets."""
    teacher_errors: F64
    """The teacher's mean squared error on each scaled target, or one mean for all the classes.
    Each is capped by `_MAX_ERROR_SHARE`."""

    @classmethod
    def build(cls, teacher: MlpModel, rows: Batch, rng: np.random.Generator) -> TransferSet:
        encoder, transform = teacher.encoder, teacher.output_transform
        capacity = min(max(_MAX_VALUES // (encoder.width + transform.units), _MIN_ROWS), _MAX_ROWS)
        mixed_count = min(_MAX_MIXED_ROWS, capacity * 2 // 3)
        rows = rows.take(rng.permutation(len(rows))[: capacity - mixed_count])
        points = encoder.select_columns(find_base_columns(encoder)).encode(rows.features)
        mixed = _mix_rows(teacher.schema, rows.features, points, mixed_count, rng)
        x = encoder.encode(np.vstack([rows.features, mixed]))
        means = transform.link.compute_means(teacher.ensemble.compute_outputs(x))
        scales = np.ones(transform.units, np.float32)
        if teacher.schema.classes:
            # The expected Brier score. That on the training rows is far below that on new rows.
            errors = np.array([np.mean(means * (1 - means))]) + _MIN_VARIANCE
        else:
            assert rows.targets is not None
            targets = transform.encode(rows.targets)
            squares = np.square(means[: len(rows)] - targets)
            errors = average_present(squares, targets, rows.weights) + _MIN_VARIANCE
            scales[:] = np.sqrt(errors.mean() / errors)
            errors = errors * scales**2
        means *= scales
        variances = means.var(axis=0, dtype=np.float64).reshape(-1, len(errors)).mean(axis=0)
        errors = np.minimum(errors, _MAX_ERROR_SHARE * variances + _MIN_VARIANCE)
        train_count = len(x) - int(_VALIDATION_FRACTION * mixed_count)
        return cls(x, means, train_count, scales, transform.link.rescale(scales), errors)

    @property
    def validation_inputs(self) -> F32:
        return self.x[self.train_count :]

    def estimate_error_ratios(self, student: SparseNetwork) -> F64:
        """The student's RMSE over the teacher's, for each of `teacher_errors`, if its deviation
        from the teacher is independent of the teacher's error."""
        outputs = student.network.compute_outputs(student.select_inputs(self.validation_inputs))
        deviations = self.link.compute_means(outputs) - self.targets[self.train_count :]
        squares = np.square(deviations, dtype=np.float64).reshape(-1, len(self.teacher_errors))
        return np.asarray(np.sqrt(1 + squares.mean(axis=0) / self.teacher_errors))


def find_base_columns(encoder: Encoder) -> Ints:
    """All but a number's further encodings, such as its piecewise-linear ones."""
    first_columns = np.unique(encoder.sources, return_index=True)[1]
    return np.union1d(first_columns, np.flatnonzero(encoder.kinds != LINEAR))


def _mix_rows(
    schema: Schema, features: F64, points: F32, count: int, rng: np.random.Generator
) -> F64:
    """Return [count, inputs]: rows of `features`, each mixed with a neighbor in `points`, or for a
    quarter of them with any row.

    Half lie on the line through the two rows, which preserves linear relations between columns,
    such as those of lags. In the other half each column is mixed on its own.
    """
    first = rng.integers(len(features), size=count)
    second = _find_neighbors(points, rng)[first, rng.integers(_NEIGHBOR_COUNT, size=count)]
    second = np.where(rng.random(count) < 0.25, rng.integers(len(features), size=count), second)
    fractions = rng.uniform(-0.5, 1, (count, features.shape[1]))
    fractions[::2] = fractions[::2, :1]
    low, high = np.fmin.reduce(features), np.fmax.reduce(features)
    with np.errstate(all="ignore"):
        mixed = (features[first] + fractions * (features[second] - features[first])).clip(low, high)
        is_discrete = _find_discrete_columns(schema, features, high - low)
    nearest = np.where(fractions > 0.5, features[second], features[first])
    return np.where(is_discrete | np.isnan(mixed), nearest, mixed)


def _find_neighbors(points: F32, rng: np.random.Generator) -> Ints:
    """Return [rows, _NEIGHBOR_COUNT]: each row's nearest rows, in a bounded random sample."""
    size, neighbors = min(max(len(points), _NEIGHBOR_COUNT + 1), _MAX_CANDIDATES), []
    for start in range(0, len(points), _CHUNK_ROWS):
        indices = np.resize(rng.permutation(len(points)), size)  # it repeats a tiny table
        candidates, chunk = points[indices], points[start : start + _CHUNK_ROWS]
        distances = np.square(candidates).sum(axis=1) - 2 * chunk @ candidates.T
        neighbors.append(indices[distances.argpartition(_NEIGHBOR_COUNT)[:, :_NEIGHBOR_COUNT]])
    return np.vstack(neighbors)


def _find_discrete_columns(schema: Schema, features: F64, spans: F64) -> Bools:
    """Categories, flags and small counts, which have no values between their levels."""
    is_category = np.array([column.type == "category" for column in schema.inputs])
    is_integer = np.all((features == features.round()) | np.isnan(features), axis=0)
    # A setting that was swept in steps, such as 10, 15 and 20, does have values between them.
    has_unit_steps = (np.diff(np.sort(features, axis=0), axis=0) == 1).any(axis=0)
    return np.asarray(is_category | (is_integer & has_unit_steps & (spans <= _MAX_DISCRETE_SPAN)))
