"""The model of competitive learning: one centroid for each cluster."""

import math
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated, Any

import numpy as np

from neurode.algorithms.base import Prediction
from neurode.algorithms.classic.layer import LayerModel
from neurode.algorithms.export.encoding import add_encoder
from neurode.algorithms.export.graph import Graph
from neurode.algorithms.validation import check_array, check_encoder
from neurode.arrays import F32, F64, Floats, Ints
from neurode.data.batch import Batch
from neurode.data.schema import Feature
from neurode.kernels.competitive import NO_CANDIDATES, assign_rows, update_centroids
from neurode.state import State

_MAX_WIN_COUNT = 1000.0


@dataclass(eq=False, kw_only=True)
class CompetitiveModel(LayerModel):
    """`weights` holds the encoded centroids. A `learning_rate` of 0 means 1 / `win_counts`."""

    algorithm = "competitive"

    win_counts: Annotated[F64, "wins"]

    def get_inherited_params(self) -> dict[str, Any]:
        return {"scaling": self.scaling, "units": self.unit_count}

    def compute_outputs(self, rows: Batch) -> Floats:
        """[rows, 2]: the nearest centroid, and the distance to it in the encoded space."""
        return assign_rows(self.weights, self.encoder.encode(rows.features))

    def format_predictions(self, outputs: Floats) -> list[Prediction]:
        return [{"cluster": int(unit), "distance": distance} for unit, distance in outputs.tolist()]

    def evaluate(self, rows: Batch) -> dict[str, Any]:
        assignments = self.compute_outputs(rows)
        return {
            "mean_squared_distance": compute_distortion(assignments),
            "cluster_shares": (count_members(assignments, self.unit_count) / len(rows)).tolist(),
        }

    def validate_state(self) -> None:
        check_encoder(self.encoder, self.schema)
        shape = max(self.unit_count, 1), self.encoder.width
        check_array("weights", self.weights, np.float32, *shape)
        check_array("weights", self.win_counts, np.float64, self.unit_count)

    def to_onnx(self, graph: Graph) -> None:
        inputs = add_encoder(graph, self.schema, self.encoder)
        centroids = self.weights.astype(np.float64)
        # Squared distances minus the row's squared norm, which is the same for every centroid.
        norms = np.square(centroids).sum(axis=1)
        distances = graph.add_dense(graph.cast(inputs, np.float64), -2 * centroids.T, norms)
        winner = graph.add_node("ArgMin", distances, axis=1)
        nearest = graph.add_node("GatherND", graph.add_constant(centroids, np.float32), winner)
        residual = graph.add_node("Sub", inputs, nearest)
        graph.add_output("cluster", winner, np.int64)
        graph.add_output("distance", graph.add_node("ReduceL2", residual, axes=[1]), np.float32)

    def export_weights(self) -> State:
        weights = {"weights": self.weights.copy(), "centres": self.decode_centroids()}
        return self.encoder.export_encoding(self.schema) | weights

    def decode_centroids(self) -> list[dict[str, Any]]:
        """Each centroid as a row in the data's units, with its most frequent categories."""
        return [
            {
                feature.name: _format_value(feature, value)
                for feature, value in zip(self.schema.inputs, centroid, strict=False)
            }
            for centroid in self.encoder.decode(self.weights).tolist()
        ]

    def _update_weights(self, inputs: F32, rows: Batch) -> Floats:
        rule = self.learning_rate, _MAX_WIN_COUNT, self.outlier_threshold
        order = np.arange(len(inputs))
        return update_centroids(self.weights, self.win_counts, inputs, order, NO_CANDIDATES, *rule)


def _format_value(feature: Feature, value: float) -> float | str | None:
    if not math.isfinite(value):
        return None
    if feature.type == "category":
        return feature.categories[int(value)]
    if feature.type == "date":
        days = min(max(value, feature.low or -math.inf), feature.high or math.inf)
        return (datetime(1970, 1, 1) + timedelta(days)).isoformat(timespec="seconds")
    return value


def count_members(assignments: Floats, unit_count: int) -> Ints:
    return np.bincount(assignments[:, 0].astype(np.int64), minlength=unit_count)


def compute_distortion(assignments: Floats) -> float:
    """The mean squared distance of the rows from their centroids."""
    return float(np.square(assignments[:, 1]).mean())
