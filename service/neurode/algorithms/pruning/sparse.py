"""A dense network with a mask of pruned links."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from neurode.arrays import F32, F64, Bools, Ints
from neurode.kernels.dense import Layer, Network, convert_mask_to_bounds
from neurode.state import Stored


@dataclass(frozen=True, eq=False)
class SparseNetwork(Stored):
    network: Annotated[Network, "network"]
    bounds: Annotated[F32, "bounds"]
    """[2, weights]: the lower and upper bound of each weight. Both are 0 for a pruned link."""
    input_indices: Annotated[Ints, "inputs"]
    """The columns of the unpruned input that the network still uses."""

    @classmethod
    def from_dense(cls, network: Network, bounds: F32 | None = None) -> SparseNetwork:
        if bounds is None or not bounds.size:
            bounds = convert_mask_to_bounds(np.ones(network.weights.size))
        return cls(network, bounds, np.arange(network.input_count))

    @cached_property
    def masks(self) -> list[Bools]:
        """Per layer, [inputs, units]: False for a pruned link."""
        lower, upper = (self.network.get_layers(bound) for bound in self.bounds)
        return [low.weights != high.weights for low, high in zip(lower, upper, strict=True)]

    @property
    def link_count(self) -> int:
        return sum(int(mask.sum()) for mask in self.masks)

    def select_inputs(self, x: F32) -> F32:
        """Return the columns of the unpruned input `x` [rows, columns] that are still used."""
        return x if len(self.input_indices) == x.shape[1] else x.take(self.input_indices, axis=1)

    def compute_layer_inputs(self, x: F32) -> list[F32]:
        """Return the activations that enter each layer, for the unpruned input `x`."""
        x, depths = self.select_inputs(x), range(len(self.masks) - 1)
        return [x, *(self.network.compute_hidden_outputs(x, depth) for depth in depths)]

    def compute_saliences(self, layer_inputs: list[F32]) -> list[F64]:
        """Per layer, [inputs, units]: |weight| * input deviation * the unit's output gain."""
        saliences: list[F64] = []
        output_gain = np.ones(self.network.output_count)
        layers = self.network.get_layers()
        for depth in reversed(range(len(layers))):
            input_std = layer_inputs[depth].std(axis=0, dtype=np.float64)
            saliences.insert(0, np.abs(layers[depth].weights) * input_std[:, None] * output_gain)
            if depth:
                logits = layer_inputs[depth - 1] @ layers[depth - 1].weights
                logit_std = np.maximum(logits.std(axis=0, dtype=np.float64), 1e-12)
                output_gain = np.linalg.norm(saliences[0], axis=1) / logit_std
        return saliences

    def prune_links(self, removed: list[Bools], layer_inputs: list[F32]) -> SparseNetwork:
        """Return a copy without the `removed` links and the units and inputs they disconnect."""
        masks = [mask & ~pruned for mask, pruned in zip(self.masks, removed, strict=True)]
        for depth in range(1, len(masks)):
            masks[depth][~masks[depth - 1].any(axis=0)] = False
        for depth in reversed(range(1, len(masks))):
            masks[depth - 1][:, ~masks[depth].any(axis=1)] = False
        kept = [np.flatnonzero(mask.any(axis=1)) for mask in masks]
        # A layer cannot be empty, so a fully pruned one keeps one disconnected unit.
        kept = [indices if len(indices) else np.zeros(1, np.int64) for indices in kept]
        dense = self.network
        kept.append(np.arange(dense.output_count))

        def build_network(layers: list[Layer]) -> Network:
            layers = [
                Layer(np.where(masks[i], weights, 0)[np.ix_(*kept[i : i + 2])], biases[kept[i + 1]])
                for i, (weights, biases) in enumerate(layers)
            ]
            return Network.from_layers(
                layers, dense.activation, dense.output_activation, dense.loss, dense.gain
            )

        # Fold the mean contribution of each pruned link into the bias.
        layers = dense.get_layers()
        for i, (weights, biases) in enumerate(layers):
            contribution = layer_inputs[i].mean(axis=0) @ np.where(masks[i], 0, weights)
            layers[i] = Layer(weights, biases + contribution)
        bounds = np.stack([build_network(dense.get_layers(bound)).weights for bound in self.bounds])
        return SparseNetwork(build_network(layers), bounds, self.input_indices[kept[0]])

    def center_output_weights(self) -> SparseNetwork:
        """Return an equivalent copy. Softmax is shift-invariant, so subtracting each hidden unit's
        median output weight zeroes one of its links."""
        network = self.network.copy()
        if network.output_activation == "softmax":
            weights = network.get_layers()[-1].weights
            lower, upper = (network.get_layers(bound)[-1].weights for bound in self.bounds)
            unbounded = (np.isinf(lower) & np.isinf(upper)).all(axis=1)
            median_index = (network.output_count - 1) // 2
            weights[unbounded] -= np.sort(weights[unbounded])[:, median_index, None]
        return SparseNetwork(network, self.bounds, self.input_indices)
