"""The mapping from targets to the output units' values, and back."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Annotated, Literal

import numpy as np

from neurode.algorithms.mlp.link import IDENTITY_LINK, OutputLink
from neurode.algorithms.mlp.params import MlpParams
from neurode.algorithms.validation import check_array, check_condition
from neurode.arrays import F32, F64, Bools, Floats
from neurode.data.batch import Batch
from neurode.data.schema import Schema
from neurode.data.targets import fit_target_scaling, get_output_floors
from neurode.data.weights import normalize_weights
from neurode.errors import InvalidInput, suggest_name
from neurode.kernels.dense import UNWEIGHTED
from neurode.kernels.links import decode_values
from neurode.state import State, Stored

HILL_UNITS = 30
_HILL_MARGIN = 4
"""Units beyond each end of the target range, so that a hill at either end is not truncated."""
HILL_RADIUS = 6
_UNIT_INDICES = np.arange(HILL_UNITS)
_MAX_TARGET = 1e15
_KNEE_QUANTILE = 0.95
"""A log link is linear above this quantile of the target, so that it extrapolates linearly."""
_BIPOLAR = ("bipolar", "tanh")


@dataclass(frozen=True, eq=False)
class OutputTransform(Stored):
    """A value is `center + scale * link(output)`. For `hill`, the output is the centroid's
    position. For `scores`, the value is an unnormalized class probability, and a single score is
    the second class's."""

    kind: Annotated[Literal["softmax", "scores", "values", "hill"], "kind"]
    units: Annotated[int, "units"]
    center: Annotated[F64, "centre"]
    scale: Annotated[F64, "spread"]
    class_weights: Annotated[F32, "class_weights"]
    """[classes], or empty."""
    link: Annotated[OutputLink, "link"] = IDENTITY_LINK

    @classmethod
    def load(cls, state: State) -> OutputTransform:
        """Model format 1 has no link."""
        return super().load({"link": IDENTITY_LINK.get_state()} | state)

    @classmethod
    def fit(cls, schema: Schema, rows: Batch, params: MlpParams, output: str) -> OutputTransform:
        """`output` is the activation of the output units."""
        if schema.task == "classification":
            return cls._fit_classification(schema, rows, params, output)
        targets = rows.targets
        assert targets is not None
        is_hill, scaled = params.output_coding == "hill", params.scale_targets
        if scaled is None:
            scaled = is_hill or params.initial_weights is None or params.scaling != "none"
        if not scaled:
            center, scale = np.zeros(targets.shape[1]), np.ones(targets.shape[1])
        elif output == "identity" and not is_hill:
            center, scale = fit_target_scaling(targets, "standard")
        else:
            # A saturating activation never reaches the ends of its range.
            low, high = (-0.8, 0.8) if output in _BIPOLAR else (0.1, 0.9)
            if is_hill or output == "threshold":
                low, high = (_HILL_MARGIN, HILL_UNITS - 1 - _HILL_MARGIN) if is_hill else (0, 1)
            center, scale = fit_target_scaling(targets, "minmax")
            scale = scale / (high - low)
            center = center - low * scale
        scale = np.where(scale > 0, scale, 1e-6 * np.maximum(np.abs(center), 1e-6))
        units = len(center) * (HILL_UNITS if is_hill else 1)
        transform = cls("hill" if is_hill else "values", units, center.copy(), scale, UNWEIGHTED)
        log_targets = list_log_targets(schema, params)
        if log_targets and (is_hill or output != "identity" or not scaled):
            raise InvalidInput(
                "invalid_params",
                "link 'log' needs output_coding 'value', output_activation 'identity' and "
                "scale_targets. Leave it out.",
            )
        if is_hill or output != "identity":
            return transform
        return transform._fit_link(schema, targets, np.isin(schema.targets, log_targets))

    def _fit_link(self, schema: Schema, targets: F64, is_log: Bools) -> OutputTransform:
        """With a log link, a value is `center * exp(curvature * logit)`. The curvature is the
        standard deviation of a log-normal target's logarithm, so the logits have about unit
        variance."""
        center, is_log = self.center, is_log & (self.center > 0)
        variation = np.divide(self.scale, center, out=np.zeros(len(center)), where=is_log)
        curvatures = np.sqrt(np.log1p(variation**2))
        scale = np.where(is_log, center * curvatures, self.scale)
        knee_values = np.nanquantile(targets, _KNEE_QUANTILE, axis=0, method="higher")
        knee_means = np.where(is_log, np.maximum(knee_values / scale - center / scale, 0), 0)
        floors = (get_output_floors(schema) - center) / scale
        return replace(self, scale=scale, link=OutputLink.create(floors, curvatures, knee_means))

    @classmethod
    def _fit_classification(
        cls, schema: Schema, rows: Batch, params: MlpParams, output: str
    ) -> OutputTransform:
        units, layers = len(schema.classes), params.initial_weights
        if units == 2 and output != "softmax" and not (layers and len(layers[-1].biases) == 2):
            units = 1
        center, scale = (0.5, 0.5) if output in _BIPOLAR else (0.0, 1.0)
        weights = compute_class_weights(schema, rows, params)
        kind: Literal["softmax", "scores"] = "softmax" if output == "softmax" else "scores"
        return cls(kind, units, np.array([center]), np.array([scale]), weights)

    def describe_link(self, schema: Schema) -> list[str]:
        """Return a note if any target has a log link."""
        names = ", ".join(f"'{schema.targets[unit]}'" for unit in self.link.log_units)
        note = (
            f"The model has a log link for {names}: inputs act as factors, and predictions are "
            "never negative. To change that, set 'link' to \"identity\" in 'params', or "
            "'nonnegative' to false."
        )
        return [note] if names else []

    def validate_state(self, schema: Schema) -> None:
        output_count = len(schema.output_names)
        if schema.classes:
            is_single_score = (self.kind, self.units, output_count) == ("scores", 1, 2)
            check_condition(self.kind in ("softmax", "scores"), "outputs")
            check_condition(self.units == output_count or is_single_score, "outputs")
        else:
            units_per_target = {"values": 1, "hill": HILL_UNITS}.get(self.kind, 0)
            check_condition(self.units == output_count * units_per_target, "outputs")
        for array in (self.center, self.scale):
            check_array("outputs", array, np.float64, 1 if schema.classes else output_count)
        self.link.validate_state(self.units if self.kind == "values" else 0)
        check_array("class weights", self.class_weights, np.float32, None)
        check_condition(len(self.class_weights) in (0, len(schema.classes)), "class weights")

    def encode(self, targets: F64) -> F32:
        """[rows, targets] to [rows, units]."""
        if self.kind in ("softmax", "scores"):
            is_single_score = self.kind == "scores" and self.units == 1
            off, on = ((np.array([0, 1]) - self.center) / self.scale).astype(np.float32)
            return np.asarray(np.where(targets == np.arange(self.units) + is_single_score, on, off))
        with np.errstate(over="ignore"):
            scaled = ((targets - self.center) / self.scale).clip(-_MAX_TARGET, _MAX_TARGET)
        if self.kind == "hill":
            scaled = _compute_hills(scaled.clip(0, HILL_UNITS - 1)).reshape(-1, self.units)
        return np.ascontiguousarray(self.link.clip_targets(scaled), np.float32)

    def compute_row_weights(self, targets: F64, sample_weights: F64 | None = None) -> F32:
        """[rows]: the products of the class and sample weights, or `UNWEIGHTED` with neither."""
        weights = UNWEIGHTED if sample_weights is None else sample_weights.astype(np.float32)
        if not self.class_weights.size:
            return weights
        by_class = self.class_weights[targets[:, 0].astype(np.int64)]
        return by_class if sample_weights is None else by_class * weights

    def encode_online(self, targets: F64) -> tuple[F32, F32]:
        """The unit targets and the row weights. Class `targets` are distributions."""
        if self.kind not in ("softmax", "scores"):
            return self.encode(targets), UNWEIGHTED
        encoded = (targets[:, -self.units :] - self.center) / self.scale
        weights = targets @ self.class_weights if self.class_weights.size else UNWEIGHTED
        return np.ascontiguousarray(encoded, np.float32), weights.astype(np.float32)

    def decode(self, outputs: Floats) -> F64:
        """[rows, units] to class probabilities, or to values in the data's units. The caller then
        applies `Model.apply_floors`."""
        if self.kind == "values":
            return decode_values(outputs, self.link.parameters, self.center, self.scale)
        if self.kind == "softmax":
            return outputs.astype(np.float64)
        if self.kind == "hill":
            outputs = self._compute_hill_centroids(outputs)
        values = self.center + self.scale * outputs
        if self.kind != "scores":
            return values
        if self.units == 1:
            probability = values.clip(0, 1)
            return np.hstack([1 - probability, probability])
        # Where no score is above zero, the largest still wins.
        values = np.maximum(values, 1e-9 / (1 + np.abs(values)))
        return np.asarray(values / values.sum(axis=1, keepdims=True))

    def compute_confidence(self, outputs: F32) -> F64:
        """[rows, targets]: 1 when the outputs form a clean hill, 0 when they explain none of it."""
        ideal = _compute_hills(self._compute_hill_centroids(outputs))
        squared_error = np.square(outputs.reshape(ideal.shape) - ideal).sum(axis=2)
        return np.asarray(np.maximum(1 - squared_error / np.square(ideal).sum(axis=2), 0))

    def _compute_hill_centroids(self, outputs: Floats) -> F64:
        """Return the centroid of the units within `HILL_RADIUS` of the argmax. A centroid over all
        units would fall between the modes of a bimodal output."""
        heights = outputs.reshape(len(outputs), len(self.center), HILL_UNITS).astype(np.float64)
        peaks = heights.argmax(axis=2)[..., None]
        radius = np.minimum(np.minimum(peaks, HILL_UNITS - 1 - peaks), HILL_RADIUS)
        heights = np.maximum(heights, 1e-12) ** 2 * (np.abs(_UNIT_INDICES - peaks) <= radius)
        return np.asarray((heights * _UNIT_INDICES).sum(axis=2) / heights.sum(axis=2))


def list_log_targets(schema: Schema, params: MlpParams) -> list[str]:
    """The targets to which `params.link` gives a log link."""
    floored = list(compress(schema.targets, get_output_floors(schema) == 0))
    links = params.link or {}
    if isinstance(links, str):
        links = dict.fromkeys(floored or schema.targets, links)
    for name, link in links.items():
        if name not in schema.targets:
            detail = f"link names '{name}', which is not a target."
            raise InvalidInput("invalid_params", detail + suggest_name(name, schema.targets))
        if link == "log" and name not in floored:
            raise InvalidInput(
                "invalid_params",
                f"link 'log' needs a non-negative target with no 'window.target_lags', but got "
                f"'{name}'. Leave it out, or list that target in 'nonnegative'.",
            )
    return [name for name, link in links.items() if link == "log"]


def _compute_hills(positions: F64) -> F64:
    return np.exp(-np.square(_UNIT_INDICES - positions[..., None]) / 10)


def compute_class_weights(schema: Schema, rows: Batch, params: MlpParams) -> F32:
    """[classes], normalized so that the mean row weight is 1."""
    requested = params.class_weights
    if requested is None:
        return UNWEIGHTED
    assert rows.targets is not None
    labels = rows.targets[:, 0].astype(np.int64)
    counts = np.bincount(labels, normalize_weights(rows.weights), len(schema.classes))
    if isinstance(requested, str):
        weights = 1 / np.where(counts > 0, counts, 1)
    else:
        for name in requested:
            if name not in schema.classes:
                raise InvalidInput(
                    "invalid_params",
                    f"class_weights names '{name}', which is not a class of the target."
                    f"{suggest_name(name, schema.classes)}",
                )
        weights = np.array([requested.get(name, 1.0) for name in schema.classes])
    return np.asarray(weights * counts.sum() / (weights @ counts), np.float32)
