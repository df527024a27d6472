"""Checks for training that continues from a parent version."""

from neurode.algorithms.base import Model, TrainingData
from neurode.errors import InvalidInput
from neurode.strict import Strict


def get_parent[M: Model](data: TrainingData, model_type: type[M]) -> M | None:
    if data.parent is None or isinstance(data.parent, model_type):
        return data.parent
    raise InvalidInput(
        "invalid_parent",
        f"The version to continue from must have the algorithm '{model_type.algorithm}', got "
        f"'{data.parent.algorithm}'. Train from the start.",
    )


def check_parent_params(params: Strict, code: str = "differs_from_parent", **fixed: object) -> None:
    """Reject an explicitly set parameter that differs from the parent's value in `fixed`."""
    for name, value in params.model_dump(exclude_unset=True, exclude_none=True).items():
        if fixed.get(name, value) != value:
            raise InvalidInput(
                code,
                f"'{name}' must be {fixed[name]!r}, as in the version to continue from, got "
                f"{value!r}. Omit it, or train from the start.",
            )
