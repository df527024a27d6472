"""A policy from release 0.1.0 has no acknowledgement of the protected attributes that it uses."""

from neurode.store.database import Database
from neurode.store.tables import versions
from tests.api.loans import assert_problem
from tests.api.test_lending import APPLICATION, generate_applications, train_model

STORED_POLICY = {"threshold": 0.2, "costs": None, "refer": None}


def test_a_stored_policy_decides_but_reaches_no_new_version_unacknowledged(server, name):
    api, url = server.api, f"/v1/models/{name}"
    rows = generate_applications().rename({"group": "sex"})
    train_model(api, name, rows, audit=[], positive="bad")
    api.expect_success(api.post(f"{url}/versions"))
    api.expect_success(api.post(f"{url}/versions"))  # the server caches only this newest version
    database = Database(server.settings["database_url"])
    with database.write() as connection:
        connection.execute(
            versions.update().filter_by(model=name, version=2).values(policy=STORED_POLICY)
        )
    database.close()

    api.expect_success(api.put(f"{url}/aliases/production", json={"version": 2}))
    assert api.predict(name, [APPLICATION | {"sex": "a"}])[0]["decision"] == "approve"
    assert_problem(api.post(f"{url}/versions", json={"from": 2}), 422, "protected_attribute")
    assert any(
        "acknowledge_protected" in n for n in train_model(api, name, rows, audit=[])["notes"]
    )
    assert api.get(f"{url}/versions/4").json()["policy"] is None
    file = api.get(f"{url}/versions/2/export").content
    assert_problem(api.post(f"{url}/import", content=file), 422, "protected_attribute")
    imported = api.expect_success(api.post(f"{url}/import?acknowledge_protected=sex", content=file))
    assert (imported["version"], imported["policy"]["acknowledge_protected"]) == (5, ["sex"])
