"""Arguments and options shared by several commands."""

from pathlib import Path
from typing import Annotated

import typer

Url = Annotated[
    str | None,
    typer.Option(help="The server. By default NEURODE_URL, else http://127.0.0.1:8000."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
ModelName = Annotated[str, typer.Argument(help="The model's name.")]
VersionOption = Annotated[
    str | None,
    typer.Option(help="A number, an alias or latest. By default production if set, else latest."),
]
FILE_FORMATS = "CSV, a workbook, Parquet, JSON, MDF, or a ZIP of images."
TableFile = Annotated[Path, typer.Argument(exists=True, dir_okay=False, help=FILE_FORMATS)]
ReadOverrides = Annotated[
    list[str] | None,
    typer.Option(
        "--read",
        metavar="NAME=VALUE",
        help="Override format detection, as in date_order=dmy. The names are header, skip_rows, "
        "sheet, date_order, first_year, decimal, delimiter, encoding and types.",
    ),
]
OutputFile = Annotated[
    Path | None,
    typer.Option("--out", "-o", dir_okay=False, help="A .csv, .parquet or .json file to write."),
]


def check_output_file(out: Path | None, file: Path) -> None:
    if out and out.suffix.lower() not in (".csv", ".parquet", ".json"):
        raise typer.BadParameter(f"Expected .csv, .parquet or .json: {out}", param_hint="--out")
    if out and out.exists() and out.samefile(file):
        raise typer.BadParameter("It must differ from the input file.", param_hint="--out")


def parse_assignments(arguments: list[str] | None) -> dict[str, str]:
    for pair in arguments or []:
        if "=" not in pair:
            raise typer.BadParameter(f"Expected NAME=VALUE, got {pair!r}.")
    return dict(pair.split("=", 1) for pair in arguments or [])
