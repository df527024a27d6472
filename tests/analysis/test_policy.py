import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError

from neurode.analysis.adverse_class import find_adverse_class_doubt
from neurode.analysis.policy import Policy
from neurode.analysis.referral import ReferralCheck
from neurode.data.batch import UNSEEN, Batch
from neurode.data.schema import Schema
from neurode.errors import InvalidInput
from neurode.training.audit import Audit, PredictedRows
from tests.analysis.formula_models import (
    build_loan_model,
    build_regression_model,
    fit_summary,
    sample_applicants,
)

SCHEMA = build_loan_model().schema


def build_outputs(*risks):
    return np.array([[risk, 1 - risk] for risk in risks])


def test_decisions_follow_threshold_costs_and_referral_band():
    risks = build_outputs(0.1, 0.2, 0.3, 0.4)
    by_costs = Policy(costs={"bad_approved": 4, "good_declined": 1})
    assert by_costs.compute_decisions(SCHEMA, risks) == ["approve", "decline", "decline", "decline"]
    banded = Policy(threshold=0.3, refer=(0.2, 0.4))
    assert banded.compute_decisions(SCHEMA, risks) == ["approve", "refer", "refer", "decline"]


def test_report_and_threshold_table_match_held_out_decisions():
    model, (inputs, targets) = build_loan_model(), sample_applicants(1000)
    summary, policy = fit_summary(model, inputs, targets), Policy(refer=(0.15, 0.4))
    decisions = np.array(policy.compute_decisions(SCHEMA, model.compute_outputs(Batch(inputs))))
    expected = policy.build_report(summary)["expected"]
    assert expected["approval_rate"] == pytest.approx((decisions == "approve").mean())
    assert expected["referral_rate"] == pytest.approx((decisions == "refer").mean())
    assert expected["bad_rate"] == pytest.approx((targets[decisions == "approve"] == 0).mean())
    (table_row,) = [
        table_row for table_row in summary.metrics["thresholds"] if table_row["threshold"] == 0.15
    ]
    assert table_row["bad_rate"] == expected["bad_rate"]
    assert policy.build_report(fit_summary(model, inputs))["expected"] is None


def test_group_report_has_approval_and_error_rates():
    columns, targets = pl.DataFrame({"g": [None, *"aaaa"]}), np.array([[1.0], [0], [1], [1], [1]])
    outputs = build_outputs(0.1, 0.1, 0.1, 0.9, 0.9)
    rows = PredictedRows(columns, outputs, outputs.argmax(axis=1))
    [risks] = Audit(SCHEMA, rows, rows, targets).list_group_risks()
    a, unknown = Policy(threshold=0.5).build_group_report(risks)
    assert (a["group"], a["rows"], a["approval_rate"], a["approval_ratio"]) == ("a", 4, 0.5, 1)
    assert (a["bad_rate"], a["bad_approved"], a["good_declined"]) == (0.5, 1, 2 / 3)
    assert (unknown["group"], unknown["bad_approved"], unknown["approval_ratio"]) == (None,) * 3


def test_a_tiny_group_does_not_set_the_highest_rate_and_codes_are_not_binned():
    codes = np.array([1] * 400 + [2] * 400 + [*range(21, 36)])
    outputs = build_outputs(*[0.1, 0.9] * 200, *[0.1, 0.9, 0.9, 0.9] * 100, *[0.1] * 15)
    rows = PredictedRows(pl.DataFrame({"race": codes}), outputs, outputs.argmax(axis=1))
    audit = Audit(SCHEMA, rows, rows, np.zeros((len(codes), 1)))
    by_policy = Policy(threshold=0.5).build_group_report(*audit.list_group_risks())
    for groups in (audit.compute_group_metrics()["race"], by_policy):
        assert [group["approval_ratio"] for group in groups] == [1, 0.5, 2]


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"threshold": 1.5},
        {"threshold": 0.2, "costs": {"bad_approved": 1, "good_declined": 1}},
        {"threshold": 0.6, "refer": (0.2, 0.4)},
        {"refer": (0.4, 0.2)},
    ],
)
def test_inconsistent_policy_is_rejected(fields):
    with pytest.raises(ValidationError):
        Policy(**fields)


def test_policy_requires_two_classes():
    with pytest.raises(InvalidInput, match="two classes"):
        Policy(threshold=0.5).validate_schema(build_regression_model("x", "y", None).schema)


@pytest.mark.parametrize(
    ("target", "positive", "other", "share", "is_supported"),
    [
        ("outcome", "good", "bad", 0.5, False),
        ("outcome", "good", "bad", 0.2, False),
        ("outcome", "bad", "good", 0.5, True),
        ("status", "Fully Paid", "Charged Off", 0.3, False),
        ("status", "not paid", "paid", 0.45, True),
        ("isDefault", "0", "1", 0.3, False),
        ("repaid", "no", "yes", 0.45, True),
        ("class", "2", "1", 0.3, True),
        ("y", "1", "0", 0.48, False),
    ],
)
def test_a_guessed_adverse_class_needs_support(target, positive, other, share, is_supported):
    fields = {"classes": [positive, other], "baseline": [share, 1 - share], "positive": positive}
    schema = Schema(features=[], task="classification", targets=[target], **fields)
    assert (find_adverse_class_doubt(schema) is None) == is_supported


def test_only_empty_or_far_out_rows_are_unreliable():
    model = build_loan_model()
    debt, *others = model.schema.features
    model.schema = model.schema.replace_features(
        [debt.model_copy(update={"missing": True}), *others]
    )
    check = ReferralCheck.from_summary(fit_summary(model, sample_applicants(1000)[0]))
    assert check.find_unreliable(Batch(sample_applicants(1000, seed=1)[0])).mean() < 0.005
    nan = np.nan
    rows = [[nan, 5e4, 0, 42], [35, 5e4, UNSEEN, nan], [nan, nan, UNSEEN, nan], [350, 5e4, 0, 42]]
    assert check.find_unreliable(Batch(np.array(rows))).tolist() == [False, False, True, True]
