"""Convolution, pooling and batch normalisation on images stored as [columns, rows, channels].

Columns are the first axis, so that images of different widths concatenate into one.
"""

from collections.abc import Iterator

import numpy as np

from neurode.arrays import F32
from neurode.kernels.compile import kernel

_BLOCK_FLOATS = 80_000  # the patches of one block fit in the L2 cache


def convolve(image: F32, filters: F32, stride: int) -> F32:
    """`filters` is [size, size, channels, filters]. The image is zero-padded."""
    filter_count = filters.shape[3]
    result = np.empty((len(image) // stride, image.shape[1] // stride, filter_count), np.float32)
    flat, matrix = result.reshape(-1, filter_count), filters.reshape(-1, filter_count)
    for pixels, patches in _extract_patches(image, len(filters), stride):
        np.matmul(patches, matrix, out=flat[pixels])
    return result


def add_filter_gradient(image: F32, output_gradient: F32, stride: int, gradient: F32) -> None:
    """Add the gradient of the filters of `convolve` to `gradient`."""
    filter_count = output_gradient.shape[2]
    flat, matrix = output_gradient.reshape(-1, filter_count), gradient.reshape(-1, filter_count)
    for pixels, patches in _extract_patches(image, len(gradient), stride):
        matrix += patches.T @ flat[pixels]


def compute_image_gradient(output_gradient: F32, filters: F32) -> F32:
    """The gradient of the image of `convolve`, for a stride of 1."""
    return convolve(output_gradient, filters[::-1, ::-1].transpose(0, 1, 3, 2), 1)


def _extract_patches(image: F32, size: int, stride: int) -> Iterator[tuple[slice, F32]]:
    """im2col in blocks: yield a slice of output pixels, and [pixels, size * size * channels]."""
    width, height, channel_count = image.shape
    padding = (size - stride) // 2
    padded = np.zeros((width + 2 * padding, height + 2 * padding, channel_count), np.float32)
    padded[padding : padding + width, padding : padding + height] = image
    column_stride, row_stride, item_size = padded.strides
    width, height = width // stride, height // stride
    shape = width, height, size, size * channel_count
    strides = column_stride * stride, row_stride * stride, column_stride, item_size
    windows = np.ndarray(shape, np.float32, padded, 0, strides)
    block_size = max(1, _BLOCK_FLOATS // windows[0].size)
    for start in range(0, width, block_size):
        patches = np.ascontiguousarray(windows[start : start + block_size])
        pixels = slice(start * height, (start + block_size) * height)
        yield pixels, patches.reshape(-1, size**2 * channel_count)


@kernel
def max_pool(pairs: F32) -> F32:
    """Max pooling from [n, 2, m] to [n, m]."""
    result = np.empty((len(pairs), pairs.shape[2]), np.float32)
    for i in range(len(pairs)):
        for j in range(pairs.shape[2]):
            result[i, j] = max(pairs[i, 0, j], pairs[i, 1, j])
    return result


@kernel
def backpropagate_max_pool(pairs: F32, output_gradient: F32) -> None:
    """Overwrite `pairs` with their gradient, which goes to the maximum of each pair."""
    for i in range(len(pairs)):
        for j in range(pairs.shape[2]):
            first = output_gradient[i, j] * np.float32(pairs[i, 0, j] >= pairs[i, 1, j])
            pairs[i, 0, j] = first
            pairs[i, 1, j] = output_gradient[i, j] - first


@kernel
def apply_affine_relu(values: F32, scale: F32, shift: F32) -> F32:
    """`values` is [n, m]; `scale` and `shift` are [m]."""
    result = np.empty(values.shape, np.float32)
    for i in range(len(values)):
        for j in range(values.shape[1]):
            result[i, j] = max(values[i, j] * scale[j] + shift[j], np.float32(0))
    return result


@kernel
def sum_columns(first: F32, second: F32) -> F32:
    """[2, m]: the column sums of `first` and of `first * second`."""
    sums = np.zeros((2, first.shape[1]), np.float32)
    for i in range(len(first)):
        for j in range(first.shape[1]):
            sums[0, j] += first[i, j]
            sums[1, j] += first[i, j] * second[i, j]
    return sums


@kernel
def backpropagate_batch_norm(gradient: F32, values: F32, factors: F32) -> None:
    """In place, by column: gradient = factors[0] * gradient + factors[1] * values + factors[2]."""
    for i in range(len(gradient)):
        for j in range(gradient.shape[1]):
            scaled = factors[0, j] * gradient[i, j]
            gradient[i, j] = scaled + factors[1, j] * values[i, j] + factors[2, j]
