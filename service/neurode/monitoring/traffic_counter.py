"""Request, row and drift counts for each version, aggregated off the request path."""

import threading
from collections import defaultdict, deque

import numpy as np

from neurode.arrays import F64, Floats
from neurode.errors import Unavailable
from neurode.registry.model_format import LoadedVersion
from neurode.store import traffic
from neurode.store.database import Database
from neurode.store.traffic import Counts

TrafficSample = tuple[LoadedVersion, F64, Floats | None, int]
"""A batch's version, features, outputs and request count."""


class TrafficCounter:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._samples: deque[TrafficSample] = deque()
        self._counts: defaultdict[tuple[str, int], Counts] = defaultdict(Counts)
        self._counts_lock, self._flush_lock = threading.Lock(), threading.Lock()
        self.record_sample = self._samples.append

    def aggregate_samples(self) -> int:
        """Reduce the buffered samples to counts, freeing them. Return their request count."""
        total = 0
        with self._counts_lock:
            by_version: defaultdict[LoadedVersion, list[TrafficSample]] = defaultdict(list)
            for _ in range(len(self._samples)):
                sample = self._samples.popleft()
                by_version[sample[0]].append(sample)
            for version, samples in by_version.items():
                _, feature_parts, output_parts, request_counts = zip(*samples, strict=True)
                features = np.concatenate(feature_parts)
                outputs = None if output_parts[0] is None else np.concatenate(output_parts)
                bins = version.summary.drift.compute_histograms(features, outputs).tolist()
                key = version.record.model, version.record.version
                self._counts[key] += Counts(sum(request_counts), len(features), bins)
                total += sum(request_counts)
        return total

    def flush_counts(self) -> None:
        """Write the counts to the database. If it is unavailable, keep them for the next call."""
        self.aggregate_samples()
        with self._flush_lock:
            with self._counts_lock:
                pending, self._counts = self._counts, defaultdict(Counts)
            if not pending:
                return
            try:
                with self._database.write() as connection:
                    # A fixed lock order, so that two processes cannot deadlock.
                    for key in sorted(pending):
                        traffic.add_counts(connection, *key, pending[key])
            except Unavailable:
                with self._counts_lock:
                    for key, counts in pending.items():
                        self._counts[key] += counts
                raise
