"""The replay buffer: a bounded set of recent examples, in order of arrival."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from neurode.arrays import F64, Ints
from neurode.data.batch import Batch, concatenate_batches
from neurode.state import State

ACCEPTED, HELD, QUARANTINED = range(3)
"""Only accepted examples are learned. Held ones are released when later rows balance them.
Quarantined ones contradict the model, and wait for a correction or an admin."""
NO_KEY = -1

_MAX_ACCEPTED, _MIN_ACCEPTED, _MAX_ACCEPTED_CELLS = 4096, 64, 500_000
_WITHHELD_PER_ACCEPTED = 16

Records = NDArray[np.void]


def build_record_type(output_count: int) -> np.dtype[np.void]:
    """What the buffer keeps about each example, beside its cells and targets."""
    return np.dtype(
        [
            ("request", "<i8"),  # the revision at which it arrived
            ("key", "<i8"),  # identifies it to a correction
            ("status", "<i8"),
            ("weight", "<f8"),  # the number of examples that it stands for
            ("losses", "<f8", (2,)),  # of the online model and of the frozen version
            ("evidence", "<f8", (2,)),  # that its label contradicts the model
            ("shares", "<f4", (4, output_count)),  # see `label_checks.compute_shares`
        ]
    )


@dataclass(frozen=True)
class ReplayBuffer:
    """Immutable. The targets of `rows` are in output space."""

    rows: Batch
    records: Records

    def __len__(self) -> int:
        return len(self.records)

    def take(self, indexes: Ints) -> ReplayBuffer:
        return ReplayBuffer(self.rows.take(indexes), self.records.take(indexes))

    def append(self, other: ReplayBuffer) -> ReplayBuffer:
        rows = concatenate_batches([self.rows, other.rows])
        joined = np.concatenate([self.records.view(np.uint8), other.records.view(np.uint8)])
        return ReplayBuffer(rows, joined.view(self.records.dtype))

    def find(self, status: int) -> Ints:
        return np.flatnonzero(self.records["status"] == status)

    def with_status(self, indexes: Ints, status: int) -> ReplayBuffer:
        records = self.records.copy()
        records["status"][indexes] = status
        return ReplayBuffer(self.rows, records)

    def count_rows(self, status: int) -> int:
        """The acknowledged rows that the examples with `status` stand for."""
        sizes = self.records["weight"] * np.diff(self.rows.offsets)
        return round(float(sizes[self.find(status)].sum()))

    @property
    def capacity(self) -> int:
        """The number of accepted examples that are kept."""
        example_cells = (self.rows.features.size + self.records.nbytes / 8) / max(len(self), 1)
        affordable = int(_MAX_ACCEPTED_CELLS / max(example_cells, 1))
        return min(max(affordable, _MIN_ACCEPTED), _MAX_ACCEPTED)

    @property
    def size_bytes(self) -> int:
        return self.rows.features.nbytes + self.records.nbytes

    def release(self, indexes: Ints, rng: np.random.Generator) -> tuple[ReplayBuffer, int]:
        """Accept these examples as one shuffled request at the end, so that evicting the oldest
        cannot unbalance them. Also returns how many examples that request has."""
        weights = self.records["weight"][indexes]
        is_kept = np.ones(len(self), bool)
        is_kept[indexes] = False
        if weights.min() < weights.max():
            indexes = indexes[rng.random(len(indexes)) * weights.max() < weights]
        released = self.take(np.concatenate([np.flatnonzero(is_kept), rng.permutation(indexes)]))
        records = released.records[len(released) - len(indexes) :]
        records["request"] = self.records["request"].max()
        records["status"], records["weight"] = ACCEPTED, 1
        return released, len(indexes)

    def evict(self, rng: np.random.Generator) -> ReplayBuffer:
        """Drop the oldest accepted examples past `capacity`. Withheld examples past their own
        limit are replaced by a weighted random sample, which keeps their totals unbiased."""
        accepted, capacity = self.find(ACCEPTED), self.capacity
        limit = _WITHHELD_PER_ACCEPTED * capacity
        # The slack saves copying the buffer at every small request.
        slack = capacity // 32
        if len(accepted) <= capacity + slack and len(self) - len(accepted) <= limit + slack:
            return self
        weights: F64 = self.records["weight"].copy()
        weights[accepted[:-capacity]] = 0
        withheld = np.flatnonzero(self.records["status"] != ACCEPTED)
        if len(withheld) > limit:
            # Priority sampling (Duffield, Lund and Thorup).
            priorities = weights[withheld] / (1 - rng.random(len(withheld)))
            threshold = np.sort(priorities)[-limit - 1]
            sampled = np.maximum(weights[withheld], threshold)
            weights[withheld] = np.where(priorities > threshold, sampled, 0)
        kept = self.take(np.flatnonzero(weights))
        kept.records["weight"] = weights[weights > 0]
        return kept

    def get_state(self) -> State:
        rows = self.rows
        return {
            "cells": rows.features,
            "targets": rows.targets,
            "starts": rows.sequence_offsets,
            "records": {name: self.records[name] for name in self.records.dtype.names or ()},
        }

    @classmethod
    def load(cls, state: State) -> ReplayBuffer:
        shares = state["records"]["shares"]
        records = np.empty(len(shares), build_record_type(shares.shape[2]))
        for name, values in state["records"].items():
            records[name] = values
        return cls(Batch(state["cells"], state["targets"], state["starts"]), records)
