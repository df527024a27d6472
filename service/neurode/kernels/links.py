"""Inverse link functions, which map a regression unit's logit to the mean of its target.

`link` is [3, units], or [3, 0] for the identity. Its rows are FLOOR, CURVATURE and KNEE. With a
curvature c above 0, a logit z becomes (exp(c z) - 1) / c up to the knee, and follows the tangent
beyond it. With c = 0 it stays z. The result is at least the floor.
"""

import math

import numpy as np

from neurode.arrays import F32, F64
from neurode.kernels.compile import inline, kernel
from neurode.kernels.gemm import Pointer

FLOOR, CURVATURE, KNEE = range(3)
NO_LINK = np.empty((3, 0), np.float32)


@inline
def _invert_log_link(logit: float, curvature: float, knee: float) -> tuple[float, float]:
    """Return the mean, and its derivative by the logit."""
    if curvature == 0:
        return logit, 1.0
    bounded = knee if logit > knee else logit
    slope = math.exp(curvature * bounded)
    return (slope - 1) / curvature + slope * (logit - bounded), slope


@inline
def apply_link(link: F32, outputs: Pointer, unit: int) -> float:
    """Replace the logit `outputs[unit]` by its mean. Return the derivative above the floor."""
    mean, slope = _invert_log_link(float(outputs[unit]), link[CURVATURE, unit], link[KNEE, unit])
    outputs[unit] = link[FLOOR, unit] if mean < link[FLOOR, unit] else mean
    return slope


@kernel
def decode_values(logits: F32 | F64, link: F32, center: F64, scale: F64) -> F64:
    """[rows, units] to the targets' units. The floor is not applied, as it would not be exact."""
    values = np.empty(logits.shape)
    for row in range(len(logits)):
        for j in range(logits.shape[1]):
            mean = float(np.float64(logits[row, j]))
            if link.size:
                mean = _invert_log_link(mean, link[CURVATURE, j], link[KNEE, j])[0]
            values[row, j] = center[j] + scale[j] * mean
    return values
