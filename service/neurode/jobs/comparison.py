"""Scoring a dataset with a version, keeping each row's result for a paired comparison."""

import numpy as np
import polars as pl

from neurode.arrays import F64
from neurode.data.binding import bind_frame
from neurode.data.coercion import coerce_to_schema
from neurode.data.prepare.rows import find_kept_rows
from neurode.data.schema import Schema
from neurode.data.weights import normalize_weights, read_weights
from neurode.errors import InvalidInput
from neurode.inference.result import InferenceResult
from neurode.jobs.scoring import DatasetScorer
from neurode.registry.model_format import ServableModel
from neurode.store.database import Database
from neurode.store.datasets import Dataset
from neurode.training.comparison import ScoredRows


def score_each_row(
    database: Database, dataset: Dataset, servable: ServableModel, weight: str | None
) -> ScoredRows:
    """The version must be row-wise. Rows with no target are kept, as they have a decision."""
    model, policy = servable.model, servable.version.record.policy
    chunks, weights, decisions = [], [], list[str]()

    def collect_chunk(frame: pl.DataFrame, result: InferenceResult) -> None:
        outputs = model.compute_outputs(result.rows) if result.outputs is None else result.outputs
        labels = model.compute_labels(result.rows, outputs)
        targets = _bind_targets(model.schema, frame)
        chunks.append((outputs, labels, targets))
        if weight is not None:
            weights.append(read_weights(frame[weight], np.asarray(~np.isnan(targets).all(axis=1))))
        if policy is not None:
            decisions.extend(
                policy.compute_decisions(model.schema, outputs, result.unreliable_mask)
            )

    scorer = DatasetScorer(database, dataset, servable, collect_chunk, [], None)
    while not scorer.is_finished:
        scorer.run_epoch()
    outputs, labels, targets = map(np.concatenate, zip(*chunks, strict=True))
    row_weights = np.concatenate(weights) if weights else None
    if row_weights is not None and not row_weights.any():
        raise InvalidInput("invalid_weight", f"The 'weight' column '{weight}' is 0 in every row.")
    decided = decisions if policy else None
    return ScoredRows(
        model.schema, outputs, labels, targets, decided, normalize_weights(row_weights)
    )


def _bind_targets(schema: Schema, frame: pl.DataFrame) -> F64:
    """Return [rows, targets], with NaN for a row that has none or that `prepare` skips."""
    schema = schema.replace_features([])
    is_kept = find_kept_rows(frame)
    frame = coerce_to_schema(frame, schema.get_columns(targets=True)).frame
    mask = frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series().to_numpy() & is_kept
    targets = np.full((len(frame), len(schema.targets)), np.nan)
    if mask.any():
        targets[mask] = bind_frame(schema, frame.filter(mask), targets=True).targets
    return targets
