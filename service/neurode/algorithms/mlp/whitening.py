"""Partly whitened inputs, on which a network learns the small differences between correlated
columns. Gradient descent on the columns themselves would take too long to find them."""

from dataclasses import dataclass

import numpy as np

from neurode.algorithms.mlp.features import Features
from neurode.algorithms.mlp.linear_solver import decompose_gram
from neurode.arrays import F32, F64, Floats, Ints
from neurode.kernels.dense import Network
from neurode.kernels.encode import LINEAR, SOFT

_MIN_COLUMNS, _MIN_LEADING_EIGENVALUE = 4, 2.0
_MAX_COMPONENTS, _ROWS_PER_COMPONENT = 128, 8
_MIN_EIGENVALUE, _MINOR_EIGENVALUE_RATIO = 1e-9, 0.01
_POWER = 0.4
"""Full whitening is 0.5."""


@dataclass(frozen=True)
class Whitening:
    """Maps encoded rows to the numeric columns' principal components, then the other columns."""

    numeric_columns: Ints
    center: F64
    """[numeric columns]"""
    projection: F64
    """[numeric columns, components]"""
    other_columns: Ints
    gates: F64
    """[width]: the initial input gates."""
    noise_variance: float
    """Components with less variance are mostly noise, and are not amplified further."""

    @classmethod
    def fit(cls, features: Features, x: F32, noise_variance: float) -> Whitening | None:
        """Return None if the numeric columns of `x` [rows, encoded width] are not correlated."""
        columns = features.linear_columns[np.ptp(x, axis=0)[features.linear_columns] > 0]
        is_numeric = np.isin(features.encoder.kinds[columns], (LINEAR, SOFT))
        if is_numeric.sum() < _MIN_COLUMNS:
            return None
        numbers = x[:, columns[is_numeric]].astype(np.float64)
        center, deviations = numbers.mean(axis=0), numbers.std(axis=0)
        eigenvalues, vectors = decompose_gram((numbers - center) / (deviations * len(x) ** 0.5))
        if eigenvalues[0] < _MIN_LEADING_EIGENVALUE:
            return None
        max_count = min(_MAX_COMPONENTS, len(x) // _ROWS_PER_COMPONENT)
        eigenvalues = eigenvalues[eigenvalues > _MIN_EIGENVALUE][:max_count]
        factors = (eigenvalues + noise_variance) ** -_POWER
        factors /= factors[0] * eigenvalues[0] ** 0.5
        projection = vectors[:, : len(factors)] * factors / deviations[:, None]
        gates = np.full(len(factors) + np.sum(~is_numeric), 0.5)
        gates[np.flatnonzero(eigenvalues > _MINOR_EIGENVALUE_RATIO * eigenvalues[0])] = 1
        numeric_columns, other_columns = columns[is_numeric], columns[~is_numeric]
        return cls(numeric_columns, center, projection, other_columns, gates, noise_variance)

    def apply(self, x: F32) -> F32:
        components = (x[:, self.numeric_columns] - self.center) @ self.projection
        return np.ascontiguousarray(np.hstack([components, x[:, self.other_columns]]), np.float32)

    def merge_into(self, network: Network) -> Network:
        """Return the network that computes `network` of `apply(x)` from `x`."""
        (weights, biases), *later_layers = network.get_layers()
        by_component, by_other = np.split(weights, [self.projection.shape[1]])
        by_number = self.projection @ by_component
        merged = np.zeros((max(*self.numeric_columns, *self.other_columns) + 1, len(biases)))
        merged[self.numeric_columns], merged[self.other_columns] = by_number, by_other
        layers: list[tuple[Floats, Floats]] = [(merged, biases - self.center @ by_number)]
        return Network.from_layers(
            [*layers, *later_layers], network.activation, network.output_activation
        )
