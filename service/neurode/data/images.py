"""Decoding PNG and JPEG files to grayscale, and downsampling them for a dense network."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from neurode.arrays import F32
from neurode.errors import InvalidInput
from neurode.limits import check_limit

if TYPE_CHECKING:
    from PIL.Image import Image

_PNG_SIGNATURE, _JPEG_SIGNATURE = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff"
_THUMBNAIL_SIZE = 14  # small enough to average out noise, large enough to keep a stroke


def validate_image(data: bytes) -> None:
    """Reject `data` unless it is a PNG or JPEG file within the pixel limit. Reads the header."""
    with _open_image(data):
        pass


def decode_grayscale(data: bytes) -> F32:
    """Return [height, width], from 0 (black) to 1 (white), with EXIF orientation applied."""
    from PIL import ImageOps

    with _open_image(data) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):
            return np.asarray(image, np.float32) / np.float32(65535)
        if not image.has_transparency_data:
            return np.asarray(image.convert("L"), np.float32) / np.float32(255)
        channels = np.asarray(image.convert("RGBA").convert("LA"), np.float32) / np.float32(255)
    gray, alpha = channels[..., 0], channels[..., 1]
    # Composite over black or white, whichever contrasts more with the opaque pixels.
    background = np.float32((gray * alpha).sum() <= 0.5 * alpha.sum())
    return np.asarray(gray * alpha + background * (1 - alpha))


def encode_png(gray: F32) -> bytes:
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(np.rint(np.clip(gray, 0, 1) * 255).astype(np.uint8)).save(file, "PNG")
    return file.getvalue()


def resize_image(gray: F32, width: int, height: int) -> F32:
    """Return [height, width]. Each pixel is the exact mean of the area that it covers."""
    if gray.shape[0] < gray.shape[1]:  # the longer side first, so that a thin strip never grows
        return resize_image(gray.T, height, width).T
    return _resample_rows(_resample_rows(gray, height).T, width).T


def downsample_images(images: list[bytes], width: int, height: int, drawings: bool) -> F32:
    """Return [images, width * height] in row-major order, with values from 0 to 1.

    `drawings` normalizes polarity to light on black. It is `detect_drawings` of the training set:
    deciding for each image would invert only some frames of a road with a plain verge.
    """
    grids = np.empty((len(images), width * height), np.float32)
    for row, data in enumerate(images):
        gray = _remove_background(decode_grayscale(data)) if drawings else decode_grayscale(data)
        grids[row] = resize_image(gray, width, height).ravel()
    return np.clip(grids, 0, 1, out=grids)


def detect_drawings(images: list[bytes]) -> bool:
    """Whether over 80% of a sample of `images` are strokes on a plain background."""
    sample = images[:: max(1, len(images) // 100)]
    return sum(_is_drawing(decode_grayscale(data)) for data in sample) > 0.8 * len(sample)


def _is_drawing(gray: F32) -> bool:
    """Whether the border is uniform, and the strokes are all lighter or all darker than it."""
    contrast, noise = _subtract_border(resize_image(gray, _THUMBNAIL_SIZE, _THUMBNAIL_SIZE))
    weaker, stronger = sorted([float(contrast.max()), -float(contrast.min())])
    return bool(stronger > max(0.1, 5 * noise, 2.5 * weaker))


def _remove_background(gray: F32) -> F32:
    """Return light strokes on black, without the background's intensity and noise."""
    from scipy import ndimage

    smoothed = ndimage.uniform_filter(gray, 1 + 2 * (min(gray.shape) // 28 or 1))
    contrast, noise = _subtract_border(smoothed)
    background = float(smoothed[0, 0] - contrast[0, 0])
    if -contrast.min() > contrast.max():
        gray, contrast, background = 1 - gray, -contrast, 1 - background
    is_stroke = contrast > min(3 * noise, 0.4 * float(contrast.max()))
    strokes: F32 = np.maximum(gray - background, 0) * is_stroke
    return strokes / np.float32(max(1 - background, 0.1))


def _subtract_border(gray: F32) -> tuple[F32, float]:
    """Return `gray` minus the border's median, and the border's 80th percentile deviation."""
    border = np.concatenate([gray[0], gray[-1], gray[:, 0], gray[:, -1]])
    background = np.sort(border)[len(border) // 2]
    return gray - background, float(np.sort(np.abs(border - background))[len(border) * 4 // 5])


def _resample_rows(gray: F32, count: int) -> F32:
    edges = np.arange(count + 1) * (len(gray) / count)
    rows = np.minimum(edges.astype(np.int64), len(gray) - 1)
    overshoot = (rows + 1 - edges)[:, None] * gray[rows]
    cumulative = np.cumsum(gray, axis=0, dtype=np.float64)[rows] - overshoot
    return np.asarray(np.diff(cumulative, axis=0) * (count / len(gray)), np.float32)


@contextmanager
def _open_image(data: bytes) -> Iterator[Image]:
    import PIL.Image
    from PIL.JpegImagePlugin import JpegImageFile
    from PIL.PngImagePlugin import PngImageFile

    PIL.Image.MAX_IMAGE_PIXELS = None  # NEURODE_MAX_IMAGE_PIXELS replaces Pillow's own limit
    if not data.startswith((_PNG_SIGNATURE, _JPEG_SIGNATURE)):
        raise InvalidInput("invalid_image", "The file is not a PNG or JPEG image. Convert it.")
    image_type = PngImageFile if data.startswith(_PNG_SIGNATURE) else JpegImageFile
    try:
        with image_type(io.BytesIO(data)) as image:
            width, height = image.size
            check_limit("image_pixels", width * height, f"An image of {width:,} by {height:,}")
            yield image
    except (OSError, SyntaxError, ValueError, EOFError, struct.error) as error:
        raise InvalidInput(
            "invalid_image",
            f"An image of {len(data):,} bytes is damaged or truncated. Save and send it again.",
        ) from error
