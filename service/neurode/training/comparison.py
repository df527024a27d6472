"""Two versions on the same rows: paired differences with 95% intervals, and swap sets."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from neurode.analysis.approvals import compute_decision_rates, get_risks, is_positive
from neurode.arrays import F64, Bools, Floats, Ints
from neurode.data.schema import Schema
from neurode.training.discrimination import Ranking
from neurode.training.metrics import MIN_PROBABILITY, Metrics, compute_metrics, compute_ratio

RATE_NAMES = {"approve": "approval_rate", "refer": "referral_rate", "decline": "decline_rate"}
_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class ScoredRows:
    """One version's predictions. Every array has one item for each row."""

    schema: Schema
    outputs: Floats
    labels: Ints
    targets: F64
    """As in `Batch`, and NaN where the outcome is unknown."""
    decisions: list[str] | None
    """None if the version has no policy."""
    weights: F64 | None = None

    @cached_property
    def is_labelled(self) -> Bools:
        """A row of weight 0 counts as having no outcome."""
        return np.asarray(~np.isnan(self.targets).all(axis=1) & (self.row_weights > 0))

    @cached_property
    def is_bad(self) -> Bools:
        return is_positive(self.schema, self.targets)

    @cached_property
    def row_weights(self) -> F64:
        return np.ones(len(self.labels)) if self.weights is None else self.weights

    def find_decision(self, decision: str) -> Bools:
        """Without a policy, the positive label is a decline, and the other an approval."""
        by_label = np.where(self.labels == self.schema.positive_index, "decline", "approve")
        decisions = by_label if self.decisions is None else np.array(self.decisions)
        return np.asarray(decisions == decision)

    def compute_metrics(self) -> Metrics | None:
        if not (mask := self.is_labelled).any():
            return None
        weights = None if self.weights is None else self.weights[mask]
        arrays = self.targets[mask], self.outputs[mask]
        return compute_metrics(self.schema, *arrays, self.labels[mask], weights)

    def compute_decision_rates(self) -> Metrics | None:
        """Approval, referral and decline rates count every row, and the others labelled rows."""
        if self.schema.positive is None:
            return None
        weights, outcomes = self.row_weights, [self.is_labelled & ~self.is_bad, self.is_bad]
        masks = self.find_decision("approve"), self.find_decision("decline"), True
        counts = [np.array([weights @ (mask & each) for each in outcomes]) for mask in masks]
        shares = {
            name: compute_ratio(weights @ self.find_decision(decision), weights.sum())
            for decision, name in RATE_NAMES.items()
        }
        source = {"approvals_by": "label" if self.decisions is None else "policy"}
        return source | compute_decision_rates(*counts) | shares


class _Estimate(NamedTuple):
    value: float
    influences: F64
    """[rows]: each row's term in the error of `value`. Their squares sum to its variance."""


def compare_rows(reference: ScoredRows, candidate: ScoredRows) -> dict[str, Any]:
    """Return `candidate` minus `reference` under `differences`, and the `swap_sets`."""
    is_labelled = reference.is_labelled & candidate.is_labelled
    positive, swap_sets = reference.schema.positive, None
    if reference.schema.task == "regression":
        differences = _compare_errors(reference, candidate)
    else:
        estimates = (_estimate_losses(rows, is_labelled) for rows in (reference, candidate))
        differences = _subtract_each(*estimates)
    if positive is not None and positive == candidate.schema.positive:
        differences |= _compare_rankings(reference, candidate, is_labelled)
        differences |= _subtract_each(_estimate_rates(reference), _estimate_rates(candidate))
        swap_sets = _describe_swap_sets(reference, candidate)
    counts = {"rows": len(is_labelled), "labelled": int(is_labelled.sum())}
    return counts | {"differences": differences, "swap_sets": swap_sets}


def _estimate_mean(values: Floats | Bools, mask: Bools, weights: F64) -> _Estimate | None:
    """The weighted mean over `mask`. None with fewer than two rows."""
    weights, values = weights * mask, np.where(mask, values, 0.0)
    if (row_count := np.count_nonzero(weights)) < 2:
        return None
    mean = float(np.average(values, weights=weights))
    scale = np.sqrt(row_count / (row_count - 1)) / weights.sum()
    return _Estimate(mean, scale * weights * (values - mean))


def _format_difference(difference: float, standard_error: float) -> Metrics:
    margin = _Z * standard_error
    return {"difference": difference, "interval": [difference - margin, difference + margin]}


def _subtract_each(
    reference: dict[str, _Estimate | None], candidate: dict[str, _Estimate | None]
) -> Metrics:
    differences: Metrics = dict.fromkeys(reference)
    for name, old in reference.items():
        if old and (new := candidate[name]):
            error = float(np.linalg.norm(new.influences - old.influences))
            differences[name] = _format_difference(new.value - old.value, error)
    return differences


def _estimate_losses(rows: ScoredRows, mask: Bools) -> dict[str, _Estimate | None]:
    actual, outputs = np.nan_to_num(rows.targets[:, 0]).astype(np.int64), rows.outputs
    likelihoods = outputs[np.arange(len(actual)), actual].astype(np.float64)
    values: dict[str, Floats | Bools] = {
        "accuracy": rows.labels == actual,
        "brier": np.einsum("ij,ij->i", outputs, outputs, dtype=np.float64) - 2 * likelihoods + 1,
        "log_loss": -np.log(np.maximum(likelihoods, MIN_PROBABILITY)),
    }
    return {name: _estimate_mean(each, mask, rows.row_weights) for name, each in values.items()}


def _estimate_rates(rows: ScoredRows) -> dict[str, _Estimate | None]:
    is_approved, weights = rows.find_decision("approve"), rows.row_weights
    return {
        "approval_rate": _estimate_mean(is_approved, np.ones_like(is_approved), weights),
        "bad_rate": _estimate_mean(rows.is_bad, is_approved & rows.is_labelled, weights),
    }


def _compare_rankings(reference: ScoredRows, candidate: ScoredRows, mask: Bools) -> Metrics:
    old, new = (
        Ranking(
            get_risks(rows.schema, rows.outputs[mask]), rows.is_bad[mask], rows.row_weights[mask]
        )
        for rows in (reference, candidate)
    )
    if (auc := new.compare_auc(old)) is None:
        return {"auc": None, "gini": None}
    return {
        "auc": _format_difference(*auc),
        "gini": _format_difference(2 * auc.difference, 2 * auc.standard_error),
    }


def _compare_errors(reference: ScoredRows, candidate: ScoredRows) -> Metrics:
    """By target. A single target's differences are also at the top level."""
    by_target = {
        name: _subtract_each(_estimate_errors(reference, name), _estimate_errors(candidate, name))
        for name in reference.schema.targets
    }
    first, *others = by_target.values()
    return ({} if others else first) | {"targets": by_target}


def _estimate_errors(rows: ScoredRows, target_name: str) -> dict[str, _Estimate | None]:
    index = rows.schema.targets.index(target_name)
    errors = np.abs(rows.outputs[:, index] - rows.targets[:, index])
    mse, mae = (_estimate_mean(errors**k, ~np.isnan(errors), rows.row_weights) for k in (2, 1))
    # The delta method. With no error at all, every influence is already 0.
    rmse = mse and _Estimate(mse.value**0.5, mse.influences / (2 * mse.value**0.5 or 1))
    return {"rmse": rmse, "mae": mae}


def _describe_swap_sets(reference: ScoredRows, candidate: ScoredRows) -> Metrics:
    """A referral is not an approval."""
    old, new = reference.find_decision("approve"), candidate.find_decision("approve")
    masks = {
        "swap_in": new & ~old,
        "swap_out": old & ~new,
        "both": old & new,
        "neither": ~(old | new),
    }
    weights, is_labelled = reference.row_weights, reference.is_labelled
    return {
        name: {
            "rows": int(mask.sum()),
            "share": compute_ratio(weights @ mask, weights.sum()),
            "labelled": int((mask & is_labelled).sum()),
            "bad_rate": compute_ratio(
                weights @ (mask & reference.is_bad), weights @ (mask & is_labelled)
            ),
        }
        for name, mask in masks.items()
    }
