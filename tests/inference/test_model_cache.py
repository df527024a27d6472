"""Model caches on a server's database, driven step by step as if by separate processes."""

import msgspec
import pytest

from neurode.inference.model_cache import ModelCache
from neurode.online.service import OnlineLearningService
from neurode.online.update_batch import UpdateRequest
from neurode.registry import publishing
from neurode.store.database import Database
from tests.api.loans import generate_applicants, train_loan_model


@pytest.fixture
def database(server, name):
    train_loan_model(server.api, name)
    database = Database(server.settings["database_url"])
    yield database
    database.close()


def learn_rows(database, cache, name):
    rows = msgspec.json.encode(generate_applicants())
    request = UpdateRequest(lambda decoder: decoder.decode_rows(rows, targets=True))
    (response,) = OnlineLearningService(database, cache).apply_updates(name, [request])
    return msgspec.json.decode(response)["revision"]


def list_cached_versions(cache, name):
    return [number for number in range(1, 6) if cache.get_cached(name, str(number))]


def test_a_stale_cache_replays_updates_and_keeps_production_loaded(database, name):
    publishing.move_alias(database, name, "production", "1", by=None)
    first, second = ModelCache(database, 9, 10**9), ModelCache(database, 9, 10**9)
    first.get_model(name, None)
    assert [learn_rows(database, cache, name) for cache in (first, second, first)] == [3, 6, 9]
    assert first.get_cached(name, None) is not None


def test_preloading_a_moved_alias_respects_max_versions(api, database, name):
    cache = ModelCache(database, 2, 10**9)
    publishing.move_alias(database, name, "production", "1", by=None)
    cache.get_model(name, None)
    for number in range(2, 6):
        api.expect_success(api.post(f"/v1/models/{name}/versions"))
        publishing.move_alias(database, name, "production", str(number), by=None)
        cache.poll_changes()
        assert cache.get_cached(name, None)[1].version.record.version == number
    assert len(list_cached_versions(cache, name)) == 2


def test_max_bytes_evicts_the_least_recently_used_version(api, database, name):
    for _ in range(2):
        api.expect_success(api.post(f"/v1/models/{name}/versions"))
    unbounded = ModelCache(database, 9, 10**9)
    total_bytes = sum(unbounded.get_model(name, number)[1].version.size_bytes for number in "123")
    for max_bytes, expected in [(total_bytes, [1, 2, 3]), (total_bytes - 1, [1, 3]), (1, [3])]:
        cache = ModelCache(database, 9, max_bytes)
        for number in "1213":
            cache.get_model(name, number)
        assert list_cached_versions(cache, name) == expected
