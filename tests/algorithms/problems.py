"""A tiny training case for every task of every algorithm, built from its declaration."""

import base64
import io
from dataclasses import dataclass

import numpy as np
import polars as pl
from PIL import Image, ImageDraw

from neurode.algorithms import registry
from neurode.algorithms.base import Algorithm
from neurode.data.table import Column, Table
from neurode.training.spec import TrainSpec

EPOCHS = 4
_TARGETS = {"classification": "label", "regression": ["torque", "heat"], "transcription": "text"}
_COLUMN_TYPES = {pl.String: "category", pl.Binary: "image"}


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    algorithm: Algorithm
    spec: TrainSpec
    table: Table

    def get_examples(self):
        """Each example as the JSON rows that a caller would send, with its targets."""
        frame, sequence = self.table.frame, self.spec.sequence
        parts = frame.partition_by(sequence.id) if sequence else frame.iter_slices(1)
        return [[_encode_json_row(row) for row in part.to_dicts()] for part in parts]


def _encode_json_row(row):
    return {
        name: base64.b64encode(value).decode() if isinstance(value, bytes) else value
        for name, value in row.items()
    }


def _generate_measurements(rng, rows):
    """Numbers, categories, missing values and a constant, with targets that depend on them."""
    speed, load = rng.normal(size=(2, rows))
    fuel = rng.choice(["diesel", "petrol", "gas"], rows)
    torque = 2 * speed + (fuel == "gas") + 0.1 * rng.normal(size=rows)
    return pl.DataFrame(
        {
            "speed": 3000 + 500 * speed,
            "load": pl.Series(np.where(rng.random(rows) < 0.1, np.nan, load), nan_to_null=True),
            "fuel": [None if rng.random() < 0.1 else str(name) for name in fuel],
            "constant": np.full(rows, 7.0),
            "label": np.where(torque + rng.normal(size=rows) > 0.5, "high", "low"),
            "torque": torque,
            "heat": 80 + load - speed,
        }
    )


def _generate_sequences(rng, per):
    lengths = rng.integers(3, 8, 40)
    frame = _generate_measurements(rng, lengths.sum()).with_columns(
        run=np.repeat([f"r{i}" for i in range(len(lengths))], lengths),
        step=np.concatenate([np.arange(length) for length in lengths]),
    )
    last = pl.col("label", "torque", "heat").last().over("run")
    return frame.with_columns(last) if per == "sequence" else frame


def _generate_signatures(rng):
    """A forger draws nearly the same shape, slowly and unevenly."""
    parts = []
    for signer in range(6):
        frequencies = rng.uniform(1, 3, 2)
        for attempt in range(10):
            is_forged = attempt >= 7
            points = rng.integers(20, 26) + 10 * is_forged
            progress = np.linspace(0, 1, points) ** (1.5 if is_forged else 1)
            x, y = np.sin(6 * frequencies[:, None] * progress) + rng.normal(0, 0.03, (2, points))
            part = {
                "run": f"{signer}-{attempt}",
                "signer": f"s{signer}",
                "step": np.arange(points),
                "x": 100 * (x + 3 * progress),
                "y": 100 * y,
                "time_ms": 10.0 * np.arange(points),
                "pressure": 500 + 100 * (rng.normal(size=points) if is_forged else x),
                "label": "forged" if is_forged else "genuine",
            }
            parts.append(pl.DataFrame(part))
    return pl.concat(parts)


def _generate_words(rng):
    texts = ["".join(rng.choice(list("hot"), rng.integers(2, 4))) for _ in range(16)]
    return pl.DataFrame({"file": [_render_text(text) for text in texts], "text": texts})


def _render_text(text):
    image, file = Image.new("L", (64, 32), 255), io.BytesIO()
    ImageDraw.Draw(image).text((4, 2), text, fill=0, font_size=22)
    image.save(file, "PNG")
    return file.getvalue()


def _create_case(algorithm, task, variant="", per="sequence", **params):
    rng = np.random.default_rng(0)
    request = {"features": ["speed", "load", "fuel", "constant"]}
    sequence = {"id": "run", "order": "step", "per": per}
    if algorithm.reads == "image":
        frame, request = _generate_words(rng), {}
    elif "verify" in algorithm.capabilities:
        frame, request = _generate_signatures(rng), {"group": "signer", "sequence": sequence}
    elif algorithm.reads == "sequence":
        frame, request["sequence"] = _generate_sequences(rng, per), sequence
    else:
        frame = _generate_measurements(rng, 80)
    columns = [
        Column(name=s.name, type=_COLUMN_TYPES.get(type(s.dtype), "number"), missing=s.null_count())
        for s in frame
    ]
    if "epochs" in algorithm.params.model_fields:
        params["epochs"] = EPOCHS
    spec = TrainSpec(
        algorithm=algorithm.name,
        task=task,
        target=_TARGETS.get(task),
        params=params,
        **request,
    )
    name = "-".join(filter(None, [algorithm.name, task, variant]))
    return Case(name, algorithm, spec, Table(frame, columns))


def generate_cases():
    for algorithm in registry.list_algorithms():
        for task in algorithm.tasks:
            yield _create_case(algorithm, task)
            if algorithm.name == "mlp":
                yield _create_case(algorithm, task, "plain", hidden=[6])
            if algorithm.reads == "sequence" and "verify" not in algorithm.capabilities:
                yield _create_case(algorithm, task, "each step", per="step")
