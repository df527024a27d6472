"""Invariants that every algorithm must satisfy."""

import json
import math
from dataclasses import dataclass, replace

import numpy as np
import pytest

from neurode.algorithms import registry
from neurode.algorithms.base import Learner, PredictOptions, Verifier
from neurode.algorithms.registry import load_model, save_model
from neurode.analysis.explain import Explainer
from neurode.analysis.summary import Summary
from neurode.data.binding import restore_request_order
from neurode.data.row_decoder import RowDecoder
from neurode.errors import InvalidInput
from neurode.state import pack_state, unpack_state
from neurode.training.plan import make_plan
from neurode.training.run import TrainingResult, TrainingRun, train_on_table
from tests.algorithms.problems import Case, generate_cases

CASES = list(generate_cases())


@dataclass(frozen=True)
class Run:
    case: Case
    trained: TrainingResult
    checkpoints: list[bytes]
    examples: list[list[dict]]

    @property
    def model(self):
        return self.trained.model


@pytest.fixture(scope="module")
def runs():
    return {}


@pytest.fixture
def run(request, runs):
    case = request.param
    if case not in runs:
        training, checkpoints = TrainingRun(make_plan(case.table, case.spec)), []
        while not training.is_finished:
            training.run_epoch()
            checkpoints.append(pack_state(training.get_state()))
        runs[case] = Run(case, training.evaluate_model(), checkpoints, case.get_examples())
    return runs[case]


def parametrize_cases(capability=None, task=None):
    cases = [
        case
        for case in CASES
        if capability in (None, *case.algorithm.capabilities) and task in (None, case.spec.task)
    ]
    return pytest.mark.parametrize("run", cases, ids=[case.name for case in cases], indirect=True)


def decode_examples(model, examples, *, targets=False):
    body = json.dumps([row for example in examples for row in example]).encode()
    return RowDecoder(model.schema).decode_rows(body, targets=targets)


def predict_examples(model, examples):
    rows = decode_examples(model, examples)
    return restore_request_order(model.schema, rows, model.predict(rows, PredictOptions()))


def learn_examples(model, examples):
    return model.learn(decode_examples(model, examples, targets=True))


def reload_model(model):
    return load_model(unpack_state(pack_state(save_model(model))))


def override_values(examples, **values):
    return [[row | values for row in example] for example in examples]


def flatten_tree(tree):
    if isinstance(tree, dict):
        tree = sorted(tree.items())
    if isinstance(tree, list | tuple):
        return [leaf for branch in tree for leaf in flatten_tree(branch)]
    return [tree]


def assert_finite(tree):
    numbers = [leaf for leaf in flatten_tree(tree) if np.asarray(leaf).dtype.kind == "f"]
    assert all(np.isfinite(leaf).all() for leaf in numbers)


def assert_close(actual, expected):
    approximate = [
        pytest.approx(leaf, rel=1e-4, abs=1e-5) if isinstance(leaf, float) else leaf
        for leaf in flatten_tree(expected)
    ]
    assert flatten_tree(actual) == approximate


def assert_same_model(one, other, examples):
    np.testing.assert_equal(one.export_weights(), other.export_weights())
    assert predict_examples(one, examples) == predict_examples(other, examples)


@parametrize_cases()
def test_a_seed_is_reproducible(run):
    repeated = train_on_table(run.case.table, run.case.spec)
    assert_same_model(repeated.model, run.model, run.examples[:8])
    assert repeated.metrics == run.trained.metrics


@parametrize_cases()
def test_save_and_load_change_nothing(run):
    assert_same_model(reload_model(run.model), run.model, run.examples[:8])
    assert run.model.algorithm == run.case.algorithm.name


@parametrize_cases()
@pytest.mark.parametrize("completed_fraction", [0.5, 1])
def test_a_resumed_run_ends_with_the_same_weights(run, completed_fraction):
    assert len(run.checkpoints) > 1
    resumed = TrainingRun(make_plan(run.case.table, run.case.spec))
    epoch_count = math.ceil(completed_fraction * len(run.checkpoints))
    resumed.restore_state(unpack_state(run.checkpoints[epoch_count - 1]))
    while not resumed.is_finished:
        resumed.run_epoch()
        epoch_count += 1
    assert epoch_count == len(run.checkpoints)
    assert_same_model(resumed.evaluate_model().model, run.model, run.examples[:8])


@parametrize_cases()
def test_key_order_is_irrelevant(run):
    examples = run.examples[:8]
    reordered = [[dict(reversed(row.items())) for row in example] for example in examples]
    assert predict_examples(run.model, reordered) == predict_examples(run.model, examples)


@parametrize_cases()
def test_one_row_and_a_batch_agree(run):
    examples = run.examples[:12]
    unbatched = [
        prediction for example in examples for prediction in predict_examples(run.model, [example])
    ]
    assert_close(unbatched, predict_examples(run.model, examples))
    schema = run.model.schema
    if schema.sequence is None and schema.inputs == schema.features:
        # Bit for bit, because dynamic batching may merge these rows with other requests.
        assert unbatched == predict_examples(run.model, examples)


@parametrize_cases()
def test_metrics_and_weights_are_finite(run):
    json.dumps(run.trained.metrics, allow_nan=False)
    assert run.model.export_weights()
    assert_finite(run.model.export_weights())


def generate_edge_cases(run):
    """Each feature in turn out of range, unseen or missing."""
    edge_values = {"number": [1e30, -1e30, 1e308, None], "category": ["never seen", None]}
    for feature in run.model.schema.features:
        for value in edge_values.get(feature.type, []):
            first, *rest = run.examples[0]
            yield [first | {feature.name: value}, *rest]
            if rest:
                yield override_values(run.examples[:1], **{feature.name: value})[0]


@parametrize_cases()
def test_outputs_are_finite(run):
    for example in [run.examples[0], *generate_edge_cases(run)]:
        predictions = predict_examples(run.model, [example])
        assert predictions
        json.dumps(predictions, allow_nan=False)
        for prediction in predictions:
            probabilities = list(prediction.get("probabilities", {"only": 1}).values())
            assert min(probabilities) >= 0
            assert sum(probabilities) == pytest.approx(1, abs=1e-5)


@parametrize_cases("learn")
def test_learning_mutates_only_the_copy(run):
    assert isinstance(run.model, Learner)
    before, updated = pack_state(save_model(run.model)), run.model.copy()
    learn_examples(updated, run.examples)
    assert pack_state(save_model(run.model)) == before
    assert pack_state(updated.export_weights()) != pack_state(run.model.export_weights())


@parametrize_cases("learn")
def test_learning_predicts_each_row_before_its_update(run):
    updated = run.model.copy()
    for example in run.examples[:3]:
        expected = predict_examples(updated, [example])
        actual = updated.format_predictions(learn_examples(updated, [example]))
        assert_close(actual, expected)


@parametrize_cases("learn")
def test_learning_does_not_depend_on_chunks_or_restarts(run):
    examples = run.examples[:16]
    single_call, chunked = run.model.copy(), run.model.copy()
    expected, actual = single_call.format_predictions(learn_examples(single_call, examples)), []
    for chunk in (examples[:1], examples[1:6], examples[6:7], examples[7:]):
        actual += chunked.format_predictions(learn_examples(chunked, chunk))
        chunked = reload_model(chunked)
    assert_close(actual, expected)
    assert_same_model(chunked, single_call, examples[:8])


@parametrize_cases("learn")
def test_an_edge_case_is_rejected_or_leaves_the_model_finite(run):
    for example in generate_edge_cases(run):
        updated = run.model.copy()
        try:
            learn_examples(updated, [example])
        except InvalidInput:
            continue
        assert_finite(updated.export_weights())
        assert_finite(predict_examples(updated, run.examples[:2]))


@parametrize_cases("explain")
def test_an_explanation_sums_to_the_prediction(run):
    trained, schema = run.trained, run.model.schema
    summary = Summary.fit(run.model, trained.train, trained.held_out, trained.held_out_outputs)
    [explanation] = Explainer(run.model, summary).explain(
        decode_examples(run.model, run.examples[:1])
    )
    [prediction] = predict_examples(run.model, run.examples[:1])
    if schema.task == "regression":
        name = schema.targets[0]
        expected, parts = prediction["values"][name], [explanation["baseline"][name]]
        parts += explanation["contributions"][name].values()
    else:
        expected = prediction["probabilities"][schema.positive]
        parts = [explanation["baseline"], *explanation["contributions"].values()]
    assert sum(parts) == pytest.approx(expected, abs=1e-4)


@parametrize_cases("monotone")
def test_a_monotone_feature_holds_against_the_data(run):
    # The data pull the other way, so only the constraint can make this pass.
    positive = {"positive": "high"} if run.model.schema.classes else {}
    spec = run.case.spec.model_copy(update={"monotone": {"speed": "decreasing"}, **positive})
    model = train_on_table(run.case.table, spec).model
    sweep = [override_values(run.examples[:1], speed=speed)[0] for speed in range(1000, 5000, 250)]
    assert (np.diff(model.compute_outputs(decode_examples(model, sweep))[:, 0]) <= 1e-6).all()


@parametrize_cases("prune")
def test_pruning_removes_weights_or_suggests_a_prunable_model(run):
    problem = replace(make_plan(run.case.table, run.case.spec).data, parent=run.model)
    pruning = registry.get_pruning(run.model.algorithm)
    try:
        pruner = pruning.create_trainer(problem, pruning.params(tolerance=1, rounds=8))
    except InvalidInput as error:
        assert "hidden" in error.detail
        assert "hidden" not in run.case.spec.params
        return
    while not pruner.is_finished:
        pruner.run_epoch()
    fit_result = pruner.get_result()
    counts = fit_result.report["pruning"]
    assert counts["after"]["links"] < counts["before"]["links"]
    assert_same_model(reload_model(fit_result.model), fit_result.model, run.examples[:8])


@parametrize_cases("rules", task="classification")
def test_rules_imitate_the_model(run):
    spec = run.case.spec.model_copy(update={"algorithm": registry.RULE_EXTRACTOR, "params": {}})
    rules = train_on_table(run.case.table, spec, parent=run.model).model
    source_labels, rule_labels = (
        np.array([prediction["label"] for prediction in predict_examples(model, run.examples)])
        for model in (run.model, rules)
    )
    assert np.mean(source_labels == rule_labels) >= 0.8


@parametrize_cases("verify")
def test_a_verifier_prefers_the_signer_to_a_stranger(run):
    assert isinstance(run.model, Verifier)
    references = decode_examples(run.model, run.examples[:4])
    genuine, forged = (
        run.model.verify(references, decode_examples(run.model, [run.examples[index]]))
        for index in (4, -1)
    )
    assert genuine["score"] > forged["score"]
    assert forged["genuine"] is False
