"""Mapping contributions to a lender's reason codes."""

import numpy as np
import pytest
from pydantic import ValidationError

from neurode.analysis.explain import Explainer
from neurode.analysis.policy import Policy
from neurode.analysis.reasons import ReasonMapper
from neurode.data.batch import Batch
from neurode.data.schema import Feature, Schema
from tests.analysis.formula_models import build_loan_model, fit_summary, sample_applicants

SCHEMA = Schema(features=[Feature(name=n, type="number") for n in "abcdef"], task="unsupervised")


def build_policy(*groups, missing=""):
    reasons = [{"code": group, "message": "Text", "columns": list(group)} for group in groups]
    if missing:
        reasons += [{"code": 99, "message": "Text", "columns": [missing], "when": "not_supplied"}]
    return Policy(threshold=0.5, reasons=reasons)


def list_reasons(policy, contributions, row=(0,) * 6):
    mapper = ReasonMapper(policy.reasons, SCHEMA)
    reasons = mapper.build_reasons(np.array(row, float), np.array(contributions, float))
    return [(each["code"], each["contribution"], "".join(each["columns"])) for each in reasons]


def test_a_group_is_ranked_by_the_sum_of_its_columns():
    # Neither a nor b is among the four largest columns, and e is cancelled by f.
    reasons = list_reasons(build_policy("ab", "c", "d", "ef"), [3, 4, 5, 6, 9, -10])
    assert reasons == [("ab", 7, "ba"), ("d", 6, "d"), ("c", 5, "c")]


def test_there_are_at_most_four_reasons():
    reasons = list_reasons(build_policy(*"abcdef"), [1, 2, 3, 4, 5, 6])
    assert [code for code, _, _ in reasons] == list("fedc")


def test_a_missing_value_can_have_its_own_reason():
    policy, contributions = build_policy("abcdef", missing="a"), [5, 2, 0, 0, 0, 0]
    assert list_reasons(policy, contributions) == [("abcdef", 7, "abcdef")]
    reasons = list_reasons(policy, contributions, [np.nan, np.nan, 0, 0, 0, 0])
    assert reasons == [("99", 5, "a"), ("abcdef", 2, "bcdef")]


def test_a_decline_has_a_reason_even_if_the_case_is_better_than_average_in_every_column():
    model = build_loan_model()
    summary = fit_summary(model, sample_applicants(500)[0])
    reasons = [{"code": n, "message": "Text", "columns": [n]} for n in model.schema.feature_names]
    rows = Batch(np.array([[34, 120_000, 0, 42.0]]))  # the risk is 4.4%
    approved, declined = (
        Explainer(model, summary, Policy(threshold=threshold, reasons=reasons)).explain(rows)[0]
        for threshold in (0.05, 0.02)
    )
    assert approved["reasons"] == [] and declined["contributions"] == approved["contributions"]
    assert [each["code"] for each in declined["reasons"]] == ["debt"]


@pytest.mark.parametrize(("groups", "text"), [(["ab", "bc"], "column 'b'"), (["a", "a"], "code")])
def test_an_ambiguous_map_is_rejected(groups, text):
    with pytest.raises(ValidationError, match=text):
        build_policy(*groups)
