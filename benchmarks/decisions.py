"""False alarms of the referral and unswept-setting checks, and how often a limit really holds."""

from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.analysis import fit_and_hold_out, fit_model
from benchmarks.common import create_parser, print_table
from neurode.analysis.optimize import OptimizeRequest, optimize_inputs
from neurode.analysis.referral import ReferralCheck
from neurode.analysis.sweeps import MAX_UNSWEPT_SHARE, measure_dependences
from neurode.arrays import F64
from neurode.data.batch import Batch
from neurode.data.binding import bind_table, fit_schema
from neurode.data.io import infer_table_from_frame, read_table
from neurode.training.spec import TrainSpec

RANGES = {"speed": (1000, 5000), "load": (10, 100), "spark": (0, 40), "mixture": (0.85, 1.15)}
MAX_NOX = 4
NOISE = {"constant": lambda nox: 0.2, "proportional": lambda nox: 0.06 * nox}


def measure_referrals(path: Path, target: str) -> tuple[object, ...]:
    _, summary, rows, _ = fit_and_hold_out(read_table(path, path.name), TrainSpec(target=target))
    check, far = ReferralCheck.from_summary(summary), rows.features.copy()
    index = next(i for i, each in enumerate(summary.schema.inputs) if each.type == "number")
    far[:, index] = 10 * summary.region.observed_range[1, index]
    masks = map(check.find_unreliable, map(Batch, (rows.features, rows.features * np.nan, far)))
    return path.stem, len(rows), *(0 if mask is None else int(mask.sum()) for mask in masks)


def measure_sweeps(path: Path, inputs: slice) -> tuple[object, ...]:
    table = read_table(path, path.name)
    schema = fit_schema(table, table.frame.columns[inputs], [], "unsupervised", None)
    sample = np.random.default_rng(0).permutation(bind_table(schema, table, targets=False).features)
    dependences = measure_dependences(schema, sample, np.ones(sample.shape[1]), {})
    shares = np.array([share for share, _ in dependences.values()])
    return path.stem, len(shares), int((shares <= MAX_UNSWEPT_SHARE).sum()), shares.min()


def simulate_engine(speed: F64, load: F64, spark: F64, mixture: F64) -> tuple[F64, F64]:
    """Return fuel and NOx. Spark advance saves fuel up to an optimum, and always adds NOx."""
    fuel = 280 - load / 2 + 0.12 * (spark - 20 - speed / 400) ** 2 + 900 * (mixture - 1.04) ** 2
    return fuel, 0.5 + load * mixture * np.exp(spark / 25) / 25


def measure_limits(noise: str, row_count: int, seed_count: int = 3) -> list[tuple[object, ...]]:
    """The limit is active in every cell of the grid: the unconstrained optimum violates it."""
    results: dict[float, list[F64]] = {0.5: [], 0.95: []}
    for seed in range(seed_count):
        rng = np.random.default_rng(seed)
        inputs = {name: rng.uniform(*bounds, row_count) for name, bounds in RANGES.items()}
        fuel, nox = simulate_engine(**inputs)
        outputs = {"fuel": rng.normal(fuel, 1), "NOx": rng.normal(nox, NOISE[noise](nox))}
        table = infer_table_from_frame(pl.DataFrame(inputs | outputs))
        model, summary, _ = fit_model(table, TrainSpec(target=[*outputs]))
        for confidence, parts in results.items():
            request = OptimizeRequest(
                grid={"speed": [1500, 2250, 3000, 3750, 4500], "load": [35, 42, 50, 57, 65]},
                bounds={name: RANGES[name] for name in ("spark", "mixture")},
                objective={"minimize": "fuel"},
                limits={"NOx": {"max": MAX_NOX}},
                confidence=confidence,
            )
            cells = optimize_inputs(model, summary, request).to_frame().filter("feasible")
            fuel, nox = simulate_engine(*(cells[name].to_numpy() for name in RANGES))
            readings = rng.normal(nox, NOISE[noise](nox), (2000, len(nox)))
            parts.append(np.stack([nox <= MAX_NOX, (readings <= MAX_NOX).mean(axis=0), fuel]))
    stacked = {confidence: np.hstack(parts) for confidence, parts in results.items()}
    return [(noise, row_count, c, v.shape[1], *v.mean(axis=1)) for c, v in stacked.items()]


def main() -> None:
    directory = create_parser(__doc__).parse_args().data
    if directory is not None:
        targets = {"mortgage_hmeq.csv": "BAD", "mortgage_hmda.csv": "deny"}
        print_table(
            "Held-out applications that are referred as unreliable",
            ("Data", "Rows", "As they are", "All null", "One number at 10 times its maximum"),
            [measure_referrals(directory / name, target) for name, target in targets.items()],
        )
        inputs = dict.fromkeys(["engine_bosch_1", "engine_bosch_2"], slice(4))
        inputs["engine_ethanol"] = slice(1, 3)
        print_table(
            "Swept settings",
            ("Data", "Settings", "Refused", "Least unexplained share"),
            [measure_sweeps(directory / f"{name}.csv", part) for name, part in inputs.items()],
        )
    print_table(
        f"Least fuel with NOx at most {MAX_NOX}, on a generated engine",
        ("Noise", "Rows", "Confidence", "Cells", "True NOx holds", "A reading holds", "True fuel"),
        [row for noise in NOISE for count in (150, 600) for row in measure_limits(noise, count)],
    )


if __name__ == "__main__":
    main()
