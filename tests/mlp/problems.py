"""Training data from arrays, and a training loop."""

import numpy as np

from neurode.algorithms.base import TrainingData
from neurode.algorithms.mlp import ALGORITHM
from neurode.algorithms.registry import load_model, save_model
from neurode.data.batch import Batch
from neurode.data.schema import Feature, Schema
from neurode.state import pack_state, unpack_state

CORNERS = [[0, 0], [0, 1], [1, 0], [1, 1]]


def create_batch(x, y=None):
    x = np.array(x, float)
    return Batch(x, None if y is None else np.array(y, float).reshape(len(x), -1))


def create_data(x, y, classes=0, features=None, **options):
    rows = create_batch(x, y)
    features = features or [
        Feature(name=f"x{i}", type="number", missing=bool(np.isnan(values).any()))
        for i, values in enumerate(rows.features.T)
    ]
    schema = Schema(
        features=features,
        task="classification" if classes else "regression",
        targets=[f"y{i}" for i in range(rows.targets.shape[1])],
        classes=[str(i) for i in range(classes)],
        positive="1" if classes == 2 else None,
    )
    return TrainingData(schema, rows, **options)


def generate_noisy_plane(count, seed=0, noise=0.3):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 3))
    return x, x[:, 0] - x[:, 1] + noise * rng.normal(size=count)


def create_trainer(data, **params):
    return ALGORITHM.create_trainer(data, ALGORITHM.params(**params))


def run_to_completion(trainer):
    while not trainer.is_finished:
        trainer.run_epoch()
    return trainer.get_result()


def train_mlp(data, **params):
    return run_to_completion(create_trainer(data, **params))


def reload_model(model):
    return load_model(unpack_state(pack_state(save_model(model))))


def predict_labels(model, x):
    return model.compute_outputs(create_batch(x)).argmax(axis=1).tolist()


def compute_rmse(model, x, y):
    return np.sqrt(np.mean((model.compute_outputs(create_batch(x)).ravel() - np.ravel(y)) ** 2))
