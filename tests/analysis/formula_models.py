"""Models with closed-form outputs, and their summaries."""

from itertools import combinations
from math import comb

import numpy as np

from neurode.algorithms.base import Model
from neurode.analysis.summary import Summary
from neurode.data.batch import Batch
from neurode.data.schema import Feature, Schema
from neurode.state import pack_state, unpack_state


class FormulaModel(Model):
    algorithm = "neurorule"  # for its capabilities: explanations, and no online learning

    def __init__(self, schema, formula):
        self.schema, self.formula, self.evaluated_rows = schema, formula, 0

    def compute_outputs(self, rows):
        self.evaluated_rows += len(rows)
        return np.column_stack(self.formula(*rows.features.T))

    def get_state(self):
        return {}

    export_weights = validate_state = get_state


def build_numeric_features(names):
    return [Feature(name=name, type="number") for name in names]


def build_regression_model(names, targets, formula):
    schema = Schema(
        features=build_numeric_features(names), task="regression", targets=list(targets)
    )
    return FormulaModel(schema, formula)


def fit_summary(model, inputs, targets=None):
    """Round-trip through the stored state. With `targets`, the rows are also the held-out set."""
    rows = Batch(inputs, targets)
    held_out = (None, None) if targets is None else (rows, model.compute_outputs(rows))
    return Summary.load(
        model.schema, unpack_state(pack_state(Summary.fit(model, rows, *held_out).get_state()))
    )


def _compute_probabilities(debt, income, job, shoe):
    logit = np.where(np.isnan(debt), 2, (debt - 35) / 5) - np.log(income / 50_000) + (job == 2) - 2
    bad = 1 / (1 + np.exp(-logit))
    return bad, 1 - bad


def build_loan_model():
    job = Feature(name="job", type="category", categories=["office", "other", "sales"])
    features = [*build_numeric_features(["debt", "income"]), job, *build_numeric_features(["shoe"])]
    schema = Schema(
        features=features,
        task="classification",
        targets=["outcome"],
        classes=["bad", "good"],
        positive="bad",
    )
    return FormulaModel(schema, _compute_probabilities)


def sample_applicants(count, seed=0):
    """Return inputs for the loan model, and targets sampled from its probabilities."""
    rng = np.random.default_rng(seed)
    debt = np.where(rng.random(count) < 0.2, np.nan, rng.normal(35, 6, count))
    income = 50_000 * rng.lognormal(0, 0.6, count)
    job = rng.choice(3, count, p=[0.5, 0.4, 0.1])
    inputs = np.column_stack([debt, income, job, rng.normal(42, 2, count)])
    return inputs, (rng.random(count) >= _compute_probabilities(*inputs.T)[0])[:, None].astype(
        float
    )


def compute_exact_shapley(model, inputs, background):
    """Return [inputs, outputs] Shapley values, computed from the definition."""
    count = len(inputs)
    coalitions = [
        frozenset(s) for size in range(count + 1) for s in combinations(range(count), size)
    ]
    masks = np.array([[i in members for i in range(count)] for members in coalitions])
    mixed = np.where(masks[:, None], inputs, background).reshape(-1, count)
    means = (
        model.compute_outputs(Batch(mixed))
        .reshape(len(coalitions), len(background), -1)
        .mean(axis=1)
    )
    coalition_values = dict(zip(coalitions, means, strict=True))
    return np.array(
        [
            sum(
                (coalition_values[s | {i}] - coalition_values[s]) / comb(count - 1, len(s))
                for s in coalitions
                if i not in s
            )
            / count
            for i in range(count)
        ]
    )
