"""Bilinear resampling through a mesh, which can express both affine and elastic distortions."""

import numpy as np
from numpy.typing import NDArray

from neurode.arrays import F32, F64
from neurode.kernels.compile import kernel


@kernel
def warp_image(image: NDArray[np.uint8], mesh: F64, width: int, height: int) -> F32:
    """Return [width, height] in 0..1. `image` is also indexed [x, y], and is zero outside.

    `mesh` is [x, y, 2]: the position in `image` of each point of a regular grid that spans the
    result. Pixel i covers the interval from i to i + 1.
    """
    result = np.zeros((width, height), np.float32)
    for column in range(width):
        mesh_x = (column + 0.5) * (mesh.shape[0] - 1) / width
        i = int(mesh_x)
        a = mesh_x - i
        for row in range(height):
            mesh_y = (row + 0.5) * (mesh.shape[1] - 1) / height
            j = int(mesh_y)
            b = mesh_y - j
            w00, w01, w10, w11 = (1 - a) * (1 - b), (1 - a) * b, a * (1 - b), a * b
            x = w00 * mesh[i, j, 0] + w01 * mesh[i, j + 1, 0] - 0.5
            x += w10 * mesh[i + 1, j, 0] + w11 * mesh[i + 1, j + 1, 0]
            y = w00 * mesh[i, j, 1] + w01 * mesh[i, j + 1, 1] - 0.5
            y += w10 * mesh[i + 1, j, 1] + w11 * mesh[i + 1, j + 1, 1]
            if 0 <= x < image.shape[0] - 1 and 0 <= y < image.shape[1] - 1:
                left, top = int(x), int(y)
                x, y = x - left, y - top
                left_value = (1 - y) * image[left, top] + y * image[left, top + 1]
                right_value = (1 - y) * image[left + 1, top] + y * image[left + 1, top + 1]
                result[column, row] = ((1 - x) * left_value + x * right_value) / 255
    return result
