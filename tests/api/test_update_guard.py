import polars as pl
import pytest

from tests.api.loans import assert_problem, get_weights, post_learn
from tests.learning.streams import generate_applications, generate_test_bed
from tests.support.waiting import wait_until

MONTH = generate_applications(1000, 3)
GOOD, BAD = (part.to_dicts() for part in MONTH.sort("default").partition_by("default"))
SMALL = {"hidden": [8], "epochs": 30}


def train_lender(api, name):
    api.train(name, generate_applications(2000, 0), target="default", params=SMALL)


def get_live(api, name):
    return api.expect_success(api.get(f"/v1/models/{name}/live"))


def test_held_rows_are_acknowledged_reported_and_released(each_api, name):
    train_lender(each_api, name)
    response = each_api.expect_success(post_learn(each_api, name, GOOD))
    guard = response["guard"]
    assert response["revision"] == guard["held_rows"] == len(GOOD)
    assert (guard["status"], guard["reason"]) == ("holding", "unbalanced_labels")
    live = get_live(each_api, name)
    assert (live["guard"], live["verdict"]["result"]) == (guard, "unknown")
    assert live["metrics"]["overall"]["live"] == live["metrics"]["overall"]["frozen"]
    assert get_weights(each_api, name) == get_weights(each_api, name, 1)
    counter = f'neurode_online_updates_held_total{{model="{name}",reason="unbalanced_labels"}} 1.0'
    assert counter in each_api.get("/metrics").text

    assert each_api.expect_success(post_learn(each_api, name, BAD))["guard"]["status"] == "passed"
    assert get_weights(each_api, name) != get_weights(each_api, name, 1)
    assert get_live(each_api, name)["verdict"]["result"] == "same"


def test_an_admin_discards_or_accepts_held_rows(each_api, name):
    train_lender(each_api, name)
    each_api.expect_success(post_learn(each_api, name, BAD))
    live = each_api.expect_success(each_api.delete(f"/v1/models/{name}/live/held"))
    assert (live["guard"]["held_rows"], live["revision"]) == (0, len(BAD))
    assert get_weights(each_api, name) == get_weights(each_api, name, 1)
    assert each_api.expect_success(post_learn(each_api, name, BAD))["guard"]["held_rows"] == len(
        BAD
    )
    assert (
        each_api.expect_success(each_api.post(f"/v1/models/{name}/live/accept"))["guard"][
            "held_rows"
        ]
        == 0
    )
    assert each_api.predict(name, BAD[:1])[0]["probabilities"]["1"] > 0.5


@pytest.mark.parametrize("retrains", [False, True])
def test_held_rows_survive_a_new_version(api, name, retrains):
    train_lender(api, name)
    api.expect_success(post_learn(api, name, GOOD))
    train_lender(api, name) if retrains else api.expect_success(
        api.post(f"/v1/models/{name}/versions", json={})
    )
    assert get_live(api, name)["guard"]["held_rows"] == len(GOOD)
    assert api.expect_success(post_learn(api, name, BAD))["guard"]["status"] == "passed"


def test_the_tracking_setting_turns_the_guard_off(api, name):
    train_lender(api, name)
    assert (
        api.expect_success(api.patch(f"/v1/models/{name}", json={"tracking": "on"}))["tracking"]
        == "on"
    )
    assert api.expect_success(post_learn(api, name, BAD))["guard"]["status"] == "passed"
    assert api.predict(name, BAD[:1])[0]["label"] == "1"


def test_an_untrained_model_applies_its_rule_to_each_row_in_order(api, name):
    params = {"initial_weights": [0, 0], "learning_rate": 1, "scaling": "none", "epochs": 0}
    table = pl.DataFrame({"x": [1, -1], "y": ["no", "yes"]})
    api.train(name, table, target="y", algorithm="delta", validation=0, params=params)
    rows = [{"x": 1, "y": "yes"}] * 300
    assert api.expect_success(post_learn(api, name, rows))["guard"]["status"] == "passed"
    assert api.predict(name, rows[:1])[0]["label"] == "yes"


def test_targets_may_be_partial_but_not_far_out_of_range(api, name):
    api.train(name, generate_test_bed(300, 0), target=["fuel", "NOx"], params=SMALL)
    rows = generate_test_bed(3, 1).to_dicts()
    response = post_learn(api, name, [rows[0], rows[1] | {"fuel": 9999}])
    assert "Row 1: 'fuel'" in assert_problem(response, 422, "target_out_of_range")
    assert [(cell["row"], cell["column"]) for cell in response.json()["errors"]] == [(1, "fuel")]
    assert_problem(
        post_learn(api, name, [rows[0] | {"fuel": None, "NOx": None}]), 422, "missing_target"
    )

    del rows[1]["NOx"]
    assert (
        api.expect_success(post_learn(api, name, [rows[0] | {"NOx": None}, rows[1]]))["revision"]
        == 2
    )
    csv = generate_test_bed(3, 1).drop("NOx").write_csv()
    api.expect_success(
        api.post(f"/v1/models/{name}/learn", content=csv, headers={"content-type": "text/csv"})
    )
    assert list(get_live(api, name)["metrics"]["overall"]["live"]["targets"]) == ["fuel"]


def test_a_case_that_was_predicted_again_is_corrected_and_erased_by_id(api, name):
    route = f"/v1/models/{name}"
    api.train(name, generate_test_bed(300, 0), target="fuel", params=SMALL)
    api.expect_success(api.patch(route, json={"log_predictions": True}))
    rows = generate_test_bed(1, 1).with_columns(reference=7).to_dicts()

    def post_label(offset, **identifier):
        labels = [identifier | {"target": rows[0]["fuel"] + offset}]
        api.expect_success(api.post(f"{route}/labels", json={"labels": labels, "learn": True}))
        assert get_live(api, name)["verdict"]["rows"] == 1

    for offset in range(3):
        [prediction] = api.predict(name, rows)
        post_label(offset, reference=7)
    post_label(3, id=prediction["id"])
    assert api.delete(f"{route}/predictions/{prediction['id']}").status_code == 204
    wait_until(lambda: get_live(api, name)["verdict"] is None)


def test_corrected_outcomes_replace_the_first_and_erased_ones_leave(each_api, name):
    api, route = each_api, f"/v1/models/{name}"
    train_lender(api, name)
    api.expect_success(api.patch(route, json={"log_predictions": True}))
    rows = MONTH[:600].with_row_index("reference").to_dicts()
    api.predict(name, rows)

    def post_labels(labels):
        return api.expect_success(
            api.post(f"{route}/labels", json={"labels": labels, "learn": True})
        )

    provisional = post_labels([{"reference": row["reference"], "target": 0} for row in rows])
    assert provisional["guard"]["held_rows"] == 600
    api.expect_success(api.delete(f"{route}/predictions", params={"reference": 0}))
    wait_until(lambda: get_live(api, name)["guard"]["held_rows"] == 599)

    defaults = [{"reference": row["reference"], "target": 1} for row in rows[1:] if row["default"]]
    api.predict(name, rows[1:50])  # a correction by reference finds the case predicted again
    corrected = post_labels(defaults)
    assert (corrected["learned"], corrected["guard"]["status"]) == (len(defaults), "passed")
    assert get_live(api, name)["verdict"]["rows"] == 599
    assert post_labels(defaults)["learned"] == 0
