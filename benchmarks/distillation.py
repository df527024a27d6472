"""The size and error of the pruned default model, and the speed of a long simulation."""

import time

import numpy as np
import polars as pl

from benchmarks.common import create_parser, print_table
from neurode.algorithms.pruning import PruneParams
from neurode.data.io import infer_table_from_frame
from neurode.data.schema import Window
from neurode.training.pruning import PruningRun
from neurode.training.run import train_on_table
from neurode.training.simulation import simulate_traces
from neurode.training.spec import TrainSpec

# By name: the file, and its targets or the number of last columns that are.
TABLES = {
    "generated": (None, ["fuel", "NOx"]),
    "bosch_1": ("engine_bosch_1.csv", 7),
    "hmeq": ("mortgage_hmeq.csv", ["BAD"]),
    "bosch_2": ("engine_bosch_2.csv", 7),
    "hmda": ("mortgage_hmda.csv", ["deny"]),
    "auto_mpg": ("auto_mpg.csv", ["mpg"]),
    "turbine": ("engine_gas_turbine.csv.gz", ["CO", "NOX"]),
}
SIMULATED_ROWS = 100_000


def generate_engine_rows(count):
    """A smooth engine, measured with 0.5% noise."""
    rng = np.random.default_rng(0)
    low, high = [1000, 10, 0, 0.85], [5000, 100, 40, 1.15]
    speed, load, spark, mixture = rng.uniform(low, high, (count, 4)).T
    spark_error = spark - (15 + speed / 400 - load / 20)
    fuel = 280 - 0.5 * load + 0.12 * spark_error**2 + 900 * (mixture - 1.04) ** 2
    nox = 0.5 + load * (spark + 10) * mixture / 350
    fuel, nox = np.array([fuel, nox]) * rng.normal(1, 0.005, (2, count))
    settings = {"speed": speed, "load": load, "spark": spark, "mixture": mixture}
    return pl.DataFrame(settings | {"fuel": fuel, "NOx": nox})


def measure_pruning(directory, name):
    """A random quarter of the rows is the test set."""
    file, targets = TABLES[name]
    if file is None:
        frame = generate_engine_rows(1000)
    else:
        frame = pl.read_csv(directory / file, infer_schema_length=None)
    targets = frame.columns[-targets:] if isinstance(targets, int) else targets
    frame = frame.drop("name", strict=False).sample(fraction=1, shuffle=True, seed=0)
    train_count = frame.height * 3 // 4
    train, test = map(infer_table_from_frame, (frame[:train_count], frame[train_count:]))
    spec = TrainSpec(target=targets)
    source = train_on_table(train, spec).model
    start = time.process_time()
    run = PruningRun(train, spec, source, PruneParams(), test=test)
    while not run.is_finished:
        run.run_epoch()
    metrics = run.evaluate_model().metrics
    report, seconds = metrics["pruning"], time.process_time() - start
    before, after, source_metrics = report["before"], report["after"], report["source_metrics"]
    if "targets" in metrics:
        pairs = zip(metrics["targets"].values(), source_metrics["targets"].values(), strict=True)
        detail = f"worst target {max(new['rmse'] / old['rmse'] for new, old in pairs):.2f}"
    else:
        detail = ", ".join(
            f"{key} {source_metrics[key]:.3f} to {metrics[key]:.3f}"
            for key in ("accuracy", "auc", "calibration_error")
        )
    percentages = [100 * after[key] / before[key] for key in ("weights", "links")]
    sizes = before["weights"], after["weights"], after["links"]
    return name, *sizes, *percentages, report["error_ratio"], detail, seconds


def measure_simulation(directory):
    """The default model with target lags, trained on the first 3,000 rows of the log."""
    frame = pl.read_csv(directory / "engine_bosch_dynamic.csv", infer_schema_length=None)
    table = infer_table_from_frame(frame.head(3000))
    features, targets = frame.columns[1:6], frame.columns[6:]
    window = Window(target_lags=True)
    spec = TrainSpec(target=targets, features=features, window=window, refit=False)
    model = train_on_table(table, spec).model
    trace = infer_table_from_frame(frame[np.arange(SIMULATED_ROWS) % frame.height])
    start = time.process_time()
    simulate_traces(model, trace, Window())
    return SIMULATED_ROWS, model.ensemble.weights.size, time.process_time() - start


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=[*TABLES, "simulation"])
    options = parser.parse_args()
    selected = options.only or [*TABLES, "simulation"]
    header = ["Table", "Ensemble's weights", "Weights", "Links", "% of weights", "% of links"]
    header += ["Error ratio", "Detail", "CPU seconds"]
    rows = [measure_pruning(options.data, name) for name in selected if name in TABLES]
    print_table("The pruned default model", header, rows)
    if "simulation" in selected:
        header = ["Rows", "Weights", "CPU seconds"]
        print_table("Simulation", header, [measure_simulation(options.data)])
