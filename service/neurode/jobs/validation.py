"""Validation of each kind of job request from metadata alone. It locks the job's inputs."""

from typing import NamedTuple

from neurode.algorithms import registry
from neurode.data.coercion import require_columns
from neurode.data.prepare.rows import list_required_columns
from neurode.errors import InvalidInput
from neurode.jobs import requests, specs
from neurode.jobs.dataset_lists import get_job_dataset
from neurode.jobs.reason_columns import check_explainable
from neurode.jobs.scoring import check_auditable
from neurode.registry.model_format import LoadedVersion
from neurode.store import datasets, models, versions
from neurode.store.database import Connection
from neurode.store.versions import Parent, Version
from neurode.strict import Selector
from neurode.training.sample_weights import validate_weight
from neurode.training.spec import TrainSpec
from neurode.training.spec_validation import parse_params, validate_holdout, validate_spec


class JobInputs(NamedTuple):
    model: str
    dataset_ids: str | list[str]
    source: Parent | None = None


def validate_train(connection: Connection, request: requests.TrainRequest) -> JobInputs:
    parent = source = None
    if request.continue_from is not None:
        parent, source = _resolve_source(connection, request.model, request.continue_from)
    spec = _validate_spec(connection, request, parent)
    _validate_test_dataset(connection, spec, request.test_dataset)
    return JobInputs(request.model, request.dataset, source)


def validate_cross_validation(
    connection: Connection, request: requests.TrainingRequest
) -> JobInputs:
    _validate_spec(connection, request, None)
    return JobInputs(request.model, request.dataset)


def validate_search(connection: Connection, request: requests.SearchRequest) -> JobInputs:
    spec = _validate_spec(connection, request, None)
    _validate_test_dataset(connection, spec, request.test_dataset)
    registry.require_capability(spec.algorithm, "search")
    return JobInputs(request.model, request.dataset)


def validate_derivation(connection: Connection, request: requests.DeriveRequest) -> JobInputs:
    version, source = _resolve_source(connection, request.model, request.version)
    schema = version.input_schema
    if request.kind == "prune":
        pruning = registry.get_pruning(version.algorithm)
        params = parse_params("prune", pruning.params, request.params)
        pruning.check_model(LoadedVersion.read(connection, version).model, params)
    elif schema.task != "classification" or schema.sequence:
        raise InvalidInput(
            "unsupported_by_algorithm",
            "Rule extraction requires a classifier of table rows, "
            f"got a {'sequence' if schema.sequence else schema.task} model.",
        )
    dataset_id = request.dataset or (
        version.dataset_ids if version.dataset_ids[1:] else version.dataset
    )
    if dataset_id is None:
        detail = f"'dataset' is required, as version {version.version} was imported without one."
        raise InvalidInput("dataset_needed", detail)
    dataset = get_job_dataset(connection, dataset_id, lock=True)
    spec = specs.build_derived_spec(request, version, dataset.columns)
    validate_spec(spec, dataset.columns, dataset.rows, schema)
    _validate_test_dataset(connection, spec, request.test_dataset)
    suffix = "pruned" if request.kind == "prune" else "rules"
    return JobInputs(request.into or f"{request.model}-{suffix}", dataset_id, source)


def validate_score(connection: Connection, request: requests.ScoreRequest) -> JobInputs:
    dataset = datasets.get_dataset(connection, request.dataset, lock=True)
    version, source = _resolve_source(connection, request.model, request.version)
    schema, names = version.input_schema, [column.name for column in dataset.columns]
    required = list_required_columns(schema, names, targets=False)
    names += schema.prepare.derive if schema.prepare else []
    if request.explain:
        check_explainable(version)
    if request.audit:
        required += request.audit
        check_auditable(version.input_schema)
    if request.weight is not None:
        types = {column.name: column.type for column in dataset.columns}
        require_columns([request.weight], list(types))
        targets = version.input_schema.targets
        validate_weight(request.weight, types[request.weight], version.algorithm, targets)
    require_columns([*required, *(request.keep or [])], names)
    return JobInputs(request.model, dataset.id, source)


def _validate_spec(
    connection: Connection, request: requests.TrainingRequest, parent: Version | None
) -> TrainSpec:
    dataset = get_job_dataset(connection, request.dataset, lock=True)
    spec, _ = specs.build_training_spec(connection, request, dataset.columns, parent)
    if parent is not None:
        specs.check_warm_start(spec, parent)
    validate_spec(spec, dataset.columns, dataset.rows, parent.input_schema if parent else None)
    return spec


def _validate_test_dataset(connection: Connection, spec: TrainSpec, dataset_id: str | None) -> None:
    if dataset_id is not None:
        datasets.get_dataset(connection, dataset_id, lock=True)
    validate_holdout(spec, has_test_table=dataset_id is not None)


def _resolve_source(
    connection: Connection, name: str, selector: Selector | None
) -> tuple[Version, Parent]:
    """The revision is nonzero only if `selector` resolves to an online model that has updates."""
    record = models.get_model(connection, name, lock=True)
    number = versions.resolve_selector(record, None if selector is None else str(selector))
    version = versions.get_version(connection, record, number)
    revision = record.revision if number is None else 0
    return version, Parent(model=name, version=version.version, revision=revision)
