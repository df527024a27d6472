"""The route that compares versions, on a dataset or on the prediction log."""

from typing import Annotated, Any

from fastapi import Query

from neurode.api.auth import authorize_key
from neurode.api.prediction_log import Before, Since, parse_timestamp
from neurode.api.routing import Caller, InjectedDependencies, ModelNamePath, create_api_router
from neurode.data.coercion import require_columns
from neurode.data.prepare.rows import list_required_columns
from neurode.data.schema import Schema
from neurode.errors import InvalidInput
from neurode.jobs import inputs, scoring
from neurode.jobs.comparison import score_each_row
from neurode.monitoring.logged_scores import read_paired_rows
from neurode.registry.serving import describe_output_change
from neurode.store import models, versions
from neurode.store.pagination import Record
from neurode.store.prediction_log import EntryFilter
from neurode.training.comparison import ScoredRows, compare_rows

router = create_api_router("/v1/models/{name}", "versions")

Selectors = Annotated[
    list[str],
    Query(min_length=2, max_length=5, description="Give 2 to 5. The first is the reference."),
]
DatasetQuery = Annotated[
    str | None,
    Query(description="By default, the logged requests that one served and the other shadowed."),
]
WeightQuery = Annotated[
    str | None,
    Query(
        description="The dataset's column of sample weights; empty for none. By default, "
        "one that weighted a version's training."
    ),
]


class Scored(Record):
    version: int
    revision: int | None
    """Null on the log, whose entries may have several."""
    metrics: dict[str, Any] | None
    decisions: dict[str, Any] | None = None
    """With two classes: the `approval_rate`, `bad_rate` and other rates of its policy."""


class PairedComparison(Record):
    version: int
    reference: int
    rows: int
    labelled: int
    differences: dict[str, Any]
    """By metric: the `difference`, `version` minus `reference`, and its paired 95% `interval`."""
    swap_sets: dict[str, Any] | None
    """The rows that only `version` approves (`swap_in`), that only `reference` approves
    (`swap_out`), and that `both` or `neither` approve."""


class Comparison(Record):
    dataset: str | None
    versions: list[Scored]
    comparisons: list[PairedComparison]
    """Each later version against the first, if both predict the same target for each row."""
    failed: int = 0
    """Logged requests that are omitted because the shadow version failed on them."""


@router.get("/compare")
def compare_versions(
    service: InjectedDependencies,
    caller: Caller,
    name: ModelNamePath,
    version: Selectors,
    dataset: DatasetQuery = None,
    weight: WeightQuery = None,
    since: Since = None,
    before: Before = None,
) -> Comparison:
    """Score several versions on one dataset that has the target, or two on the prediction log."""
    if dataset is None:
        if weight:
            raise InvalidInput(
                "invalid_request", "'weight' names a column of 'dataset'. Give that."
            )
        selection = EntryFilter(name, since=parse_timestamp(since), before=parse_timestamp(before))
        return _compare_on_log(service, selection, version)
    if since or before:
        detail = "'since' and 'before' select logged predictions, so they cannot go with 'dataset'."
        raise InvalidInput("invalid_request", detail)
    authorize_key(caller, "read", None)  # a dataset does not belong to a model
    return _compare_on_dataset(service, name, version, dataset, weight)


def _compare_on_log(
    service: InjectedDependencies, selection: EntryFilter, selectors: list[str]
) -> Comparison:
    with service.database.read() as connection:
        model = models.get_model(connection, selection.model)
        records = [versions.select_version(connection, model, each) for each in selectors]
        numbers = [record.version for record in records]
        if len(numbers) != 2 or len(set(numbers)) != 2:
            detail = f"Without 'dataset', give two different versions, got {numbers}."
            raise InvalidInput("invalid_request", detail)
        if not records[0].input_schema.targets:
            raise InvalidInput("no_target", "An unsupervised model has no outcomes to compare.")
        rows, failed_count = read_paired_rows(connection, selection, records)
    scores = [
        _score_version(n, None, each, {"measured_on": "log"})
        for n, each in zip(numbers, rows, strict=True)
    ]
    comparisons = _compare_with_first(numbers, [*rows])
    return Comparison(dataset=None, versions=scores, comparisons=comparisons, failed=failed_count)


def _compare_on_dataset(
    service: InjectedDependencies,
    name: str,
    selectors: list[str],
    dataset_id: str,
    weight: str | None,
) -> Comparison:
    database = service.database
    dataset = inputs.load_dataset_record(database, dataset_id)
    servables = [service.model_cache.reload_model(name, selector)[1] for selector in selectors]
    names = [column.name for column in dataset.columns]
    for servable in servables:
        require_columns(list_required_columns(servable.model.schema, names, targets=True), names)
    if weight is None:  # a paired comparison needs the same weights for every version
        found = (scoring.find_weight_column(each.version.record, dataset) for each in servables)
        weight = next(filter(None, found), None)
    if weight := weight or None:
        derived = [each.model.schema.prepare for each in servables]
        if not all(prepare and weight in prepare.derive for prepare in derived):
            require_columns([weight], names)
    provenance = {"measured_on": "dataset"} | ({"weight": weight} if weight else {})
    scores, rows = [], list[ScoredRows | None]()
    for servable in servables:
        number, revision = servable.version.record.version, servable.revision
        if scoring.is_row_wise(servable.model.schema):
            rows.append(scored := score_each_row(database, dataset, servable, weight))
            scores.append(_score_version(number, revision, scored, provenance))
        else:
            rows.append(None)
            metrics = scoring.evaluate_on_dataset(database, dataset, servable, weight)
            scores.append(Scored(version=number, revision=revision, metrics=metrics))
    comparisons = _compare_with_first([score.version for score in scores], rows)
    return Comparison(dataset=dataset_id, versions=scores, comparisons=comparisons)


def _score_version(
    number: int, revision: int | None, rows: ScoredRows, provenance: dict[str, str]
) -> Scored:
    metrics, rates = rows.compute_metrics(), rows.compute_decision_rates()
    metrics = metrics and provenance | metrics
    return Scored(version=number, revision=revision, metrics=metrics, decisions=rates)


def _compare_with_first(
    numbers: list[int], rows: list[ScoredRows | None]
) -> list[PairedComparison]:
    first = rows[0]
    return [
        PairedComparison(version=number, reference=numbers[0], **compare_rows(first, other))
        for number, other in zip(numbers[1:], rows[1:], strict=True)
        if first and other and _can_pair(first.schema, other.schema)
    ]


def _can_pair(first: Schema, second: Schema) -> bool:
    """Versions that resample differently have different rows."""
    steps = {each.prepare.resample if each.prepare else None for each in (first, second)}
    return len(steps) == 1 and not describe_output_change(first, second)
