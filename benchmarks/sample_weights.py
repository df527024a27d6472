"""Whether a model of a tape with one good loan in ten, weighted 10, describes the population.

Each figure is an estimate divided by the population's value, as a range over the seeds.
"""

import numpy as np
import polars as pl

from benchmarks.common import create_parser, print_table
from neurode.analysis.summary import Summary
from neurode.data.binding import bind_frame
from neurode.data.io import infer_table_from_frame
from neurode.training.run import train_on_table
from neurode.training.spec import TrainSpec
from tests.support.tapes import generate_population, sample_tape

THRESHOLD = 0.05
METHODS = {
    "mlp": {},
    "mlp, one network": {"params": {"hidden": [16]}},
    "delta": {"algorithm": "delta"},
    "perceptron": {"algorithm": "perceptron"},
    "neurorule": {"algorithm": "neurorule"},
}


def measure_ratios(population: pl.DataFrame, spec: TrainSpec) -> list[float]:
    trained = train_on_table(infer_table_from_frame(sample_tape(population)), spec)
    model, is_bad = trained.model, (population["y"] == "bad").to_numpy()
    outputs = model.compute_outputs(bind_frame(model.schema, population, targets=False))
    risks = outputs[:, model.schema.positive_index]
    curve = Summary.fit(model, trained.train, trained.held_out, trained.held_out_outputs).approvals
    expected, is_approved = curve.estimate_rates(THRESHOLD, THRESHOLD), risks < THRESHOLD
    return [
        risks.mean() / is_bad.mean(),
        expected["approval_rate"] / is_approved.mean(),
        expected["bad_rate"] / is_bad[is_approved].mean(),
    ]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, default=30_000)
    parser.add_argument("--seeds", type=int, default=5)
    arguments, rows = parser.parse_args(), []
    for name, fields in METHODS.items():
        ratios = [
            measure_ratios(
                generate_population(arguments.rows, seed),
                TrainSpec(target="y", weight="w", seed=seed, **fields),
            )
            for seed in range(1, arguments.seeds + 1)
        ]
        rows.append([name, *(f"{min(r):.2f} to {max(r):.2f}" for r in np.transpose(ratios))])
    header = ["Algorithm", "Mean risk", "Expected approval rate", "Expected bad rate"]
    print_table("Estimate over the population value", header, rows)


if __name__ == "__main__":
    main()
