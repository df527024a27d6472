"""Signature verification on SVC2004, cross-validated over signers, beside dynamic time warping."""

import time
from dataclasses import replace

import numpy as np
import polars as pl

from benchmarks.common import create_parser, print_table
from neurode.algorithms.signature.model import compute_equal_error_rate, group_by_signer
from neurode.algorithms.signature.traces import CHANNELS
from neurode.data.binding import bind_table
from neurode.data.io import read_table
from neurode.kernels.dtw import compute_alignment_features
from neurode.training.run import train_on_table
from neurode.training.spec import TrainSpec

FOLDS = 5
SPEC = TrainSpec(
    algorithm="signature",
    target="label",
    group="signer",
    sequence={"id": "sequence_id", "order": "step"},
)
_WARPED = [CHANNELS.index(name) for name in ("speed", "heading x", "heading y", "pressure")]


def compute_dtw_scores(references, samples):
    """The distance in speed, direction and pressure, as a multiple of the references' own."""

    def compute_distance(one, other):
        gaps = np.zeros(len(_WARPED) + 2)
        compute_alignment_features(
            one.channels[_WARPED], other.channels[_WARPED], len(_WARPED), 1.0, gaps
        )
        return gaps[: len(_WARPED)].sum()

    reference_distances = [
        compute_distance(one, other) for i, one in enumerate(references) for other in references[:i]
    ]
    distances = [
        np.mean([compute_distance(one, sample) for one in references]) for sample in samples
    ]
    return -np.array(distances) / (np.mean(reference_distances) if reference_distances else 1)


def generate_trials(model, rows, first_signers):
    """For each held-out signer and number of references, a table of the samples' scores."""
    for (genuine_indices, forged), designed_on in zip(
        group_by_signer(rows, model.genuine_class), first_signers, strict=True
    ):
        genuine = model.preprocessor.build_valid_traces(rows, genuine_indices)
        forgeries = model.preprocessor.build_valid_traces(rows, forged)
        samples = genuine[5:] + forgeries
        for count in (5, 3, 1):
            scores = model.network.compute_outputs(model.encode_samples(genuine[:count], samples))[
                :, 0
            ]
            yield pl.DataFrame(
                {
                    "references": count,
                    "designed_on": designed_on,
                    "genuine": np.arange(len(samples)) < len(genuine) - 5,
                    "network": scores,
                    "accepted": scores >= model.threshold,
                    "warping": compute_dtw_scores(genuine[:count], samples),
                }
            )


def summarize_trials(name, trial_results, goal=""):
    genuine, accepted = trial_results["genuine"].to_numpy(), trial_results["accepted"].to_numpy()
    rates = [
        compute_equal_error_rate(trial_results[method].to_numpy(), genuine)[0]
        for method in ("network", "warping")
    ]
    rates += [accepted[~genuine].mean(), 1 - accepted[genuine].mean()]
    return [name, goal, *(f"{rate:.2%}" for rate in rates)]


def main():
    path = create_parser(__doc__).parse_args().data / "signatures_svc2004.csv.gz"
    table, signer_number = read_table(path, path.name), pl.col("signer").str.slice(1).cast(int)
    trial_results, seconds = [], []
    for fold in range(FOLDS):
        test_table = replace(table, frame=table.frame.filter(signer_number % FOLDS == fold))
        started = time.process_time()
        model = train_on_table(
            replace(table, frame=table.frame.filter(signer_number % FOLDS != fold)), SPEC
        ).model
        seconds.append(time.process_time() - started)
        rows = bind_table(model.schema, test_table, targets=True, group="signer")
        signers = (
            test_table.frame.select(signer_number)
            .to_series()
            .to_numpy()[rows.source_indices[rows.sequence_offsets[:-1]]]
        )
        trial_results += generate_trials(
            model,
            rows,
            [
                signers[genuine_indices[0]] <= 20
                for genuine_indices, _ in group_by_signer(rows, model.genuine_class)
            ],
        )
    trial_results = pl.concat(trial_results)
    print_table(
        f"SVC2004, skilled forgeries, one threshold ({np.mean(seconds):.0f} CPU seconds to train)",
        ["References", "Goal", "Equal error", "Warping's", "False accepts", "False rejects"],
        [
            summarize_trials("5", trial_results.filter(references=5), "5.5%"),
            summarize_trials(
                "5, signers 21-40 only", trial_results.filter(references=5, designed_on=False)
            ),
            summarize_trials("3", trial_results.filter(references=3)),
            summarize_trials("1", trial_results.filter(references=1)),
        ],
    )


if __name__ == "__main__":
    main()
