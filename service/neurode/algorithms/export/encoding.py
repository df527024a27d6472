"""An `Encoder` as ONNX nodes. Their count depends on the kinds of column, not on the width."""

import numpy as np

from neurode.algorithms.export.graph import ML_DOMAIN, Graph
from neurode.algorithms.export.windows import add_lagged_inputs
from neurode.arrays import F32, F64
from neurode.data.batch import UNSEEN
from neurode.data.encoder import Encoder
from neurode.data.parsing.categories import CategoryMatcher
from neurode.data.parsing.text import ALWAYS_MISSING, MAYBE_MISSING
from neurode.data.schema import Feature, Schema
from neurode.kernels import encode as kinds


def add_encoder(graph: Graph, schema: Schema, encoder: Encoder, dtype: type = np.float32) -> str:
    """Add a graph input for each feature. Return the encoded inputs, [rows, width]."""
    inputs = add_inputs(graph, schema)
    parts, order = [], []
    for kind in np.unique(encoder.kinds).tolist():
        indices = np.flatnonzero(encoder.kinds == kind)
        terms = encoder.params[indices].T
        raw = graph.gather_columns(inputs, encoder.sources[indices])
        is_missing = graph.add_node("IsNaN", raw)
        values = graph.add_node("Where", is_missing, graph.add_constant(0), raw)
        encoded = graph.cast(
            _add_transform(graph, kind, values, terms, encoder.lookup_table), np.float32
        )
        fill = graph.add_constant(terms[kinds.FILL], np.float32)
        parts.append(graph.add_node("Where", is_missing, fill, encoded))
        order += indices.tolist()
    encoded = graph.gather_columns(graph.add_node("Concat", *parts, axis=1), np.argsort(order))
    return encoded if dtype is np.float32 else graph.cast(encoded, dtype)


def add_inputs(graph: Graph, schema: Schema) -> str:
    """Return the float64 tensor that equals `Batch.features`."""
    values = add_features(graph, schema)
    return values if schema.window is None else add_lagged_inputs(graph, schema, values)


def add_features(graph: Graph, schema: Schema) -> str:
    """Add a graph input for each feature. Return a float64 tensor [rows, schema.features]."""
    singles, dates = {}, {}
    for index, feature in enumerate(schema.features):
        if feature.type == "date":  # float32 would round the time of day to minutes
            dates[index] = graph.add_input(feature.name, np.float64)
        elif feature.type == "category":
            singles[index] = _add_category_input(graph, feature)
        else:
            singles[index] = _add_number_input(graph, feature)
    parts = [*dates.values()]
    if singles:
        parts.insert(0, graph.cast(graph.add_node("Concat", *singles.values(), axis=1), np.float64))
    values = graph.add_node("Concat", *parts, axis=1)
    return graph.gather_columns(values, np.argsort([*singles, *dates]))


def _add_number_input(graph: Graph, feature: Feature) -> str:
    values = graph.add_input(feature.name, np.float32)
    for code in feature.spelling.missing_codes:
        is_code = graph.add_node("Equal", values, graph.add_constant(code, np.float32))
        values = graph.add_node("Where", is_code, graph.add_constant(np.nan, np.float32), values)
    return values


def _add_category_input(graph: Graph, feature: Feature) -> str:
    """ONNX cannot fold case, so list the common case variants that the service would match."""
    codes = {name: float(code) for code, name in enumerate(feature.categories)}
    matcher = CategoryMatcher(feature.categories)
    for text in ["", "NaN", *feature.categories, *sorted({*ALWAYS_MISSING, *MAYBE_MISSING})]:
        for variant in (text, text.lower(), text.upper(), text.title()):
            category = matcher.match_category(variant)
            if category is None or category in codes:
                codes.setdefault(variant, np.nan if category is None else codes[category])
    return graph.add_node(
        "LabelEncoder",
        graph.add_input(feature.name, object),
        domain=ML_DOMAIN,
        keys_strings=list(codes),
        values_floats=list(codes.values()),
        default_float=UNSEEN,
    )


def _add_transform(graph: Graph, kind: int, values: str, terms: F64, table: F32) -> str:
    """Mirrors `neurode.kernels.encode`. `terms` is [5, columns]."""
    node, constant = graph.add_node, graph.add_constant
    if kind == kinds.MISSING:
        return constant(0)
    center = constant(terms[kinds.CENTRE])
    if kind == kinds.EQUALS:
        return node("Equal", values, center)
    if kind == kinds.WEEKDAY:
        day = node("Mod", graph.cast(node("Floor", values), np.int64), constant(7, np.int64))
        return node("Equal", graph.cast(day, np.float64), center)
    if kind == kinds.LOOKUP:
        lookup = constant(table, np.float32)
        return node("Gather", lookup, graph.cast(node("Add", values, center), np.int64))
    scaled = node("Mul", node("Sub", values, center), constant(terms[kinds.GAIN]))
    if kind == kinds.WAVE:
        return node("Sin", scaled)
    scaled = graph.clip(scaled, terms[kinds.LOW], terms[kinds.HIGH])
    if kind == kinds.SOFT:
        softness = constant(kinds.SOFTNESS, np.float32)
        compressed = node("Asinh", node("Div", graph.cast(scaled, np.float32), softness))
        return node("Mul", compressed, softness)
    assert kind == kinds.LINEAR
    return scaled
