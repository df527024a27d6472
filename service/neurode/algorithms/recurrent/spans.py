"""Index arithmetic on spans: row ranges that the network processes from a zero hidden state.

Spans are an array [spans, 2] of half-open ranges (start row, end row).
"""

import numpy as np

from neurode.arrays import Bools, Ints
from neurode.data.batch import Batch


def get_sequence_spans(rows: Batch) -> Ints:
    return np.column_stack([rows.offsets[:-1], rows.offsets[1:]])


def get_lengths(spans: Ints) -> Ints:
    return spans[:, 1] - spans[:, 0]


def _expand_counts(counts: Ints) -> tuple[Ints, Ints]:
    """For counts (2, 3), return the ids (0, 0, 1, 1, 1) and the positions (0, 1, 0, 1, 2)."""
    ids = np.repeat(np.arange(len(counts)), counts)
    return ids, np.arange(len(ids)) - (counts.cumsum() - counts)[ids]


def expand_spans(spans: Ints, stride: int = 1, padding: Ints | None = None) -> tuple[Ints, Ints]:
    """Return the row indices of `spans`, and each span's offset in steps of `stride` rows.

    A span is extended by `padding` rows at its start and to a multiple of `stride` at its end.
    `mask_spans` identifies the original rows.
    """
    starts = spans[:, 0] if padding is None else spans[:, 0] - padding
    step_counts = -((starts - spans[:, 1]) // stride)
    ids, positions = _expand_counts(step_counts * stride)
    return starts[ids] + positions, np.concatenate([[0], step_counts.cumsum()])


def split_random_windows(spans: Ints, window: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Return windows of at most `window` rows for truncated BPTT, and the output span of each.

    The output spans partition the rows. A window inside a sequence starts with burn-in rows that
    have no loss, so that a zero hidden state at a scored row always means the sequence's start.
    """
    burn_in = window // 4
    is_long, hop = get_lengths(spans) > window, window - burn_in
    shifts = rng.integers(hop, size=len(spans)) * is_long
    hops = np.where(is_long, hop, window)
    ids, positions = _expand_counts(-(-(get_lengths(spans) + shifts) // hops))
    starts = (spans[:, 0] - shifts)[ids] + positions * hop
    output_spans = np.column_stack([starts, starts + hops[ids]])
    bounds = spans[ids, :1], spans[ids, 1:]
    return (output_spans - [burn_in, 0]).clip(*bounds), output_spans.clip(*bounds)


def split_sliding_windows(spans: Ints, window: int, bidirectional: bool) -> tuple[Ints, Ints]:
    """Return overlapping windows of at most `window` rows, and the output span of each.

    The output spans partition the rows in order. They exclude the start of a window, where there
    is little context, and with `bidirectional` also its end.
    """
    hop = window // 2
    ids, positions = _expand_counts(1 + np.maximum(0, -((window - get_lengths(spans)) // hop)))
    starts, ends = spans[ids, 0] + positions * hop, spans[ids, 1]
    windows = np.column_stack([starts, np.minimum(starts + window, ends)])
    margin = hop // 2 if bidirectional else 0
    output_ends = np.where(windows[:, 1] == ends, ends, windows[:, 1] - margin)
    output_starts = np.where(positions == 0, starts, starts + window - hop - margin)
    return windows, np.column_stack([output_starts, output_ends])


def mask_spans(indices: Ints, offsets: Ints, spans: Ints) -> Bools:
    """Return whether each of indices[offsets[i]:offsets[i + 1]] is in spans[i]."""
    bounds = np.repeat(spans, np.diff(offsets), axis=0)
    return (bounds[:, 0] <= indices) & (indices < bounds[:, 1])


def batch_spans(spans: Ints, row_count: int) -> list[slice]:
    """Return consecutive slices of `spans` with about `row_count` rows each."""
    batch_ids = (get_lengths(spans).cumsum() - 1) // row_count
    edges = [*np.flatnonzero(np.diff(batch_ids, prepend=-1)).tolist(), len(spans)]
    return list(map(slice, edges, edges[1:], strict=False))
