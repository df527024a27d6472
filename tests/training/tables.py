"""Small synthetic tables, and shortcuts to plan and train on them."""

import numpy as np
import polars as pl

from neurode.data.io import infer_table_from_frame
from neurode.training.plan import make_plan
from neurode.training.run import train_on_table
from neurode.training.spec import TrainSpec

SINGLE_NETWORK_PARAMS = {"hidden": [8], "epochs": 30, "learning_rate": 0.02}


def build_table(**columns):
    return infer_table_from_frame(pl.DataFrame(columns, nan_to_null=True))


def build_loans(row_count=200, seed=0, **extra_columns):
    """`y` is "bad" on about a quarter of the rows, and depends on `x` and `z` with some noise."""
    x, z, noise = np.random.default_rng(seed).normal(size=(3, row_count))
    return build_table(
        **{"x": x, "z": z, "y": np.where(x - z + noise / 2 > 1, "bad", "good"), **extra_columns}
    )


def plan_training(dataset, test=None, parent=None, **spec):
    """Use a single network, so that the plan has validation rows instead of folds."""
    spec = TrainSpec(**{"target": "y", "params": SINGLE_NETWORK_PARAMS, **spec})
    return make_plan(dataset, spec, test=test, parent=parent)


def fit_model(dataset, test=None, parent=None, **spec):
    spec = TrainSpec(**{"target": "y", "params": SINGLE_NETWORK_PARAMS, **spec})
    return train_on_table(dataset, spec, test=test, parent=parent)


def get_feature_names(training_plan):
    return training_plan.data.schema.feature_names
