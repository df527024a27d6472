"""The best settings at each operating point, and the points to measure next."""

from typing import Annotated, Any, Literal

from fastapi import Query, Response

from neurode.analysis.optimize import OptimizeRequest, OptimizeResult, optimize_inputs
from neurode.analysis.optimize.dcm import LABEL_PATTERN, encode_dcm
from neurode.analysis.optimize.tables import TableLayout, encode_matrix, select_quantities
from neurode.analysis.suggest import SuggestRequest, SuggestResult, suggest_points
from neurode.api.routing import (
    CSV_RESPONSE,
    InjectedDependencies,
    ModelNamePath,
    VersionQuery,
    create_api_router,
    require_scope,
)
from neurode.data.csv_output import encode_csv
from neurode.errors import InvalidInput
from neurode.registry.model_format import ServableModel

router = create_api_router("/v1/models/{name}", "insight")

_MAP_RESPONSES: dict[int | str, Any] = {200: {"content": {"text/csv": {}, "text/plain": {}}}}
_FORMAT_DESCRIPTION = "`csv` has a row for each point, `map` is a CSV matrix, and `dcm` is DCM 2.0."


@router.post("/optimize", response_model=OptimizeResult, responses=_MAP_RESPONSES)
@require_scope("predict")
def optimize_settings(
    service: InjectedDependencies,
    name: ModelNamePath,
    request: OptimizeRequest,
    version: VersionQuery = None,
    format: Annotated[
        Literal["json", "csv", "map", "dcm"], Query(description=_FORMAT_DESCRIPTION)
    ] = "json",
    setting: Annotated[str | None, Query(description="For `map` and `dcm`: a setting.")] = None,
    output: Annotated[str | None, Query(description="For `map` and `dcm`: an output.")] = None,
    label: Annotated[
        str | None,
        Query(pattern=LABEL_PATTERN, description="For `dcm`: the map's name in the ECU."),
    ] = None,
) -> OptimizeResult | Response:
    """The best settings at each operating point, or why there are none."""
    _, servable = service.model_cache.get_model(name, version)
    if label is not None and format != "dcm":
        raise InvalidInput("invalid_request", f"'label' needs format=dcm, got format={format}.")
    if format in ("json", "csv"):
        if setting is not None or output is not None:
            detail = f"'setting' and 'output' need format=map or dcm, got format={format}."
            raise InvalidInput("invalid_request", detail)
        if format == "json":
            return optimize_inputs(servable.model, servable.version.summary, request)
        frame = _optimize_or_raise(servable, request).to_frame()
        return Response(encode_csv(frame, header=True), media_type="text/csv")

    schema, layout = servable.model.schema, TableLayout.build(request)
    quantities = select_quantities(schema, request, setting, output)
    if len(quantities) > 1 and (format == "map" or label is not None):
        raise InvalidInput(
            "invalid_request",
            f"{'format=map' if format == 'map' else 'A label'} takes one 'setting' or 'output', "
            f"such as '{quantities[0].name}', and {len(quantities)} are selected.",
        )
    result = _optimize_or_raise(servable, request)
    tables = [layout.build_table(result, quantity) for quantity in quantities]
    if format == "map":
        return Response(encode_matrix(tables[0]), media_type="text/csv")
    return Response(encode_dcm(tables, schema, label), media_type="text/plain")


@router.post("/suggest", response_model=SuggestResult, responses=CSV_RESPONSE)
@require_scope("predict")
def suggest_measurements(
    service: InjectedDependencies,
    name: ModelNamePath,
    request: SuggestRequest,
    version: VersionQuery = None,
    format: Literal["json", "csv"] = "json",
) -> SuggestResult | Response:
    """The points to measure next: where the model is least sure, and spread apart."""
    _, servable = service.model_cache.get_model(name, version)
    result = suggest_points(servable.model, servable.version.summary, request)
    if format == "json":
        return result
    return Response(encode_csv(result.to_frame(), header=True), media_type="text/csv")


def _optimize_or_raise(servable: ServableModel, request: OptimizeRequest) -> OptimizeResult:
    """Only JSON can report that the cycle's limits do not hold, or that a front is empty."""
    result = optimize_inputs(servable.model, servable.version.summary, request)
    if result.cycle is not None and result.cycle.reason is not None:
        detail = f"{result.cycle.reason.message} format=json gives the nearest solution."
        raise InvalidInput("cycle_infeasible", detail)
    if result.front == [] and (reason := result.points[0].reason):
        detail = f"No point has a solution, so there is no front. At the first: {reason.message}"
        raise InvalidInput("no_solution", detail)
    return result
