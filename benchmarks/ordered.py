"""Whether the error and the intervals that a default job reports hold on a later stretch of rows.

Each series is thinned to at most --rows rows. The job gets the first three quarters.
"""

import gzip
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.signal import lfilter

from benchmarks.common import create_parser, print_table
from neurode.analysis.summary import Summary
from neurode.data.binding import bind_table
from neurode.data.io import infer_table_from_frame
from neurode.training.metrics import evaluate_batch
from neurode.training.run import train_on_table
from neurode.training.spec import TrainSpec

ROAD_INPUTS = [
    "Engine RPM (SAE)",
    "Intake Manifold Absolute Pressure (SAE)",
    "Throttle Position (SAE)",
    "Intake Air Temp (SAE)",
]
ENGINE_INPUTS = ["speed", "load", "lambda", "ignition_angle", "fuel_cutoff"]


class Series(NamedTuple):
    name: str
    frame: pl.DataFrame
    """The last column is the target."""
    is_held_out: bool
    """Whether it was first run after the defaults were chosen."""


def read_road_log(path: Path) -> pl.DataFrame:
    preamble, rows = gzip.decompress(path.read_bytes()).split(b"[Channel Data]")
    names = preamble.decode().strip().splitlines()[-2].split(",")
    return pl.read_csv(rows.strip(), has_header=False, new_columns=names, infer_schema_length=None)


def generate_log(seed: int) -> pl.DataFrame:
    """Smooth inputs, and a disturbance that no column records."""
    rng = np.random.default_rng(seed)
    rpm, load, air, disturbance = lfilter([0.2], [1, -0.98], rng.normal(size=(4, 3500)))[:, 500:]
    trim = 2 * np.tanh(rpm) + rpm * load + disturbance + rng.normal(0, 0.3, len(rpm))
    return pl.DataFrame({"rpm": rpm, "load": load, "air": air, "trim": trim})


def generate_sales(seed: int) -> pl.DataFrame:
    """Four years of growth, with a season, a weekly cycle and a price."""
    rng, day = np.random.default_rng(seed), np.arange(1460)
    price, noise = rng.normal(size=(2, len(day)))
    cycles = 40 * np.sin(day * 2 * np.pi / 365.25) + 30 * (day % 7 == 1)
    sales = 1000 + 0.6 * day + cycles - 25 * price + 20 * noise
    return pl.DataFrame({"date": np.datetime64("2020-01-01") + day, "price": price, "sales": sales})


def load_series(directory: Path) -> Iterator[Series]:
    road = read_road_log(directory / "engine_road_log_hptuners.csv.gz")
    engine = pl.read_csv(directory / "engine_bosch_dynamic.csv")
    turbine = pl.read_csv(directory / "engine_gas_turbine.csv.gz", infer_schema_length=None)
    trim, advance = "Short Term Fuel Trim Bank 1 (SAE)", "Timing Advance (SAE)"
    ambient = turbine.drop("year", "CO", "NOX")
    yield Series("Road log, fuel trim", road[[*ROAD_INPUTS, trim]], False)
    yield Series("Bosch engine, NOx", engine[[*ENGINE_INPUTS, "NOx"]], False)
    yield Series("Gas turbine, NOx", ambient.with_columns(turbine["NOX"]), False)
    yield Series("Generated log 1", generate_log(1), False)
    yield Series("Road log, spark advance", road[[*ROAD_INPUTS, advance]], True)
    yield Series("Bosch engine, HC", engine[[*ENGINE_INPUTS, "HC"]], True)
    yield Series("Gas turbine, CO", ambient.with_columns(turbine["CO"]), True)
    yield Series("Electricity prices", pl.read_csv(directory / "stream_elec2.csv.gz"), True)
    yield Series("Rain", pl.read_csv(directory / "stream_weather.csv"), True)
    yield Series("Generated log 2", generate_log(2), True)
    yield Series("Generated sales", generate_sales(3), True)


def measure_series(frame: pl.DataFrame, **fields: Any) -> tuple[float, float, float | None]:
    """Return the reported and the later RMSE (for classes, the root of the Brier score), and the
    later coverage of 90% intervals."""
    table, count = infer_table_from_frame(frame), frame.height * 3 // 4
    past, future = (replace(table, frame=f) for f in (table.frame[:count], table.frame[count:]))
    trained = train_on_table(past, TrainSpec(target=frame.columns[-1], **fields))
    model = trained.model
    rows = bind_table(model.schema, future, targets=True)
    later = evaluate_batch(model, rows)
    if model.schema.classes:
        return trained.metrics["brier"] ** 0.5, later["brier"] ** 0.5, None
    summary = Summary.fit(model, trained.train, trained.held_out, trained.held_out_outputs)
    intervals = summary.compute_intervals(rows, model.compute_outputs(rows))
    low, high = np.array([interval[frame.columns[-1]] for interval in intervals]).T
    is_covered = (low <= rows.targets[:, 0]) & (rows.targets[:, 0] <= high)
    return trained.metrics["rmse"], later["rmse"], float(is_covered.mean())


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, default=3400)
    parser.add_argument("--split", choices=["random", "time", "blocks"], help="overrides detection")
    options = parser.parse_args()
    fields = {"split": {"by": options.split}} if options.split else {}
    results = []
    for name, frame, is_held_out in load_series(options.data):
        frame = frame.gather_every(-(-frame.height // options.rows))
        reported, later, coverage = measure_series(frame, **fields)
        results.append([name, is_held_out, reported, later, later / reported, coverage])
    header = ["Series", "Held out", "Reported error", "Later error", "Ratio", "90% coverage"]
    print_table("A later stretch", header, results)
    subsets = {"All": results, "Held out": [row for row in results if row[1]]}
    print_table(
        "Means",
        ["Series", "Ratio, geometric mean (goal 0.75 to 1.1)", "Coverage (goal 0.86)"],
        [
            [
                name,
                float(np.exp(np.mean(np.log([row[4] for row in rows])))),
                float(np.mean([row[5] for row in rows if row[5] is not None])),
            ]
            for name, rows in subsets.items()
        ],
    )


if __name__ == "__main__":
    main()
