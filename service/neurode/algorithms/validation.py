"""Checks for `Model.validate_state`. Each names the `part` of the model that it examines.

Kernels do no bounds checking, and an out-of-bounds read seldom crashes, so running an imported
model would not reveal a wrong size or index.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from neurode.data.encoder import Encoder
from neurode.data.schema import Schema
from neurode.kernels import encode
from neurode.kernels.dense import Network
from neurode.limits import check_limit


class CorruptModelError(Exception):
    """Its message completes "Its model is damaged: ..."."""


def check_condition(condition: bool, part: str) -> None:
    if not condition:
        raise CorruptModelError(f"a size or an index in its {part} does not fit the rest")


def check_array(
    part: str, array: Any, dtype: DTypeLike, *shape: int | None, finite: bool = True
) -> None:
    """None in `shape` matches any length."""
    check_condition(isinstance(array, np.ndarray) and array.dtype == dtype, part)
    check_condition(array.ndim == len(shape), part)
    lengths = zip(shape, array.shape, strict=True)
    check_condition(all(expected in (None, actual) for expected, actual in lengths), part)
    if finite and not np.isfinite(array).all():
        raise CorruptModelError(f"a number in its {part} is not finite")


def check_range(part: str, values: Any, start: float, stop: float) -> None:
    check_condition(bool(((values >= start) & (values < stop)).all()), part)


def check_counts(*values: object) -> None:
    check_condition(all(type(value) is int and value > 0 for value in values), "layers")


def check_flags(*values: object) -> None:
    check_condition(all(type(value) is bool for value in values), "layers")


def check_encoder(encoder: Encoder, schema: Schema) -> None:
    check_array("encoder", encoder.kinds, np.int64, encoder.width)
    check_array("encoder", encoder.sources, np.int64, encoder.width)
    check_array("encoder", encoder.params, np.float64, encoder.width, 5)
    check_array("encoder", encoder.lookup_table, np.float32, None)
    check_condition(encoder.width > 0, "encoder")
    check_range("encoder", encoder.kinds, 0, encode.LOOKUP + 1)
    check_range("encoder", encoder.sources, 0, len(schema.inputs))
    for column in np.flatnonzero(encoder.kinds == encode.LOOKUP):
        feature = schema.inputs[encoder.sources[column]]
        offset = encoder.params[column, encode.CENTRE]
        is_in_bounds = 1 <= offset <= len(encoder.lookup_table) - len(feature.categories)
        check_condition(
            feature.type == "category" and is_in_bounds and offset == int(offset), "encoder"
        )


def check_network(network: Network, output_count: int) -> None:
    """Loading rebuilds the weight layout from `sizes`, so those two always agree."""
    check_limit("weights", sum(layer.weights.size for layer in network.get_layers()), "The model")
    check_array("weights", network.weights, np.float32, None)
    check_condition(len(network.sizes) > 1 and min(network.sizes) > 0, "layers")
    check_condition(network.output_count == output_count, "layers")
