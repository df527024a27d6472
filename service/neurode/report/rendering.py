"""Rendering the report's templates. They escape all text, and the page can run no script."""

import base64
import hashlib
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic import ValidationError

from neurode import __version__
from neurode.analysis.rounding import format_value
from neurode.errors import InvalidInput
from neurode.registry.model_format import LoadedVersion
from neurode.report import formatting, performance_charts
from neurode.report.effect_charts import build_effect_panels
from neurode.report.findings import MIN_APPROVAL_RATIO, list_findings
from neurode.report.history import History
from neurode.report.stored_metrics import Rates, StoredMetrics
from neurode.store.tables import get_utc_now
from neurode.training.spec import TrainSpec

_ENVIRONMENT = Environment(
    loader=PackageLoader("neurode.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters |= {
    "percent": formatting.format_percent,
    "fixed": formatting.format_fixed,
    "whole": formatting.format_count,
    "number": formatting.format_number,
    "time": formatting.format_time,
}
_ENVIRONMENT.globals |= {
    "charts": performance_charts,
    "format_value": format_value,
    "MISSING": formatting.MISSING,
    "MIN_APPROVAL_RATIO": MIN_APPROVAL_RATIO,
    "RELEASE": __version__,
}


class Report(NamedTuple):
    html: str
    content_security_policy: str
    """The page also holds it, so that it applies to a saved copy."""


def render_report(version: LoadedVersion, history: History) -> Report:
    record, summary = version.record, version.summary
    metrics, spec = _parse_metrics(record.metrics), TrainSpec.model_validate(record.spec)
    stylesheet = _ENVIRONMENT.get_template("report.css").render(version=record)
    digest = base64.b64encode(hashlib.sha256(stylesheet.encode()).digest()).decode()
    security_policy = (
        f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    )
    # A frozen online model keeps its parent's curve, which does not describe its own weights.
    curve = summary.approvals if record.metrics else None
    expected = record.policy.build_report(summary)["expected"] if record.policy and curve else None
    context: dict[str, Any] = {
        "version": record,
        "schema": record.input_schema,
        "policy": record.policy,
        "spec": spec,
        "metrics": metrics,
        "history": history,
        "curve": curve,
        "expected": expected and Rates.model_validate(expected),
        "findings": list_findings(record, metrics),
        "effect_panels": build_effect_panels(version, _parse_metrics(summary.metrics).importance),
        "generated_at": get_utc_now(),
        "stylesheet": stylesheet,
        "security_policy": security_policy,
    }
    return Report(_ENVIRONMENT.get_template("report.html").render(context), security_policy)


def _parse_metrics(metrics: dict[str, Any] | None) -> StoredMetrics:
    try:
        return StoredMetrics.model_validate(metrics or {})
    except ValidationError as error:
        location = ".".join(map(str, error.errors()[0]["loc"]))
        detail = f"The version has no report, as its imported 'metrics.{location}' is invalid."
        raise InvalidInput("report_unavailable", detail) from None
