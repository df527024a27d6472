"""Fuzz the file readers under a memory limit: a mutated file must be read or refused.

    python -m tests.data.fuzz --seconds 180

An input that fails is saved in --output, and the exit status is 1. If the process itself dies or
stalls, the input is the file named `current` there.
"""

import argparse
import faulthandler
import io
import random
import resource
import sys
import tempfile
import time
import traceback
import zipfile
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import psutil

from neurode.data.io import read_csv_body, read_table
from neurode.data.profile import profile_table
from neurode.errors import NeurodeError
from tests.data import exports
from tests.data.files import build_zip
from tests.data.test_reading_headers import LOGS
from tests.data.test_reading_layouts import FILES

TOKENS = [
    *(bytes([code]) for code in b",;\t|\n\r\"' -.:#%{}[]()?\\019\0\xb0\xff"),
    *(b"\n\n", b"Time", b"rpm", b"[Data]", b"Total", b"Channel : x\n", b"1e999", b"9" * 20),
]
MEMORY_LIMIT_BYTES = 2**30
STALL_SECONDS = 60


def build_seed_files() -> dict[str, bytes]:
    rows = [["Loan", None, "rate"], ["amount", "term"], [1, "=A3", 2.5], [2, 3, 4.5]]
    files = FILES | {f"{name}.csv": text for name, text in LOGS.items()}
    files |= {
        "loans.arff": exports.ARFF,
        "times.csv": "Time,rpm,Time,oil\n0,800,0,90\n1,900,2,91\n2,950,4,92\n3,990,,\n",
        "merged.xlsx": exports.build_xlsx(
            rows, lambda _, sheet: sheet.merge_range("C1:C2", "rate")
        ),
        "loans.ods": exports.build_ods([["job", "rate"], ["Sales", 3.77]]),
    }
    if find_spec("asammdf"):
        signal = {"name": "rpm", "samples": [8, 9], "timestamps": [0, 0.1], "unit": "1/min"}
        slow = signal | {"timestamps": [0, 1], "conversion": {"a": 2, "b": 1}}
        files["log.mf4"] = exports.build_mdf([signal], [slow])
    return {name: c.encode() if isinstance(c, str) else c for name, c in files.items()}


def mutate_content(content: bytes, rng: random.Random) -> bytes:
    if content.startswith(b"PK") and rng.random() < 0.8:  # else the checksum rejects the change
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            entries = {name: archive.read(name) for name in archive.namelist()}
        name = rng.choice([name for name in entries if "theme" not in name and "Props" not in name])
        return build_zip(entries | {name: mutate_content(entries[name], rng)})
    for _ in range(rng.randint(1, 5)):
        start, lines = rng.randrange(len(content) + 1), content.splitlines(keepends=True) or [b""]
        match 0 if b"\0\0" in content else rng.randrange(5):  # binary formats hold offsets
            case 0:
                content = content[:start] + rng.randbytes(1) + content[start + 1 :]
            case 1:
                content = content[:start] + rng.choice(TOKENS) + content[start:]
            case 2:
                content = content[:start] + content[start + rng.choice([1, 3, 10, 1000]) :]
            case 3:
                lines.insert(rng.randrange(len(lines)), rng.choice(lines))
                content = b"".join(lines)
            case 4:
                lines.pop(rng.randrange(len(lines)))
                content = b"".join(lines)
    return content


def check_file(path: Path, name: str) -> str:
    """Return the outcome. Any exception is a failure."""
    try:
        table = read_table(path, name)
        assert table.frame.height and table.frame.columns == [c.name for c in table.columns]
        profile_table(table)
        if name.endswith(".csv"):
            read_csv_body(path.read_bytes(), "text/csv", skip_non_data=True)
    except NeurodeError:
        return "refused"
    except MemoryError:
        return "over the memory limit"
    return "read"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=180, help="processor time")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="a suffix of the seed files' names")
    parser.add_argument("--output", type=Path)
    options = parser.parse_args()
    output = options.output or Path(tempfile.mkdtemp())
    output.mkdir(exist_ok=True)
    print(f"Inputs are saved in {output}.", flush=True)
    files = {n: content for n, content in build_seed_files().items() if n.endswith(options.only)}
    limit = psutil.Process().memory_info().data + MEMORY_LIMIT_BYTES
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    rng, outcomes, path = random.Random(options.seed), Counter[str](), output / "current"
    deadline = time.process_time() + options.seconds
    while time.process_time() < deadline:
        name = rng.choice(list(files))
        path.write_bytes(mutate_content(files[name], rng))
        faulthandler.dump_traceback_later(STALL_SECONDS, exit=True)
        try:
            outcomes[check_file(path, name)] += 1
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # a Rust panic is not an Exception
            outcomes["failed"] += 1
            saved = path.rename(output / f"{outcomes['failed']}_{name}")
            frame = traceback.extract_tb(error.__traceback__)[-1]
            print(f"{saved}: {error!r:.200} at {frame.filename}:{frame.lineno}", flush=True)
    print(dict(outcomes))
    sys.exit(bool(outcomes["failed"]))


if __name__ == "__main__":
    main()
