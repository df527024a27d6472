"""Stacked recurrent layers and a linear readout, as functions of one flat weight vector."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Annotated

import numpy as np

from neurode.arrays import F32, Ints
from neurode.kernels.recurrent import ForwardCache, Packing, RecurrentLayer
from neurode.state import Stored


@dataclass(frozen=True)
class Network(Stored):
    inputs: Annotated[int, "inputs"]
    units: Annotated[int, "units"]
    layers: Annotated[int, "layers"]
    outputs: Annotated[int, "outputs"]
    gated: Annotated[bool, "gated"]
    bidirectional: Annotated[bool, "bidirectional"]
    pooled: Annotated[bool, "pooled"]
    """One prediction per sequence, from the mean hidden state and each direction's final one."""

    @cached_property
    def stack(self) -> list[RecurrentLayer]:
        first = RecurrentLayer(self.inputs, self.units, self.gated, self.bidirectional)
        upper = RecurrentLayer(first.output_size, self.units, self.gated, self.bidirectional)
        return [first] + [upper] * (self.layers - 1)

    @cached_property
    def _offsets(self) -> list[int]:
        feature_count = self.stack[-1].output_size * (2 if self.pooled else 1)
        sizes = [layer.weight_count for layer in self.stack] + [(feature_count + 1) * self.outputs]
        return list(accumulate(sizes, initial=0))

    @property
    def size(self) -> int:
        return self._offsets[-1]

    @cached_property
    def values_per_step(self) -> int:
        """The approximate number of floats that a `ForwardPass` stores per time step."""
        return 3 * self.inputs + 10 * self.layers * self.stack[0].output_size

    def get_layer_weights(self, weights: F32, index: int) -> F32:
        return weights[self._offsets[index] : self._offsets[index + 1]]

    def get_readout(self, weights: F32) -> F32:
        """Return a view [features + 1, outputs], whose last row is the bias."""
        return weights[self._offsets[-2] :].reshape(-1, self.outputs)

    def initialize_weights(self, rng: np.random.Generator) -> F32:
        layers = [layer.initialise_weights(rng) for layer in self.stack]
        readout = rng.uniform(-0.05, 0.05, self.size - self._offsets[-2])
        return np.concatenate([*layers, readout], dtype=np.float32)


class ForwardPass:
    """The activations of one batch of sequences. `logits` is [predictions, outputs].

    `masks` [layers, rows, layer outputs] are dropout factors for each layer's outputs.
    """

    def __init__(
        self, network: Network, weights: F32, inputs: F32, offsets: Ints, masks: F32 | None = None
    ) -> None:
        self._network, self._weights, self._offsets, self._masks = network, weights, offsets, masks
        self._caches: list[ForwardCache] = []
        packing, hidden = Packing(offsets), inputs
        for i, layer in enumerate(network.stack):
            hidden, cache = layer.forward(network.get_layer_weights(weights, i), hidden, packing)
            self._caches.append(cache)
            if masks is not None:
                hidden *= masks[i]
        self._features = self._pool_forward(hidden) if network.pooled else hidden
        readout = network.get_readout(weights)
        self.logits: F32 = self._features @ readout[:-1] + readout[-1]

    def backward(self, logit_gradient: F32) -> F32:
        """Return the weight gradient by backpropagation through time. Call it at most once."""
        network, weights = self._network, self._weights
        gradient = np.empty_like(weights)
        network.get_readout(gradient)[:-1] = self._features.T @ logit_gradient
        network.get_readout(gradient)[-1] = logit_gradient.sum(axis=0)
        delta = logit_gradient @ network.get_readout(weights)[:-1].T
        if network.pooled:
            delta = self._pool_backward(delta)
        for i, layer in reversed(list(enumerate(network.stack))):
            if self._masks is not None:
                delta *= self._masks[i]
            layer_weights, out = (network.get_layer_weights(v, i) for v in (weights, gradient))
            delta = layer.backward(
                layer_weights, self._caches[i], delta, out, needs_input_gradient=i > 0
            )
        return gradient

    def _pool_forward(self, hidden: F32) -> F32:
        starts, ends, units = self._offsets[:-1], self._offsets[1:], self._network.units
        mean = np.add.reduceat(hidden, starts) / (ends - starts).astype(np.float32)[:, None]
        return np.concatenate([mean, hidden[ends - 1, :units], hidden[starts, units:]], axis=1)

    def _pool_backward(self, delta: F32) -> F32:
        starts, ends, units = self._offsets[:-1], self._offsets[1:], self._network.units
        width, lengths = delta.shape[1] // 2, ends - starts
        result = np.repeat(delta[:, :width] / lengths.astype(np.float32)[:, None], lengths, axis=0)
        result[ends - 1, :units] += delta[:, width : width + units]
        result[starts, units:] += delta[:, width + units :]
        return result
