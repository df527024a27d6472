"""Layout analysis: segmentation of a page into text lines, and the gaps within each line.

(x, y) are pixel coordinates, and (u, v) are the deskewed ones.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from neurode.algorithms.handwriting import binarization
from neurode.algorithms.handwriting.binarization import BinaryImage, deskew_points, estimate_skew
from neurode.arrays import F64, Bools, Ints

_MAX_SHEAR = 0.27  # 15 degrees
_MIN_TEXT_HEIGHT = 4.0  # pixels


@dataclass(frozen=True)
class Line:
    points: Ints
    """[pixels, 2]: the x and y of the foreground pixels, from left to right."""
    gaps: F64
    """[pixels]: the horizontal gap before each pixel, in text heights."""


@dataclass(frozen=True)
class Page:
    image: BinaryImage
    skew: float
    lines: list[Line]
    """From top to bottom."""


class _Components:
    """For each foreground pixel, the geometry of its connected component."""

    def __init__(self, labels: Ints, u: F64, v: F64) -> None:
        def reduce_min(values: F64) -> F64:
            minima = np.full(labels.max() + 1, np.inf)
            np.minimum.at(minima, labels, values)
            return minima[labels]

        self.area = np.bincount(labels)[labels].astype(float)
        self.centroid = np.bincount(labels, v)[labels] / self.area
        self.top, self.bottom = reduce_min(v), -reduce_min(-v)
        self.width, self.height = 1 - reduce_min(-u) - reduce_min(u), self.bottom - self.top + 1

    def estimate_text_height(self, pixels: Ints | slice = slice(None)) -> float:
        """Return a median component height, weighted to resist both speckle and one large blob."""
        heights, weights = self.height[pixels], self.area[pixels] ** -0.4
        median = np.quantile(heights, 0.5, weights=weights, method="inverted_cdf")
        return max(_MIN_TEXT_HEIGHT, float(median))


def analyze_layout(data: bytes) -> Page:
    """Binarise the image file `data`, and find its skew and its text lines."""
    image = binarization.binarize_image(data)
    x, y, labels = _label_components(image.mask)
    if not len(x):
        return Page(image, 0.0, [])
    skew = estimate_skew(x, y, _MAX_SHEAR)
    u, v = deskew_points(x, y, skew)
    text_height = _Components(labels, u, v).estimate_text_height()
    if np.ptp(u) < 4 * text_height:  # Too few characters to estimate the skew.
        skew = 0.0
    elif (is_ruling := _detect_ruling(x, y, skew, max(6 * text_height, np.ptp(u) / 4))).any():
        mask = np.zeros_like(image.mask)
        mask[y, x] = ~is_ruling
        x, y, labels = _label_components(mask)
    return Page(image, skew, _find_lines(x, y, labels, skew, image.mask.shape[1]) if len(x) else [])


def _label_components(mask: Bools) -> tuple[Ints, Ints, Ints]:
    """Return the x, y and component label of each foreground pixel, except speckle."""
    y, x = np.nonzero(mask)
    labels = scipy.ndimage.label(mask, np.ones((3, 3)))[0][y, x].astype(np.int64)
    kept = np.bincount(labels)[labels] > 2
    return x[kept], y[kept], labels[kept]


def _detect_ruling(x: Ints, y: Ints, skew: float, min_length: float) -> Bools:
    """Mask ruled lines, which would connect words: runs of `min_length`, less stroke crossings."""
    row = np.rint(y - np.tan(skew) * x).astype(np.int64)
    row -= row.min() - 1
    deskewed = np.zeros((row.max() + 2, x.max() + 1), bool)
    deskewed[row, x] = True
    dilated = scipy.ndimage.maximum_filter1d(deskewed, 3, axis=0)
    runs = deskewed & scipy.ndimage.grey_opening(dilated, (1, int(min_length) | 1), mode="constant")
    if runs.any():
        thickness = int(runs.sum() // (runs[1:] & ~runs[:-1]).sum())
        runs &= ~scipy.ndimage.grey_opening(deskewed, ((thickness + 3) | 1, 1), mode="constant")
    return np.asarray(runs[row, x])


def _find_lines(x: Ints, y: Ints, labels: Ints, skew: float, page_width: int) -> list[Line]:
    u, v = deskew_points(x, y, skew)
    components = _Components(labels, u, v)
    width, height = components.width, components.height
    text_height = components.estimate_text_height()
    is_ruling = (width > 1.5 * text_height) & (height < 0.2 * text_height + 0.06 * width)
    is_ruling &= components.area < 0.25 * text_height * width  # A long cursive word is flat too.
    is_thin = width < 0.25 * text_height
    is_margin = is_thin & (height > 2.2 * text_height)
    is_text = ~(is_ruling | is_margin | (height > 8 * text_height))
    is_letter = is_text & (height >= 0.4 * text_height)
    if page_width > 4 * text_height:  # A thin component at the border may be a frame or page edge.
        is_letter &= ~(is_thin & (np.minimum(x, page_width - 1 - x) < 0.25 * text_height))
    if not is_letter.any():
        return []
    centers = _find_line_centers(v[is_letter], text_height)

    # Assign whole components to lines, unless one spans two lines.
    span = np.searchsorted(centers, components.bottom) - np.searchsorted(centers, components.top)
    position = np.where(span > 1, v, components.centroid)
    line_indices = np.searchsorted((centers[1:] + centers[:-1]) / 2, position)
    is_text &= is_letter | (np.abs(position - centers[line_indices]) < 1.5 * text_height)
    kept = np.flatnonzero(is_text)
    kept = kept[np.lexsort((u[kept], line_indices[kept]))]
    points, lines = np.column_stack([x, y]), []
    for pixels in np.split(kept, np.flatnonzero(np.diff(line_indices[kept])) + 1):
        # Drop the speckle that is far from every letter in the line.
        clusters = np.cumsum(np.diff(u[pixels], prepend=-np.inf) > 0.8 * text_height)
        pixels = pixels[(np.bincount(clusters, is_letter[pixels]) > 0)[clusters]]
        if len(pixels):
            gaps = np.diff(u[pixels], prepend=u[pixels[0]]) - 1
            lines.append(Line(points[pixels], gaps / components.estimate_text_height(pixels)))
    # Drop a first or last line with very few pixels: a cropped part of an adjacent line.
    sizes = [len(line.points) for line in lines]
    min_size = 0.12 * min(sizes[1:-1], default=max(sizes, default=0))
    return [line for line in lines if len(line.points) >= min_size]


def _find_line_centers(v: F64, text_height: float) -> F64:
    """Return the prominent peaks of the projection profile of `v`."""
    origin = v.min() - 1
    counts = np.bincount((v - origin).astype(np.int64), minlength=int(np.ptp(v)) + 4).astype(float)
    profile = scipy.ndimage.gaussian_filter1d(counts, 0.3 * text_height, mode="constant")
    is_rising = np.diff(profile, prepend=0, append=0) > 0
    first, *others = np.flatnonzero(is_rising[:-1] & ~is_rising[1:])
    peaks = [first]
    for peak in others:
        last = peaks[-1]
        valley = profile[last:peak].min()
        if peak - last > 1.2 * text_height and valley < 0.6 * min(profile[last], profile[peak]):
            peaks.append(peak)
        elif profile[peak] > profile[last]:
            peaks[-1] = peak
    return np.asarray(origin + np.array(peaks))
