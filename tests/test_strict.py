"""The number of validation errors does not grow with the input."""

import pytest
from pydantic import ValidationError

from neurode.analysis.optimize import OptimizeRequest
from neurode.strict import MAX_LISTED_ERRORS

VALID = {"bounds": {"x": [0, 1]}, "objective": {"minimize": "y"}}
INVALID_ITEMS = {f"key{index}": [] for index in range(1000)}


@pytest.mark.parametrize(
    "invalid",
    [
        {"points": [0] * 1000},
        {"points": [INVALID_ITEMS]},
        {"grid": {"x": [[]] * 1000}},
        {"limits": {"y": INVALID_ITEMS}},
        INVALID_ITEMS,
    ],
)
def test_the_error_count_is_bounded(invalid):
    with pytest.raises(ValidationError) as raised:
        OptimizeRequest.model_validate(invalid | VALID)
    assert raised.value.error_count() <= len(OptimizeRequest.model_fields) + MAX_LISTED_ERRORS
    assert "missing" not in {error["type"] for error in raised.value.errors()}
