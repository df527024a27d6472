"""Requests generated from the OpenAPI document get no 500 and no undocumented response.

For a longer run, set NEURODE_TEST_EXAMPLES to the number of requests for each operation.
"""

import os
from urllib.parse import quote

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode, checks

from neurode.api.app import create_router
from tests.api.loans import FAST_PARAMS, generate_applicants, generate_loans, train_loan_model

EXAMPLES = int(os.environ.get("NEURODE_TEST_EXAMPLES", "8"))
MODEL = "fuzzed"
MAX_URL_LENGTH = 15_000  # the HTTP parser rejects a head of 16 KiB itself, with a plain 400
checks.load_all_checks()
CHECKS = checks.CHECKS.get_by_names(
    [
        "not_a_server_error",
        "status_code_conformance",
        "content_type_conformance",
        "response_schema_conformance",
    ]
)
OPERATIONS = sorted(
    (
        (method.upper(), path)
        for path, methods in create_router().openapi()["paths"].items()
        for method in methods
    ),
    # DELETE runs last, and on a child resource before its parent.
    key=lambda operation: (operation[0] == "DELETE", -operation[1].count("/")),
)


@pytest.fixture(scope="module")
def schema(server, api):
    document = schemathesis.openapi.from_dict(api.get("/openapi.json").json())
    document.config.update(base_url=server.url)
    return document


@pytest.fixture(scope="module")
def existing(api):
    """A value that exists for each path parameter."""
    job, route = train_loan_model(api, MODEL), f"/v1/models/{MODEL}"
    api.expect_success(api.post(f"{route}/versions", json={"policy": {"threshold": 0.5}}))
    api.expect_success(api.put(f"{route}/aliases/trial", json={"version": 2}))
    api.expect_success(api.patch(route, json={"log_predictions": True}))
    [logged] = api.predict(MODEL, generate_applicants(1))
    ids = {"dataset": job["dataset"], "job": job["id"], "prediction": logged["id"]}
    return ids | {"name": MODEL, "version": 2, "alias": "trial", "algorithm": "mlp"}


def send_case(api, case):
    response = case.call(timeout=120)
    if response.status_code == 202:
        api.post(f"/v1/jobs/{response.json()['id']}/cancel")
    if len(response.request.url) < MAX_URL_LENGTH:
        case.validate_response(response, checks=CHECKS)
    return response


def test_successful_responses_match_the_schema(api, schema, existing):
    rows = [
        *generate_applicants(2),
        generate_applicants(1)[0] | {"region": "the moon", "salary": 1e9},
    ]
    tensors = [
        {"name": name, "shape": [1, 1], "datatype": "BYTES", "data": [str(cell)]}
        for name, cell in rows[0].items()
    ]
    job = {
        "model": MODEL,
        "dataset": existing["dataset"],
        "target": "repaid",
        "params": FAST_PARAMS,
    }
    labels = {"labels": [{"id": existing["prediction"], "target": "yes"}]}
    queries = {
        "predict": {"explain": "true"},
        "compare_versions": {"dataset": existing["dataset"], "version": [1, 2]},
    }
    bodies = {
        "predict": {"rows": rows},
        "learn": {"rows": rows},
        "v2_infer": {"inputs": tensors, "id": "1"},
        "post_labels": labels,
        "upload_dataset": generate_loans(20).write_csv().encode(),
        "submit_job": job | {"model": f"{MODEL}-too"},
    }
    inapplicable = {"get_rules", "download_result", "get_key"}
    for method, path in OPERATIONS:
        operation = schema[path][method]
        name = operation.definition.raw["operationId"]
        if name in bodies or (method == "GET" and name not in inapplicable):
            parameters = {key: value for key, value in existing.items() if f"{{{key}}}" in path}
            body_arguments = {}
            if name in bodies:
                subtype = "octet-stream" if name == "upload_dataset" else "json"
                body_arguments = {"body": bodies[name], "media_type": f"application/{subtype}"}
            case = operation.Case(
                path_parameters=parameters, query=queries.get(name), **body_arguments
            )
            assert send_case(api, case).status_code < 300, name


@pytest.mark.parametrize(("method", "path"), OPERATIONS)
def test_generated_requests_get_documented_responses(api, schema, existing, method, path):
    operation = schema[path][method]
    cases = operation.as_strategy()
    if operation.body or operation.query:
        cases |= operation.as_strategy(generation_mode=GenerationMode.NEGATIVE)

    @settings(
        max_examples=EXAMPLES,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(cases, st.sets(st.sampled_from(sorted(existing)), max_size=2))
    def fuzz(case, generated):
        for key, value in case.path_parameters.items():
            if key in existing and key not in generated:
                case.path_parameters[key] = existing[key]
            elif key == "name":  # never another test's model
                case.path_parameters[key] = f"{MODEL}-{quote(str(value), safe='%')}"
        if path == "/v1/jobs" and isinstance(case.body, dict):
            for key in {"model", "into"} & case.body.keys():
                case.body[key] = MODEL
            if "dataset" in case.body.keys() - generated:
                case.body["dataset"] = existing["dataset"]
        send_case(api, case)

    fuzz()
