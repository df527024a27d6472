"""What clients are told about the update guard and about the effect of online learning."""

from typing import Literal, TypedDict

import numpy as np

from neurode.learning import label_checks, replay
from neurode.learning.buffer import ACCEPTED, HELD
from neurode.learning.replay import Anchors
from neurode.learning.state import HoldReason, OnlineState

_EXPLANATIONS: dict[HoldReason, str] = {
    "unbalanced_labels": "their labels are not in the proportions that the model expects, as when "
    "a batch is sorted by its outcome. They are learned once later rows balance them",
    "contradictory_labels": "their labels contradict the model, as when labels are swapped or a "
    "sensor is stuck. Correct them",
    "forgetting": "learning them would change predictions far from these rows. They are tried "
    "again with the next rows",
    "higher_error": "learning them would make the model worse than its frozen version. They are "
    "tried again with the next rows",
}
_MIN_RELATIVE_CHANGE = 0.02


class GuardStatus(TypedDict):
    status: Literal["passed", "holding"]
    held_rows: int
    reason: HoldReason | None
    detail: str | None


class Verdict(TypedDict):
    result: Literal["better", "same", "worse", "unknown"]
    rows: int
    taught_error_ratio: float | None
    untaught_error_ratio: float | None


def describe_guard(state: OnlineState) -> GuardStatus:
    reason = state.hold_reason
    if reason is None:
        return {"status": "passed", "held_rows": 0, "reason": None, "detail": None}
    row_count = state.held_row_count
    detail = (
        f"{row_count:,} rows are stored but not in the served weights, because "
        f"{_EXPLANATIONS[reason]}. An admin can accept them with POST /live/accept, or discard "
        "them with DELETE /live/held."
    )
    return {"status": "holding", "held_rows": row_count, "reason": reason, "detail": detail}


def compute_verdict(state: OnlineState) -> Verdict | None:
    """Compare the online model with its frozen version on the accepted examples, whose labels are
    balanced, and on the anchors that those examples do not visit."""
    reference, buffer = state.reference, state.buffer
    if not reference.is_supervised or not buffer:
        return None
    accepted = buffer.find(ACCEPTED)
    losses = buffer.records["losses"][accepted]
    live, frozen = losses[~np.isnan(losses[:, 0])].T
    verdict = Verdict(
        result="unknown", rows=len(live), taught_error_ratio=None, untaught_error_ratio=None
    )
    is_incomplete = buffer.records["status"][-1] == HELD
    if len(live) >= label_checks.count_required_examples(reference, buffer) and not is_incomplete:
        gains = frozen - live
        margin = max(2 * gains.std() / np.sqrt(len(gains)), _MIN_RELATIVE_CHANGE * frozen.mean())
        verdict["taught_error_ratio"] = float(live.sum() / max(frozen.sum(), 1e-12))
        verdict["result"] = "same"
        if abs(gains.mean()) > margin:
            verdict["result"] = "better" if gains.mean() > 0 else "worse"
    anchors = state.anchors or Anchors.create(reference, reference.anchor_outputs)
    if anchors is not None and len(accepted):
        anchors = anchors.with_coverage(reference, buffer, np.random.default_rng(0))
        drift = anchors.measure_drift(reference, state.model)
        verdict["untaught_error_ratio"] = 1 + drift
        if drift > 2 * replay.MAX_DRIFT:
            verdict["result"] = "worse"
    return verdict
