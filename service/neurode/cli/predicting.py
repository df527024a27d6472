"""`neurode predict` and `neurode learn`. The server stores no dataset for them."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Annotated, Any

import typer

from neurode.cli.options import (
    AsJson,
    ModelName,
    OutputFile,
    ReadOverrides,
    TableFile,
    Url,
    VersionOption,
    check_output_file,
    parse_assignments,
)
from neurode.cli.session import format_table, open_session, print_data
from neurode.errors import TooLarge

commands = typer.Typer()

_MAX_EXPLAINED_ROWS = 200
_MAX_SHOWN_CONTRIBUTIONS = 5


@commands.command()
def predict(
    model: ModelName,
    file: TableFile,
    out: OutputFile = None,
    version: VersionOption = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(help="A column to copy to the output. Repeatable. By default, all."),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help=f"Explain up to {_MAX_EXPLAINED_ROWS} rows.")
    ] = False,
    interval: Annotated[
        float | None, typer.Option(help="Add prediction intervals with this coverage, such as 0.9.")
    ] = None,
    read: ReadOverrides = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Predict every row of a file. Without --out, the predictions are printed as CSV."""
    check_output_file(out, file)
    with open_session(url, as_json) as context:
        import polars as pl

        from neurode.cli.files import read_rows, write_rows
        from neurode.client.connection import replace_atomically
        from neurode.data.csv_output import encode_csv

        rows = read_rows(context, file, parse_assignments(read), model, version)
        if explain and rows.height > _MAX_EXPLAINED_ROWS:
            detail = f"--explain takes at most {_MAX_EXPLAINED_ROWS} rows, got {rows.height:,}."
            raise TooLarge("limit_exceeded", f"{detail} Use a smaller file.")
        options: dict[str, Any] = {"version": version, "explain": explain, "interval": interval}
        if explain and not (out or as_json):
            records = rows.to_dicts()
            explained = context.client.predict(model, records, **options)
            context.print_result(explained, _format_explanations(records, explained, keep or []))
            return
        kept_columns = keep or [series.name for series in rows if series.dtype != pl.Binary]
        with replace_atomically(out) if out else nullcontext() as temporary_file:
            predictions = context.client.predict(model, rows, keep=kept_columns, **options)
            if out and temporary_file:
                write_rows(predictions, temporary_file, out.suffix.lower())
        if out:
            message = f"Wrote {predictions.height:,} predictions to {out}."
            context.print_result({"rows": predictions.height, "file": str(out)}, [message])
        elif as_json:
            context.print_result(predictions.to_dicts(), [])
        else:
            print_data(encode_csv(predictions, header=True))
        if warning_count := predictions[:, -1].count():
            context.print_notes(f"{warning_count:,} predictions have warnings, in the last column.")


@commands.command()
def learn(
    model: ModelName,
    file: TableFile,
    read: ReadOverrides = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Update a model online with the rows of a file, which must include the targets."""
    with open_session(url, as_json) as context:
        from neurode.cli.files import read_rows

        rows = read_rows(context, file, parse_assignments(read), model, "latest")
        learned = context.client.learn(model, rows)
        lines = [
            f"'{model}' learned {learned.rows:,} rows, for a total of {learned.revision:,} "
            f"on top of version {learned.version}.",
            "Predictions use them from now on."
            if learned.served
            else f"Production is unchanged. To serve them: neurode promote {model} latest",
        ]
        if learned.guard["held_rows"]:
            lines = [f"'{model}' received {learned.rows:,} rows.", learned.guard["detail"]]
        summary = {name: value for name, value in vars(learned).items() if name != "predictions"}
        context.print_result(summary, lines)


def _format_explanations(
    rows: list[dict[str, Any]], predictions: list[dict[str, Any]], keep: list[str]
) -> Iterator[str]:
    for index, prediction in enumerate(predictions):
        row = rows[index := prediction.get("row", index)]
        title = ", ".join([f"Row {index}", *(f"{name} {row.get(name)}" for name in keep)])
        baseline, contributions = prediction["baseline"], prediction["contributions"]
        if "label" in prediction:
            probabilities = prediction["probabilities"]
            total = baseline + sum(contributions.values())
            explained = min(probabilities, key=lambda label: abs(probabilities[label] - total))
            decision = f" ({prediction['decision']})" if "decision" in prediction else ""
            yield f"{title}: '{prediction['label']}'{decision}."
            yield f"The probability of '{explained}' is {total:.1%} (baseline {baseline:.1%})."
            yield from _format_contributions(row, contributions, "+.1%")
            for reason in prediction["reasons"]:
                yield f"Towards '{explained}': {reason['message']}"
        else:
            for name, value in prediction["values"].items():
                by_target = isinstance(baseline, dict)
                mean = baseline[name] if by_target else baseline
                yield f"{title}: {name} is {value:.6g} (baseline {mean:.6g})."
                effects = contributions[name] if by_target else contributions
                yield from _format_contributions(row, effects, "+.4g")
        for warning in prediction.get("warnings", []):
            yield f"Warning: {warning['column'] or 'this row'}: {warning['message']}"
        yield ""


def _format_contributions(
    row: dict[str, Any], contributions: dict[str, float], format_spec: str
) -> list[str]:
    names = sorted(contributions, key=lambda name: -abs(contributions[name]))
    del names[_MAX_SHOWN_CONTRIBUTIONS:]
    cells = [(name, row.get(name), format(contributions[name], format_spec)) for name in names]
    return [f"  {line}" for line in format_table(["Column", "Value", "Effect"], cells)]
