import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from neurode.api.app import create_router
from tests.api.loans import (
    LONG_RUNNING_PARAMS,
    assert_problem,
    generate_applicants,
    generate_loans,
    post_learn,
    train_loan_model,
)
from tests.conftest import ADMIN_KEY
from tests.support.waiting import wait_until

PUBLIC_PATHS = {"/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready"}
MODEL = "access-loans"
ROWS = {"rows": generate_applicants(1)}
NEW_CONNECTION = {"Connection": "close"}  # so that both API processes get requests


@pytest.fixture(scope="module")
def admin(keyed_server):
    train_loan_model(keyed_server.api, MODEL)
    return keyed_server.api


def create_key(admin, **request):
    key = admin.expect_success(admin.post("/v1/keys", json=request))
    return {"Authorization": f"Bearer {key['key']}"} | NEW_CONNECTION, key["id"]


def list_operations():
    for path, methods in create_router().openapi()["paths"].items():
        for method in methods:
            yield method, path, re.sub(r"\{\w+\}", "1", path.replace("{name}", MODEL))


def test_no_route_is_accessible_without_a_key(admin):
    for method, path, url in list_operations():
        for header in ("", "Bearer wrong", f"Basic {ADMIN_KEY}"):
            response = admin.request(method, url, headers={"Authorization": header})
            assert (response.status_code == 401) == (path not in PUBLIC_PATHS), (method, path)


def test_the_bearer_scheme_ignores_case_and_padding(admin):
    for header in (f"bearer {ADMIN_KEY}", f"Bearer   {ADMIN_KEY}") * 2:
        admin.expect_success(admin.get("/v1/keys/current", headers={"Authorization": header}))


def test_the_predict_scope_allows_only_inference(admin):
    headers, _ = create_key(admin, scopes=["predict"])
    allowed = {
        path.rsplit("/", 1)[-1]
        for method, path, url in list_operations()
        if path.startswith(("/v1", "/metrics"))
        and admin.request(method, url, headers=headers).status_code != 403
    }
    assert allowed == {"predict", "optimize", "suggest", "simulate", "verify", "current"}
    assert admin.post(f"/v1/models/{MODEL}/predict", json=ROWS, headers=headers).is_success
    unrecorded = admin.post(f"/v1/models/{MODEL}/predict?record=false", json=ROWS, headers=headers)
    assert_problem(unrecorded, 403, "forbidden")


def test_the_read_scope_allows_no_writes(admin):
    headers, _ = create_key(admin, scopes=["read"])
    for method, path, url in list_operations():
        if method != "get":
            assert admin.request(method, url, headers=headers).status_code == 403, (method, path)
    assert admin.get("/v1/keys", headers=headers).status_code == 403


def test_a_model_restricted_key_is_forbidden_elsewhere(admin):
    headers, _ = create_key(admin, scopes=["admin"], models=["another"])
    for method, path, url in list_operations():
        if path not in PUBLIC_PATHS | {"/v1/models", "/v1/keys/current", "/v2"}:
            assert admin.request(method, url, headers=headers).status_code == 403, (method, path)
    assert admin.get("/v1/models", headers=headers).json()["items"] == []


def test_a_revoked_key_stops_working_in_every_process(admin):
    headers, key = create_key(admin, scopes=["read"])
    assert all(admin.get("/v1/models", headers=headers).is_success for _ in range(10))
    admin.expect_success(admin.delete(f"/v1/keys/{key}"))
    time.sleep(0.25)
    assert {admin.get("/v1/models", headers=headers).status_code for _ in range(10)} == {401}


def test_secrets_and_row_values_stay_out_of_the_log_and_the_database(keyed_server, admin):
    headers, _ = create_key(admin, scopes=["predict"])
    rows = {"rows": [ROWS["rows"][0] | {"salary": "a private word"}]}
    response = admin.post(f"/v1/models/{MODEL}/predict", json=rows, headers=headers)
    wait_until(lambda: response.headers["x-request-id"] in keyed_server.log.read_text())
    stored = b"".join(file.read_bytes() for file in keyed_server.log.parent.iterdir())
    for secret in (ADMIN_KEY, headers["Authorization"].split()[1], "a private word"):
        assert secret.encode() not in stored


def test_without_a_key_foreign_origins_and_hosts_are_forbidden(server, api):
    for origin in ("https://evil.example", "null", "http://127.0.0.1:1"):
        response = api.post("/v1/datasets", content="a,b\n1,2\n", headers={"Origin": origin})
        assert_problem(response, 403, "foreign_origin")
    assert_problem(api.get("/v1/models", headers={"Host": "evil.example"}), 403, "foreign_host")
    same_origin = api.get("/v1/models", headers={"Origin": server.url})
    assert same_origin.is_success and "access-control-allow-origin" not in same_origin.headers
    assert_problem(api.post("/v1/keys", json={"scopes": ["read"]}), 409, "keys_are_off")


def test_cors_allows_only_the_configured_origin(admin):
    def get_allowed_origin(origin):
        response = admin.get("/v1/models", headers={"Origin": origin})
        return response.headers.get("access-control-allow-origin")

    assert get_allowed_origin("https://app.example") == "https://app.example"
    assert get_allowed_origin("https://evil.example") is None


def test_every_process_follows_an_alias(admin, name):
    train_loan_model(admin, name)
    train_loan_model(admin, name)

    def get_served_versions():
        route = f"/v1/models/{name}/predict"
        return {
            admin.post(route, json=ROWS, headers=NEW_CONNECTION).json()["version"]
            for _ in range(20)
        }

    assert get_served_versions() == {2}
    admin.put(f"/v1/models/{name}/aliases/production", json={"version": 1})
    time.sleep(0.25)
    assert get_served_versions() == {1}


def test_metrics_are_aggregated_over_processes(admin):
    def count_predictions():
        series = r'_count\{method="POST",route="/v1/models/\{name\}/predict",status="200"\} (\S+)'
        return sum(map(float, re.findall(series, admin.get("/metrics").text)))

    time.sleep(0.5)  # until each process has flushed the metrics of earlier tests
    before = count_predictions()
    for _ in range(30):
        admin.post(f"/v1/models/{MODEL}/predict", json=ROWS, headers=NEW_CONNECTION)
    wait_until(lambda: count_predictions() == before + 30, timeout=5)


def test_more_versions_than_the_cache_holds_are_all_served(admin, name):
    train_loan_model(admin, name)
    for _ in range(7):
        post_learn(admin, name, generate_applicants(2))
        admin.expect_success(admin.post(f"/v1/models/{name}/versions"))
    passes = [[admin.predict(name, ROWS["rows"], version=v) for v in range(1, 9)] for _ in range(2)]
    assert passes[0] == passes[1]
    assert len({str(predictions) for predictions in passes[0]}) == 8


@pytest.mark.parametrize("route", ["/v1/datasets", "/v1/jobs", f"/v1/models/{MODEL}/predict"])
def test_an_oversized_body_is_rejected_before_it_arrives(keyed_server, admin, route):
    head = f"POST {route} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {ADMIN_KEY}\r\n"
    with socket.create_connection(("127.0.0.1", keyed_server.port), timeout=20) as connection:
        connection.sendall(f"{head}Content-Length: {10**11}\r\n\r\n{{".encode())
        assert connection.recv(12) == b"HTTP/1.1 413"
    chunked = admin.post(route, content=(b"1,2\n" * 1000 for _ in range(60)))
    assert "NEURODE_MAX_" in assert_problem(chunked, 413, "limit_exceeded")


def test_a_full_queue_and_a_huge_network_are_rejected(admin, name):
    request = {
        "model": name,
        "dataset": admin.upload(generate_loans()),
        "target": "repaid",
        "validation": 0,
    }
    huge = admin.post("/v1/jobs", json=request | {"params": {"hidden": [100_000] * 2}})
    assert "NEURODE_MAX_WEIGHTS" in assert_problem(huge, 413, "limit_exceeded")
    responses = [
        admin.post("/v1/jobs", json=request | {"params": LONG_RUNNING_PARAMS}) for _ in range(7)
    ]
    for response in reversed(responses):
        if response.is_success:
            admin.post(f"/v1/jobs/{response.json()['id']}/cancel")
    rejected = next(response for response in responses if not response.is_success)
    assert_problem(rejected, 429, "queue_full")
    assert "retry-after" in rejected.headers


def test_training_uploading_and_learning_share_sqlite_without_errors(admin, name):
    dataset, csv = train_loan_model(admin, name)["dataset"], generate_loans().write_csv()
    request = {"model": f"{name}-busy", "dataset": dataset, "target": "repaid", "validation": 0}
    job = admin.expect_success(
        admin.post("/v1/jobs", json=request | {"params": LONG_RUNNING_PARAMS})
    )["id"]
    wait_until(lambda: admin.wait_for_job(job, 0.1)["progress"]["epoch"])

    def send_write(index):
        if index % 4:
            return post_learn(admin, name, ROWS["rows"]).status_code
        return admin.post("/v1/datasets", content=csv, headers=NEW_CONNECTION).status_code

    with ThreadPoolExecutor(8) as clients:
        statuses = set(clients.map(send_write, range(120)))
    assert admin.expect_success(admin.post(f"/v1/jobs/{job}/cancel"))["status"] == "cancelled"
    assert statuses == {200, 201}
    assert admin.get(f"/v1/models/{name}/live").json()["revision"] == 90


def test_an_idempotency_key_is_scoped_to_the_api_key(keyed_server, name):
    admin = keyed_server.api
    dataset = train_loan_model(admin, name)["dataset"]
    secret = admin.expect_success(admin.post("/v1/keys", json={"name": name, "scopes": ["admin"]}))[
        "key"
    ]

    def send_requests(api, seed):
        headers = {"Idempotency-Key": name}
        job = {"kind": "score", "model": name, "dataset": dataset}
        responses = [
            api.post("/v1/datasets", content=generate_loans(5, seed).write_csv(), headers=headers),
            api.post("/v1/jobs", json=job, headers=headers),
            post_learn(api, name, generate_applicants(1, seed), name),
        ]
        return [api.expect_success(response) for response in responses]

    with keyed_server.create_client(secret) as other:
        first, second = send_requests(admin, 1), send_requests(other, 2)
        assert all(a != b for a, b in zip(first, second, strict=True))
        assert (send_requests(admin, 1), send_requests(other, 2)) == (first, second)
    for _, job, _ in (first, second):
        admin.wait_for_job(job["id"])
