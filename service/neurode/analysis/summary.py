"""The statistics that a version stores about its training data. They contain no training row."""

from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any

import numpy as np

from neurode.algorithms import registry
from neurode.algorithms.base import Model
from neurode.analysis.approvals import ApprovalCurve
from neurode.analysis.background import Background
from neurode.analysis.columns import compute_importance, compute_outputs, sample_indices
from neurode.analysis.drift import DriftDetector
from neurode.analysis.extrapolation import ExtrapolationModel
from neurode.analysis.group_risks import GroupRisks
from neurode.analysis.intervals import (
    DEFAULT_LEVEL,
    ConformalCalibration,
    HeldOutRows,
    estimate_coverage,
)
from neurode.analysis.region import TrainingRegion
from neurode.analysis.stream_profile import StreamProfile
from neurode.analysis.sweeps import SweepProfile
from neurode.arrays import F64, Floats, Ints
from neurode.data.batch import Batch
from neurode.data.binding import invert_differencing
from neurode.data.schema import Feature, Schema
from neurode.data.weights import sample_population
from neurode.errors import InvalidInput
from neurode.kernels.surrogate import compile_path_kernels
from neurode.parallel import start_task
from neurode.state import State, dump_fields, load_fields

_MAX_SAMPLE_ROWS, _MAX_SAMPLE_VALUES = 20_000, 2_000_000
_MAX_EVALUATED_ROWS = 2_000
_MAX_HELD_OUT_ROWS = 100_000


@dataclass(frozen=True)
class Summary:
    """Every version has a `region` and a `drift`, though they may monitor no columns."""

    schema: Schema
    region: TrainingRegion
    drift: DriftDetector
    background: Annotated[Background | None, "background"]
    calibration: Annotated[ConformalCalibration | None, "errors"]
    approvals: Annotated[ApprovalCurve | None, "approvals"]
    stream: Annotated[StreamProfile | None, "stream"]
    """None if the model cannot learn online, or if release 0.1.0 stored it."""
    metrics: Annotated[dict[str, Any], "metrics"]
    """Merged into the version's metrics: `importance`, `intervals` and `thresholds`."""
    groups: Annotated[list[GroupRisks], "groups"] = field(default_factory=list)
    """One for each audit column of a binary classifier, to audit any policy that is set later."""
    sweeps: Annotated[SweepProfile | None, "sweeps"] = None
    """None if the model cannot be optimized, or if release 0.1.0 stored it."""

    @classmethod
    def fit(
        cls,
        model: Model,
        train: Batch,
        held_out: Batch | None,
        held_out_outputs: Floats | None,
        reference_outputs: Floats | None = None,
    ) -> Summary:
        """`held_out_outputs` come from weights that were not fitted to `held_out`. They are the
        reference for prediction drift, unless `reference_outputs` is given."""
        schema, rng = model.schema, np.random.default_rng(0)
        size = min(_MAX_SAMPLE_ROWS, max(200, _MAX_SAMPLE_VALUES // max(len(schema.inputs), 1)))
        sample = train.features[sample_indices(len(train.features), size, rng)]
        # `sample` shows where there are training rows, and `population` what new rows are like.
        population = sample
        if train.weights is not None:
            population = train.features[sample_population(len(train), train.weights, size, rng)]
        metrics: dict[str, Any] = {}

        get_background, outputs, input_importance = None, None, np.ones(len(schema.inputs))
        if schema.output_names and schema.inputs and not schema.sequence and not train.images:
            inputs = population[:_MAX_EVALUATED_ROWS]
            outputs = compute_outputs(model, inputs)
            importance = compute_importance(model, inputs, outputs)
            input_importance = importance[schema.sources]
            get_background = start_task(partial(Background.fit, model, population, importance, rng))
            rng = np.random.default_rng(1)  # the task may be using the first one
            order = np.argsort(-importance, kind="stable")
            metrics["importance"] = {schema.features[i].name: float(importance[i]) for i in order}

        region = TrainingRegion.fit(schema, train.features, sample, input_importance)
        calibration, approvals = None, None
        if schema.output_names and len(
            indices := _sample_held_out(held_out, held_out_outputs, rng)
        ):
            assert held_out and held_out.targets is not None and held_out_outputs is not None
            outputs = np.asarray(held_out_outputs[indices], np.float64)
            targets = held_out.targets[indices]
            if schema.task == "regression" and np.isfinite(targets).any(axis=0).all():
                rows = _collect_held_out(schema, held_out, held_out_outputs).take(indices)
                extrapolation = ExtrapolationModel.fit(
                    region, train, sample, input_importance, rows.residuals
                )
                calibration = ConformalCalibration.fit(
                    schema, rows, input_importance, extrapolation
                )
                if coverage := estimate_coverage(region, rows, input_importance):
                    metrics["intervals"] = coverage
            elif schema.positive is not None:
                approvals = _fit_approvals(schema, held_out, held_out_outputs, indices)
                metrics["thresholds"] = approvals.build_threshold_table()

        reference = outputs if reference_outputs is None else reference_outputs
        drift = DriftDetector.fit(schema, population, reference, len(train.features) / len(train))
        stream = None
        if "learn" in registry.get_algorithm(model.algorithm).capabilities:
            out_of_fold = held_out_outputs if held_out is train else None
            stream = StreamProfile.fit(model, train, out_of_fold, metrics.get("importance"), rng)
        sweeps = None
        if get_background and schema.inputs == schema.features:
            sweeps = SweepProfile.fit(schema, sample, input_importance)
        parts = (
            get_background() if get_background else None,
            calibration,
            approvals,
            stream,
            metrics,
        )
        return cls(schema, region, drift, *parts, sweeps=sweeps)

    def get_state(self) -> State:
        state = {"region": dump_fields(self.region), "drift": dump_fields(self.drift)}
        return state | dump_fields(self)

    @classmethod
    def load(cls, schema: Schema, state: State) -> Summary:
        region = TrainingRegion(schema, **load_fields(TrainingRegion, state["region"]))
        drift = DriftDetector(schema, **load_fields(DriftDetector, state["drift"]))
        return cls(schema, region, drift, **load_fields(cls, state))

    def compute_bounds(
        self, rows: Batch, outputs: Floats, level: float = DEFAULT_LEVEL, *, one_sided: bool = False
    ) -> tuple[F64, F64]:
        """Return the lower and the upper bounds [predictions, targets], as the targets' values.
        `outputs` are `Model.compute_outputs(rows)`, and the bounds always contain the prediction.

        A target lies between its bounds with probability `level`. With `one_sided`, it is at most
        the upper bound with that probability, and at least the lower bound with that probability.
        """
        if self.calibration is None:
            raise InvalidInput(
                "interval_unavailable",
                "Intervals are calibrated on held-out rows, and this version had none. Train it "
                "again with 'validation' above 0."
                if self.schema.task == "regression"
                else f"'interval' needs a regression model, got {self.schema.task}. Omit it.",
            )
        inputs = _get_prediction_inputs(self.schema, rows)
        values = np.asarray(invert_differencing(self.schema, rows, outputs), np.float64)
        return self.calibration.compute_bounds(
            self.region, inputs, values, level, one_sided=one_sided
        )

    def compute_intervals(
        self, rows: Batch, outputs: Floats, level: float = DEFAULT_LEVEL
    ) -> list[dict[str, list[float]]]:
        """`compute_bounds` as each target's [low, high], for each prediction."""
        bounds = np.stack(self.compute_bounds(rows, outputs, level), axis=2)
        return [dict(zip(self.schema.targets, row, strict=True)) for row in bounds.tolist()]


def _get_prediction_inputs(schema: Schema, rows: Batch) -> F64:
    """[predictions, inputs]. A prediction for a whole sequence has no row of inputs."""
    return np.empty((len(rows), 0)) if schema.predicts_per == "sequence" else rows.features


def _sample_held_out(batch: Batch | None, outputs: Floats | None, rng: np.random.Generator) -> Ints:
    """Return a bounded, ascending sample of the predictions with a target and finite outputs,
    which is distributed like the population."""
    if batch is None or batch.targets is None or outputs is None:
        return np.empty(0, np.int64)
    rows = np.flatnonzero(np.isfinite(batch.targets).any(axis=1) & np.isfinite(outputs).all(axis=1))
    weights = None if batch.weights is None else batch.weights[rows]
    return rows[np.sort(sample_population(len(rows), weights, _MAX_HELD_OUT_ROWS, rng))]


def _fit_approvals(schema: Schema, batch: Batch, outputs: Floats, sample: Ints) -> ApprovalCurve:
    """Weighted rows are all used, as `sample` has few of an oversampled class."""
    assert batch.targets is not None
    if batch.weights is None:
        return ApprovalCurve.fit(schema, batch.targets[sample], outputs[sample])
    rows = np.isfinite(outputs).all(axis=1)
    return ApprovalCurve.fit(schema, batch.targets[rows], outputs[rows], batch.weights[rows])


def _collect_held_out(schema: Schema, batch: Batch, outputs: Floats) -> HeldOutRows:
    assert batch.targets is not None
    targets, values = (
        np.asarray(invert_differencing(schema, batch, array), np.float64)
        for array in (batch.targets, outputs)
    )
    return HeldOutRows(_get_prediction_inputs(schema, batch), targets, values)


def compile_kernels() -> None:
    """Compile the kernels that prediction needs."""
    schema = Schema(features=[Feature(name="x", type="number")], task="unsupervised")
    inputs = np.zeros((1, 1))
    TrainingRegion.fit(schema, inputs, inputs, np.ones(1)).build_warnings(inputs)
    DriftDetector.fit(schema, inputs, None, 1)
    compile_path_kernels()
