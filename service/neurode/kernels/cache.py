"""The disk cache of compiled kernels. A cache that cannot be read or written costs only time."""

import hashlib
import logging
import os
import pickle
import re
import zlib
from functools import cache
from pathlib import Path
from typing import Any, Self

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache, InTreeCacheLocator
from numba.core.serialize import dumps
from platformdirs import user_cache_dir

log = logging.getLogger(__name__)

_KERNEL_IMPORT = re.compile(r"^from neurode\.kernels([\w.]*) import (.*)", re.MULTILINE)


def get_cache_directory() -> Path:
    return Path(os.environ.get("NEURODE_CACHE_DIR") or user_cache_dir("neurode"), "kernels")


@cache
def _compute_digest(source_file: Path) -> str:
    """Hash a module and, transitively, the kernel modules that it imports."""
    source, imported_files = source_file.read_text(encoding="utf-8"), []
    for module, names in _KERNEL_IMPORT.findall(source):
        path = Path(__file__).parent.joinpath(*module.split("."))
        modules = [path / name for name in names.split(", ")] if path.is_dir() else [path]
        imported_files += [module_path.with_suffix(".py") for module_path in modules]
    content = "".join([source, *map(_compute_digest, imported_files)])
    return hashlib.sha256(content.encode()).hexdigest()[:16]


class SourceDigestLocator(InTreeCacheLocator):  # type: ignore[misc]
    """Numba's own cache misses a change to a kernel that is called from another file."""

    def __init__(self, py_func: object, py_file: str) -> None:
        super().__init__(py_func, py_file)
        self._source_file = Path(py_file)

    @classmethod
    def from_function(cls, py_func: object, py_file: str) -> Self:
        """Unlike the base class, this accepts a read-only directory."""
        return cls(py_func, py_file)

    def get_cache_path(self) -> str:
        directory_name = f"{self._source_file.stem}-{_compute_digest(self._source_file)}"
        return str(get_cache_directory() / directory_name)


class _ChecksumSerializer(CompileResultCacheImpl):  # type: ignore[misc]
    """Corrupt machine code can unpickle without an error, and then crash the process."""

    def reduce(self, result: object) -> tuple[int, bytes]:
        payload = dumps(super().reduce(result))
        return zlib.crc32(payload), payload

    def rebuild(self, target_context: object, entry: tuple[int, bytes]) -> Any:
        checksum, payload = entry
        if zlib.crc32(payload) != checksum:
            raise ValueError("checksum mismatch")
        return super().rebuild(target_context, pickle.loads(payload))


class KernelCache(FunctionCache):  # type: ignore[misc]
    """Numba's class raises read and write errors to the kernel's caller."""

    _impl_class = _ChecksumSerializer  # the hook that Numba documents for subclasses

    def load_overload(self, signature: object, target_context: object) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception as error:  # unpickling corrupt data can raise any type
            _warn_once(
                f"Cannot read the kernel cache in {get_cache_directory()} "
                f"({type(error).__name__}). The affected kernels are compiled again."
            )
            return None

    def save_overload(self, signature: object, result: object) -> None:
        try:
            try:
                super().save_overload(signature, result)
            except Exception:
                Path(self.cache_path).mkdir(parents=True, exist_ok=True)
                self.flush()  # replaces an index file that cannot be read
                super().save_overload(signature, result)
        except OSError as error:
            _warn_once(
                f"Cannot write the kernel cache in {get_cache_directory()}: {error.strerror}. "
                "Each process compiles the kernels that the cache lacks. "
                "Set NEURODE_CACHE_DIR to a writable directory."
            )


@cache
def _warn_once(message: str) -> None:
    log.warning(message)


numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.SourceDigestLocator"
