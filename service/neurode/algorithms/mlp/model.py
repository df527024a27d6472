"""A trained `mlp`: an encoder, one or more networks, and an output transform."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Annotated, Any

import numpy as np

from neurode.algorithms.base import Learner, Prediction, PredictOptions
from neurode.algorithms.export.encoding import add_encoder
from neurode.algorithms.export.graph import Graph
from neurode.algorithms.mlp.export import add_ensemble, add_output_transform
from neurode.algorithms.mlp.features import find_ramps
from neurode.algorithms.mlp.output_transform import OutputTransform
from neurode.algorithms.validation import check_array, check_condition, check_encoder, check_network
from neurode.arrays import F32, F64, Floats
from neurode.data.batch import Batch
from neurode.data.encoder import Encoder
from neurode.data.schema import Schema
from neurode.errors import BadCell, InvalidInput
from neurode.kernels.dense import NO_BOUNDS, Ensemble, Network, build_parameters
from neurode.kernels.dense_online import OnlineOptimizerState, update_online
from neurode.kernels.dense_passes import encode_and_predict
from neurode.kernels.ramps import Ramps
from neurode.parallel import run_in_parallel
from neurode.state import State, load_fields

_UPDATE_CHUNK_ROWS, _PARALLEL_CHUNK_ROWS = 1024, 2048


@dataclass(eq=False)
class MlpModel(Learner):
    algorithm = "mlp"

    schema: Schema
    encoder: Annotated[Encoder, "encoder"]
    ensemble: Annotated[Ensemble, "ensemble"]
    output_transform: Annotated[OutputTransform, "coding"]
    bounds: F32 = field(default_factory=lambda: NO_BOUNDS)
    """[2, weights], each 0 or infinite. They enforce monotonicity and keep pruned weights at 0."""
    online_state: Annotated[OnlineOptimizerState | None, "memory"] = None
    """None until the first online update."""

    @classmethod
    def load(cls, schema: Schema, state: State) -> MlpModel:
        unbounded = np.array([[-np.inf], [np.inf]], np.float32)
        bounds = np.where(state["may_leave_zero"], unbounded, np.float32(0))
        return cls(schema, bounds=bounds, **load_fields(cls, state))

    def get_state(self) -> State:
        return super().get_state() | {"may_leave_zero": self.bounds != 0}

    def with_network(
        self, network: Network, encoder: Encoder | None = None, bounds: F32 = NO_BOUNDS
    ) -> MlpModel:
        """This model with `network` as its only member. Online learning respects `bounds`."""
        encoder, ensemble = encoder or self.encoder, Ensemble([network.copy()])
        return MlpModel(self.schema, encoder, ensemble, self.output_transform, bounds)

    def copy(self) -> MlpModel:
        online_state = self.online_state and self.online_state.copy()
        return replace(self, ensemble=self.ensemble.copy(), online_state=online_state)

    def validate_state(self) -> None:
        ensemble, width, units = self.ensemble, self.encoder.width, self.output_transform.units
        check_encoder(self.encoder, self.schema)
        self.output_transform.validate_state(self.schema)
        for member in ensemble.members:
            check_network(member, units)
            check_condition(member.input_count <= width, "layers")
        check_array("shares", ensemble.member_weights, np.float32, len(ensemble.members), units)
        check_array("bounds", self.bounds, np.float32, 2, None, finite=False)
        check_condition(self.bounds.shape[1] in (0, ensemble.weights.size), "bounds")
        if self.online_state is not None:
            initial: tuple[Any, ...] = OnlineOptimizerState.create(ensemble, width)
            for array, expected in zip(self.online_state, initial, strict=True):
                check_array("learning state", array, expected.dtype, *expected.shape)

    def to_onnx(self, graph: Graph) -> str:
        inputs = add_encoder(graph, self.schema, self.encoder)
        outputs = add_ensemble(graph, self.ensemble, inputs, self.encoder.width)
        return add_output_transform(graph, self.output_transform, outputs)

    def export_weights(self) -> State:
        first = self.ensemble.members[0]
        networks = [
            [{"weights": w.T.copy(), "biases": b.copy()} for w, b in member.get_layers()]
            for member in self.ensemble.members
        ]
        exported = self.encoder.export_encoding(self.schema) | {
            "gain": float(first.gain),
            "output_activation": first.output_activation,
            "outputs": self.schema.output_names,
            "output_coding": self.output_transform.kind,
            "output_centre": self.output_transform.center,
            "output_spread": self.output_transform.scale,
        }
        if self.output_transform.link.log_units:
            _, curvatures, knees = self.output_transform.link.parameters
            exported |= {"output_curvature": curvatures.copy(), "output_knee": knees.copy()}
        if len(networks) == 1 and (self.ensemble.member_weights == 1).all():
            return exported | {"activation": first.activation, "layers": networks[0]}
        members = zip(self.ensemble.members, self.ensemble.member_weights, networks, strict=True)
        return exported | {
            "members": [
                {"activation": member.activation, "shares": shares.copy(), "layers": layers}
                for member, shares, layers in members
            ]
        }

    def compute_outputs(self, rows: Batch) -> F64:
        outputs = self._compute_unit_outputs(rows.features)
        return self.apply_floors(rows, self.output_transform.decode(outputs))

    def compute_hidden_sums(self, rows: Batch) -> F32:
        x, sums = self.encoder.encode(rows.features), []
        for member in self.ensemble.members:
            (weights, biases), *later_layers = member.get_layers()
            sums.append(x[:, : len(weights)] @ weights + biases)
            if not later_layers:  # a linear member's z is relu(z) - relu(-z)
                sums.append(-sums[-1])
        return np.hstack(sums)

    def compute_disagreement(self, rows: Batch) -> F64 | None:
        members, weights = self.ensemble.members, np.abs(self.ensemble.member_weights)
        if len(members) == 1:
            return None
        outputs = np.array([self.with_network(member).compute_outputs(rows) for member in members])
        return np.asarray((weights[:, None] * (outputs - self.compute_outputs(rows)) ** 2).sum(0))

    def predict(
        self, rows: Batch, options: PredictOptions, outputs: Floats | None = None
    ) -> list[Prediction]:
        predictions = super().predict(rows, options, outputs)
        if self.output_transform.kind == "hill":
            hills = self._compute_unit_outputs(rows.features)
            confidences = self.output_transform.compute_confidence(hills).min(axis=1).tolist()
            for prediction, confidence in zip(predictions, confidences, strict=True):
                prediction["confidence"] = confidence
        return predictions

    def learn(self, rows: Batch) -> F64:
        assert rows.targets is not None
        self._check_targets(rows.targets)
        targets = rows.targets
        if self.schema.classes:
            targets = (targets == np.arange(len(self.schema.classes))).astype(np.float64)
        return self.apply_floors(rows, self._update_weights(rows.features, targets, tracking=True))

    def fine_tune(self, rows: Batch, rng: np.random.Generator) -> F64:
        assert rows.targets is not None
        outputs = self._update_weights(rows.features, rows.targets, tracking=False)
        return self.apply_floors(rows, outputs)

    def remove_class_weights(self, outputs: F64) -> F64:
        if not self.output_transform.class_weights.size:
            return outputs
        odds = outputs / np.maximum(self.output_transform.class_weights, 1e-12)
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def _update_weights(self, features: F64, targets: F64, *, tracking: bool) -> F64:
        """Class `targets` are distributions."""
        ensemble, coding, width = self.ensemble, self.output_transform, self.encoder.width
        self.__dict__.pop("_kernel_arguments", None)
        self.online_state = self.online_state or OnlineOptimizerState.create(ensemble, width)
        outputs = np.empty((len(features), ensemble.output_count), np.float32)
        for start in range(0, len(features), _UPDATE_CHUNK_ROWS):
            chunk = slice(start, start + _UPDATE_CHUNK_ROWS)
            encoded = self.encoder.encode(features[chunk]), *coding.encode_online(targets[chunk])
            failed_index = update_online(
                ensemble,
                self.bounds,
                self.online_state,
                encoded,
                outputs[chunk],
                tracking=tracking,
                link=coding.link.parameters,
            )
            if failed_index is not None:
                row = f"row {start + failed_index}" if tracking else "a row"
                raise InvalidInput(
                    "update_not_finite",
                    f"Learning {row} would make the weights infinite, so no row was learned. "
                    "Look for a value that is far too large.",
                )
        return coding.decode(outputs)

    def _check_targets(self, targets: F64) -> None:
        is_invalid = np.isinf(targets) | np.isnan(targets).all(axis=1, keepdims=True)
        if self.schema.task == "classification":
            is_invalid |= targets < 0
        if is_invalid.any():
            message = "The target is missing, or is a class that training never saw."
            indices = np.argwhere(is_invalid)[:100].tolist()
            errors = [BadCell(row, self.schema.targets[column], message) for row, column in indices]
            raise InvalidInput("invalid_rows", f"{message} Correct it, or retrain.", errors)

    @cached_property
    def _ramps(self) -> Ramps:
        return find_ramps(self.encoder)

    @cached_property
    def _kernel_arguments(self) -> tuple[Any, ...]:
        """Computed from the weights at first use. To change those afterwards, `copy` the model."""
        encoder, ensemble = self.encoder, self.ensemble
        encoding = encoder.kinds, encoder.sources, encoder.params, encoder.lookup_table
        return *encoding, *build_parameters(ensemble, ensemble.member_weights, self._ramps)

    def _compute_unit_outputs(self, features: F64) -> F32:
        if not features.flags.carray:
            features = np.array(features, order="C")
        arguments = self._kernel_arguments
        if len(features) <= _PARALLEL_CHUNK_ROWS:
            return encode_and_predict(features, *arguments)
        chunks = np.array_split(features, len(features) // _PARALLEL_CHUNK_ROWS + 1)
        return np.vstack(
            run_in_parallel([partial(encode_and_predict, c, *arguments) for c in chunks])
        )
