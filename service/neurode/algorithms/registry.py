"""The algorithms: each module or subpackage here that defines `ALGORITHM`, imported on demand."""

from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

from neurode.algorithms.base import Algorithm, Capability, Model, Pruning
from neurode.algorithms.wrappers import wrap_model
from neurode.data.schema import Schema
from neurode.errors import InvalidInput, suggest_name
from neurode.state import State

RULE_EXTRACTOR = "neurorule"
"""The algorithm that a `rules` job trains."""
_MODULE_NAMES = [module.name for module in iter_modules([str(Path(__file__).parent)])]


@cache
def _import_algorithm(module_name: str) -> Algorithm | None:
    return getattr(import_module(f"{__package__}.{module_name}"), "ALGORITHM", None)


def get_algorithm(name: str) -> Algorithm:
    if name in _MODULE_NAMES and (definition := _import_algorithm(name)):
        return definition
    names = list_names()
    raise InvalidInput(
        "unknown_algorithm",
        f"There is no algorithm '{name}'.{suggest_name(name, names)} "
        f"Choose one of: {', '.join(names)}.",
    )


def list_algorithms() -> list[Algorithm]:
    return [get_algorithm(name) for name in list_names()]


def list_names() -> list[str]:
    """In alphabetical order."""
    return [name for name in _MODULE_NAMES if _import_algorithm(name)]


def require_capability(name: str, capability: Capability) -> None:
    """Raise `InvalidInput` unless the algorithm has `capability`."""
    definition = get_algorithm(name)
    if capability in definition.capabilities:
        return
    similar = [other for other in list_algorithms() if other.reads == definition.reads]
    detail = f"The {name} algorithm does not offer '{capability}'."
    if capable := [other.name for other in similar if capability in other.capabilities]:
        detail += f" These do, on the same kind of data: {', '.join(capable)}."
    if capability == "learn":
        detail += " To use new rows, add them to the dataset and train a new version."
    raise InvalidInput("unsupported_by_algorithm", detail)


def get_pruning(name: str) -> Pruning:
    require_capability(name, "prune")
    load_pruning = get_algorithm(name).load_pruning
    assert load_pruning is not None
    return load_pruning()


def save_model(model: Model) -> State:
    return {
        "algorithm": model.algorithm,
        "schema": model.schema.model_dump(mode="json"),
        "state": model.get_state(),
    }


def load_model(state: State) -> Model:
    return load_weights(state["algorithm"], Schema.model_validate(state["schema"]), state["state"])


def load_weights(name: str, schema: Schema, state: State) -> Model:
    """The inverse of `Model.get_state`, for the algorithm `name`."""
    return wrap_model(get_algorithm(name).load_model(schema.inner, state), schema)
