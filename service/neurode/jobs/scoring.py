"""Batch inference over a dataset, chunk by chunk: the `score` job and version comparison."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from neurode.algorithms.base import EpochMetrics, Model
from neurode.analysis.referral import ReferralCheck
from neurode.analysis.summary import Summary
from neurode.arrays import Bools, Floats
from neurode.data.binding import bind_frame, bind_table
from neurode.data.coercion import coerce_to_schema
from neurode.data.conforming import TableConformer
from neurode.data.csv_output import encode_csv
from neurode.data.prediction_table import build_prediction_columns
from neurode.data.prepare.program import ExpressionGraph
from neurode.data.prepare.rows import drop_skipped_rows, find_kept_rows, list_required_columns
from neurode.data.schema import Schema
from neurode.data.table import HIDDEN_COLUMNS, Table
from neurode.data.weights import read_weights
from neurode.errors import InvalidInput
from neurode.inference.result import InferenceResult
from neurode.jobs import inputs
from neurode.jobs.attempt import Attempt
from neurode.jobs.memory import estimate_scoring_bytes, reserve_memory
from neurode.jobs.reason_columns import add_reason_columns
from neurode.jobs.requests import ScoreRequest
from neurode.jobs.source_files import reread_as_trained
from neurode.registry.model_format import ServableModel
from neurode.store import blobs, datasets
from neurode.store.database import Database
from neurode.store.datasets import Dataset
from neurode.store.versions import Version
from neurode.training.audit import Audit, PredictedRows, apply_policy
from neurode.training.metrics import Metrics, compute_metrics, evaluate_batch
from neurode.training.preparation import coerce_columns, drop_unlabeled_rows
from neurode.training.prepare_steps import prepare_chunks
from neurode.training.sample_weights import drop_weightless_rows
from neurode.training.spec import TrainSpec

_CHUNK_ROWS = 20_000
_EXPLAINED_CHUNK_ROWS = 100  # a job reports progress, and can be cancelled, only between chunks


def run_score_job(attempt: Attempt, request: ScoreRequest) -> None:
    database = attempt.database
    servable = inputs.load_source_model(database, attempt.job)
    dataset, schema = inputs.load_dataset_record(database, request.dataset), servable.model.schema
    if _needs_whole_table(schema):
        reserve_memory(estimate_scoring_bytes(dataset, schema))
    blob = blobs.StagedBlob(database, job_id=attempt.job.id)

    def write_chunk(frame: pl.DataFrame, result: InferenceResult) -> None:
        if request.explain:
            add_reason_columns(result)
        table = _build_output_table(frame, result, request.keep)
        blob.append_chunk(encode_csv(table, header=not scorer.row_count))

    chunk_rows = _EXPLAINED_CHUNK_ROWS if request.explain else _CHUNK_ROWS
    weight = request.weight
    if "weight" not in request.model_fields_set:
        weight = find_weight_column(servable.version.record, dataset)
    scorer = DatasetScorer(
        database, dataset, servable, write_chunk, request.audit, weight, chunk_rows
    )
    attempt.run_epochs(scorer)
    outcome = {
        "version": servable.version.record.version,
        "revision": servable.revision,
        "task": schema.task,
        "metrics": scorer.compute_metrics(),
        "notes": scorer.notes,
    }
    with attempt.open_transaction() as connection:
        attempt.end_job(connection, "succeeded", outcome, result=blob.commit(connection))


def find_weight_column(version: Version, dataset: Dataset) -> str | None:
    """The column that weighted `version`'s training rows, if `dataset` has it too."""
    name: str | None = version.spec.get("weight")
    names, prepare = {column.name for column in dataset.columns}, version.input_schema.prepare
    if name is not None and prepare is not None and name in prepare.derive:
        return name if names.issuperset(ExpressionGraph(prepare).list_sources([name])) else None
    return name if name in names else None


def evaluate_on_dataset(
    database: Database, dataset: Dataset, servable: ServableModel, weight: str | None
) -> Metrics | None:
    scorer = DatasetScorer(database, dataset, servable, None, [], weight)
    while not scorer.is_finished:
        scorer.run_epoch()
    return scorer.compute_metrics()


class DatasetScorer:
    """Each epoch scores one chunk. With `write_chunk`, invalid targets or weights only cancel
    the metrics."""

    def __init__(
        self,
        database: Database,
        dataset: Dataset,
        servable: ServableModel,
        write_chunk: Callable[[pl.DataFrame, InferenceResult], None] | None,
        audit: list[str],
        weight: str | None,
        chunk_rows: int = _CHUNK_ROWS,
    ) -> None:
        self._dataset, self._servable, self._write_chunk = dataset, servable, write_chunk
        self._schema = schema = servable.model.schema
        names = {column.name for column in dataset.columns}
        required = list_required_columns(schema.replace_features([]), names, targets=True)
        self._has_targets = {*required} <= names
        self.notes: list[str] = []
        self._chunks = _iterate_chunks(database, dataset, schema, self.notes, chunk_rows)
        self._audit_columns, self._weight = list(dict.fromkeys(audit)), weight
        self._population: list[PredictedRows] = []
        self._scored: list[tuple[Floats, PredictedRows]] = []
        self._model_metrics: Metrics | None = None
        self.row_count, self._next_frame = 0, next(self._chunks, None)

    @property
    def is_finished(self) -> bool:
        return self._next_frame is None

    def run_epoch(self) -> EpochMetrics:
        frame, offset, result = self._next_frame, self.row_count, None
        assert frame is not None
        try:
            if self._write_chunk is not None:
                self._write_chunk(frame, result := self._predict_frame(frame))
            try:
                self._evaluate_frame(frame, result)
            except InvalidInput as error:
                if self._write_chunk is None:
                    raise
                self._has_targets, self._scored = False, []
                if error.code == "invalid_weight":
                    self._audit_columns, self._population = [], []
                kind = "metrics that need a target" if self._audit_columns else "metrics"
                self.notes.append(f"There are no {kind}. {error.detail}")
        except InvalidInput as error:
            cells = [replace(cell, row=cell.row + offset) for cell in error.cells]
            prefix = f"Among the rows from {offset:,} on: " if offset else ""
            raise InvalidInput(error.code, prefix + error.detail, cells) from None
        self.row_count, self._next_frame = offset + frame.height, next(self._chunks, None)
        fraction = min(self.row_count / self._dataset.rows, 1.0)
        return EpochMetrics(0, 0, phase="score", fraction=fraction)

    def _predict_frame(self, frame: pl.DataFrame) -> InferenceResult:
        return InferenceResult(self._servable, bind_frame(self._schema, frame, targets=False))

    def _evaluate_frame(self, frame: pl.DataFrame, result: InferenceResult | None) -> None:
        """`result` is that of `frame`, if it has been computed."""
        model, schema = self._servable.model, self._schema
        predicted = None
        if self._audit_columns and result is not None:
            predicted = self._collect_predictions(frame, result, True)
            self._population.append(predicted.filter_rows(predicted.get_weights() > 0))
        if not self._has_targets:
            return
        # A target such as Exempt is missing only once it is coerced.
        columns = [each for each in schema.get_columns(targets=True) if each.name in schema.targets]
        frame = frame.with_columns(coerce_to_schema(frame, columns).frame)
        if schema.targets and all(
            frame[name].null_count() == len(frame) for name in schema.targets
        ):
            return
        if not is_row_wise(schema):
            spec = TrainSpec.model_validate(self._servable.version.record.spec)
            spec = spec.model_copy(update={"weight": self._weight, "audit": []})
            if (frame := drop_skipped_rows(frame)).is_empty():
                return
            table, _ = drop_weightless_rows(Table(frame, self._dataset.columns), spec)
            table, _ = drop_unlabeled_rows(table, spec)
            group = spec.group if spec.group in frame.columns else None
            table = coerce_columns(table, schema.get_columns(targets=True))
            examples = bind_table(schema, table, targets=True, group=group, weight=spec.weight)
            self._model_metrics = evaluate_batch(model, examples)
            return
        has_targets = pl.any_horizontal(frame[name].is_not_null() for name in schema.targets)
        mask = pl.select(has_targets).to_series().to_numpy() & find_kept_rows(frame)
        predicted = predicted or self._collect_predictions(
            frame, result or self._predict_frame(frame), mask
        )
        mask = mask & (predicted.get_weights() > 0)
        targets = bind_frame(schema.replace_features([]), frame.filter(mask), targets=True).targets
        assert targets is not None
        self._scored.append((targets, predicted.filter_rows(mask)))

    def _collect_predictions(
        self, frame: pl.DataFrame, result: InferenceResult, needs_weight: Bools | bool
    ) -> PredictedRows:
        model = self._servable.model
        outputs = model.compute_outputs(result.rows) if result.outputs is None else result.outputs
        columns = pl.DataFrame([frame[name] for name in self._audit_columns])
        labels = model.compute_labels(result.rows, outputs)
        weights = None if self._weight is None else read_weights(frame[self._weight], needs_weight)
        return PredictedRows(columns, outputs, labels, result.unreliable_mask, weights)

    def compute_metrics(self) -> Metrics | None:
        schema = self._schema
        if self._scored:
            targets = np.concatenate([targets for targets, _ in self._scored])
            scored = PredictedRows.concatenate([rows for _, rows in self._scored])
        elif self._population:
            targets, first = np.zeros((0, len(schema.targets))), self._population[0]
            scored = first.filter_rows(np.zeros(len(first.labels), bool))
        else:
            return self._model_metrics
        metrics: Metrics = {"measured_on": "dataset"}
        metrics |= {"weight": self._weight} if self._weight else {}
        metrics |= compute_metrics(schema, targets, scored.outputs, scored.labels, scored.weights)
        if not any(len(part.labels) for part in self._population):
            return metrics
        audit = Audit(schema, PredictedRows.concatenate(self._population), scored, targets)
        metrics["groups"] = audit.compute_group_metrics()
        return apply_policy(metrics, audit.list_group_risks(), self._servable.version.record.policy)


def extend_audit(
    audit: Audit,
    database: Database,
    dataset_id: str | list[str],
    model: Model,
    summary: Summary,
    weight: str | None,
) -> Audit:
    """Count every row of the dataset in a training audit: declined cases have no outcome."""
    schema, names = model.schema, audit.scored.columns.columns
    if schema.positive is None or not is_row_wise(schema):
        return audit
    parts, check = [], ReferralCheck.from_summary(summary)
    dataset = inputs.load_dataset_record(database, dataset_id)
    for frame in _iterate_chunks(database, dataset, schema, []):
        outputs = model.compute_outputs(rows := bind_frame(schema, frame, targets=False))
        labels = model.compute_labels(rows, outputs)
        weights = None if weight is None else read_weights(frame[weight], is_required=False)
        part = PredictedRows(frame[names], outputs, labels, check.find_unreliable(rows), weights)
        parts.append(part.filter_rows(part.get_weights() > 0))
    return replace(audit, population=PredictedRows.concatenate(parts))


def check_auditable(schema: Schema) -> None:
    if not is_row_wise(schema):
        detail = "A score job's 'audit' needs a model that predicts a class or number for each row."
        raise InvalidInput("invalid_audit", f"{detail} Give 'audit' to the training job instead.")


def is_row_wise(schema: Schema) -> bool:
    return not (schema.sequence or schema.window) and bool(schema.output_names)


def _needs_whole_table(schema: Schema) -> bool:
    return not is_row_wise(schema) or bool(schema.prepare and schema.prepare.aligns_rows)


def _iterate_chunks(
    database: Database,
    dataset: Dataset,
    schema: Schema,
    notes: list[str],
    chunk_rows: int = _CHUNK_ROWS,
) -> Iterator[pl.DataFrame]:
    """Yield the rows as `schema`'s training file would have had them. Appends to `notes`."""
    table = reread_as_trained(database, dataset, schema.raw_columns)
    conformer = TableConformer(table.columns if table else dataset.columns, schema)
    notes += conformer.notes
    parts = [table.frame] if table else datasets.iter_chunks(database, dataset)
    frames = map(
        conformer.conform_chunk, [pl.concat(parts)] if _needs_whole_table(schema) else parts
    )
    for frame in prepare_chunks(frames, dataset.columns, schema, notes):
        yield from frame.iter_slices(chunk_rows if is_row_wise(schema) else frame.height)


def _build_output_table(
    frame: pl.DataFrame, result: InferenceResult, keep: list[str] | None
) -> pl.DataFrame:
    schema, predictions = result.servable.model.schema, result.predictions
    if keep is None:
        feature_names = {*schema.feature_names, *HIDDEN_COLUMNS}
        keep = [name for name in frame.columns if name not in feature_names]
    if schema.window is not None:
        frame = frame[[prediction.pop("row") for prediction in predictions]]
    elif schema.sequence is not None and schema.sequence.per == "sequence":
        frame = frame.unique(schema.sequence.id, keep="first", maintain_order=True)
    kept_columns = [frame[name] for name in dict.fromkeys(keep)]
    return pl.DataFrame(kept_columns + build_prediction_columns(predictions, keep))
