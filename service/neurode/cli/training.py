"""`neurode train`."""

import json
import re
import unicodedata
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from neurode.cli.options import FILE_FORMATS, ReadOverrides, parse_assignments
from neurode.cli.reports import format_job_report
from neurode.cli.session import Session, pass_session

commands = typer.Typer()


@commands.command()
@pass_session
def train(
    session: Session,
    files: Annotated[
        list[Path],
        typer.Argument(
            exists=True, dir_okay=False, help=f"{FILE_FORMATS} Several are separate logs."
        ),
    ],
    target: Annotated[
        list[str] | None, typer.Option(help="The column to predict. Repeat it for several numbers.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="By default, named after the file.")] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(help="A column to exclude from the features. Repeatable.")
    ] = None,
    weight: Annotated[
        str | None, typer.Option(help="A column of sample weights, if the file is a sample.")
    ] = None,
    algorithm: Annotated[
        str | None, typer.Option(help="By default the model's own, else mlp.")
    ] = None,
    test: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="A test set, used only for metrics."),
    ] = None,
    condition: Annotated[
        str | None,
        typer.Option("--filter", metavar="SQL", help='The rows to learn, as in "coolant > 80".'),
    ] = None,
    derive: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=SQL", help='A new column, as in "dti=debt / income". Repeatable.'
        ),
    ] = None,
    delay: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN=ROWS", help="A late sensor, as in afr=3. Repeatable."),
    ] = None,
    resample: Annotated[
        str | None,
        typer.Option(metavar="COLUMN=SECONDS", help="Average over time, as in time=0.5."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="NAME=VALUE",
            help="Any other field of a job, as in seed=1, params.hidden=[64,64] or kind=search.",
        ),
    ] = None,
    wait: Annotated[bool, typer.Option(help="Wait for the job to finish.")] = True,
    read: ReadOverrides = None,
) -> None:
    """Upload one or more files, train a model on them, and report its metrics."""
    targets = target[0] if target and len(target) == 1 else target
    named_options = {"target": targets, "ignore": ignore, "weight": weight, "algorithm": algorithm}
    fields: dict[str, Any] = {name: value for name, value in named_options.items() if value}
    fields |= _parse_job_fields(parse_assignments(settings))
    if steps := _build_prepare(condition, derive, delay, resample):
        fields["prepare"] = (fields.get("prepare") or {}) | steps
    kind = fields.pop("kind", "train")
    model = str(fields.pop("model", model) or _derive_model_name(files[0]))
    options = parse_assignments(read)
    with ExitStack() as rollback:

        def upload_file(path: Path) -> str:
            dataset = session.client.upload(path, **options)
            rollback.callback(session.client.discard, dataset)
            size = f"{dataset['rows']:,} rows and {len(dataset['columns']):,} columns"
            notes = (f"- {note}" for note in dataset["notes"])
            session.print_notes(f"Read {size} from {path.name}.", *notes)
            return dataset["id"]

        ids = list(map(upload_file, files))
        fields["dataset"] = ids if len(ids) > 1 else ids[0]
        if test is not None:
            fields["test_dataset"] = upload_file(test)
        job = session.client.submit(kind, model, **fields)
        rollback.pop_all()
    if not wait:
        session.print_result(job, [f"Queued. To follow it: neurode jobs wait {job['id']}"])
        return
    job = session.client.wait(job)
    session.print_result(job, format_job_report(job))
    if kind in ("train", "search") and not session.as_json:
        production_version = session.client.model(model)["aliases"].get("production")
        session.print_notes(
            "",
            f"To use it: neurode predict {model} FILE"
            if production_version is None
            else f"Version {production_version} is still the one in production. "
            f"To switch: neurode promote {model} {job['version']}",
        )


def _build_prepare(
    condition: str | None, derive: list[str] | None, delay: list[str] | None, resample: str | None
) -> dict[str, Any]:
    """Numbers stay text, for the server to validate."""
    steps: dict[str, Any] = {"filter": condition}
    for step, assignments in (("derive", derive), ("delay", delay)):
        steps[step] = {n.strip(): v.strip() for n, v in parse_assignments(assignments).items()}
    for column, seconds in parse_assignments([resample] if resample else None).items():
        steps["resample"] = {"column": column.strip(), "seconds": seconds.strip()}
    return {step: value for step, value in steps.items() if value}


def _derive_model_name(file: Path) -> str:
    stem = unicodedata.normalize("NFKD", Path(file.name.removesuffix(".gz")).stem)
    unaccented = "".join(char for char in stem if not unicodedata.combining(char))
    name = re.sub(r"[^\w.-]+", "-", unaccented).strip(".-")[:100]
    # Dropping non-ASCII letters would map different files to the same model.
    if not name or not name.isascii():
        raise typer.BadParameter(f"Cannot derive a model name from {file.name!r}. Set --model.")
    return name


def _parse_job_fields(settings: dict[str, str]) -> dict[str, Any]:
    """Parse a.b=1 as {"a": {"b": 1}}. A value that is not valid JSON is a string."""
    fields: dict[str, Any] = {}
    for name, text in settings.items():
        try:
            value = json.loads(text)
        except ValueError:
            value = text
        outer, dot, inner = name.partition(".")
        if dot and not isinstance(fields.setdefault(outer, {}), dict):
            raise typer.BadParameter(f"{outer!r} is set twice.")
        fields[outer] = fields[outer] | {inner: value} if dot else value
    return fields
