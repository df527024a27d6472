"""The update guard's checks on labels. They read sums over whole requests, never the order of the
rows within one."""

import math

import numpy as np

from neurode.arrays import F64, Bools, Ints
from neurode.data.batch import Batch
from neurode.data.binding import invert_differencing
from neurode.data.targets import get_target_floors
from neurode.errors import MAX_LISTED_CELLS, BadCell, InvalidInput
from neurode.learning.buffer import ACCEPTED, HELD, QUARANTINED, Records, ReplayBuffer
from neurode.learning.reference import Reference

COUNTED, OBSERVED, FROZEN, SERVED = range(4)
"""The rows of a record's `shares`."""

MAX_TARGET_SPANS = 10
_MAX_NEGATIVE_RMSES = 4
_MAX_LOG_LIKELIHOOD_RATIO = 6.0
"""About 3.5 standard errors. A smaller difference between label shares is sampling noise."""
_MODEL_SAMPLE_SIZE = 8000
"""A model's expected shares are taken to be as uncertain as the shares of this many rows."""
_MAX_ODDS_RATIO = 3.5
"""A larger shift in a class's odds is taken for a sample that was selected by its label."""
_MAX_BRIDGE_RANGE = 2.0
"""The 1% point of Kuiper's statistic, in standard errors."""
_MIN_IMPURITY_SUM = 40
"""A sample can show a shift once it is expected to hold about 20 rows of the rarer class."""
_CONTRADICTION_THRESHOLD, _CONTRADICTION_Z_SCORE = 12.0, 3.0
_DECISIVE_EVIDENCE = 4.0
"""Right after a quarantine, this log likelihood ratio shows whether the fault continues."""
_SMOOTHING = 0.1
_REFERENCE_EXAMPLES = 256


def check_target_range(reference: Reference, rows: Batch, outputs: F64) -> None:
    """Reject a numeric target that is far from both the training range and its prediction, or
    further below its floor than noise explains."""
    schema = reference.schema
    if schema.task != "regression" or rows.targets is None:
        return
    margin = MAX_TARGET_SPANS * reference.target_span
    low, high = reference.target_range * (not schema.predicts_change)
    is_outside = (rows.targets < low - margin) | (rows.targets > high + margin)
    is_outside &= (rows.targets < outputs - margin) | (rows.targets > outputs + margin)
    message = (
        f"is outside the training range by more than {MAX_TARGET_SPANS} times that range's width"
    )
    remedy = "that includes such values"
    if not is_outside.any():
        values = invert_differencing(schema, rows, rows.targets)
        floors = np.minimum(get_target_floors(schema), reference.target_range[0])
        is_outside = values < floors - _MAX_NEGATIVE_RMSES * reference.residual_scale
        message = "is negative, which this version never predicts"
        remedy = 'with "nonnegative": false'
    if not is_outside.any():
        return
    indexes = np.arange(len(rows.features)) if rows.source_indices is None else rows.source_indices
    if len(rows.targets) != len(rows.features):
        indexes = indexes[rows.offsets[:-1]]
    cells = [
        BadCell(int(indexes[prediction]), schema.targets[column], f"The target {message}.")
        for prediction, column in np.argwhere(is_outside)[:MAX_LISTED_CELLS].tolist()
    ]
    raise InvalidInput(
        "target_out_of_range",
        f"Row {cells[0].row}: '{cells[0].column}' {message}, so no row was learned. Check the "
        f"sensor and the units, or train a new version {remedy}.",
        cells,
    )


def compute_shares(reference: Reference, targets: F64, frozen: F64, served: F64) -> F64:
    """[predictions, 4, outputs]: whether the row counts, its label, and the label's probability
    under each model. A number's label is whether it exceeds the training mean."""
    if reference.schema.classes:
        return np.stack([np.ones_like(targets), targets, frozen, served], axis=1)
    mean, scale = np.array(reference.schema.baseline), reference.residual_scale
    # Selecting rows by their target cannot explain a residual of over 3 standard deviations.
    counted = np.abs(targets - served) <= 3 * scale
    # The logistic function of 1.7 z is within 0.01 of the normal distribution function.
    expected = [0.5 + 0.5 * np.tanh(0.85 * (each - mean) / scale) for each in (frozen, served)]
    return np.stack([counted, targets > mean, *expected], axis=1) * counted[:, None]


def compute_evidence(reference: Reference, targets: F64, served: F64) -> F64:
    """[predictions, 2]: two scores that both have a positive mean only if the labels contradict
    the model. Neither rises because rows were selected by their label."""
    if not reference.schema.classes:
        limit = np.maximum(4 * reference.residual_scale, reference.target_span / 4)
        is_outlier = (np.abs(targets - served) > limit).any(axis=1, keepdims=True)
        return np.where(is_outlier, 2.5, -1.0).repeat(2, axis=1)
    base = np.maximum(reference.base_shares, 1e-6)
    outputs = reference.calibrate(reference.anchor_outputs) if reference.anchors else served
    mean, variance = np.maximum(outputs.mean(axis=0), 1e-6), outputs.var(axis=0) + 1e-6
    labels = targets.argmax(axis=1)
    probability = served[np.arange(len(labels)), labels]
    # The log likelihood ratio of the base rates to the model.
    ratio = -np.log(_SMOOTHING + (1 - _SMOOTHING) * probability / base[labels])
    # A calibrated model gives a true label `variance / mean` more than its mean probability.
    threshold = mean + variance / mean / 3
    return np.column_stack([ratio, (threshold[labels] - probability) / np.sqrt(variance[labels])])


def find_contradiction(reference: Reference, buffer: ReplayBuffer) -> Ints:
    """The indexes of the most recent requests whose labels contradict the model, if any."""
    if _follows_quarantine(buffer):
        return _find_end_of_fault(buffer)
    indexes = np.flatnonzero(buffer.records["status"] != QUARANTINED)[::-1]
    sums = buffer.records["evidence"].take(indexes, axis=0).cumsum(axis=0)
    ends = np.flatnonzero(sums[:, 0] >= _CONTRADICTION_THRESHOLD)
    if len(ends):
        is_significant = sums[ends, 1] >= _CONTRADICTION_Z_SCORE * np.sqrt(ends + 1)
        if reference.schema.classes:
            # A run of one label is unbalanced, and later rows can balance it.
            counts = buffer.records["shares"][indexes, OBSERVED].cumsum(axis=0)[ends]
            is_significant &= counts.max(axis=1) < ends + 1
        ends = ends[is_significant & _mark_request_ends(buffer.records["request"][indexes])[ends]]
    return indexes[: ends[sums[ends, 0].argmax()] + 1] if len(ends) else ends


def _find_end_of_fault(buffer: ReplayBuffer) -> Ints:
    """The examples after the last quarantined one, up to the most likely change point. None while
    the evidence shows neither that the fault continues nor that it has ended."""
    indexes = np.arange(buffer.find(QUARANTINED)[-1] + 1, len(buffer))
    records = buffer.records[indexes]
    ends = np.flatnonzero(_mark_request_ends(records["request"])[: len(indexes)]) + 1
    sums = np.concatenate([[0], records["evidence"][:, 0].cumsum()])
    end = max([0, *ends], key=sums.__getitem__)
    is_decided = max(sums[end], sums[end] - sums[-1]) >= _DECISIVE_EVIDENCE
    return indexes[: end if is_decided else 0]


def _follows_quarantine(buffer: ReplayBuffer) -> bool:
    """Whether no example has been accepted since the last one was quarantined."""
    quarantined = buffer.find(QUARANTINED)
    return len(quarantined) > 0 and ACCEPTED not in buffer.records["status"][quarantined[-1] :]


def count_required_examples(reference: Reference, buffer: ReplayBuffer) -> int:
    """How many examples it takes to tell a shift in the labels from a sorted stream."""
    impurity = 1 - np.square(reference.base_shares).sum() if reference.schema.classes else 0.5
    return min(math.ceil(_MIN_IMPURITY_SUM / max(impurity, 1e-3)), buffer.capacity // 2)


def find_releasable(reference: Reference, buffer: ReplayBuffer) -> Ints:
    """The indexes of the held examples that are safe to learn now."""
    held, records = buffer.find(HELD), buffer.records
    if not len(held) or not reference.is_supervised:
        return held
    required = count_required_examples(reference, buffer)
    last_accepted = buffer.find(ACCEPTED).max(initial=-1)
    if _follows_quarantine(buffer):
        # The fault may still be active, so the rows that follow it need their own evidence.
        following = records["evidence"][buffer.find(QUARANTINED)[-1] + 1 :, 0]
        if len(following) < required and following.sum() > -_DECISIVE_EVIDENCE:
            return held[:0]
    # The learner fits the whole buffer, so rows that leave it balanced can do no harm.
    candidates = np.concatenate([buffer.find(ACCEPTED), held])
    is_in_order = len(candidates) == len(buffer) and last_accepted < held[0]
    pooled_records = records if is_in_order else records.take(candidates)
    pooled = _LabelShares(pooled_records)
    if any(pooled.match(expected).all() for expected in pooled.predict()):
        return held
    if _is_balanced_or_shifted(reference, pooled_records, max(required, len(held))):
        return held
    # Rows that nothing balances must not block the ordinary requests that follow them.
    recent = held[held > last_accepted]
    if len(held) > required and _is_balanced_or_shifted(reference, records.take(recent), required):
        return recent[_find_request_start(records["request"][recent], required) :]
    return held[:0]


def _is_balanced_or_shifted(reference: Reference, records: Records, count: int) -> bool:
    """Judge the shortest run of whole requests at the end that has `count` examples."""
    if len(records) < count:
        return False
    shares = _LabelShares(records[_find_request_start(records["request"], count) :])
    return any(
        (shares.match(expected) | shares.is_steady_shift(expected)).all()
        for expected in (*shares.predict(), reference.base_shares)
    )


def _find_request_start(requests: Ints, count: int) -> int:
    """The index at which the request that holds the `count`-th example from the end starts."""
    earlier = np.flatnonzero(_mark_request_ends(requests)[: len(requests) - count])
    return int(earlier.max(initial=-1)) + 1


def _mark_request_ends(requests: Ints) -> Bools:
    return np.append(requests[1:] != requests[:-1], True)


def _logit(shares: F64) -> F64:
    return np.log(shares / (1 - shares))


class _LabelShares:
    """The share of each label among some examples, and tests of it against an expected share."""

    def __init__(self, records: Records) -> None:
        self._records, self._weights = records, records["weight"]
        self._totals = self._sum(len(records))
        design_effect = self._weights @ self._weights / self._weights.sum()
        self._sample_size = self._totals[COUNTED] / design_effect
        self._observed = self._to_shares(self._totals)[OBSERVED]

    def _sum(self, count: int) -> F64:
        shares = self._records["shares"][:count].astype(np.float64)
        return np.tensordot(self._weights[:count], shares, 1)

    @staticmethod
    def _to_shares(totals: F64) -> F64:
        return np.asarray((totals / np.maximum(totals[COUNTED], 1e-9)).clip(1e-6, 1 - 1e-6))

    def predict(self) -> tuple[F64, F64]:
        """The shares expected by the weights served as each example arrived, and by the weights
        served at the start. The latter are estimated as a shift of the frozen version's odds."""
        shares = self._to_shares(self._totals)
        start = _logit(self._to_shares(self._sum(_REFERENCE_EXAMPLES)))
        logits = _logit(shares[FROZEN]) + start[SERVED] - start[FROZEN]
        return shares[SERVED], 1 / (1 + np.exp(-logits))

    def match(self, expected: F64) -> Bools:
        """[outputs]: whether sampling noise explains the difference from `expected`."""
        observed, expected = self._observed, expected.clip(1e-6, 1 - 1e-6)
        divergence = observed * np.log(observed / expected)
        divergence += (1 - observed) * np.log((1 - observed) / (1 - expected))
        threshold = _MAX_LOG_LIKELIHOOD_RATIO + math.log(max(len(observed) / 2, 1))
        sample_size = self._sample_size / (1 + self._sample_size / _MODEL_SAMPLE_SIZE)
        return np.asarray(sample_size * divergence <= threshold)

    def is_steady_shift(self, expected: F64) -> Bools:
        """[outputs]: whether the difference from `expected` is moderate, and is spread evenly
        over the requests. In a stream that is sorted by label, it is concentrated in a few."""
        observed, expected = self._observed, expected.clip(1e-6, 1 - 1e-6)
        is_moderate = np.abs(_logit(observed) - _logit(expected)) <= math.log(_MAX_ODDS_RATIO)
        if not is_moderate.any():
            return np.asarray(is_moderate)
        shares = self._records["shares"] * self._weights[:, None, None]
        ends = _mark_request_ends(self._records["request"])
        cumulative = shares.cumsum(axis=0)[ends] / np.maximum(self._totals[COUNTED], 1e-9)
        bridge = cumulative - cumulative[:, COUNTED, None] * cumulative[-1]
        deviation = np.sqrt(observed * (1 - observed) / np.maximum(self._sample_size, 1))
        residual_range = np.ptp(bridge[:, OBSERVED] - bridge[:, FROZEN], axis=0)
        # Over several sorted batches, a real shift outgrows what one incomplete batch can cause.
        is_persistent = np.abs(observed - expected) >= 3 * np.ptp(bridge[:, OBSERVED], axis=0)
        is_steady = residual_range <= _MAX_BRIDGE_RANGE * deviation
        return np.asarray(is_moderate & (is_steady | is_persistent))
