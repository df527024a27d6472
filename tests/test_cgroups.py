import os

import psutil
import pytest

from neurode.parallel import count_allowed_cores
from neurode.system_memory import get_available_bytes


def describe_v2(directory, limit):
    return {
        f"{directory}/memory.max": limit,
        f"{directory}/memory.current": 700,
        f"{directory}/memory.stat": "anon 400\nactive_file 100\ninactive_file 200",
    }


def describe_v1(directory, limit):
    return {
        f"{directory}/memory.limit_in_bytes": limit,
        f"{directory}/memory.usage_in_bytes": 700,
        f"{directory}/memory.stat": "active_file 1\ntotal_active_file 100\ntotal_inactive_file 200",
    }


def write_files(root, membership, cgroup_files):
    files = {f"sys/fs/cgroup/{path}": value for path, value in cgroup_files.items()}
    for path, value in (files | {"proc/self/cgroup": membership}).items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(f"{value}\n")


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", describe_v2(".", 1000)),
        ("0::/pod/app", describe_v2("pod", 1000) | describe_v2("pod/app", "max")),
        ("4:memory:/app\n1:cpu:/\n0::/", describe_v1("memory/app", 1000)),
        ("4:memory:/docker/abc", describe_v1("memory", 1000)),
    ],
    ids=["v2 container", "v2 parent", "v1 host", "v1 container"],
)
def test_a_cgroup_leaves_its_limit_minus_unreclaimable_usage(tmp_path, membership, files):
    write_files(tmp_path, membership, files)
    assert get_available_bytes(tmp_path) == 600


def test_an_unlimited_cgroup_leaves_the_machines_memory(tmp_path):
    write_files(tmp_path, "4:memory:/", describe_v1("memory", 2**63 - 4096))
    assert 10**6 < get_available_bytes(tmp_path) < psutil.virtual_memory().total


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/app", {"cpu.max": "150000 100000", "cpu.stat": "usage_usec 5"}, 1),
        ("1:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": 500, "cpu/cpu.cfs_period_us": 1000}, 1),
        ("0::/", {"cpu.max": "max 100000"}, os.process_cpu_count()),
    ],
    ids=["v2", "v1", "unlimited"],
)
def test_a_cpu_quota_limits_the_cores(tmp_path, membership, files, expected):
    write_files(tmp_path, membership, files)
    assert count_allowed_cores(tmp_path) == expected
