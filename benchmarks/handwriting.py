"""Both handwriting readers on DHSD's own split, on tilted pages, and one step beside PyTorch."""

import io
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import create_parser, print_table
from neurode.algorithms.base import Model, PredictOptions
from neurode.algorithms.handwriting.decoding import compute_error_rates, encode_text
from neurode.algorithms.handwriting.examples import prepare_examples
from neurode.algorithms.handwriting.network import BLOCKS, FEATURE_COUNT, SHORTCUT_WEIGHT, Network
from neurode.algorithms.handwriting.params import HandwritingParams
from neurode.algorithms.handwriting.phases import RecurrentPhase
from neurode.algorithms.handwriting.words import FRAME_WIDTH, resample_word
from neurode.data.batch import Batch
from neurode.data.io import read_table
from neurode.data.table import Table
from neurode.training.run import train_on_table
from neurode.training.spec import Split, TrainSpec

LINES, WORDS_PER_LINE = 6, 4


def transcribe_images(model: Model, images: list[bytes], lexicon: list[str] | None) -> list[dict]:
    rows = Batch(np.empty((len(images), 0)), images=images)
    return model.predict(rows, PredictOptions(lexicon=lexicon))


def compose_page(images: list[bytes], tilt: float, gap: int = 24) -> bytes:
    """Paste `images` unchanged into lines on a page, and rotate it by `tilt` degrees."""
    words = [Image.open(io.BytesIO(image)).convert("L") for image in images]
    cell_width, cell_height = words[0].width + gap, words[0].height + 4
    page = Image.new("L", (WORDS_PER_LINE * cell_width + gap, LINES * cell_height + 2 * gap), 255)
    for i, word in enumerate(words):
        page.paste(
            word, (gap + i % WORDS_PER_LINE * cell_width, gap + i // WORDS_PER_LINE * cell_height)
        )
    file = io.BytesIO()
    page.rotate(tilt, Image.Resampling.BICUBIC, expand=True, fillcolor=255).save(file, "PNG")
    return file.getvalue()


def evaluate_pages(model: Model, rows: Batch, lexicon: list[str] | None) -> list[list]:
    """Every word once, in a shuffled order, on pages tilted 5 degrees one way or the other."""
    size = LINES * WORDS_PER_LINE
    order = np.random.default_rng(0).permutation(len(rows))
    pages = [rows.take(page) for page in order[: len(order) // size * size].reshape(-1, size)]
    images = [compose_page(page.images, 5 * (-1) ** i) for i, page in enumerate(pages)]
    predictions = transcribe_images(model, images, lexicon)
    lines = [line for prediction in predictions for line in prediction["text"].splitlines()]
    rates = compute_error_rates(
        [" ".join(prediction["text"].split()) for prediction in predictions],
        [" ".join(page.texts) for page in pages],
    )
    complete_lines = sum(len(line.split()) == WORDS_PER_LINE for line in lines)
    name = "Tilted pages, " + ("lexicon" if lexicon else "no lexicon")
    return [
        [f"{name}: words right and in order", 1 - rates["word_error"], ""],
        [
            f"{name}: lines with the right word count",
            f"{complete_lines} of {LINES * len(pages)}",
            "",
        ],
    ]


def measure_accuracy(table: Table, reader: str) -> None:
    spec = TrainSpec(
        target="text",
        algorithm="handwriting",
        split=Split(column="split", test="test"),
        params={"reader": reader},
    )
    start = time.process_time()
    trained = train_on_table(table, spec)
    minutes = (time.process_time() - start) / 60
    model, test, metrics = trained.model, trained.held_out, trained.metrics
    lexicon = table.frame["text"].unique().sort().to_list()
    start = time.process_time()
    predictions = transcribe_images(model, test.images, lexicon)
    word_milliseconds = 1000 * (time.process_time() - start) / len(test)
    is_correct = np.array([prediction["text"] for prediction in predictions]) == test.texts
    is_confident = np.array([prediction["confidence"] > 0.9 for prediction in predictions])
    split_count = sum(
        len(prediction["words"]) > 1 for prediction in transcribe_images(model, test.images, None)
    )
    goals = ["<= 10", "<= 0.12", ">= 0.93"] if reader == "recurrent" else ["", "", ""]
    rows = [
        ["CPU minutes to train and score", minutes, goals[0]],
        ["Character error, no lexicon", metrics["character_error"], goals[1]],
        ["Words right, no lexicon", 1 - metrics["word_error"], ""],
        [f"Words right, lexicon of {len(lexicon):,}", is_correct.mean(), goals[2]],
        [
            "Of those with confidence over 0.9",
            f"{is_correct[is_confident].sum()} of {is_confident.sum()}",
            "",
        ],
        ["CPU milliseconds a word, lexicon", word_milliseconds, ""],
        ["Single words split, no lexicon", f"{split_count} of {len(test)}", ""],
        *evaluate_pages(model, test, None),
        *evaluate_pages(model, test, lexicon),
    ]
    if cuts := metrics.get("cuts"):
        rows += [
            ["Needed cuts that were proposed", f"{cuts['true']} of {cuts['needed']}", ""],
            ["False cuts removed", f"{cuts['false_removed']} of {cuts['false']}", ""],
            ["True cuts kept", f"{cuts['true_kept']} of {cuts['true']}", ""],
        ]
    print_table(f"DHSD test words, {reader} reader", ["Figure", "Neurode", "Goal"], rows)


def build_torch_step(network: Network, params: HandwritingParams, packed: bool):
    """The same layers, losses and optimiser. Padding the batch is often PyTorch's faster way,
    though its backward direction then reads the padding."""
    import torch
    from torch import nn
    from torch.nn.utils import rnn

    torch.set_num_threads(1)
    layers = []
    for block in BLOCKS:
        padding = (block.size - block.stride) // 2
        layers += [
            nn.Conv2d(block.inputs, block.outputs, block.size, block.stride, padding, bias=False)
        ]
        if block.pooled_axes:
            layers += [nn.MaxPool2d([1 + (axis in block.pooled_axes) for axis in (0, 1)])]
        layers += [nn.BatchNorm2d(block.outputs), nn.ReLU(inplace=True)]
    convolutions = nn.Sequential(*layers).to(memory_format=torch.channels_last)
    lstm = nn.LSTM(FEATURE_COUNT, network.units, bidirectional=True)
    output, shortcut = (nn.Linear(n, network.classes) for n in (2 * network.units, FEATURE_COUNT))
    weights = list(nn.ModuleList([convolutions, lstm, output, shortcut]).parameters())
    optimizer = torch.optim.AdamW(weights, params.learning_rate, fused=True)

    def step(images, labels, _rng) -> None:
        frames = [len(image) // FRAME_WIDTH for image in images]
        strip = torch.from_numpy(np.concatenate(images))[None, None]
        features = convolutions(strip)[0].permute(1, 2, 0).reshape(-1, FEATURE_COUNT)
        features = nn.functional.dropout(features, params.dropout / 2)
        features = rnn.pad_sequence(features.split(frames))
        if packed:
            inputs = rnn.pack_padded_sequence(features, frames, enforce_sorted=False)
            hidden = rnn.pad_packed_sequence(lstm(inputs)[0])[0]
        else:
            hidden = lstm(features)[0]
        texts = torch.from_numpy(np.concatenate(labels)), frames, [len(text) for text in labels]
        main, short = (
            nn.functional.ctc_loss(logits.log_softmax(2), *texts, reduction="sum")
            for logits in (
                output(nn.functional.dropout(hidden, params.dropout)),
                shortcut(features),
            )
        )
        optimizer.zero_grad()
        (main + SHORTCUT_WEIGHT * short).backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()

    return step


def measure_speed(table: Table) -> None:
    from threadpoolctl import threadpool_limits

    params, rng, sample = HandwritingParams(), np.random.default_rng(0), table.frame[::17]
    images, texts = sample["file"].to_list(), sample["text"].to_list()
    examples = prepare_examples(Batch(np.empty((len(images), 0)), images=images, texts=texts))
    alphabet = "".join(sorted(set("".join(table.frame["text"]))))
    network = Network(len(alphabet) + 1, params.units, gated=True, bidirectional=True)
    words = [(resample_word(e.word, e.min_frames), encode_text(e.text, alphabet)) for e in examples]
    size = params.batch_size
    batches = [list(zip(*words[i : i + size], strict=True)) for i in range(0, 20 * size, size)]
    steps = {
        "Neurode": RecurrentPhase(network, network.initialize_weights(rng), params, 1000).step,
        "PyTorch, packed": build_torch_step(network, params, packed=True),
        "PyTorch, padded": build_torch_step(network, params, packed=False),
    }
    best = dict.fromkeys(steps, np.inf)
    with threadpool_limits(1):
        for _ in range(5):
            for name, step in steps.items():
                start = time.process_time()
                for batch in batches:
                    step(*batch, rng)
                best[name] = min(best[name], 1000 * (time.process_time() - start) / len(batches))
    print_table(
        f"One training step of {size} words on one core (goal: no slower than PyTorch)",
        ["", "CPU milliseconds", "Times Neurode's"],
        [
            [name, milliseconds, milliseconds / best["Neurode"]]
            for name, milliseconds in best.items()
        ],
    )


def main() -> None:
    parser = create_parser(__doc__)
    sections = ["speed", "recurrent", "segmenting"]
    parser.add_argument("--only", choices=sections, help="each reader trains for minutes")
    options = parser.parse_args()
    path = Path(options.data, "handwritten_words_dhsd.zip")
    table = read_table(path, path.name)
    for section in [options.only] if options.only else sections:
        if section == "speed":
            measure_speed(table)
        else:
            measure_accuracy(table, section)


if __name__ == "__main__":
    main()
