"""Skew, slant and size normalisation of word images, and their augmentation for training."""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import NDArray

from neurode.algorithms.handwriting.binarization import deskew_points, estimate_shear, estimate_skew
from neurode.algorithms.handwriting.layout import Page
from neurode.arrays import F32, F64, Ints
from neurode.kernels.mesh_warp import warp_image

HEIGHT = 32
FRAME_WIDTH = 4
"""A network input is HEIGHT pixels high, and a whole number of frames of this width."""

WordImage = NDArray[np.uint8]
"""[columns, rows] of ink intensity, oversampled so that augmentation does not blur it."""

_OVERSAMPLING = 1.5
# In pixels of the network input.
_MARGIN = 4
_TARGET_VERTICAL_STD = 5.6
_TARGET_STROKE_PITCH = 7.0
_MAX_WIDTH = 4_000
_SLANTS = np.linspace(-0.9, 0.9, 19)


@dataclass(frozen=True)
class WordTransform:
    """Each matrix maps the points (x, y) of `crop` through one more normalisation stage."""

    crop: F32
    points: F64
    deskew: F64
    deslant: F64
    rescale: F64

    def render_word(self) -> WordImage:
        x, y = self.rescale @ self.points.T
        center = (np.mean(y) + np.median(y)) / 2
        origin = np.array([x.min() - _MARGIN, center - HEIGHT / 2]) * _OVERSAMPLING
        size = np.array([np.ptp(x) + 2 * _MARGIN, HEIGHT]) * _OVERSAMPLING
        ink = self._resample_crop(self.rescale * _OVERSAMPLING, origin, size)
        saturation = max(float(np.quantile(ink[ink >= 0.2 * ink.max()], 0.85)), 1e-6)
        return np.ascontiguousarray(np.minimum(ink / saturation, 1) * 255, np.uint8)

    def render_stages(self) -> dict[str, F32]:
        """Return an image [height, width] of the word after each stage, dark on light."""
        images = {}
        for name, matrix in [("slope", self.deskew), ("slant", self.deslant)]:
            points = self.points @ matrix.T
            size = np.ptp(points, axis=0) + 2 * _MARGIN
            ink = self._resample_crop(matrix, points.min(0) - _MARGIN, size)
            images[name] = 1 - ink.T / max(float(ink.max()), 1e-6)
        return {**images, "size": 1 - resample_word(self.render_word()).T}

    def _resample_crop(self, matrix: F64, origin: F64, size: F64) -> F32:
        inverse = np.linalg.inv(matrix)
        sigma = 0.45 * np.sqrt(np.maximum(np.diag(inverse) ** 2 - 1, 0))  # Anti-aliasing.
        source = scipy.ndimage.gaussian_filter(self.crop.T, sigma, mode="constant")
        shape = tuple(np.ceil(size).astype(int))
        ink: F32 = scipy.ndimage.affine_transform(source, inverse, inverse @ origin, shape, order=1)
        return ink


def estimate_transform(page: Page, points: Ints) -> WordTransform:
    """`points` [pixels, 2] are the x and y of the word's foreground pixels on `page`."""
    origin = np.maximum(points.min(axis=0) - 3, 0)
    right, bottom = points.max(axis=0) + 4
    contrast = page.image.contrast[origin[1] : bottom, origin[0] : right]
    x, y = (points - origin).T
    mask = np.zeros(contrast.shape, bool)
    mask[y, x] = True
    crop = contrast * scipy.ndimage.maximum_filter(mask, 5)  # Dilation keeps faint stroke edges.

    u, v = deskew_points(x, y, page.skew)
    is_long = np.ptp(u) > 12 * v.std()
    skew = page.skew + (estimate_skew(u, v, 0.09) if is_long else 0.0)
    u, v = deskew_points(x, y, skew)
    vertical_std = max(float(v.std()), 1.0)
    slant = estimate_shear(v, u, _SLANTS, max(1.0, vertical_std / 8))
    deskew = np.array([[np.cos(skew), np.sin(skew)], [-np.sin(skew), np.cos(skew)]])
    deslant = np.array([[1, -slant], [0, 1]]) @ deskew

    # Scale the width by the stroke count, so that narrow and wide handwriting get equal frames.
    width = np.ptp(u - slant * v) + 1
    is_stroke_edge = ~mask[y, x - 1]
    in_core_zone = np.abs(v - np.median(v)) < 0.7 * vertical_std
    stroke_count = (is_stroke_edge & in_core_zone).sum() / (1.4 * vertical_std)
    y_scale = _TARGET_VERTICAL_STD / vertical_std
    x_scale = _TARGET_STROKE_PITCH * (stroke_count + 0.5) / width
    x_scale = min(np.clip(x_scale, 0.45 * y_scale, 1.6 * y_scale), _MAX_WIDTH / width)
    rescale = np.diag([x_scale, y_scale]) @ deslant
    return WordTransform(crop, np.column_stack([x, y]).astype(float), deskew, deslant, rescale)


def resample_word(word: WordImage, min_frames: int = 1) -> F32:
    """Return the network input for `word`: [columns, HEIGHT], in 0..1."""
    return warp_image(word, _build_mesh(word, 2, 2), _compute_width(word, 1.0, min_frames), HEIGHT)


def augment_word(word: WordImage, min_frames: int, amount: float, rng: np.random.Generator) -> F32:
    """Like `resample_word`, with random affine, elastic and intensity distortion, and cutout."""
    stretch, zoom, shear, tilt, shift, gamma, gain = amount * rng.uniform(-1, 1, 7)
    width = _compute_width(word, np.exp(0.22 * stretch), min_frames)
    mesh = _build_mesh(word, 2 + width // 12, 4)
    x, y = mesh[..., 0] - len(word) / 2, mesh[..., 1] - word.shape[1] / 2
    mesh[..., 0] += 0.35 * shear * y
    mesh[..., 1] += 0.2 * zoom * y + 6 * tilt * x / len(word) + 2.5 * shift
    mesh += amount * 1.3 * rng.standard_normal(mesh.shape)
    # Also translate and scale each mesh column, which is about one character wide.
    dx, dy, scale = amount * rng.standard_normal((3, len(mesh), 1))
    mesh[1:-1, :, 0] += 1.5 * dx[1:-1]
    mesh[..., 1] += dy + 0.07 * scale * y
    image = warp_image(word, mesh, width, HEIGHT)
    image **= np.float32(np.exp(0.6 * gamma))
    image *= np.float32(1 + 0.2 * gain)
    for _ in range(rng.poisson(amount * width / 60)):
        left, top = rng.integers(width), rng.integers(HEIGHT - 4)
        image[left : left + 5, top : top + 9] = 0
    return image


def _compute_width(word: WordImage, stretch: float, min_frames: int) -> int:
    return FRAME_WIDTH * max(round(len(word) * stretch / _OVERSAMPLING / FRAME_WIDTH), min_frames)


def _build_mesh(word: WordImage, column_count: int, row_count: int) -> F64:
    mesh = np.empty((column_count, row_count, 2))
    mesh[..., 0] = np.arange(column_count)[:, None] * (len(word) / (column_count - 1))
    mesh[..., 1] = np.arange(row_count) * (word.shape[1] / (row_count - 1))
    return mesh
