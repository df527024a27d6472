"""The default ensemble: five networks of each of a few designs and two linear ones, blended."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from itertools import batched, chain
from typing import Annotated, NamedTuple

import numpy as np

from neurode.algorithms.base import EpochMetrics, FitResult, TrainingData
from neurode.algorithms.mlp.batch_loader import BatchLoader, EncodedBatch
from neurode.algorithms.mlp.blend import Blend, fit_blend
from neurode.algorithms.mlp.building import find_zero_inputs
from neurode.algorithms.mlp.features import fit_features
from neurode.algorithms.mlp.fold_ensemble import FoldEnsemble
from neurode.algorithms.mlp.held_out import Design, HeldOutRows
from neurode.algorithms.mlp.linear_members import LinearFitter, LinearMember
from neurode.algorithms.mlp.member_configs import FOLD_COUNT, check_params, choose_member_configs
from neurode.algorithms.mlp.model import MlpModel
from neurode.algorithms.mlp.monotone import build_monotone_bounds
from neurode.algorithms.mlp.objective import Objective, compute_softmax
from neurode.algorithms.mlp.output_transform import OutputTransform
from neurode.algorithms.mlp.params import MAX_WEIGHT, MlpParams
from neurode.algorithms.mlp.plain import create_divergence_error
from neurode.algorithms.mlp.schedule import Schedule
from neurode.algorithms.stopping import MAX_EPOCHS, EarlyStopping, StoppingTrainer
from neurode.arrays import F32, F64, Ints
from neurode.kernels.dense import Ensemble, Network
from neurode.parallel import run_in_parallel, start_task

_MAX_EPOCH_ROWS = 100_000
_MIN_PARALLEL_ROWS = 400
"""With fewer, an epoch is mostly Python, and threads would wait for the GIL."""
_MAX_FIXED_SCHEDULE_ROWS = 2500
"""A smaller table trains quickly, and has too few held-out rows to tell what can be skipped."""
_MIN_PASSES = 8
"""A shortened schedule still sees each row this many times."""
_MIN_TRAINED_SHARE, _PRECISE_GAIN = 0.1, 0.5
"""Above that gain, a regression keeps every configuration: the best one for precise targets is
often last until the learning rate has decayed."""
_ALL_FOLDS_SHARE = 0.35
"""A configuration with less of the blend serves proportionally fewer of its folds' networks. Their
variance counts by the square of the share, but their cost in every prediction counts in full."""
_PATIENCE_FRACTION = 0.3
"""The fraction of the schedule that a configuration may run without improving."""


class RefitSettings(NamedTuple):
    """The settings selected on held-out rows, for a refit that has none."""

    epochs: Ints
    """[configs]: the epoch at which each stops."""
    blend: Blend
    schedule_epochs: int


class EnsembleTrainer(StoppingTrainer):
    _groups: Annotated[list[FoldEnsemble], "committees"]
    _schedule: Annotated[Schedule, "schedule"]
    _is_precise: Annotated[bool, "is_precise"] = False

    def __init__(
        self,
        data: TrainingData,
        params: MlpParams,
        budget_fraction: float = 1,
        refit: RefitSettings | None = None,
    ) -> None:
        check_params(data, params)
        self._data, self._params, self._refit = data, params, refit
        schema, train, folds = data.schema, data.train, data.folds
        features = fit_features(data, params.scaling)
        self._encoder = encoder = features.encoder
        self._base_width = features.base_width
        output = "softmax" if schema.classes else "identity"
        self._transform = transform = OutputTransform.fit(schema, train, params, output)
        self._train_loader = BatchLoader(encoder, transform, train, features.training)
        self._epoch_rows = min(len(train), _MAX_EPOCH_ROWS, self._train_loader.max_cached_rows)
        self._objective = objective = Objective.fit(transform, train)
        self._member_count = FOLD_COUNT if folds is None else int(folds.max()) + 1
        self._held_out = None
        if rows := train if folds is not None else data.validation:
            override = features.held_out if rows is train else None
            loader = BatchLoader(encoder, transform, rows, override)
            self._held_out = HeldOutRows(data, loader, self._member_count)
        self._linear_tasks: list[Callable[[], LinearMember | None]] = []
        whitening = None
        # Only held-out rows can tell whether a linear member helps.
        if (self._held_out or refit) and params.epochs != 0:
            fitter = LinearFitter(data, features, self._train_loader, objective)
            get_additive, linear = start_task(fitter.fit_additive), fitter.fit_linear()
            self._linear_tasks = [lambda: linear, get_additive]
            whitening = fitter.fit_whitening(linear) if linear and not data.monotone else None
        configs, epochs = choose_member_configs(
            data, params, features, whitening, self._epoch_rows, budget_fraction
        )
        is_zero_input = find_zero_inputs(encoder, train.features)
        batches = self._held_out.batches if self._held_out else []
        self._groups = [
            FoldEnsemble(
                data, features, config, self._member_count, objective, is_zero_input, batches
            )
            for config in configs
        ]
        self._schedule = Schedule(epochs, refit.schedule_epochs if refit else epochs)
        is_large = len(train) > _MAX_FIXED_SCHEDULE_ROWS
        self._is_adaptive = is_large and bool(self._held_out) and params.epochs is None
        self._patience = params.patience or max(math.ceil(_PATIENCE_FRACTION * epochs), 3)
        # With held-out rows, each configuration stops early on its own.
        stopping_params = params.model_copy(update={"patience": None}) if self._held_out else params
        self._stopper = EarlyStopping(stopping_params, epochs=epochs, patience=MAX_EPOCHS)

    @cached_property
    def _designs(self) -> list[Design]:
        return [*self._groups, *filter(None, (get_member() for get_member in self._linear_tasks))]

    def run_epoch(self) -> EpochMetrics:
        stopper, schedule, has_folds = self._stopper, self._schedule, self._data.folds is not None
        epoch, (batch, orders) = self.epoch, self._sample_epoch()
        groups = self._get_active_groups()
        tasks = [group.create_epoch_tasks(batch, orders, epoch, schedule) for group in groups]
        is_long = len(orders[0]) >= _MIN_PARALLEL_ROWS
        results = run_in_parallel([*chain(*tasks)], is_worthwhile=is_long)
        losses: list[tuple[float, float | None]] = []
        for group, members in zip(groups, batched(results, len(orders), strict=True), strict=True):
            loss = sum(member.train_loss for member in members) / len(members)
            if not (math.isfinite(loss) and all(member.change <= MAX_WEIGHT for member in members)):
                raise create_divergence_error(group.config.optimizer.learning_rate)
            losses.append((loss, group.record_epoch(members, epoch + 1, has_folds=has_folds)))
        loss, validation_loss = min(losses, key=lambda pair: pair[1] or pair[0])
        stopper.record_epoch(loss, validation_loss, max(member.change for member in results))
        if self._is_adaptive and self.epoch in (schedule.pilot_epochs, schedule.epochs // 2):
            self._review_progress()
        if not (self.is_finished or self._get_active_groups()):
            stopper.progress.stop_reason = "no_improvement" if self._held_out else "max_epochs"
        return EpochMetrics(epoch + 1, schedule.epochs, loss, validation_loss)

    def select_refit_settings(self) -> RefitSettings:
        blend = self._fit_blend(self._compute_held_out_logits())
        epochs = np.array([np.median(group.best_epochs) for group in self._groups], np.int64)
        return RefitSettings(
            epochs * blend.weights[: len(epochs)].any(axis=1), blend, self._schedule.epochs
        )

    def get_result(self) -> FitResult:
        logits = self._compute_held_out_logits()
        blend = self._fit_blend(logits)
        networks: list[Network] = []
        member_weights = []
        for design, design_weights in zip(self._designs, blend.weights, strict=True):
            if design_weights.any():
                members = design.build_networks(self._objective.output)
                share = np.max(design_weights / blend.weights.sum(axis=0))
                del members[max(math.ceil(len(members) * share / _ALL_FOLDS_SHARE), 2) :]
                networks += members
                member_weights += [design_weights / len(members)] * len(members)
        for network in networks:
            network.get_layers()[-1].biases[:] += blend.offsets / blend.weights.sum(axis=0)
        width = max(self._base_width, *(network.input_count for network in networks))
        encoder, schema = self._encoder.select_columns(np.arange(width)), self._data.schema
        bounds = np.hstack([build_monotone_bounds(self._data, encoder, each) for each in networks])
        ensemble = Ensemble(networks, np.array(member_weights, np.float32))
        model = MlpModel(schema, encoder, ensemble, self._transform, bounds)
        notes = self._transform.describe_link(schema)
        return FitResult(
            model, self.stop_reason, notes, out_of_fold=self._compute_out_of_fold(logits)
        )

    def _review_progress(self) -> None:
        """Stop the configurations that add little to the blend so far, except the best one. After
        the pilot, also shorten the schedule if the networks add little to the linear members."""
        assert self._held_out is not None
        logits, held_out = self._held_out.pool_logits(self._compute_held_out_logits())
        group_count = len(self._groups)
        blend = fit_blend(logits, held_out, self._objective, group_count)
        if self.epoch == self._schedule.pilot_epochs and len(logits) > group_count:
            blended, *linear = (
                self._objective.compute_errors(each, *held_out[1:]).sum(axis=0)
                for each in (blend.apply(logits), *logits[group_count:].astype(np.float64))
            )
            gain = float(np.max(1 - blended / (np.min(linear, axis=0) + 1e-30)))
            row_count = len(self._train_loader)
            passes = self._schedule.max_epochs * self._epoch_rows / row_count
            min_fraction = max(_MAX_FIXED_SCHEDULE_ROWS / row_count, _MIN_PASSES / passes)
            self._schedule.shorten(gain, min_fraction)
            self._is_precise = gain > _PRECISE_GAIN and not self._objective.is_classification
        shares = (blend.weights / blend.weights.sum(axis=0)).max(axis=1)[:group_count]
        min_share = 0 if self._is_precise else min(_MIN_TRAINED_SHARE, shares.max())
        for group, share in zip(self._groups, shares, strict=True):
            group.is_stopped |= bool(share < min_share)

    def _get_active_groups(self) -> list[FoldEnsemble]:
        if self._refit:
            ends = self._refit.epochs.tolist()
        else:
            ends = [group.last_improvement_epoch + self._patience for group in self._groups]
        pairs = zip(self._groups, np.minimum(ends, self._schedule.epochs), strict=True)
        return [group for group, end in pairs if self.epoch < end and not group.is_stopped]

    def _sample_epoch(self) -> tuple[EncodedBatch, list[Ints]]:
        """Return this epoch's rows, and each member's order of those outside its fold."""
        epoch, row_count = self.epoch, len(self._train_loader)
        rng, shuffle = np.random.default_rng([self._data.seed, epoch]), self._params.shuffle
        rows = np.arange(self._epoch_rows)
        batch = self._train_loader.cached_batch if len(rows) == row_count else None
        if batch is None:
            if shuffle:
                rows = np.sort(rng.choice(row_count, len(rows), replace=False))
            else:
                rows = (rows + epoch * len(rows)) % row_count
            batch = self._train_loader.encode(rows)
        folds = np.full(len(rows), -1) if self._data.folds is None else self._data.folds[rows]
        orders = [np.flatnonzero(folds != member) for member in range(self._member_count)]
        return batch, [rng.permutation(order) for order in orders] if shuffle else orders

    def _compute_held_out_logits(self) -> list[F32]:
        return self._held_out.compute_logits(self._designs) if self._held_out else []

    def _fit_blend(self, logits: list[F32], excluded_fold: int | None = None) -> Blend:
        if self._refit:
            return self._refit.blend
        if not self._held_out:
            return Blend.create_uniform(len(self._designs), self._transform.units)
        pooled = self._held_out.pool_logits(logits, excluded_fold)
        return fit_blend(*pooled, self._objective, len(self._groups))

    def _compute_out_of_fold(self, logits: list[F32]) -> F64 | None:
        if self._data.folds is None or not self._held_out:
            return None
        outputs = self._held_out.compute_out_of_fold(
            self._designs, partial(self._fit_blend, logits)
        )
        if self._objective.is_classification:
            return np.ascontiguousarray(compute_softmax(outputs))
        return self._transform.decode(outputs)
