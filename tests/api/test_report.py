"""The validation report."""

import base64
import hashlib
import re
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest

from tests.api.loans import post_learn
from tests.api.test_lending import PARAMS, generate_applications, post_policy, train_model

MARKUP = '"><script>alert(1)</script><img src=x>{{ 7 * 7 }}'


class Page(HTMLParser):
    def __init__(self, response):
        super().__init__()
        assert response.status_code == 200, response.text
        self.response, self.tags, self.attributes, self._texts = response, set(), set(), []
        self.feed(response.text)
        self.text = " ".join(" ".join(self._texts).split())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self._texts.append(data)


def get_report(api, name, version="latest"):
    return Page(api.get(f"/v1/models/{name}/versions/{version}/report"))


def test_a_classifiers_report_has_its_figures_and_outlives_its_dataset(api, name):
    rows = generate_applications().with_columns(note=pl.lit("a"))
    rows = pl.concat([rows, rows.head(7).with_columns(outcome=None)])
    job = train_model(api, name, rows, ignore=["note"], monotone={"dti": "increasing"})
    metrics = api.expect_success(post_policy(api, name))["metrics"]
    expected = api.get(f"/v1/models/{name}/versions/2/policy").json()["expected"]
    ratio = min(group["approval_ratio"] for group in metrics["groups"]["group"])
    texts = [
        f"{metrics['auc']:.3f} {metrics['linear']['auc']:.3f} 0.500",
        f"KS {metrics['ks']:.3f}",
        f"Approved {expected['approval_rate']:.1%}",
        f"Review The lowest approval ratio is {ratio:.2f}, for “b” in group.",
        "320 for training, 80 for validation",
        "group (for group audits only) , note (ignored on request)",
        "7 rows with no 'outcome' were excluded",
        "Increasing dti",
        "Copied from version 1",
    ]
    text = get_report(api, name).text
    assert [each for each in [*texts, "table.csv: 407 rows"] if each not in text] == []
    api.expect_success(api.delete(f"/v1/datasets/{job['dataset']}"))
    text = get_report(api, name).text
    assert [each for each in [*texts, "It has been deleted"] if each not in text] == []

    api.expect_success(post_learn(api, name, generate_applications(5).to_dicts()))
    assert "has since learned 5 rows" in get_report(api, name).text
    api.expect_success(api.post(f"/v1/models/{name}/versions"))
    text = get_report(api, name).text
    assert "no validation figures" in text and "ROC" not in text


def test_a_report_shows_the_weights_and_the_preparation_of_several_datasets(api, name):
    parts = [generate_applications(seed=seed).with_columns(w=2 + pl.col("dti")) for seed in (0, 1)]
    prepare = {"filter": "dti < 45", "derive": {"ratio": "score / dti"}}
    request = {"target": "outcome", "weight": "w", "prepare": prepare, "params": PARAMS}
    api.run_job(model=name, dataset=[api.upload(part) for part in parts], **request)
    text = get_report(api, name).text
    assert f"dti < 45 It excluded {(pl.concat(parts)['dti'] >= 45).sum()} rows." in text
    assert text.count("table.csv: 400 rows") == 2 and "Other excluded rows None" in text
    assert "ratio score / dti Input" in text and "w (sample weight)" in text


def test_findings_show_an_overfitted_ranking_and_ignore_the_names_of_columns(api, name):
    rng = np.random.default_rng(0)
    rows = pl.DataFrame(rng.normal(size=(400, 100))).with_columns(
        outcome=np.where(rng.random(400) < 0.1, "bad", "good"), leakage_id=pl.int_range(400)
    )
    job = train_model(api, name, rows, audit=[], params=PARAMS | {"patience": 30})
    assert "'leakage_id'" in " ".join(job["notes"])
    text = get_report(api, name).text
    assert "Leakage No concern" in text and "Overfitting Review The AUC is" in text


def test_users_text_stays_text_and_the_page_loads_nothing(api, name):
    rows = generate_applications().rename({"dti": f"{MARKUP}a", "outcome": f"{MARKUP}b"})
    rows = rows.with_columns(pl.col("group", f"{MARKUP}b") + MARKUP, kind=MARKUP + pl.col("group"))
    columns, url = ["score", "kind", f"{MARKUP}a"], f"/v1/models/{name}"
    policy = {
        "threshold": 0.2,
        "reasons": [{"code": MARKUP, "message": MARKUP, "columns": columns}],
    }
    request = {"target": f"{MARKUP}b", "positive": f"bad{MARKUP}", "audit": ["group"]}
    dataset = api.upload(rows, name=f"{MARKUP}.csv")
    api.run_job(model=name, dataset=dataset, params=PARAMS, policy=policy, **request)
    api.post(f"{url}/versions/1/notes", json={"text": f"note{MARKUP}"})
    api.put(f"{url}/aliases/production", json={"version": 1, "comment": f"comment{MARKUP}"})
    page = get_report(api, name)
    for text in (
        f"note{MARKUP}",
        f"comment{MARKUP}",
        f"bad{MARKUP}",
        f"{MARKUP}a",
        f"{MARKUP}.csv",
    ):
        assert text in page.text
    assert "svg" in page.tags and not page.tags & {"script", "img", "link", "a"}
    assert not page.attributes & {"src", "href", "style"}
    [stylesheet] = re.findall(r"<style>(.*)</style>", page.response.text, re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(stylesheet.encode()).digest()).decode()
    security_policy = page.response.headers["content-security-policy"]
    assert security_policy.startswith(f"default-src 'none'; style-src 'sha256-{digest}';")


def test_a_regressions_report_has_its_residuals_and_coverage(api, name):
    rows, test_rows = (
        generate_applications(seed=seed).with_columns(
            rate=pl.col("dti") * 2 + np.sin(np.arange(400) ** 2) + shift
        )
        for seed, shift in [(0, 0), (1, 5)]
    )
    metrics = train_model(api, name, rows, target="rate", test_dataset=api.upload(test_rows))[
        "metrics"
    ]
    predicted = np.array(
        [each["values"]["rate"] for each in api.predict(name, test_rows.to_dicts())]
    )
    residuals, stored = test_rows["rate"].to_numpy() - predicted, metrics["residuals"]["rate"]
    assert stored["mean"] == pytest.approx(residuals.mean(), rel=1e-3)
    lowest = residuals[np.argsort(predicted)[:40]]
    assert stored["bands"][0]["high"] == pytest.approx(np.sort(lowest)[37], rel=1e-3)
    text = get_report(api, name).text
    assert f"Review Predictions of rate are too low by {residuals.mean():.2f}" in text
    assert f"rate 90.0% {metrics['intervals']['coverage']['rate']:.1%}" in text
    assert "Distribution of residuals" in text and "Mean prediction of rate" in text


def test_a_report_of_several_classes_has_its_confusion_matrix(api, name):
    rows = generate_applications().with_columns(
        grade=pl.format("g{}", (pl.col("dti") // 9).clip(2, 4).cast(int))
    )
    metrics = train_model(api, name, rows, target="grade")["metrics"]
    text = get_report(api, name).text
    for label, counts in zip(metrics["labels"], metrics["confusion_matrix"], strict=True):
        assert " ".join([label, *map(str, counts)]) in text
    assert "Mean probability of each class" in text and "Decision policy" not in text


def test_a_key_limited_to_the_model_is_not_shown_the_dataset(keyed_server, name):
    train_model(keyed_server.api, name)
    key = keyed_server.api.post("/v1/keys", json={"scopes": ["read"], "models": [name]}).json()
    assert "table.csv" in get_report(keyed_server.api, name).text
    with keyed_server.create_client(key["key"]) as api:
        assert "table.csv" not in get_report(api, name).text
