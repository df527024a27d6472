"""Images and transcriptions, preprocessed once for training."""

from dataclasses import dataclass
from itertools import pairwise

from neurode.algorithms.handwriting.decoding import normalize_text
from neurode.algorithms.handwriting.layout import analyze_layout
from neurode.algorithms.handwriting.word_segmentation import find_max_intra_word_gap
from neurode.algorithms.handwriting.words import WordImage, estimate_transform
from neurode.data.batch import Batch

MAX_TEXT_LENGTH = 300
_MIN_RELATIVE_LINE_SIZE = 0.5  # A smaller line is a cropped part of an adjacent one.


@dataclass(frozen=True)
class Example:
    word: WordImage
    text: str
    max_intra_word_gap: float

    @property
    def min_frames(self) -> int:
        """CTC needs a frame per character and a blank between repeats; two more are margins."""
        return len(self.text) + sum(a == b for a, b in pairwise(self.text)) + 2


def prepare_examples(rows: Batch) -> list[Example]:
    """Skip rows unless they have exactly one text line and a transcription of valid length."""
    examples = []
    for data, text in zip(rows.images or [], map(normalize_text, rows.texts or []), strict=True):
        page = analyze_layout(data)
        max_size = max((len(line.points) for line in page.lines), default=0)
        lines = [ln for ln in page.lines if len(ln.points) >= _MIN_RELATIVE_LINE_SIZE * max_size]
        if len(lines) == 1 and 0 < len(text) <= MAX_TEXT_LENGTH:
            word = estimate_transform(page, lines[0].points).render_word()
            examples.append(Example(word, text, find_max_intra_word_gap(lines[0], text)))
    return examples
