"""The stored form of models and checkpoints: JSON and safetensors, never code."""

import json
from copy import deepcopy
from functools import cache
from typing import Annotated, Any, Self, get_args, get_origin, get_type_hints

import numpy as np
import safetensors.numpy

State = dict[str, Any]
"""JSON values, with NumPy arrays allowed at any depth."""

_TREE_KEY = "tree"
_ARRAY_KEY = "$array"


def pack_state(state: State) -> bytes:
    tensors: dict[str, Any] = {}

    def encode_array(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"{type(value).__name__} cannot be stored")
        key = str(len(tensors))
        tensors[key] = np.asarray(value, order="C")
        return {_ARRAY_KEY: key}

    tree = json.dumps(state, default=encode_array).encode()
    return safetensors.numpy.save({**tensors, _TREE_KEY: np.frombuffer(tree, np.uint8)})


def count_array_bytes(node: object) -> int:
    """The total size of the arrays in a state."""
    if isinstance(node, dict | list | tuple):
        return sum(map(count_array_bytes, node.values() if isinstance(node, dict) else node))
    return node.nbytes if isinstance(node, np.ndarray) else 0


def unpack_state(packed: bytes) -> State:
    tensors = safetensors.numpy.load(packed)

    def decode_array(node: State) -> object:
        # Numba compiles a kernel again for a read-only or unaligned array, so return a copy.
        return tensors[node[_ARRAY_KEY]].copy() if node.keys() == {_ARRAY_KEY} else node

    state: State = json.loads(tensors[_TREE_KEY].tobytes(), object_hook=decode_array)
    return state


class Stored:
    """A dataclass whose state is its declared fields. See `dump_fields`."""

    @classmethod
    def load(cls, state: State) -> Self:
        return cls(**load_fields(cls, state))

    def get_state(self) -> State:
        return dump_fields(self)


class Resumable:
    """An object whose checkpoint is a copy of its declared attributes. See `dump_fields`."""

    def get_state(self) -> State:
        return deepcopy(dump_fields(self))

    def restore_state(self, state: State) -> None:
        """An attribute that has its own `restore_state` is restored in place, not replaced."""
        cls: type = type(self)
        for field in _list_stored_fields(cls):
            saved = state[field.key]
            if not hasattr(field.nested_type, "restore_state"):
                setattr(self, field.name, field.load(deepcopy(saved)))
            elif field.is_list:
                for item, item_state in zip(getattr(self, field.name), saved, strict=True):
                    item.restore_state(item_state)
            elif (value := getattr(self, field.name)) is not None:
                value.restore_state(saved)


def dump_fields(instance: Any) -> State:
    """The state of the fields that are declared as `name: Annotated[type, "key"]`.

    The key is the storage format, so a field can be renamed. A nested object, which may be optional
    or in a list, is stored through its `get_state` and `load` methods.
    """
    fields = _list_stored_fields(instance.__class__)
    return {field.key: field.dump(getattr(instance, field.name)) for field in fields}


def load_fields(cls: type, state: State) -> dict[str, Any]:
    """The inverse of `dump_fields`, as keyword arguments for `cls`."""
    return {field.name: field.load(state[field.key]) for field in _list_stored_fields(cls)}


class _StoredField:
    def __init__(self, name: str, hint: Any) -> None:
        declared, *_, self.key = get_args(hint)
        self.name, self.is_list = name, get_origin(declared) is list
        types = (declared, *get_args(declared))
        self.nested_type: Any = next((t for t in types if hasattr(t, "get_state")), None)

    def dump(self, value: Any) -> Any:
        if self.nested_type is None or value is None:
            return value
        return [item.get_state() for item in value] if self.is_list else value.get_state()

    def load(self, saved: Any) -> Any:
        if self.nested_type is None or saved is None:
            return saved
        load = self.nested_type.load
        return [load(item) for item in saved] if self.is_list else load(saved)


@cache
def _list_stored_fields(cls: type) -> list[_StoredField]:
    hints = get_type_hints(cls, include_extras=True).items()
    return [_StoredField(name, hint) for name, hint in hints if get_origin(hint) is Annotated]
