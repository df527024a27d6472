"""Decision policies: mapping the positive class's probability to approve, refer or decline."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from neurode.analysis.approvals import add_approval_ratios, compute_decision_rates, get_risks
from neurode.analysis.group_risks import ALL, GroupRisks
from neurode.analysis.reasons import ReasonCodes
from neurode.analysis.summary import Summary
from neurode.arrays import F64, Bools, Floats, Ints
from neurode.data.schema import Schema
from neurode.errors import InvalidInput
from neurode.strict import Strict

Decision = Literal["approve", "refer", "decline"]
Probability = Annotated[float, Field(ge=0, le=1)]

_DECISIONS: tuple[Decision, ...] = ("approve", "refer", "decline")
_RATE_KEYS = ("approval_rate", "referral_rate", "decline_rate")
_APPROVE, _REFER, _DECLINE = range(3)


class Costs(Strict):
    """The misclassification costs, in any one unit."""

    bad_approved: float = Field(gt=0, le=1e15)
    """The loss on approving a case that goes bad."""
    good_declined: float = Field(gt=0, le=1e15)
    """The gain forgone on declining a case that would have been good."""


class Policy(Strict):
    """Decides on the probability of the positive class, which is the adverse one."""

    threshold: Probability | None = None
    """Approve below this probability and decline from it upwards."""
    costs: Costs | None = None
    """In place of `threshold`: use the threshold that minimizes the expected cost."""
    refer: tuple[Probability, Probability] | None = None
    """Refer to a person from the first probability up to, but not including, the second."""
    refer_unreliable: bool | None = True
    """Refer a row whatever its risk if a number is far out of range, or too much is missing. Null,
    as in a policy that release 0.1.0 stored, is false until the model is retrained."""
    reasons: ReasonCodes | None = None
    """The lender's own reason codes, which replace the default reasons. They must cover every
    feature."""
    acknowledge_protected: list[str] = []
    """The features named like a protected attribute, such as sex, that decisions may depend on."""

    @model_validator(mode="after")
    def _validate_thresholds(self) -> Self:
        if self.threshold is not None and self.costs is not None:
            raise ValueError("Give either 'threshold' or 'costs', not both.")
        threshold, (low, high) = self.effective_threshold, self.referral_band
        if self.refer is None and threshold is None:
            raise ValueError("Give a 'threshold', the 'costs' of the two errors, or 'refer'.")
        if self.refer is not None and low >= high:
            raise ValueError(f"'refer' must be [low, high] with low < high, got {[low, high]}.")
        if threshold is not None and not low <= threshold <= high:
            raise ValueError(f"'refer' {[low, high]} must contain the threshold, {threshold:.4g}.")
        return self

    @property
    def effective_threshold(self) -> float | None:
        """`threshold`, or the one derived from `costs`."""
        if self.costs is None:
            return self.threshold
        return self.costs.good_declined / (self.costs.good_declined + self.costs.bad_approved)

    def validate_schema(self, schema: Schema) -> None:
        if schema.positive is None:
            message = f"'policy' needs a target with two classes, got {len(schema.classes)}."
            raise InvalidInput("policy_needs_two_classes", message)

    def compute_decisions(
        self, schema: Schema, outputs: Floats, is_unreliable: Bools | None = None
    ) -> list[Decision]:
        """`is_unreliable` is from `ReferralCheck.find_unreliable`."""
        codes = self._compute_codes(get_risks(schema, outputs), is_unreliable)
        return [_DECISIONS[code] for code in codes.tolist()]

    def build_report(self, summary: Summary) -> dict[str, Any]:
        """Return the thresholds, and in `expected` their rates on the held-out rows, if any."""
        self.validate_schema(summary.schema)
        curve, (low, high) = summary.approvals, self.referral_band
        expected = curve and {"rows": curve.row_count, **curve.estimate_rates(low, high)}
        return {
            "threshold": self.effective_threshold,
            "approve_below": low,
            "decline_from": high,
            "refer_unreliable": bool(self.refer_unreliable),
            "expected": expected,
        }

    def build_group_report(self, risks: GroupRisks) -> list[dict[str, Any]]:
        """Return each group's decision rates over all its rows, and error rates on scored ones."""
        groups, strata, is_unreliable = risks.keys.T
        codes = self._compute_codes(risks.risks, is_unreliable.astype(bool))
        counts, weights = np.zeros((2, len(risks.values), len(_DECISIONS), ALL + 1))
        np.add.at(counts, (groups, codes, strata), risks.counts)
        np.add.at(weights, (groups, codes, strata), risks.weights)
        report = []
        for value, group_counts, group_weights in zip(risks.values, counts, weights, strict=True):
            scored, totals = group_weights[:, :ALL], group_weights[:, ALL]
            entry: dict[str, Any] = {"group": value, "rows": int(group_counts[:, ALL].sum())}
            entry["scored_rows"] = int(group_counts[:, :ALL].sum())
            entry |= compute_decision_rates(scored[_APPROVE], scored[_DECLINE], scored.sum(axis=0))
            entry |= zip(_RATE_KEYS, (totals / totals.sum()).tolist(), strict=True)
            report.append(entry)
        return add_approval_ratios(report, "group")

    @property
    def referral_band(self) -> tuple[float, float]:
        return self.refer or (self.effective_threshold or 0.0, self.effective_threshold or 0.0)

    def _compute_codes(self, risks: F64, is_unreliable: Bools | None) -> Ints:
        codes = np.array(self.referral_band).searchsorted(risks, side="right")
        if is_unreliable is not None and self.refer_unreliable:
            codes[is_unreliable] = _REFER
        return codes
