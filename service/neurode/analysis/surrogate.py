"""A small network that imitates a model on the mixtures of two rows that Shapley values need."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from neurode.algorithms.base import Model
from neurode.algorithms.validation import check_array, check_condition
from neurode.analysis.columns import compute_outputs, compute_scales
from neurode.analysis.surrogate_training import copy_hidden_units, flatten_knots, train_network
from neurode.arrays import F32, F64, Ints
from neurode.data.batch import Batch
from neurode.data.schema import Feature, Schema
from neurode.kernels.surrogate import UNITS, locate_inputs
from neurode.state import Stored

MAX_INPUTS = 200
"""At most 256, as a feature's index is stored in a byte."""
_MIN_KNOTS, _MAX_KNOTS, _MAX_TOTAL_KNOTS = 4, 32, 512
_MAX_CATEGORIES = 64
_MIXTURES_PER_ROW = 7
"""So that fitting stays a small fraction of training."""
_MIN_MIXTURES_PER_INPUT, _MAX_MIXTURES, _MAX_MIXED_VALUES = 250, 32_000, 700_000
_RANDOM_START_FACTOR = 4
"""Without hidden units to start from, the same fit takes this many times the mixtures."""
_MIN_PROBABILITY, _MIN_GAIN = 1e-6, 0.1
_PROBE_STRIDE = 4
_MAX_DRIFT = 0.2
"""The standard deviation of the change in an output, over that of the output."""


@dataclass(frozen=True, eq=False)
class Surrogate(Stored):
    """`neurode.kernels.surrogate` describes the network. A class has its own sigmoid output."""

    knots: Annotated[list[F64], "knots"]
    """For each input, the ascending values that have a row in `table`."""
    table: Annotated[F32, "table"]
    """For each input, a row for a missing value and one for each knot. Then a row of padding."""
    head: Annotated[F32, "head"]
    scales: Annotated[F64, "scales"]
    """[outputs]: the unit of each output. It has no offset, which no contribution depends on."""
    gain: Annotated[float, "gain"]
    """The factor from the network's outputs to logits, or 0 for regression."""
    probe_outputs: Annotated[F64, "probe_outputs"]
    """[probes, outputs]: the model's outputs for every `_PROBE_STRIDE`-th background row."""

    @classmethod
    def fit(cls, model: Model, sample: F64, background: F64) -> Surrogate:
        """Train on mixtures of a row of `sample` and a row of `background`."""
        schema, mixtures = model.schema, _sample_mixtures(model, sample, background)
        knot_count = min(max(_MAX_TOTAL_KNOTS // len(schema.inputs), _MIN_KNOTS), _MAX_KNOTS)
        columns = zip(schema.inputs, background.T, strict=True)
        knots = [_choose_knots(feature, values, knot_count) for feature, values in columns]
        outputs = compute_outputs(model, mixtures)
        if schema.classes:
            clipped = outputs.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
            logits, scales = np.log(clipped / (1 - clipped)), np.ones(outputs.shape[1])
            gain = max(float(logits.std(axis=0).mean()), _MIN_GAIN)
            targets = np.asarray(logits / gain, np.float32)
        else:
            magnitudes = np.abs(outputs).max(axis=0) + 1e-300  # so that squares cannot overflow
            gain, scales = 0.0, magnitudes * compute_scales(outputs / magnitudes)
            targets = np.asarray(outputs / scales - (outputs / scales).mean(axis=0), np.float32)
        initial = copy_hidden_units(model, knots, mixtures, targets)
        positions = _locate(*flatten_knots(knots), mixtures)
        network = train_network(schema, knots, positions, targets, gain, initial)
        probe_outputs = compute_outputs(model, background[::_PROBE_STRIDE].copy())
        return cls(knots, *network, scales, gain, probe_outputs)

    def is_stale(self, background_outputs: F64) -> bool:
        """Whether `background_outputs` are far from those of the model that was imitated."""
        changes = (background_outputs[::_PROBE_STRIDE] - self.probe_outputs) / self.scales
        variance = (self.probe_outputs / self.scales).var(axis=0).sum()
        return bool(changes.var(axis=0).sum() > _MAX_DRIFT**2 * variance)

    def locate(self, inputs: F64) -> F32:
        """Return the positions of `inputs` [rows, inputs] in `table`."""
        return _locate(*self._flat_knots, inputs)

    @cached_property
    def _flat_knots(self) -> tuple[F64, Ints]:
        return flatten_knots(self.knots)

    def validate_state(self, schema: Schema, background_count: int) -> None:
        output_count = len(schema.output_names)
        check_condition(len(self.knots) == len(schema.inputs) <= MAX_INPUTS, "surrogate")
        for knots in self.knots:
            check_array("surrogate", knots, np.float64, None)
            check_condition(len(knots) > 0, "surrogate")
        check_array("surrogate", self.table, np.float32, len(self._flat_knots[0]) + 1, UNITS)
        check_array("surrogate", self.head, np.float32, output_count, UNITS + 1)
        check_array("surrogate", self.scales, np.float64, output_count)
        check_condition(bool((self.scales > 0).all()), "surrogate")
        check_condition(isinstance(self.gain, float) and 0 <= self.gain < np.inf, "surrogate")
        probe_count = len(range(0, background_count, _PROBE_STRIDE))
        check_array("surrogate", self.probe_outputs, np.float64, probe_count, output_count)


def _sample_mixtures(model: Model, sample: F64, background: F64) -> F64:
    schema, rng, input_count = model.schema, np.random.default_rng(0), sample.shape[1]
    count = max(_MIXTURES_PER_ROW * len(sample), _MIN_MIXTURES_PER_INPUT * input_count)
    count = min(count, _MAX_MIXTURES, _MAX_MIXED_VALUES // input_count)
    if not model.compute_hidden_sums(Batch(sample[:1].copy())).size:
        count *= _RANDOM_START_FACTOR
    rows, origins = rng.integers([[len(sample)], [len(background)]], size=(2, count))
    coalitions = rng.random((count, len(schema.features))) < rng.random((count, 1))
    masks = coalitions.take(schema.sources, axis=1)
    return np.asarray(np.where(masks, sample[rows], background[origins]))


def _choose_knots(feature: Feature, values: F64, count: int) -> F64:
    values = np.sort(values[~np.isnan(values)])
    if not len(values):
        return np.zeros(1)
    if feature.type == "category":
        codes, frequencies = np.unique(values, return_counts=True)
        return np.sort(codes[np.argsort(-frequencies, kind="stable")[:_MAX_CATEGORIES]])
    return np.unique(values[np.linspace(0, len(values) - 1, count + 1).astype(np.int64)])


def _locate(row_values: F64, offsets: Ints, inputs: F64) -> F32:
    positions = np.empty(inputs.shape, np.float32)
    locate_inputs(np.array(inputs, order="C"), row_values, offsets, positions)
    return positions
