"""The control groups that limit this process, on Linux."""

from collections.abc import Iterator
from pathlib import Path


def iter_cgroup_directories(controller: str, root: Path) -> Iterator[tuple[Path, bool]]:
    """Yield the directory of this process's cgroup and of each ancestor, and whether it is of
    version 1. `root` holds `proc` and `sys`."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, names, path = line.split(":", 2)
        if names and controller not in names.split(","):
            continue
        mount, group = root / "sys/fs/cgroup" / (names and controller), Path(path.lstrip("/"))
        # A container may see the host's path, with its own cgroup mounted as the root.
        for ancestor in [group, *group.parents]:
            yield mount / ancestor, bool(names)
