"""The two training phases: the recurrent reader, then optionally the segmenting reader."""

import math
from itertools import batched
from typing import Annotated

import numpy as np

from neurode.algorithms.handwriting import character_segmentation as segmentation
from neurode.algorithms.handwriting.decoding import encode_text
from neurode.algorithms.handwriting.examples import Example
from neurode.algorithms.handwriting.network import Network
from neurode.algorithms.handwriting.params import HandwritingParams
from neurode.algorithms.handwriting.words import augment_word
from neurode.arrays import F32, Ints
from neurode.kernels.dense_descent import Optimizer, OptimizerConfig
from neurode.kernels.optimizers import apply_adam_step
from neurode.state import Resumable, State

_WARMUP_FRACTION, _DECAY_FRACTION, _AVERAGING_FRACTION = 0.05, 0.7, 0.03  # Of all steps.
_WEIGHT_DECAY = 0.05
_PASSES_PER_EPOCH = 3  # Labelling the cuts costs more than a training pass over them.
_SEGMENTER_CONFIG = OptimizerConfig(
    learning_rate=0.002, batch_size=64, weight_decay=0.05, dropout=0.1
)


class RecurrentPhase:
    """Adam with a one-cycle schedule. Inference uses `averaged_weights`, a moving average."""

    def __init__(
        self, network: Network, weights: F32, params: HandwritingParams, total_steps: int
    ) -> None:
        self._network, self._params = network, params
        self._step, self._total_steps = 0, total_steps
        self._vectors = np.zeros((4, network.size), np.float32)
        self._weights, self.averaged_weights = self._vectors[:2]
        self._moments = self._vectors[2:, network.trainable_slice]
        self._weights[:] = self.averaged_weights[:] = weights
        self._gradient = np.zeros(network.size, np.float32)
        self._tensors = network.get_tensors(self._weights), network.get_tensors(self._gradient)

    def run_epoch(self, examples: list[Example], alphabet: str, rng: np.random.Generator) -> float:
        """Return the mean CTC loss per character."""
        loss, amount = 0.0, self._params.augmentation
        for batch in batched(examples, self._params.batch_size, strict=False):
            images = [augment_word(e.word, e.min_frames, amount, rng) for e in batch]
            loss += self.step(images, [encode_text(e.text, alphabet) for e in batch], rng)
        return loss / sum(len(example.text) for example in examples)

    def step(self, images: list[F32], labels: list[Ints], rng: np.random.Generator) -> float:
        self._gradient[:] = 0
        loss, _ = self._network.compute_loss_and_gradient(
            *self._tensors, images, labels, self._params.dropout, rng
        )
        # Clip the gradient norm, so that a mislabelled word cannot dominate.
        self._gradient /= max(float(np.linalg.norm(self._gradient)), 1.0)
        self._step += 1
        progress = self._step / self._total_steps
        schedule = min(progress / _WARMUP_FRACTION, 1, (1.01 - progress) / _DECAY_FRACTION)
        rate, trainable = self._params.learning_rate * schedule, self._network.trainable_slice
        weights, gradient = self._weights[trainable], self._gradient[trainable]
        mean, mean_square = self._moments
        apply_adam_step(
            weights, gradient, mean, mean_square, self._step, rate, 0.9, 0.99, _WEIGHT_DECAY
        )
        alpha = min(1.0, max(1 / (_AVERAGING_FRACTION * self._total_steps), 10 / self._step))
        self.averaged_weights += alpha * (self._weights - self.averaged_weights)
        return loss

    def get_state(self) -> State:
        return {"vectors": self._vectors.copy(), "step": self._step}

    def restore_state(self, state: State) -> None:
        self._vectors[:], self._step = state["vectors"], state["step"]


class SegmentingPhase(Resumable):
    """Each epoch augments the words again, and labels their cuts by the CRNN's forced alignment."""

    epoch: Annotated[int, "epoch"]
    _optimizers: Annotated[list[Optimizer], "descents"]

    def __init__(self, alphabet: str, augmentation: float, epochs: int, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.segmenter = segmentation.Segmenter.initialize(len(alphabet), rng)
        self.epoch, self.epochs = 0, epochs
        self._alphabet, self._augmentation = alphabet, 0.6 * augmentation
        networks = self.segmenter.cut_classifier, self.segmenter.character_classifier
        self._optimizers = [Optimizer(network, _SEGMENTER_CONFIG, seed) for network in networks]

    def run_epoch(
        self, examples: list[Example], teacher: Network, weights: F32, rng: np.random.Generator
    ) -> float:
        """Return the character classifier's loss. `weights` are those of `teacher`."""
        cut_inputs, cut_targets, character_inputs, character_targets = [], [], [], []
        one_hot = np.eye(len(self._alphabet), dtype=np.float32)
        tensors = teacher.get_tensors(weights)
        for example in examples:
            image = augment_word(example.word, example.min_frames, self._augmentation, rng)
            labels = encode_text(example.text, self._alphabet)
            frames = teacher.predict_aligned_frames(tensors, image)
            if cuts := segmentation.label_cuts(image, frames, labels):
                cut_inputs.append(segmentation.encode_cuts(image, cuts.candidates))
                cut_targets.append(cuts.is_true[:, None].astype(np.float32))
                character_inputs.append(segmentation.encode_characters(image, cuts.boundaries))
                character_targets.append(one_hot[labels - 1])
        rates = 1 - self.epoch / self.epochs, 1 - (self.epoch + 1) / self.epochs
        self.epoch += 1
        if not cut_inputs:
            return math.nan
        datasets = (cut_inputs, cut_targets), (character_inputs, character_targets)
        for optimizer, (inputs, targets) in zip(self._optimizers, datasets, strict=True):
            x = np.concatenate(inputs)
            order = np.concatenate([rng.permutation(len(x)) for _ in range(_PASSES_PER_EPOCH)])
            loss = optimizer.train_epoch(x, np.concatenate(targets), order, rates=rates)
        return loss
