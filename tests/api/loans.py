"""Helpers for a small loan model that trains quickly."""

from neurode.data.agrawal import generate_example_loans

FAST_PARAMS = {"hidden": [8], "epochs": 15}
LONG_RUNNING_PARAMS = {"hidden": [32], "epochs": 1_000_000}


def generate_loans(rows=300, seed=0):
    return generate_example_loans(rows, seed)


def generate_applicants(rows=3, seed=9):
    return generate_loans(rows, seed).to_dicts()


def train_loan_model(api, name, **request):
    return api.train(
        name, generate_loans(), **{"target": "repaid", "params": FAST_PARAMS} | request
    )


def post_learn(api, name, rows, key=None):
    headers = {"Idempotency-Key": key} if key else {}
    return api.post(f"/v1/models/{name}/learn", json={"rows": rows}, headers=headers)


def get_weights(api, name, version="latest"):
    return api.expect_success(api.get(f"/v1/models/{name}/versions/{version}/weights"))


def assert_problem(response, status, code=None):
    """Assert that `response` is a problem document with `status` and `code`; return its detail."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["code"] == code if code else response.json()["code"].isidentifier()
    return response.json()["detail"]
