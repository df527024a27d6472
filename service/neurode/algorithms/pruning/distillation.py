"""Knowledge distillation of an ensemble, the teacher, into one pruned network, the student."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Annotated

import numpy as np

from neurode.algorithms.base import EpochMetrics, FitResult, Trainer, TrainingData
from neurode.algorithms.mlp.monotone import build_monotone_bounds
from neurode.algorithms.mlp.plain import create_divergence_error
from neurode.algorithms.pruning.models import (
    build_pruned_model,
    check_prunable,
    count_stored_weights,
    describe_size,
)
from neurode.algorithms.pruning.params import PruneParams
from neurode.algorithms.pruning.sparse import SparseNetwork
from neurode.algorithms.pruning.transfer_set import TransferSet, find_base_columns
from neurode.arrays import F64, Bools
from neurode.errors import InvalidInput
from neurode.kernels.dense import Network
from neurode.kernels.dense_descent import Optimizer, OptimizerConfig

_DEFAULT_TOLERANCE = 0.05
_DEFAULT_SIZE_FRACTION, _MIN_DEFAULT_WEIGHTS = 0.02, 300
_HIDDEN_SIZES = range(40, 129, 8)
_OVERSIZE_FACTOR = 1.5
"""A network that is pruned to a size fits better than one that starts at that size."""
_SCHEDULE_ROUNDS = 4
"""The rounds over which the learning rate falls to 0, in the first and in the last phase."""
_INITIAL_RATE, _RETRAINING_RATE, _L1_PENALTY = 0.01, 0.006, 2e-6
_ROUND_ROWS = 300_000
_MAX_ROUND_COST = 3e10
"""Weights times rows in one round. It keeps a round to seconds."""
_PRUNE_FRACTION, _MIN_PRUNE_FRACTION = 0.25, 0.1
_PHASES = ("distil", "shrink", "prune", "fine_tune")


class DistillationTrainer(Trainer):
    """Trains a dense student, removes inputs and units until it has `max_weights`, prunes links
    within `tolerance`, and fine-tunes what is left. Only the teacher's outputs steer it."""

    _student: Annotated[SparseNetwork, "student"]
    _phase_index: Annotated[int, "phase"] = 0
    _round_count: Annotated[int, "rounds"] = 0
    _phase_rounds: Annotated[int, "phase_rounds"] = 0
    _prune_fraction: Annotated[float, "prune_fraction"] = _PRUNE_FRACTION
    _max_ratios: Annotated[F64 | None, "max_ratios"] = None
    """The bounds on `TransferSet.estimate_error_ratios`, once the dense student is trained."""

    def __init__(self, data: TrainingData, params: PruneParams) -> None:
        self._data, self._params, self._teacher = data, params, check_prunable(data.parent)
        default = math.ceil(_DEFAULT_SIZE_FRACTION * describe_size(self._teacher)["weights"]) - 1
        self._max_weights = params.max_weights or max(default, _MIN_DEFAULT_WEIGHTS)
        self._student = self._create_student()

    @cached_property
    def _rows(self) -> TransferSet:
        rng = np.random.default_rng(self._data.seed)
        return TransferSet.build(self._teacher, self._data.train, rng)

    @property
    def is_finished(self) -> bool:
        return self._phase_index == len(_PHASES)

    def run_epoch(self) -> EpochMetrics:
        phase, steps = _PHASES[self._phase_index], (self._distil_teacher, self._shrink_layers)
        run_round = (*steps, self._prune_links, self._fine_tune)[self._phase_index]
        self._round_count, self._phase_rounds = self._round_count + 1, self._phase_rounds + 1
        if not run_round():
            self._phase_index, self._phase_rounds = self._phase_index + 1, 0
        loss = float(self._rows.estimate_error_ratios(self._student).mean())
        if not math.isfinite(loss):
            raise create_divergence_error(_INITIAL_RATE)
        if self.is_finished:
            self._unscale_outputs()
            del self._rows
        phase_fraction = self._phase_rounds / (self._phase_rounds + _SCHEDULE_ROUNDS)
        fraction = (self._phase_index + phase_fraction) / len(_PHASES)
        epochs = self._round_count + _SCHEDULE_ROUNDS * (len(_PHASES) - self._phase_index)
        return EpochMetrics(self._round_count, epochs, None, loss, phase, fraction)

    def get_result(self) -> FitResult:
        model, report = build_pruned_model(self._teacher, self._student, self._data.train)
        reason = "max_epochs" if self._can_prune() else "nothing_left_to_prune"
        return FitResult(model, reason, report=report)

    def _create_student(self) -> SparseNetwork:
        teacher, encoder = self._teacher, self._teacher.encoder
        members, units = teacher.ensemble.members, teacher.ensemble.output_count
        is_linear = all(len(member.sizes) == 2 for member in members)
        for hidden_size in _HIDDEN_SIZES:
            sizes = [encoder.width, *([] if is_linear else [hidden_size] * 2), units]
            if count_stored_weights(sizes) >= _OVERSIZE_FACTOR * self._max_weights:
                break
        if self._max_weights < (minimum := count_stored_weights([1] * len(sizes[1:]) + [units])):
            constraint = f"must be at least {minimum} for this model, got {self._max_weights}"
            raise InvalidInput("invalid_params", f"'params.max_weights' {constraint}.")
        activation, output = "elu" if self._data.monotone else "silu", members[0].output_activation
        rng = np.random.default_rng([self._data.seed, 0])
        network = Network.create_random(sizes, activation, output, rng)
        base_columns, factors = find_base_columns(encoder), np.full((encoder.width, 1), 0.1)
        factors[base_columns] = math.sqrt(encoder.width / len(base_columns))
        network.get_layers()[0].weights[:] *= factors
        bounds = build_monotone_bounds(self._data, encoder, network)
        return SparseNetwork.from_dense(network, bounds)

    # Each phase's method runs one round, and returns whether the phase continues.

    def _distil_teacher(self) -> bool:
        if self._phase_rounds == 1:
            # Training would leave the random weights of a constant input, such as an unused flag.
            removed = [np.zeros_like(mask) for mask in self._student.masks]
            removed[0][np.ptp(self._rows.x, axis=0) == 0] = True
            layer_inputs = self._student.compute_layer_inputs(self._rows.validation_inputs)
            self._student = self._student.prune_links(removed, layer_inputs)
        self._student = self._train(self._student, self._get_rates(_INITIAL_RATE), _L1_PENALTY)
        tolerance = _DEFAULT_TOLERANCE if self._params.tolerance is None else self._params.tolerance
        self._max_ratios = self._rows.estimate_error_ratios(self._student) * (1 + tolerance)
        return self._phase_rounds < _SCHEDULE_ROUNDS

    def _shrink_layers(self) -> bool:
        weight_count = count_stored_weights(self._student.network.sizes)
        if weight_count > self._max_weights:
            max_weights = max(int((1 - _PRUNE_FRACTION) * weight_count), self._max_weights)
            self._student = self._prune_and_retrain(max_weights)
        return count_stored_weights(self._student.network.sizes) > self._max_weights

    def _prune_links(self) -> bool:
        assert self._max_ratios is not None
        candidate = self._prune_and_retrain(None)
        if (self._rows.estimate_error_ratios(candidate) <= self._max_ratios).all():
            self._student = candidate
        else:
            self._prune_fraction /= 2
        return self._can_prune() and self._phase_rounds < self._params.rounds

    def _fine_tune(self) -> bool:
        self._student = self._train(self._student, self._get_rates(_RETRAINING_RATE), 0)
        return self._phase_rounds < _SCHEDULE_ROUNDS

    def _can_prune(self) -> bool:
        return self._prune_fraction >= _MIN_PRUNE_FRACTION and self._student.link_count > 0

    def _prune_and_retrain(self, max_weights: int | None) -> SparseNetwork:
        """Remove whole inputs and units down to `max_weights`, or with None, single links."""
        student = self._student.center_output_weights()
        layer_inputs = student.compute_layer_inputs(self._rows.validation_inputs)
        saliences = student.compute_saliences(layer_inputs)
        if max_weights is not None:
            removed = _select_units(student.network.sizes, saliences, max_weights)
        else:
            active = np.concatenate(saliences, None)[np.concatenate(student.masks, None)]
            threshold = np.quantile(active, self._prune_fraction) if len(active) else 0
            removed = [salience <= threshold for salience in saliences]
        pruned = student.prune_links(removed, layer_inputs)
        return self._train(pruned, (_RETRAINING_RATE, 0), _L1_PENALTY)

    def _get_rates(self, peak_rate: float) -> tuple[float, float]:
        remaining, step = _SCHEDULE_ROUNDS - self._phase_rounds, peak_rate / _SCHEDULE_ROUNDS
        return step * (remaining + 1), step * remaining

    def _train(
        self, student: SparseNetwork, rates: tuple[float, float], l1_penalty: float
    ) -> SparseNetwork:
        """Return a copy that has trained for one round, from the first of `rates` to the second."""
        network, rows = student.network.copy(), self._rows
        config = OptimizerConfig(learning_rate=1, batch_size=64, beta2=0.99, l1=l1_penalty)
        row_count = min(_ROUND_ROWS, int(_MAX_ROUND_COST / network.weights.size))
        rng = np.random.default_rng([self._data.seed, self._round_count])
        order, x = rng.integers(rows.train_count, size=row_count), student.select_inputs(rows.x)
        optimizer = Optimizer(network, config, bounds=student.bounds)
        optimizer.train_epoch(x, rows.targets, order, rates=rates, link=rows.link.parameters)
        return replace(student, network=network)

    def _unscale_outputs(self) -> None:
        for array in self._student.network.get_layers()[-1]:
            array[:] /= self._rows.scales


def _select_units(sizes: list[int], saliences: list[F64], max_weights: int) -> list[Bools]:
    """Per layer, [inputs, units]: the outgoing links of the inputs and hidden units that have the
    least salience for their weights. Without them the network has at most `max_weights`."""
    sizes, removed = list(sizes), [np.zeros(salience.shape, bool) for salience in saliences]
    costs = np.add(sizes[1:], [0, *sizes[:-2]])
    ranking = sorted(
        (score / costs[depth], depth, index)
        for depth, salience in enumerate(saliences)
        for index, score in enumerate(np.square(salience).sum(axis=1))
    )
    for _, depth, index in ranking:
        if count_stored_weights(sizes) > max_weights and sizes[depth] > 1:
            sizes[depth] -= 1
            removed[depth][index] = True
    return removed
