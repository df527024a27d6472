"""How a retrained version inherits the algorithm, its parameters and the input format."""

import json
from collections.abc import Callable
from typing import Any

from neurode.data.table import Column
from neurode.errors import InvalidInput
from neurode.store.versions import Version
from neurode.training.prepare_validation import add_derived_columns, validate_prepare
from neurode.training.spec import TrainSpec

_FORMAT_FIELDS = ("task", "window", "grid", "select", "refit")
_INITIALIZATION_PARAMS = {"hidden", "initial_weights", "scaling", "scale_targets"}
"""A warm start takes these from its parent's weights."""
_MAX_QUOTED_LENGTH = 200


def inherit_method(
    spec: TrainSpec,
    previous: Version,
    validate: Callable[[TrainSpec], None],
    *,
    is_warm_start: bool,
    is_search: bool,
) -> tuple[TrainSpec, list[str]]:
    """Inherit each field that `spec` does not set, unless that alone makes `validate` raise."""
    old = TrainSpec.model_validate(previous.spec)
    if is_warm_start:
        spec = spec.model_copy(update={"cold_start_params": _get_cold_start_params(previous, old)})
    elif set(spec.targets) != set(old.targets):
        return spec, []
    explicit, notes = set(spec.model_fields_set), []

    def find_error(candidate: TrainSpec) -> InvalidInput | None:
        try:
            validate(candidate)
        except InvalidInput as error:
            return error
        return None

    def inherit_fields(**fields: Any) -> None:
        nonlocal spec
        if not (fields := {n: value for n, value in fields.items() if value != getattr(spec, n)}):
            return
        candidate = spec.model_copy(update=fields)
        values = json.dumps(candidate.model_dump(mode="json", include=set(fields)))
        values = values if len(values) <= _MAX_QUOTED_LENGTH else ", ".join(map(repr, fields))
        if (error := find_error(candidate)) and not find_error(spec):
            notes.append(f"Did not keep {values} from version {previous.version}. {error.detail}")
        else:
            spec = candidate
            notes.append(f"Kept {values} from version {previous.version}. Set it to change it.")

    if "algorithm" not in explicit or spec.algorithm == old.algorithm:
        names = {"algorithm", "sequence"} - explicit
        inherit_fields(**{name: getattr(old, name) for name in names})
    if spec.algorithm == old.algorithm and ("params" not in explicit or spec.params):
        # A search would hold every inherited parameter fixed.
        inherits_all = "params" not in explicit and not is_search
        params = _get_cold_start_params(previous, old) if inherits_all else {}
        if is_warm_start:
            params = {n: value for n, value in params.items() if n not in _INITIALIZATION_PARAMS}
        # Class weights set the scale of the probabilities, on which thresholds depend.
        inherit_fields(params=params | _select_class_weights(old) | spec.params)
    if not is_warm_start:
        for name in _FORMAT_FIELDS:
            if name not in explicit and not (name == "select" and "features" in explicit):
                inherit_fields(**{name: getattr(old, name)})
    return spec, notes


def inherit_prepare(
    spec: TrainSpec, previous: Version, columns: list[Column]
) -> tuple[TrainSpec, list[str]]:
    """A dataset that the steps do not fit is an error: without them, the same target would be
    learned from rows that were meant to be excluded."""
    old = TrainSpec.model_validate(previous.spec)
    if old.prepare is None or "prepare" in spec.model_fields_set:
        return spec, []
    candidate = spec.model_copy(update={"prepare": old.prepare})
    origin = f"'prepare' from version {previous.version}"
    try:
        validate_prepare(
            candidate.model_copy(update={"weight": spec.weight or old.weight}), columns
        )
        add_derived_columns(candidate.prepare, columns)
    except InvalidInput as error:
        if set(spec.targets) != set(old.targets):
            return spec, [f"Did not keep {origin}. {error.detail}"]
        detail = f"This dataset does not fit the {origin}. {error.detail} Send a new one, or null."
        raise InvalidInput(error.code, detail) from None
    return candidate, [f'Kept {origin}. Set it to change it, or send "prepare": null.']


def _get_cold_start_params(version: Version, spec: TrainSpec) -> dict[str, Any]:
    """A warm start's own parameters, such as a few epochs, would not train a new model."""
    if spec.cold_start_params is not None:
        return spec.cold_start_params
    return {} if version.origin == "train" and version.parent else spec.params


def _select_class_weights(spec: TrainSpec) -> dict[str, Any]:
    return {name: value for name, value in spec.params.items() if name == "class_weights"}
