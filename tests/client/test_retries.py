import pytest

from neurode.client import Client, PartlyLearned, Unreachable, chunking
from neurode.errors import Busy, Conflict, InvalidInput, TooLarge, Unavailable
from tests.api.loans import FAST_PARAMS, generate_applicants, generate_loans
from tests.client.proxy import DROP_RESPONSE, Proxy
from tests.support.server import find_free_port

pytestmark = pytest.mark.usefixtures("retry_delays")


@pytest.fixture
def proxied_client(proxy):
    with Client(proxy.url) as client:
        yield client


def test_retries_after_lost_responses_are_idempotent(client, proxied_client, proxy, name):
    proxy.faults = [DROP_RESPONSE, None] * 3
    dataset = proxied_client.upload(generate_loans(100), name)
    proxied_client.train(name, dataset, target="repaid", params=FAST_PARAMS)
    learned = proxied_client.learn(name, generate_applicants(3))
    assert len(proxy.posts) == 6
    assert [item["name"] for item in client.datasets()].count(name) == 1
    assert len(list(client.jobs(name))) == 1
    assert learned.revision == client.model(name)["revision"] == 3


def test_predict_is_retried_only_without_prediction_logging(
    api, proxied_client, proxy, mutable_model
):
    proxy.faults = [DROP_RESPONSE]
    assert len(proxied_client.predict(mutable_model, generate_applicants(3))) == 3
    api.expect_success(api.patch(f"/v1/models/{mutable_model}", json={"log_predictions": True}))
    proxy.faults, proxy.posts = [DROP_RESPONSE], []
    with pytest.raises(Unreachable, match="may have executed"):
        proxied_client.predict(mutable_model, generate_applicants(3))
    assert len(proxy.posts) == 1


def test_freeze_is_retried_only_after_429(
    client, proxied_client, proxy, mutable_model, retry_delays
):
    proxy.faults = [429, DROP_RESPONSE]
    with pytest.raises(Unreachable):
        proxied_client.freeze(mutable_model, 1)
    assert retry_delays == [7]
    proxy.faults = [503]
    with pytest.raises(Unavailable):
        proxied_client.freeze(mutable_model, 1)
    assert client.model(mutable_model)["newest"] == 2


def test_retry_count_is_limited(proxied_client, proxy, shared_model):
    proxy.faults = [429] * 20
    with pytest.raises(Busy):
        proxied_client.predict(shared_model, generate_applicants())
    assert len(proxy.posts) == 7


def test_connect_error_is_retried_only_after_a_previous_response(api, shared_model, retry_delays):
    with Client(f"http://127.0.0.1:{find_free_port()}") as client, pytest.raises(Unreachable):
        client.model(shared_model)
    assert retry_delays == []
    with Proxy(api) as proxy:
        restarting = Client(proxy.url)
        restarting.model(shared_model)
    with restarting, pytest.raises(Unreachable):
        restarting.model(shared_model)
    assert len(retry_delays) == 6 and retry_delays == sorted(retry_delays)


def test_loopback_bypasses_environment_proxy(server, proxy, shared_model, monkeypatch):
    for variable in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("http_proxy", proxy.url)
    with Client(server.url) as direct:
        direct.predict(shared_model, generate_applicants())
    assert proxy.posts == []


def test_chunks_use_one_version_when_production_changes(
    client, proxied_client, proxy, mutable_model
):
    client.learn(mutable_model, generate_loans(50, 3))
    client.freeze(mutable_model)
    client.promote(mutable_model, 1)
    rows = generate_loans(200, 5)
    expected = client.predict(mutable_model, rows)
    proxy.max_body_bytes, proxy.faults = 6000, [None, lambda: client.promote(mutable_model, 2)]
    chunked = proxied_client.predict(mutable_model, rows)
    assert len(proxy.posts) >= 4
    assert set(chunked["version"]) == {1}
    assert chunked["probability_yes"].to_list() == pytest.approx(
        expected["probability_yes"], abs=1e-6
    )


def test_online_update_between_chunks_raises_conflict(client, proxied_client, proxy, mutable_model):
    client.learn(mutable_model, generate_applicants())
    proxy.max_body_bytes = 6000
    assert set(proxied_client.predict(mutable_model, generate_loans(200))["revision"]) == {3}
    proxy.faults = [None, lambda: client.learn(mutable_model, generate_applicants())]
    with pytest.raises(Conflict, match="Freeze it"):
        proxied_client.predict(mutable_model, generate_loans(200))


def test_cell_error_index_is_relative_to_the_whole_table(
    proxied_client, proxy, shared_model, monkeypatch
):
    monkeypatch.setattr(chunking, "_PREDICT_CHUNK_BYTES", 5000)
    rows = generate_applicants(200)
    rows[170]["age"] = "old"
    with pytest.raises(InvalidInput, match="Row 170, column 'age'") as raised:
        proxied_client.predict(shared_model, rows)
    assert [cell.row for cell in raised.value.cells] == [170]
    assert len(proxy.posts) >= 3


def test_learn_is_atomic_up_to_the_chunk_limit(
    client, proxied_client, proxy, mutable_model, monkeypatch
):
    monkeypatch.setattr(chunking, "_MAX_LEARN_CHUNK_ROWS", 100)
    proxy.max_body_bytes = 6000
    with pytest.raises(TooLarge):
        proxied_client.learn(mutable_model, generate_loans(100))
    assert client.model(mutable_model)["revision"] == 0
    rows = generate_applicants(250)
    rows[220]["repaid"] = None
    with pytest.raises(PartlyLearned, match="first 200 rows were learned") as raised:
        client.learn(mutable_model, rows)
    assert raised.value.learned == client.model(mutable_model)["revision"] == 200
    assert raised.value.cells[0].row == 220
    assert proxied_client.learn(mutable_model, generate_loans(250)).revision == 450


def test_sequences_are_never_split(proxied_client, proxy, name, monkeypatch):
    rows = generate_loans(200).with_row_index("step")
    sequence = {"id": "region", "order": "step", "per": "step"}
    fields = {"algorithm": "recurrent", "sequence": sequence, "params": {"epochs": 1}}
    proxied_client.train(name, rows, target="repaid", **fields)
    monkeypatch.setattr(chunking, "_PREDICT_CHUNK_BYTES", 5000)
    proxy.posts = []
    assert proxied_client.predict(name, rows).height == 200
    assert len(proxy.posts) == 1
    proxy.max_body_bytes = 6000
    with pytest.raises(TooLarge):
        proxied_client.predict(name, rows)
