"""CTC decoding: greedy, by beam search with a character n-gram language model, or by lexicon."""

import math
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import lru_cache
from heapq import nlargest
from itertools import groupby, pairwise, starmap

import numpy as np
from rapidfuzz.distance import Levenshtein, Prefix

from neurode.arrays import F64, Ints
from neurode.errors import InvalidInput
from neurode.kernels.ctc import score_words
from neurode.state import State

_BOUNDARY = "\n"  # Pads both ends of a text. `normalize_text` removes it from the text itself.
_ORDER = 5
_MIN_TEXT_COUNT = 3
_DISCOUNT = 0.85
_BEAM_WIDTH, _MAX_LABELS_PER_FRAME = 8, 5
_MIN_LABEL_PROBABILITY = 2e-3
_UNKNOWN_CHARACTER_PRIOR = 1e-2
_OUT_OF_VOCABULARY_PRIOR = 1e-5
_PRUNING_THRESHOLD = 1e-3
_MIN_PROBABILITY = 1e-300
_MAX_SPACES = 4


@dataclass(frozen=True)
class Hypothesis:
    text: str
    confidence: float
    score: float
    """A log probability, for comparing segmentations of a line."""


def normalize_text(text: str) -> str:
    """Apply Unicode NFC normalisation and collapse whitespace."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def encode_text(text: str, alphabet: str) -> Ints:
    """Return CTC labels. 0 is the blank, and `len(alphabet) + 1` is an unknown character."""
    return np.array([alphabet.find(c) + 1 or len(alphabet) + 1 for c in text], np.int64)


def decode_greedy(probabilities: F64, alphabet: str) -> str:
    """Take each frame's argmax, then remove repeats and blanks."""
    path = probabilities.argmax(axis=1).tolist()
    return normalize_text("".join(alphabet[label - 1] for label, _ in groupby(path) if label))


def count_ngrams(texts: list[str]) -> dict[str, int]:
    """Return the counts for a `LanguageModel`. Chaining rare n-grams would reconstruct a training
    text, so keep only those that occur in at least `_MIN_TEXT_COUNT` distinct texts."""
    text_counts: Counter[str] = Counter()
    for text in set(texts):
        padded = _BOUNDARY * (_ORDER - 1) + text + _BOUNDARY
        ends = range(_ORDER, len(padded) + 1)
        text_counts.update({padded[end - 1 - n : end] for end in ends for n in range(_ORDER)})
    highest_order = {ngram: count for ngram, count in text_counts.items() if len(ngram) == _ORDER}
    counts = sorted(_add_lower_orders(highest_order).items())
    return {ngram: count for ngram, count in counts if text_counts[ngram] >= _MIN_TEXT_COUNT}


def _add_lower_orders(highest_order: dict[str, int]) -> dict[str, int]:
    """Add continuation counts: the number of distinct characters that precede each n-gram."""
    counts, level = dict(highest_order), highest_order
    for _ in range(_ORDER - 1):
        level = Counter(ngram[1:] for ngram in level)
        counts |= level
    return counts


class LanguageModel:
    """A character n-gram language model with interpolated Kneser-Ney smoothing."""

    def __init__(self, alphabet: str, counts: dict[str, int], *, is_pruned: bool = True) -> None:
        self.alphabet = alphabet
        self.counts = {key: n for key, n in counts.items() if is_pruned or n >= _MIN_TEXT_COUNT}
        """The n-gram counts that may be stored or exported."""
        successors: dict[str, dict[str, int]] = defaultdict(dict)
        for ngram, count in counts.items():
            successors[ngram[:-1]][ngram[-1]] = count
        self._contexts = {key: (n, sum(n.values())) for key, n in successors.items()}
        self._baseline_probability = 1 / math.sqrt(len(alphabet) + 1)

    @classmethod
    def load(cls, state: State) -> LanguageModel:
        if "short_runs" in state:
            return cls(state["alphabet"], dict([*state["runs"], *state["short_runs"]]))
        # 0.1.0 stored every 5-gram. Such a version still decodes with all of them.
        return cls(state["alphabet"], _add_lower_orders(dict(state["runs"])), is_pruned=False)

    def get_state(self) -> State:
        counts = sorted(self.counts.items())
        return {
            "alphabet": self.alphabet,
            "runs": [(ngram, count) for ngram, count in counts if len(ngram) == _ORDER],
            "short_runs": [(ngram, count) for ngram, count in counts if len(ngram) < _ORDER],
        }

    def compute_probability(self, prefix: str, character: str) -> float:
        context = prefix[1 - _ORDER :].rjust(_ORDER - 1, _BOUNDARY)
        probability = 1 / (len(self.alphabet) + 1)
        for start in reversed(range(_ORDER)):
            if (entry := self._contexts.get(context[start:])) is None:
                break
            counts, total = entry
            discounted = max(counts.get(character, 0) - _DISCOUNT, 0)
            probability = (discounted + _DISCOUNT * len(counts) * probability) / total
        return probability

    def decode_frames(self, probabilities: F64, weight: float) -> Hypothesis:
        """Run CTC prefix beam search. `weight` >= 0 is the exponent of the language model."""

        def score_character(prefix: str, character: str) -> float:
            # The baseline is an insertion bonus. Without it, shorter texts would always win.
            ratio = self.compute_probability(prefix, character) / self._baseline_probability
            return float(ratio**weight)

        beam = {"": [1.0, 0.0]}  # Per prefix, the probabilities of ending in a blank or a label.
        log_scale = 0.0
        for frame in probabilities:
            labels = np.argsort(-frame)[:_MAX_LABELS_PER_FRAME].tolist()
            labels = [label for label in labels if label and frame[label] > _MIN_LABEL_PROBABILITY]
            candidates = [(self.alphabet[label - 1], float(frame[label])) for label in labels]
            blank = float(frame[0])
            next_beam: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
            for text, (p_blank, p_label) in beam.items():
                next_beam[text][0] += (p_blank + p_label) * blank
                for character, p in candidates:
                    p_prefix = p_blank + p_label
                    if text.endswith(character):
                        next_beam[text][1] += p_label * p
                        p_prefix = p_blank
                    lm_score = score_character(text, character)
                    next_beam[text + character][1] += p_prefix * p * lm_score
            best = nlargest(_BEAM_WIDTH, next_beam.items(), key=lambda item: sum(item[1]))
            top = sum(best[0][1])
            log_scale += math.log(top)
            beam = {t: [a / top, b / top] for t, (a, b) in best if a + b > _PRUNING_THRESHOLD * top}
        final = {text: sum(ends) * score_character(text, _BOUNDARY) for text, ends in beam.items()}
        text, p = max(final.items(), key=lambda item: item[1])
        return Hypothesis(normalize_text(text), p / sum(final.values()), log_scale + math.log(p))


class Lexicon:
    def __init__(self, words: tuple[str, ...], alphabet: str) -> None:
        space = " " if " " in alphabet else ""
        originals = {normalize_text(w).replace(" ", space): w for w in words if w.strip()}
        if not originals:
            raise InvalidInput(
                "empty_lexicon", "'lexicon' has no words. Add a non-blank entry, or omit 'lexicon'."
            )
        ordered = sorted(originals)
        self._words = [originals[word] for word in ordered]
        self._labels = encode_text("".join(ordered), alphabet)
        self._offsets = np.cumsum([0, *map(len, ordered)])
        self._prefix_lengths = np.array([0, *starmap(Prefix.similarity, pairwise(ordered))])
        self.max_spaces = min(max(len(word.split()) - 1 for word in words), _MAX_SPACES)

    def decode_frames(self, probabilities: F64) -> Hypothesis:
        """Return the most probable entry, or empty text if the all-blank path is more probable."""
        frames = add_unknown_label(probabilities)
        likelihoods = score_words(
            frames, self._labels, self._offsets, self._prefix_lengths, _PRUNING_THRESHOLD
        )
        best = int(likelihoods.argmax())
        p_best, p_blank = likelihoods[best], max(probabilities[:, 0].prod(), _MIN_PROBABILITY)
        if p_best < p_blank:
            return Hypothesis("", 0.0, math.log(p_blank))
        # Lower the confidence when an out-of-vocabulary text fits the image far better.
        p_unlisted = _OUT_OF_VOCABULARY_PRIOR * probabilities.max(axis=1).prod()
        confidence = float(p_best / (likelihoods.sum() + p_unlisted))
        return Hypothesis(self._words[best], confidence, math.log(p_best / len(likelihoods)))


@lru_cache(maxsize=4)
def get_lexicon(words: tuple[str, ...], alphabet: str) -> Lexicon:
    """Cached: requests repeat the same lexicon, and sorting it costs more than decoding a word."""
    return Lexicon(words, alphabet)


def add_unknown_label(probabilities: F64) -> F64:
    """Append a class for characters outside the alphabet, so that words with them can match."""
    unknown = _UNKNOWN_CHARACTER_PRIOR * probabilities[:, 1:].sum(axis=1)
    return np.column_stack([probabilities, unknown])


def compute_error_rates(predicted: list[str], expected: list[str]) -> dict[str, float]:
    """Return the character and word error rates: edit distance over the expected length."""
    pairs = list(zip(predicted, expected, strict=True))
    character_edits = sum(Levenshtein.distance(a, b) for a, b in pairs)
    word_edits = sum(Levenshtein.distance(a.split(), b.split()) for a, b in pairs)
    return {
        "character_error": character_edits / max(1, sum(map(len, expected))),
        "word_error": word_edits / max(1, sum(len(text.split()) for text in expected)),
    }
