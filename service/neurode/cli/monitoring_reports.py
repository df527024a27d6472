"""Formats the results of `neurode monitor` and `neurode compare`."""

from collections.abc import Iterator
from typing import Any

from neurode.cli.session import format_table

Json = dict[str, Any]

_MONTH_KEYS = (
    "month",
    "rows",
    "unlabelled",
    "predicted_bad_rate",
    "bad_rate",
    "auc",
    "accuracy",
    "rmse",
)
_ACRONYMS = ("auc", "rmse")
_GROUP_KEYS = ("value", "rows", "approval_rate", "approval_ratio")


def format_monitor_report(report: Json) -> Iterator[str]:
    traffic, drift = report["traffic"], report["drift"]
    yield f"Version {report['version']} of '{report['model']}' predicted {traffic['rows']:,} rows."
    drifted = [name for name, entry in drift["score"].items() if entry["status"] == "drifted"]
    names = ", ".join(drift["drifted"] + drifted)
    yield f"Drift: {names or drift['status'].replace('_', ' ')}."
    if shadow := report["shadow"]:
        counts = "{scored:,} scored, {failed:,} failed, {pending:,} pending".format(**shadow)
        yield f"Shadow version {shadow['version']}: {counts}."
    if months := report["outcomes_by_month"]:
        yield from _format_records("Outcomes by month of prediction", months, _MONTH_KEYS)
    for column, groups in (report["groups"] or {}).items():
        yield from _format_records(f"Approvals by {column}", groups, _GROUP_KEYS)


def format_comparison(comparison: Json) -> Iterator[str]:
    reference, *others = comparison["versions"]
    source = "the prediction log" if comparison["dataset"] is None else "the dataset"
    yield f"Compared with version {reference['version']} on {source}."
    if weight := (reference["metrics"] or {}).get("weight"):
        yield f"The rows are weighted by '{weight}'. If they are not a sample, add --weight ''."
    for each in comparison["versions"]:
        if each["decisions"] and each["decisions"]["approvals_by"] == "label":
            yield f"Version {each['version']} has no policy, so its predicted label decides."
    pairs = {pair["version"]: pair for pair in comparison["comparisons"]}
    for other in others:
        if (pair := pairs.get(other["version"])) is None:
            yield f"Version {other['version']} cannot be paired by row; --json gives its metrics."
            continue
        yield ""
        yield f"{pair['rows']:,} rows, of which {pair['labelled']:,} have an outcome."
        titles = [f"Version {each['version']}" for each in (reference, other)]
        rows = _list_differences(pair["differences"], *map(_merge_figures, (reference, other)))
        yield from format_table(["", *titles, "Difference", "95% interval"], rows)
        if swap_sets := pair["swap_sets"]:
            records = [{"set": name} | figures for name, figures in swap_sets.items()]
            yield from _format_records("Swap sets", records, tuple(records[0]))
    if comparison["failed"]:
        yield f"The shadow version failed on {comparison['failed']:,} other rows."


def _merge_figures(scored: Json) -> Json:
    return (scored["metrics"] or {}) | (scored["decisions"] or {})


def _list_differences(differences: Json, old: Json, new: Json) -> Iterator[list[object]]:
    """Metrics that too few rows leave undefined are omitted."""
    if "targets" in differences:
        for target, errors in differences["targets"].items():
            figures = (each.get("targets", {}).get(target, {}) for each in (old, new))
            for name, *cells in _list_differences(errors, *figures):
                yield [f"{target} {name}", *cells]
        return
    for name, entry in differences.items():
        if entry is not None:
            interval = "{:+.4g} to {:+.4g}".format(*entry["interval"])
            values = [_format_cell(each[name]) for each in (old, new)]
            yield [name, *values, f"{entry['difference']:+.4g}", interval]


def _format_records(title: str, records: list[Json], keys: tuple[str, ...]) -> list[str]:
    present = [key for key in keys if any(key in record for record in records)]
    header = [k.upper() if k in _ACRONYMS else k.replace("_", " ").capitalize() for k in present]
    rows = [[_format_cell(record.get(key)) for key in present] for record in records]
    return ["", f"{title}:", *(format_table(header, rows) if records else ["None."])]


def _format_cell(value: object) -> object:
    return f"{value:.4g}" if isinstance(value, float) else value
