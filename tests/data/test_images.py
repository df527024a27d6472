import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from neurode.data.images import (
    decode_grayscale,
    detect_drawings,
    downsample_images,
    encode_png,
    validate_image,
)
from neurode.errors import InvalidInput, TooLarge

SEVEN = np.zeros((28, 20), np.uint8)
SEVEN[5:8, 4:16] = SEVEN[5:23, 13:16] = 255


def encode_image(image, image_format="PNG", **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def build_transparent_image(intensity):
    return Image.fromarray(np.dstack([np.full_like(SEVEN, intensity)] * 3 + [SEVEN]))


def encode_rotated_image():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encode_image(Image.fromarray(np.rot90(SEVEN)), "JPEG", exif=exif, quality=98)


SEVENS = {
    "dark on light": encode_image(Image.fromarray(255 - SEVEN)),
    "one bit": encode_image(Image.fromarray(SEVEN).convert("1")),
    "palette": encode_image(Image.fromarray(SEVEN).convert("P")),
    "sixteen bits": encode_image(Image.fromarray(SEVEN.astype(np.uint16) * 257)),
    "colour": encode_image(Image.fromarray(SEVEN).convert("RGB"), "JPEG", quality=98),
    "cmyk": encode_image(Image.fromarray(SEVEN).convert("CMYK"), "JPEG", quality=98),
    "black on transparent": encode_image(build_transparent_image(0)),
    "white on transparent": encode_image(build_transparent_image(255)),
    "rotated by exif": encode_rotated_image(),
    "three times the size": encode_image(Image.fromarray(SEVEN.repeat(3, 0).repeat(3, 1))),
}


@pytest.mark.parametrize("variant", SEVENS)
def test_all_encodings_of_drawing_downsample_equally(variant):
    grids = downsample_images(
        [encode_image(Image.fromarray(SEVEN)), SEVENS[variant]], 8, 10, drawings=True
    )
    np.testing.assert_allclose(grids[1], grids[0], atol=0.02)


def test_downsampling_gives_area_means_in_row_major_order():
    image = encode_png(np.array([[0, 0.2, 0.4], [0, 0, 0]], np.float32))
    np.testing.assert_allclose(
        downsample_images([image], 2, 2, False), [[0.2 / 3, 1 / 3, 0, 0]], atol=1e-6
    )


def test_noisy_drawing_is_polarity_invariant():
    noisy = np.clip(SEVEN / 255 + np.random.default_rng(0).normal(0, 0.2, SEVEN.shape), 0, 1)
    light, dark = downsample_images(
        [encode_png(noisy), encode_png(1 - noisy)], 8, 10, drawings=True
    )
    np.testing.assert_allclose(light, dark, atol=0.01)


def test_dim_noisy_background_is_removed():
    dim = 0.45 * (1 - SEVEN / 255) + np.random.default_rng(0).normal(0, 0.03, SEVEN.shape)
    clean, cleaned = downsample_images(
        [encode_png(SEVEN / 255), encode_png(dim)], 8, 10, drawings=True
    )
    np.testing.assert_allclose(cleaned, clean, atol=0.06)


def test_photographs_keep_their_brightness():
    scene = np.linspace(0.3, 0, 30)[:, None] + np.random.default_rng(0).uniform(0, 0.2, (30, 32))
    frames = [encode_png(scene + light) for light in np.linspace(0, 0.5, 11)]
    assert not detect_drawings(frames)
    assert (np.diff(downsample_images(frames, 32, 30, drawings=False), axis=0) > 0).all()


def test_polarity_is_normalized_only_for_drawings():
    assert detect_drawings(list(SEVENS.values()))
    unchanged = downsample_images([SEVENS["dark on light"]], 20, 28, drawings=False)
    np.testing.assert_allclose(unchanged[0], 1 - SEVEN.ravel() / 255, atol=1e-6)


def test_uniform_white_differs_from_uniform_black():
    uniform = [encode_png(np.full((9, 9), intensity)) for intensity in (0, 1)]
    assert not detect_drawings(uniform)
    np.testing.assert_allclose(
        downsample_images(uniform, 1, 1, drawings=False), [[0], [1]], atol=1e-6
    )


@pytest.mark.parametrize("data", [b"", b"words", encode_image(Image.fromarray(SEVEN), "GIF")])
def test_other_formats_are_rejected(data):
    with pytest.raises(InvalidInput, match="PNG or JPEG"):
        validate_image(data)


def test_pixel_limit_is_checked_from_header():
    jpeg = SEVENS["colour"]
    size = jpeg.index(b"\xff\xc0") + 5
    with pytest.raises(TooLarge, match="60,000 by 60,000"):
        validate_image(jpeg[:size] + (60_000).to_bytes(2) * 2 + jpeg[size + 4 :])


@pytest.mark.parametrize("variant", ["palette", "colour"])
def test_truncated_file_is_rejected(variant):
    with pytest.raises(InvalidInput, match="damaged"):
        decode_grayscale(SEVENS[variant][:-40])


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.sampled_from(["palette", "colour", "sixteen bits"]), st.integers(0), st.integers(0, 255))
def test_corrupt_file_is_decoded_or_rejected(variant, index, byte):
    data = bytearray(SEVENS[variant])
    data[index % len(data)] = byte
    try:
        gray = decode_grayscale(bytes(data))
    except InvalidInput, TooLarge:
        return
    assert 0 <= gray.min() <= gray.max() <= 1
