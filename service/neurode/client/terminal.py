"""Terminal output: escaping and progress bars."""

import sys
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from neurode.client.responses import Job

_BIDI_CONTROLS = {*range(0x202A, 0x202F), *range(0x2066, 0x206A)}


def escape_control_characters(text: object) -> str:
    """Escape newlines and every other character that a terminal would interpret."""
    return "".join(
        ascii(char)[1:-1]
        if unicodedata.category(char) in ("Cc", "Cs") or ord(char) in _BIDI_CONTROLS
        else char
        for char in str(text)
    )


def describe_progress(job: Job) -> str:
    """Describe the progress of an unfinished job."""
    if job["status"] == "queued":
        return f"waiting for a training process, position {job['queue_position']:,} in the queue"
    progress = job["progress"]
    parts = [progress["phase"], progress["epoch"] and f"epoch {progress['epoch']:,}"]
    if progress["eta_seconds"] is not None:
        parts.append(f"up to {timedelta(seconds=round(progress['eta_seconds']))} left")
    return ", ".join(filter(None, parts)) or "starting"


@contextmanager
def open_progress_bar(enabled: bool) -> Iterator[Callable[[Job], None] | None]:
    """Yield a callback that displays a job's progress, or None if stderr is not a terminal."""
    if not (enabled and sys.stderr.isatty()):
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(30),
        TaskProgressColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("", total=1, status="")

        def update_progress(job: Job) -> None:
            title = escape_control_characters(f"{job['kind']} {job['model']}")
            status = escape_control_characters(describe_progress(job))
            fraction = job["progress"]["fraction"]
            bar.update(task, description=title, completed=fraction, status=status)

        yield update_progress
