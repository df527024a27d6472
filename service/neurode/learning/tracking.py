"""Deciding whether a request continues a time-ordered stream, to be learned row by row."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from neurode.analysis.stream_profile import (
    compute_autocorrelation,
    find_longest_run,
    to_output_space,
)
from neurode.arrays import F64
from neurode.learning.reference import Reference

TrackingMode = Literal["auto", "on", "off"]

_HISTORY_ROWS, _MIN_HISTORY_ROWS = 512, 64
_MAX_RUN_FACTOR = 4
"""A run this many times as long as the longest in training marks a sorted batch."""
_MIN_AUTOCORRELATION = 0.15


@dataclass(frozen=True)
class History:
    """The latest targets in their order of arrival, and the frozen version's outputs for them."""

    targets: F64
    outputs: F64


def check_tracking(
    reference: Reference, history: History | None, targets: F64, outputs: F64
) -> tuple[bool, History | None]:
    """Whether the stream, with these rows, has runs like the training rows'. Also returns the
    history to pass with the next request."""
    if not reference.longest_run:
        return False, None
    schema = reference.schema
    if history is not None:
        targets = np.concatenate([history.targets, targets])
        outputs = np.concatenate([history.outputs, outputs])
    has_runs = (
        len(targets) < _MIN_HISTORY_ROWS
        or compute_autocorrelation(to_output_space(schema, targets) - outputs)
        >= _MIN_AUTOCORRELATION
    )
    is_sorted = find_longest_run(schema, targets) > _MAX_RUN_FACTOR * reference.longest_run
    kept = History(targets[-_HISTORY_ROWS:].copy(), outputs[-_HISTORY_ROWS:].copy())
    return has_runs and not is_sorted, kept
