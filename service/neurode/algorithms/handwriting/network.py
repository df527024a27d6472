"""The recurrent reader's CRNN: convolutions, a recurrent layer and a softmax for each frame."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Annotated

import numpy as np

from neurode.algorithms.handwriting.words import FRAME_WIDTH, HEIGHT
from neurode.arrays import F32, F64, Ints
from neurode.kernels import convolution, ctc
from neurode.kernels.recurrent import Packing, RecurrentLayer
from neurode.state import Stored

Tensors = dict[str, F32]
"""Named views into a flat weight or gradient vector."""

SHORTCUT_WEIGHT = 0.3
"""The weight of an auxiliary CTC loss on the convolutional features. It speeds up their early
training, and keeps the recurrent layer from relying on memorised words."""

_BATCH_NORM_EPSILON = 1e-5
_BATCH_NORM_MOMENTUM = 0.1


@dataclass(frozen=True)
class ConvBlock:
    """Convolution, max pooling, batch normalisation and ReLU."""

    name: str
    size: int
    stride: int
    inputs: int
    outputs: int
    pooled_axes: tuple[int, ...]

    def forward(self, weights: Tensors, image: F32, cache: list[F32] | None) -> F32:
        """With a `cache` (training), use the batch statistics and update the running ones."""
        x = convolution.convolve(image, weights[f"{self.name}.filters"], self.stride)
        saved = [image]
        for axis in self.pooled_axes:
            shape = list(x.shape)
            shape[axis] //= 2
            saved.append(x.reshape(math.prod(shape[: axis + 1]), 2, -1))
            x = convolution.max_pool(saved[-1]).reshape(shape)
        flat = x.reshape(len(x), -1)
        mean, variance = running = weights[f"{self.name}.statistics"]
        if cache is not None:
            mean, mean_square = self._compute_channel_means(flat, flat)
            variance = np.maximum(mean_square - mean * mean, 0)
            running += _BATCH_NORM_MOMENTUM * (np.stack([mean, variance]) - running)
        gamma, beta = weights[f"{self.name}.gain_offset"]
        std = np.sqrt(variance + _BATCH_NORM_EPSILON)
        scale = gamma / std
        affine = np.tile([scale, beta - scale * mean], x.shape[1])
        output = convolution.apply_affine_relu(flat, *affine).reshape(x.shape)
        if cache is not None:
            cache += [*saved, flat, mean, std, output]
        return output

    def backward(self, weights: Tensors, gradients: Tensors, cache: list[F32], delta: F32) -> F32:
        """Pop this block's arrays from `cache`, and map the output gradient to the input's."""
        output, std, mean, flat = (cache.pop() for _ in range(4))
        delta = delta.reshape(flat.shape) * (output.reshape(flat.shape) > 0)
        d_beta, mean_product = self._compute_channel_means(delta, flat)
        d_gamma = (mean_product - mean * d_beta) / std
        gradients[f"{self.name}.gain_offset"][:] = d_gamma, d_beta
        gradients[f"{self.name}.gain_offset"] *= flat.size // self.outputs
        scale = weights[f"{self.name}.gain_offset"][0] / std
        variance_term = scale * d_gamma / std
        coefficients = [scale, -variance_term, variance_term * mean - scale * d_beta]
        convolution.backpropagate_batch_norm(delta, flat, np.tile(coefficients, output.shape[1]))
        for _ in self.pooled_axes:
            pairs = cache.pop()
            convolution.backpropagate_max_pool(pairs, delta.reshape(len(pairs), -1))
            delta = pairs
        image, filters = cache.pop(), f"{self.name}.filters"
        delta = delta.reshape(len(image) // self.stride, -1, self.outputs)
        convolution.add_filter_gradient(image, delta, self.stride, gradients[filters])
        if not cache:  # The first block's input gradient is unused.
            return delta
        return convolution.compute_image_gradient(delta, weights[filters])

    def _compute_channel_means(self, a: F32, b: F32) -> F32:
        """Return the means of `a` and of `a * b`, [2, channels]."""
        sums: F32 = convolution.sum_columns(a, b).reshape(2, -1, self.outputs).sum(axis=1)
        return sums / np.float32(a.size // self.outputs)


BLOCKS = (
    ConvBlock("convolution1", 6, 2, 1, 16, ()),
    ConvBlock("convolution2", 3, 1, 16, 32, (0, 1)),
    ConvBlock("convolution3", 3, 1, 32, 64, (1,)),
    ConvBlock("convolution4", 3, 1, 64, 64, (1,)),
)
FEATURE_COUNT = BLOCKS[-1].outputs * HEIGHT // 16


@dataclass(frozen=True)
class Network(Stored):
    """The architecture. The weights are one flat vector that the caller owns."""

    classes: Annotated[int, "classes"]
    """The alphabet size plus one, for the CTC blank."""
    units: Annotated[int, "units"]
    gated: Annotated[bool, "gated"]
    bidirectional: Annotated[bool, "bidirectional"]

    @cached_property
    def layer(self) -> RecurrentLayer:
        return RecurrentLayer(FEATURE_COUNT, self.units, self.gated, self.bidirectional)

    @cached_property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return {
            **{f"{b.name}.filters": (b.size, b.size, b.inputs, b.outputs) for b in BLOCKS},
            **{f"{b.name}.gain_offset": (2, b.outputs) for b in BLOCKS},
            "recurrent": (self.layer.weight_count,),
            "output": (self.layer.output_size + 1, self.classes),
            "shortcut": (FEATURE_COUNT + 1, self.classes),
            **{f"{b.name}.statistics": (2, b.outputs) for b in BLOCKS},
        }

    @property
    def size(self) -> int:
        return sum(map(math.prod, self._shapes.values()))

    @property
    def trainable_slice(self) -> slice:
        """The weight vector without the running statistics of batch normalisation."""
        return slice(self.size - sum(2 * block.outputs for block in BLOCKS))

    def get_tensors(self, vector: F32) -> Tensors:
        """The last row of `output` and of `shortcut` is the bias."""
        ends = accumulate(map(math.prod, self._shapes.values()))
        return {
            name: vector[end - math.prod(shape) : end].reshape(shape)
            for (name, shape), end in zip(self._shapes.items(), ends, strict=True)
        }

    def initialize_weights(self, rng: np.random.Generator) -> F32:
        vector = np.zeros(self.size, np.float32)
        weights = self.get_tensors(vector)
        for block in BLOCKS:
            filters = weights[f"{block.name}.filters"]
            filters[:] = rng.normal(0, (filters.size / block.outputs) ** -0.5, filters.shape)
            weights[f"{block.name}.gain_offset"][0] = weights[f"{block.name}.statistics"][1] = 1
        weights["recurrent"][:] = self.layer.initialise_weights(rng)
        for head in weights["output"], weights["shortcut"]:
            head[:-1] = rng.normal(0, 0.5 * len(head) ** -0.5, head[:-1].shape)
            head[-1, 0] = math.log(self.classes)  # Most frames are blank.
        return vector

    def predict_frames(self, weights: Tensors, image: F32) -> F64:
        """Return probabilities [frames, classes] for one word `image` [columns, HEIGHT]."""
        features = _extract_features(weights, image, None)
        packing = Packing(np.array([0, len(features)]))
        hidden = self.layer.forward(weights["recurrent"], features, packing)[0]
        return _apply_head(weights["output"], hidden)

    def predict_aligned_frames(self, weights: Tensors, image: F32) -> F64:
        """Like `predict_frames`, from the shortcut head. Its receptive field is narrow, so it emits
        each character at its true position, whereas the recurrent layer may be early or late."""
        return _apply_head(weights["shortcut"], _extract_features(weights, image, None))

    def compute_loss_and_gradient(
        self,
        weights: Tensors,
        gradients: Tensors,
        images: list[F32],
        labels: list[Ints],
        dropout: float,
        rng: np.random.Generator,
    ) -> tuple[float, float]:
        """Return the summed CTC losses of both heads. Fill `gradients`, which must be zeroed."""
        offsets = np.cumsum([0, *(len(image) // FRAME_WIDTH for image in images)])
        targets = offsets, np.concatenate(labels), np.cumsum([0, *map(len, labels)])

        def backpropagate_head(name: str, x: F32, loss_weight: float) -> tuple[float, F32]:
            loss, logit_gradient = ctc.compute_ctc_loss(_apply_head(weights[name], x), *targets)
            delta = (loss_weight * logit_gradient).astype(np.float32)
            gradients[name][:-1], gradients[name][-1] = x.T @ delta, delta.sum(axis=0)
            return loss, delta @ weights[name][:-1].T

        def apply_dropout(x: F32, rate: float) -> tuple[F32, F32]:
            mask = (rng.random(x.shape, np.float32) >= rate).astype(np.float32)
            mask /= 1 - rate
            return x * mask, mask

        cache: list[F32] = []
        features = _extract_features(weights, np.concatenate(images), cache)
        features, feature_mask = apply_dropout(features, dropout / 2)
        hidden, rnn_cache = self.layer.forward(weights["recurrent"], features, Packing(offsets))
        hidden, hidden_mask = apply_dropout(hidden, dropout)
        loss, delta = backpropagate_head("output", hidden, 1.0)
        shortcut_loss, shortcut_delta = backpropagate_head("shortcut", features, SHORTCUT_WEIGHT)
        delta *= hidden_mask
        delta = self.layer.backward(weights["recurrent"], rnn_cache, delta, gradients["recurrent"])
        delta = (delta + shortcut_delta) * feature_mask
        for block in reversed(BLOCKS):
            delta = block.backward(weights, gradients, cache, delta)
        return loss, shortcut_loss


def _extract_features(weights: Tensors, image: F32, cache: list[F32] | None) -> F32:
    x = image[:, :, None]
    for block in BLOCKS:
        x = block.forward(weights, x, cache)
    return x.reshape(-1, FEATURE_COUNT)


def _apply_head(head: F32, x: F32) -> F64:
    """Apply a linear layer and a softmax. Clipping the logits keeps every probability above 0."""
    logits = x @ head[:-1] + head[-1]
    exp = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -30)).astype(np.float64)
    return np.asarray(exp / exp.sum(axis=1, keepdims=True))
