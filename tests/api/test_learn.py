from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api.loans import (
    LONG_RUNNING_PARAMS,
    assert_problem,
    generate_applicants,
    generate_loans,
    get_weights,
    post_learn,
    train_loan_model,
)


def served(api, name, **params):
    reply = api.post(
        f"/v1/models/{name}/predict", json={"rows": generate_applicants(1)}, params=params
    )
    return api.expect_success(reply)["version"], reply.json()["revision"]


def test_learning_answers_first_and_moves_only_the_live_copy(each_api, name):
    train_loan_model(each_api, name)
    rows, frozen = generate_applicants(20), get_weights(each_api, name, 1)
    before = each_api.predict(name, rows[:1])[0]["probabilities"]
    reply = each_api.expect_success(post_learn(each_api, name, rows))
    assert (reply["revision"], reply["served"], len(reply["predictions"])) == (20, True, 20)
    assert reply["predictions"][0]["probabilities"] == pytest.approx(before, abs=1e-5)
    assert get_weights(each_api, name, 1) == frozen != get_weights(each_api, name)
    assert (served(each_api, name), served(each_api, name, version=1)) == ((1, 20), (1, 0))


@pytest.mark.parametrize("bad", [{"repaid": None}, {"repaid": "maybe"}, {"age": "old"}])
def test_one_bad_row_refuses_the_whole_request(api, name, bad):
    train_loan_model(api, name)
    good, other = generate_applicants(2)
    reply = post_learn(api, name, [good, other | bad])
    assert (reply.status_code, reply.json()["errors"][0]["row"]) == (422, 1)
    assert get_weights(api, name) == get_weights(api, name, 1)
    assert served(api, name) == (1, 0)


def test_a_repeated_key_is_learned_once(each_api, name):
    train_loan_model(each_api, name)
    with ThreadPoolExecutor(4) as clients:
        replies = list(
            clients.map(
                lambda _: post_learn(each_api, name, generate_applicants(), "k").text, range(4)
            )
        )
    assert len(set(replies)) == 1
    assert_problem(
        post_learn(each_api, name, generate_applicants(2), "k"), 409, "idempotency_key_reused"
    )
    assert served(each_api, name) == (1, 3)


def test_the_live_copy_is_scored_beside_its_version(api, name):
    train_loan_model(api, name, params={"hidden": [8]})
    api.expect_success(api.patch(f"/v1/models/{name}", json={"tracking": "on"}))
    flipped = {"yes": "no", "no": "yes"}
    rows = [row | {"repaid": flipped[row["repaid"]]} for row in generate_applicants(1500)]
    predicted_labels = [
        answer["label"] for answer in post_learn(api, name, rows).json()["predictions"]
    ]
    scores = api.get(f"/v1/models/{name}/live").json()["metrics"]
    right = [label == row["repaid"] for label, row in zip(predicted_labels, rows, strict=True)]
    assert scores["overall"]["live"]["accuracy"] == pytest.approx(sum(right) / 1500)
    assert scores["recent"]["live"]["accuracy"] == pytest.approx(sum(right[500:]) / 1000)
    assert scores["recent"]["frozen"]["accuracy"] < 0.2 < 0.7 < scores["recent"]["live"]["accuracy"]


def test_production_pins_what_is_served_and_each_move_is_recorded(each_api, name):
    alias = f"/v1/models/{name}/aliases/production"
    train_loan_model(each_api, name)
    each_api.expect_success(each_api.put(alias, json={"version": 1}))
    train_loan_model(each_api, name, seed=1)
    assert post_learn(each_api, name, generate_applicants()).json()["served"] is False
    assert (served(each_api, name), served(each_api, name, version="latest")) == ((1, 0), (2, 3))
    each_api.expect_success(each_api.put(alias, json={"version": 2}))
    assert served(each_api, name) == (2, 0)
    assert_problem(each_api.put(alias, json={"version": 7}), 404, "version_not_found")
    assert_problem(each_api.put(alias, json={"version": "latest"}), 422, "invalid_alias")
    each_api.expect_success(each_api.delete(alias))
    assert served(each_api, name) == (2, 3)
    moves = each_api.get(f"{alias}/history").json()["items"]
    assert [(move["previous"], move["version"]) for move in moves] == [(2, None), (1, 2), (None, 1)]


def test_a_new_version_freezes_what_was_taught(each_api, name):
    train_loan_model(each_api, name)
    post_learn(each_api, name, generate_applicants(5))
    taught = get_weights(each_api, name)
    job = train_loan_model(each_api, name)
    assert (job["version"], served(each_api, name)) == (3, (3, 0))
    assert "frozen as version 2" in " ".join(job["notes"])
    frozen = each_api.get(f"/v1/models/{name}/versions/2").json()
    assert (frozen["metrics"], frozen["parent"]["revision"]) == (None, 5)
    assert get_weights(each_api, name, 2) == taught


def test_freezing_copying_and_discarding(each_api, name):
    route = f"/v1/models/{name}/versions"
    train_loan_model(each_api, name)
    post_learn(each_api, name, generate_applicants())
    taught = get_weights(each_api, name)
    made = each_api.post(route, json={})
    assert (made.status_code, made.json()["version"], get_weights(each_api, name, 2)) == (
        201,
        2,
        taught,
    )
    post_learn(each_api, name, generate_applicants())
    assert each_api.post(route, json={"from": 1}).json()["version"] == 4
    assert get_weights(each_api, name) == get_weights(each_api, name, 1)
    post_learn(each_api, name, generate_applicants())
    each_api.expect_success(each_api.delete(f"/v1/models/{name}/live"))
    assert (served(each_api, name), get_weights(each_api, name)) == (
        (4, 0),
        get_weights(each_api, name, 1),
    )


def test_a_version_in_use_stays_and_numbers_are_never_reused(each_api, name):
    model = f"/v1/models/{name}"
    train_loan_model(each_api, name)
    train_loan_model(each_api, name)
    each_api.put(f"{model}/aliases/safe", json={"version": 1})
    post_learn(each_api, name, generate_applicants())
    assert "alias 'safe'" in assert_problem(each_api.delete(f"{model}/versions/1"), 409, "in_use")
    assert "live copy" in assert_problem(each_api.delete(f"{model}/versions/2"), 409, "in_use")
    each_api.delete(f"{model}/live")
    assert served(each_api, name, version=2) == (2, 0)
    each_api.expect_success(each_api.delete(f"{model}/versions/2"))
    gone = each_api.post(f"{model}/predict?version=2", json={"rows": generate_applicants()})
    assert (gone.status_code, served(each_api, name)) == (404, (1, 0))
    each_api.delete(f"{model}/aliases/safe")
    each_api.expect_success(each_api.delete(model))
    assert_problem(post_learn(each_api, name, generate_applicants()), 404, "model_not_found")
    assert train_loan_model(each_api, name)["version"] == 3


def test_two_versions_are_compared_on_a_dataset(api, name):
    train_loan_model(api, name, params={"hidden": [8], "epochs": 0})
    train_loan_model(api, name, params={"hidden": [8]})
    asked = {"dataset": api.upload(generate_loans(seed=4)), "version": [1, 2]}
    untrained, trained = api.expect_success(api.get(f"/v1/models/{name}/compare", params=asked))[
        "versions"
    ]
    assert untrained["metrics"]["brier"] > trained["metrics"]["brier"]


def test_a_policy_adds_a_decision_to_the_same_weights(api, name):
    train_loan_model(api, name, positive="no")
    policy = {"threshold": 0.5, "refer": [0.3, 0.7]}
    api.expect_success(api.post(f"/v1/models/{name}/versions", json={"from": 1, "policy": policy}))
    for answer in api.predict(name, generate_applicants(40)):
        risk = answer["probabilities"]["no"]
        assert answer["decision"] == (
            "approve" if risk < 0.3 else "refer" if risk < 0.7 else "decline"
        )
    assert "decision" not in api.predict(name, generate_applicants(1), version=1)[0]
    assert api.get(f"/v1/models/{name}/versions/2/policy").json()["decline_from"] == 0.7


def test_a_rule_set_says_why_it_cannot_learn(api, name):
    train_loan_model(api, name, algorithm="neurorule", params={})
    assert "mlp" in assert_problem(
        post_learn(api, name, generate_applicants()), 422, "unsupported_by_algorithm"
    )


def test_a_job_reads_the_live_copy_as_it_was_when_submitted(api, name):
    dataset = train_loan_model(api, name)["dataset"]
    post_learn(api, name, generate_applicants(50))
    taught = get_weights(api, name)
    endless = {"model": f"{name}-other", "dataset": dataset, "target": "repaid", "validation": 0}
    ahead = api.expect_success(
        api.post("/v1/jobs", json=endless | {"params": LONG_RUNNING_PARAMS})
    )["id"]
    request = {"model": name, "dataset": dataset, "from": "latest", "params": {"epochs": 0}}
    job = api.expect_success(api.post("/v1/jobs", json=request))["id"]
    api.expect_success(api.delete(f"/v1/models/{name}/live"))
    refused = api.delete(f"/v1/models/{name}/versions/1")
    api.expect_success(api.post(f"/v1/jobs/{ahead}/cancel"))
    assert job in assert_problem(refused, 409, "in_use")
    assert get_weights(api, name, api.wait_for_job(job)["version"]) == taught


def test_a_refused_request_does_not_fail_those_that_arrive_with_it(api, name):
    train_loan_model(api, name, target="loan")
    rows = [
        row | {"loan": 1e12} if index % 4 == 0 else row
        for index, row in enumerate(generate_applicants(32))
    ]
    with ThreadPoolExecutor(16) as clients:
        responses = list(clients.map(lambda row: post_learn(api, name, [row]), rows))
    assert [response.status_code for response in responses] == [422, 200, 200, 200] * 8
    revisions = [response.json()["revision"] for response in responses if response.is_success]
    assert sorted(revisions) == list(range(1, 25))
