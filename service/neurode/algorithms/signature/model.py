"""The writer-independent verifier. It stores no signatures: each request supplies references."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from neurode.algorithms.base import Prediction, PredictOptions, Verifier
from neurode.algorithms.signature.features import FEATURE_NAMES, INPUT_NAMES, DistanceMatrix
from neurode.algorithms.signature.traces import Trace, TracePreprocessor
from neurode.algorithms.validation import check_array, check_condition, check_network, check_range
from neurode.arrays import F32, F64, Bools, Floats, Ints
from neurode.data.batch import Batch
from neurode.data.schema import Schema
from neurode.errors import InvalidInput, TooLarge
from neurode.kernels.dense import Network
from neurode.state import State

ENROLMENT_SIZE = 5
"""The number of references at which the threshold is calibrated and the metrics are measured."""
_MAX_REFERENCES = 20
_MAX_Z_SCORE = 5.0
_IS_PRESSURE = np.array(["pressure" in name for name in FEATURE_NAMES])


@dataclass(frozen=True, eq=False)
class SignatureModel(Verifier):
    algorithm = "signature"

    schema: Schema
    preprocessor: Annotated[TracePreprocessor, "pen"]
    genuine_class: Annotated[int, "genuine"]
    """The index of the genuine class."""
    scales: Annotated[F64, "scales"]
    """[3, features]: the prior variability, and each feature's mean and standard deviation."""
    network: Annotated[Network, "network"]
    threshold: Annotated[float, "threshold"]

    def validate_state(self) -> None:
        check_network(self.network, 1)
        check_condition(self.network.input_count == len(INPUT_NAMES), "layers")
        check_array("scales", self.scales, np.float64, 3, len(FEATURE_NAMES), finite=False)
        columns = np.array([*self.preprocessor.columns.values()])
        check_range("pen", columns, 0, len(self.schema.inputs))
        check_condition(self.preprocessor.period > 0, "pen")

    def export_weights(self) -> State:
        layers = [{"weights": w, "biases": b} for w, b in self.network.get_layers()]
        return {"inputs": INPUT_NAMES, "layers": layers, "threshold": self.threshold}

    def encode_distances(
        self, distances: DistanceMatrix, enrolled: Ints, *, use_pressure: bool = True
    ) -> F32:
        """Return the network inputs [traces, inputs] against the `enrolled` references."""
        prior_variability, mean, std = self.scales
        features = (distances.compute_features(enrolled, prior_variability) - mean) / std
        trained_with_pressure = np.isfinite(std[_IS_PRESSURE]).all()
        no_pressure = not (use_pressure and distances.has_pressure and trained_with_pressure)
        features = features.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE) * ~(_IS_PRESSURE & no_pressure)
        context = np.tile([1 / len(enrolled), no_pressure], (len(features), 1))
        return np.hstack([features, context], dtype=np.float32)

    def encode_samples(self, references: list[Trace], samples: list[Trace]) -> F32:
        # A duplicate reference would understate the signer's variability.
        distinct = list({trace.channels.tobytes(): trace for trace in references}.values())
        distances = DistanceMatrix(distinct, samples)
        return self.encode_distances(distances, np.arange(len(distinct)))[len(distinct) :]

    def verify(self, references: Batch, sample: Batch) -> Prediction:
        count = len(references)
        if count > _MAX_REFERENCES:
            raise TooLarge(
                "limit_exceeded", f"Send at most {_MAX_REFERENCES} references, got {count:,}."
            )
        if not count or len(sample) != 1:
            raise InvalidInput(
                "invalid_trace",
                "'sample' must have exactly one trace and 'references' at least one, got "
                f"{len(sample)} and {count}.",
            )
        enrolled = [self._require_trace(references, i, f"references[{i}]") for i in range(count)]
        trace = self._require_trace(sample, 0, "sample")
        if not trace.has_pressure and all(reference.has_pressure for reference in enrolled):
            raise InvalidInput(
                "invalid_trace",
                "The pressure of 'sample' is missing or constant, unlike that of 'references'. "
                "Capture it on a similar device, or send the references' pressure as null.",
            )
        score = float(self.network.compute_outputs(self.encode_samples(enrolled, [trace]))[0, 0])
        return {"score": score, "genuine": score >= self.threshold, "threshold": self.threshold}

    def _require_trace(self, rows: Batch, index: int, parameter: str) -> Trace:
        trace = self.preprocessor.build_trace(rows, index)
        if isinstance(trace, str):
            raise InvalidInput("invalid_trace", f"'{parameter}' {trace}.")
        return trace

    def compute_outputs(self, rows: Batch) -> Floats:
        """Return the class priors, because a score requires references."""
        return np.tile(self.schema.baseline, (len(rows), 1))

    def predict(
        self, rows: Batch, options: PredictOptions, outputs: Floats | None = None
    ) -> list[Prediction]:
        """Report only whether each trace is valid for verification or enrolment."""
        return [
            {"usable": False, "detail": f"This trace {trace}."}
            if isinstance(trace := self.preprocessor.build_trace(rows, index), str)
            else {"usable": True, "detail": "For a verdict, send it to /verify with references."}
            for index in range(len(rows))
        ]

    def build_trials(self, rows: Batch) -> tuple[F32, Bools]:
        """Enrol each signer's first genuine traces. Return the inputs and labels of the rest."""
        inputs, labels = [np.empty((0, self.network.input_count), np.float32)], [np.empty(0, bool)]
        for signer in group_by_signer(rows, self.genuine_class):
            genuine, forgeries = (self.preprocessor.build_valid_traces(rows, i) for i in signer)
            count = min(ENROLMENT_SIZE, max(1, len(genuine) - 1))
            if genuine:
                inputs.append(self.encode_samples(genuine[:count], genuine[count:] + forgeries))
                labels.append(np.arange(len(inputs[-1])) < len(genuine) - count)
        return np.concatenate(inputs), np.concatenate(labels)

    def evaluate(self, rows: Batch) -> dict[str, Any]:
        inputs, is_genuine = self.build_trials(rows)
        scores = self.network.compute_outputs(inputs)[:, 0]
        is_accepted, has_both = scores >= self.threshold, is_genuine.any() and not is_genuine.all()
        error_rate = compute_equal_error_rate(scores, is_genuine)[0] if has_both else None
        return {
            "equal_error_rate": error_rate,
            "false_accept_rate": _compute_rate(is_accepted[~is_genuine]),
            "false_reject_rate": _compute_rate(~is_accepted[is_genuine]),
            "threshold": self.threshold,
            "trials": len(scores),
            "signers": len(group_by_signer(rows, self.genuine_class)),
        }


def _compute_rate(mask: Bools) -> float | None:
    return float(mask.mean()) if len(mask) else None


def group_by_signer(rows: Batch, genuine_class: int) -> list[tuple[Ints, Ints]]:
    """Return, per signer, the indices of the genuine and of the forged sequences, in order."""
    if rows.groups is None or rows.targets is None:
        raise InvalidInput(
            "group_needed",
            "'group' is required, because signatures are trained and evaluated per signer. Set it "
            "to the column that identifies whose signature each trace is or imitates.",
        )
    order, is_genuine = np.argsort(rows.groups, kind="stable"), rows.targets[:, 0] == genuine_class
    signers = np.split(order, np.flatnonzero(np.diff(rows.groups[order])) + 1)
    return [(indices[is_genuine[indices]], indices[~is_genuine[indices]]) for indices in signers]


def compute_equal_error_rate(scores: Floats, is_genuine: Bools) -> tuple[float, float]:
    """Return the equal error rate and its threshold."""
    distinct = np.unique(scores).astype(np.float64)
    thresholds = np.concatenate([distinct[:1], (distinct[1:] + distinct[:-1]) / 2])
    genuine, forged = np.sort(scores[is_genuine]), np.sort(scores[~is_genuine])
    false_rejects = np.searchsorted(genuine, thresholds) / len(genuine)
    false_accepts = 1 - np.searchsorted(forged, thresholds) / len(forged)
    best = np.argmin(np.abs(false_rejects - false_accepts))
    return float(false_rejects[best] + false_accepts[best]) / 2, float(thresholds[best])
