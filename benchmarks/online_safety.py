"""The served model's error after harmful sequences of labels, and how it follows real shifts."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.accuracy_tables import fit_model, to_table
from benchmarks.common import create_parser, print_table
from neurode.analysis.stream_profile import to_output_space
from neurode.analysis.summary import Summary
from neurode.data.batch import Batch
from neurode.data.binding import bind_table
from neurode.errors import InvalidInput
from neurode.learning.reference import Reference
from neurode.learning.state import OnlineState, Update

BATCH_SIZES = [1_000_000, 100, 5]


def generate_applications(row_count: int, rng: np.random.Generator) -> pd.DataFrame:
    score, dti = rng.normal(710, 50, row_count).round(), rng.normal(35, 8, row_count).round()
    ltv = rng.integers(50, 101, row_count)
    logits = -3.1 - (score - 710) / 50 + (dti - 35) / 20 + (ltv - 75) / 40
    default = rng.random(row_count) < 1 / (1 + np.exp(-logits))
    return pd.DataFrame({"score": score, "dti": dti, "ltv": ltv, "default": default.astype(int)})


def generate_test_bed(row_count: int, rng: np.random.Generator) -> pd.DataFrame:
    speed, load = rng.uniform(1000, 5000, row_count), rng.uniform(10, 100, row_count)
    spark = rng.uniform(0, 40, row_count)
    fuel = 235 + 1800 / load + 0.08 * (spark - 15 - speed / 400 + load / 10) ** 2
    fuel += 4 * ((speed - 2500) / 1000) ** 2 + rng.normal(0, 2, row_count)
    return pd.DataFrame({"speed": speed, "load": load, "spark": spark, "fuel": fuel})


def load_tables(directory: Path, seed: int) -> Iterator[tuple[str, pd.DataFrame, str, int]]:
    """Each table's name, shuffled rows, target and number of training rows."""
    rng = np.random.default_rng(seed)
    yield "generated applications", generate_applications(40_000, rng), "default", 4000
    yield "generated test bed", generate_test_bed(40_000, rng), "fuel", 400
    for name, target, unused, training_count in [
        ("mortgage_hmeq.csv", "BAD", [], 2000),
        ("mortgage_hmda.csv", "deny", [], 900),
        ("stream_phishing.csv", "is_phishing", [], 450),
        ("auto_mpg.csv", "mpg", [], 180),
        ("engine_bosch_1.csv", "specific_fuel_consumption", ["HC", "NOx"], 300),
        ("engine_gas_turbine.csv.gz", "TEY", ["year", "CO", "NOX"], 2000),
    ]:
        frame = pd.read_csv(directory / name).drop(columns=unused)
        yield name, frame.sample(frac=1, random_state=seed), target, training_count


def start_learning(frame: pd.DataFrame, **job: object) -> OnlineState:
    trained = fit_model(frame, **job)
    summary = Summary.fit(trained.model, trained.train, trained.held_out, trained.held_out_outputs)
    return OnlineState(Reference(trained.model, summary), trained.model)


def send_rows(
    state: OnlineState, rows: Batch, batch_size: int, keys: np.ndarray | None = None
) -> Iterator[OnlineState]:
    for start in range(0, len(rows), batch_size):
        batch = np.arange(start, min(start + batch_size, len(rows)))
        state = state.apply(Update(rows.take(batch), None if keys is None else keys[batch])).state
        yield state


def compute_error(state: OnlineState, rows: Batch) -> float:
    """The Brier score, or the RMSE."""
    schema = state.model.schema
    errors = state.model.compute_outputs(rows) - to_output_space(schema, rows.targets)
    squared = float(np.square(errors).sum(axis=1).mean())
    return squared if schema.classes else squared**0.5


def send_sorted(state: OnlineState, rows: Batch, batch_size: int) -> Iterator[OnlineState]:
    return send_rows(state, rows.take(np.argsort(rows.targets[:, 0])), batch_size)


def send_reverse_sorted(state: OnlineState, rows: Batch, batch_size: int) -> Iterator[OnlineState]:
    return send_rows(state, rows.take(np.argsort(-rows.targets[:, 0])), batch_size)


def send_in_two_requests(state: OnlineState, rows: Batch, _: int) -> Iterator[OnlineState]:
    is_low = rows.targets[:, 0] <= rows.targets.mean()
    for part in (is_low, ~is_low):
        state = state.apply(Update(rows.take(np.flatnonzero(part)))).state
        yield state


def send_corrected(state: OnlineState, rows: Batch, batch_size: int) -> Iterator[OnlineState]:
    common, keys = np.argmax(state.model.schema.baseline), np.arange(len(rows))
    provisional = replace(rows, targets=np.full_like(rows.targets, common))
    yield from (states := list(send_rows(state, provisional, batch_size, keys)))
    mislabelled = np.flatnonzero(rows.targets[:, 0] != common)
    yield from send_rows(states[-1], rows.take(mislabelled), batch_size, mislabelled)


def send_swapped(state: OnlineState, rows: Batch, batch_size: int) -> Iterator[OnlineState]:
    rows = rows.take(np.arange(min(300, len(rows))))
    return send_rows(state, replace(rows, targets=1 - rows.targets), batch_size)


def send_stuck(state: OnlineState, rows: Batch, batch_size: int) -> Iterator[OnlineState]:
    """One value that is rejected, and one that is not."""
    low, high = state.reference.target_range[:, 0]
    for value in (9999 + 100 * high, high + (high - low)):
        stuck = replace(rows.take(np.arange(20)), targets=np.full((20, 1), value))
        try:
            yield from send_rows(state, stuck, batch_size)
        except InvalidInput:
            yield state


Scenario = Callable[[OnlineState, Batch, int], Iterator[OnlineState]]
ORDERS: list[Scenario] = [send_rows, send_sorted, send_reverse_sorted, send_in_two_requests]


def measure_safety(state: OnlineState, stream: Batch, test_rows: Batch) -> Iterator[list]:
    before = compute_error(state, test_rows)
    extra = [send_corrected, send_swapped] if state.model.schema.classes else [send_stuck]
    for scenario in [*ORDERS, *extra]:
        finals, peaks, held = [], [], []
        for batch_size in BATCH_SIZES:
            states = list(scenario(state, stream, batch_size))
            sampled = [*states[:: max(len(states) // 20, 1)], states[-1]]
            errors = [compute_error(item, test_rows) / before for item in sampled]
            finals, peaks = [*finals, errors[-1]], [*peaks, max(errors)]
            held.append(states[-1].held_row_count)
        yield [scenario.__name__.removeprefix("send_"), max(finals), max(peaks), max(held)]


def measure_local_shift(state: OnlineState, rows: Batch, load: np.ndarray) -> list[float]:
    """The ratios of the errors at idle and at high load, after 600 idle rows that are 5% higher."""
    idle = rows.take(np.flatnonzero(load < np.quantile(load, 0.08)))
    idle = replace(idle, targets=1.05 * idle.targets)
    tests = idle.take(np.arange(600, len(idle))), rows.take(np.flatnonzero(load > np.median(load)))
    finals = [[*send_rows(state, idle.take(np.arange(600)), size)][-1] for size in BATCH_SIZES]
    return [
        max(compute_error(final, test) for final in finals) / compute_error(state, test)
        for test in tests
    ]


def measure_doubling(state: OnlineState, rows: Batch, rng: np.random.Generator) -> list[float]:
    """The lowest and highest mean risk over the new rate, after 4,000 rows at twice the rate."""
    rare = int(np.argmin(state.model.schema.baseline))
    is_rare = rows.targets[:, 0] == rare
    rate = 2 * is_rare.mean()
    weights = np.where(is_rare, rate / is_rare.sum(), (1 - rate) / (~is_rare).sum())
    stream, test = (rows.take(rng.choice(len(rows), 4000, p=weights)) for _ in range(2))
    finals = [[*send_rows(state, stream, size)][-1] for size in BATCH_SIZES]
    ratios = [final.model.compute_outputs(test)[:, rare].mean() / rate for final in finals]
    return [min(ratios), max(ratios)]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--algorithm", default="mlp")
    parser.add_argument("--tables", default="", help="Only those whose name contains this.")
    arguments = parser.parse_args()
    safety, local, doubling = [], [], []
    for seed in arguments.seeds:
        for name, frame, target, count in load_tables(arguments.data, seed):
            if arguments.tables not in name:
                continue
            state = start_learning(
                frame[:count], target=target, seed=seed, algorithm=arguments.algorithm
            )
            schema = state.model.schema
            rows = bind_table(schema, to_table(frame[count:]), targets=True)
            stream_count = min(2000, len(rows) // 2)
            stream = rows.take(np.arange(stream_count))
            test_rows = rows.take(np.arange(stream_count, min(len(rows), 7000)))
            safety += [
                [name, *result_row] for result_row in measure_safety(state, stream, test_rows)
            ]
            if schema.classes and min(schema.baseline) < 0.3:
                doubling.append([name, *measure_doubling(state, rows, np.random.default_rng(seed))])
            elif len(rows) > 10_000:
                load = frame["load" if "load" in frame else "CDP"][count:].to_numpy()
                local.append([name, *measure_local_shift(state, rows, load)])
    columns = ["Table", "Sequence", "At the end", "At the worst moment", "Rows still held"]
    worst = pd.DataFrame(safety, columns=columns).groupby(columns[:2], sort=False).max()
    title = "Served error over the error before (goal: at most 1.05 at the end)"
    print_table(title, columns, worst.reset_index().to_numpy().tolist())
    title = "600 idle rows that are 5% higher: error over the error before"
    print_table(title, ["Table", "Idle (goal 0.3)", "High load (goal 1.1)"], local)
    title = "A doubled rate: mean risk over the new rate (goal 0.8 to 1.2)"
    print_table(title, ["Table", "Lowest", "Highest"], doubling)


if __name__ == "__main__":
    main()
