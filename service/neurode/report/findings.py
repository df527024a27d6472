"""The checks on the report's first page. Each states its figure, and the rule that it applies."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from neurode.data.schema import Schema
from neurode.registry.policies import find_protected_features
from neurode.report.formatting import format_count, format_fixed, format_number, format_percent
from neurode.report.stored_metrics import Scores, StoredMetrics
from neurode.store.versions import Version
from neurode.training.spec import quote_names

MIN_APPROVAL_RATIO = 0.8
_MIN_CASES = 50
_MIN_ERROR_DIFFERENCE = 0.02
_MAX_RATE_ERROR = 0.1  # relative to the observed rate
_MAX_CALIBRATION_ERROR = 0.05
_MAX_BIAS = 0.25  # relative to the RMSE
_MAX_COVERAGE_SHORTFALL = 0.03
_MAX_AUC_GAP = 0.05
_WARNING_PHRASES = {
    "Leakage": "Possible target leakage",
    "Informative missingness": "(informative missingness)",
    "Overfitting": "is overfitting",
}
"""Whole phrases, as other notes quote columns with names such as `valve_leakage`."""


class Finding(NamedTuple):
    topic: str
    status: Literal["pass", "review", "unknown"]
    text: str


def _build_finding(topic: str, is_passed: bool, text: str) -> Finding:
    return Finding(topic, "pass" if is_passed else "review", text)


def list_findings(version: Version, metrics: StoredMetrics) -> list[Finding]:
    schema = version.input_schema
    return [
        _check_evidence(schema, metrics),
        *_check_baselines(metrics),
        *_check_calibration(version, metrics),
        *_check_bias(metrics),
        *_check_coverage(metrics),
        *_check_training_notes(version, metrics),
        *_check_protected_features(version),
        *_check_approval_ratios(schema, metrics),
    ]


def _check_evidence(schema: Schema, metrics: StoredMetrics) -> Finding:
    topic = "Held-out evidence"
    if metrics.measured_on is None:
        return Finding(topic, "review", "These weights have no validation figures of their own.")
    if metrics.measured_on == "training":
        text = "The figures are from the training rows, so they do not show accuracy on new cases."
        return Finding(topic, "review", text)
    count, text = metrics.rows or 0, f"Measured on {format_count(metrics.rows)} held-out rows"
    if positive := metrics.classes.get(schema.positive or ""):
        count = min(positive.rows, count - positive.rows)
        text += f", of which {format_count(positive.rows)} are “{schema.positive}”"
    remark = "" if count >= _MIN_CASES else f" Under {_MIN_CASES} cases give imprecise figures."
    return _build_finding(topic, count >= _MIN_CASES, f"{text}.{remark}")


def _compute_error_ratio(scores: Scores, reference: Scores | None) -> float | None:
    """Return the log loss over that of `reference`, or the highest such ratio of RMSEs."""
    if reference is None:
        return None
    pairs = [(scores.log_loss, reference.log_loss)]
    pairs += [
        (scores.targets[n].rmse, e.rmse)
        for n, e in reference.targets.items()
        if n in scores.targets
    ]
    return max((error / base for error, base in pairs if error is not None and base), default=None)


def _check_baselines(metrics: StoredMetrics) -> Iterator[Finding]:
    measure = "RMSE" if metrics.targets else "log loss"
    scope = ", for the weakest target" if len(metrics.targets) > 1 else ""
    for topic, reference, name, max_ratio in (
        ("Against the baseline", metrics.baseline, "the baseline's", 1 - _MIN_ERROR_DIFFERENCE),
        ("Against a linear model", metrics.linear, "a linear model's", 1 + _MIN_ERROR_DIFFERENCE),
    ):
        if (ratio := _compute_error_ratio(metrics, reference)) is not None:
            change = f"{format_percent(abs(1 - ratio))} {'higher' if ratio > 1 else 'lower'}"
            text = f"The error ({measure}) is {change} than {name}{scope}."
            yield _build_finding(topic, ratio <= max_ratio, text)


def _check_calibration(version: Version, metrics: StoredMetrics) -> Iterator[Finding]:
    if metrics.calibration_error is None or (rates := metrics.mean_rates) is None:
        return
    (predicted, observed), error = rates, metrics.calibration_error
    is_passed = abs(predicted - observed) <= _MAX_RATE_ERROR * observed
    subject = "risk" if version.input_schema.positive else "accuracy"
    text = (
        f"The mean predicted {subject} is {format_percent(predicted)}, and the observed rate "
        f"{format_percent(observed)}. The calibration error is {format_percent(error)}."
    )
    if version.spec["params"].get("class_weights"):
        is_passed, text = False, f"{text} Class weights shift the probabilities."
    yield _build_finding("Calibration", is_passed and error <= _MAX_CALIBRATION_ERROR, text)


def _check_bias(metrics: StoredMetrics) -> Iterator[Finding]:
    biases = [
        (abs(each.mean) / rmse, name, each.mean)
        for name, each in metrics.residuals.items()
        if name in metrics.targets and (rmse := metrics.targets[name].rmse)
    ]
    if biases:
        ratio, name, mean = max(biases)
        direction = "low" if mean > 0 else "high"
        text = (
            f"Predictions of {name} are too {direction} by {format_number(abs(mean))} on average."
        )
        yield _build_finding("Bias", ratio <= _MAX_BIAS, f"{text} That is {ratio:.0%} of the RMSE.")


def _check_coverage(metrics: StoredMetrics) -> Iterator[Finding]:
    if (intervals := metrics.intervals) and intervals.coverage:
        coverage = min(intervals.coverage.values())
        scope = ", for the weakest target" if len(intervals.coverage) > 1 else ""
        text = f"{intervals.level:.0%} intervals hold {format_percent(coverage)} of values{scope}."
        is_passed = coverage >= intervals.level - _MAX_COVERAGE_SHORTFALL
        yield _build_finding("Interval coverage", is_passed, text)


def _check_training_notes(version: Version, metrics: StoredMetrics) -> Iterator[Finding]:
    """Release 0.1.0, which stored no `data`, worded its notes otherwise."""
    schema = version.input_schema
    is_tabular = bool(schema.classes or schema.task == "regression") and not schema.sequence
    for topic, phrase in _WARNING_PHRASES.items():
        if notes := [note for note in version.notes if phrase in note]:
            yield Finding(topic, "review", " ".join(notes))
        elif topic == "Overfitting" and (finding := _check_auc_gap(metrics)):
            yield finding
        elif is_tabular and metrics.data is None:
            yield Finding(topic, "unknown", "No check is recorded. Read the notes under Limits.")
        elif is_tabular:
            yield Finding(topic, "pass", "Training raised no warning.")


def _check_auc_gap(metrics: StoredMetrics) -> Finding | None:
    """Training warns by the Brier score, which hardly moves when the positive class is rare."""
    fitted, held_out = metrics.training.auc if metrics.training else None, metrics.auc
    if fitted is None or held_out is None or metrics.measured_on == "training":
        return None
    limit = max(held_out + _MAX_AUC_GAP, metrics.auc_interval[1] if metrics.auc_interval else 0)
    text = f"The AUC is {format_fixed(fitted)} in training, and {format_fixed(held_out)} held out."
    return _build_finding("Overfitting", fitted <= limit, text)


def _check_protected_features(version: Version) -> Iterator[Finding]:
    topic = "Protected attributes"
    if names := find_protected_features(version.input_schema):
        is_acknowledged = version.policy and {*names} <= {*version.policy.acknowledge_protected}
        remark = " The policy acknowledges this." if is_acknowledged else ""
        yield Finding(topic, "review", f"The model reads {quote_names(names)}.{remark}")
    elif version.input_schema.positive is not None:
        yield Finding(topic, "pass", "No input is named like one. Proxies are not detected.")


def _check_approval_ratios(schema: Schema, metrics: StoredMetrics) -> Iterator[Finding]:
    topic = "Group approval rates"
    ratios = [
        (group.approval_ratio, column, group.value or "(missing)")
        for column, groups in metrics.groups.items()
        for group in groups
        if group.approval_ratio is not None
    ]
    if ratios:
        ratio, column, value = min(ratios)
        text = f"The lowest approval ratio is {format_fixed(ratio, 2)}, for “{value}” in {column}."
        remark = "" if metrics.approvals_by == "policy" else " It is of the label, not of a policy."
        yield _build_finding(topic, ratio >= MIN_APPROVAL_RATIO, text + remark)
    elif schema.positive is not None:
        yield Finding(topic, "unknown", "No approval rates by group are recorded.")
