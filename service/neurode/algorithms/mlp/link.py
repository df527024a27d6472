"""The output link of a regression network, which keeps a target's mean from being negative."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from neurode.algorithms.validation import check_array, check_condition
from neurode.arrays import F32, F64, Floats
from neurode.data.targets import compute_residuals
from neurode.kernels.links import CURVATURE, FLOOR, KNEE, NO_LINK, decode_values
from neurode.state import Stored

_MAX_EXPONENT = 30


@dataclass(frozen=True, eq=False)
class OutputLink(Stored):
    """Maps logits [rows, units] to means, in the units of `OutputTransform.encode`.

    It never decreases, so it preserves monotonicity, and it has the value 0 and the slope 1 at the
    logit 0. A network is trained by passing `parameters` to its optimizer. Any other model of the
    logits minimizes `compute_losses`.
    """

    parameters: Annotated[F32, "parameters"]
    """As `kernels.links` describes."""

    @classmethod
    def create(cls, floors: F64, curvatures: F64, knee_means: F64) -> OutputLink:
        """Each argument is [units]. A log link is linear for means above `knee_means`."""
        if np.isinf(floors).all():
            return IDENTITY_LINK
        knees = np.log1p(curvatures * knee_means) / np.where(curvatures > 0, curvatures, 1)
        return cls(np.array([floors, curvatures, knees], np.float32))

    @property
    def log_units(self) -> list[int]:
        """The indices of the units that have a log link."""
        return [int(unit) for unit in np.flatnonzero(self.parameters[CURVATURE])]

    def compute_means[Logits: Floats](self, logits: Logits) -> Logits:
        if not self.parameters.size:
            return logits
        ones = np.ones(logits.shape[1])
        means = decode_values(np.ascontiguousarray(logits), self.parameters, 0 * ones, ones)
        return np.maximum(means, self.parameters[FLOOR]).astype(logits.dtype)  # type: ignore[no-any-return]

    def compute_losses(self, logits: F64, targets: Floats) -> F64:
        """The convex loss whose gradient by the logit is 2 * (mean - target), and so is minimized
        by unbiased means. It is the squared error for the identity, and for a log link the Poisson
        deviance plus a term that depends only on the target. A missing target's is 0."""
        if not self.parameters.size:
            return compute_residuals(logits, targets) ** 2
        floors, curvatures, knees = self.parameters.astype(np.float64)
        is_log, divisors = curvatures > 0, np.where(curvatures > 0, curvatures, 1)
        # The mean is linear in the logit on the far side of `bounded`, with these slopes.
        bounded = np.where(is_log, np.minimum(logits, knees), np.maximum(logits, floors))
        means, excess = self.compute_means(bounded), logits - bounded
        slopes = is_log * (1 + curvatures * means)
        integrals = np.where(is_log, (means - bounded) / divisors, bounded**2 / 2)
        integrals += means * excess + slopes * excess**2 / 2
        return np.where(
            np.isnan(targets),
            0,
            2 * (integrals - targets * logits) + np.square(targets, dtype=np.float64),
        )

    def clip_targets(self, targets: F64) -> F64:
        """No logit can reach a target below the floor, so its gradient would never vanish."""
        return np.maximum(targets, self.parameters[FLOOR]) if self.parameters.size else targets

    def rescale(self, factors: F32) -> OutputLink:
        """The link for logits and targets that are both multiplied by `factors` [units]."""
        if not self.parameters.size:
            return self
        return OutputLink(self.parameters * np.array([factors, 1 / factors, factors]))

    def validate_state(self, units: int) -> None:
        check_array("link", self.parameters, np.float32, 3, None, finite=False)
        check_condition(self.parameters.shape[1] in (0, units), "link")
        curvatures, knees = self.parameters[CURVATURE], self.parameters[KNEE]
        check_array("link", self.parameters[CURVATURE:], np.float32, 2, None)
        is_valid = (curvatures >= 0) & (np.abs(curvatures * knees.astype(float)) <= _MAX_EXPONENT)
        check_condition(bool((is_valid & (self.parameters[FLOOR] < np.inf)).all()), "link")


IDENTITY_LINK = OutputLink(NO_LINK)
