"""An ONNX graph builder. Tensors are identified by name, and element types are NumPy's."""

import json
from collections.abc import Iterable
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from neurode import __version__

ML_DOMAIN = "ai.onnx.ml"
# Old enough for the runtimes on embedded devices and in other languages.
_OPSETS = {"": 17, ML_DOMAIN: 2}
_IR_VERSION = 8


class Graph:
    def __init__(self, reserved_names: Iterable[str]) -> None:
        """No intermediate tensor gets one of `reserved_names`, which are the column names."""
        reserved = set(reserved_names)
        self._names = (name for number in count() if (name := f"_{number}") not in reserved)
        self._nodes: list[tuple[str, tuple[str, ...], str, dict[str, Any]]] = []
        self._constants: dict[str, NDArray[Any]] = {}
        self._inputs: dict[str, DTypeLike] = {}
        self._defined_inputs: set[str] = set()
        self._outputs: list[tuple[str, DTypeLike, int]] = []
        self.metadata: dict[str, Any] = {}
        self.output_dimension = "rows"
        """The name of the outputs' first dimension. The inputs' is "rows"."""

    def add_input(self, name: str, dtype: DTypeLike) -> str:
        if name not in self._defined_inputs:
            self._inputs[name] = dtype
        return name

    def define_input(self, name: str, tensor: str) -> None:
        """Make `add_input(name)` return the values of `tensor`, instead of adding an input."""
        self._defined_inputs.add(name)
        self._nodes.append(("Identity", (tensor,), name, {}))

    def add_output(self, name: str, tensor: str, dtype: DTypeLike, width: int = 1) -> None:
        """Strings have the `dtype` object."""
        while name in self._inputs or name in self._defined_inputs:
            name += "_"
        self._outputs.append((name, dtype, width))
        operator, attributes = ("Identity", {}) if dtype is object else ("Cast", {"to": dtype})
        self._nodes.append((operator, (tensor,), name, attributes))

    def add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = next(self._names)
        self._nodes.append((operator, inputs, name, attributes))
        return name

    def add_constant(self, values: ArrayLike, dtype: DTypeLike = np.float64) -> str:
        name = next(self._names)
        self._constants[name] = np.asarray(values, dtype)
        return name

    def cast(self, tensor: str, dtype: DTypeLike) -> str:
        return self.add_node("Cast", tensor, to=dtype)

    def gather_columns(self, tensor: str, indices: ArrayLike) -> str:
        return self.add_node("Gather", tensor, self.add_constant(indices, np.int64), axis=1)

    def clip(self, tensor: str, low: ArrayLike, high: ArrayLike) -> str:
        floored = self.add_node("Max", tensor, self.add_constant(low))
        return self.add_node("Min", floored, self.add_constant(high))

    def reduce_sum(self, tensor: str, axis: int, *, keepdims: bool = True) -> str:
        axes = self.add_constant([axis], np.int64)
        return self.add_node("ReduceSum", tensor, axes, keepdims=int(keepdims))

    def add_affine(
        self, tensor: str, scale: ArrayLike, offset: ArrayLike, dtype: DTypeLike = np.float64
    ) -> str:
        product = self.add_node("Mul", tensor, self.add_constant(scale, dtype))
        return self.add_node("Add", product, self.add_constant(offset, dtype))

    def add_dense(
        self, tensor: str, weights: ArrayLike, biases: ArrayLike, dtype: DTypeLike = np.float64
    ) -> str:
        """`weights` is [inputs, units]."""
        constants = self.add_constant(weights, dtype), self.add_constant(biases, dtype)
        return self.add_node("Gemm", tensor, *constants)

    def add_activation(self, logits: str, activation: str, dtype: DTypeLike = np.float64) -> str:
        """`activation` is identity, logistic, bipolar, threshold or sign."""
        if activation == "identity":
            return logits
        if activation in ("logistic", "bipolar"):
            outputs = self.add_node("Sigmoid", logits)
        else:
            comparison = {"threshold": "Greater", "sign": "GreaterOrEqual"}[activation]
            is_active = self.add_node(comparison, logits, self.add_constant(0, dtype))
            outputs = self.add_node("CastLike", is_active, logits)
        is_bipolar = activation in ("bipolar", "sign")
        return self.add_affine(outputs, 2, -1, dtype) if is_bipolar else outputs

    def prepend_complement(self, probability: str) -> str:
        """Turn the column p into the columns [1 - p, p]."""
        return self.add_affine(probability, [-1, 1], [1, 0])

    def serialize(self) -> bytes:
        # Imported here, because importing onnx would slow the server's start-up.
        from onnx import ValueInfoProto, helper, numpy_helper

        def convert_dtype(dtype: DTypeLike) -> int:
            return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

        def describe_tensor(name: str, dtype: DTypeLike, width: int, height: str) -> ValueInfoProto:
            return helper.make_tensor_value_info(name, convert_dtype(dtype), [height, width])

        nodes = []
        for operator, inputs, output, attributes in self._nodes:
            if operator == "Cast":
                attributes = {"to": convert_dtype(attributes["to"])}
            nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        graph = helper.make_graph(
            nodes,
            "neurode",
            [describe_tensor(*entry, 1, "rows") for entry in self._inputs.items()],
            [describe_tensor(*entry, self.output_dimension) for entry in self._outputs],
            [numpy_helper.from_array(array, name) for name, array in self._constants.items()],
        )
        domains = sorted({node.domain for node in nodes})
        model = helper.make_model(
            graph,
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid(domain, _OPSETS[domain]) for domain in domains],
            producer_name="neurode",
            producer_version=__version__,
        )
        helper.set_model_props(model, {key: json.dumps(v) for key, v in self.metadata.items()})
        serialized: bytes = model.SerializeToString()
        return serialized
