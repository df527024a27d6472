"""Training a candidate on the replay buffer and the anchors, and checking its weights."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from neurode.algorithms.base import Learner, Model
from neurode.analysis.columns import sample_indices
from neurode.arrays import F64, Bools
from neurode.data.batch import Batch, concatenate_batches
from neurode.data.weights import resample_rows
from neurode.learning.buffer import ACCEPTED, ReplayBuffer
from neurode.learning.examples import average_by_example, find_prediction_indexes
from neurode.learning.reference import Reference

PRIOR_EXAMPLES = 512
"""Where new rows and anchors overlap, all anchors together count as this many examples."""
_MAX_REPLAYED_ROWS = 2000
MAX_EXTRA_ROUNDS = 8
_REPLAYS_PER_EXAMPLE = 15
_COVERAGE_SAMPLE, _LOSS_SAMPLE = 128, 256
_MIN_UNVISITED_FRACTION = 0.2
MAX_DRIFT = 0.1
"""The loss that may be added outside the taught region, as a fraction of the typical loss."""
_MAX_EXCESS_LOSS = 0.03


@dataclass(frozen=True)
class Anchors:
    """The targets that keep the anchors' predictions in place, and which anchors have data."""

    rows: Batch
    visited: Bools

    @classmethod
    def create(cls, reference: Reference, targets: F64) -> Anchors | None:
        rows = reference.anchors
        if rows is None:
            return None
        rows = replace(rows, targets=targets if reference.is_supervised else None)
        return cls(rows, np.zeros(len(rows), bool))

    @classmethod
    def from_model(cls, reference: Reference, model: Model) -> Anchors | None:
        if (rows := reference.anchors) is None:
            return None
        return cls.create(reference, np.asarray(model.compute_outputs(rows), np.float64))

    def with_coverage(
        self, reference: Reference, buffer: ReplayBuffer, rng: np.random.Generator
    ) -> Anchors:
        accepted = buffer.find(ACCEPTED)
        sample = buffer.rows.take(accepted[sample_indices(len(accepted), _COVERAGE_SAMPLE, rng)])
        return replace(self, visited=reference.find_visited_anchors(sample))

    def with_targets_from(self, model: Learner, fraction: float) -> Anchors:
        """Move the visited anchors' targets by `fraction` of the way to `model`'s outputs."""
        if self.rows.targets is None:
            return self
        targets = self.rows.targets.copy()
        predictions = find_prediction_indexes(self.rows, len(targets), np.flatnonzero(self.visited))
        outputs = model.compute_outputs(self.rows)
        targets[predictions] += fraction * (outputs[predictions] - targets[predictions])
        return replace(self, rows=replace(self.rows, targets=targets))

    def measure_drift(self, reference: Reference, model: Model) -> float:
        """The median loss that `model` adds to the unvisited anchors' targets, as a fraction
        of the typical loss. The median ignores those that border on the taught region."""
        targets = self.rows.targets
        if targets is None or (~self.visited).mean() < _MIN_UNVISITED_FRACTION:
            return 0.0
        outputs = model.compute_outputs(self.rows)
        losses = reference.compute_losses(reference.calibrate(targets), outputs)
        unvisited = average_by_example(self.rows, losses)[~self.visited]
        return float(np.median(unvisited)) / reference.typical_loss


def count_replays(rows: Batch) -> int:
    """How many replayed examples follow the new `rows`."""
    affordable = _MAX_REPLAYED_ROWS * len(rows) // len(rows.features)
    return max(len(rows), min(_REPLAYS_PER_EXAMPLE * len(rows), affordable))


def count_round(buffer: ReplayBuffer) -> int:
    return max(_MAX_REPLAYED_ROWS * len(buffer) // len(buffer.rows.features), 16)


def fine_tune(model: Learner, rows: Batch, rng: np.random.Generator) -> F64:
    return np.asarray(model.fine_tune(rows, rng), np.float64)


def sample_replay(
    buffer: ReplayBuffer,
    anchors: Anchors | None,
    count: int,
    rng: np.random.Generator,
    prior_examples: float = PRIOR_EXAMPLES,
) -> Batch:
    """`count` examples, in random order, from the accepted ones and the anchors. An unvisited
    anchor weighs as much as the buffer would there if it covered every region equally."""
    accepted = buffer.find(ACCEPTED)
    if anchors is None:
        return buffer.rows.take(accepted[resample_rows(np.ones(len(accepted)), count, rng)])
    unvisited_weight = max(len(accepted), PRIOR_EXAMPLES)
    weights = np.where(anchors.visited, prior_examples, unvisited_weight) / len(anchors.visited)
    drawn = resample_rows(np.concatenate([np.ones(len(accepted)), weights]), count, rng)
    is_anchor = drawn >= len(accepted)
    examples = buffer.rows.take(accepted[drawn[~is_anchor]])
    pooled = concatenate_batches([examples, anchors.rows.take(drawn[is_anchor] - len(accepted))])
    return pooled.take(rng.permutation(count))


def repair_weights(
    reference: Reference,
    model: Learner,
    buffer: ReplayBuffer,
    anchors: Anchors | None,
    rng: np.random.Generator,
) -> Literal["forgetting", "higher_error"] | None:
    """Replay until `model` passes the checks on weights. Returns the failure if it never does."""
    for extra_round in range(MAX_EXTRA_ROUNDS + 1):
        if extra_round:
            fine_tune(model, sample_replay(buffer, anchors, count_round(buffer), rng), rng)
        has_drifted = anchors and anchors.measure_drift(reference, model) > MAX_DRIFT
        if not has_drifted and not _is_worse_than_frozen(reference, model, buffer, rng):
            return None
    return "forgetting" if has_drifted else "higher_error"


def _is_worse_than_frozen(
    reference: Reference, model: Learner, buffer: ReplayBuffer, rng: np.random.Generator
) -> bool:
    """Whether `model` is significantly worse than the frozen version on the accepted examples."""
    accepted = buffer.find(ACCEPTED)
    sample = buffer.take(accepted[sample_indices(len(accepted), _LOSS_SAMPLE, rng)])
    if sample.rows.targets is None or len(sample) < 2:
        return False
    outputs = np.asarray(model.compute_outputs(sample.rows), np.float64)
    losses = average_by_example(sample.rows, reference.compute_losses(sample.rows.targets, outputs))
    excess = losses - sample.records["losses"][:, 1]
    standard_error = excess.std(ddof=1) / np.sqrt(len(excess))
    return bool(excess.mean() > _MAX_EXCESS_LOSS * reference.typical_loss + 2 * standard_error)
