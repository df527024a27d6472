"""Generated tables, and a live copy to send their rows to."""

from functools import cache

import numpy as np
import polars as pl

from neurode.analysis.stream_profile import to_output_space
from neurode.analysis.summary import Summary
from neurode.data.binding import bind_frame
from neurode.data.io import infer_table_from_frame
from neurode.learning.reference import Reference
from neurode.learning.state import OnlineState, Update
from neurode.training.run import train_on_table
from neurode.training.spec import TrainSpec


def generate_applications(row_count, seed, odds_factor=1.0):
    """About 7% default."""
    rng = np.random.default_rng(seed)
    score, dti = rng.normal(710, 50, row_count).round(), rng.normal(35, 8, row_count).round()
    odds = odds_factor * np.exp(-3.1 - (score - 710) / 50 + (dti - 35) / 20)
    default = rng.random(row_count) < odds / (1 + odds)
    return pl.DataFrame({"score": score, "dti": dti, "default": default.astype(int)})


def generate_test_bed(row_count, seed, load_range=(10, 100), fuel_factor=1.0):
    rng = np.random.default_rng(seed)
    speed, load = rng.uniform(1000, 5000, row_count), rng.uniform(*load_range, row_count)
    fuel = 235 + 1800 / load + 4 * ((speed - 2500) / 1000) ** 2 + rng.normal(0, 2, row_count)
    nox = 20 + load * speed / 1000 + rng.normal(0, 5, row_count)
    return pl.DataFrame({"speed": speed, "load": load, "fuel": fuel * fuel_factor, "NOx": nox})


def generate_regimes(row_count, seed):
    """A time series whose label depends on a hidden state that changes every 10 rows or so."""
    rng = np.random.default_rng(seed)
    regime, x = np.cumsum(rng.random(row_count) < 0.1) % 2, rng.normal(size=row_count)
    return pl.DataFrame({"x": x, "up": (x + 4 * regime > 2).astype(int)})


def start_learning(frame, **job):
    trained = train_on_table(infer_table_from_frame(frame), TrainSpec(**job))
    summary = Summary.fit(trained.model, trained.train, trained.held_out, trained.held_out_outputs)
    return OnlineState(Reference(trained.model, summary), trained.model)


@cache
def start_lender(algorithm="mlp"):
    return start_learning(generate_applications(3000, 0), target="default", algorithm=algorithm)


@cache
def start_tuner(*targets):
    frame = generate_test_bed(400, 0)
    return start_learning(frame, target=list(targets or ["fuel"]), features=["speed", "load"])


def bind(state, frame):
    return bind_frame(state.model.schema, frame, targets=True)


def send(state, frame, batch_size=None, keys=None, tracking="auto"):
    rows, batch_size = bind(state, frame), batch_size or len(frame)
    for start in range(0, len(rows), batch_size):
        batch = np.arange(start, min(start + batch_size, len(rows)))
        update = Update(rows.take(batch), None if keys is None else keys[batch], tracking)
        state = state.apply(update).state
    return state


def compute_error(state, frame, output_index=slice(None)):
    """The Brier score, or the RMSE."""
    schema, rows = state.model.schema, bind(state, frame)
    errors = state.model.compute_outputs(rows) - to_output_space(schema, rows.targets)
    squared = np.square(errors)[:, output_index].sum() / len(errors)
    return squared if schema.classes else squared**0.5


def compute_mean_risk(state, frame):
    return state.model.compute_outputs(bind(state, frame))[:, 1].mean()
