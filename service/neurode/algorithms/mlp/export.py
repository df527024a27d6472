"""An ensemble and its output transform as ONNX nodes."""

import numpy as np

from neurode.algorithms.export.graph import Graph
from neurode.algorithms.mlp.link import OutputLink
from neurode.algorithms.mlp.output_transform import HILL_RADIUS, HILL_UNITS, OutputTransform
from neurode.kernels.dense import Ensemble

_OPERATORS = {
    "identity": "Identity",
    "relu": "Relu",
    "tanh": "Tanh",
    "elu": "Elu",
    "softmax": "Softmax",
}


def add_ensemble(graph: Graph, ensemble: Ensemble, inputs: str, input_width: int) -> str:
    """Return the output units' activations, in float64."""
    member_logits = []
    for member, shares in zip(ensemble.members, ensemble.member_weights, strict=True):
        *hidden_layers, last = member.get_layers()
        x = inputs
        if member.input_count < input_width:
            x = graph.gather_columns(inputs, np.arange(member.input_count))
        for weights, biases in hidden_layers:
            logits = graph.add_dense(x, weights, biases, np.float32)
            x = _add_activation(graph, logits, member.activation, ensemble.gain)
        logits = graph.add_dense(x, last.weights * shares, last.biases * shares, np.float32)
        member_logits.append(logits)
    logits = graph.add_node("Sum", *member_logits)
    outputs = _add_activation(graph, logits, ensemble.members[-1].output_activation, ensemble.gain)
    return graph.cast(outputs, np.float64)


def _add_activation(graph: Graph, logits: str, activation: str, gain: float) -> str:
    if activation in _OPERATORS:
        return graph.add_node(_OPERATORS[activation], logits)
    if activation == "silu":
        return graph.add_node("Mul", logits, graph.add_node("Sigmoid", logits))
    if activation != "threshold":
        logits = graph.add_node("Mul", logits, graph.add_constant(gain, np.float32))
    return graph.add_activation(logits, activation, np.float32)


def add_output_transform(graph: Graph, transform: OutputTransform, outputs: str) -> str:
    """Mirrors `OutputTransform.decode`."""
    node, constant = graph.add_node, graph.add_constant
    if transform.kind == "softmax":
        return outputs
    if transform.kind == "hill":
        outputs = _add_hill_centroids(graph, outputs)
    if transform.link.log_units:
        outputs = _add_log_link(graph, transform.link, outputs)
    values = graph.add_affine(outputs, transform.scale, transform.center)
    if transform.kind != "scores":
        return values
    if transform.units == 1:
        return graph.prepend_complement(graph.clip(values, 0, 1))
    floor = node("Div", constant(1e-9), node("Add", node("Abs", values), constant(1)))
    values = node("Max", values, floor)
    return node("Div", values, graph.reduce_sum(values, 1))


def _add_log_link(graph: Graph, link: OutputLink, logits: str) -> str:
    """Mirrors `kernels.links`."""
    node, constant = graph.add_node, graph.add_constant
    _, curvatures, knees = link.parameters.astype(np.float64)
    is_log = curvatures > 0
    bounded = node("Mul", node("Min", logits, constant(knees)), constant(is_log))
    slopes = node("Exp", node("Mul", bounded, constant(curvatures)))
    curved = node(
        "Div", node("Sub", slopes, constant(1)), constant(np.where(is_log, curvatures, 1))
    )
    return node("Add", curved, node("Mul", slopes, node("Sub", logits, bounded)))


def _add_hill_centroids(graph: Graph, outputs: str) -> str:
    node, constant = graph.add_node, graph.add_constant
    heights = node("Reshape", outputs, constant([0, -1, HILL_UNITS], np.int64))
    peaks = node("ArgMax", heights, axis=2, keepdims=0)
    indices = np.arange(HILL_UNITS)
    radius = np.minimum(np.minimum(indices, indices[::-1]), HILL_RADIUS)
    window_by_peak = constant(np.abs(indices - indices[:, None]) <= radius[:, None])
    heights = node("Max", heights, constant(1e-12))
    heights = node("Mul", node("Mul", heights, heights), node("Gather", window_by_peak, peaks))
    moments = graph.reduce_sum(node("Mul", heights, constant(indices)), 2, keepdims=False)
    return node("Div", moments, graph.reduce_sum(heights, 2, keepdims=False))
