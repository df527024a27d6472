"""A population of loans with rare defaults, and a tape that keeps one good loan in ten."""

import numpy as np
import polars as pl


def generate_population(row_count=20_000, seed=0):
    """About 3.5% of the loans are bad."""
    rng = np.random.default_rng(seed)
    score, ltv, dti = rng.normal(size=(3, row_count))
    is_urban = rng.random(row_count) < 0.3
    logits = -4.4 - 1.2 * score + 0.6 * ltv + 0.5 * np.maximum(dti, 0) + 0.3 * is_urban
    is_bad = rng.random(row_count) < 1 / (1 + np.exp(-logits))
    columns = {"score": 700 + 50 * score, "ltv": 75 + 10 * ltv, "dti": 35 + 8 * dti}
    columns |= {"area": np.where(is_urban, "urban", "rural"), "y": np.where(is_bad, "bad", "good")}
    return pl.DataFrame(columns)


def sample_tape(population):
    is_bad = pl.col("y") == "bad"
    tape = population.filter(is_bad | (pl.int_range(pl.len()) % 10 == 0))
    return tape.with_columns(w=pl.when(is_bad).then(1).otherwise(10))
