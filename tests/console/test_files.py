"""How the server serves the console's files."""

import re
from pathlib import Path

import pytest

import neurode

CONSOLE_DIRECTORY = Path(neurode.__file__).parent / "console"
FILES = [path for path in CONSOLE_DIRECTORY.rglob("*") if path.is_file()]


def test_every_file_is_served_with_no_key_under_a_strict_policy(keyed_server):
    with keyed_server.create_client(None) as anonymous:
        assert anonymous.get("/").content == (CONSOLE_DIRECTORY / "index.html").read_bytes()
        for path in FILES:
            response = anonymous.get(f"/console/{path.relative_to(CONSOLE_DIRECTORY).as_posix()}")
            assert response.content == path.read_bytes()
        policy = anonymous.get("/").headers["content-security-policy"]
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= {
        *policy.split("; ")
    }
    assert "unsafe" not in policy


@pytest.mark.parametrize(
    "file", ["", "lib", "absent.js", "%2e%2e/errors.py", "lib/%2e%2e/main.js", "a%00.js", "a" * 300]
)
def test_unknown_paths_return_404(api, file):
    response = api.get(f"/console/{file}")
    assert (response.status_code, response.json()["code"]) == (404, "not_found")


def test_console_is_not_in_openapi_schema(api):
    paths = api.expect_success(api.get("/openapi.json"))["paths"]
    assert [path for path in paths if path == "/" or path.startswith("/console")] == []


def test_no_script_uses_an_html_sink():
    sink = re.compile(r"innerHTML|outerHTML|insertAdjacentHTML|document\.write|DOMParser")
    assert [path.name for path in FILES if sink.search(path.read_text("utf-8"))] == []
