"""Features whose names suggest that a model should not read them. Each detector returns notes."""

import numpy as np

from neurode.analysis.protected_attributes import find_protected_columns
from neurode.arrays import F64
from neurode.data.batch import Batch
from neurode.data.schema import Schema
from neurode.training.column_names import ANY_WEIGHT, SAMPLE_WEIGHT, matches_name

_MIN_CLASS_ROWS = 10


def detect_protected_features(schema: Schema) -> list[str]:
    if not (
        found := find_protected_columns(n for n in schema.feature_names if n not in schema.targets)
    ):
        return []
    names = ", ".join(f"'{name}' ({attribute})" for name, attribute in found.items())
    return [
        f"The model reads what looks like a protected attribute: {names}. Credit decisions usually "
        "may not depend on one, so a policy on this version must acknowledge it. To compare its "
        "groups without learning from it, move it to 'audit'."
    ]


def detect_weight_features(schema: Schema, batch: Batch) -> list[str]:
    """A bare name such as `weight` may be a mass, so it counts only if the class determines it."""
    if schema.inputs != schema.features or batch.sequence_offsets is not None:
        return []
    return [
        f"'{feature.name}' looks like a sampling weight, but the model reads it as a feature. If "
        "it is one, train again with it as 'weight'."
        for feature, values in zip(schema.features, batch.features.T, strict=True)
        if feature.type == "number"
        and (
            matches_name(SAMPLE_WEIGHT, feature.name)
            or (matches_name(ANY_WEIGHT, feature.name) and _follows_class(schema, batch, values))
        )
    ]


def _follows_class(schema: Schema, batch: Batch, values: F64) -> bool:
    """Whether `values` vary, but not within some class: that class was sampled at one rate."""
    if not schema.classes or batch.targets is None or not np.ptp(values) > 0:
        return False
    by_class = (values[batch.targets[:, 0] == index] for index in range(len(schema.classes)))
    return any(len(each) >= _MIN_CLASS_ROWS and not np.ptp(each) for each in by_class)
