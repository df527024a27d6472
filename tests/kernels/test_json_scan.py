"""The scans agree with a decoder, whatever the strings hold."""

import json

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from neurode.kernels.json_scan import count_values, measure_depth

TEXTS = st.text('[]{},"\\a', max_size=20) | st.integers(0, 150).map("a".__mul__)
DOCUMENTS = st.recursive(
    TEXTS | st.integers(),
    lambda items: st.lists(items, min_size=1) | st.dictionaries(TEXTS, items, min_size=1),
)


def measure_document(value):
    """Return its depth and its number of values."""
    if not isinstance(value, list | dict):
        return 0, 1
    children = value.values() if isinstance(value, dict) else value
    depths, counts = zip(*map(measure_document, children), strict=True)
    return max(depths) + 1, sum(counts) + 1


@settings(deadline=None, max_examples=200)
@given(DOCUMENTS)
def test_depth_and_value_count_match_the_document(document):
    for padding in range(0, 64, 7):  # moves escapes across block boundaries
        text = np.frombuffer(b" " * padding + json.dumps(document).encode(), np.uint8)
        assert (measure_depth(text), count_values(text)) == measure_document(document)
