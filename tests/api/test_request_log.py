"""The resources that the request log names."""

import json

from tests.api.loans import FAST_PARAMS, generate_applicants, generate_loans
from tests.support.waiting import wait_until


def get_logged_resource(server, response):
    field = f'"request_id": "{response.headers["x-request-id"]}"'
    (line,) = wait_until(lambda: [x for x in server.log.read_text().splitlines() if field in x])
    return json.loads(line)["resource"]


def test_changes_and_rejections_name_their_resource(server, api, name):
    upload = api.post("/v1/datasets", content=generate_loans().write_csv())
    dataset = upload.json()["id"]
    assert get_logged_resource(server, upload) == {"id": dataset}

    request = {"model": name, "dataset": dataset, "target": "repaid", "params": FAST_PARAMS}
    submission = api.post("/v1/jobs", json=request)
    job = api.wait_for_job(submission.json()["id"])["id"]
    model_path = f"/v1/models/{name}"
    for response, expected in [
        (submission, {"id": job, "model": name, "dataset": dataset}),
        (api.post("/v1/jobs", json=request | {"typo": 1}), {"model": name, "dataset": dataset}),
        (api.post(f"/v1/jobs/{job}/cancel"), {"job": job}),
        (
            api.put(f"{model_path}/aliases/trial", json={"version": 1}),
            {"model": name, "alias": "trial", "version": "1"},
        ),
        (api.post(f"{model_path}/predict", json={"rows": [{"a": 1}]}), {"model": name}),
        (api.delete(model_path), {"model": name}),
        (
            api.post("/v1/models/absent/learn", json={"rows": generate_applicants()}),
            {"model": "absent"},
        ),
        (api.delete(f"/v1/datasets/{dataset}"), {"dataset": dataset}),
        (api.delete(f"/v1/models/{'m' * 500}"), {"model": "m" * 100}),
    ]:
        assert get_logged_resource(server, response) == expected


def test_a_key_is_logged_by_id_and_never_by_secret(keyed_server):
    api = keyed_server.api
    creation = api.post("/v1/keys", json={"name": "logged", "scopes": ["read"]})
    key = creation.json()
    assert get_logged_resource(keyed_server, creation) == {"id": key["id"]}
    assert get_logged_resource(keyed_server, api.delete(f"/v1/keys/{key['key']}")) == {}
    deletion = api.delete(f"/v1/keys/{key['id']}")
    assert get_logged_resource(keyed_server, deletion) == {"key": key["id"]}
