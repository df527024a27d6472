"""The raw features that callers send, and the derived ones that an algorithm reads."""

from dataclasses import replace

import numpy as np

from neurode.arrays import F64
from neurode.data.batch import UNSEEN, Batch
from neurode.data.prepare.program import ExpressionGraph, Program
from neurode.data.schema import Feature, FittedPrepare, Schema


def build_raw_schema(inner: Schema, prepare: FittedPrepare, sources: list[Feature]) -> Schema:
    """Return the schema whose `inner` is the given one. `sources` defines the raw columns that its
    derived features read, in the order that they are to have."""
    derived = _list_derived_features(inner, prepare)
    if not derived and inner.prepare is not None:
        return inner
    needed = ExpressionGraph(prepare).list_sources(derived)
    direct = {each.name: each for each in inner.features if each.name not in derived}
    by_name = {each.name: direct.get(each.name) for each in sources} | direct
    by_name |= {each.name: each for each in sources if each.name in needed}
    features = [feature for feature in by_name.values() if feature is not None]
    prepare = prepare.model_copy(update={"features": inner.features if derived else []})
    return inner.replace_fields(features=features if derived else inner.features, prepare=prepare)


def _list_derived_features(inner: Schema, prepare: FittedPrepare) -> list[str]:
    """A window's lagged target is not among them: a request's rows carry it as a column."""
    return [n for n in inner.feature_names if n in prepare.derive and n not in inner.targets]


class FeatureDeriver:
    """Converts batches of `schema` to batches of `schema.inner`."""

    def __init__(self, schema: Schema) -> None:
        assert schema.prepare is not None
        self.schema, inner = schema, schema.inner
        derived = _list_derived_features(inner, schema.prepare)
        self.program = Program(schema.prepare, schema.features, derived)
        self.texts = {name: schema.prepare.derive[name] for name in self.program.expressions}
        self._raw_slices, self._inner_slices = _slice_inputs(schema), _slice_inputs(inner)
        self._raw_slices = {n: s for n, s in self._raw_slices.items() if n not in derived}
        self._lag_count = 1 + len(schema.window.sorted_lags if schema.window else [])
        columns = self.program.columns | {each.name: each for each in schema.features}
        self._code_tables = {
            each.name: _map_codes(columns[each.name].categories, each.categories)
            for each in inner.features
            if each.categories != columns[each.name].categories
        }
        self._differenced = {
            each.name for each in inner.features if each.drifts and not columns[each.name].drifts
        }

    def derive(self, rows: Batch) -> Batch:
        row_count = len(rows.features)
        raw = {name: rows.features[:, part] for name, part in self._raw_slices.items()}
        values = self.program.evaluate(raw, (row_count, self._lag_count))
        features = np.empty((row_count, len(self.schema.inner.inputs)))
        for name, part in self._inner_slices.items():
            block = values[name]
            if name in self._code_tables:
                block = self._code_tables[name][np.nan_to_num(block, nan=-2).astype(np.int64)]
            features[:, part] = block[:, :1] - block[:, 1:] if name in self._differenced else block
        return replace(rows, features=features)


def _slice_inputs(schema: Schema) -> dict[str, slice]:
    """Map each feature to its columns of `Batch.features`."""
    bounds = np.searchsorted(schema.sources, np.arange(len(schema.features) + 1)).tolist()
    return {name: slice(*bounds[i : i + 2]) for i, name in enumerate(schema.feature_names)}


def _map_codes(old: list[str], new: list[str]) -> F64:
    """Return the new code of each old one. Index -2 is a missing value, and -1 an unseen one."""
    codes = {category: code for code, category in enumerate(new)}
    return np.array([*(codes.get(category, UNSEEN) for category in old), np.nan, UNSEEN])
