"""How a training run used its table. A version keeps this, as its dataset may be deleted."""

from typing import Any

import numpy as np

from neurode.arrays import Ints
from neurode.data.schema import Schema
from neurode.data.table import HIDDEN_COLUMNS, LOG_COLUMN
from neurode.training.partitions import TEST, TRAIN, VALIDATION
from neurode.training.preparation import PreparedDataset


def describe_data_usage(
    dataset: PreparedDataset, schema: Schema, partitions: Ints
) -> dict[str, Any]:
    """The split is the one that was made, whether it was requested or detected."""
    spec, splitter, split = dataset.spec, dataset.splitter, dataset.spec.split
    method = "column" if split and split.by == "column" else "random"
    if splitter.is_temporal:
        method = "blocks" if splitter.is_blocked else "time"
    used = {column.name for column in [*schema.get_columns(targets=True), *schema.raw_columns]}
    used.update(schema.inner.feature_names, [LOG_COLUMN, *HIDDEN_COLUMNS])
    return {
        "split_by": method,
        "split_column": split.column if split else schema.order_column,
        "group": spec.group,
        "training_rows": int(np.sum(partitions >= TRAIN)),
        "validation_rows": int(np.sum(partitions == VALIDATION)),
        "test_rows": int(np.sum(partitions == TEST)),
        "unused_columns": [name for name in dataset.table.frame.columns if name not in used],
    }
