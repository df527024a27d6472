"""The recurrent network: accuracy with default parameters, and training speed beside PyTorch."""

import json
import time
from dataclasses import replace

import numpy as np
import polars as pl

from benchmarks.common import create_parser, measure_cpu_seconds, print_table
from neurode.data.io import read_table
from neurode.data.table import Column
from neurode.kernels.recurrent import Packing, RecurrentLayer
from neurode.training.plan import make_plan
from neurode.training.run import TrainingRun, train_on_table
from neurode.training.spec import TrainSpec


def load_table(directory, name, is_test):
    """The table, with a column `part` that is "test" where the expression `tested` holds."""
    table = read_table(directory / name, name)
    frame = table.frame.with_columns(
        part=pl.when(is_test).then(pl.lit("test")).otherwise(pl.lit("train"))
    )
    return replace(
        table,
        frame=frame,
        columns=[*table.columns, Column(name="part", type="category", missing=0)],
    )


def build_spec(target, per="sequence", sequence="sequence_id", **request):
    return TrainSpec(
        algorithm="recurrent",
        target=target,
        sequence={"id": sequence, "order": "step", "per": per},
        split={"column": "part", "test": "test"},
        **request,
    )


def load_vowels(directory):
    table = load_table(directory, "japanese_vowels.csv", pl.col("split") == "test")
    return table, build_spec("label", ignore=["split"])


def load_letters(directory):
    table = load_table(directory, "ocr_words.csv.gz", pl.col("fold") != 1)
    return table, build_spec("letter", "step", ignore=["fold", "word"])


def load_characters(directory):
    table = load_table(directory, "character_trajectories.csv.gz", pl.col("sequence_id") % 4 == 3)
    return table, build_spec("label")


def load_engine(directory):
    table = load_table(directory, "engine_bosch_dynamic.csv", pl.col("step") >= 10_700)
    frame = table.frame.with_columns(run=pl.col("part"))
    columns = [*table.columns, Column(name="run", type="category", missing=0)]
    return replace(table, frame=frame, columns=columns), build_spec(
        frame.columns[6:14], "step", "run"
    )


CASES = {
    "vowels": (load_vowels, "at least 98%"),
    "letters": (load_letters, "at least 88%"),
    "characters": (load_characters, ""),
    "engine": (load_engine, ""),
}


def measure_accuracy(name, directory, seed, params):
    case, goal = CASES[name]
    table, request = case(directory)
    started = time.process_time()
    metrics = train_on_table(
        table, request.model_copy(update={"seed": seed, "params": params})
    ).metrics
    if "accuracy" in metrics:
        result = f"{metrics['accuracy']:.2%} right"
    else:
        result = f"RMSE {metrics['rmse']:.3f}; the mean's is {metrics['baseline']['rmse']:.3f}"
    return [name, seed, result, goal, time.process_time() - started]


def time_vowel_epochs(directory, torch):
    """PyTorch gets batches that are already padded, which is faster there than packing them."""
    table, request = load_vowels(directory)
    params = {"units": 32, "bidirectional": False, "batch_size": 32, "regularization": 0}
    plan = make_plan(table, request.model_copy(update={"params": params, "validation": 0}))
    rows, batches = plan.data.train, []
    for indices in np.array_split(np.random.default_rng(0).permutation(len(rows)), 9):
        batch = rows.take(indices)
        lengths = torch.tensor(np.diff(batch.sequence_offsets))
        steps = torch.tensor(batch.features, dtype=torch.float32).split(lengths.tolist())
        labels = torch.tensor(batch.targets[:, 0]).long()
        batches.append((torch.nn.utils.rnn.pad_sequence(steps), lengths - 1, labels))
    lstm, readout = torch.nn.LSTM(12, 32), torch.nn.Linear(32, 9)
    optimizer = torch.optim.Adam([*lstm.parameters(), *readout.parameters()], fused=True)

    def run_torch_epoch():
        for steps, last_steps, labels in batches:
            optimizer.zero_grad()
            logits = readout(lstm(steps)[0][last_steps, torch.arange(len(last_steps))])
            torch.nn.functional.cross_entropy(logits, labels).backward()
            optimizer.step()

    return measure_cpu_seconds(TrainingRun(plan).run_epoch, rounds=12), measure_cpu_seconds(
        run_torch_epoch, rounds=12
    )


def time_layers(units, batch, torch):
    """Forward and back through a bidirectional LSTM, over 50 steps of 128 inputs."""
    layer, rng = RecurrentLayer(128, units, bidirectional=True), np.random.default_rng(0)
    weights, starts = layer.initialise_weights(rng), np.arange(batch + 1) * 50
    inputs = rng.standard_normal((batch * 50, 128), np.float32)
    output_gradients = rng.standard_normal((batch * 50, 2 * units), np.float32)
    gradient = np.empty_like(weights)
    lstm = torch.nn.LSTM(128, units, bidirectional=True)
    steps = torch.randn(50, batch, 128, requires_grad=True)

    def run_neurode():
        layer.backward(
            weights, layer.forward(weights, inputs, Packing(starts))[1], output_gradients, gradient
        )

    def run_torch():
        lstm(steps)[0].backward(torch.from_numpy(output_gradients).view(50, batch, -1))

    return measure_cpu_seconds(run_neurode, rounds=12), measure_cpu_seconds(run_torch, rounds=12)


def measure_speed(directory):
    import torch

    torch.set_num_threads(1)
    timings = [("An epoch of vowels, 32 units", 2, *time_vowel_epochs(directory, torch))]
    for units, batch in [(96, 16), (128, 32)]:
        name = f"Bidirectional layer of {units}, batch of {batch}"
        timings.append((name, 1, *time_layers(units, batch, torch)))
    print_table(
        "LSTM training on one core",
        ["Work", "Neurode, ms", "PyTorch, ms", "Times faster", "Goal"],
        [
            (name, 1e3 * seconds, 1e3 * peer, peer / seconds, goal)
            for name, goal, seconds, peer in timings
        ],
    )


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=[*CASES, "speed"], default=[*CASES, "speed"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--params", type=json.loads, default={}, help="as JSON")
    options = parser.parse_args()
    if names := [name for name in options.only if name in CASES]:
        print_table(
            "Accuracy on test rows",
            ["Dataset", "Seed", "Result", "Goal", "CPU seconds"],
            [
                measure_accuracy(name, options.data, seed, options.params)
                for name in names
                for seed in options.seeds
            ],
        )
    if "speed" in options.only:
        measure_speed(options.data)


if __name__ == "__main__":
    main()
