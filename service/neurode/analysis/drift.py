"""Drift from the training data: the population stability index (PSI) on fixed bins."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Annotated, Any

import numpy as np

from neurode.analysis.columns import compute_quantiles, map_first_inputs
from neurode.arrays import F64, Floats, Ints
from neurode.data.schema import Schema
from neurode.kernels.histogram import BIN_COUNT, MISSING_BIN, UNSEEN_BIN, VALUE_BINS, count_bins
from neurode.state import Stored

_MIN_ROWS = 100
_PSI_THRESHOLD = 0.1
_FALSE_ALARM_RATE = 0.001  # over all the columns of a report
_STATUS_PRECEDENCE = ("drifted", "stable", "too_few_rows", "not_tested")
_EDGE_QUANTILES = np.arange(1, VALUE_BINS) / VALUE_BINS


@dataclass(frozen=True)
class _Bins(Stored):
    """The arguments of `kernels.histogram.count_bins`."""

    columns: Annotated[Ints, "columns"]
    edges: Annotated[F64, "edges"]
    lookup: Annotated[Ints, "lookup"]

    @classmethod
    def fit(cls, values: F64, category_counts: dict[int, int | None]) -> _Bins:
        """The keys of `category_counts` are the columns to bin. None marks a numeric column."""
        quantiles = compute_quantiles(values[:, list(category_counts)], _EDGE_QUANTILES)
        edges = np.ascontiguousarray(np.nan_to_num(quantiles.T))
        # A value that spans several deciles gets its own bin.
        is_tied = edges[:, :-1] == edges[:, 1:]
        edges[:, :-1][is_tied] = np.nextafter(edges[:, :-1][is_tied], -np.inf)
        columns: list[tuple[int, int, int]] = []
        lookup: list[int] = []
        for index, count in category_counts.items():
            columns.append((index, -1 if count is None else len(lookup), count or 0))
            if count:
                lookup.extend(_bin_categories(values[:, index], count).tolist())
        return cls(np.array(columns, np.int64).reshape(-1, 3), edges, np.array(lookup, np.int64))

    def count_values(self, values: F64 | None) -> Ints:
        counts = np.zeros((len(self.columns), BIN_COUNT), np.int64)
        if values is not None and len(counts):
            values = np.require(values, np.float64, ["C", "W"])
            count_bins(values, self.columns, self.edges, self.lookup, counts)
        return counts


def _bin_categories(codes: F64, category_count: int) -> Ints:
    """Each frequent category gets its own bin, and rare categories share bins."""
    counts = np.bincount(codes[codes >= 0].astype(np.int64), minlength=category_count)
    order = np.argsort(-counts, kind="stable")
    cumulative = np.cumsum(counts[order]) - counts[order]
    deciles = np.minimum(VALUE_BINS * cumulative // max(counts.sum(), 1), VALUE_BINS - 1)
    return np.asarray(np.minimum(np.arange(category_count), deciles)[np.argsort(order)])


@dataclass(frozen=True)
class DriftDetector:
    schema: Schema
    feature_bins: Annotated[_Bins, "features"]
    score_bins: Annotated[_Bins, "scores"]
    expected_counts: Annotated[Ints, "expected"]
    """[features + scores, BINS]: the bin counts of the training data."""
    rows_per_example: Annotated[F64, "rows_per_example"]
    """[features + scores]: the steps of one sequence are not independent observations."""

    @classmethod
    def fit(
        cls, schema: Schema, inputs: F64, outputs: Floats | None, mean_sequence_length: float
    ) -> DriftDetector:
        columns = {index: schema.inputs[index] for index in map_first_inputs(schema).values()}
        sizes = {i: len(c.categories) if c.type == "category" else None for i, c in columns.items()}
        feature_bins, scores = _Bins.fit(inputs, sizes), _extract_scores(schema, outputs)
        scores = np.zeros((1, 0)) if scores is None else scores
        class_count = len(schema.classes) if _monitors_label(schema) else None
        score_bins = _Bins.fit(scores, dict.fromkeys(range(scores.shape[1]), class_count))
        expected = np.vstack([feature_bins.count_values(inputs), score_bins.count_values(scores)])
        rows_per_example = np.full(len(expected), mean_sequence_length, np.float64)
        if schema.predicts_per != "step":
            rows_per_example[len(columns) :] = 1
        return cls(schema, feature_bins, score_bins, expected, rows_per_example)

    @property
    def size(self) -> int:
        return self.expected_counts.size

    def compute_histograms(self, inputs: F64, outputs: Floats | None) -> Ints:
        """Return [size] bin counts. The counts of several batches can be summed."""
        score_counts = self.score_bins.count_values(_extract_scores(self.schema, outputs))
        return np.concatenate([self.feature_bins.count_values(inputs), score_counts]).ravel()

    def build_report(self, counts: Ints) -> dict[str, Any]:
        """`status` is `drifted`, `stable`, `too_few_rows` or `not_tested`, overall and for each
        column."""
        schema, observed = self.schema, np.reshape(counts, self.expected_counts.shape)
        entries = [self._test_column(index, column) for index, column in enumerate(observed)]
        names = [schema.features[source].name for source in map_first_inputs(schema)]
        score_name = "label" if _monitors_label(schema) else "probability"
        score_names = schema.targets if schema.task == "regression" else [score_name]
        features = dict(zip(names, entries, strict=False))
        statuses = {entry["status"] for entry in entries}
        return {
            "status": next((s for s in _STATUS_PRECEDENCE if s in statuses), "too_few_rows"),
            "rows": int(observed.sum(axis=1).max(initial=0)),
            "drifted": [name for name, entry in features.items() if entry["status"] == "drifted"],
            "features": features,
            "score": dict(zip(score_names, entries[len(names) :], strict=False)),
        }

    def _test_column(self, column: int, observed: Ints) -> dict[str, Any]:
        expected, counts = self.expected_counts[column], observed.tolist()
        is_listed = (observed > 0) | (expected > 0) | (np.arange(BIN_COUNT) == MISSING_BIN)
        bins = [
            self._describe_bin(column, i) | {"training": int(expected[i]), "count": counts[i]}
            for i in np.flatnonzero(is_listed).tolist()
        ]
        if self._follows_time(column):
            return {"status": "not_tested", "psi": None, "alarm_at": None, "bins": bins}
        sample_sizes = np.array([observed.sum(), expected.sum()]) / self.rows_per_example[column]
        if sample_sizes[0] < _MIN_ROWS or not sample_sizes[1]:
            return {"status": "too_few_rows", "psi": None, "alarm_at": None, "bins": bins}
        psi, dof = _compute_psi(observed, expected)
        scale = float((1 / sample_sizes).sum())
        threshold = _compute_threshold(dof, scale, len(self.expected_counts))
        status = "drifted" if psi > threshold else "stable"
        return {"status": status, "psi": psi, "alarm_at": threshold, "bins": bins}

    def _follows_time(self, column: int) -> bool:
        """New rows always lie beyond a timeline's range, and a trend shifts their scores."""
        inputs = self.feature_bins.columns[:, 0]
        if column >= len(inputs):
            return self.schema.trend is not None
        return self.schema.inputs[int(inputs[column])].timeline is not None

    def _describe_bin(self, column: int, bin_index: int) -> dict[str, Any]:
        if bin_index in (MISSING_BIN, UNSEEN_BIN):
            return {"bin": "missing" if bin_index == MISSING_BIN else "unseen"}
        bins, is_score = self.feature_bins, column >= len(self.feature_bins.columns)
        if is_score:
            bins, column = self.score_bins, column - len(bins.columns)
        index, start, length = bins.columns[column].tolist()
        if start >= 0:
            names = self.schema.classes if is_score else self.schema.inputs[index].categories
            codes = np.flatnonzero(bins.lookup[start : start + length] == bin_index)
            return {"bin": "categories", "categories": [names[code] for code in codes[:20]]}
        edges = [None, *bins.edges[column].tolist(), None]
        return {"bin": "range", "above": edges[bin_index], "up_to": edges[bin_index + 1]}


def _monitors_label(schema: Schema) -> bool:
    return schema.task == "classification" and schema.positive is None


def _extract_scores(schema: Schema, outputs: Floats | None) -> F64 | None:
    """Return [predictions, scores]: each target, the positive class's probability, or the label."""
    if outputs is None or not schema.output_names:
        return None
    if _monitors_label(schema):
        return np.asarray(outputs.argmax(axis=1)[:, None], np.float64)
    if schema.positive is not None:
        outputs = outputs[:, [schema.positive_index]]
    return np.asarray(outputs, np.float64)


def _compute_psi(observed: Ints, expected: Ints) -> tuple[float, int]:
    """Return the PSI and its degrees of freedom."""
    is_used = (observed > 0) | (expected > 0)
    counts = np.stack([observed[is_used], expected[is_used]])
    totals = counts.sum(axis=1, keepdims=True)
    # Both samples get the same floor, so a bin that is too rare for the smaller one adds nothing.
    p, q = np.maximum(counts / totals, 0.5 / totals.min())
    return float((p - q) @ np.log(p / q)), max(int(is_used.sum()) - 1, 1)


def _compute_threshold(dof: int, scale: float, column_count: int) -> float:
    """Without drift, PSI is `scale` times a chi-squared variable. An alarm must exceed both its
    mean plus `_PSI_THRESHOLD`, and its critical value, Bonferroni-corrected for `column_count`."""
    z_score = NormalDist().inv_cdf(1 - _FALSE_ALARM_RATE / column_count)
    variance = 2 / (9 * dof)
    critical_value = dof * (1 - variance + z_score * variance**0.5) ** 3  # Wilson-Hilferty
    return float(max(_PSI_THRESHOLD + dof * scale, critical_value * scale))
