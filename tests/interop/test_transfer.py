from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from neurode.analysis.summary import Summary
from neurode.data.agrawal import generate_example_loans
from neurode.data.io import infer_table_from_frame
from neurode.data.schema import Window
from neurode.kernels.encode import LOOKUP
from neurode.registry.model_format import pack_version
from neurode.registry.transfer import build_version_file
from neurode.registry.transfer.smoke_test import validate_model_file
from neurode.state import pack_state, unpack_state
from neurode.training.run import train_on_table
from neurode.training.spec import TrainSpec
from tests.algorithms.problems import generate_cases
from tests.api import loans
from tests.api.loans import assert_problem, generate_applicants, post_learn

CASES = {case.name: case for case in generate_cases()}
PLAIN = CASES["mlp-regression-plain"]
for variant, overrides in {
    "hill": {"params": {"output_coding": "hill", "epochs": 2}},
    "forecast": {"window": Window(lags=2, horizon=1, target_lags=True)},
    "monotone": {"monotone": {"speed": "increasing"}},
}.items():
    CASES[variant] = replace(PLAIN, spec=PLAIN.spec.model_copy(update=overrides))
CASES["surrogate"] = replace(
    PLAIN,
    table=infer_table_from_frame(generate_example_loans(300)),
    spec=TrainSpec(target="repaid", params={"hidden": [512, 256], "epochs": 1}),
)


@cache
def pack_case(name):
    trained = train_on_table(CASES[name].table, CASES[name].spec)
    model = trained.model
    summary = Summary.fit(model, trained.train, trained.held_out, trained.held_out_outputs)
    if "learn" in CASES[name].algorithm.capabilities:
        model.learn(trained.train.take(np.arange(2)))
    return pack_version(model, summary)


def find_arrays(node):
    """Yield each array as its container and its key."""
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        if isinstance(value, np.ndarray):
            yield node, key
        elif isinstance(value, dict | list):
            yield from find_arrays(value)


@pytest.mark.parametrize("name", CASES)
def test_a_valid_model_passes_and_any_truncated_array_fails(name):
    assert validate_model_file(pack_case(name)) is None
    state = unpack_state(pack_case(name))
    for node, key in list(find_arrays(state))[-40:]:
        original = node[key]
        if original.size:
            node[key] = original[(slice(-1),) * original.ndim]
            assert validate_model_file(pack_state(state)), key
            node[key] = original


def pack_mutated(name, path, mutate):
    state = node = unpack_state(pack_case(name))
    *parents, last = [int(key) if key.isdigit() else key for key in path.split(".")]
    for key in parents:
        node = node[key]
    node[last] = mutate(node[last])
    return pack_state(state)


@pytest.mark.parametrize(
    ("path", "mutate", "part"),
    [
        ("model.state.encoder.sources", lambda old: old + 1, "encoder"),
        ("model.state.encoder.sources", lambda old: old - 1, "encoder"),
        ("model.state.encoder.kinds", lambda old: old * 0 + LOOKUP, "encoder"),
        ("model.state.ensemble.shares", lambda old: np.tile(old, (2, 1)), "shares"),
        ("model.state.ensemble.members.0.layers.0.0", lambda old: np.tile(old, (9, 1)), "layers"),
        ("model.state.ensemble.members.0.layers.0.1", lambda old: old * np.nan, "not finite"),
        ("model.state.may_leave_zero", lambda old: np.ones((2, 10**5), bool), "bounds"),
        ("model.schema.classes", lambda old: [*old, "third"], "outputs"),
        ("model.schema.features", lambda old: old[:-1], "encoder"),
        ("model.algorithm", lambda old: "os", "no algorithm"),
        ("summary.region.axes", lambda old: old + 1000, "region"),
        ("summary.drift.features.lookup", lambda old: old + 1000, "drift"),
        ("summary.drift.features.columns", lambda old: old * [1, 1, 1000], "drift"),
        ("summary.drift.scores.columns", lambda old: old + np.array([1, 0, 0]), "drift"),
        ("summary.background.cells", lambda old: old + 1000, "background"),
        ("format", lambda old: old + 1, "Upgrade Neurode"),
    ],
)
def test_an_index_out_of_range_is_named(path, mutate, part):
    assert part in validate_model_file(pack_mutated("mlp-classification-plain", path, mutate))


@pytest.mark.parametrize(
    ("key", "mutate"),
    [
        ("knots", lambda old: [np.arange(999.0), *old[1:]]),
        ("table", lambda old: old[:, :8].copy()),
        ("head", lambda old: old[:0]),
        ("scales", lambda old: old * 0),
        ("gain", lambda old: -1.0),
        ("probe_outputs", lambda old: old[1:]),
    ],
)
def test_a_damaged_surrogate_is_named(key, mutate):
    packed = pack_mutated("surrogate", f"summary.background.surrogate.{key}", mutate)
    assert "surrogate" in validate_model_file(packed)


@pytest.fixture(scope="module")
def source(api):
    """A model with a policy and online updates, and its exported file."""
    name = "transfer-source"
    loans.train_loan_model(api, name)
    api.expect_success(api.post(f"/v1/models/{name}/versions", json={"policy": {"threshold": 0.4}}))
    api.expect_success(post_learn(api, name, generate_applicants(20)))
    return name, api.get(f"/v1/models/{name}/versions/latest/export").content


def test_an_imported_version_predicts_and_learns_as_its_source(api, each_api, source, name):
    source_name, _ = source
    file = api.get(f"/v1/models/{source_name}/versions/latest/export").content
    response = each_api.post(f"/v1/models/{name}/import", content=file)
    assert response.status_code == 201, response.text
    version = response.json()
    assert (version["version"], version["origin"], version["metrics"]) == (1, "import", None)
    rows = generate_applicants(30, seed=3)
    assert each_api.predict(name, rows, explain=True) == api.predict(
        source_name, rows, explain=True
    )
    before = loans.get_weights(each_api, name)
    each_api.expect_success(post_learn(each_api, name, rows))
    api.expect_success(
        api.post(f"/v1/models/{source_name}/versions", json={})
    )  # a file has no replay buffer
    api.expect_success(post_learn(api, source_name, rows))
    assert before != loans.get_weights(each_api, name) == loans.get_weights(api, source_name)


def test_an_import_notes_a_dropped_policy_and_frozen_updates(api, name):
    job = loans.train_loan_model(api, name)
    file = api.get(f"/v1/models/{name}/versions/1/export").content
    api.expect_success(api.post(f"/v1/models/{name}/versions", json={"policy": {"threshold": 0.4}}))
    api.expect_success(post_learn(api, name, generate_applicants(2)))
    version = api.expect_success(api.post(f"/v1/models/{name}/import", content=file))
    notes = " ".join(version["notes"])
    assert "policy that this version does not keep" in notes and "frozen as version 3" in notes
    assert version["metrics"] == job["metrics"]
    assert "decision" not in api.predict(name, generate_applicants(1))[0]


def test_a_bad_file_is_rejected_and_creates_nothing(api, source, name):
    _, file = source
    _, _, details, model = file.split(b"\n", 3)
    state = unpack_state(model)
    state["model"]["state"]["encoder"]["sources"] += 10**9

    def get_rejection(content, status=422):
        return assert_problem(api.post(f"/v1/models/{name}/import", content=content), status)

    assert "not a version file" in get_rejection(b"a,b\n1,2\n")
    assert "checksum" in get_rejection(file[:-1])
    assert "Upgrade" in get_rejection(file.replace(b"format 1", b"format 2", 1), 409)
    assert "details" in get_rejection(build_version_file(b"[]", model))
    assert "encoder" in get_rejection(build_version_file(details, pack_state(state)))
    assert_problem(api.get(f"/v1/models/{name}"), 404)
    assert_problem(api.post("/v1/models/no spaces/import", content=file), 422, "invalid_request")


def test_a_file_past_the_limit_is_rejected(keyed_server, name):
    response = keyed_server.api.post(f"/v1/models/{name}/import", content=bytes(200_001))
    assert_problem(response, 413, "limit_exceeded")


def test_an_imported_version_has_a_report_unless_its_metrics_are_invalid(api, name):
    loans.train_loan_model(api, name)
    url = f"/v1/models/{name}"
    file = api.get(f"{url}/versions/1/export").content
    _, _, details, packed = file.split(b"\n", 3)
    invalid = build_version_file(details.replace(b'"rows":60', b'"rows":"<b>"', 1), packed)
    for content in (file, invalid):
        api.expect_success(api.post(f"{url}/import", content=content))
    assert "not measured on this server" in api.get(f"{url}/versions/2/report").text
    assert_problem(api.get(f"{url}/versions/3/report"), 422, "report_unavailable")
