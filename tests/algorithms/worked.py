"""Worked examples of the single-layer rules, as tables and job requests.

Most start from Zurada, Introduction to Artificial Neural Systems (1992). His example 2.5 has no
factor of a half, so its rate of 0.1 is 0.2 here.
"""

import json
from pathlib import Path

import numpy as np
import polars as pl

EXAMPLES = json.loads(Path(__file__).with_name("worked_examples.json").read_text())


def make_truth_table(outputs):
    return pl.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "out": outputs})


AND, XOR = make_truth_table([0, 0, 0, 1]), make_truth_table([0, 1, 1, 0])


def make_example_frame(example):
    frame = pl.from_numpy(np.array(example["inputs"], float), orient="row")
    targets = example["targets"]
    return frame if targets is None else frame.with_columns(d=pl.Series(targets))


def make_example_request(example, **params):
    params = {"scaling": "none", "shuffle": False, **example["params"], **params}
    target = {} if example["targets"] is None else {"target": "d", "task": "classification"}
    return {"algorithm": example["algorithm"], "validation": 0, "params": params, **target}
