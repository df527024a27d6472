"""Running independent tasks on the cores that other work leaves idle."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

from neurode.cgroups import iter_cgroup_directories

_SAMPLE_INTERVAL = 0.25
_IDLE_LOAD = 0.3
"""A core counts as idle while other processes use less than this fraction of it."""


class _Budget(NamedTuple):
    cores: float
    used_seconds: float
    """The CPU time that all processes have taken from it."""


def count_allowed_cores(root: Path = Path("/")) -> int:
    """The minimum over the affinity mask and each enclosing cgroup's quota."""
    return max(int(min(budget.cores for budget in _read_budgets(root))), 1)


def _read_budgets(root: Path = Path("/")) -> Iterator[_Budget]:
    by_core = dict(enumerate(psutil.cpu_times(percpu=True)))
    cores = os.sched_getaffinity(0) if psutil.LINUX else by_core.keys()
    times = (by_core[core] for core in by_core if core in cores)
    yield _Budget(len(cores), sum(each.user + each.nice + each.system for each in times))
    for directory, is_v1 in iter_cgroup_directories("cpu", root):
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if is_v1 else ["cpu.max"]
        if (directory / names[0]).exists():
            quota, period = " ".join((directory / name).read_text() for name in names).split()
            if quota not in ("max", "-1"):
                yield _Budget(int(quota) / int(period), _read_cgroup_seconds(directory, is_v1))


def _read_cgroup_seconds(directory: Path, is_v1: bool) -> float:
    if not is_v1:
        counters = dict(map(str.split, (directory / "cpu.stat").read_text().splitlines()))
        return int(counters["usage_usec"]) / 1e6
    usage_file = directory / "cpuacct.usage"  # absent if that controller is mounted apart
    return int(usage_file.read_text()) / 1e9 if usage_file.exists() else 0


class _HelperPool:
    """One thread for each idle core but the first, shared by all callers."""

    def __init__(self) -> None:
        self._max_count = self._idle_count = count_allowed_cores()
        self._executor = ThreadPoolExecutor(self._max_count, thread_name_prefix="helper")
        self._lock, self._helper_count = threading.Lock(), 0
        self._take_sample()

    def try_submit[Result](self, task: Callable[[], Result]) -> Future[Result] | None:
        """Start `task` if a core is idle beside the caller's."""
        with self._lock:
            self._update_idle_count()
            if self._helper_count + 1 >= self._idle_count:
                return None
            self._helper_count += 1

        def run_task() -> Result:
            try:
                return task()
            finally:
                with self._lock:
                    self._helper_count -= 1

        return self._executor.submit(run_task)

    def _update_idle_count(self) -> None:
        if (elapsed := time.monotonic() - self._sample_time) < _SAMPLE_INTERVAL:
            return
        own_seconds, previous = time.process_time() - self._own_seconds, self._budgets
        self._take_sample()
        idle_cores = (
            budget.cores - max(budget.used_seconds - last.used_seconds - own_seconds, 0) / elapsed
            for budget, last in zip(self._budgets, previous, strict=False)
        )
        self._idle_count = min(math.floor(min(idle_cores) + _IDLE_LOAD), self._max_count)

    def _take_sample(self) -> None:
        self._sample_time, self._own_seconds = time.monotonic(), time.process_time()
        self._budgets = list(_read_budgets())


_get_pool = cache(_HelperPool)


def start_task[Result](task: Callable[[], Result]) -> Callable[[], Result]:
    """Return a function that gives the result of `task`. With no idle core, that call runs it."""
    future = _get_pool().try_submit(task)
    return cache(task) if future is None else future.result


def run_in_parallel[Result](
    tasks: Sequence[Callable[[], Result]], *, is_worthwhile: bool = True
) -> list[Result]:
    """Return the tasks' results. They start in order, so the longest should come first. Only code
    that releases the GIL gains, and a task must not depend on which others have run."""
    results: dict[int, Result] = {}
    indices, futures = iter(range(len(tasks))), list[Future[None]]()

    def run_tasks() -> None:
        for index in indices:
            results[index] = tasks[index]()

    while is_worthwhile and len(futures) < len(tasks) - 1:
        if (future := _get_pool().try_submit(run_tasks)) is None:
            break
        futures.append(future)
    try:
        run_tasks()
    finally:
        wait(futures)
    for future in futures:
        future.result()
    return [results[index] for index in range(len(tasks))]
