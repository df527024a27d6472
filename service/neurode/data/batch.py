"""`Batch`: the arrays that algorithms train and predict on."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from neurode.arrays import F64, Ints

UNSEEN = -1.0
"""The code of a category that did not occur in training."""


@dataclass(frozen=True)
class Batch:
    """An *example* is a row, or a whole sequence when `sequence_offsets` is set.

    There is one *prediction* for each example, or for each step if `Sequences.per` is "step".
    """

    features: F64
    """[rows, schema.inputs], C order: unscaled numbers, dates in days since 1970, and categories
    as indices into `Feature.categories`. NaN is a missing value."""
    targets: F64 | None = None
    """[predictions, targets]: unscaled values, or an index into `Schema.classes`. Of several
    numeric targets, some may be missing (NaN), and losses and metrics mask them."""
    sequence_offsets: Ints | None = None
    """[sequences + 1]: sequence i is features[offsets[i]:offsets[i + 1]], in step order."""
    images: list[bytes] | None = None
    """One PNG or JPEG file for each row, for an image feature that has no grid."""
    texts: list[str] | None = None
    """The target of each row when the task is transcription."""
    groups: Ints | None = None
    """[examples]: a group id, such as the signer's."""
    source_indices: Ints | None = None
    """[rows]: each row's index in the source table, if sequences or windows reordered it."""
    previous_targets: F64 | None = None
    """[predictions, targets]: a window's last known targets. NaN where there is none."""
    weights: F64 | None = None
    """[examples]: positive sample weights, of any scale. None if the rows count equally."""
    skip_reasons: NDArray[np.int8] | None = None
    """[rows]: each row's `SkipReason`, if the model's `prepare` can exclude rows."""

    def __len__(self) -> int:
        offsets = self.sequence_offsets
        return len(self.features) if offsets is None else len(offsets) - 1

    @property
    def offsets(self) -> Ints:
        """[examples + 1]: the index in `features` at which each example starts."""
        offsets = self.sequence_offsets
        return np.arange(len(self.features) + 1) if offsets is None else offsets

    def take(self, example_indices: Ints) -> Batch:
        rows, offsets, targets = example_indices, None, self.targets
        if self.sequence_offsets is not None:
            lengths = np.diff(self.sequence_offsets)[example_indices]
            offsets = compute_offsets(lengths)
            shifts = self.sequence_offsets[example_indices] - offsets[:-1]
            rows = np.repeat(shifts, lengths) + np.arange(offsets[-1])
        if targets is not None:
            is_per_row = len(targets) == len(self.features)
            targets = targets.take(rows if is_per_row else example_indices, axis=0)
        return Batch(
            self.features.take(rows, axis=0),
            targets,
            offsets,
            None if self.images is None else [self.images[row] for row in rows],
            None if self.texts is None else [self.texts[row] for row in rows],
            None if self.groups is None else self.groups[example_indices],
            None if self.source_indices is None else self.source_indices[rows],
            None if self.previous_targets is None else self.previous_targets[rows],
            None if self.weights is None else self.weights[example_indices],
            None if self.skip_reasons is None else self.skip_reasons[rows],
        )


def compute_offsets(lengths: Ints) -> Ints:
    """Return [len(lengths) + 1]: the start of each consecutive segment, then the total length."""
    return np.concatenate([[0], np.cumsum(lengths)])


def concatenate_batches(batches: list[Batch]) -> Batch:
    """Only features, targets, sequence offsets and skip reasons are kept."""
    offsets = None
    if batches[0].sequence_offsets is not None:
        offsets = compute_offsets(np.concatenate([np.diff(batch.offsets) for batch in batches]))
    targets = [batch.targets for batch in batches if batch.targets is not None]
    features = np.concatenate([batch.features for batch in batches])
    merged = Batch(features, np.concatenate(targets) if targets else None, offsets)
    reasons = [batch.skip_reasons for batch in batches if batch.skip_reasons is not None]
    has_reasons = len(reasons) == len(batches)
    return replace(merged, skip_reasons=np.concatenate(reasons)) if has_reasons else merged
