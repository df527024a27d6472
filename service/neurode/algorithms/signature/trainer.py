"""Training on simulated enrolments: a few of a signer's traces are references for the rest."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from neurode.algorithms.base import EpochMetrics, FitResult, TrainingData
from neurode.algorithms.signature.features import FEATURE_NAMES, INPUT_NAMES, DistanceMatrix
from neurode.algorithms.signature.model import (
    ENROLMENT_SIZE,
    SignatureModel,
    compute_equal_error_rate,
    group_by_signer,
)
from neurode.algorithms.signature.params import SignatureParams, find_genuine_class, find_pen_inputs
from neurode.algorithms.signature.traces import MIN_POINTS, TracePreprocessor
from neurode.algorithms.stopping import EarlyStopping, StoppingTrainer
from neurode.algorithms.warm_start import check_parent_params, get_parent
from neurode.arrays import F32, F64, Bools, Ints
from neurode.errors import InvalidInput
from neurode.kernels.dense import Network
from neurode.kernels.dense_descent import Optimizer, OptimizerConfig

_KINDS = _GENUINE, _SKILLED_FORGERY, _RANDOM_FORGERY = range(3)
"""A random forgery is another signer's genuine trace. It teaches rejection of unrelated shapes."""
_LOSS_WEIGHTS = np.array([0.5, 0.45, 0.05])
_MAX_TRACES_PER_KIND = 20
_RANDOM_FORGERY_COUNT = 3
_SIGNERS_PER_EPOCH = 64
_ENROLMENTS_PER_EPOCH = 256
_REFERENCE_COUNTS = (1, 2, 3, 4, 5, 5, 5, 5, 7, 10)
_OPTIMIZER_CONFIG = OptimizerConfig(learning_rate=0.003, batch_size=64)
_PRESSURE_DROPOUT = 0.1
_INPUT_NOISE = 0.7
"""In standard deviations of each input. It prevents overfitting to the few training signers."""


@dataclass(frozen=True)
class _Signer:
    distances: DistanceMatrix
    kinds: Ints

    def sample_references(self, count: int, rng: np.random.Generator) -> Ints:
        """Usually pick consecutive traces, because real references come from one session."""
        genuine_count = self.distances.reference_count
        count = min(count, genuine_count - 1)
        if rng.random() < 0.25:
            return rng.choice(genuine_count, count, replace=False)
        return rng.integers(genuine_count - count + 1) + np.arange(count)


class SignatureTrainer(StoppingTrainer):
    _optimizer: Annotated[Optimizer, "descent"]
    _best_network: Annotated[Network, "best"]

    def __init__(self, data: TrainingData, params: SignatureParams) -> None:
        self._data, self._params, schema = data, params, data.schema
        if parent := get_parent(data, SignatureModel):
            check_parent_params(params, units=parent.network.sizes[1])
            genuine_class, preprocessor = parent.genuine_class, parent.preprocessor
        else:
            genuine_class = find_genuine_class(schema, params)
            preprocessor = TracePreprocessor.fit(find_pen_inputs(schema, params), data.train)
        self._preprocessor = preprocessor
        sequences = group_by_signer(data.train, genuine_class)
        self._sequences = [(genuine, forged) for genuine, forged in sequences if len(genuine) > 1]
        self._skipped_signer_count = len(sequences) - len(self._sequences)
        self._signer_cache: dict[int, _Signer | None] = {}
        signers = self._get_signers(epoch=0)
        if not any(_SKILLED_FORGERY in signer.kinds for signer in signers):
            raise InvalidInput(
                "too_few_rows",
                "Training requires a signer with at least two genuine traces and a forgery, each "
                f"of at least {MIN_POINTS} points, and found none. Check that the 'group' of a "
                "forgery is the signer that it imitates.",
            )
        if parent:
            self._model = replace(parent, network=parent.network.copy())
        else:
            sizes, rng = [len(INPUT_NAMES), params.units, 1], np.random.default_rng(data.seed)
            network = Network.create_random(sizes, "tanh", "logistic", rng, "cross_entropy")
            network.get_layers()[0].weights[:] *= 0.1
            scales = _fit_scales(signers)
            self._model = SignatureModel(schema, preprocessor, genuine_class, scales, network, 0.5)
        self._optimizer = Optimizer(self._model.network, _OPTIMIZER_CONFIG)
        self._best_network = self._model.network.copy()
        epochs = max(12, math.ceil(2 * len(self._sequences) / _SIGNERS_PER_EPOCH))
        # There are too few validation signers for early stopping, so it needs 'patience' set.
        self._stopper = EarlyStopping(params, epochs=epochs, patience=params.epochs or epochs)
        self._trials = self._model.build_trials(data.validation) if data.validation else None

    def _get_signers(self, epoch: int) -> list[_Signer]:
        """DTW dominates the cost, so each epoch uses a cached, rotating subset of the signers."""
        count = len(self._sequences)
        positions = epoch * _SIGNERS_PER_EPOCH + np.arange(min(count, _SIGNERS_PER_EPOCH))
        order = np.random.default_rng(self._data.seed).permutation(count)
        indices = order[positions % max(count, 1)].tolist()
        for index in indices:
            if index not in self._signer_cache:
                self._signer_cache[index] = self._build_signer(index)
        return [signer for index in indices if (signer := self._signer_cache[index])]

    def _build_signer(self, index: int) -> _Signer | None:
        rng, rows = np.random.default_rng([self._data.seed, index]), self._data.train
        others = rng.integers(len(self._sequences), size=_RANDOM_FORGERY_COUNT)
        impostors = [rng.choice(self._sequences[i][0]) for i in others if i != index]
        by_kind = *self._sequences[index], np.array(impostors, np.int64)
        sampled = (np.sort(rng.permutation(ids)[:_MAX_TRACES_PER_KIND]) for ids in by_kind)
        genuine, skilled, random = (self._preprocessor.build_valid_traces(rows, i) for i in sampled)
        if len(genuine) < 2:
            return None
        kinds = np.repeat(_KINDS, [len(genuine), len(skilled), len(random)])
        return _Signer(DistanceMatrix(genuine, skilled + random), kinds)

    def _simulate_enrolments(
        self, signers: list[_Signer], rng: np.random.Generator, *, augment: bool
    ) -> tuple[F32, Ints]:
        """Return the network inputs and the kind of each trace that is not a reference."""
        inputs, kinds = [], []
        for signer in signers * math.ceil(_ENROLMENTS_PER_EPOCH / len(signers)):
            count = int(rng.choice(_REFERENCE_COUNTS)) if augment else ENROLMENT_SIZE
            enrolled = signer.sample_references(count, rng)
            use_pressure = not augment or rng.random() > _PRESSURE_DROPOUT
            x = self._model.encode_distances(signer.distances, enrolled, use_pressure=use_pressure)
            inputs.append(np.delete(x, enrolled, axis=0))
            kinds.append(np.delete(signer.kinds, enrolled))
        return np.concatenate(inputs), np.concatenate(kinds)

    def run_epoch(self) -> EpochMetrics:
        network, stopper = self._model.network, self._stopper
        epoch, previous_weights = self.epoch, network.weights.copy()
        rng = np.random.default_rng([self._data.seed, 0, epoch + 1])
        signers = self._get_signers(epoch) or self._get_signers(0)
        inputs, kinds = self._simulate_enrolments(signers, rng, augment=True)
        features = inputs[:, : len(FEATURE_NAMES)]
        features += _INPUT_NOISE * rng.standard_normal(features.shape, np.float32)
        weights = (len(kinds) * _LOSS_WEIGHTS[kinds] / np.bincount(kinds)[kinds]).astype(np.float32)
        rates = 1 - epoch / stopper.epochs, 1 - (epoch + 1) / stopper.epochs
        targets, order = _encode_targets(kinds == _GENUINE), rng.permutation(len(kinds))
        loss = self._optimizer.train_epoch(inputs, targets, order, weights, rates)
        validation_loss = None
        if self._trials is not None and len(self._trials[1]):
            x, is_genuine = self._trials
            outputs = network.compute_outputs(x)
            validation_loss = network.compute_loss(outputs, _encode_targets(is_genuine))
        weight_change = float(np.abs(network.weights - previous_weights).max())
        is_best = stopper.record_epoch(loss, validation_loss, weight_change)
        if is_best or self._params.patience is None:
            self._best_network = network.copy()
        return EpochMetrics(epoch + 1, stopper.epochs, loss, validation_loss)

    def get_result(self) -> FitResult:
        rng = np.random.default_rng(self._data.seed)
        inputs, kinds = self._simulate_enrolments(self._get_signers(0), rng, augment=False)
        scores, mask = self._best_network.compute_outputs(inputs)[:, 0], kinds != _RANDOM_FORGERY
        error_rate, threshold = compute_equal_error_rate(scores[mask], kinds[mask] == _GENUINE)
        model = replace(self._model, network=self._best_network, threshold=threshold)
        reason = self.stop_reason
        if reason == "max_epochs" and not error_rate:
            reason = "converged"
        return FitResult(model, reason, self._build_notes())

    def _build_notes(self) -> list[str]:
        notes = []
        if count := int(np.sum(np.diff(self._data.train.offsets) < MIN_POINTS)):
            notes.append(f"{count:,} traces of fewer than {MIN_POINTS} points were skipped.")
        if count := self._skipped_signer_count:
            notes.append(f"{count:,} signers with fewer than two genuine traces were skipped.")
        return notes


def _encode_targets(is_genuine: Bools) -> F32:
    return is_genuine.astype(np.float32)[:, None]


def _fit_scales(signers: list[_Signer]) -> F64:
    """Return `SignatureModel.scales`."""
    matrices, enrolled = [signer.distances for signer in signers], np.arange(ENROLMENT_SIZE)
    variabilities = [m.compute_variability(enrolled[: m.reference_count]) for m in matrices]
    prior, batches = np.mean(variabilities, axis=0), []
    for signer in signers:
        references = enrolled[: signer.distances.reference_count - 1]
        features = signer.distances.compute_features(references, prior)
        batches.append(features[signer.kinds != _RANDOM_FORGERY][len(references) :])
    features = np.concatenate(batches)
    std = features.std(axis=0)
    # An infinite scale zeroes a feature that was constant in training, such as absent pressure.
    return np.array([prior, features.mean(axis=0), np.where(std > 1e-6, std, np.inf)])
