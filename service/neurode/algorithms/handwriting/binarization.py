"""Adaptive binarisation, and skew and slant estimation by projection profiles."""

from dataclasses import dataclass

import numpy as np
import scipy

from neurode.arrays import F32, F64, Bools, Ints
from neurode.data.images import decode_grayscale, resize_image

_MAX_PIXELS = 4_000_000
_MAX_SIDE = 8_000
_MAX_PROFILE_POINTS = 4_000


@dataclass(frozen=True)
class BinaryImage:
    contrast: F32
    """[height, width]: each pixel's difference from the local background."""
    mask: Bools
    """[height, width]: True for foreground (ink)."""
    original_size: tuple[int, int]
    """The file's width and height, before a large image is downscaled."""


def binarize_image(data: bytes) -> BinaryImage:
    """Thresholds are local, to tolerate shadows and faint strokes next to dark ones."""
    grey = decode_grayscale(data)
    height, width = grey.shape
    factor = max((grey.size / _MAX_PIXELS) ** 0.5, max(grey.shape) / _MAX_SIDE)
    if factor > 1:
        grey = resize_image(grey, int(np.ceil(width / factor)), int(np.ceil(height / factor)))
    window = int(np.clip(min(grey.shape) // 2, 15, 75))  # Wider than any stroke.

    # Ink pixels are the minority, so the skewness of the high-pass image gives their polarity.
    high_pass = grey - scipy.ndimage.uniform_filter(grey, window)
    if (high_pass * high_pass * high_pass).sum() > 0:
        grey = 1 - grey
    contrast = scipy.ndimage.grey_closing(grey, window) - grey
    sample = contrast.ravel()[:: 1 + contrast.size // 50_000]
    lower, background = np.quantile(sample, [0.16, 0.5])
    contrast = np.maximum(contrast - np.float32(background), 0)
    noise_floor = max(0.04, 4 * (background - lower), 0.1 * contrast.max())
    threshold = np.maximum(noise_floor, 0.35 * scipy.ndimage.maximum_filter(contrast, window // 3))
    return BinaryImage(contrast, contrast > threshold, (width, height))


def estimate_shear(x: F64 | Ints, y: F64 | Ints, shears: F64, bin_width: float) -> float:
    """Return the shear s, in the range of `shears`, with the sharpest histogram of y - s * x."""
    step = 1 + len(x) // _MAX_PROFILE_POINTS
    # Without dither, the pixel grid would bias the estimate towards 0.
    dither = (np.arange(0, len(x), step) * 0.618034) % 1
    projected = (y[::step] + dither - shears[:, None] * x[::step]) / bin_width
    projected -= projected.min(axis=1, keepdims=True)
    bin_count = int(projected.max()) + 2
    bins = projected.astype(np.int64) + bin_count * np.arange(len(shears))[:, None]
    counts = np.bincount(bins.ravel(), minlength=bin_count * len(shears))
    profiles = (counts + np.roll(counts, 1)).reshape(len(shears), bin_count)
    energy = (profiles * profiles).sum(axis=1)
    # The centroid of the peak is more stable than the argmax.
    weights = np.maximum(energy - 0.5 * (energy.max() + np.median(energy)), 0) + 1e-9
    return float(weights @ shears / weights.sum())


def estimate_skew(x: F64 | Ints, y: F64 | Ints, max_shear: float) -> float:
    """Return the clockwise angle of the text lines, in radians."""
    shears = np.linspace(-max_shear, max_shear, 2 * round(max_shear / 0.015) + 1)
    width, height = np.ptp(x) + 1, np.ptp(y) + 1
    return float(np.arctan(estimate_shear(x, y, shears, max(1.0, min(width, height) / 300))))


def deskew_points(x: F64 | Ints, y: F64 | Ints, skew: float) -> tuple[F64, F64]:
    """Return the coordinates (u, v) parallel and perpendicular to lines at the angle `skew`."""
    return x * np.cos(skew) + y * np.sin(skew), y * np.cos(skew) - x * np.sin(skew)
