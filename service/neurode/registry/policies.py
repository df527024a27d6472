"""Setting a decision policy on a version."""

import json

from neurode.algorithms import registry
from neurode.analysis.adverse_class import find_adverse_class_doubt
from neurode.analysis.policy import Policy
from neurode.analysis.protected_attributes import find_protected_columns
from neurode.analysis.reasons import find_unmapped_features
from neurode.analysis.summary import Summary
from neurode.data.schema import Schema
from neurode.errors import InvalidInput
from neurode.store.versions import Version
from neurode.training.audit import apply_policy
from neurode.training.preparation import resolve_label
from neurode.training.spec import Value, quote_names

_STALE_AUDIT_NOTE = (
    "'metrics.groups' is of the predicted label, as release 0.1.0 stored no risks by group. To "
    "audit the policy's decisions, run a score job with 'audit'."
)


def validate_policy(policy: Policy, algorithm: str, schema: Schema, positive: Value | None) -> None:
    """`positive` is the class that a request named, or None if training chose it."""
    policy.validate_schema(schema)
    if "verify" in registry.get_algorithm(algorithm).capabilities:
        raise InvalidInput("policy_not_used", "A verifier has its own threshold, and no policy.")
    if positive is None and (doubt := find_adverse_class_doubt(schema)):
        raise InvalidInput(
            "positive_needed",
            f"A policy declines the cases most likely to be '{schema.positive}', but that class "
            f"was only a guess, and {doubt}. If '{schema.positive}' is the adverse outcome, give "
            "it as 'positive' in this request. Otherwise train with the other class as 'positive'.",
        )
    check_policy_features(policy, schema)


def check_policy_features(policy: Policy, schema: Schema) -> None:
    """Every route by which a policy reaches a version calls this."""
    if policy.reasons is not None and (names := find_unmapped_features(policy.reasons, schema)):
        raise InvalidInput(
            "reasons_incomplete",
            f"The policy's 'reasons' must cover every feature, and lack {quote_names(names)}. Add "
            "each to the 'columns' of a reason that has no 'when'.",
        )
    protected = find_protected_features(schema)
    if names := [name for name in protected if name not in policy.acknowledge_protected]:
        raise InvalidInput(
            "protected_attribute",
            f"The model reads {quote_names(names)}, named like a protected attribute, so the "
            "policy's decisions could be unlawful discrimination. Train with such columns in "
            "'audit' instead. If their use is lawful, send the policy with "
            f'"acknowledge_protected": {json.dumps(protected, ensure_ascii=False)}, or in an '
            "import give each as ?acknowledge_protected=NAME.",
        )


def find_protected_features(schema: Schema) -> list[str]:
    """Among the raw columns that the model reads, and the features derived from them."""
    return list(find_protected_columns([*schema.feature_names, *schema.inner.feature_names]))


def set_policy(source: Version, policy: Policy | None, positive: Value | None) -> Version:
    """Return `source` with `policy`. Its adverse class is then no longer a guess."""
    if policy is None:
        return source.model_copy(update={"policy": None})
    schema = source.input_schema
    named = source.spec["positive"] if positive is None else positive
    validate_policy(policy, source.algorithm, schema, named)
    if positive is not None:
        label = resolve_label(positive, schema.classes, schema.targets[0], "invalid_positive")
        if label != schema.positive:
            raise InvalidInput(
                "invalid_positive",
                f"Version {source.version} gives its risks and reasons for '{schema.positive}'. To "
                f"make '{label}' the adverse class, train with it as 'positive'.",
            )
    spec = source.spec | {"positive": schema.positive if named is None else named}
    return source.model_copy(update={"policy": policy, "spec": spec})


def update_audit(version: Version, summary: Summary) -> Version:
    """Return `version` with the approval rates of its own policy in its metrics."""
    if not version.metrics or "groups" not in version.metrics:
        return version
    notes = [note for note in version.notes if note != _STALE_AUDIT_NOTE]
    if version.policy is not None and not summary.groups:
        notes.append(_STALE_AUDIT_NOTE)
    metrics = apply_policy(version.metrics, summary.groups, version.policy)
    return version.model_copy(update={"metrics": metrics, "notes": notes})
