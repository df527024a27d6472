"""Segmentation of lines into words.

Intra-word and inter-word gap widths overlap between writers, so a threshold is not enough. Each
ambiguous gap is decoded both ways, and dynamic programming selects the best segmentation.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from neurode.algorithms.handwriting.decoding import Hypothesis
from neurode.algorithms.handwriting.layout import Line, Page
from neurode.arrays import Ints
from neurode.errors import InvalidInput

_MIN_WORD_GAP, _MAX_WORD_GAP = 0.35, 3.0  # In text heights.
_AMBIGUOUS_GAP, _CERTAIN_GAP = 0.55, 2.5  # As multiples of the word gap.
_PAGE_GAP_RANGE = 0.7, 1.0  # A page's word gap, as multiples of the trained one.
_GAP_SCORE_WEIGHT = 8.0
_MAX_SEGMENTS_PER_WORD = 4
_MAX_SEGMENTS = 2_000


@dataclass(frozen=True)
class DetectedWord:
    line_index: int
    points: Ints
    hypothesis: Hypothesis


def find_max_intra_word_gap(line: Line, text: str) -> float:
    """Return the widest gap in `line`, excluding one for each space in `text`."""
    gaps = np.sort(line.gaps)
    return float(gaps[max(0, len(gaps) - 1 - text.count(" "))])


def estimate_word_gap(intra_word_gaps: list[float]) -> float:
    """Return the width at which a gap is equally likely to be between words or within one."""
    return float(np.clip(1.4 * np.quantile(intra_word_gaps, 0.95), _MIN_WORD_GAP, _MAX_WORD_GAP))


def detect_words(
    page: Page, word_gap: float, max_spaces: int, decode: Callable[[Ints], Hypothesis]
) -> list[DetectedWord]:
    """Return words in reading order. A lexicon entry may span up to `max_spaces` certain gaps."""
    if len(page.lines) > 1:
        word_gap = _adapt_word_gap(page, word_gap)
    count = sum(1 + int((line.gaps > _AMBIGUOUS_GAP * word_gap).sum()) for line in page.lines)
    if count > _MAX_SEGMENTS:
        raise InvalidInput(
            "too_much_ink",
            f"An image may contain at most {_MAX_SEGMENTS:,} separate ink segments, got "
            f"{count:,}. Crop it to the writing, or send it in parts.",
        )
    return [
        DetectedWord(index, points, hypothesis)
        for index, line in enumerate(page.lines)
        for points, hypothesis in _segment_line(line, word_gap, max_spaces, decode)
    ]


def _adapt_word_gap(page: Page, word_gap: float) -> float:
    """A multi-line page has enough gaps to estimate this writer's spacing."""
    low, high = (max(_MIN_WORD_GAP, factor * word_gap) for factor in _PAGE_GAP_RANGE)
    gaps = np.concatenate([line.gaps[line.gaps > low] for line in page.lines])
    return float(np.clip(0.5 * np.median(gaps), low, high)) if len(gaps) else low


def _segment_line(
    line: Line, word_gap: float, max_spaces: int, decode: Callable[[Ints], Hypothesis]
) -> list[tuple[Ints, Hypothesis]]:
    breaks = np.flatnonzero(line.gaps > _AMBIGUOUS_GAP * word_gap).tolist()
    edges = [0, *breaks, len(line.gaps)]
    gaps = np.minimum(line.gaps[breaks] / word_gap, _CERTAIN_GAP).tolist()
    gaps = [_CERTAIN_GAP, *gaps, _CERTAIN_GAP]
    # A span between two wide gaps is a candidate word, however many segments it has.
    delimited_spans = {
        span
        for min_gap in (1.0, _CERTAIN_GAP)
        for span in pairwise(i for i, gap in enumerate(gaps) if gap >= min_gap)
    }
    best_paths: list[tuple[float, list[tuple[Ints, Hypothesis]]]] = [(0.0, [])]
    for end in range(1, len(edges)):
        paths = []
        for start, (score, words) in enumerate(best_paths):
            is_short = end - start <= _MAX_SEGMENTS_PER_WORD + max_spaces
            can_merge = is_short and gaps[start + 1 : end].count(_CERTAIN_GAP) <= max_spaces
            if can_merge or (start, end) in delimited_spans:
                points = line.points[edges[start] : edges[end]]
                hypothesis = decode(points)
                inner_gaps = sorted(gaps[start + 1 : end], reverse=True)
                spaces = [gaps[end], *inner_gaps[: hypothesis.text.count(" ")]]
                gap_score = _GAP_SCORE_WEIGHT * sum(gap**2 - 1 for gap in spaces)
                paths.append((score + hypothesis.score + gap_score, [*words, (points, hypothesis)]))
        best_paths.append(max(paths, key=lambda path: path[0]))
    return best_paths[-1][1]
