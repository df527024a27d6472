"""Helpers for a loan model that logs its predictions."""

from tests.api.loans import generate_applicants
from tests.support.waiting import wait_until

NEW_CONNECTION = {"Connection": "close"}  # so that both API processes get requests


class LoggedModel:
    """A client for one model, with its prediction log enabled."""

    def __init__(self, api, name, **settings):
        self.api, self.name, self.url = api, name, f"/v1/models/{name}"
        api.expect_success(api.patch(self.url, json={"log_predictions": True} | settings))

    def predict(self, rows, **params):
        return self.api.predict(self.name, rows, **params)

    def get(self, path, **params):
        return self.api.expect_success(self.api.get(self.url + path, params=params))

    def list_entries(self, **params):
        return self.get("/predictions", **params)["items"][::-1]

    def post_labels(self, labels, learn=False):
        request = {"labels": labels, "learn": learn}
        return self.api.post(f"{self.url}/labels", json=request, headers=NEW_CONNECTION)

    def configure(self, **settings):
        return self.api.patch(self.url, json=settings)

    def wait_for_shadow(self):
        wait_until(lambda: not self.get("/monitor")["shadow"]["pending"])

    def publish_policy(self):
        policy = {"policy": {"refer": [0.3, 0.6]}}
        self.api.expect_success(self.api.post(f"{self.url}/versions", json=policy))


def build_cases(count):
    return [
        row | {"reference": f"c{index}"} for index, row in enumerate(generate_applicants(count))
    ]


def build_labels(rows):
    return [{"reference": row["reference"], "target": row["repaid"]} for row in rows]
