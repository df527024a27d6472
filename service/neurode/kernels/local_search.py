"""The inner loop of input optimisation: a local search on a linearisation of the model.

`goal` is [points, 6, outputs]: the objective's weights, the lower and upper bounds, the scale
factors of bound violations, the target values, and the weights of the absolute deviations from
them. Outputs, bounds and targets are relative to the outputs' typical values.
"""

import numpy as np

from neurode.arrays import F32, F64, Ints
from neurode.kernels.compile import inline, kernel
from neurode.kernels.region import count_rows_outside

# A merit is the objective, or one of these penalties plus the violation. Lower is better.
CONSTRAINT_PENALTY = 1e3
REGION_PENALTY = 1e6
CONSTRAINT_MARGIN = 1e-5
"""The margin inside a bound, so that rounding in a later prediction cannot violate it."""


@inline
def _compute_merit(outputs: F64, row: int, goal: F64, point: int) -> float:
    objective, violation = 0.0, 0.0
    for i in range(goal.shape[2]):
        value = outputs[row, i]
        objective += goal[point, 0, i] * value + goal[point, 5, i] * abs(value - goal[point, 4, i])
        excess = max(goal[point, 1, i] - value, value - goal[point, 2, i])
        violation += max(excess * goal[point, 3, i] + CONSTRAINT_MARGIN, 0.0)
    if violation > 0:
        return CONSTRAINT_PENALTY + float(np.log1p(violation))
    return min(objective, CONSTRAINT_PENALTY / 2)


@inline
def _apply_region_penalty(merit: float, distance: float) -> float:
    return REGION_PENALTY + min(distance, REGION_PENALTY) if distance > 1 else merit


@kernel
def compute_merits(outputs: F64, distances: F64, goal: F64, merits: F64) -> None:
    """Fill `merits`. `distances` are from the region that the training data cover.

    Each point of `goal` has the same number of consecutive rows in `outputs`.
    """
    for row in range(len(outputs)):
        merit = _compute_merit(outputs, row, goal, row * len(goal) // len(outputs))
        merits[row] = _apply_region_penalty(merit, distances[row])


@kernel
def find_best_steps(
    settings: F64,
    outputs: F64,
    jacobians: F64,
    moves: F64,
    box: F64,
    goal: F64,
    features: F64,
    input_indexes: Ints,
    scaling: F64,
    region: tuple[F64, F64, F32],
    out: F64,
) -> None:
    """From each row of `settings`, apply each of `moves` that lowers the merit, and fill `out`.

    `jacobians` is [points, settings, outputs]. `box` is [2, points, settings]: each setting's
    minimum and maximum. Setting j is column `input_indexes[j]` of `features`, with the value
    scaling[0, j] + setting * scaling[1, j].
    """
    width = len(input_indexes)
    trial, estimate = np.empty(width), np.empty((1, outputs.shape[1]))
    row, distance = np.empty((1, features.shape[1])), np.empty(1)
    for point in range(len(settings)):
        for i in range(features.shape[1]):
            row[0, i] = features[point, i]
        for j in range(width):
            out[point, j] = settings[point, j]
        best_merit = np.inf
        for move in range(len(moves)):
            for j in range(width):
                value = out[point, j] + moves[move, j]
                trial[j] = min(max(value, box[0, point, j]), box[1, point, j])
            for i in range(outputs.shape[1]):
                value = outputs[point, i]
                for j in range(width):
                    value += (trial[j] - settings[point, j]) * jacobians[point, j, i]
                estimate[0, i] = value
            merit = _compute_merit(estimate, 0, goal, point)
            if merit >= best_merit:
                continue
            for j in range(width):
                row[0, input_indexes[j]] = scaling[0, j] + trial[j] * scaling[1, j]
            count_rows_outside(row, region[0], region[1], region[2], distance)
            merit = _apply_region_penalty(merit, distance[0])
            if merit < best_merit:
                best_merit = merit
                for j in range(width):
                    out[point, j] = trial[j]
