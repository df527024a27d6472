"""Finding a log's drifting conditions, such as a temperature, that a model lacks as features.

Held-out rows share the conditions of the rest of the log, so the metrics do not show the error
that a further drift will cause.
"""

import numpy as np
import polars as pl

from neurode.arrays import F64, Ints
from neurode.data.prepare.program import ExpressionGraph
from neurode.training import surrogate
from neurode.training.autocorrelation import find_clocks
from neurode.training.preparation import PreparedDataset
from neurode.training.spec import quote_names

_MIN_ROWS, _BLOCK_COUNT, _MAX_LISTED = 500, 10, 3
_MIN_DRIFT_FRACTION = 0.7
"""Of a channel's variance, between blocks. A response, such as the other bank's trim, has less."""
_MIN_EXPLAINED_FRACTION = 0.2


def sample_unused_channels(dataset: PreparedDataset, scored_rows: Ints) -> pl.DataFrame:
    """Return the drifting columns that have no role, at `sample_evenly` of `scored_rows`."""
    spec, frame = dataset.spec, dataset.table.frame
    is_log = dataset.splitter.is_temporal and not (spec.window or spec.sequence)
    if not is_log or dataset.task != "regression" or len(scored_rows) < _MIN_ROWS:
        return pl.DataFrame()
    used = {*dataset.features, *spec.get_roles()}
    if spec.prepare is not None:
        inputs = [*dataset.features, *spec.targets]
        used.update(spec.prepare.derive, ExpressionGraph(spec.prepare).list_sources(inputs))
    names = [c.name for c in dataset.table.columns if c.type == "number" and c.name not in used]
    channels = surrogate.select_columns(frame, names)
    channels = channels.fill_null(strategy="forward").fill_null(strategy="backward")
    channels = pl.DataFrame(list(filter(_is_drifting, channels)))
    channels = channels.drop(find_clocks(channels))
    rows = scored_rows[surrogate.sample_evenly(len(scored_rows))]
    return channels[rows] if channels.width else channels


def describe_omitted_channels(channels: pl.DataFrame, residuals: F64) -> list[str]:
    """`residuals` is [scored rows, targets], with 0 for a missing target."""
    residuals = residuals[surrogate.sample_evenly(len(residuals))]
    fractions = {
        series.name: _measure_explained_fraction(surrogate.standardize_series(series), residuals)
        for series in channels
    }
    names = [name for name in fractions if fractions[name] >= _MIN_EXPLAINED_FRACTION]
    if not names:
        return []
    names.sort(key=fractions.__getitem__, reverse=True)
    return [
        f"The errors follow a drift in {quote_names(names[:_MAX_LISTED])}, which the model does "
        f"not read ({fractions[names[0]]:.0%} of their variance), so the metrics are too "
        "optimistic for later rows. Add such a column to 'features', or filter on a range of it."
    ]


def _is_drifting(series: pl.Series) -> bool:
    values = surrogate.standardize_series(series.gather(surrogate.sample_evenly(len(series))))
    blocks = _assign_blocks(len(values))
    means = np.bincount(blocks, values) / np.bincount(blocks)
    return bool(means.var() > _MIN_DRIFT_FRACTION * values.var() > 0)


def _measure_explained_fraction(values: F64, residuals: F64) -> float:
    """The largest share of a target's residual variance that a line in `values` explains, when it
    is fitted without each row's block."""
    design, errors = np.column_stack([np.ones_like(values), values]), residuals.copy()
    for mask in _assign_blocks(len(values)) == np.arange(_BLOCK_COUNT)[:, None]:
        errors[mask] -= design[mask] @ np.linalg.lstsq(design[~mask], residuals[~mask])[0]
    variances = residuals.var(axis=0)
    explained = variances - np.square(errors).mean(axis=0)
    return float(np.max(explained / np.where(variances > 0, variances, 1)))


def _assign_blocks(row_count: int) -> Ints:
    return np.arange(row_count) * _BLOCK_COUNT // row_count
