"""Building a job's `TrainSpec` from its request and the model's existing versions."""

from neurode.algorithms import registry
from neurode.data.schema import Schema
from neurode.data.table import Column
from neurode.errors import InvalidInput
from neurode.jobs.inheritance import inherit_method, inherit_prepare
from neurode.jobs.requests import DeriveRequest, SearchRequest, TrainingRequest
from neurode.registry.serving import find_served_version
from neurode.store.database import Connection
from neurode.store.versions import Version
from neurode.training.prepare_validation import add_derived_columns
from neurode.training.spec import TrainSpec, inherit_spec
from neurode.training.spec_validation import validate_spec

_INHERITED_FIELDS = {"target", "task", "positive", "ignore", "audit"}
_INHERITED_FIELDS |= {"seed", "validation", "group", "split", "prepare"}


def build_training_spec(
    connection: Connection, request: TrainingRequest, columns: list[Column], parent: Version | None
) -> tuple[TrainSpec, list[str]]:
    """Return the spec with what it inherits from `parent` or the version in service, and notes."""
    spec, previous = request.build_spec(), parent or find_served_version(connection, request.model)
    if previous is None:
        return spec, []
    schema = previous.input_schema
    if parent is not None:
        fixed: dict[str, object] = {"sequence": schema.sequence, "window": schema.window}
        fixed["algorithm"] = parent.algorithm
        unset_names = fixed.keys() - spec.model_fields_set
        spec = spec.model_copy(update={name: fixed[name] for name in unset_names if fixed[name]})
    if "positive" not in spec.model_fields_set and spec.targets in ([], schema.targets):
        spec = spec.model_copy(update={"previous_positive": schema.positive})
    previous_spec = TrainSpec.model_validate(previous.spec)
    if parent is None:
        spec, prepare_notes = inherit_prepare(spec, previous, columns)
    else:
        spec, prepare_notes = (
            spec.model_copy(update={"prepare": spec.prepare or previous_spec.prepare}),
            [],
        )
    all_columns = add_derived_columns(spec.prepare, columns)

    def validate_candidate(candidate: TrainSpec) -> None:
        candidate, _ = inherit_spec(candidate, previous_spec, all_columns)
        validate_spec(candidate, columns, 1, schema if parent else None)

    spec, method_notes = inherit_method(
        spec,
        previous,
        validate_candidate,
        is_warm_start=parent is not None,
        is_search=isinstance(request, SearchRequest),
    )
    spec, notes = inherit_spec(spec, previous_spec, all_columns)
    return spec, prepare_notes + method_notes + notes


def check_warm_start(spec: TrainSpec, parent: Version) -> None:
    if spec.algorithm != parent.algorithm:
        problem = f"'algorithm' must be '{parent.algorithm}', got '{spec.algorithm}'"
    elif not parent.spec["monotone"].items() <= spec.monotone.items():
        problem = f"'monotone' must include {parent.spec['monotone']}, got {spec.monotone}"
    else:
        return
    raise InvalidInput(
        "differs_from_parent",
        f"To continue from version {parent.version}, {problem}. Omit it, or omit 'from'.",
    )


def inherit_safeguards(spec: TrainSpec, source: Version, schema: Schema) -> TrainSpec:
    """Return the spec that a derived version stores, so retraining keeps `source`'s safeguards."""
    features = {feature.name for feature in schema.inner.features}
    safeguards = {name: source.spec[name] for name in ("features", "withheld")}
    monotone = {name: sign for name, sign in source.spec["monotone"].items() if name in features}
    return spec.model_copy(update=safeguards | {"monotone": monotone})


def build_derived_spec(request: DeriveRequest, source: Version, columns: list[Column]) -> TrainSpec:
    """The spec reuses `source`'s split, so that its validation rows are unseen by both models."""
    spec = {name: value for name, value in source.spec.items() if name in _INHERITED_FIELDS}
    column_names = {column.name for column in columns}
    column_names.update(prepare.derive if (prepare := source.input_schema.prepare) else [])
    for role in ("ignore", "audit"):
        spec[role] = [name for name in spec[role] if name in column_names]
    for column in (spec["group"], spec["split"] and spec["split"]["column"]):
        if column and column not in column_names:
            raise InvalidInput(
                "unknown_column",
                f"'dataset' must have the column '{column}', by which version {source.version} "
                "split its rows.",
            )
    if source.spec.get("weight") in column_names:
        spec["weight"] = source.spec["weight"]
    if spec["group"] is None:
        del spec["group"]  # an explicit null would turn off the detection that `source` had
    spec |= request.model_dump(include={"seed", "validation"}, exclude_none=True)
    if request.kind == "rules":
        return TrainSpec(**spec, algorithm=registry.RULE_EXTRACTOR, params=request.params)
    spec["cold_start_params"] = source.spec.get("cold_start_params")
    return TrainSpec(**spec, algorithm=source.algorithm, params=source.spec["params"])
