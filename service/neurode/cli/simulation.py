"""`neurode simulate`."""

from collections.abc import Iterator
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
from neurode.cli.session import open_session, print_data

commands = typer.Typer()


@commands.command("simulate")
def simulate_file(
    model: ModelName,
    file: TableFile,
    out: OutputFile = None,
    version: VersionOption = None,
    group: Annotated[str | None, typer.Option(help="The column that tells traces apart.")] = None,
    read: ReadOverrides = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Run a window model on its own outputs over a log. Without --out, it prints CSV."""
    check_output_file(out, file)
    with open_session(url, as_json) as session:
        from neurode.cli.files import read_rows, write_rows
        from neurode.client.connection import replace_atomically
        from neurode.data.csv_output import encode_csv

        rows = read_rows(session, file, parse_assignments(read), model, version)
        options: dict[str, Any] = {"version": version, "group": group, "keep": rows.columns}
        result = dict(session.client.simulate(model, rows, **options))
        predictions: Any = result.pop("predictions")
        if out:
            with replace_atomically(out) as temporary_file:
                write_rows(predictions, temporary_file, out.suffix.lower())
            session.print_result(result, [f"Wrote {predictions.height:,} rows to {out}."])
        elif as_json:
            session.print_result(result | {"predictions": predictions.to_dicts()}, [])
        else:
            print_data(encode_csv(predictions, header=True))
        session.print_notes(*_format_summary(result))


def _format_summary(result: dict[str, Any]) -> Iterator[str]:
    yield from result["notes"]
    metrics = result["metrics"] or {}
    if "accuracy" in metrics:
        yield f"Accuracy on {metrics['rows']:,} measured rows: {metrics['accuracy']:.1%}."
    for name, errors in metrics.get("targets", {}).items():
        if errors["rmse"] is not None:
            yield f"RMSE against the measured '{name}': {errors['rmse']:.4g}."
