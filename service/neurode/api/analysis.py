"""Rules, decision policies and verification."""

from typing import Annotated, Any, Literal, cast

import msgspec
from fastapi import Response
from fastapi.responses import PlainTextResponse
from pydantic import Field

from neurode.algorithms import registry
from neurode.algorithms.base import Verifier
from neurode.algorithms.rule_set import RuleSet
from neurode.api.routing import (
    TEXT_RESPONSE,
    InjectedDependencies,
    ModelNamePath,
    VersionPath,
    VersionQuery,
    create_api_router,
    require_scope,
)
from neurode.data.batch import Batch
from neurode.errors import InvalidInput
from neurode.registry.model_format import ServableModel
from neurode.store.pagination import Record
from neurode.strict import Strict

router = create_api_router("/v1/models/{name}", "insight")

Trace = Annotated[list[dict[str, Any]], Field(min_length=1)]


class VerifyRequest(Strict):
    references: list[Trace] = Field(min_length=1)
    """Genuine traces, each a list of pen points in order."""
    sample: Trace


class Verdict(Record):
    model: str
    version: int
    score: float
    """Higher is more genuine."""
    genuine: bool
    threshold: float


@router.get("/versions/{version}/rules", response_model=RuleSet, responses=TEXT_RESPONSE)
def get_rules(
    service: InjectedDependencies,
    name: ModelNamePath,
    version: VersionPath,
    format: Literal["json", "text", "sql"] = "json",
) -> RuleSet | Response:
    model = service.model_cache.reload_model(name, version)[1].model
    rules = model.get_rule_set()
    if rules is None:
        raise InvalidInput(
            "unsupported_by_algorithm",
            f"A {model.algorithm} version is not a set of rules. To extract rules from it, "
            f'submit the job {{"kind": "rules", "model": "{name}"}}.',
        )
    rules = rules.model_copy(update={"missing_codes": model.schema.missing_codes})
    if format == "json":
        return rules
    return PlainTextResponse(rules.to_sql() if format == "sql" else rules.to_text())


@router.get("/versions/{version}/policy")
def get_policy(
    service: InjectedDependencies, name: ModelNamePath, version: VersionPath
) -> dict[str, Any]:
    """The decision policy's thresholds, and the rates that they gave on held-out rows."""
    loaded = service.model_cache.reload_model(name, version)[1].version
    if loaded.record.policy is None:
        detail = 'This version has no policy. POST /versions {"policy": ...} creates one with it.'
        raise InvalidInput("no_policy", detail)
    report = loaded.record.policy.build_report(loaded.summary)
    # A snapshot of an online model was never evaluated on those rows.
    return report if loaded.record.metrics else report | {"expected": None}


@router.post("/verify")
@require_scope("predict")
def verify(
    service: InjectedDependencies,
    name: ModelNamePath,
    request: VerifyRequest,
    version: VersionQuery = None,
) -> Verdict:
    """Compare a signature with references. Neither is stored."""
    _, servable = service.model_cache.get_model(name, version)
    registry.require_capability(servable.model.algorithm, "verify")
    references = _decode_traces(servable, request.references)
    sample = _decode_traces(servable, [request.sample])
    verdict = cast(Verifier, servable.model).verify(references, sample)
    return Verdict(model=name, version=servable.version.record.version, **verdict)


def _decode_traces(servable: ServableModel, traces: list[Trace]) -> Batch:
    sequence = servable.model.schema.sequence
    assert sequence is not None
    order_field = {} if sequence.order is None else {sequence.order: 0}  # ties keep their order
    rows = [
        order_field | point | {sequence.id: str(index)}
        for index, trace in enumerate(traces)
        for point in trace
    ]
    return servable.version.decoder.decode_rows(msgspec.json.encode(rows), targets=False)
