"""Every released database must open in this release, on SQLite and on Postgres."""

import json
import re
from pathlib import Path

import pytest

from neurode.algorithms import registry
from neurode.state import unpack_state
from tests.api.loans import generate_applicants, post_learn
from tests.support.server import Server
from tests.upgrade.samples import restore_sample

# 0.1.0 quoted the exact median, which is now rounded.
TYPICAL = re.compile(r"(.+), where (.+) is typical\.")


def assert_matches(actual, expected, location):
    """Responses may gain fields. Another CPU adds in another order, so numbers are close."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_matches(actual[key], value, f"{location}.{key}")
    elif isinstance(expected, list):
        for item, value in zip(actual, expected, strict=True):
            assert_matches(item, value, location)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-3, abs=1e-4), location
    elif isinstance(expected, str) and (stored := TYPICAL.fullmatch(expected)):
        current = TYPICAL.fullmatch(actual)
        medians = [float(match[2].replace(",", "")) for match in (current, stored)]
        assert current[1] == stored[1] and medians[0] == pytest.approx(medians[1], rel=0.05), (
            location
        )
    else:
        assert actual == expected, location


@pytest.mark.parametrize("release", ["0.1.0"])
def test_a_released_database_gives_the_same_responses(tmp_path, database_url, release):
    restore_sample(release, database_url, tmp_path)
    recorded = json.loads(Path(__file__).with_name(f"{release}.json").read_text())
    with Server(tmp_path, trainers=0, database_url=database_url) as server:
        api = server.api
        for method, path, body, expected in recorded:
            assert_matches(api.expect_success(api.request(method, path, json=body)), expected, path)
        names = [model["name"] for model in api.get("/v1/models").json()["items"]]
        stored = {api.get(f"/v1/models/{name}/versions/1").json()["algorithm"] for name in names}
        assert stored <= set(registry.list_names()) and len(stored) == 9
        for name, number in [*((name, 1) for name in names), ("loans", 2)]:
            assert "Lineage" in api.get(f"/v1/models/{name}/versions/{number}/report").text
        _, path, body, _ = next(each for each in recorded if "mlp-regression/predict" in each[1])
        metrics = api.get("/v1/models/mlp-regression/versions/1").json()["metrics"]
        for prediction in api.post(f"{path}?interval=0.9", json=body).json()["predictions"]:
            for target, width in metrics["intervals"]["half_width"].items():
                value = prediction["values"][target]
                assert prediction["intervals"][target] == [value - width, value + width]
        [reader] = [name for name in names if name.startswith("handwriting")]
        exported = api.get(f"/v1/models/{reader}/versions/1/export").content
        state = unpack_state(exported.split(b"\n", 3)[3])["model"]["state"]
        assert min(count for _, count in state["runs"] + state["short_runs"]) >= 3
        [prediction] = api.predict("loans", [generate_applicants()[0] | {"salary": 1e9}])
        assert re.search(r"about \d+,000 to \d+,000,", prediction["warnings"][0]["message"])
        assert api.expect_success(post_learn(api, "loans", generate_applicants()))["revision"] == 23
