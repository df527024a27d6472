"""The verifier's input features: distances from a sample to the references, normalised by the
distances among the references."""

import numpy as np

from neurode.algorithms.signature.traces import CHANNELS, DTW_CHANNEL_COUNT, GLOBAL_FEATURES, Trace
from neurode.arrays import F64, Ints
from neurode.kernels.dtw import compute_alignment_features

_DTW_BAND = 0.2
_DISTANCES = (*CHANNELS, "pauses in the alignment", "drift of the alignment")
# These names appear in exported weights.
FEATURE_NAMES = [
    *(f"{name}: mean gap" for name in _DISTANCES),
    *(f"{name}: least gap" for name in _DISTANCES),
    *(f"{name}: distance" for name in GLOBAL_FEATURES),
    *(f"{name}: difference" for name in GLOBAL_FEATURES),
]
INPUT_NAMES = [*FEATURE_NAMES, "one over the number of references", "pressure is unknown"]


class DistanceMatrix:
    """Per-channel DTW distances from each reference to every other reference and sample."""

    def __init__(self, references: list[Trace], samples: list[Trace]) -> None:
        traces = [*references, *samples]
        self.reference_count = len(references)
        self.has_pressure = all(trace.has_pressure for trace in references)
        distances = np.zeros((len(references), len(traces), len(_DISTANCES)))
        for i, reference in enumerate(references):
            distances[i, :i] = distances[:i, i]
            for trace, out in zip(traces[i + 1 :], distances[i, i + 1 :], strict=True):
                compute_alignment_features(
                    reference.channels, trace.channels, DTW_CHANNEL_COUNT, _DTW_BAND, out
                )
        self._log_distances = np.log(distances + 0.01)
        self._global_features = np.array([trace.global_features for trace in traces])

    def compute_variability(self, enrolled: Ints) -> F64:
        """Return the intra-signer variability [features] of two or more `enrolled` references."""
        off_diagonal = ~np.eye(len(enrolled), dtype=bool)
        distances = self._log_distances[enrolled][:, enrolled][off_diagonal].mean(axis=0)
        root_std = np.sqrt(self._global_features[enrolled].std(axis=0, ddof=1))
        return np.concatenate([distances, distances, 0.7 * root_std, 0 * root_std])

    def compute_features(self, enrolled: Ints, prior_variability: F64) -> F64:
        """Return [traces, features] for every reference, then every sample, against `enrolled`."""
        distances = self._log_distances[enrolled]
        deltas = self._global_features - self._global_features[enrolled].mean(axis=0)
        features = [distances.mean(axis=0), distances.min(axis=0), np.sqrt(np.abs(deltas)), deltas]
        variability = prior_variability
        if len(enrolled) > 1:
            # An estimate from few references is noisy, so shrink it towards the prior.
            weight = (len(enrolled) - 1) / (len(enrolled) + 0.7)
            variability = weight * self.compute_variability(enrolled) + (1 - weight) * variability
        return np.asarray(np.hstack(features) - variability)
