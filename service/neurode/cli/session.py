"""A command's client, output and exit code.

Names and values come from users' files, so control characters are escaped in all text output.
"""

import inspect
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from neurode.cli.options import AsJson, Url
from neurode.errors import Forbidden, NeurodeError, Unauthorized

if TYPE_CHECKING:
    from neurode.client import Client

EXIT_ERROR, EXIT_UNREACHABLE, EXIT_ACCESS_DENIED, EXIT_TIMEOUT, EXIT_INTERRUPTED = 1, 3, 4, 5, 130

Columns = dict[str, str | Callable[[Any], object]]
"""Maps each column's title to a record's key, or to a function of the record."""
CREATED_COLUMN: Columns = {
    "Created (UTC)": lambda record: record["created_at"][:16].replace("T", " ")
}


@dataclass(frozen=True)
class Session:
    client: Client
    as_json: bool

    def print_result(self, result: object, lines: Iterable[str]) -> None:
        """Print `lines`, or `result` as JSON with --json."""
        if self.as_json:
            _print_json(result)
        else:
            _print_lines(lines)

    def print_table(self, records: Sequence[Any], columns: Columns) -> None:
        rows = [[key(r) if callable(key) else r[key] for key in columns.values()] for r in records]
        self.print_result(records, format_table(list(columns), rows))

    def print_notes(self, *lines: str) -> None:
        """Print `lines` to stderr, so that they stay out of a pipe."""
        if not self.as_json:
            _print_lines(lines, err=True)


def pass_session(command: Callable[..., None]) -> Callable[..., None]:
    """Add the --url and --json options to `command`, and pass a `Session` as its first argument."""

    def run_command(*, url: Url = None, as_json: AsJson = False, **arguments: Any) -> None:
        with open_session(url, as_json) as session:
            command(session, **arguments)

    _, *parameters = inspect.signature(command).parameters.values()
    *shared_options, _ = inspect.signature(run_command).parameters.values()
    run_command.__dict__["__signature__"] = inspect.Signature(parameters + shared_options)
    return wraps(command)(run_command)


@contextmanager
def open_session(url: str | None, as_json: bool) -> Iterator[Session]:
    from neurode.client import Client, PartlyLearned, Unreachable

    def abort(exit_code: int, error: NeurodeError, **extra: object) -> NoReturn:
        if as_json:
            cells = [vars(cell) for cell in error.cells]
            _print_json({"code": error.code, "detail": error.detail, "errors": cells, **extra})
        else:
            cell_lines = [f"  Row {c.row}, '{c.column}': {c.message}" for c in error.cells]
            heading = ["Counting from 0 at the first row of data:"] if error.cells else []
            _print_lines([error.detail, *heading, *cell_lines], err=True)
        raise typer.Exit(exit_code)

    try:
        with Client(url, progress=not as_json) as client:
            yield Session(client, as_json)
    except Unreachable as error:
        abort(EXIT_UNREACHABLE, error)
    except (Unauthorized, Forbidden) as error:
        abort(EXIT_ACCESS_DENIED, error)
    except PartlyLearned as error:
        abort(EXIT_ERROR, error, learned=error.learned)
    except NeurodeError as error:
        abort(EXIT_ERROR, error)
    except TimeoutError as error:
        detail = " ".join([str(error), *getattr(error, "__notes__", [])])
        abort(EXIT_TIMEOUT, NeurodeError("timed_out", detail))
    except KeyboardInterrupt as error:
        detail = " ".join(["Interrupted.", *getattr(error, "__notes__", [])])
        abort(EXIT_INTERRUPTED, NeurodeError("interrupted", detail))
    except BrokenPipeError:
        raise  # Typer exits silently when the reader closes the pipe
    except OSError as error:
        abort(EXIT_ERROR, NeurodeError("file_error", f"A file cannot be read or written: {error}"))


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    from rich.cells import cell_len

    from neurode.client.terminal import escape_control_characters

    cells = [
        ["-" if cell is None else escape_control_characters(cell) for cell in row]
        for row in [header, *rows]
    ]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    padded = [
        [cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        for row in cells
    ]
    return ["  ".join(row).rstrip() for row in padded]


def print_data(data: bytes) -> None:
    """Write `data` unchanged to a file or pipe, and with escapes to a terminal."""
    if sys.stdout.isatty():
        _print_lines(data.decode().replace("\r\n", "\n").removesuffix("\n").split("\n"))
    else:
        typer.echo(data, nl=False)


def _print_lines(lines: Iterable[str], *, err: bool = False) -> None:
    from neurode.client.terminal import escape_control_characters

    for line in lines:
        typer.echo(escape_control_characters(line), err=err)


def _print_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2, default=str))
