"""The charts of discrimination, calibration, residuals and the policy's trade-off."""

import numpy as np

from neurode.analysis.approvals import ApprovalCurve
from neurode.report.charts import Axis, Chart, Point, Series
from neurode.report.formatting import format_percent_tick
from neurode.report.stored_metrics import Band, Decile, Rates, Residuals, Threshold


def _fit_rate_axis(title: str, rates: list[float]) -> Axis:
    return Axis.fit(title, [0, *rates], format_percent_tick)


def _list_points(x: np.ndarray, y: np.ndarray) -> list[Point]:
    is_defined = np.isfinite(x) & np.isfinite(y)
    return list(dict.fromkeys(zip(x[is_defined].tolist(), y[is_defined].tolist(), strict=True)))


def build_roc_chart(curve: ApprovalCurve) -> Chart:
    with np.errstate(invalid="ignore"):
        good, bad = 1 - curve.cumulative_counts / curve.cumulative_counts[:, -1:]
    return Chart(
        "ROC curve",
        _fit_rate_axis("Other cases flagged", [1]),
        _fit_rate_axis("Positive cases flagged", [1]),
        [
            Series("line", _list_points(good, bad), "This version"),
            Series("reference", [(0, 0), (1, 1)], "Chance"),
        ],
        "Each point is one threshold. The nearer the top left corner, the better.",
    )


def build_decile_chart(deciles: list[Decile]) -> Chart:
    observed = [(float(i), each.observed) for i, each in enumerate(deciles)]
    predicted = [(float(i), each.predicted) for i, each in enumerate(deciles)]
    return Chart(
        "Rates by decile of risk",
        Axis.from_categories(
            "Decile (1 is the highest risk)", [str(i + 1) for i in range(len(deciles))]
        ),
        _fit_rate_axis("Positive rate", [rate for _, rate in observed + predicted]),
        [Series("bars", observed, "Observed"), Series("dots", predicted, "Predicted", 1)],
        "The bars should fall from left to right, and end near their dots.",
    )


def build_calibration_chart(bands: list[Band], *, is_binary: bool) -> Chart:
    points = [(band.predicted, band.observed) for band in bands]
    rates = [rate for point in points for rate in point]
    x = _fit_rate_axis("Predicted probability" if is_binary else "Probability of the label", rates)
    return Chart(
        "Predicted against observed",
        x,
        _fit_rate_axis("Observed rate" if is_binary else "Labels that were correct", rates),
        [
            Series("reference", [(0, 0), (x.high, x.high)], "Perfect calibration"),
            Series("line", points),
            Series("dots", points, "Band of cases"),
        ],
        "Above the dashed line the probability is too low, and below it too high.",
    )


def build_residual_charts(residuals: Residuals) -> list[Chart]:
    bands, edges = residuals.bands, residuals.edges
    means = [(band.predicted, band.observed - band.predicted) for band in bands]
    outline = [(band.predicted, band.high) for band in bands]
    outline += [(band.predicted, band.low) for band in reversed(bands)]
    x = Axis.fit("Predicted value", [band.predicted for band in bands])
    by_prediction = Chart(
        "Residuals by predicted value",
        x,
        Axis.fit("Actual less predicted", [0, *(value for _, value in outline + means)]),
        [
            Series("area", outline, "Middle 90% of cases"),
            Series("reference", [(x.low, 0), (x.high, 0)]),
            Series("dots", means, "Mean"),
        ],
        "The means should stay near 0. A widening area shows errors that grow with the value.",
    )
    bins = zip(edges, edges[1:], residuals.shares, strict=False)
    histogram = Chart(
        "Distribution of residuals",
        Axis.fit("Actual less predicted", edges),
        _fit_rate_axis("Share of cases", residuals.shares),
        [Series("bars", [((low + high) / 2, share) for low, high, share in bins], "Cases")],
        "It should be centred on 0. The outer bars include the most extreme 1%.",
    )
    return [by_prediction, histogram]


def build_trade_off_chart(curve: ApprovalCurve, expected: Rates | None) -> Chart:
    """`expected` has the rates of the version's policy."""
    counts = curve.cumulative_counts
    approved = counts.sum(axis=0)
    with np.errstate(invalid="ignore"):
        points = _list_points(approved / approved[-1], counts[1] / approved)
    points = [point for point in points if point[0] >= 0.1]  # a few cases give an erratic rate
    series = [Series("line", points, "Any threshold")]
    if expected and expected.approval_rate and expected.bad_rate is not None:
        series.append(Series("dots", [(expected.approval_rate, expected.bad_rate)], "Policy", 1))
    return Chart(
        "Approval rate against bad rate",
        _fit_rate_axis("Cases approved", [1]),
        _fit_rate_axis("Bad rate of approved cases", [y for s in series for _, y in s.points]),
        series,
        "A higher threshold approves more cases, and more of them go bad.",
    )


def select_thresholds(thresholds: list[Threshold]) -> list[Threshold]:
    """Return a short table: the thresholds that add at least 3% of the cases to the approvals."""
    selected, previous_rate = [], 0.0
    for each in thresholds:
        if (rate := each.approval_rate or 0) >= previous_rate + 0.03:
            selected.append(each)
            previous_rate = rate
    return selected[:: 1 if len(selected) <= 10 else 2]
