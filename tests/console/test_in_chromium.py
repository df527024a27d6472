"""End-to-end tests of the console. Displayed values are compared with the API's responses."""

import re

import numpy as np
import polars as pl
import pytest

from examples import handwriting
from neurode.data.agrawal import generate_example_loans

SMALL_PARAMS = {"hidden": [4], "epochs": 30}
MARKUP = "<img src=x onerror=alert(1)>"


def train_small_model(console, name, **settings):
    console.get_field("Model name").fill(name)
    console.wait_for_text("Method and settings").click()
    for label, value in (settings or {"Hidden": "4", "Epochs": "30"}).items():
        console.get_field(label).fill(value)
    console.click_button("Train")


def get_version(api, name, version="latest"):
    return api.expect_success(api.get(f"/v1/models/{name}/versions/{version}"))


def test_a_queued_job_shows_its_position(open_console, server, api, name):
    request = {
        "model": name,
        "dataset": api.upload(generate_example_loans(300)),
        "target": "repaid",
    }
    request |= {"params": {"hidden": [32], "epochs": 1_000_000}, "validation": 0}
    jobs = [api.expect_success(api.post("/v1/jobs", json=request))["id"] for _ in range(3)]
    try:
        assert (
            open_console(server, f"jobs/{jobs[2]}")
            .wait_for_text("Position 2 in the queue")
            .is_visible()
        )
    finally:
        for job in reversed(jobs):
            api.post(f"/v1/jobs/{job}/cancel")


def test_upload_train_and_explain_with_markup_in_data(open_console, server, api, name):
    loans = generate_example_loans(300).rename({"salary": "<script>", "commission": "__proto__"})
    loans = loans.with_columns(pl.col("repaid").replace({"no": MARKUP}))
    console = open_console(server)
    console.choose_file("<b>loans.csv", loans.write_csv().encode())
    assert console.get_texts(".tile h3") == loans.columns
    assert console.get_texts("h1") == ["<b>loans.csv"]

    console.get_field("What should it predict?").select_option(label="repaid")
    assert console.get_field("Method").input_value() == "mlp"
    console.get_field("Outcome to watch for").select_option(label=MARKUP)
    console.wait_for_text("Leave out or constrain columns").click()
    console.get_field("Use of age").select_option(label="Leave it out")
    console.get_field("Direction of <script>").select_option(label="Only lowers it")
    train_small_model(console, name)
    console.wait_for_text("Version 1 is ready")
    assert len(console.get_texts("polyline")) == 2
    spec = get_version(api, name)["spec"]
    assert (spec["ignore"], spec["monotone"]) == (["age"], {"<script>": "decreasing"})
    assert (spec["params"], spec["positive"]) == (SMALL_PARAMS, MARKUP)

    console.click_link("Try it")
    console.wait_for_text("Answered by version 1")
    typical = float(console.get_field("<script>").input_value())
    assert loans["<script>"].quantile(0.4) < typical < loans["<script>"].quantile(0.6)
    row = {"<script>": 25_000, "__proto__": 0, "loan": 450_000, "region": "zone_3"}
    console.get_field("region").select_option("zone_3")
    for column in ("__proto__", "loan", "<script>"):
        console.get_field(column).fill(str(row[column]))
    console.click_button("Predict")
    console.wait_for_text("<script> 25,000")
    [expected] = api.predict(name, [row], explain=True, record=False)
    assert console.get_texts(".verdict strong") == [expected["label"]] == [MARKUP]
    displayed = [
        float(text[:-4].replace("\u2212", "-")) for text in console.get_texts(".why .amount")
    ]
    largest_first = sorted(expected["contributions"].values(), key=abs, reverse=True)
    assert displayed == pytest.approx(
        [100 * contribution for contribution in largest_first], abs=0.051
    )
    assert console.get_texts(".notice li")[0] == expected["reasons"][0]["message"]

    console.open_tab("Quality")
    counts = [int(text.split()[0]) for text in console.get_texts(".heat tbody td")]
    assert counts == np.ravel(get_version(api, name)["metrics"]["confusion_matrix"]).tolist()
    console.open_tab("Inside")
    assert len(console.get_texts(".region")) > 100
    assert len(console.get_texts(".unit")) == 3 + 9 + 4 + 2
    console.open_tab("Monitor")
    assert api.expect_success(api.get(f"/v1/models/{name}/monitor"))["traffic"]["rows"] == 0
    assert console.page.locator("main script, main img, main b").count() == 0


def test_content_security_policy_violations_are_logged(open_console, server):
    console = open_console(server)
    with console.page.expect_console_message():
        console.page.evaluate("document.body.setAttribute('style', 'color: red')")
    assert "Content Security Policy" in console.pop_errors()[0]
    with console.page.expect_console_message():
        error_message = console.page.evaluate(
            "try { document.body.innerHTML = 'a' } catch (e) { `${e}` }"
        )
    assert "TrustedHTML" in error_message
    assert console.pop_errors()


def test_keyboard_navigation_on_narrow_dark_screen(open_console, server, name):
    console = open_console(server, color_scheme="dark", width=360)
    page = console.page

    def activate_control(control):
        console.tab_to(control)
        assert not console.has_horizontal_overflow()
        page.keyboard.press("Enter")

    activate_control(console.get_button("Use the example loans"))
    console.tab_to(console.get_field("Model name"))
    page.keyboard.type(name)
    activate_control(page.get_by_text("Method and settings"))
    console.tab_to(console.get_field("Epochs"))
    page.keyboard.type("5")
    activate_control(console.get_field("Hidden"))  # Enter in any field trains
    activate_control(page.get_by_role("link", name="Try it"))
    console.wait_for_text("the chance that repaid is “no”")
    for tab in ("Quality", "Inside", "Rules", "Decisions", "Monitor", "Versions"):
        activate_control(page.get_by_role("link", name=tab, exact=True))
        page.locator(".tabs [aria-current]:focus", has_text=tab).wait_for()
        console.wait_until_idle()
        assert not console.has_horizontal_overflow()
    background = page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")
    assert max(map(int, re.findall(r"\d+", background))) < 60


def test_ambiguous_file_prompts_for_read_options(open_console, server):
    console = open_console(server)
    console.expected_error_statuses = {422}
    console.choose_file("sales.csv", b"when,sold\n01/02/2024,3\n03/04/2024,5\n")
    console.wait_for_text("the order of day and month")
    console.get_field("Order of dates").select_option(label="Day, month, year")
    console.click_button("Read it this way")
    console.wait_for_text("dates were read in the order dmy")
    assert console.get_texts("[aria-label='First rows'] td")[::2] == ["2024-02-01", "2024-04-03"]


def test_validation_error_is_shown_and_job_can_be_cancelled(open_console, server, api, name):
    console = open_console(
        server, f"datasets/{api.upload(generate_example_loans(200))}?target=repaid"
    )
    console.expected_error_statuses = {422}
    train_small_model(console, name, Hidden="many")
    assert "hidden" in console.get_texts("[role=alert]")[0]
    for label, value in {"Hidden": "4", "Epochs": "1000000", "Patience": "1000000"}.items():
        console.get_field(label).fill(value)
    console.click_button("Train")
    console.get_texts("polyline")
    console.click_button("Cancel")
    console.wait_for_text("The job was cancelled")
    [job] = api.expect_success(api.get("/v1/jobs", params={"model": name}))["items"]
    assert job["status"] == "cancelled"


def test_policy_rollback_monitoring_rules_and_pruning(open_console, server, api, name):
    api.train(
        name, generate_example_loans(300), target="repaid", ignore=["region"], params=SMALL_PARAMS
    )
    model = f"/v1/models/{name}"
    console = open_console(server, f"models/{name}/decisions")
    console.get_field("Approve below (% risk)").fill("10")
    console.click_button("Save as a new version")
    console.wait_for_text("Risk below 10.0%")
    assert get_version(api, name, 2)["policy"]["refer"] == [0.1, 0.5]
    console.open_tab("Try it")
    assert console.get_texts(".verdict .badge")[0] in ("Approve", "Refer", "Decline")

    console.open_tab("Versions")
    console.click_button("Roll back")
    console.wait_for_text("Version 1 is promoted")
    assert api.expect_success(api.get(model))["aliases"] == {"production": 1}
    console.click_button("Promote")
    console.wait_for_text("1 → 2")
    console.click_button("Compare")
    _, first, second = console.get_texts("[aria-label=Comparison] td")[:3]
    assert first == second != "\u2013"

    api.expect_success(api.patch(model, json={"log_predictions": True}))
    drifted_loans = generate_example_loans(200, seed=1).with_columns(pl.col("loan") * 2)
    predictions = api.predict(name, drifted_loans.to_dicts())
    outcomes = list(zip(predictions, drifted_loans["repaid"], strict=True))
    labels = [{"id": prediction["id"], "target": repaid} for prediction, repaid in outcomes]
    api.expect_success(api.post(f"{model}/labels", json={"labels": labels}))
    console.open_tab("Monitor")
    console.wait_for_text("There is drift in loan")
    accuracy = np.mean([prediction["label"] == repaid for prediction, repaid in outcomes])
    assert f"{accuracy:.1%}" in console.get_texts(".figures strong")

    console.open_tab("Rules")
    console.click_button("Find rules")
    console.click_link("Read the rules")
    rules = f"{model}-rules/versions/1/rules"
    assert (
        len(console.get_texts(".rules li")) == len(api.expect_success(api.get(rules))["rules"]) + 1
    )
    assert console.download_text("Download as SQL") == api.get(rules, params={"format": "sql"}).text

    console.open_route(f"models/{name}/inside")
    console.click_button("Prune it")
    console.click_link("See the network")
    links = get_version(api, f"{name}-pruned")["metrics"]["pruning"]["after"]["links"]
    assert len(console.get_texts(".connection")) == links


def test_the_default_model_is_pruned_and_drawn(open_console, server, api, name):
    api.train(name, generate_example_loans(300), target="repaid", params={"epochs": 10})
    console = open_console(server, f"models/{name}/inside")
    console.click_button("Prune it")
    console.click_link("See the network")
    pruning = get_version(api, f"{name}-pruned")["metrics"]["pruning"]
    console.wait_for_text(f"Its error is {pruning['error_ratio']:.2f} times")
    assert 0 < console.page.locator(".connection").count() <= pruning["after"]["links"]


def test_a_large_network_shows_its_strongest_links(open_console, server, api, name):
    params = {"hidden": [64, 64], "epochs": 1}
    api.train(name, generate_example_loans(100), target="repaid", params=params)
    console = open_console(server, f"models/{name}/inside")
    caption = console.wait_for_text("The strongest").inner_text()
    assert caption.startswith(f"The strongest {console.page.locator('.connection').count()} of")


def test_monitor_tab_shows_update_guard_notice(open_console, server, api, name):
    api.train(name, generate_example_loans(300), target="repaid", params=SMALL_PARAMS)
    one_class = generate_example_loans(1000, seed=1).filter(repaid="no").to_dicts()
    guard = api.expect_success(api.post(f"/v1/models/{name}/learn", json={"rows": one_class}))[
        "guard"
    ]
    assert guard["held_rows"] > 0
    console = open_console(server, f"models/{name}/monitor")
    assert console.get_texts(".notice.warn") == [guard["detail"]]

    api.expect_success(api.delete(f"/v1/models/{name}/live/held"))
    console.open_tab("Quality")
    console.open_tab("Monitor")
    assert console.page.get_by_text(guard["detail"]).count() == 0


def test_calibration_map_and_retraining(open_console, server, api, name):
    speed, load, spark, day = np.random.default_rng(0).uniform(0, 1, (4, 300)).round(3)
    inputs = {"speed": 1000 + 4000 * speed, "load": 100 * load, "spark": 40 * spark, "day": day}
    test_bed = pl.DataFrame(inputs | {"fuel": (spark - speed) ** 2, "NOx": load + spark / 10})
    api.train(
        name,
        test_bed,
        target=["fuel", "NOx"],
        ignore=["day"],
        params=SMALL_PARAMS | {"hidden": [16]},
    )
    console = open_console(server, f"models/{name}")
    assert console.get_texts(".verdict > .muted") == ["fuel", "NOx"]
    console.open_tab("Quality")
    assert len(console.get_texts(".cloud circle")) == 2 * len(test_bed)

    console.open_tab("Best settings")
    console.get_field("Cells along each side").fill("3")
    console.wait_for_text("Limits on the outputs").click()
    console.get_field("NOx at most").fill("0.8")
    console.click_button("Make the map")
    displayed = console.get_texts(".heat tbody td")
    solved = pl.read_csv(console.download_text("Download as CSV").encode()).sort("load", "speed")
    assert 0 < solved["feasible"].sum() < 9
    sparks = [None if text == "\u2013" else float(text) for text in displayed]
    assert sparks == pytest.approx(solved["spark"].to_list(), abs=0.051)

    console.open_tab("Versions")
    console.click_link("Train a new version")
    console.wait_for_text("Leave out or constrain columns").click()
    console.get_field("Use of load").select_option(label="Leave it out")
    train_small_model(console, name)
    console.wait_for_text("Version 2 is ready")
    spec = get_version(api, name)["spec"]
    assert (spec["target"], spec["ignore"]) == (["fuel", "NOx"], ["load", "day"])


def test_training_an_existing_model_keeps_its_algorithm(open_console, server, api, name):
    fields = {"algorithm": "delta", "params": {"epochs": 3}}
    dataset = api.train(name, generate_example_loans(200), target="repaid", **fields)["dataset"]
    console = open_console(server, f"datasets/{dataset}?target=repaid&model={name}")
    console.click_button("Train")
    console.wait_for_text("Version 2 is ready")
    assert fields.items() <= get_version(api, name)["spec"].items()


def test_handwriting_model_shows_preprocessing_stages(open_console, server, api, name):
    console = open_console(server)
    console.choose_file("words.zip", handwriting.build_archive(handwriting.generate_words(24, 0)))
    console.get_field("What should it predict?").select_option(label="text")
    train_small_model(console, name, Epochs="25", Units="16")
    console.click_link("Try it")
    console.get_field("Only these words").fill("send")
    console.choose_file("word.png", handwriting.serialize_png(handwriting.render_text("send")))
    assert console.get_texts(".verdict strong") == ["send"]
    assert {"Ink told from paper", "Words found", "Stood upright"} < {
        *console.get_texts("figcaption")
    }
    decode_script = "images => Promise.all(images.map(image => image.decode()))"
    console.page.locator("figure img").evaluate_all(decode_script)


def test_sign_in_and_scopes(open_console, keyed_server, name):
    admin = keyed_server.api
    # Create the keys first, as they take time to propagate to the other API process.
    grants = [{"scopes": ["read", "predict"], "models": [name]}, {"scopes": ["read"]}]
    limited, reader = (
        admin.expect_success(admin.post("/v1/keys", json=grant))["key"] for grant in grants
    )
    for model in (name, f"{name}-other"):
        admin.train(model, generate_example_loans(200), target="repaid", params=SMALL_PARAMS)

    def sign_in(key):
        console.get_field("Key").fill(key)
        console.click_button("Sign in")

    console = open_console(keyed_server)
    console.expected_error_statuses = {401}  # a 403 below fails the test
    sign_in("a wrong key")
    console.wait_for_text("does not know that key")
    sign_in(limited)
    assert console.get_texts("[aria-label=Models] a") == [name]
    assert console.page.locator("input[type=file]").count() == 0
    assert console.page.evaluate("[localStorage.length, document.cookie]") == [0, ""]

    console.click_link(name)
    console.click_button("Predict")
    assert len(console.get_texts(".why .amount")) == 5
    for tab in ("Quality", "Inside", "Rules", "Decisions", "Monitor", "Versions"):
        console.open_tab(tab)
    console.wait_for_text("Promoting or rolling back needs a key with the admin scope")
    assert console.get_button("Promote").count() == 0

    console.click_button("Sign out")
    sign_in(reader)
    console.open_tab("Try it")
    console.wait_for_text("needs a key with the predict scope")
