"""The cache, on two tiny kernels in a copy of the package, in new processes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from neurode import kernels
from tests.permissions import ENFORCE_FILE_MODES, make_read_only

CALLEE = """
from neurode.kernels.compile import kernel
from neurode.kernels.constants import FACTOR

@kernel
def scale(x):
    return FACTOR * x
"""
CALLER = """
from neurode.kernels import callee
from neurode.kernels.compile import kernel

@kernel
def scale_and_increment(x):
    return callee.scale(x) + 1
"""
SCRIPT = """
from neurode.kernels.caller import scale_and_increment as kernel
print(kernel(10), "cached" if kernel.stats.cache_hits else "compiled")
"""


def run_kernel(root):
    """Returns standard output and standard error."""
    environment = os.environ | {"PYTHONPATH": str(root), "NEURODE_CACHE_DIR": str(root / "cache")}
    command = [*ENFORCE_FILE_MODES, sys.executable, "-B", "-c", SCRIPT]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout.strip(), process.stderr


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    root = tmp_path_factory.mktemp("kernels")
    package = root / "neurode" / "kernels"
    package.mkdir(parents=True)
    (package.parent / "__init__.py").touch()
    for module in ("compile.py", "cache.py"):
        shutil.copy(Path(kernels.__file__).with_name(module), package)
    (package / "constants.py").write_text("FACTOR = 2")
    (package / "callee.py").write_text(CALLEE)
    (package / "caller.py").write_text(CALLER)
    assert run_kernel(root) == ("21 compiled", "")
    return root


@pytest.fixture
def root(template, tmp_path):
    """Holds the package and a populated cache."""
    return shutil.copytree(template, tmp_path / "root")


@pytest.mark.parametrize(
    ("module", "source"),
    [("callee", CALLEE.replace("FACTOR * x", "3 * x")), ("constants", "FACTOR = 3")],
    ids=["direct", "transitive"],
)
def test_a_change_to_an_imported_module_recompiles_the_caller(root, module, source):
    (root / f"neurode/kernels/{module}.py").write_text(source)
    assert run_kernel(root) == ("31 compiled", "")


def test_a_read_only_cache_is_read(root):
    make_read_only(root)
    assert run_kernel(root) == ("21 cached", "")


def test_a_cache_that_cannot_be_created_gives_one_warning_with_the_cause(root):
    shutil.rmtree(root / "cache")
    make_read_only(root)
    output, log = run_kernel(root)
    assert output == "21 compiled"
    assert log.count(f"{root}/cache/kernels: Permission denied") == 1


def overwrite_machine_code(content):
    """The file is still a valid pickle."""
    start = content.index(b"\x7fELF") + 64
    return content[:start] + b"\xff" * 256 + content[start + 256 :]


@pytest.mark.parametrize(
    ("pattern", "corrupt"),
    [
        ("*.nbi", lambda content: content[: len(content) // 2]),
        ("*.nb?", lambda content: b"garbage"),
        ("*.nbc", overwrite_machine_code),
    ],
    ids=["truncated index", "garbage", "machine code"],
)
def test_a_corrupt_cache_is_rebuilt(root, pattern, corrupt):
    for file in root.rglob(pattern):
        file.write_bytes(corrupt(file.read_bytes()))
    output, log = run_kernel(root)
    assert output == "21 compiled"
    assert "Cannot read the kernel cache" in log
    assert run_kernel(root) == ("21 cached", "")
