"""The state of online learning for one version, and the step that advances it.

A step is a pure function of the state and the request, so every process that replays the update
log reaches the same weights.
"""

from dataclasses import dataclass, replace
from typing import Literal, cast

import numpy as np

from neurode.algorithms.base import Learner, Model
from neurode.analysis.stream_profile import to_output_space
from neurode.arrays import F64, Ints
from neurode.data.batch import Batch
from neurode.data.schema import Schema
from neurode.learning import examples, label_checks, replay
from neurode.learning.buffer import ACCEPTED, HELD, NO_KEY, QUARANTINED, ReplayBuffer
from neurode.learning.reference import Reference
from neurode.learning.replay import Anchors
from neurode.learning.tracking import History, TrackingMode, check_tracking
from neurode.state import State

HoldReason = Literal["unbalanced_labels", "contradictory_labels", "forgetting", "higher_error"]

_CHECK_INTERVAL = 32
"""The weights are checked once in this many examples. Fewer cannot move them far."""


@dataclass(frozen=True)
class Update:
    """One request's rows."""

    batch: Batch
    keys: Ints | None = None
    """[examples]: a later example with the same key replaces this one."""
    tracking: TrackingMode = "auto"
    replaced_keys: Ints | None = None
    """Other keys than `keys` whose examples these rows replace."""
    is_replayed: bool = False
    """The rows were acknowledged, so the check on a target's range cannot refuse them."""


@dataclass(frozen=True)
class StepResult:
    state: OnlineState
    outputs: F64
    """Each prediction's outputs from before it was learned."""
    frozen_outputs: F64
    order: Ints
    """The predictions in the order in which they were processed."""


@dataclass(frozen=True, eq=False)
class OnlineState:
    """Immutable. `model` has the last weights that passed the guard."""

    reference: Reference
    model: Model
    revision: int = 0
    buffer: ReplayBuffer | None = None
    anchors: Anchors | None = None
    """None until an update needs them. They then take their targets from `model`."""
    history: History | None = None
    unchecked_count: int = 0
    weight_failure: HoldReason | None = None

    @property
    def held_row_count(self) -> int:
        buffer = self.buffer
        return buffer.count_rows(HELD) + buffer.count_rows(QUARANTINED) if buffer else 0

    @property
    def hold_reason(self) -> HoldReason | None:
        if self.buffer is None:
            return None
        if len(self.buffer.find(QUARANTINED)):
            return "contradictory_labels"
        return (self.weight_failure or "unbalanced_labels") if len(self.buffer.find(HELD)) else None

    def apply(self, update: Update) -> StepResult:
        """Raises `InvalidInput` if the request must be refused."""
        reference, rows = self.reference, update.batch
        rng = np.random.default_rng(self.revision)
        served = np.array(self.model.compute_outputs(rows), np.float64)
        frozen = np.asarray(reference.frozen.compute_outputs(rows), np.float64)
        if not update.is_replayed:
            label_checks.check_target_range(reference, rows, served)
        is_tracked, history, targets = update.tracking == "on", self.history, rows.targets
        if targets is not None:
            if update.tracking == "auto":
                is_tracked, history = check_tracking(reference, history, targets, frozen)
            targets = to_output_space(reference.schema, targets)
        state = replace(self, revision=self.revision + len(rows.features), history=history)
        state, is_correction = state._drop_corrected(update)
        if is_tracked:
            model = cast(Learner, self.model).copy()
            served = np.asarray(model.learn(rows), np.float64)
            state = replace(state, model=model, anchors=None)

        order = np.arange(len(rows)) if is_tracked else examples.shuffle_canonically(rows, rng)
        predictions = examples.find_prediction_indexes(rows, len(served), order)
        ordered = Batch(rows.features, targets, rows.sequence_offsets).take(order)
        keys = None if update.keys is None else update.keys[order]
        outputs = served[predictions], frozen[predictions]
        added = examples.build_examples(reference, ordered, outputs, keys, state.revision)
        if is_tracked:
            added.records["status"], added.records["evidence"] = ACCEPTED, -1
        state = replace(state, buffer=state.buffer.append(added) if state.buffer else added)
        if not is_tracked:
            state, prequential = state._learn_safe_examples(len(added), is_correction, rng)
            if prequential is not None:
                served[predictions] = prequential
        state = replace(state, buffer=state.buffer and state.buffer.evict(rng))
        return StepResult(state, served, frozen, predictions)

    def accept_withheld(self) -> OnlineState:
        """Learn the withheld examples with no check. They supersede what was known there."""
        if not (buffer := self._get_withheld()):
            return self
        rng = np.random.default_rng(self.revision)
        buffer, count = buffer.release(np.arange(len(buffer)), rng)
        # The accepted examples are dropped, so the anchors must keep what they taught.
        anchors = Anchors.from_model(self.reference, self.model)
        anchors = anchors and anchors.with_coverage(self.reference, buffer, rng)
        model, round_size = cast(Learner, self.model).copy(), replay.count_round(buffer)
        replay_count = max(2 * count, replay.MAX_EXTRA_ROUNDS * round_size)
        replay.fine_tune(model, replay.sample_replay(buffer, anchors, replay_count, rng, 0), rng)
        # Later labels are compared with these examples, so they are scored by the new weights.
        buffer = examples.rescore_examples(self.reference, model, buffer)
        buffer.records["evidence"], buffer.records["losses"][:, 0] = -1, np.nan
        anchors = anchors and anchors.with_targets_from(model, 1.0)
        buffer = buffer.evict(rng)
        return replace(self, model=model, buffer=buffer, anchors=anchors, weight_failure=None)

    def discard_withheld(self) -> OnlineState:
        buffer = self.buffer and self.buffer.take(self.buffer.find(ACCEPTED))
        return replace(self, buffer=buffer, weight_failure=None)

    def inherit_withheld(self, earlier: OnlineState) -> OnlineState | None:
        """This new version's state with the examples that `earlier` withheld. None if this
        version cannot learn them, or if it encodes rows in another way."""
        buffer, schemas = earlier._get_withheld(), (self.model.schema, earlier.model.schema)
        if not buffer or not isinstance(self.model, Learner) or not _encode_alike(*schemas):
            return None
        buffer = examples.rescore_examples(self.reference, self.model, buffer)
        buffer.records["request"] -= earlier.revision
        return replace(self, buffer=buffer, revision=earlier.held_row_count)

    def drop_keys(self, keys: Ints) -> OnlineState:
        if self.buffer is None:
            return self
        kept = np.flatnonzero(~np.isin(self.buffer.records["key"], keys))
        return replace(self, buffer=self.buffer.take(kept))

    def get_keys(self) -> Ints:
        keys = self.buffer.records["key"] if self.buffer else np.empty(0, np.int64)
        return np.asarray(keys[keys != NO_KEY])

    def _drop_corrected(self, update: Update) -> tuple[OnlineState, bool]:
        """Also returns whether a dropped example had been learned."""
        keys = update.keys
        if keys is None or self.buffer is None:
            return self, False
        if update.replaced_keys is not None:
            keys = np.concatenate([keys, update.replaced_keys])
        records = self.buffer.records
        is_replaced = np.isin(records["key"], keys)
        statuses = records["status"][is_replaced]
        buffer = self.buffer.take(np.flatnonzero(~is_replaced))
        quarantined = buffer.find(QUARANTINED)
        is_contradictory = (buffer.records["evidence"][quarantined].sum(axis=0) > 0).all()
        if QUARANTINED in statuses and not is_contradictory:
            buffer = buffer.with_status(quarantined, HELD)
        return replace(self, buffer=buffer), ACCEPTED in statuses

    def _get_withheld(self) -> ReplayBuffer | None:
        buffer = self.buffer
        return buffer and buffer.take(np.flatnonzero(buffer.records["status"] != ACCEPTED))

    def _learn_safe_examples(
        self, new_count: int, is_correction: bool, rng: np.random.Generator
    ) -> tuple[OnlineState, F64 | None]:
        """The last `new_count` examples are the request's. If just those are learned, this also
        returns the outputs from before each."""
        reference, buffer = self.reference, self.buffer
        assert buffer is not None
        if len(contradictory := label_checks.find_contradiction(reference, buffer)):
            buffer = buffer.with_status(contradictory, QUARANTINED)
        withheld = replace(self, buffer=buffer, weight_failure=None)
        releasable = label_checks.find_releasable(reference, buffer)
        if not len(releasable):
            return withheld, None
        is_request = len(releasable) == new_count and releasable[0] == len(buffer) - new_count
        if is_request:
            buffer, count = buffer.with_status(releasable, ACCEPTED), new_count
        else:
            buffer, count = buffer.release(releasable, rng)

        model = cast(Learner, self.model).copy()
        anchors = self.anchors or Anchors.from_model(reference, self.model)
        released = buffer.rows.take(np.arange(len(buffer) - count, len(buffer)))
        outputs = replay.fine_tune(model, released, rng)
        if is_request and released.targets is not None:
            losses = reference.compute_losses(released.targets, outputs)
            buffer.records["losses"][-count:, 0] = examples.average_by_example(released, losses)
        is_checked = self.unchecked_count + count >= _CHECK_INTERVAL or self.anchors is None
        if anchors is not None and is_checked:
            anchors = anchors.with_coverage(reference, buffer, rng)
        replay_count = replay.count_replays(released) + is_correction * replay.count_round(buffer)
        replay.fine_tune(model, replay.sample_replay(buffer, anchors, replay_count, rng), rng)
        unchecked_count = self.unchecked_count + count
        if is_checked:
            if failure := replay.repair_weights(reference, model, buffer, anchors, rng):
                return replace(withheld, weight_failure=failure), None
            # What was learned outlives the buffer in the targets of the anchors near it.
            if anchors is not None and len(buffer.find(ACCEPTED)) > buffer.capacity:
                anchors = anchors.with_targets_from(model, min(unchecked_count / 1000, 1.0))
            unchecked_count = 0
        learned = replace(
            withheld, model=model, buffer=buffer, anchors=anchors, unchecked_count=unchecked_count
        )
        return learned, outputs if is_request else None

    def get_state(self) -> State:
        """All but the model and the revision."""
        anchors, history = self.anchors, self.history
        return {
            "buffer": self.buffer.get_state() if self.buffer else None,
            "anchors": anchors and {"targets": anchors.rows.targets, "visited": anchors.visited},
            "history": history and {"targets": history.targets, "outputs": history.outputs},
            "unchecked_count": self.unchecked_count,
            "weight_failure": self.weight_failure,
        }

    def restore_state(self, state: State) -> OnlineState:
        buffer, stored, history = state["buffer"], state["anchors"], state["history"]
        anchors = stored and Anchors.create(self.reference, stored["targets"])
        return replace(
            self,
            buffer=buffer and ReplayBuffer.load(buffer),
            anchors=anchors and replace(anchors, visited=stored["visited"]),
            history=history and History(history["targets"], history["outputs"]),
            unchecked_count=state["unchecked_count"],
            weight_failure=state["weight_failure"],
        )


def _encode_alike(first: Schema, second: Schema) -> bool:
    def describe(schema: Schema) -> object:
        inputs = [(cell.name, cell.type, cell.categories) for cell in schema.inputs]
        return inputs, schema.targets, schema.classes, schema.sequence, schema.window

    return describe(first) == describe(second)
