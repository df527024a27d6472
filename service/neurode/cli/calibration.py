"""The commands that optimise settings and suggest measurements."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from neurode.cli.options import ModelName, VersionOption, parse_assignments
from neurode.cli.session import Session, pass_session, print_data

commands = typer.Typer()

OutputFile = Annotated[
    Path | None, typer.Option("--out", "-o", dir_okay=False, help="A file to write.")
]


@commands.command("optimize")
@pass_session
def optimize_settings(
    session: Session,
    model: ModelName,
    request: Annotated[
        typer.FileBinaryRead,
        typer.Argument(help="A JSON file with the body of POST /optimize, or - for stdin."),
    ],
    format: Annotated[
        Literal["csv", "map", "dcm", "json"] | None,
        typer.Option(help="By default map with --setting or --output, else csv."),
    ] = None,
    setting: Annotated[str | None, typer.Option(help="The setting to map.")] = None,
    output: Annotated[str | None, typer.Option(help="The predicted output to map.")] = None,
    label: Annotated[str | None, typer.Option(help="For dcm: the map's name in the ECU.")] = None,
    version: VersionOption = None,
    out: OutputFile = None,
) -> None:
    """Find the best settings at each operating point, or map a predicted output."""
    try:
        fields = json.load(request)
    except ValueError as error:
        raise typer.BadParameter(f"It is not JSON: {error}", param_hint="REQUEST") from None
    options: dict[str, Any] = {"setting": setting, "output": output, "label": label}
    default_format = "map" if setting or output else "json" if session.as_json else "csv"
    options |= {"format": format or default_format, "version": version}
    if not isinstance(fields, dict) or fields.keys() & {"model", "self", *options}:
        message = "Expected a JSON object with only the fields of POST /optimize."
        raise typer.BadParameter(message, param_hint="REQUEST")
    result = session.client.optimize(model, **options, **fields)
    _write_result(session, result, out)
    if not session.as_json:
        # A file has no field for notes, and the same request gives the same solution.
        if isinstance(result, str):
            result = session.client.optimize(model, version=version, **fields)
        session.print_notes(*_describe_solution(result))


def _describe_solution(result: dict[str, Any]) -> Iterator[str]:
    points = result["points"]
    if codes := Counter(point["reason"]["code"] for point in points if point["reason"]):
        causes = ", ".join(f"{count:,} {code}" for code, count in codes.items())
        yield (
            f"{codes.total():,} of {len(points):,} points have no solution ({causes}). A map fills "
            "them, with no limit checked. --format json marks them."
        )
    yield from result["notes"]


@commands.command("suggest")
@pass_session
def suggest_points(
    session: Session,
    model: ModelName,
    count: Annotated[int, typer.Option(help="The number of points.")],
    bounds: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=LOW:HIGH", help="An input's range. Repeatable."),
    ] = None,
    fixed: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="An input's value. Repeatable.")
    ] = None,
    limit: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=MIN:MAX", help="An output's limits, as in NOx=:6. Repeatable."),
    ] = None,
    confidence: Annotated[
        float | None, typer.Option(help="How sure each limit must be. By default 0.95.")
    ] = None,
    version: VersionOption = None,
    out: OutputFile = None,
) -> None:
    """Print the points to measure next, as CSV."""
    limits = {name: {"min": low, "max": high} for name, (low, high) in _parse_ranges(limit).items()}
    fields: dict[str, Any] = {"bounds": _parse_ranges(bounds), "fixed": parse_assignments(fixed)}
    fields |= {"limits": limits, "version": version}
    if confidence is not None:
        fields["confidence"] = confidence
    result = session.client.suggest(model, count, **fields)
    if session.as_json:
        _write_result(session, result, out)
    else:
        _write_result(session, session.client.suggest(model, count, format="csv", **fields), out)
        session.print_notes(*result["notes"])


def _parse_ranges(arguments: list[str] | None) -> dict[str, tuple[float | None, float | None]]:
    ranges = {}
    for name, text in parse_assignments(arguments).items():
        try:
            low, high = (float(end) if end else None for end in text.split(":"))
        except ValueError:
            raise typer.BadParameter(f"Expected {name}=LOW:HIGH, got {name}={text}.") from None
        ranges[name] = low, high
    return ranges


def _write_result(session: Session, result: object, file: Path | None) -> None:
    """`result` is the text of a file, or a JSON value."""
    from neurode.client.connection import replace_atomically

    data = (result if isinstance(result, str) else json.dumps(result, indent=2) + "\n").encode()
    if file is not None:
        with replace_atomically(file) as temporary_file:
            temporary_file.write_bytes(data)
        session.print_result({"file": str(file)}, [f"Wrote {file}."])
    elif session.as_json:
        session.print_result(result, [])
    else:
        print_data(data)
