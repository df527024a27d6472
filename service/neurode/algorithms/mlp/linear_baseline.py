"""Plain ridge or logistic regression on a job's rows, as a reference for its metrics."""

from dataclasses import replace

import numpy as np

from neurode.algorithms.base import TrainingData
from neurode.algorithms.derived import derive_training_data
from neurode.algorithms.mlp.batch_loader import BatchLoader
from neurode.algorithms.mlp.features import fit_features
from neurode.algorithms.mlp.linear_members import LinearFitter
from neurode.algorithms.mlp.link import IDENTITY_LINK
from neurode.algorithms.mlp.objective import Objective, compute_softmax
from neurode.algorithms.mlp.output_transform import OutputTransform
from neurode.algorithms.mlp.params import MlpParams
from neurode.arrays import F64
from neurode.data.batch import Batch
from neurode.data.prepare.features import FeatureDeriver


def compute_linear_outputs(data: TrainingData, rows: Batch | None) -> F64 | None:
    """Fit on `data.train`, and return the outputs for `rows`, or with None the out-of-fold outputs.
    Return None if the table is too small or too wide."""
    if data.schema.inner is not data.schema:
        rows, data = rows and FeatureDeriver(data.schema).derive(rows), derive_training_data(data)
    data = replace(data, monotone={}, folds=data.folds if rows is None else None)
    features = fit_features(data, "standard", has_bins=False)
    output = "softmax" if data.schema.classes else "identity"
    transform = OutputTransform.fit(data.schema, data.train, MlpParams(), output)
    transform = replace(transform, link=IDENTITY_LINK)
    loader = BatchLoader(features.encoder, transform, data.train, features.training)
    objective = Objective.fit(transform, data.train)
    if (model := LinearFitter(data, features, loader, objective).fit_linear()) is None:
        return None
    loader = BatchLoader(features.encoder, transform, rows or data.train, features.held_out)
    folds = np.zeros(len(loader), np.int64) if data.folds is None else data.folds
    logits = np.empty((len(loader), transform.units))
    for fold in np.unique(folds).tolist():
        chunks = loader.iter_chunks(np.flatnonzero(folds == fold))
        logits[folds == fold] = np.vstack([model.compute_logits(fold, x) for x, *_ in chunks])
    return (
        np.ascontiguousarray(compute_softmax(logits))
        if data.schema.classes
        else transform.decode(logits)
    )
