"""Training diagnostics: why a job scored badly or suspiciously well, and what to change.

A healthy job gets no notes.
"""

import math
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from neurode.algorithms.base import EpochMetrics, FitResult
from neurode.algorithms.stopping import StoppingParams
from neurode.analysis.stream_profile import to_output_space
from neurode.data.batch import Batch
from neurode.data.columns import SMALL_TABLE_ROWS
from neurode.data.encoder import Encoder
from neurode.data.schema import Schema
from neurode.training import data_diagnostics
from neurode.training.leakage import detect_joint_leakage
from neurode.training.metrics import Metrics, compute_metrics, get_primary_error
from neurode.training.name_diagnostics import detect_protected_features, detect_weight_features
from neurode.training.plan import TrainingPlan
from neurode.training.spec import quote_names

_MAX_SAMPLE_VALUES = 100_000
_NEIGHBOR_COUNT, _QUERY_COUNT = 5, 300

# Relative errors, as fractions of the baseline's squared error: 0 is perfect and 1 is no skill.
_NO_SKILL_ERROR = 0.98
_OVERFITTING_GAP = 0.6
_UNDERFITTING_GAP = 0.15
_NEGLIGIBLE_ERROR = 0.02

_PLATEAU_RATIO = 0.95
"""The best loss in the last 20% of the epochs, divided by the best loss before them."""


@dataclass
class LossCurve:
    """The losses of the latest training phase."""

    phase: str | None = None
    train: list[float] = field(default_factory=list)
    monitored: list[float] = field(default_factory=list)
    """The validation loss if there is one, otherwise the training loss."""

    def record_epoch(self, epoch: EpochMetrics) -> None:
        if epoch.phase != self.phase:
            self.phase, self.train, self.monitored = epoch.phase, [], []
        if epoch.train_loss is not None and math.isfinite(epoch.train_loss):
            validation_loss = epoch.validation_loss
            self.train.append(epoch.train_loss)
            self.monitored.append(epoch.train_loss if validation_loss is None else validation_loss)


def diagnose_training(
    plan: TrainingPlan, result: FitResult, metrics: Metrics, curve: LossCurve
) -> list[str]:
    schema, train = plan.data.schema, plan.data.train
    fit_notes = _diagnose_convergence(plan, result, metrics, curve)
    if "baseline" not in metrics:
        return fit_notes
    name_notes = detect_protected_features(schema) + detect_weight_features(schema, train)
    data_notes = []
    if train.sequence_offsets is not None:
        data_notes = data_diagnostics.diagnose_sequences(schema, train)
    elif train.features.size:
        sample = train.take(data_diagnostics.sample_rows(train, _MAX_SAMPLE_VALUES))
        data_notes = data_diagnostics.detect_conflicting_targets(schema, sample)
        is_explained = fit_notes or result.notes or (data_notes and len(train) <= SMALL_TABLE_ROWS)
        if curve.train and not is_explained and _is_underfit(schema, sample, metrics["training"]):
            fit_notes = [_describe_underfitting(plan)]
        leaks = data_diagnostics.find_leaking_features(schema, sample)
        data_notes += data_diagnostics.describe_leaking_features(leaks)
        data_notes += detect_joint_leakage(schema, train, [*chain(*leaks.values())])
        data_notes += data_diagnostics.detect_informative_missingness(schema, sample)
    fit_notes += _detect_overfitting(metrics) + _detect_no_skill(schema, metrics)
    return name_notes + data_notes + fit_notes


def _detect_overfitting(metrics: Metrics) -> list[str]:
    training_error = _get_relative_error(metrics["training"])
    if _get_relative_error(metrics) - training_error <= _OVERFITTING_GAP or training_error >= 0.5:
        return []
    return [
        "The network is overfitting: it is far more accurate on its training rows than on held-out "
        "ones. Add rows that are like the held-out ones, use fewer units or features, or keep "
        "'validation' above 0 for early stopping."
    ]


def _get_relative_error(metrics: Metrics) -> float:
    if "targets" in metrics:
        return min(get_primary_error(metrics), 1e100) ** 2
    return get_primary_error(metrics) / (metrics["baseline"]["brier"] or 1)


def _diagnose_convergence(
    plan: TrainingPlan, result: FitResult, metrics: Metrics, curve: LossCurve
) -> list[str]:
    reason = result.stop_reason
    if reason == "diverged":
        if any("diverge" in note for note in result.notes):
            return []
        return [
            "Training diverged: the error grew without bound, so the best earlier weights were "
            "kept. Lower 'learning_rate', and leave scaling on."
        ]
    if not curve.train or plan.task == "unsupervised" or reason in ("target_error", "converged"):
        return []
    target_error = plan.params.target_error if isinstance(plan.params, StoppingParams) else None
    if reason in ("max_epochs", "max_seconds") and _is_decreasing(curve.monitored):
        error = _get_relative_error(metrics["training"]) if "baseline" in metrics else math.inf
        limit = "epochs" if reason == "max_epochs" else "max_seconds"
        if target_error is not None or error >= _NEGLIGIBLE_ERROR:
            return [
                f"Training did not converge: it reached '{limit}' while the loss was still "
                f"decreasing. Raise '{limit}'."
            ]
    if target_error is not None and min(curve.train) > target_error:
        return [
            f"The 'target_error' of {target_error:g} looks unrealistic: the training error "
            f"plateaued at {min(curve.train):.3g}. Raise it above that, or omit it."
        ]
    return []


def _is_decreasing(losses: list[float]) -> bool:
    split = len(losses) * 4 // 5
    return split == 0 or min(losses[split:]) < _PLATEAU_RATIO * min(losses[:split])


def _is_underfit(schema: Schema, sample: Batch, training_metrics: Metrics) -> bool:
    """Whether k-nearest neighbors beats the training error. A high error alone may be noise."""
    assert sample.targets is not None
    error = _get_relative_error(training_metrics)
    if len(sample) <= SMALL_TABLE_ROWS:
        return len(sample) <= 16 and training_metrics.get("accuracy", 1) < 1
    # A window's nearest neighbors are the adjacent time steps, which leak its target.
    if error <= _UNDERFITTING_GAP or schema.window or len(schema.classes) > len(sample):
        return False
    points = Encoder.fit(schema, sample.features, "standard").encode(sample.features)
    distances = np.sum(points**2, axis=1) - 2 * points[:_QUERY_COUNT] @ points.T
    np.fill_diagonal(distances, np.inf)
    neighbors = np.argpartition(distances, _NEIGHBOR_COUNT, axis=1)[:, :_NEIGHBOR_COUNT]
    weights = np.ones(len(sample)) if sample.weights is None else sample.weights
    shares = weights[neighbors] / weights[neighbors].sum(axis=1, keepdims=True)
    outputs = (to_output_space(schema, sample.targets[neighbors]) * shares[..., None]).sum(axis=1)
    targets, weights = sample.targets[:_QUERY_COUNT], weights[:_QUERY_COUNT]
    knn_error = _get_relative_error(compute_metrics(schema, targets, outputs, weights=weights))
    return knn_error < min(error / 2, error - _UNDERFITTING_GAP)


def _describe_underfitting(plan: TrainingPlan) -> str:
    has_layers = "hidden" in type(plan.params).model_fields
    remedy = "Add units or layers to 'hidden'" if has_layers else "Use the algorithm 'mlp'"
    return (
        "The network is underfitting: it looks too small to learn a pattern even in its training "
        f"rows. {remedy}, or train for more 'epochs' at another 'learning_rate'."
    )


def _detect_no_skill(schema: Schema, metrics: Metrics) -> list[str]:
    window = schema.window
    is_forecast = window is not None and (window.horizon or window.target_lags)
    persistence = metrics.get("same_as_last_time") if is_forecast else None
    baseline = persistence or metrics["baseline"]
    if schema.classes:
        # Class weights and hard thresholds inflate the Brier score of a model that ranks well.
        no_skill = _get_relative_error(metrics) >= _NO_SKILL_ERROR and (metrics["auc"] or 0) < 0.65
        no_skill = metrics["accuracy"] <= baseline["accuracy"] if persistence else no_skill
        targets = schema.targets if no_skill and metrics["accuracy"] < 1 else []
        strategy = f"always predicting '{baseline.get('label')}'"
    else:
        targets = [
            name
            for name, errors in metrics["targets"].items()
            if (baseline_rmse := baseline["targets"][name]["rmse"])
            and (errors["rmse"] is None or errors["rmse"] >= _NO_SKILL_ERROR**0.5 * baseline_rmse)
        ]
        strategy = "always predicting the mean"
    remedy = "Add features that are related to it, or more rows"
    if persistence and window:
        strategy = "repeating the last known value"
        remedy = remedy if window.target_lags else "Set 'window.target_lags' to true"
    finding = f"For {quote_names(targets)} the model is no better than the baseline of {strategy}."
    return [f"{finding} {remedy}."] if targets else []
