"""Publishing a job's model: its audit, its decision policy, and whether it goes into service."""

from dataclasses import replace
from typing import cast

from neurode.analysis.adverse_class import find_adverse_class_doubt
from neurode.analysis.policy import Policy
from neurode.analysis.residuals import describe_residuals
from neurode.analysis.summary import Summary
from neurode.data.schema import Schema
from neurode.errors import InvalidInput
from neurode.jobs import scoring
from neurode.jobs.attempt import Attempt
from neurode.jobs.requests import DeriveRequest, PublishingRequest, parse_request
from neurode.registry.model_format import ServableModel, pack_version
from neurode.registry.policies import check_policy_features, validate_policy
from neurode.registry.publishing import Publication
from neurode.registry.serving import find_served_version, list_schema_changes
from neurode.store import models
from neurode.store.versions import Origin, Version, VersionDetails
from neurode.training.audit import apply_policy
from neurode.training.run import TrainingResult
from neurode.training.spec import TrainSpec

_MAX_SHARE_RATIO = 1.5


def check_requested_policy(attempt: Attempt, spec: TrainSpec, schema: Schema) -> None:
    if (policy := _get_request(attempt).policy) is not None:
        validate_policy(policy, spec.algorithm, schema, spec.positive)


def publish_version(
    attempt: Attempt, spec: TrainSpec, trained: TrainingResult, source: ServableModel | None
) -> None:
    """One transaction inserts the version and ends the job, so a job publishes at most once."""
    job, model, request = attempt.job, trained.model, _get_request(attempt)
    summary = Summary.fit(
        model, trained.train, trained.held_out, trained.held_out_outputs, trained.reference_outputs
    )
    metrics = trained.metrics | summary.metrics
    metrics |= describe_residuals(model.schema, trained.held_out, trained.held_out_outputs)
    if trained.audit is not None:
        dataset_id = job.request.get("test_dataset") or job.dataset_ids
        audit = scoring.extend_audit(
            trained.audit, attempt.database, dataset_id, model, summary, metrics.get("weight")
        )
        metrics["groups"] = audit.compute_group_metrics()
        summary = replace(summary, groups=[r.to_histogram() for r in audit.list_group_risks()])
    publication = Publication(attempt.database, job.model, pack_version(model, summary), job.id)
    with attempt.open_transaction() as connection:
        models.get_model(connection, job.model, lock=True)
        served = find_served_version(connection, job.model)
        parent = source.version.record if source else None
        policy, notes = request.policy, list[str]()
        if "policy" not in request.model_fields_set:
            is_derived = isinstance(request, DeriveRequest) and parent and parent.policy
            policy, notes = _inherit_policy(parent if is_derived else served, model.schema)
        spec = spec.inherit_from_parent(model.schema if source else None)
        spec = spec.model_copy(update={"datasets": job.dataset_ids if job.dataset_ids[1:] else []})
        if policy is not None and spec.positive is None:
            spec = spec.model_copy(update={"positive": model.schema.positive})
        details = VersionDetails(
            algorithm=model.algorithm,
            origin=cast(Origin, job.kind),
            parent=job.source,
            dataset=job.dataset,
            job=job.id,
            spec=spec.model_dump(mode="json"),
            input_schema=model.schema,
            metrics=apply_policy(metrics, summary.groups, policy),
            notes=trained.notes + notes,
            policy=policy,
        )
        changes = _list_changes(served, details, request) if served and not request.replace else []
        version = publication.commit(connection, details, changes)
        outcome = version.model_dump(include={"version", "metrics", "notes"})
        outcome |= {"stop_reason": trained.stop_reason, "task": model.schema.task}
        attempt.end_job(connection, "succeeded", outcome)


def _get_request(attempt: Attempt) -> PublishingRequest:
    request = parse_request(attempt.job.request)
    assert isinstance(request, PublishingRequest)
    return request


def _inherit_policy(previous: Version | None, schema: Schema) -> tuple[Policy | None, list[str]]:
    """Return the policy of `previous` if it suits `schema`, and a note."""
    if previous is None or (policy := previous.policy) is None:
        return None, []
    old_schema, name = previous.input_schema, f"decision policy of version {previous.version}"
    if (old_schema.targets, old_schema.positive) != (schema.targets, schema.positive):
        problem = "was for another target or positive class"
    elif previous.spec["positive"] is None and (doubt := find_adverse_class_doubt(old_schema)):
        problem = f"rested on the guess that '{schema.positive}' is adverse, and {doubt}"
    else:
        try:
            check_policy_features(policy, schema)
        except InvalidInput as error:
            return None, [f"The {name} was not kept, so this version has none. {error.detail}"]
        if policy.refer_unreliable is None:
            policy = policy.model_copy(update={"refer_unreliable": True})
        return policy, [f'Kept the {name}. To remove it, send "policy": null.']
    return None, [f"The {name} {problem}, so this version has none. Set one with POST /versions."]


def _lost_weight(served: Version, new: VersionDetails) -> bool:
    """Whether `new` seems to have learned another sample without weights, not the population."""
    if served.spec.get("weight") is None or new.spec["weight"] is not None:
        return False
    old, current = (e.input_schema.baseline[e.input_schema.positive_index] for e in (served, new))
    return max(old, current) > _MAX_SHARE_RATIO * min(old, current)


def _list_changes(served: Version, new: VersionDetails, request: PublishingRequest) -> list[str]:
    """Describe what callers of `served` would not expect, and `request` did not ask for."""
    spec, is_derived = TrainSpec.model_validate(new.spec), isinstance(request, DeriveRequest)
    # Pruning and rule extraction exist to drop inputs.
    excluded = served.input_schema.feature_names if is_derived else spec.get_roles()
    changes = list_schema_changes(served.input_schema, new.input_schema, excluded)
    if served.policy is None or "policy" in request.model_fields_set:
        return changes
    weights = [each.spec["params"].get("class_weights") for each in (served, new)]
    if new.policy is None:
        changes.append("has no decision policy")
    elif weights[0] != weights[1] and not is_derived:
        changes.append("has other 'class_weights', which shift the risks that the policy reads")
    elif "weight" not in request.model_fields_set and not is_derived and _lost_weight(served, new):
        changes.append("has no 'weight' and other class shares, which shift the policy's risks")
    return changes
