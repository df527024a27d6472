"""Conformal prediction intervals, with a width for each row, from the errors on held-out rows."""

from dataclasses import dataclass
from math import ceil
from statistics import NormalDist
from typing import Annotated, Any, NamedTuple

import numpy as np

from neurode.algorithms.validation import check_array, check_condition
from neurode.analysis.error_distribution import ErrorDistribution
from neurode.analysis.extrapolation import ExtrapolationModel
from neurode.analysis.region import TrainingRegion
from neurode.arrays import F64, Ints
from neurode.data.schema import Schema
from neurode.data.targets import get_target_floors
from neurode.errors import InvalidInput
from neurode.state import Stored

DEFAULT_LEVEL = 0.9
_MAX_STORED_ERRORS = 1000
_COVERAGE_FOLDS = 5
_MAX_CANDIDATE_VALUES = 128
"""The targets times the inputs that each one's scale is tested against, which bounds the cost."""
_MAX_ERROR = 1e200


class HeldOutRows(NamedTuple):
    """In their original order. Targets and predictions are values, never differences."""

    inputs: F64
    """[rows, inputs], or [rows, 0] if there is one prediction for a whole sequence."""
    targets: F64
    predictions: F64

    @property
    def residuals(self) -> F64:
        with np.errstate(over="ignore"):
            return (self.targets - self.predictions).clip(-_MAX_ERROR, _MAX_ERROR)

    def take(self, indices: Ints) -> HeldOutRows:
        return HeldOutRows(*(array[indices] for array in self))


@dataclass(frozen=True)
class ConformalCalibration(Stored):
    absolute_errors: Annotated[F64, "sizes"]
    """[rows, targets]: the absolute held-out errors, ascending; evenly spaced ranks if many."""
    distributions: Annotated[list[ErrorDistribution], "distributions"]
    """One for each target. Model format 1 has none, and so the same width at every row."""
    extrapolation: Annotated[ExtrapolationModel | None, "extrapolation"]

    @classmethod
    def fit(
        cls,
        schema: Schema,
        rows: HeldOutRows,
        importance: F64,
        extrapolation: ExtrapolationModel | None = None,
    ) -> ConformalCalibration:
        """Each target needs a value in some row. `importance` [inputs] ranks the inputs."""
        residuals, input_count = rows.residuals, rows.inputs.shape[1]
        counts = (~np.isnan(residuals)).sum(axis=0)
        count = min(counts.min(), _MAX_STORED_ERRORS)
        ranks = np.arange(1, count + 1)[:, None] * (counts + 1) // (count + 1) - 1
        absolute_errors = np.take_along_axis(np.sort(np.abs(residuals), axis=0), ranks, axis=0)
        ranking = np.argsort(-importance[:input_count], kind="stable")
        candidates = ranking[: min(max(_MAX_CANDIDATE_VALUES // len(counts), 1), 32)].tolist()
        is_category = np.array([each.type == "category" for each in schema.inputs], bool)
        is_at_floor, distributions = rows.targets <= get_target_floors(schema), []
        for i, is_present in enumerate(~np.isnan(residuals.T)):
            present = slice(None) if is_present.all() else is_present
            columns = rows.predictions[present, i], residuals[present, i], is_at_floor[present, i]
            inputs = rows.inputs[present]
            distributions.append(ErrorDistribution.fit(inputs, candidates, is_category, *columns))
        return cls(absolute_errors, distributions, extrapolation)

    def compute_bounds(
        self,
        region: TrainingRegion,
        inputs: F64,
        predictions: F64,
        level: float,
        *,
        one_sided: bool = False,
    ) -> tuple[F64, F64]:
        """As `Summary.compute_bounds`, for arrays as in `HeldOutRows`."""
        two_sided_level = max(2 * level - 1, 0) if one_sided else level
        self._check_level(level)
        below, above = np.empty((2, *predictions.shape))
        for i, distribution in enumerate(self.distributions):
            margins = distribution.compute_margins(
                inputs, predictions[:, i], level, one_sided=one_sided
            )
            below[:, i], above[:, i] = margins
        if not self.distributions:
            rank = min(
                _compute_conformal_rank(len(self.absolute_errors), two_sided_level),
                len(self.absolute_errors),
            )
            below[:] = above[:] = self.absolute_errors[rank - 1]
        if self.extrapolation is not None:
            z_score = NormalDist().inv_cdf((1 + two_sided_level) / 2)
            added = z_score * self.extrapolation.compute_deviations(region, inputs)
            below, above = np.hypot(below, added), np.hypot(above, added)
        return np.maximum(
            predictions - below, get_target_floors(region.schema)
        ), predictions + above

    def _check_level(self, level: float) -> None:
        if not 0 < level < 1:
            message = f"'interval' must be between 0 and 1, such as 0.9, got {level:g}."
            raise InvalidInput("invalid_interval", message)
        count = len(self.absolute_errors)
        if _compute_conformal_rank(count, level) > count:
            raise InvalidInput(
                "interval_unavailable",
                f"This version's {count:,} held-out errors support an 'interval' of at most "
                f"{1000 * count // (count + 1) / 1000}, got {level}. Lower it, or add more rows.",
            )

    def validate_state(self, schema: Schema) -> None:
        target_count = len(schema.targets)
        input_count = 0 if schema.predicts_per == "sequence" else len(schema.inputs)
        check_array("intervals", self.absolute_errors, np.float64, None, target_count)
        check_condition(len(self.distributions) in (0, target_count), "intervals")
        for distribution in self.distributions:
            distribution.validate_state(input_count)
        if self.extrapolation is not None:
            check_condition(schema.sequence is None, "intervals")
            self.extrapolation.validate_state(input_count, target_count)


def _compute_conformal_rank(count: int, level: float) -> int:
    return max(ceil((count + 1) * level - 1e-9), 1)


def estimate_coverage(
    region: TrainingRegion, rows: HeldOutRows, importance: F64
) -> dict[str, Any] | None:
    """Cross-validate the coverage and the mean half-width at `DEFAULT_LEVEL`. None if there are
    too few `rows`."""
    schema, is_present = region.schema, ~np.isnan(rows.targets)
    folds = np.arange(len(is_present)) * _COVERAGE_FOLDS // len(is_present)
    min_count = min(is_present[folds != i].sum(axis=0).min() for i in range(_COVERAGE_FOLDS))
    if _compute_conformal_rank(min_count, DEFAULT_LEVEL) > min_count:
        return None
    covered, half_widths = np.zeros((2, len(schema.targets)))
    for fold in range(_COVERAGE_FOLDS):
        fitted, scored = (rows.take(np.flatnonzero(m)) for m in (folds != fold, folds == fold))
        calibration = ConformalCalibration.fit(schema, fitted, importance)
        lower, upper = calibration.compute_bounds(
            region, scored.inputs, scored.predictions, DEFAULT_LEVEL
        )
        covered += ((lower <= scored.targets) & (scored.targets <= upper)).sum(axis=0)
        half_widths += ((upper / 2 - lower / 2) / len(folds)).sum(axis=0)
    coverage = covered / is_present.sum(axis=0)
    return {
        "level": DEFAULT_LEVEL,
        "rows": len(folds),
        "coverage": dict(zip(schema.targets, coverage.tolist(), strict=True)),
        "half_width": dict(zip(schema.targets, half_widths.tolist(), strict=True)),
    }
