"""Formats a job's result. The report's wording is for readers who are new to the metrics."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from neurode.cli.session import format_table

if TYPE_CHECKING:
    from neurode.client import Job

Metrics = dict[str, Any]

_COMPARISON_HEADER = ["", "Model", "Linear model", "Baseline", ""]
_SPLIT_DESCRIPTIONS = {
    "test": "rows that were kept apart from training",
    "validation": "rows that the model did not learn from",
    "out_of_fold": "rows, each answered by networks that did not learn from it",
    "training": "rows that the model learned from, so expect worse on new ones",
}


def format_job_report(job: Job) -> Iterator[str]:
    if job["status"] != "succeeded":
        yield f"Job {job['id']} ({job['kind']} '{job['model']}'): {job['status']}."
        yield from [job["error"]["detail"]] if job["error"] else []
        return
    if job["kind"] == "cross_validate":
        yield f"Cross-validated '{job['model']}'. These are the means of the folds."
    else:
        verb = "was scored" if job["kind"] == "score" else "is ready"
        yield f"Version {job['version']} of '{job['model']}' {verb}."
    if metrics := job["metrics"]:
        yield ""
        yield from format_metrics_report(metrics.get("mean", {}) | metrics)
        if "pruning" in metrics:
            yield from ["", *_format_pruning(metrics["pruning"])]
    if job["notes"]:
        yield from ["", "Notes and advice:", *(f"- {note}" for note in job["notes"])]


def format_metrics_report(metrics: Metrics) -> Iterator[str]:
    split_description = _SPLIT_DESCRIPTIONS.get(metrics.get("measured_on", ""), "rows")
    yield f"Measured on {metrics['rows']:,} {split_description}."
    if weight := metrics.get("weight"):
        yield f"They are weighted by '{weight}', so the figures estimate the population's."
    if metrics.get("steered") and metrics["measured_on"] != "training":
        yield "They also told training when to stop, so the figures may flatter a little."
    yield ""
    if "accuracy" in metrics and "baseline" in metrics:
        yield from _format_classification_metrics(metrics)
    elif "targets" in metrics:
        yield from _format_regression_metrics(metrics)
    else:
        scalars = {name: value for name, value in metrics.items() if isinstance(value, float)}
        rows = [(n.replace("_", " ").capitalize(), _format_number(v)) for n, v in scalars.items()]
        yield from format_table(["", "Model"], rows)


def _format_pruning(report: Metrics) -> Iterator[str]:
    before, after = report["before"], report["after"]
    rows = [
        (key.replace("_", " ").capitalize(), f"{before[key]:,}", f"{after[key]:,}") for key in after
    ]
    yield from format_table(["", "Before pruning", "After"], rows)
    if report.get("error_ratio") is not None:
        yield f"The error is {report['error_ratio']:.2f} times what it was."
    if report["dropped_features"]:
        yield f"It no longer reads {', '.join(report['dropped_features'])}."


def format_main_metric(metrics: Metrics | None) -> str | None:
    """Format the accuracy or the MAE, for a list of versions."""
    if metrics and metrics.get("accuracy") is not None:
        return f"{metrics['accuracy']:.1%} right"
    if metrics and metrics.get("mae") is not None:
        return f"typical error {_format_number(metrics['mae'])}"
    return None


def _format_classification_metrics(metrics: Metrics) -> Iterator[str]:
    baseline, positive = metrics["baseline"], metrics.get("positive")
    columns = metrics, metrics.get("linear") or {}, baseline | {"auc": 0.5, "gini": 0, "ks": 0}
    rows = [
        (title, *(format_value(column.get(key)) for column in columns), hint)
        for key, title, format_value, hint in (
            ("accuracy", "Right answers", _format_percent, ""),
            ("auc", "Ranking (AUC)", _format_number, "1 is perfect, 0.5 is a coin toss"),
            ("gini", "Ranking (Gini)", _format_number, "1 is perfect"),
            ("ks", "Separation (KS)", _format_number, "1 is perfect"),
            ("brier", "Error in probabilities (Brier)", _format_number, "0 is perfect"),
        )
        if key in metrics
    ]
    yield from format_table(_COMPARISON_HEADER, rows)
    label_suffix = f", '{baseline['label']}'" if "label" in baseline else ""
    yield from ["", f"The baseline is always giving the commonest answer{label_suffix}."]
    if positive is None:
        return
    recall, precision = (metrics["classes"][positive][key] for key in ("recall", "precision"))
    if recall is not None:
        yield f"The model finds {recall:.0%} of the rows that are '{positive}'."
        if precision is not None:
            yield f"When it says '{positive}', it is right {precision:.0%} of the time."
    if interval := metrics.get("auc_interval"):
        low, high = map(_format_number, interval)
        yield f"With 95% confidence, the AUC is from {low} to {high}."
    if deciles := metrics.get("deciles"):
        yield from ["", f"The chance of '{positive}', in bands of equal size from the highest:"]
        yield from _format_deciles(deciles)


def _format_deciles(deciles: list[Metrics]) -> Iterator[str]:
    rows = [
        (
            str(band["decile"]),
            *(_format_percent(band[key]) for key in ("predicted", "observed")),
            _format_number(band["lift"]),
            _format_percent(band["captured"]),
        )
        for band in deciles
    ]
    yield from format_table(["Decile", "Predicted", "Observed", "Lift", "Found so far"], rows)


def _format_regression_metrics(metrics: Metrics) -> Iterator[str]:
    rows = []
    for name, errors in metrics["targets"].items():
        linear = metrics["linear"]["targets"][name] if metrics.get("linear") else {}
        columns = errors, linear, metrics["baseline"]["targets"][name]
        for key, title, format_value, hint in (
            ("mae", "typical error (MAE)", _format_number, "in its own units"),
            ("rmse", "error (RMSE)", _format_number, "large misses count for more"),
            ("r2", "variation explained (R2)", _format_percent, "100% is perfect"),
        ):
            values = (format_value(column.get(key)) for column in columns)
            rows.append((f"{name}: {title}", *values, hint))
    yield from format_table(_COMPARISON_HEADER, rows)
    is_persistence = metrics["baseline"] == metrics.get("same_as_last_time")
    constant = "last known value" if is_persistence else "average"
    yield from ["", f"The baseline is always answering the {constant}."]


def _format_percent(value: float | None) -> str:
    return "-" if value is None else f"{value:z.1%}"


def _format_number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
