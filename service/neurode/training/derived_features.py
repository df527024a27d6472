"""Which derived columns become features, and the schema that callers then see."""

import numpy as np
import polars as pl

from neurode.data.columns import fit_feature
from neurode.data.prepare.features import build_raw_schema
from neurode.data.prepare.program import ExpressionGraph, Program
from neurode.data.schema import FittedPrepare, Schema
from neurode.data.table import Table
from neurode.errors import InvalidInput
from neurode.training.prepare_validation import explain_unusable
from neurode.training.spec import TrainSpec, quote_names


def extend_default_features(spec: TrainSpec, features: list[str]) -> tuple[list[str], list[str]]:
    """Return the default `features` with the derived ones, and without those that would reveal a
    derived target, and notes."""
    if spec.prepare is None or spec.features is not None:
        return features, []
    graph, roles, notes = ExpressionGraph(spec.prepare), spec.get_roles(), []
    parts = set(graph.list_dependencies(n for n in spec.targets if n in spec.prepare.derive))
    features = [name for name in features if name not in spec.prepare.derive]
    for name in (name for name in spec.prepare.derive if name not in roles):
        if reason := explain_unusable(spec, graph, name):
            notes.append(f"Left out '{name}', as {reason}.")
        else:
            features.append(name)
    leaks = [name for name in features if not parts.isdisjoint(graph.list_dependencies([name]))]
    if leaks:
        notes.append(
            f"Left out {quote_names(leaks)} (the target is made from the same columns). To use "
            "such a column, name it in 'features'."
        )
    return [name for name in features if name not in leaks], notes


def drop_constant_features(
    table: Table, spec: TrainSpec, features: list[str]
) -> tuple[list[str], list[str]]:
    """Return the default `features` without those that the filter made constant, and a note."""
    if spec.features is not None or spec.prepare is None or spec.prepare.filter is None:
        return features, []
    names = [n for n in features if n not in spec.monotone and table.frame[n].n_unique() == 1]
    note = f"Left out {quote_names(names)} (constant in the rows that the filter keeps)."
    return [name for name in features if name not in names], [note] * bool(names)


def attach_prepare(inner: Schema, prepare: FittedPrepare, train: Table) -> Schema:
    """Return the schema of raw columns for `inner`, which was fitted to the prepared `train`."""
    fitted = {each.name: each for each in inner.get_columns(targets=True)}
    graph = ExpressionGraph(prepare)
    sources = graph.list_sources(n for n in inner.feature_names if n not in inner.targets)
    columns = []
    for column in prepare.columns:
        name = column.name
        feature = fitted.get(name, column)
        if name in sources and name not in inner.feature_names:
            feature = fit_feature(train.frame[name], train.get_column(name))
        if feature.type == column.type == "category":
            categories = list(dict.fromkeys(feature.categories + column.categories))
            feature = feature.model_copy(update={"categories": categories})
        # An expression reads the level of a series, and the number of a numeric class.
        columns.append(
            feature.model_copy(update={"drifts": False}) if feature.type == column.type else column
        )
    by_name = fitted | {each.name: each for each in columns}
    ordered = [by_name[name] for name in train.frame.columns if name in by_name]
    return build_raw_schema(inner, prepare.model_copy(update={"columns": columns}), ordered)


def check_derived_monotone(spec: TrainSpec, schema: Schema, frame: pl.DataFrame) -> None:
    """A raw column's constraint holds only if each feature that is derived from it is constrained
    in the matching direction. That is tested at the rows of `frame`."""
    assert schema.prepare is not None
    signs = {name: 1 if word == "increasing" else -1 for name, word in spec.monotone.items()}
    derived = [name for name in schema.inner.feature_names if name in schema.prepare.derive]
    derived = [name for name in derived if name not in schema.targets]
    program = Program(schema.prepare, schema.features, derived)
    for column in (source for source in program.sources if source.name in signs):
        values, before = frame[column.name], program.evaluate_frame(frame)
        for value in (values.min(), values.median(), values.max()):
            after = program.evaluate_frame(frame.with_columns(pl.lit(value).alias(column.name)))
            direction = np.sign(after[column.name] - before[column.name]) * signs[column.name]
            for name in derived:
                change = np.nan_to_num(np.sign(after[name] - before[name]) * direction)
                if (change * signs.get(name, 0) != np.abs(change)).any():
                    raise InvalidInput(
                        "invalid_monotone",
                        f"'monotone' names '{column.name}', which also acts through the derived "
                        f"'{name}'. Constrain '{name}' in the matching direction, or only it.",
                    )
