"""The segmenting reader: a heuristic over-segments the word, one classifier rejects the false
cuts, and another classifies the character between each pair of remaining cuts."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated

import numpy as np

from neurode.algorithms.handwriting.words import FRAME_WIDTH, HEIGHT
from neurode.arrays import F32, F64, Bools, Ints
from neurode.kernels.ctc import align_labels
from neurode.kernels.dense import Network
from neurode.state import Stored

_PATCH_HEIGHT = HEIGHT // 2
_CUT_OFFSETS = np.arange(-12, 13)
_CHARACTER_FRACTIONS = np.linspace(0, 1, 12)
_CONTEXT_OFFSETS = np.arange(-14, 15, 2)
_MAX_SEGMENT_WIDTH = 9
_ERROR_PRIOR = 0.03  # The probability of a spurious segment, or of a missed one next to it.


@dataclass(frozen=True)
class LabeledCuts:
    candidates: Ints
    is_true: Bools
    """[candidates]"""
    boundaries: Ints
    """[characters + 1]: the columns that delimit the characters, whether candidates or not."""


@dataclass(frozen=True)
class Segmenter(Stored):
    cut_classifier: Annotated[Network, "validator"]
    character_classifier: Annotated[Network, "namer"]

    @classmethod
    def initialize(cls, alphabet_size: int, rng: np.random.Generator) -> Segmenter:
        cut_sizes = [len(_CUT_OFFSETS) * _PATCH_HEIGHT, 192, 64, 1]
        inputs = (len(_CHARACTER_FRACTIONS) + len(_CONTEXT_OFFSETS)) * _PATCH_HEIGHT + 1
        return cls(
            Network.create_random(cut_sizes, "relu", "logistic", rng, "cross_entropy"),
            Network.create_random([inputs, 256, 128, alphabet_size], "relu", "softmax", rng),
        )

    def classify_cuts(self, image: F32, candidates: Ints) -> Bools:
        return self.cut_classifier.compute_outputs(encode_cuts(image, candidates))[:, 0] > 0.5

    def find_boundaries(self, image: F32) -> Ints:
        """Return the columns that delimit the characters."""
        candidates = _propose_cuts(image)
        return _add_outer_boundaries(image, candidates[self.classify_cuts(image, candidates)])

    def predict_frames(self, image: F32) -> F64:
        """Return probabilities [frames, classes] for CTC decoding: one frame per character, with a
        mostly blank frame on either side."""
        inputs = encode_characters(image, self.find_boundaries(image))
        outputs = self.character_classifier.compute_outputs(inputs)
        character_count, alphabet_size = outputs.shape
        frames = np.full((2 * character_count + 1, alphabet_size + 1), _ERROR_PRIOR / alphabet_size)
        frames[::2, 0], frames[1::2, 0] = 1 - _ERROR_PRIOR, _ERROR_PRIOR
        frames[1::2, 1:] = (1 - _ERROR_PRIOR) * outputs + 1e-9
        return frames


def _propose_cuts(image: F32) -> Ints:
    """Return the local minima of the projection profile, and subdivide wide segments evenly."""
    profile = _compute_profile(image)
    minima = 1 + np.flatnonzero((profile[1:-1] < profile[:-2]) & (profile[1:-1] <= profile[2:]))
    first, last = _add_outer_boundaries(image, minima[:0])
    edges = [first, *minima[(minima > first + 1) & (minima < last - 1)].tolist(), last]
    cuts = [
        left + (right - left) * i // count
        for left, right in pairwise(edges)
        for count in [1 + (right - left) // _MAX_SEGMENT_WIDTH]
        for i in range(count)
    ]
    return np.array(cuts[1:], np.int64)


def label_cuts(image: F32, probabilities: F64, labels: Ints) -> LabeledCuts | None:
    """Force-align `labels` to `probabilities`, and mark the lowest-cost candidate between each two
    characters as true. Return None if no alignment exists."""
    loss, occupancy = align_labels(probabilities, labels)
    if not np.isfinite(loss):
        return None
    posteriors = occupancy[:, 1::2]
    centers = FRAME_WIDTH * (np.arange(len(occupancy)) + 0.5) @ posteriors / posteriors.sum(axis=0)
    candidates, profile = _propose_cuts(image), _compute_profile(image)
    midpoints, radii = (centers[1:] + centers[:-1]) / 2, np.diff(centers) / 2 + 1
    distances = np.abs(candidates - midpoints[:, None]) / radii[:, None]
    ink_costs = 1.5 * profile[candidates] / (profile.mean() + 1e-6)
    costs = np.where(distances < 1, distances**2 + ink_costs, np.inf)
    cuts = midpoints.astype(np.int64)
    for i, row in enumerate(costs):
        if np.isfinite(row).any():
            cuts[i] = candidates[row.argmin()]
            costs[i + 1 :, : row.argmin() + 1] = np.inf
    return LabeledCuts(candidates, np.isin(candidates, cuts), _add_outer_boundaries(image, cuts))


def encode_cuts(image: F32, cuts: Ints) -> F32:
    """Return the patch around each cut, [cuts, inputs]."""
    return _extract_patches(image, cuts[:, None] + _CUT_OFFSETS)


def encode_characters(image: F32, boundaries: Ints) -> F32:
    """Return [characters, inputs]: a width-normalised patch, a context patch and the width."""
    left, widths = boundaries[:-1, None], np.diff(boundaries)[:, None]
    columns = [left + widths * _CHARACTER_FRACTIONS, left + widths / 2 + _CONTEXT_OFFSETS]
    patches = _extract_patches(image, np.rint(np.hstack(columns)).astype(np.int64))
    return np.hstack([patches, widths / _PATCH_HEIGHT], dtype=np.float32)


def _extract_patches(image: F32, columns: Ints) -> F32:
    downsampled = np.zeros((len(image) + 2, _PATCH_HEIGHT), np.float32)
    downsampled[1:-1] = (image[:, ::2] + image[:, 1::2]) / 2
    patches = downsampled.take(columns + 1, axis=0, mode="clip")
    return patches.reshape(len(columns), columns.shape[1] * _PATCH_HEIGHT)


def _compute_profile(image: F32) -> F64:
    return np.convolve(image.sum(axis=1), [0.1, 0.25, 0.3, 0.25, 0.1])[2:-2]


def _add_outer_boundaries(image: F32, cuts: Ints) -> Ints:
    has_ink = image.max(axis=1) > 0.3
    return np.array([has_ink.argmax(), *cuts, len(has_ink) - 1 - has_ink[::-1].argmax()], np.int64)
