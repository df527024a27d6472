"""The `train`, `cross_validate`, `prune` and `rules` jobs."""

from dataclasses import replace
from typing import Any

from neurode.algorithms import registry
from neurode.data.table import Table
from neurode.jobs import inputs, specs
from neurode.jobs.attempt import Attempt
from neurode.jobs.memory import estimate_training_bytes, reserve_memory
from neurode.jobs.publishing import check_requested_policy, publish_version
from neurode.jobs.requests import CrossValidateRequest, DeriveRequest, TrainingRequest, TrainRequest
from neurode.jobs.source_files import load_as_trained
from neurode.registry.model_format import ServableModel
from neurode.store import jobs
from neurode.store.versions import Version
from neurode.training.cross_validation import CrossValidation
from neurode.training.plan import TrainingPlan, make_plan
from neurode.training.prepare_steps import list_raw_columns
from neurode.training.pruning import PruningRun
from neurode.training.run import TrainingResult, create_run
from neurode.training.spec import TrainSpec
from neurode.training.spec_validation import parse_params, validate_spec


def run_train(attempt: Attempt, request: TrainRequest) -> None:
    source = inputs.load_source_model(attempt.database, attempt.job) if attempt.job.source else None
    spec, notes = resolve_spec(attempt, request, source.version.record if source else None)
    trained = train_model(attempt, spec, source)
    if source is not None and trained.metrics["measured_on"] == "validation":
        trained = _flag_parent_leakage(
            trained, spec, attempt.job.dataset_ids, source.version.record
        )
    publish_version(attempt, spec, replace(trained, notes=notes + trained.notes), source)


def run_cross_validation(attempt: Attempt, request: CrossValidateRequest) -> None:
    spec, notes = resolve_spec(attempt, request, None)
    cross_validation = CrossValidation(_load_tables(attempt, spec, None)[0], spec)
    attempt.run_epochs(cross_validation)
    result = cross_validation.evaluate_model()
    with attempt.open_transaction() as connection:
        outcome = {"metrics": result.metrics, "notes": notes + result.notes}
        attempt.end_job(connection, "succeeded", outcome | {"task": result.metrics["task"]})


def run_prune(attempt: Attempt, request: DeriveRequest) -> None:
    source, spec = _load_derivation(attempt, request)
    parent, pruning = source.version.record, registry.get_pruning(spec.algorithm)
    is_distillation = pruning.needs_distillation(source.model)
    fields: dict[str, Any] = {"monotone": parent.spec["monotone"]}
    if is_distillation and spec.validation == 0 and request.validation is None:
        fields["validation"] = None  # the accuracy lost is measured unless this request opts out
    table, *tests = _load_tables(attempt, spec, source)
    run = PruningRun(
        table,
        spec.model_copy(update=fields),
        source.model,
        parse_params("prune", pruning.params, request.params),
        test=tests[0] if tests else None,
        unseen=_has_same_holdout(spec, attempt.job.dataset_ids, parent),
    )
    check_requested_policy(attempt, spec, run.plan.data.schema)
    attempt.run_epochs(run)
    trained, is_refitted = run.evaluate_model(), (parent.metrics or {}).get("refitted")
    if is_refitted and not is_distillation and trained.metrics["measured_on"] == "validation":
        trained = _flag_parent_leakage(trained, spec, attempt.job.dataset_ids, parent)
    spec = specs.inherit_safeguards(spec, parent, trained.model.schema)
    publish_version(attempt, spec, trained, source)


def run_rules(attempt: Attempt, request: DeriveRequest) -> None:
    source, spec = _load_derivation(attempt, request)
    trained = train_model(attempt, spec, source)
    spec = specs.inherit_safeguards(spec, source.version.record, trained.model.schema)
    if spec.monotone:
        note = "Rules do not enforce 'monotone'. Read them before you rely on that constraint."
        trained = replace(trained, notes=[*trained.notes, note])
    publish_version(attempt, spec, trained, source)


def _load_derivation(attempt: Attempt, request: DeriveRequest) -> tuple[ServableModel, TrainSpec]:
    source = inputs.load_source_model(attempt.database, attempt.job)
    columns = inputs.load_dataset_record(attempt.database, attempt.job.dataset_ids).columns
    return source, specs.build_derived_spec(request, source.version.record, columns)


def _has_same_holdout(spec: TrainSpec, dataset_ids: list[str], parent: Version) -> bool:
    """Whether `spec` scores the rows that `parent` was scored on, and never learned."""
    fields, metrics = spec.model_dump(mode="json"), parent.metrics or {}
    is_unseen = metrics.get("measured_on") == "validation" and not metrics.get("refitted")
    return (
        dataset_ids == parent.dataset_ids
        and all(fields[n] == parent.spec[n] for n in ("seed", "validation", "group", "split"))
        and (is_unseen or bool(spec.split and spec.split.test != []))
    )


def _flag_parent_leakage(
    trained: TrainingResult, spec: TrainSpec, dataset_ids: list[str], parent: Version
) -> TrainingResult:
    """This job's validation rows may have been among `parent`'s training rows."""
    if dataset_ids != parent.dataset_ids:
        note = f"Any rows that version {parent.version} was trained on inflate these metrics."
        return replace(trained, notes=[*trained.notes, note])
    if _has_same_holdout(spec, dataset_ids, parent):
        return trained
    note = (
        f"Version {parent.version} was trained on the validation rows, so the metrics say nothing "
        "about new rows. For unbiased metrics, give a 'test_dataset'."
    )
    metrics, notes = trained.metrics | {"measured_on": "training"}, [*trained.notes, note]
    return replace(trained, metrics=metrics, notes=notes, held_out=None, held_out_outputs=None)


def resolve_spec(
    attempt: Attempt, request: TrainingRequest, parent: Version | None
) -> tuple[TrainSpec, list[str]]:
    """Build the spec in the first attempt, so that it inherits from a job queued just before this
    one. Store it, so that later attempts resume with the same spec."""
    resolved = attempt.job.resolved
    if resolved is None:
        columns = inputs.load_dataset_record(attempt.database, request.dataset).columns
        with attempt.open_transaction() as connection:
            spec, notes = specs.build_training_spec(connection, request, columns, parent)
            resolved = {"spec": spec.model_dump(mode="json", exclude_unset=True), "notes": notes}
            jobs.update_job(connection, attempt.job.id, resolved=resolved)
    return TrainSpec.model_validate(resolved["spec"]), resolved["notes"]


def _load_tables(attempt: Attempt, spec: TrainSpec, parent: ServableModel | None) -> list[Table]:
    """Return the training table, then the test table if there is one, if they fit in memory."""
    dataset_ids = filter(None, [attempt.job.dataset_ids, attempt.job.request.get("test_dataset")])
    records = [inputs.load_dataset_record(attempt.database, each) for each in dataset_ids]
    schema = parent.model.schema if parent else None
    # The spec may have inherited from a version that was published after the submission.
    validate_spec(spec, records[0].columns, records[0].rows, schema)
    reserve_memory(estimate_training_bytes(records, spec, schema))
    names = set(spec.features or {c.name for c in records[0].columns} - spec.get_roles().keys())
    names.update(list_raw_columns(spec, []))
    columns = schema.raw_columns if schema else [c for c in records[0].columns if c.name in names]
    return [load_as_trained(attempt.database, record, columns) for record in records]


def _build_plan(attempt: Attempt, spec: TrainSpec, parent: ServableModel | None) -> TrainingPlan:
    tables = _load_tables(attempt, spec, parent)
    test = tables[1] if len(tables) > 1 else None
    return make_plan(tables[0], spec, test=test, parent=parent.model if parent else None)


def train_model(attempt: Attempt, spec: TrainSpec, parent: ServableModel | None) -> TrainingResult:
    plan = _build_plan(attempt, spec, parent)
    check_requested_policy(attempt, spec, plan.data.schema)
    run = create_run(plan)
    attempt.run_epochs(run)
    return run.evaluate_model()
