"""Temporary directories that are locked while in use, so that orphaned ones can be deleted.

The kernel releases a killed process's locks, so an unlocked directory has no owner.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, get_args

from filelock import FileLock

Purpose = Literal["upload", "metrics"]


@contextmanager
def create_locked_path(purpose: Purpose) -> Iterator[Path]:
    """Yield an unused path in a private directory, and delete the directory on exit."""
    prefix = f"neurode-{purpose}-"
    with (
        tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True) as directory,
        FileLock(Path(directory, "lock")),
    ):
        yield Path(directory, purpose)


def delete_orphaned_directories() -> None:
    for purpose in get_args(Purpose):
        # Matching the inner path skips a new directory whose owner has not taken the lock yet.
        for path in Path(tempfile.gettempdir()).glob(f"neurode-{purpose}-*/{purpose}"):
            # A lock that is held raises TimeoutError, which is an OSError.
            with suppress(OSError), FileLock(path.with_name("lock"), blocking=False):
                shutil.rmtree(path.parent)
