"""The interfaces that algorithms implement. No code above this package branches on one's name."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from neurode.algorithms.export.graph import Graph
from neurode.arrays import F32, F64, Floats, Ints
from neurode.data.batch import Batch
from neurode.data.json_chunks import CHUNK_VALUES
from neurode.data.schema import Schema, Task
from neurode.data.targets import get_output_floors, get_target_floors
from neurode.state import Resumable, State, dump_fields, load_fields
from neurode.strict import Strict

if TYPE_CHECKING:
    from neurode.algorithms.rule_set import RuleSet

Prediction = dict[str, Any]
Capability = Literal["learn", "explain", "export", "verify", "rules", "prune", "monotone", "search"]


class PredictOptions(Strict):
    """The options of a predict request."""

    lexicon: list[str] | None = None
    """Handwriting: the only words that may be read."""
    stages: bool = False
    """Handwriting: also return the image after each stage of preparation."""


class Model(ABC):
    """Trained weights with their fitted preprocessing. Only a `Learner`'s updates mutate one, so
    several threads may predict with it concurrently."""

    algorithm: ClassVar[str]
    schema: Schema

    @abstractmethod
    def compute_outputs(self, rows: Batch) -> Floats:
        """[predictions, outputs]: class probabilities, or values in the targets' units. Values
        pass through `apply_floors`."""

    def compute_hidden_sums(self, rows: Batch) -> F32:
        """[rows, units]: the first hidden layer before its activation, which must be a sum of one
        function of each input. Explanations use it, if there is one, to fit their surrogate."""
        return np.empty((len(rows), 0), np.float32)

    def compute_disagreement(self, rows: Batch) -> F64 | None:
        """[predictions, outputs]: the variance between an ensemble's members, if this is one."""
        return None

    def apply_floors(self, rows: Batch, outputs: F64) -> F64:
        """Raise the `outputs` of `rows` so that no target in `Schema.nonnegative` is below 0."""
        if not self.schema.nonnegative:
            return outputs
        if rows.previous_targets is not None and self.schema.predicts_change:
            return np.fmax(outputs, get_target_floors(self.schema) - rows.previous_targets)
        return np.maximum(outputs, self.output_floors)

    @cached_property
    def output_floors(self) -> F64:
        """[targets]: the lowest output of each."""
        return get_output_floors(self.schema)

    @classmethod
    def load(cls, schema: Schema, state: State) -> Self:
        """For a dataclass. The inverse of `get_state`."""
        return cls(**load_fields(cls, state) | {"schema": schema})

    def get_state(self) -> State:
        """Everything that `load` needs except the schema. It contains no raw rows."""
        return dump_fields(self)

    @abstractmethod
    def export_weights(self) -> State:
        """The weights under descriptive names, for download."""

    @abstractmethod
    def validate_state(self) -> None:
        """Check an imported model's shapes and indices, with the functions in `validation`."""

    def to_onnx(self, graph: Graph) -> str | None:
        """For the capability `export`. Add the inputs and nodes to `graph`, and return the float64
        tensor that equals `compute_outputs`. An unsupervised model adds its own outputs instead."""
        raise NotImplementedError

    def get_rule_set(self) -> RuleSet | None:
        """The rules, if the model consists of rules."""
        return None

    def compute_labels(self, rows: Batch, outputs: Floats) -> Ints:
        """[predictions]: the class index that `predict` gives, from the `outputs` of `rows`."""
        return np.asarray(outputs.argmax(axis=1))

    def format_predictions(self, outputs: Floats) -> list[Prediction]:
        if outputs.size > CHUNK_VALUES and len(outputs) > 1:
            # `tolist` holds the GIL, so a large array is converted in chunks.
            head, tail = np.array_split(outputs, 2)
            return Model.format_predictions(self, head) + Model.format_predictions(self, tail)
        names, rows = self.schema.output_names, outputs.tolist()
        if self.schema.task == "classification" and len(names) == 2:
            # Binary classification is the most common case, and this path is four times as fast.
            first, second = names
            return [
                {"label": second if b > a else first, "probabilities": {first: a, second: b}}
                for a, b in rows
            ]
        mappings = map(dict, map(zip, repeat(names), rows))
        if self.schema.task == "regression":
            return [{"values": values} for values in mappings]
        labels = zip(outputs.argmax(axis=1).tolist(), mappings, strict=True)
        return [{"label": names[index], "probabilities": row} for index, row in labels]

    def predict(
        self, rows: Batch, options: PredictOptions, outputs: Floats | None = None
    ) -> list[Prediction]:
        """`outputs` are those of `rows`, if the caller has already computed them."""
        return self.format_predictions(self.compute_outputs(rows) if outputs is None else outputs)

    def evaluate(self, rows: Batch) -> dict[str, Any] | None:
        """Metrics for a model that the classification and regression metrics do not describe."""
        return None


class Learner(Model):
    """A model that supports online learning. Its state includes the optimizer's."""

    @abstractmethod
    def learn(self, rows: Batch) -> Floats:
        """Update the weights in place, row by row. Return each row's outputs before its update.

        The result does not depend on how a stream is split into calls, or on a save and load
        between them. After `InvalidInput` the model may be partly updated, so callers update a
        `copy`.
        """

    def fine_tune(self, rows: Batch, rng: np.random.Generator) -> Floats:
        """As `learn`, for shuffled rows: their order carries no information.

        Class targets are distributions [predictions, classes]. By default a label is sampled from
        each.
        """
        return self.learn(sample_labels(self.schema, rows, rng))

    def remove_class_weights(self, outputs: F64) -> F64:
        """The class probabilities that `outputs` imply for rows at their natural frequencies."""
        return outputs

    @abstractmethod
    def copy(self) -> Learner:
        """A cheap copy that shares nothing which `learn` changes."""


def sample_labels(schema: Schema, rows: Batch, rng: np.random.Generator) -> Batch:
    """`rows` with a class index drawn from each of their class distributions."""
    if not schema.classes or rows.targets is None:
        return rows
    cumulative = rows.targets.cumsum(axis=1)[:, :-1]
    labels = (cumulative <= rng.random((len(cumulative), 1))).sum(axis=1, keepdims=True)
    return replace(rows, targets=labels.astype(np.float64))


class Verifier(Model):
    @abstractmethod
    def verify(self, references: Batch, sample: Batch) -> Prediction:
        """Compare one sequence with a few genuine ones: {"score", "genuine"}."""


@dataclass(frozen=True)
class TrainingData:
    """A trainer's input. It never includes test rows."""

    schema: Schema
    train: Batch
    validation: Batch | None = None
    """Rows for early stopping. With neither these nor `folds`, there is no early stopping."""
    folds: Ints | None = None
    """Replaces `validation` if the algorithm `uses_folds`: a leakage-free fold index for each
    example of `train`."""
    seed: int = 0
    monotone: dict[int, int] = field(default_factory=dict)
    """Index of an input of `schema.inner` to +1 or -1, for the positive class or for every numeric
    output."""
    parent: Model | None = None
    """The model to continue from, prune or imitate. `schema` is then its schema."""


@dataclass(slots=True)
class EpochMetrics:
    """One point of a learning curve."""

    epoch: int
    """Epochs run so far."""
    epochs: int
    """The maximum number of epochs."""
    train_loss: float | None = None
    validation_loss: float | None = None
    phase: str | None = None
    fraction: float | None = None
    """The completed fraction of the work, where epoch / epochs would mislead."""

    @property
    def completed_fraction(self) -> float:
        return self.epoch / max(self.epochs, 1) if self.fraction is None else self.fraction


@dataclass(frozen=True)
class FitResult:
    model: Model
    stop_reason: str
    notes: list[str] = field(default_factory=list)
    """Algorithm-specific advice for the user. A healthy run has none."""
    report: dict[str, Any] = field(default_factory=dict)
    """Finite JSON values that join the version's metrics, such as the cycle error."""
    out_of_fold: Floats | None = None
    """With `TrainingData.folds`: each example's outputs from weights not fitted to it."""


class Trainer(Resumable, ABC):
    """Runs training one epoch at a time. It is built from `TrainingData` and the parameters.

    A new trainer on the same data, restored from another's state, ends with identical weights.
    """

    @property
    @abstractmethod
    def is_finished(self) -> bool: ...

    @abstractmethod
    def run_epoch(self) -> EpochMetrics:
        """Progress, cancellation and checkpoints wait for this, so keep it to seconds."""

    @abstractmethod
    def get_result(self) -> FitResult:
        """Call once finished. The weights are finite, or this raises `InvalidInput` with advice."""


type TrainerFactory = Callable[[TrainingData, Any], Trainer]


@dataclass(frozen=True)
class ProblemSize:
    """As estimated before any row is read."""

    row_count: int
    input_count: int
    width: int
    """The inputs once categories are one-hot encoded."""
    output_count: int

    @property
    def encoded_bytes(self) -> int:
        return 4 * self.row_count * self.width


@dataclass(frozen=True)
class Pruning:
    """How a `prune` job shrinks an algorithm's models."""

    params: type[Strict]
    check_model: Callable[[Model, Any], object]
    """Raises `InvalidInput` if this model cannot be pruned with these parameters."""
    needs_distillation: Callable[[Model], bool]
    """Whether the trainer makes new weights that imitate this model, and reads no held-out row."""
    create_trainer: TrainerFactory
    project_rows: Callable[[Batch, Schema, Schema], Batch]
    """Converts rows from the parent's schema to the pruned model's."""


@dataclass(frozen=True, kw_only=True)
class Algorithm:
    name: str
    summary: str
    params: type[Strict]
    tasks: tuple[Task, ...]
    reads: Literal["table", "sequence", "image"] = "table"
    capabilities: frozenset[Capability] = frozenset()
    create_trainer: TrainerFactory
    """Takes an instance of `params`. Raises `InvalidInput` if they do not suit the data."""
    load_model: Callable[[Schema, State], Model]
    warm_up: Callable[[], object] = lambda: None
    """Compiles the kernels that predicting needs, and no others."""
    warm_up_learning: Callable[[], object] = lambda: None
    """Compiles the online learning kernels, where that would delay the first request."""
    estimate_bytes: Callable[[ProblemSize, Any], int] = lambda size, params: size.encoded_bytes
    """The trainer's peak memory with these parameters, excluding the rows that it is given."""
    uses_folds: Callable[[Any], bool] = lambda params: False
    """Whether, with these parameters, it takes `TrainingData.folds` and so learns from every row.
    It must also work without folds: a tiny table, `validation: 0` or a parent gives none."""
    select_features: Callable[[list[str], Any], list[str]] | None = None
    """Selects the default features from the available column names and the parameters."""
    suggest_params: Callable[[Any, bool], dict[str, Any]] | None = None
    """With the capability `search`: parameters drawn from an Optuna trial, given whether any
    input is monotone."""
    load_pruning: Callable[[], Pruning] | None = None
    """For the capability `prune`."""
    tracks_by_default: Callable[[dict[str, Any], bool], bool] = lambda params, has_parent: False
    """Whether a version with these stored parameters has no fit for the update guard to protect,
    so that `tracking: "auto"` learns rows in arrival order."""
