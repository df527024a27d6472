"""Charts of the main inputs' effects. Those of one output share a vertical scale."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from neurode.analysis.partial_dependence import PartialDependence, compute_partial_dependence
from neurode.analysis.rounding import format_value
from neurode.data.schema import Feature, Schema
from neurode.registry.model_format import LoadedVersion
from neurode.report.charts import Axis, Chart, Series, shorten_labels
from neurode.report.formatting import (
    format_number,
    format_percent,
    format_percent_tick,
    format_tick,
)

_MAX_INPUTS, _MAX_TARGETS, _MAX_CLASSES = 8, 4, 5


class EffectPanel(NamedTuple):
    title: str
    charts: list[Chart]


def build_effect_panels(version: LoadedVersion, importance: dict[str, float]) -> list[EffectPanel]:
    """None are built for a model of sequences, windows or images, whose inputs are not columns."""
    schema, background = version.model.schema, version.summary.background
    if background is None or not version.reads_plain_rows:
        return []
    outputs = _select_outputs(schema)
    names = schema.feature_names
    ranking = sorted(range(len(names)), key=lambda index: -importance.get(names[index], 0))
    effects = [
        (schema.features[index], effect)
        for index in ranking[: _MAX_INPUTS if len(outputs) <= 2 else _MAX_INPUTS // 2]
        if (effect := compute_partial_dependence(version.model, background, index))
    ]
    panels = []
    for title, indices in outputs.items():
        values = [value for _, effect in effects for value in effect.outputs[:, indices].flat]
        y = (
            Axis.fit("", [0, *values], format_percent_tick)
            if schema.classes
            else Axis.fit("", values)
        )
        panels.append(EffectPanel(title, [_build_chart(schema, *e, indices, y) for e in effects]))
    return panels


def _select_outputs(schema: Schema) -> dict[str, list[int]]:
    """Map each panel's title to the indices of the outputs that it shows."""
    if schema.positive is not None:
        return {f"Mean probability of “{schema.positive}”": [schema.positive_index]}
    if schema.classes:
        frequencies = np.resize(schema.baseline, len(schema.classes))
        indices = np.argsort(-frequencies, kind="stable")[:_MAX_CLASSES].tolist()
        subject = "each class" if len(indices) == len(frequencies) else "the most frequent classes"
        return {f"Mean probability of {subject}": indices}
    return {
        f"Mean prediction of {name}": [i] for i, name in enumerate(schema.targets[:_MAX_TARGETS])
    }


def _build_chart(
    schema: Schema, feature: Feature, effect: PartialDependence, indices: list[int], y: Axis
) -> Chart:
    positions, is_category = effect.values.tolist(), feature.type == "category"
    caption = ""
    if is_category:
        labels, caption = shorten_labels([feature.categories[int(code)] for code in positions])
        x = Axis.from_categories("", labels)
        positions = list(range(len(positions)))
    else:
        format_label: Callable[[float], str] = format_tick
        if feature.type == "date":
            format_label = partial(format_value, feature)
        x = Axis.fit("", positions, format_label)
    series = [
        Series(
            "dots" if is_category or len(positions) < 3 else "line",
            list(zip(positions, effect.outputs[:, index].tolist(), strict=True)),
            schema.output_names[index] if len(indices) > 1 else "",
            color,
        )
        for color, index in enumerate(indices)
    ]
    if effect.missing_outputs is not None and len(indices) == 1:
        format_output = format_percent if schema.classes else format_number
        caption += f" When it is missing: {format_output(effect.missing_outputs[indices[0]])}."
    title = f"{feature.name} ({feature.unit})" if feature.unit else feature.name
    return Chart(title, x, y, series, caption, height=125)
