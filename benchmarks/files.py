"""Reading files and decoding request rows, on one thread, in processor time."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.common import (
    create_parser,
    measure_cpu_seconds,
    print_table,
    read_memory,
    read_peak_memory,
)
from benchmarks.load import generate_numeric_table
from neurode.data.io import read_table
from neurode.data.profile import profile_table
from neurode.data.row_decoder import RowDecoder
from neurode.data.schema import Feature, Schema


def generate_record_table(rows: int) -> pl.DataFrame:
    """30 columns of amounts, counts, categories and dates. Every third lacks 5% of its values."""
    rng = np.random.default_rng(0)
    columns = {f"amount{i}": pl.Series(rng.lognormal(i, 1, rows).round(2)) for i in range(12)}
    for i in range(10):
        columns[f"count{i}"] = pl.Series(rng.integers(4 ** (i + 1), size=rows))
    for cardinality in (2, 3, 8, 20, 50, 500):
        names = pl.Series([f"Région {index}" for index in range(cardinality)])
        columns[f"kind{cardinality}"] = names.gather(rng.integers(cardinality, size=rows))
    for name in ("opened", "closed"):
        columns[name] = pl.Series(rng.integers(15_000, 20_000, rows)).cast(pl.Date)
    for name in list(columns)[::3]:
        columns[name] = columns[name].set(pl.Series(rng.random(rows) < 0.05), None)
    return pl.DataFrame(columns)


def write_test_files(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Write each file to `path` in turn, and yield its name and its pandas options."""
    generate_numeric_table(1_000_000, 29).write_csv(path)
    yield "1,000,000 x 30 numbers", {}
    records = generate_record_table(1_000_000)
    records.write_csv(path)
    yield "1,000,000 x 30 records", {}
    records.write_csv(path, null_value="NA", quote_style="non_numeric")
    yield "The same with NA and quotes", {}
    european = {"separator": ";", "decimal_comma": True, "date_format": "%d.%m.%Y"}
    path.write_bytes(records.write_csv(line_terminator="\r\n", **european).encode("cp1252"))
    yield "The same from a German Excel", {"sep": ";", "decimal": ",", "encoding": "cp1252"}
    pl.DataFrame(np.random.default_rng(0).integers(256, size=(60_000, 785))).write_csv(path)
    yield "60,000 x 785 pixels", {}


def read_once(reader: str, path: Path) -> None:
    """Prints seconds and bytes of added peak memory, so it needs a Linux process of its own."""
    import pandas

    def read_file() -> object:
        return (
            pandas.read_csv(path)
            if reader == "pandas"
            else profile_table(read_table(path, path.name))
        )

    before = read_memory()
    seconds = measure_cpu_seconds(read_file, 1, 1 if path.stat().st_size > 5e7 else 5)
    print(seconds, read_peak_memory() - before)


def measure_reading(directory: Path, rows: int) -> list[list[object]]:
    rng = np.random.default_rng(0)
    tables = {
        f"{rows:,} x 30": lambda: rng.normal(size=(rows, 30)).round(5),
        "200 x 10": lambda: rng.normal(size=(200, 10)).round(5),
        "5,000 x 785": lambda: rng.integers(256, size=(5000, 785)),
    }
    results = []
    for name, generate_values in tables.items():
        path = directory / "table.csv"
        pl.DataFrame(generate_values()).write_csv(path)
        (seconds, peak), (peer_seconds, _) = (
            map(
                float,
                subprocess.check_output(
                    [sys.executable, "-m", "benchmarks.files", "--read", reader, path],
                    env=os.environ | {"POLARS_MAX_THREADS": "1"},
                ).split(),
            )
            for reader in ("neurode", "pandas")
        )
        size = path.stat().st_size
        results.append(
            [name, size / 1e6, seconds, peer_seconds, seconds / peer_seconds, peak / 1e6]
        )
    return results


def measure_decoding() -> list[list[object]]:
    rng = np.random.default_rng(0)
    numbers = [Feature(name=f"x{i}", type="number", missing=True) for i in range(30)]
    categorical = [
        Feature(name=f"c{i}", type="category", categories=["no", "yes"]) for i in range(5)
    ]
    cases = {
        "30 numbers": (numbers, {}),
        "25 numbers, 2 of them null, 5 categories": (
            numbers[5:] + categorical,
            {"x7": None, "x20": None} | {feature.name: "yes" for feature in categorical},
        ),
        "30 numbers, 1 of them sent as text": (numbers, {"x7": "1200"}),
        "30 numbers, 1 of them with a currency sign": (numbers, {"x7": "$1,200"}),
    }
    results = []
    for name, (features, overrides) in cases.items():
        decoder = RowDecoder(Schema(features=features, task="unsupervised"))

        def decode_body(body: bytes, decoder: RowDecoder = decoder) -> object:
            return decoder.find_warnings(decoder.decode_rows(body, targets=False))

        result_row: list[object] = [name]
        for count, calls in ((1, 200), (500, 10)):
            rows = [
                {f.name: round(rng.normal(), 4) for f in features} | overrides for _ in range(count)
            ]
            result_row.append(
                1e6 * measure_cpu_seconds(partial(decode_body, json.dumps(rows).encode()), calls, 5)
            )
        results.append(result_row)
    return results


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the large table")
    parser.add_argument("--read", nargs=2, help="time one reader on one file")
    options = parser.parse_args()
    if options.read:
        read_once(options.read[0], Path(options.read[1]))
        return
    with tempfile.TemporaryDirectory() as directory:
        print_table(
            "Read, type and profile a CSV (goal when large: 3 times pandas)",
            ["Table", "File MB", "Neurode s", "pandas.read_csv s", "Ratio", "Added peak MB"],
            measure_reading(Path(directory), options.rows),
        )
    header = ["Row", "1 row, µs (goal 8)", "500 rows, µs (goal 700)"]
    print_table("Decode a request's rows and look for warnings", header, measure_decoding())


if __name__ == "__main__":
    main()
