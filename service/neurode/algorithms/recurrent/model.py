"""The recurrent model: an ensemble of networks with one architecture, with averaged outputs."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from neurode.algorithms import validation
from neurode.algorithms.base import Learner, sample_labels
from neurode.algorithms.recurrent import spans
from neurode.algorithms.recurrent.network import ForwardPass, Network
from neurode.arrays import F32, F64, Bools, Floats, Ints
from neurode.data.batch import Batch
from neurode.data.encoder import Encoder
from neurode.data.schema import Schema
from neurode.data.targets import compute_residuals
from neurode.errors import TooLarge
from neurode.kernels.optimizers import apply_adam_step
from neurode.limits import check_limit
from neurode.state import State, Stored

ALL_STEPS = slice(None)
_STEPS_PER_BATCH = 2048
_MAX_GRADIENT_NORM = 1.0
_MAX_NORMALIZED_TARGET = 100.0
_ONLINE_RATE, _FINE_TUNING_RATE = 0.004, 0.0005
_MAX_VALUES_PER_PASS = 2**29


@dataclass(eq=False)
class Adam(Stored):
    mean: Annotated[F32, "mean"]
    mean_square: Annotated[F32, "square"]
    step_count: Annotated[int, "steps"] = 0

    @classmethod
    def from_size(cls, size: int) -> Adam:
        return cls(np.zeros(size, np.float32), np.zeros(size, np.float32))

    def step(self, weights: F32, gradient: F32, rate: float, decay: float) -> None:
        """Clip the norm of `gradient`, which can explode in BPTT, and update `weights`."""
        if (norm := float(np.linalg.norm(gradient))) > _MAX_GRADIENT_NORM:
            gradient *= _MAX_GRADIENT_NORM / norm
        self.step_count += 1
        moments = self.mean, self.mean_square
        apply_adam_step(weights, gradient, *moments, self.step_count, rate, 0.9, 0.99, decay)


@dataclass(eq=False)
class RecurrentModel(Learner):
    algorithm = "recurrent"

    schema: Schema
    encoder: Annotated[Encoder, "encoder"]
    network: Annotated[Network, "network"]
    members: Annotated[F32, "members"]
    """[members, network.size]: the weights of each ensemble member."""
    stride: Annotated[int, "stride"]
    """The number of rows per time step."""
    window: Annotated[int, "window"]
    """With a prediction per step, the maximum number of rows processed from a zero hidden state."""
    target_scale: Annotated[F64, "scale"]
    """[2, outputs]: the mean and standard deviation of each regression target."""
    optimizers: Annotated[list[Adam], "optimizers"]
    """One per member after online learning, and otherwise empty."""

    def validate_state(self) -> None:
        schema, network, member_count = self.schema, self.network, len(self.members)
        validation.check_counts(network.inputs, network.units, network.layers, network.outputs)
        validation.check_counts(self.stride, self.window)
        validation.check_flags(network.gated, network.bidirectional, network.pooled)
        validation.check_encoder(self.encoder, schema)
        validation.check_condition(network.inputs == self.encoder.width * self.stride, "layers")
        validation.check_condition(network.outputs == len(schema.output_names), "outputs")
        is_pooled = schema.sequence is not None and schema.sequence.per == "sequence"
        validation.check_condition(network.pooled == is_pooled, "outputs")
        shape = max(member_count, 1), network.size
        validation.check_array("weights", self.members, np.float32, *shape)
        check_limit("weights", self.members.size, "The model")
        validation.check_condition(len(self.optimizers) in (0, member_count), "learning state")
        for optimizer in self.optimizers:
            for moment in (optimizer.mean, optimizer.mean_square):
                validation.check_array("learning state", moment, np.float32, network.size)

    def export_weights(self) -> State:
        return {
            **self.encoder.export_encoding(self.schema),
            "rows_per_step": self.stride,
            "output_centre": self.target_scale[0],
            "output_spread": self.target_scale[1],
            "networks": [self._export_member(weights) for weights in self.members],
        }

    def _export_member(self, weights: F32) -> State:
        layers = {}
        for i, layer in enumerate(self.network.stack):
            matrices = layer.get_matrices(self.network.get_layer_weights(weights, i))
            for direction, matrix in zip(("forward", "backward"), matrices, strict=False):
                layers[f"layer_{i + 1}_{direction}"] = {
                    "input": matrix[: layer.input_size],
                    "bias": matrix[layer.input_size],
                    "feedback": matrix[layer.input_size + 1 :],
                }
        readout = self.network.get_readout(weights)
        return layers | {"output": {"input": readout[:-1], "bias": readout[-1]}}

    def copy(self) -> RecurrentModel:
        return replace(self, members=self.members.copy(), optimizers=deepcopy(self.optimizers))

    def compute_outputs(self, rows: Batch) -> Floats:
        sequences = spans.get_sequence_spans(rows)
        outputs = self.compute_normalized_outputs(rows.features, sequences, self.members)
        return self.apply_floors(rows, self.denormalize_outputs(outputs))

    def learn(self, rows: Batch) -> Floats:
        return self._update_weights(rows, _ONLINE_RATE)

    def fine_tune(self, rows: Batch, rng: np.random.Generator) -> Floats:
        return self._update_weights(sample_labels(self.schema, rows, rng), _FINE_TUNING_RATE)

    def _update_weights(self, rows: Batch, rate: float) -> Floats:
        """Take one step per window. Return each sequence's outputs from before its updates."""
        network, per_step = self.network, not self.network.pooled
        self.optimizers = self.optimizers or [Adam.from_size(network.size) for _ in self.members]
        all_targets, outputs = self.normalize_targets(rows), [np.empty((0, network.outputs))]
        for i, sequence in enumerate(spans.get_sequence_spans(rows)[:, None]):
            outputs.append(self.compute_normalized_outputs(rows.features, sequence, self.members))
            for window, span in zip(*self._split_windows(sequence), strict=True):
                inputs, indices, offsets = self.encode_windows(rows.features, window[None])
                mask = spans.mask_spans(indices, offsets, span[None]) if per_step else ALL_STEPS
                targets = all_targets[indices[mask] if per_step else [i]]
                for weights, optimizer in zip(self.members, self.optimizers, strict=True):
                    forward = ForwardPass(network, weights, inputs, offsets)
                    loss, gradient = self.compute_loss_and_gradient(forward, mask, targets)
                    # Adam's step size ignores the gradient's scale, so reduce it for a low loss.
                    optimizer.step(weights, gradient, rate * min(1.0, loss) ** 0.5, 0.0)
        return self.apply_floors(rows, self.denormalize_outputs(np.concatenate(outputs)))

    def _split_windows(self, sequences: Ints) -> tuple[Ints, Ints]:
        """Return the windows to process, and the output span of each."""
        if self.network.pooled:
            return sequences, sequences
        return spans.split_sliding_windows(sequences, self.window, self.network.bidirectional)

    def encode_windows(
        self, features: F64, windows: Ints, padding: Ints | None = None
    ) -> tuple[F32, Ints, Ints]:
        """Return the network inputs for `windows`, their row indices and each window's offset."""
        rows, offsets = spans.expand_spans(windows, self.stride, padding)
        if offsets[-1] * self.network.values_per_step > _MAX_VALUES_PER_PASS:
            raise TooLarge(
                "limit_exceeded",
                f"A pass over {len(rows):,} rows would need over 2 GB. Send shorter sequences, or "
                "train with a higher 'stride' or lower 'units', 'window' or 'batch_size'.",
            )
        inputs = self.encoder.encode(features.take(rows, axis=0, mode="clip"))
        if self.stride > 1:
            inputs[~spans.mask_spans(rows, offsets * self.stride, windows)] = 0
        return inputs.reshape(-1, self.network.inputs), rows, offsets

    def compute_normalized_outputs(self, features: F64, sequences: Ints, members: F32) -> F64:
        """Return [predictions, outputs] for the spans `sequences`, averaged over `members`."""
        network, (windows, output_spans) = self.network, self._split_windows(sequences)
        outputs: list[F64] = [np.empty((0, network.outputs))]
        for batch in spans.batch_spans(windows, _STEPS_PER_BATCH * self.stride):
            inputs, rows, offsets = self.encode_windows(features, windows[batch])
            logits = (ForwardPass(network, weights, inputs, offsets).logits for weights in members)
            mean = np.array([*map(self._apply_activation, logits)], np.float64).mean(axis=0)
            if not network.pooled:
                mean = mean[spans.mask_spans(rows, offsets, output_spans[batch])]
            outputs.append(mean)
        return np.concatenate(outputs)

    @property
    def is_classifier(self) -> bool:
        return self.schema.task == "classification"

    def _apply_activation(self, logits: F32) -> F32:
        if not self.is_classifier:
            return logits
        exp = np.exp(logits - logits.max(axis=1, keepdims=True))
        return np.asarray(exp / exp.sum(axis=1, keepdims=True))

    def denormalize_outputs(self, outputs: F64) -> F64:
        mean, std = self.target_scale
        return outputs if self.is_classifier else outputs * std + mean

    def normalize_targets(self, rows: Batch) -> F32:
        """Return [predictions, targets]: standardised values, or class indices."""
        assert rows.targets is not None
        if self.is_classifier:
            return rows.targets.astype(np.float32)
        mean, std = self.target_scale
        targets = np.maximum(rows.targets, self.output_floors)
        with np.errstate(over="ignore"):
            scaled = (targets / 2 - mean / 2) / np.where(std > 0, std / 2, np.inf)
        return np.asarray(scaled.clip(-_MAX_NORMALIZED_TARGET, _MAX_NORMALIZED_TARGET), np.float32)

    def _clip_normalized_outputs(self, outputs: Floats) -> Floats:
        """The losses read the outputs after their floors, so that the floors add no bias."""
        if not self.schema.nonnegative:
            return outputs
        mean, std = self.target_scale
        floors: F64 = (self.output_floors - mean) / np.where(std > 0, std, 1)
        return np.maximum(outputs, floors)

    def compute_loss(self, outputs: Floats, targets: F32) -> float:
        """Return the mean cross-entropy or the mean squared error."""
        if not self.is_classifier:
            residuals = compute_residuals(self._clip_normalized_outputs(outputs), targets)
            return float(np.square(residuals).mean())
        likelihoods = np.take_along_axis(outputs, targets.astype(np.int64), axis=1)
        return abs(float(np.log(np.maximum(likelihoods, 1e-12)).mean()))

    def compute_loss_and_gradient(
        self, forward: ForwardPass, mask: Bools | slice, targets: F32
    ) -> tuple[float, F32]:
        """Return the loss on the outputs in `mask`, and its gradient up to a constant factor."""
        outputs = self._clip_normalized_outputs(self._apply_activation(forward.logits[mask]))
        expected = targets == np.arange(self.network.outputs) if self.is_classifier else targets
        logit_gradient = np.zeros_like(forward.logits)
        logit_gradient[mask] = compute_residuals(outputs, expected) / len(targets)
        return self.compute_loss(outputs, targets), forward.backward(logit_gradient)
