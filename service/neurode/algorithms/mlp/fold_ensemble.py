"""The networks of one configuration: one per fold, each with its best weights so far."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from neurode.algorithms.base import TrainingData
from neurode.algorithms.mlp.batch_loader import EncodedBatch
from neurode.algorithms.mlp.features import Features
from neurode.algorithms.mlp.member_configs import MemberConfig
from neurode.algorithms.mlp.monotone import build_monotone_bounds
from neurode.algorithms.mlp.objective import Objective, compute_softmax
from neurode.algorithms.mlp.schedule import Schedule
from neurode.arrays import F32, F64, Bools, Floats, Ints
from neurode.data.targets import average_present, compute_residuals
from neurode.kernels.dense import Network
from neurode.kernels.dense_descent import Optimizer
from neurode.state import Resumable, State

_BALANCE_COUNT, _BALANCE_ROWS = 64, 1000
_MIN_VARIANCE = 0.003
"""Added to a standardized target's squared error, so that an exact fit does not dominate."""
_LOGIT_SCALES = (1.0, 0.7, 0.45)
_TIE_RATIO = 1.02
"""A classifier keeps its latest weights within this multiple of its lowest error. Averaging the
folds' networks removes much of the variance that later epochs add to each."""


class MemberEpoch(NamedTuple):
    train_loss: float
    change: float
    """The largest change of an averaged weight."""
    held_out_loss: float = 0.0
    held_out_errors: F64 | None = None
    """Both are summed over the member's held-out rows."""


class FoldEnsemble(Resumable):
    optimizers: Annotated[list[Optimizer], "descents"]
    last_improvement_epoch: Annotated[int, "last_improvement"] = 0
    is_stopped: Annotated[bool, "is_stopped"] = False

    def __init__(
        self,
        data: TrainingData,
        features: Features,
        config: MemberConfig,
        member_count: int,
        objective: Objective,
        is_zero_input: Bools,
        held_out: list[EncodedBatch],
    ) -> None:
        """`held_out` has a batch for each member, or none."""
        self.config, self._objective, self._link = config, objective, objective.link
        self._held_out = [self._whiten(batch) for batch in held_out]
        self._row_count = len(data.train)
        self._whole_batch: EncodedBatch | None = None
        """The whitened rows, if every epoch has all of them."""
        self.optimizers = []
        for member in range(member_count):
            rng = np.random.default_rng([data.seed, member, *config.name.encode()])
            network = Network.create_random(config.sizes, config.activation, objective.output, rng)
            first, *_, last = network.get_layers()
            if config.whitening is None:
                first.weights[features.base_width :] *= 0.2
                first.weights[is_zero_input[: network.input_count]] = 0
            last.weights[:] *= 0.3
            last.biases[:] = objective.prior
            bounds = build_monotone_bounds(data, features.encoder, network)
            seed = int(rng.integers(2**31))
            self.optimizers.append(
                Optimizer(network, config.optimizer, seed, bounds, config.gates, config.ramps)
            )
        self._scales = np.ones((member_count, config.sizes[-1]), np.float32)
        """The factors by which each member's targets are multiplied during training."""
        self._averages = np.stack([optimizer.fold_gates() for optimizer in self.optimizers])
        self._best_weights = self._averages.copy()
        self._best_errors = np.full(member_count, np.inf)
        self.best_epochs = np.zeros(member_count, np.int64)
        self._scratch = [optimizer.network.copy() for optimizer in self.optimizers]

    def create_epoch_tasks(
        self, batch: EncodedBatch, orders: list[Ints], epoch: int, schedule: Schedule
    ) -> list[Callable[[], MemberEpoch]]:
        """A task for each member, which trains and validates it. They share no mutable state."""
        batch = self._whole_batch or self._whiten(batch)
        if len(batch.x) == self._row_count:
            self._whole_batch = batch
        run = partial(self._run_member, batch, epoch, schedule)
        return [partial(run, member, order) for member, order in enumerate(orders)]

    def _run_member(
        self, batch: EncodedBatch, epoch: int, schedule: Schedule, member: int, order: Ints
    ) -> MemberEpoch:
        config, optimizer, scales = self.config, self.optimizers[member], self._scales[member]
        rates = schedule.compute_rate_factors(epoch, has_ramps=config.ramps.feature_count > 0)
        should_balance = epoch and epoch % max(schedule.max_epochs // _BALANCE_COUNT, 1) == 0
        with np.errstate(all="ignore"):
            if config.is_balanced and should_balance and len(order):
                self._balance_targets(member, batch, order[:: len(order) // _BALANCE_ROWS + 1])
            targets = batch.targets * scales if config.is_balanced else batch.targets
            link = self._link.rescale(scales).parameters
            loss = optimizer.train_epoch(
                batch.x, targets, order, batch.row_weights, rates, link=link
            )
            step = optimizer.fold_gates()
            if config.is_balanced:
                _scale_outputs(optimizer.network, step, 1 / scales)
            step -= self._averages[member]
            step *= schedule.compute_ema_rate(epoch)
            self._averages[member] += step
            change = float(np.abs(step, out=step).max())
            return MemberEpoch(loss, change, *(self._validate(member) if self._held_out else ()))

    def _validate(self, member: int) -> tuple[float, F64]:
        x, targets, row_weights = self._held_out[member]
        outputs = self._compute_averaged_outputs(member, x)
        loss = len(x) and len(x) * self._scratch[member].compute_loss(outputs, targets, row_weights)
        if self._objective.is_classification:
            squares = self._compute_tempered_errors(outputs, targets)
        else:
            squares = np.square(compute_residuals(outputs, targets))
        return loss, row_weights @ squares if row_weights.size else squares.sum(axis=0)

    def _compute_averaged_outputs(self, member: int, x: F32) -> F32:
        network = self._scratch[member]
        network.weights[:] = self._averages[member]
        return self._link.compute_means(network.compute_outputs(x, self.config.ramps))

    def record_epoch(
        self, results: Sequence[MemberEpoch], epoch: int, *, has_folds: bool
    ) -> float | None:
        """Keep the weights if they are the best so far, and return the held-out loss.

        With `has_folds`, a member's best epoch is selected on the other members' folds, so that
        its out-of-fold outputs stay unbiased.
        """
        if not (held_out := self._held_out):
            self._update_best(1 - epoch, epoch)  # the latest weights always win
            return None
        errors = np.array([result.held_out_errors for result in results])
        row_count = sum(len(batch.x) for batch in held_out)
        errors = errors.sum(axis=0) - errors * has_folds
        if self.config.is_balanced:
            # Equal relative improvements count equally for every target value.
            counts = sum((~np.isnan(batch.targets)).sum(axis=0) for batch in held_out)
            errors = np.log(errors / np.maximum(counts, 1) + _MIN_VARIANCE) * (counts / row_count)
        if self._objective.is_classification:
            self._update_best(errors.min(axis=1), epoch, _TIE_RATIO)
        else:
            self._update_best(errors.sum(axis=1), epoch)
        return sum(result.held_out_loss for result in results) / row_count

    def _compute_tempered_errors(self, probabilities: F32, targets: F32) -> F64:
        """[rows, scales]: Brier scores with the logits scaled towards the prior. The blend corrects
        overconfidence in this way, so overconfidence alone must not stop training."""
        prior = self._objective.prior
        logits = np.log(probabilities + 1e-30, order="F") - prior
        targets = np.asfortranarray(targets)
        differences = (compute_softmax(prior + scale * logits) - targets for scale in _LOGIT_SCALES)
        return np.column_stack([np.square(each).sum(axis=1) for each in differences])

    def _update_best(self, errors: F64 | float, epoch: int, tie_ratio: float = 1) -> None:
        is_kept = errors < tie_ratio * self._best_errors
        self._best_weights[is_kept], self.best_epochs[is_kept] = self._averages[is_kept], epoch
        if np.any(errors < self._best_errors):
            self.last_improvement_epoch = epoch
        self._best_errors = np.minimum(self._best_errors, errors)

    def compute_logits(self, fold: int, x: F32) -> F32:
        return self._build_network(fold, "identity").compute_outputs(x, self.config.ramps)

    def build_networks(self, output: str) -> list[Network]:
        """Each fold's best network, which reads the encoded columns."""
        return [self._build_network(fold, output) for fold in range(len(self.optimizers))]

    def _build_network(self, fold: int, output: str) -> Network:
        config = self.config
        network = Network(config.sizes, config.activation, output)
        network.weights[:] = self._best_weights[fold]
        return config.whitening.merge_into(network) if config.whitening else network

    def _whiten(self, batch: EncodedBatch) -> EncodedBatch:
        whitening = self.config.whitening
        return batch._replace(x=whitening.apply(batch.x)) if whitening else batch

    def get_state(self) -> State:
        return super().get_state() | {"arrays": [a.copy() for a in self._get_state_arrays()]}

    def restore_state(self, state: State) -> None:
        super().restore_state(state)
        for array, saved in zip(self._get_state_arrays(), state["arrays"], strict=True):
            array[:] = saved

    def _get_state_arrays(self) -> tuple[NDArray[Any], ...]:
        return self._averages, self._best_weights, self._best_errors, self.best_epochs, self._scales

    def _balance_targets(self, member: int, batch: EncodedBatch, rows: Ints) -> None:
        """Weight each target by the inverse of its squared error on the training `rows`. Otherwise
        the hidden units spend their capacity on the noisiest target.

        The member's predictions and the magnitude of its loss stay the same.
        """
        targets = batch.targets[rows]
        residuals = self._compute_averaged_outputs(member, batch.x[rows]) - targets
        errors = average_present(np.square(residuals, dtype=np.float64), targets) + 1e-12
        weights = 1 / (errors + _MIN_VARIANCE)
        scales = np.sqrt(weights * errors.sum() / (weights @ errors))
        network = self.optimizers[member].network
        _scale_outputs(network, network.weights, scales / self._scales[member])
        self._scales[member] = scales


def _scale_outputs(network: Network, flat: F32, factors: Floats) -> None:
    for array in network.get_layers(flat)[-1]:
        array[:] *= factors
