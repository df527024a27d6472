"""Probability calibration for units whose logits have an arbitrary scale."""

import numpy as np

from neurode.arrays import F64, Ints

_NEWTON_STEPS = 20
_MIN_GAIN = 0.02
"""Uninformative logits still decide the label, by a margin that survives rounding to float32."""


def fit_gain(logits: F64, labels: Ints) -> float | None:
    """Temperature scaling: return the maximum-likelihood gain of softmax(gain * logits), or None
    if each row's `logits` [rows, classes] are all equal.

    As in Platt scaling, the labels are smoothed, so that separable classes get a finite gain.
    """
    margins = np.ascontiguousarray(logits.T)
    margins -= margins.max(axis=0)
    scale = -float(margins.mean())
    if scale < 1e-100:
        return None
    margins /= scale
    row_count = len(labels)
    smoothing = 2 / (row_count + 4)
    target = (1 - smoothing) * margins[labels, np.arange(row_count)].mean() - smoothing
    gain = 2.0
    for _ in range(_NEWTON_STEPS):
        weighted = np.exp(gain * margins)
        weighted *= margins / weighted.sum(axis=0)
        expected = weighted.sum(axis=0)
        curvature = np.vdot(weighted, margins) / row_count - np.vdot(expected, expected) / row_count
        step = float((target - expected.mean()) / max(curvature, 1e-12))
        gain += min(max(step, -gain / 2), 2 * gain)
        if abs(step) < 0.01 * gain:
            break
    return max(gain, _MIN_GAIN) / scale
