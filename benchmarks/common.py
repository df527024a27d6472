"""The command line, measurements and output shared by all benchmarks."""

import argparse
import re
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory


def create_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help="the directory that holds the public datasets")
    return parser


def run_sections(description: str | None, **sections: Callable[[Path], None]) -> None:
    """Call each section, or the one that --only selects, with a new temporary directory."""
    parser = create_parser(description)
    parser.add_argument("--only", choices=sections)
    selected = parser.parse_args().only
    for name in [selected] if selected else sections:
        with TemporaryDirectory() as directory:
            sections[name](Path(directory))


def measure_cpu_seconds(function: Callable[[], object], calls: int = 1, rounds: int = 1) -> float:
    """Return the CPU seconds per call in the fastest of `rounds` rounds."""
    times = []
    for _ in range(rounds):
        start = time.process_time()
        for _ in range(calls):
            function()
        times.append((time.process_time() - start) / calls)
    return min(times)


def read_memory(pid: int | str = "self", field: str = "VmRSS") -> int:
    """Return a Linux process's resident bytes, or 0 for a zombie."""
    match = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(match[1]) if match else 0


def read_peak_memory(pid: int | str = "self") -> int:
    """Unlike ru_maxrss, VmHWM excludes the parent's peak."""
    return read_memory(pid, "VmHWM")


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table."""
    print(f"\n### {title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(_format_cell, row)) + " |", flush=True)


def _format_cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
