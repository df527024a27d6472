import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from neurode.data.batch import UNSEEN
from neurode.data.encoder import Encoder
from neurode.data.schema import Feature, Schema
from neurode.state import pack_state, unpack_state

SCALINGS = ["standard", "robust", "minmax", "minmax_bipolar", "none"]


def build_column(*values):
    return np.array(values, float)[:, None]


def fit_encoder(values, scaling="standard", **feature):
    feature = Feature(**{"name": "x", "type": "number", **feature})
    return Encoder.fit(Schema(features=[feature], task="unsupervised"), values, scaling)


@pytest.mark.parametrize(
    ("scaling", "expected"),
    [
        ("minmax", 0.25),
        ("minmax_bipolar", -0.5),
        ("standard", -20 / np.std([20, 60, 100])),
        ("robust", -0.5),
        ("none", 40),
    ],
)
def test_scaling_round_trips(scaling, expected):
    encoder = Encoder.load(
        unpack_state(pack_state(fit_encoder(build_column(20, 60, 100), scaling).get_state()))
    )
    encoded = encoder.encode(build_column(40))
    assert encoded.tolist() == [[pytest.approx(expected)]]
    assert encoder.decode(encoded).tolist() == [[pytest.approx(40)]]


@pytest.mark.parametrize("missing", [False, True])
def test_missing_and_unseen_categories_are_encoded_differently(missing):
    encoder = fit_encoder(
        build_column(0, 1, 1), type="category", categories=["a", "b"], missing=missing
    )
    assert encoder.names == ["x=a", "x=b", "x is missing"][: 2 + missing]
    encoded = encoder.encode(build_column(0, 1, UNSEEN, np.nan))
    assert np.isfinite(encoded).all()
    assert len(np.unique(encoded, axis=0)) == 4
    assert encoder.decode(encoded[:2]).tolist() == [[0], [1]]


@pytest.mark.parametrize("constant", [0, 0.003, -5e8])
def test_constant_column_encodes_new_values_monotonically(constant):
    shifted = constant + (abs(constant) or 1) * build_column(0, 0.5, 1e3, 1e5)
    encoded = fit_encoder(build_column(constant, constant)).encode(shifted).ravel()
    assert encoded[0] == 0
    assert (np.diff(encoded) > 0.4).all()
    assert encoded[-1] < 30


def test_date_features_include_only_covered_cycles():
    assert fit_encoder(build_column(0, 1, 2), type="date").names == ["x"]
    encoder = fit_encoder(build_column(*range(800)), type="date")
    monday, next_year = (
        dict(zip(encoder.names, row, strict=True)) for row in encoder.encode(build_column(4, 369))
    )
    assert (monday["x is a Monday"], next_year["x is a Tuesday"]) == (1, 1)
    assert monday["x season sine"] == pytest.approx(next_year["x season sine"], abs=0.01)
    assert monday["x"] < next_year["x"]


FLOAT_LISTS = st.lists(st.floats(allow_infinity=False), min_size=1, max_size=6)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(FLOAT_LISTS, FLOAT_LISTS, st.sampled_from(SCALINGS))
def test_encoded_values_are_always_finite(training, new_values, scaling):
    assert np.isfinite(
        fit_encoder(build_column(*training), scaling).encode(build_column(*new_values))
    ).all()
