import re

import pytest

from neurode.api import predictions, v2


@pytest.fixture(scope="module")
def document(api):
    return api.get("/openapi.json").json()


@pytest.mark.parametrize(
    "route", [*predictions.FAST_PATH_ROUTES, *v2.FAST_PATH_ROUTES], ids=lambda route: route.template
)
def test_fast_path_routes_are_documented_and_post_only(api, document, route):
    description = document["paths"][route.template]["post"]["description"]
    assert f"Scope: `{route.scope}`" in description
    response = api.get(route.template.format(name="loans", version=1))
    assert (response.status_code, response.headers["allow"]) == (405, "POST")


def test_every_operation_has_a_unique_id_and_typed_responses(document):
    operations = [(p, each) for p, path in document["paths"].items() for each in path.values()]
    assert len({each["operationId"] for _, each in operations}) == len(operations)
    for path, operation in operations:
        assert ("security" in operation) == ("/health/" not in path), path
        for status, response in operation["responses"].items():
            if status >= "400":
                media_type = (
                    "application/json" if path.startswith("/v2") else "application/problem+json"
                )
                assert [*response["content"]] == [media_type]
            elif "application/json" in response.get("content", {}):
                assert response["content"]["application/json"]["schema"], path


def test_docs_page_is_public_and_self_hosted(keyed_server):
    with keyed_server.create_client(None) as anonymous:
        page = anonymous.get("/docs").text
        assert "://" not in page and '"validatorUrl": null' in page
        assets = re.findall(r'(?:src|href)="([^"]+)"', page)
        assert len(assets) == 3
        assert all(anonymous.get(f"/{path}").is_success for path in [*assets, "openapi.json"])


def test_run_time_structs_are_documented_without_dangling_references(document):
    schemas = document["components"]["schemas"]
    assert set(re.findall(r"#/components/schemas/(\w+)", str(document))) <= schemas.keys()
    assert schemas["RowsRequest"]["properties"]["rows"]["type"] == "array"
    assert schemas["Learned"]["required"] == [
        *schemas["Predictions"]["required"],
        "served",
        "guard",
    ]
