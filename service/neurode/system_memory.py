"""How much more memory this process can allocate before the kernel kills it."""

from collections.abc import Iterator
from pathlib import Path

import psutil

from neurode.cgroups import iter_cgroup_directories

# For each cgroup version: its limit file, usage file, and prefix in `memory.stat`.
_V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
_V2 = ("memory.max", "memory.current", "")


def get_available_bytes(root: Path = Path("/")) -> int:
    """The minimum over the machine and each enclosing cgroup. `root` holds `proc` and `sys`."""
    return max(min([psutil.virtual_memory().available, *_read_cgroup_headroom(root)]), 0)


def _read_cgroup_headroom(root: Path) -> Iterator[int]:
    for directory, is_v1 in iter_cgroup_directories("memory", root):
        limit_name, usage_name, prefix = _V1 if is_v1 else _V2
        limit_file = directory / limit_name
        if limit_file.exists() and (limit := limit_file.read_text().strip()) != "max":
            usage = int((directory / usage_name).read_text())
            yield int(limit) - usage + _read_page_cache_bytes(directory, prefix)


def _read_page_cache_bytes(directory: Path, prefix: str) -> int:
    """The kernel drops the page cache before it kills a process."""
    counters = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
    return sum(int(counters.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))
