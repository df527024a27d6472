"""From the rows of a request to examples for the replay buffer."""

import numpy as np

from neurode.algorithms.base import Model
from neurode.arrays import F64, Ints
from neurode.data.batch import Batch
from neurode.learning import label_checks
from neurode.learning.buffer import HELD, NO_KEY, ReplayBuffer, build_record_type
from neurode.learning.reference import Reference


def find_prediction_indexes(rows: Batch, prediction_count: int, examples: Ints) -> Ints:
    """The indexes of the predictions that `examples` of `rows` have, in that order."""
    if prediction_count == len(rows):
        return examples
    steps = Batch(np.arange(float(prediction_count)), sequence_offsets=rows.sequence_offsets)
    return steps.take(examples).features.astype(np.int64)


def average_by_example(rows: Batch, values: F64) -> F64:
    """[predictions, ...] to [examples, ...]."""
    if len(values) == len(rows):
        return values
    sums = np.add.reduceat(values, rows.offsets[:-1])
    return np.asarray((sums.T / np.diff(rows.offsets)).T)


def shuffle_canonically(rows: Batch, rng: np.random.Generator) -> Ints:
    """A random order of the examples that does not depend on the order they were sent in."""
    digests = np.add.reduceat(_hash_rows(rows.features), rows.offsets[:-1])
    if rows.targets is not None:
        is_per_row = len(rows.targets) == len(rows.features)
        starts = rows.offsets[:-1] if is_per_row else np.arange(len(rows))
        digests += np.add.reduceat(_hash_rows(rows.targets), starts) * np.uint64(3)
    return rng.permutation(np.argsort(digests))


def _hash_rows(values: F64) -> np.ndarray:
    """The sum over each row of the SplitMix64 finalizer, salted by column."""
    bits = np.ascontiguousarray(values).view(np.uint64)
    bits = bits + np.arange(bits.shape[1], dtype=np.uint64) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return np.asarray((bits ^ (bits >> 31)).sum(axis=1))


def build_examples(
    reference: Reference, rows: Batch, outputs: tuple[F64, F64], keys: Ints | None, request: int
) -> ReplayBuffer:
    """`rows` have targets in output space. `outputs` are the served and the frozen model's."""
    records = np.zeros(len(rows), build_record_type(len(reference.schema.output_names)))
    records["request"], records["status"], records["weight"] = request, HELD, 1
    records["key"] = NO_KEY if keys is None else keys
    if (targets := rows.targets) is not None:
        served, frozen = map(reference.calibrate, outputs)
        losses = np.column_stack([reference.compute_losses(targets, each) for each in outputs])
        shares = label_checks.compute_shares(reference, targets, frozen, served)
        evidence = label_checks.compute_evidence(reference, targets, served)
        for name, values in (("losses", losses), ("shares", shares), ("evidence", evidence)):
            records[name] = average_by_example(rows, values)
    return ReplayBuffer(rows, records)


def rescore_examples(reference: Reference, model: Model, buffer: ReplayBuffer) -> ReplayBuffer:
    """The same examples, as if they had arrived while `model` was served."""
    rows = buffer.rows
    served = np.asarray(model.compute_outputs(rows), np.float64)
    frozen = np.asarray(reference.frozen.compute_outputs(rows), np.float64)
    rescored = build_examples(reference, rows, (served, frozen), None, 0)
    for name in ("request", "key", "status", "weight"):
        rescored.records[name] = buffer.records[name]
    return rescored
