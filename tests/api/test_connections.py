"""Concurrent requests, and HTTP behaviour at the socket level."""

import json
import os
import re
import signal
import socket
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest

from tests.api.loans import generate_applicants, train_loan_model
from tests.support.waiting import wait_until


def send_concurrently(server, requests):
    """The server is paused until all are waiting, so that it reads them in one loop iteration."""
    (api_pid,) = server.get_child_pids("api")
    with ExitStack() as stack:
        connections = [HTTPConnection("127.0.0.1", server.port) for _ in requests]
        for connection in connections:
            stack.callback(connection.close)
            connection.request("GET", "/health/live")
            connection.getresponse().read()
        os.kill(api_pid, signal.SIGSTOP)
        try:
            for connection, (path, body) in zip(connections, requests, strict=True):
                connection.request("POST", path, json.dumps(body))
        finally:
            os.kill(api_pid, signal.SIGCONT)
        return [drop_request_id(json.load(connection.getresponse())) for connection in connections]


def drop_request_id(response):
    return {name: value for name, value in response.items() if name != "request_id"}


def build_tensors(rows):
    datatypes = {
        name: "BYTES" if isinstance(value, str) else "FP64" for name, value in rows[0].items()
    }
    return [
        {"name": name, "datatype": datatype, "shape": [len(rows)], "data": [r[name] for r in rows]}
        for name, datatype in datatypes.items()
    ]


ROWS = generate_applicants(9)
PLAIN = [ROWS[:1], ROWS[1:4], ROWS[4:6]]
OUT_OF_DISTRIBUTION = [[ROWS[6], ROWS[7] | {"region": "atlantis", "salary": 1e30}]]
FORMATTED = [[ROWS[8] | {"salary": "$52,000"}]]
INVALID = [[ROWS[0], ROWS[1] | {"age": "old"}], []]


@pytest.fixture(scope="module")
def model(api):
    for name in ("together", "together-too"):
        train_loan_model(api, name, seed=len(name))
    return "together"


@pytest.mark.parametrize("extra_batches", [[], OUT_OF_DISTRIBUTION, FORMATTED, INVALID])
def test_batched_requests_get_the_same_responses_as_single_ones(server, api, model, extra_batches):
    batches = [*PLAIN[:2], *extra_batches, *PLAIN[2:]]
    requests = [(f"/v1/models/{model}/predict", {"rows": rows}) for rows in batches]
    requests += [(f"/v1/models/{model}-too/predict", {"rows": rows}) for rows in batches]
    requests += [(f"/v2/models/{model}/infer", {"inputs": build_tensors(r)}) for r in batches if r]
    expected = [drop_request_id(api.post(path, json=body).json()) for path, body in requests]
    assert "predictions" in expected[0]
    assert "outputs" in expected[-1]
    assert send_concurrently(server, requests) == expected


def test_batched_requests_are_each_counted_once(server, api, name):
    train_loan_model(api, name)
    requests = [(f"/v1/models/{name}/predict", {"rows": rows}) for rows in PLAIN]
    api.predict(name, ROWS[:1])
    send_concurrently(server, requests)
    send_concurrently(server, [*requests, (requests[0][0], {"rows": INVALID[0]})])

    def get_counts():
        traffic = api.expect_success(api.get(f"/v1/models/{name}/monitor"))["traffic"]
        return traffic["requests"], traffic["rows"]

    wait_until(lambda: get_counts() == (7, 13), timeout=5)


def test_headers_without_a_body_are_sent_immediately(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=5) as connection:
        connection.sendall(b"HEAD /nowhere HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert connection.recv(4096).startswith(b"HTTP/1.1 404")
        head = b"POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n"
        connection.sendall(head + b"Expect: 100-continue\r\n\r\n")
        assert connection.recv(4096) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(b"{}")
        assert connection.recv(4096).startswith(b"HTTP/1.1 422")
        connection.sendall(b"not HTTP\r\n\r\n")
        with connection.makefile("rb") as stream:
            assert b"HTTP/1.1 400" in stream.read()


H2C_HEADERS = {
    "Connection": "Upgrade, HTTP2-Settings",
    "Upgrade": "h2c",
    "HTTP2-Settings": "AAMAAABkAAQAoAAAAAIAAAAA",
}


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_post_with_an_h2c_upgrade_is_served_without_a_warning(server, api, model, is_chunked):
    body = json.dumps({"rows": ROWS}).encode()
    with closing(HTTPConnection("127.0.0.1", server.port)) as connection:
        for _ in range(2):
            content = iter([body[:9], body[9:]]) if is_chunked else body
            connection.request("POST", f"/v1/models/{model}/predict", content, H2C_HEADERS)
            response = connection.getresponse()
            assert (response.status, response.will_close) == (200, False)
            assert json.load(response)["predictions"] == api.predict(model, ROWS)
    assert "Unsupported upgrade" not in server.log.read_text()
    assert "WebSocket" not in server.log.read_text()


def test_pipelined_requests_are_handled_in_order(server):
    request = b"POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{}"
    request += b"POST /nowhere HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{}"
    request += b"GET /health/live HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
    with socket.create_connection(("127.0.0.1", server.port), timeout=5) as connection:
        connection.sendall(request)
        with connection.makefile("rb") as responses:
            assert re.findall(rb"HTTP/1.1 (\d+)", responses.read()) == [b"422", b"404", b"200"]


def test_an_oversized_header_is_rejected(api):
    assert api.get("/health/live", headers={"Cookie": "a" * 8_000}).status_code == 200
    assert api.get("/health/live", headers={"Cookie": "a" * 30_000}).status_code == 400
