"""Notes on a version, and comments on alias moves."""

from datetime import UTC, datetime

from tests.api.loans import assert_problem, train_loan_model


def list_items(api, url, *keys):
    return [tuple(item[key] for key in keys) for item in api.get(url).json()["items"]]


def test_notes_and_comments_are_stored_until_their_version_or_model_is_deleted(each_api, name):
    api, url, start = each_api, f"/v1/models/{name}", datetime.now(UTC)
    train_loan_model(api, name)
    api.expect_success(api.post(f"{url}/versions", json={"from": 1}))
    alias_url = f"{url}/aliases/production"
    api.expect_success(api.put(alias_url, json={"version": 1, "comment": "Approved"}))
    for selector, text in [(1, "First"), ("production", "Second\nline"), (2, "Other")]:
        note = api.expect_success(api.post(f"{url}/versions/{selector}/notes", json={"text": text}))
        assert start <= datetime.fromisoformat(note["created_at"]) <= datetime.now(UTC)
    for text in ("", " \n", "a\0b", "a" * 10_001, 5):
        assert_problem(api.post(f"{url}/versions/1/notes", json={"text": text}), 422)
        assert_problem(api.put(alias_url, json={"version": 2, "comment": text}), 422)
    assert "got true" in assert_problem(api.put(alias_url, json={"version": True}), 422)
    assert_problem(api.patch(url, json={"log_predictions": True, "shadow": True}), 422)
    assert_problem(api.post(f"{url}/versions/3/notes", json={"text": "a"}), 404)
    assert list_items(api, f"{url}/versions/1/notes", "text") == [("Second\nline",), ("First",)]

    api.expect_success(api.put(alias_url, json={"version": 2}))
    api.expect_success(api.delete(alias_url, params={"comment": "Retired"}))
    moves = list_items(api, f"{alias_url}/history", "version", "comment")
    assert moves == [(None, "Retired"), (2, None), (1, "Approved")]
    api.expect_success(api.delete(f"{url}/versions/1"))
    assert list_items(api, f"{url}/versions/2/notes", "text") == [("Other",)]
    api.expect_success(api.delete(url))


def test_notes_and_alias_moves_record_the_name_of_their_key(keyed_server, name):
    admin, url = keyed_server.api, f"/v1/models/{name}"
    train_loan_model(admin, name)
    key = admin.post("/v1/keys", json={"name": "Model risk", "scopes": ["admin"]}).json()
    with keyed_server.create_client(key["key"]) as api:
        api.post(f"{url}/versions/1/notes", json={"text": "Validated"})
        api.put(f"{url}/aliases/production", json={"version": 1, "comment": "Approved"})
    for path in ("versions/1/notes", "aliases/production/history"):
        assert list_items(admin, f"{url}/{path}", "by") == [("Model risk",)]
