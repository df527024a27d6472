"""Metrics for each group of an audit column, which is never a feature."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from neurode.analysis.approvals import add_approval_ratios, get_risks, is_positive
from neurode.analysis.group_risks import ALL, BAD, GOOD, GroupRisks
from neurode.analysis.policy import Policy
from neurode.analysis.protected_attributes import find_protected_columns
from neurode.arrays import F64, Bools, Floats, Ints
from neurode.data.columns import find_frequent_values
from neurode.data.schema import Schema
from neurode.data.weights import normalize_weights
from neurode.training.metrics import Metrics, compute_metrics, compute_ratio

_MAX_GROUPS = 50
_MAX_UNBINNED_VALUES = 12
_QUANTILE_BINS = 5
_KEYS = ("accuracy", "auc", "brier", "calibration_error", "rmse", "mae", "r2", "targets")


@dataclass(frozen=True)
class PredictedRows:
    """Each field has one row for each prediction."""

    columns: pl.DataFrame
    """The audit columns."""
    outputs: Floats
    labels: Ints
    is_unreliable: Bools | None = None
    """From `ReferralCheck.find_unreliable`."""
    weights: F64 | None = None

    @classmethod
    def concatenate(cls, parts: list[PredictedRows]) -> PredictedRows:
        return cls(
            pl.concat([part.columns for part in parts]),
            np.concatenate([part.outputs for part in parts]),
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.get_unreliable_mask() for part in parts]),
            None if parts[0].weights is None else np.concatenate([p.get_weights() for p in parts]),
        )

    def get_unreliable_mask(self) -> Bools:
        mask = self.is_unreliable
        return np.zeros(len(self.labels), bool) if mask is None else mask

    def get_weights(self) -> F64:
        return np.ones(len(self.labels)) if self.weights is None else self.weights

    def filter_rows(self, mask: Bools) -> PredictedRows:
        columns = self.columns.filter(mask) if self.columns.width else self.columns
        is_unreliable = self.get_unreliable_mask()[mask]
        weights = None if self.weights is None else self.weights[mask]
        return PredictedRows(columns, self.outputs[mask], self.labels[mask], is_unreliable, weights)


@dataclass(frozen=True)
class Audit:
    """Approval rates count `population`. The other metrics need outcomes, so they use `scored`."""

    schema: Schema
    population: PredictedRows
    scored: PredictedRows
    """Some of the rows of `population`. Their outputs may be out of fold."""
    targets: Floats
    """Those of `scored`."""

    def compute_group_metrics(self) -> dict[str, list[Metrics]]:
        """Groups are sorted by descending size. Their approval rates are of the predicted label."""
        report = {}
        for column in self.population.columns.columns:
            values, ids, scored_ids = self._index_groups(column)
            report[column] = [
                {"value": value, **self._score_group(ids == index, scored_ids == index)}
                for index, value in enumerate(values)
            ]
            if self.schema.positive is not None:
                report[column] = add_approval_ratios(report[column])
        return report

    def list_group_risks(self) -> list[GroupRisks]:
        """Return one item for each column, or none unless there are two classes."""
        if self.schema.positive is None:
            return []
        parts, items = (self.population, self.scored), []
        outcomes = np.where(is_positive(self.schema, self.targets), BAD, GOOD)
        strata = np.concatenate([np.full(len(self.population.labels), ALL), outcomes])
        is_unreliable = np.concatenate([part.get_unreliable_mask() for part in parts])
        risks = np.concatenate([get_risks(self.schema, part.outputs) for part in parts])
        weights = np.concatenate([normalize_weights(part.get_weights()) for part in parts])
        counts = np.ones(len(risks), np.int64)
        for column in self.population.columns.columns:
            values, *ids = self._index_groups(column)
            keys = np.column_stack([np.concatenate(ids), strata, is_unreliable])
            items.append(GroupRisks(column, values, keys, risks, counts, weights))
        return items

    def _index_groups(self, column: str) -> tuple[list[str | None], Ints, Ints]:
        """Return the groups' names, and the group index of each row and of each scored row."""
        series = self.population.columns[column]
        frame = pl.DataFrame({"cell": series, "name": assign_groups(series)})
        sizes = frame.group_by("name", maintain_order=True).len()
        groups = sizes.sort("len", descending=True, maintain_order=True).with_row_index()
        frame = frame.join(groups, "name", nulls_equal=True, maintain_order="left")
        scored = pl.DataFrame({"cell": self.scored.columns[column]})
        scored = scored.join(frame.unique("cell"), "cell", nulls_equal=True, maintain_order="left")
        ids, scored_ids = (each["index"].cast(pl.Int64).to_numpy() for each in (frame, scored))
        return groups["name"].to_list(), ids, scored_ids

    def _score_group(self, mask: Bools, scored_mask: Bools) -> Metrics:
        schema, targets = self.schema, self.targets[scored_mask]
        scored = self.scored.filter_rows(scored_mask)
        outputs, labels, weights = scored.outputs, scored.labels, scored.get_weights()
        scores = compute_metrics(schema, targets, outputs, labels, scored.weights)
        metrics: Metrics = {"rows": int(mask.sum()), "scored_rows": len(targets)}
        metrics |= {key: scores[key] for key in _KEYS if key in scores}
        if schema.task == "regression" and len(targets):
            for name, errors in zip(schema.targets, (outputs - targets).T, strict=True):
                total = weights[~np.isnan(errors)].sum()
                metrics["targets"][name]["bias"] = compute_ratio(np.nansum(errors * weights), total)
        elif schema.positive is not None:
            is_bad, is_flagged = is_positive(schema, targets), labels == schema.positive_index
            flags = self.population.labels[mask] == schema.positive_index
            flagged_rate = float(np.average(flags, weights=self.population.get_weights()[mask]))
            bad, good = weights * is_bad, weights * ~is_bad
            metrics |= {
                "positive_rate": compute_ratio(bad.sum(), weights.sum()),
                "predicted_positive_rate": flagged_rate,
                "approval_rate": 1 - flagged_rate,
                "false_positive_rate": compute_ratio(good[is_flagged].sum(), good.sum()),
                "false_negative_rate": compute_ratio(bad[~is_flagged].sum(), bad.sum()),
            }
        return metrics


def apply_policy(metrics: Metrics, risks: list[GroupRisks], policy: Policy | None) -> Metrics:
    """Return `metrics` with the approval rates of `policy`, or of the label if it is None."""
    if not risks:
        return metrics
    metrics = {key: value for key, value in metrics.items() if key != "decisions"}
    decisions = {each.column: policy.build_group_report(each) for each in risks} if policy else {}
    groups = {}
    for column, entries in metrics["groups"].items():
        rates = [1 - entry["predicted_positive_rate"] for entry in entries]
        if policy is not None:
            rates = [entry["approval_rate"] for entry in decisions[column]]
        pairs = zip(entries, rates, strict=True)
        groups[column] = add_approval_ratios([e | {"approval_rate": rate} for e, rate in pairs])
    metrics |= {"groups": groups, "approvals_by": "policy" if policy else "label"}
    return metrics | ({"decisions": decisions} if policy else {})


def assign_groups(series: pl.Series) -> pl.Series:
    """Return each row's group: its quantile bin, its value, or "(other)" if the value is rare."""
    # Codes such as HMDA's 18 for race have no order.
    is_coded = series.dtype.is_integer() and bool(find_protected_columns([series.name]))
    max_value_count = _MAX_GROUPS if is_coded else _MAX_UNBINNED_VALUES
    series = series.alias("value")
    if series.dtype != pl.String and series.n_unique() > max_value_count:
        value = pl.col("value")
        bin_index = (value.rank("min").cast(pl.Int64) - 1) * _QUANTILE_BINS // value.count()
        name = pl.format("{} to {}", value.min().over(bin_index), value.max().over(bin_index))
        return series.to_frame().select(name).to_series()
    series = series.cast(pl.String)
    is_listed = series.is_in(find_frequent_values(series, _MAX_GROUPS)) | series.is_null()
    return series.set(~is_listed, "(other)")
