import shlex

import pytest
from typer.testing import CliRunner

from neurode.cli import app
from neurode.client import Client
from tests.api.loans import FAST_PARAMS, generate_loans
from tests.client.proxy import Proxy


@pytest.fixture(scope="session")
def client(server):
    with Client(server.url) as client:
        yield client


@pytest.fixture(scope="session")
def shared_model(client):
    """The name of a model that no test modifies."""
    return client.train("client-lender", generate_loans(), target="repaid", params=FAST_PARAMS)[
        "model"
    ]


@pytest.fixture
def mutable_model(client, name):
    """The name of a model that the test may modify."""
    return client.train(name, generate_loans(100), target="repaid", params=FAST_PARAMS)["model"]


@pytest.fixture
def proxy(server):
    with Proxy(server.api) as proxy:
        yield proxy


@pytest.fixture
def retry_delays(monkeypatch):
    """Records the client's backoff delays instead of sleeping."""
    delays = []
    monkeypatch.setattr("neurode.client.connection.sleep", delays.append)
    return delays


@pytest.fixture
def run_cli(server, tmp_path, monkeypatch):
    """Runs a command line in an empty directory, and checks its exit code."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NEURODE_URL", server.url)
    monkeypatch.delenv("NEURODE_KEY", raising=False)

    def run_command(line, exit_code=0):
        result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result

    return run_command
