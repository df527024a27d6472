import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from examples.signatures import generate_signature, generate_signature_rows
from neurode.algorithms.base import PredictOptions
from neurode.algorithms.signature.model import compute_equal_error_rate
from neurode.data.batch import Batch
from neurode.data.binding import bind_frame
from neurode.data.io import infer_table_from_frame
from neurode.errors import InvalidInput, TooLarge
from neurode.kernels.dtw import compute_alignment_features
from neurode.training.run import train_on_table
from neurode.training.spec import TrainSpec

SIGNATURES = pl.DataFrame(generate_signature_rows(range(10)))
SMALL_DATASET = SIGNATURES.filter(pl.col("signer").is_in(["s0", "s1", "s2"]))
REFERENCES = [generate_signature(100, attempt) for attempt in range(5)]
GENUINE, FORGED = generate_signature(100, 5), generate_signature(100, 5, forged=True)


def train_model(frame=SMALL_DATASET, target="label", group="signer", parent=None, **params):
    spec = TrainSpec(
        algorithm="signature",
        target=target,
        group=group,
        sequence={"id": "trace", "order": "step"},
        params={"epochs": 2} | params,
    )
    return train_on_table(infer_table_from_frame(frame), spec, parent=parent)


@pytest.fixture(scope="module")
def trained():
    return train_model(SIGNATURES, epochs=None)


def bind_traces(model, traces):
    rows = [{**point, "trace": str(i)} for i, trace in enumerate(traces) for point in trace]
    return bind_frame(model.schema, pl.DataFrame(rows, infer_schema_length=None), targets=False)


def verify_sample(model, references, sample):
    return model.verify(bind_traces(model, references), bind_traces(model, [sample]))


def transform_trace(trace, **changes):
    return [point | {name: change(point) for name, change in changes.items()} for point in trace]


def compute_reference_dtw(first, second):
    """Return the cost and the length of the optimal warping path."""
    best = {(-1, -1): (0.0, 0)}
    for i, a in enumerate(first):
        for j, b in enumerate(second):
            predecessors = [(i - 1, j - 1), (i - 1, j), (i, j - 1)]
            cost, length = min(best[index] for index in predecessors if index in best)
            best[i, j] = cost + abs(a - b), length + 1
    return best[len(first) - 1, len(second) - 1]


@pytest.mark.parametrize("points", [(1, 1), (1, 9), (30, 2), (17, 23)])
def test_dtw_finds_the_optimal_alignment(points):
    first, second = (np.random.default_rng(n).random((1, n), np.float32) for n in points)
    unbanded, banded = np.zeros((2, 3))
    compute_alignment_features(first, second, 1, 1.0, unbanded)
    compute_alignment_features(first, second, 1, 0.0, banded)
    cost, length = compute_reference_dtw(first[0], second[0])
    assert unbanded[0] == pytest.approx(cost / length, rel=1e-5)
    assert np.isfinite(banded).all()


def test_the_equal_error_rate_of_a_known_example():
    scores, genuine = np.array([1, 2, 3, 6, 4, 7, 8, 9.0]), np.arange(8) >= 4
    assert compute_equal_error_rate(scores, genuine) == (0.25, 5)


def test_metrics_come_from_held_out_signers(trained):
    metrics = trained.metrics
    assert (metrics["signers"], metrics["trials"]) == (2, 2 * (3 + 6))
    assert metrics["equal_error_rate"] <= 0.1
    assert trained.notes == []


@pytest.mark.parametrize("count", [1, 2, 5, 12])
def test_one_threshold_generalizes_to_new_signers_and_any_number_of_references(trained, count):
    is_correct = []
    for signer in range(100, 105):
        references = [generate_signature(signer, attempt) for attempt in range(count)]
        samples = (
            generate_signature(signer, 20),
            generate_signature(signer, 20, forged=True),
            generate_signature(signer + 50, 0),
        )
        decisions = [
            verify_sample(trained.model, references, sample)["genuine"] for sample in samples
        ]
        is_correct += np.equal(decisions, [True, False, False]).tolist()
    assert np.mean(is_correct) > 0.9


def test_score_is_invariant_to_translation_time_offset_and_duplicate_references(trained):
    expected = pytest.approx(verify_sample(trained.model, REFERENCES, GENUINE)["score"], abs=1e-4)
    translated = transform_trace(
        GENUINE, x=lambda p: p["x"] + 9000, time_ms=lambda p: p["time_ms"] + 1.7e12
    )
    assert verify_sample(trained.model, REFERENCES, translated)["score"] == expected
    assert verify_sample(trained.model, REFERENCES * 2, GENUINE)["score"] == expected


def test_timestamps_may_repeat_or_decrease(trained):
    jittered = transform_trace(
        GENUINE, time_ms=lambda p: p["time_ms"] - {7: 10, 30: 15}.get(p["step"], 0)
    )
    assert verify_sample(trained.model, REFERENCES, jittered)["genuine"]


def test_a_higher_sampling_rate_gives_the_same_decisions(trained):
    def upsample_trace(trace):
        frame = pl.DataFrame(trace).cast(pl.Float64)
        return pl.concat([frame, (frame + frame.shift(1))[1:] / 2]).sort("step").to_dicts()

    assert verify_sample(trained.model, REFERENCES, upsample_trace(GENUINE))["genuine"]
    assert not verify_sample(trained.model, REFERENCES, upsample_trace(FORGED))["genuine"]


def test_a_device_without_pressure_still_verifies(trained):
    *references, genuine, forged = (
        transform_trace(t, pressure=lambda p: None) for t in [*REFERENCES, GENUINE, FORGED]
    )
    assert verify_sample(trained.model, references, genuine)["genuine"]
    assert not verify_sample(trained.model, references, forged)["genuine"]


@pytest.mark.parametrize(
    ("sample", "cause"),
    [
        (GENUINE[:3], "fewer than 8 points"),
        (transform_trace(GENUINE, x=lambda p: 1, y=lambda p: 1), "does not move"),
        (transform_trace(GENUINE, time_ms=lambda p: p["time_ms"] / 1000), "another unit"),
        (transform_trace(GENUINE, pressure=lambda p: 1), "pressure of 'sample'"),
    ],
)
def test_an_invalid_trace_is_rejected(trained, sample, cause):
    with pytest.raises(InvalidInput, match=cause):
        verify_sample(trained.model, REFERENCES, sample)


def test_too_many_references_are_rejected(trained):
    with pytest.raises(TooLarge, match="20 references"):
        verify_sample(trained.model, REFERENCES * 5, GENUINE)


VALUE = st.one_of(st.floats(allow_infinity=False), st.sampled_from([0.0, 10.0, 20.0, 1e-310]))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(VALUE, VALUE, VALUE, VALUE), min_size=8, max_size=14))
def test_any_points_give_a_score_or_a_validation_error(trained, points):
    arbitrary = Batch(np.array(points), sequence_offsets=np.array([0, len(points)]))
    valid = bind_traces(trained.model, [GENUINE])
    for references, sample in [(valid, arbitrary), (arbitrary, valid)]:
        try:
            assert 0 <= trained.model.verify(references, sample)["score"] <= 1
        except InvalidInput as error:
            assert error.code == "invalid_trace"


def test_predict_reports_only_validity(trained):
    predictions = trained.model.predict(
        bind_traces(trained.model, [GENUINE, GENUINE[:2]]), PredictOptions()
    )
    assert [prediction["usable"] for prediction in predictions] == [True, False]
    assert not any("label" in prediction for prediction in predictions)


def test_training_needs_only_position_columns_with_any_names():
    frame = SIGNATURES.drop("time_ms", "pressure").rename({"x": "across", "y": "down"})
    with pytest.raises(InvalidInput, match=r"params\.x"):
        train_model(frame)
    assert train_model(frame, x="across", y="down").metrics["equal_error_rate"] <= 0.2


@pytest.mark.parametrize(
    ("target", "genuine", "forged", "params"),
    [
        ("label", "Genuine", "other", {}),
        ("label", "ok", "forgery", {}),
        ("is_forged", 0, 1, {}),
        ("genuine", "yes", "no", {}),
        ("label", 0, 1, {"genuine": 0}),
    ],
)
def test_the_genuine_class_is_inferred(target, genuine, forged, params):
    labels = (
        SMALL_DATASET["label"].replace_strict({"genuine": genuine, "forged": forged}).alias(target)
    )
    model = train_model(
        SMALL_DATASET.drop("label").with_columns(labels), target, epochs=0, **params
    ).model
    assert model.schema.classes[model.genuine_class] == str(genuine)


def test_missing_genuine_class_group_or_forgeries_is_rejected():
    with pytest.raises(InvalidInput, match=r"params\.genuine"):
        train_model(SMALL_DATASET.with_columns(label=(pl.col("label") == "forged").cast(int)))
    with pytest.raises(InvalidInput, match="'group'"):
        train_model(group=None)
    with pytest.raises(InvalidInput, match="two genuine traces and a forgery"):
        train_model(SMALL_DATASET.with_columns(signer=pl.col("trace")))


def test_warm_start_uses_the_parent(trained):
    child = train_model(parent=trained.model, epochs=0).model
    assert (
        verify_sample(child, REFERENCES, GENUINE)["score"]
        == verify_sample(trained.model, REFERENCES, GENUINE)["score"]
    )
