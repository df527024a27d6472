import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from neurode.analysis.explain import Explainer
from neurode.analysis.summary import Summary
from neurode.data.batch import Batch
from neurode.data.schema import Feature, Schema, Sequences
from neurode.errors import InvalidInput
from neurode.state import pack_state, unpack_state
from tests.analysis.formula_models import (
    FormulaModel,
    build_numeric_features,
    build_regression_model,
    fit_summary,
)


def build_noisy_problem(rows, seed):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(rows, 3))
    model = build_regression_model("abc", "yz", lambda a, b, c: [3 * a + b, 300 * a + 100 * b])
    return (
        model,
        inputs,
        model.compute_outputs(Batch(inputs)) + rng.normal(size=(rows, 2)) * [1, 50],
    )


def test_importance_is_normalized_and_sorted():
    importance = fit_summary(*build_noisy_problem(2000, 0)).metrics["importance"]
    assert list(importance) == ["a", "b", "c"]
    assert importance == pytest.approx({"a": 0.75, "b": 0.25, "c": 0}, abs=0.02)


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_intervals_cover_new_rows_for_each_target(level):
    summary = fit_summary(*build_noisy_problem(3000, 0))
    model, inputs, targets = build_noisy_problem(3000, 1)
    intervals = summary.compute_intervals(
        Batch(inputs), model.compute_outputs(Batch(inputs)), level
    )
    for target, values in zip("yz", targets.T, strict=True):
        low, high = np.array([row[target] for row in intervals]).T
        assert ((low <= values) & (values <= high)).mean() == pytest.approx(level, abs=0.03)


def test_reported_coverage_is_cross_validated():
    model, inputs, targets = build_noisy_problem(500, 0)
    targets[-100:, 0] += 100
    coverage = fit_summary(model, inputs, targets).metrics["intervals"]["coverage"]
    assert coverage == pytest.approx({"y": 0.8, "z": 0.9}, abs=0.02)


def test_unsupported_interval_is_rejected():
    model, inputs, targets = build_noisy_problem(19, 0)
    with pytest.raises(InvalidInput, match=r"at most 0\.95"):
        fit_summary(model, inputs, targets).compute_intervals(Batch(inputs), targets, 0.99)
    with pytest.raises(InvalidInput, match="between 0 and 1"):
        fit_summary(model, inputs, targets).compute_intervals(Batch(inputs), targets, 90)
    with pytest.raises(InvalidInput, match="held-out"):
        fit_summary(model, inputs).compute_intervals(Batch(inputs), targets)


def test_summary_has_no_training_values_and_bounded_size():
    summaries = [fit_summary(*build_noisy_problem(rows, 0)) for rows in (5_000, 200_000)]
    assert not np.isin(summaries[0].background.inputs, build_noisy_problem(5_000, 0)[1]).any()
    assert len(pack_state(summaries[1].get_state())) < 1.1 * len(
        pack_state(summaries[0].get_state())
    )


@pytest.mark.parametrize(
    ("schema", "rows"),
    [
        (Schema(features=build_numeric_features("ab"), task="unsupervised"), Batch(np.eye(2))),
        (
            Schema(features=[Feature(name="file", type="image")], task="transcription"),
            Batch(np.zeros((2, 0)), images=[b"", b""], texts=["a", "b"]),
        ),
        (
            Schema(
                features=build_numeric_features("ab"),
                task="classification",
                classes=list("pqr"),
                sequence=Sequences(id="id"),
            ),
            Batch(np.ones((400, 2)), np.zeros((2, 1)), sequence_offsets=np.array([0, 200, 400])),
        ),
    ],
)
def test_non_tabular_and_unsupervised_models_get_partial_summary(schema, rows):
    model, outputs = FormulaModel(schema, None), np.eye(2, 3)
    summary = Summary.load(
        schema, unpack_state(pack_state(Summary.fit(model, rows, rows, outputs).get_state()))
    )
    assert summary.region.build_warnings(rows.features) == {}
    assert (
        summary.drift.build_report(summary.drift.compute_histograms(rows.features, outputs))[
            "status"
        ]
        == "too_few_rows"
    )
    with pytest.raises(InvalidInput, match="explain"):
        Explainer(model, summary)
    with pytest.raises(InvalidInput, match="interval"):
        summary.compute_intervals(rows, outputs)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.sampled_from([1, 20]),
    arrays(
        float,
        array_shapes(min_dims=2, max_dims=2, max_side=7),
        elements=st.sampled_from([0, 1, -1e30, 1e-30, 2.5, 1e300, np.nan]),
    ),
)
def test_reports_are_finite_for_any_table(repeats, inputs):
    inputs = np.tile(inputs, (repeats, 1))
    names = [f"x{i}" for i in range(inputs.shape[1])]
    model = build_regression_model(names, "y", lambda *x: [np.tanh(np.nan_to_num(x)).sum(axis=0)])
    summary = fit_summary(model, inputs, np.ones((len(inputs), 1)))
    drift = summary.drift.build_report(
        summary.drift.compute_histograms(inputs, model.compute_outputs(Batch(inputs)))
    )
    explanation = Explainer(model, summary).explain(Batch(inputs[:1]))
    json.dumps([summary.metrics, drift, explanation], allow_nan=False)
    assert drift["status"] != "drifted"
    assert summary.region.build_warnings(inputs) == {}
