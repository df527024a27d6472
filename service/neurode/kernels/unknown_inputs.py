"""Finding the inputs of a kind that training never had."""

from neurode.arrays import F64, Bools
from neurode.kernels.compile import kernel


@kernel
def mask_unknown_inputs(
    features: F64, unseen_codes: F64, may_be_missing: Bools, mask: Bools
) -> bool:
    """Set `mask` [rows, inputs] where a value equals its input's code in `unseen_codes`, or is NaN
    unless `may_be_missing`. Return whether any is set."""
    has_any = False
    for row in range(len(features)):
        for i in range(features.shape[1]):
            value = features[row, i]
            mask[row, i] = (value == unseen_codes[i]) | ((value != value) & ~may_be_missing[i])
            has_any |= mask[row, i]
    return has_any
