"""Training and pruning of the one-hidden-layer networks that rules are extracted from."""

from dataclasses import dataclass

import numpy as np

from neurode.algorithms.neurorule.axes import encode_bits
from neurode.algorithms.neurorule.sampling import TrainingSample
from neurode.algorithms.pruning import pruner as pruning
from neurode.algorithms.pruning.sparse import SparseNetwork
from neurode.arrays import F32, F64, Ints
from neurode.kernels.boxes import Bins
from neurode.kernels.dense import Network

_INITIAL_L1_PENALTY = 0.01
_INITIAL_STEPS = 3000
_RETRAINING_STEPS = 600
_LOSS_TOLERANCE = 0.003


@dataclass(frozen=True)
class FoldTrainer:
    x: F32
    """[rows, inputs]: the encoded rows of `sample`."""
    feature_indices: Ints
    """[inputs]: the source feature of each input."""
    sample: TrainingSample

    def train_network(self, fold: int, hidden_units: int) -> tuple[SparseNetwork, float]:
        """Return a network trained on the rows outside `fold`, and its training loss."""
        sizes = [self.x.shape[1], hidden_units, len(self.sample.priors)]
        seed = [self.sample.seed, fold]
        network = Network.create_random(sizes, "tanh", "softmax", np.random.default_rng(seed))
        sparse, data = SparseNetwork.from_dense(network), self._select_rows(fold, _INITIAL_STEPS)
        return pruning.retrain_network(sparse, data, _INITIAL_L1_PENALTY, seed)

    def prune_network(self, fold: int, sparse: SparseNetwork) -> tuple[SparseNetwork, float]:
        """Return the pruned network and its validation loss on `fold`."""
        _, rows = self.sample.get_fold_masks(fold)
        labels, priors = self.sample.labels[rows], self.sample.priors

        def compute_errors(outputs: F32) -> tuple[float, float]:
            return 0.0, pruning.compute_relative_brier_score(outputs, labels, priors)

        test = pruning.AcceptanceTest(self.x[rows], compute_errors, 0.0, _LOSS_TOLERANCE, 0.0)
        data, seed = self._select_rows(fold, _RETRAINING_STEPS), self.sample.seed + fold
        pruner = pruning.Pruner(
            sparse, data, test, self.feature_indices, seed, patience=1, min_fraction=0.2
        )
        while not pruner.is_finished:
            pruner.run_round()
        return pruner.sparse, pruner.loss

    def _select_rows(self, fold: int, steps: int) -> pruning.RetrainingData:
        rows, _ = self.sample.get_fold_masks(fold)
        one_hot = self.sample.labels[rows, None] == np.arange(len(self.sample.priors))
        return pruning.RetrainingData(self.x[rows], one_hot.astype(np.float32), steps)


@dataclass(frozen=True)
class BinaryInputNetwork:
    network: Network
    bits: Ints
    """[inputs, 2]: the axis and the bin mask of each input."""

    def compute_activations(self, bins: Bins) -> F32:
        """Return the hidden activations, [rows, hidden units]."""
        return self.network.compute_hidden_outputs(encode_bits(self.bits, bins))

    def compute_probabilities(self, activations: F32) -> F64:
        output_layer = Network.from_layers(self.network.get_layers()[1:], "tanh", "softmax")
        return output_layer.compute_outputs(activations).astype(np.float64)


def average_probabilities(networks: list[BinaryInputNetwork], bins: Bins) -> F64:
    """Return the ensemble's class probabilities, [rows, classes]."""
    outputs = (each.compute_probabilities(each.compute_activations(bins)) for each in networks)
    return sum(outputs, np.zeros(1)) / len(networks)
