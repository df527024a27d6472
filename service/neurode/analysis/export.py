"""A feed-forward version as an ONNX graph, from raw columns to predictions."""

import numpy as np

from neurode.algorithms import registry
from neurode.algorithms.base import Model
from neurode.algorithms.export.encoding import add_features, add_inputs
from neurode.algorithms.export.graph import Graph
from neurode.algorithms.export.windows import add_previous_targets
from neurode.analysis.referral import ReferralCheck
from neurode.arrays import F64
from neurode.data.targets import get_target_floors
from neurode.errors import InvalidInput


def to_onnx(
    model: Model,
    thresholds: tuple[float, float] | None = None,
    referral: ReferralCheck | None = None,
) -> bytes:
    """`thresholds` are a decision policy's `approve_below` and `decline_from`, and `referral` its
    check for unreliable rows."""
    registry.require_capability(model.algorithm, "export")
    schema = model.schema
    if any(feature.type == "image" for feature in schema.features):
        raise InvalidInput(
            "export_unavailable",
            "This version reads images, which the ONNX export cannot preprocess. Call it "
            "through /predict or /v2, or transfer it with GET .../export.",
        )
    graph = Graph([*schema.feature_names, *schema.inner.feature_names, *schema.targets])
    if (window := schema.window) is not None:
        graph.output_dimension = "windows"
        graph.metadata["window"] = {"rows": window.sorted_lags[-1] + 1, "horizon": window.horizon}
    outputs = model.to_onnx(graph)
    if outputs is None:
        return graph.serialize()

    def add_label_output(name: str, labels: list[str], index: str) -> None:
        label = graph.add_node("Gather", graph.add_constant(labels, object), index)
        graph.add_output(name, label, object)

    if schema.task == "regression":
        if schema.predicts_change:
            previous = add_previous_targets(graph, schema, add_features(graph, schema))
            outputs = graph.add_node("Add", outputs, previous)
        if schema.nonnegative:
            outputs = graph.add_node("Max", outputs, graph.add_constant(get_target_floors(schema)))
        for index, target in enumerate(schema.targets):
            graph.add_output(target, graph.gather_columns(outputs, [index]), np.float32)
    else:
        graph.metadata["classes"] = schema.classes
        add_label_output("label", schema.classes, graph.add_node("ArgMax", outputs, axis=1))
        graph.add_output("probabilities", outputs, np.float32, len(schema.classes))
    if thresholds is not None and schema.positive is not None:
        risk = graph.gather_columns(outputs, [schema.positive_index])
        reached = graph.add_node("GreaterOrEqual", risk, graph.add_constant(thresholds))
        decision = graph.reduce_sum(graph.cast(reached, np.int64), 1)
        if referral is not None:
            refer = graph.add_constant(1, np.int64)
            decision = graph.add_node("Where", _add_referral(graph, referral), refer, decision)
        add_label_output("decision", ["approve", "refer", "decline"], decision)
    return graph.serialize()


def _add_referral(graph: Graph, check: ReferralCheck) -> str:
    """Mirrors `ReferralCheck.find_unreliable`. Return a boolean tensor [rows, 1]."""
    node, constant = graph.add_node, graph.add_constant
    inputs = add_inputs(graph, check.summary.schema)

    def add_sum_test(mask: str, weights: F64) -> str:
        total = node("MatMul", graph.cast(mask, np.float64), constant(weights[:, None]))
        return node("Greater", total, constant(1))

    low, high = map(constant, check.limits)
    is_far = node("Or", node("Less", inputs, low), node("Greater", inputs, high))
    is_missing = node("IsNaN", inputs)
    is_unknown = node("Or", is_missing, node("Equal", inputs, constant(check.unseen_codes)))
    is_empty = node("And", *(add_sum_test(is_unknown, each) for each in check.unknown_weights.T))
    is_incomplete = node("Or", is_empty, add_sum_test(is_missing, check.unexpected_weights))
    return node("Or", is_incomplete, add_sum_test(is_far, np.full(len(check.unseen_codes), 2.0)))
