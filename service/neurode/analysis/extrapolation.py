"""The error that a prediction is expected to gain outside the training data."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from neurode.algorithms.validation import check_array
from neurode.analysis.region import TrainingRegion
from neurode.arrays import F64
from neurode.data.batch import Batch
from neurode.data.targets import fit_target_scaling
from neurode.kernels.region import count_rows_outside
from neurode.state import Stored

_ERROR_PER_DISTANCE = 2.0
"""In the target's standard deviations, for one standard deviation of its only input."""
_JOINT_WEIGHT = 0.5
_MAX_DISTANCE = 1e6
_UNBOUNDED = np.array([[-np.inf], [np.inf]])


@dataclass(frozen=True)
class ExtrapolationModel(Stored):
    ranges: Annotated[F64, "ranges"]
    """[2, inputs]: the rounded training range. An unseen category's code is 1 below its range."""
    rates: Annotated[F64, "rates"]
    """[inputs]: the distance per unit beyond that range, which is larger for important inputs."""
    deviations: Annotated[F64, "deviations"]
    """[targets]: the standard deviation of each."""

    @classmethod
    def fit(
        cls, region: TrainingRegion, train: Batch, sample: F64, importance: F64, residuals: F64
    ) -> ExtrapolationModel | None:
        """`sample` is some of the inputs of `train`, and `importance` [inputs] is each one's source
        feature's. `residuals` are the held-out ones. None for a sequence model, whose region
        checks no input."""
        schema = region.schema
        if schema.sequence is not None or train.targets is None:
            return None
        ranges, rates = np.zeros(region.fences.shape), np.zeros(len(schema.inputs))
        # The lags of one feature share its importance.
        weights = np.sqrt(importance / np.bincount(schema.sources)[schema.sources])
        deviations = fit_target_scaling(train.targets, "standard")[1]
        # A trend was validated on later rows, so its error grows by only their error per deviation.
        errors = np.minimum(fit_target_scaling(residuals, "standard")[1], deviations)
        relative_error = np.mean(errors / np.where(deviations > 0, deviations, 1))
        weights[[bool(each.timeline) for each in schema.inputs]] *= (
            relative_error / _ERROR_PER_DISTANCE
        )
        for i, deviation in enumerate(fit_target_scaling(sample, "standard")[1].tolist()):
            if schema.inputs[i].type == "category":
                ranges[1, i], rates[i] = len(schema.inputs[i].categories), weights[i]
            elif deviation and np.isfinite(region.fences[:, i]).all():
                ranges[:, i], rates[i] = region.round_range(i), weights[i] / deviation
        return cls(ranges, rates, deviations)

    def compute_deviations(self, region: TrainingRegion, inputs: F64) -> F64:
        """[rows, targets]: the standard deviation of the added error. It is 0 inside the data."""
        with np.errstate(over="ignore", invalid="ignore"):
            excess = np.fmax(
                np.fmax(self.ranges[0] - inputs, inputs - self.ranges[1]) * self.rates, 0
            )
        squares = np.square(np.minimum(excess, _MAX_DISTANCE)).sum(axis=1)
        joint, no_fences = np.empty(len(inputs)), self.ranges + _UNBOUNDED
        if count_rows_outside(inputs, no_fences, region.axes, region.ellipsoids, joint):
            squares += np.square(_JOINT_WEIGHT * (np.sqrt(joint.clip(1, _MAX_DISTANCE)) - 1))
        return np.asarray(_ERROR_PER_DISTANCE * np.sqrt(squares)[:, None] * self.deviations)

    def validate_state(self, input_count: int, target_count: int) -> None:
        check_array("intervals", self.ranges, np.float64, 2, input_count)
        check_array("intervals", self.rates, np.float64, input_count)
        check_array("intervals", self.deviations, np.float64, target_count)
