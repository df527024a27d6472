"""Synthetic loan applicants, after Agrawal, Imielinski and Swami (1993)."""

import numpy as np
import polars as pl

from neurode.arrays import F64, Bools

FUNCTIONS = (1, 2, 3, 4, 5, 6, 7, 9)
_RANGES = {
    "salary": (20_000, 150_000),
    "commission": (10_000, 75_000),
    "age": (20, 80),
    "hvalue": (50_000, 1_350_000),
    "hyears": (1, 30),
    "loan": (0, 500_000),
}


def generate_applicants(
    row_count: int, function: int, seed: int, noise: float = 0.0
) -> pl.DataFrame:
    """The label `group` is A or B. Numbers are then perturbed by up to `noise` of their range."""
    rng = np.random.default_rng(seed)
    salary = rng.uniform(*_RANGES["salary"], row_count)
    zipcode = rng.integers(0, 9, row_count)
    columns = {
        "salary": salary,
        "commission": np.where(salary < 75_000, rng.uniform(*_RANGES["commission"], row_count), 0),
        "age": rng.integers(20, 81, row_count).astype(float),
        "elevel": rng.integers(0, 5, row_count).astype(float),
        "hvalue": (9 - zipcode) * rng.uniform(50_000, 150_000, row_count),
        "hyears": rng.integers(1, 31, row_count).astype(float),
        "loan": rng.uniform(*_RANGES["loan"], row_count),
    }
    in_group_a = _evaluate_function(function, columns)
    for name, (low, high) in _RANGES.items():
        perturbed = columns[name] + rng.uniform(-noise, noise, row_count) * (high - low)
        columns[name] = np.where(columns[name] == 0, 0, perturbed.clip(low, high))
    return pl.DataFrame(
        {
            **{name: values.round().astype(np.int64) for name, values in columns.items()},
            "car": [f"make_{make}" for make in rng.integers(1, 21, row_count)],
            "zipcode": [f"zone_{zone}" for zone in zipcode],
            "group": np.where(in_group_a, "A", "B"),
        }
    )


def generate_example_loans(row_count: int = 2000, seed: int = 0) -> pl.DataFrame:
    """Return a small example dataset. A loan is repaid if the income is high enough for it."""
    loans = generate_applicants(3 * row_count + 30, function=7, seed=seed, noise=0.05)
    # Undersample defaults, which are the minority class in real lending data.
    loans = loans.filter((pl.col("group") == "A") | (pl.int_range(pl.len()) % 2 == 0))
    return loans.head(row_count).select(
        "salary",
        "commission",
        "age",
        "loan",
        region="zipcode",
        repaid=pl.col("group").replace({"A": "yes", "B": "no"}),
    )


def _evaluate_function(function: int, columns: dict[str, F64]) -> Bools:
    salary, loan, elevel = columns["salary"] / 1000, columns["loan"] / 1000, columns["elevel"]
    income = salary + columns["commission"] / 1000
    age_band = np.digitize(columns["age"], [40, 60])

    def is_in_range(values: F64, *ranges: tuple[int, int]) -> Bools:
        low, high = np.array(ranges)[age_band].T
        return np.asarray((low <= values) & (values <= high))

    by_salary = is_in_range(salary, (50, 100), (75, 125), (25, 75))
    by_elevel = is_in_range(elevel, (0, 1), (1, 3), (2, 4))
    conditions: dict[int, Bools] = {
        1: age_band != 1,
        2: by_salary,
        3: by_elevel,
        4: np.where(by_elevel, is_in_range(salary, (25, 75), (50, 100), (50, 100)), by_salary),
        5: np.where(
            by_salary,
            is_in_range(loan, (100, 300), (200, 400), (300, 500)),
            is_in_range(loan, (200, 400), (300, 500), (100, 300)),
        ),
        6: is_in_range(income, (50, 100), (75, 125), (25, 75)),
        7: 2 * income / 3 - loan / 5 > 20,
        9: 2 * income / 3 - 5 * elevel - loan / 5 > 10,
    }
    return conditions[function]
