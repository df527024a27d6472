"""The request schema of each job kind."""

from collections import Counter
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Discriminator, Field, Tag, TypeAdapter

from neurode.analysis.policy import Policy
from neurode.strict import Selector, Strict
from neurode.training.search import Budget
from neurode.training.spec import TrainSpec, to_list

NAME_PATTERN = r"^\.*[A-Za-z0-9_-][A-Za-z0-9._-]*$"
ModelName = Annotated[str, Field(pattern=NAME_PATTERN, max_length=100)]
DatasetId = Annotated[str, Field(min_length=1, max_length=100)]
MAX_DATASETS = 200


def _reject_duplicates(ids: str | list[str]) -> str | list[str]:
    if duplicates := [each for each, count in Counter(to_list(ids)).items() if count > 1]:
        raise ValueError(f"It lists the dataset '{duplicates[0]}' twice. Remove the duplicate.")
    return ids


DatasetIds = Annotated[
    DatasetId | Annotated[list[DatasetId], Field(min_length=1, max_length=MAX_DATASETS)],
    AfterValidator(_reject_duplicates),
]


class TrainingRequest(TrainSpec):
    model: ModelName
    """Letters, digits, `.`, `_` and `-`. It is created on first use."""
    dataset: DatasetIds
    """An id, or the ids of several logs. Each log is then held out whole."""

    def build_spec(self) -> TrainSpec:
        names = self.model_fields_set & TrainSpec.model_fields.keys()
        return TrainSpec.model_validate({name: getattr(self, name) for name in names})


class PublishingRequest(Strict):
    policy: Policy | None = None
    """The new version's decision policy. By default it is inherited. Null gives it none."""
    replace: bool = False
    """Serve the new version even if it has other columns than the one in service, or loses its
    policy. It never moves the alias `production`."""


class TrainRequest(PublishingRequest, TrainingRequest):
    """Train, and publish the model's next version."""

    kind: Literal["train"] = "train"
    test_dataset: DatasetId | None = None
    """Rows that are used only for evaluation."""
    continue_from: Selector | None = Field(default=None, alias="from")
    """Warm start: a version of this model whose weights training starts from."""


class CrossValidateRequest(TrainingRequest):
    """Evaluate the parameters by k-fold cross-validation. It publishes nothing."""

    kind: Literal["cross_validate"]


class SearchRequest(PublishingRequest, TrainingRequest):
    """Run a hyperparameter search, and publish a version trained with the best parameters."""

    kind: Literal["search"]
    test_dataset: DatasetId | None = None
    budget: Budget = Budget()


class _VersionRequest(Strict):
    model: ModelName
    version: Selector | None = None
    """By default, the one that predict would use."""


class DeriveRequest(PublishingRequest, _VersionRequest):
    """Prune a version, or extract rules from it, and publish to another model."""

    kind: Literal["prune", "rules"]
    dataset: DatasetIds | None = None
    """By default, the one that the version was trained on."""
    test_dataset: DatasetId | None = None
    """Rows that are used only for evaluation, and that the version was not trained on."""
    into: ModelName | None = None
    """By default NAME-pruned or NAME-rules."""
    seed: int | None = Field(default=None, ge=0, lt=2**32)
    validation: float | None = Field(default=None, ge=0, lt=1)
    params: dict[str, Any] = {}


class ScoreRequest(_VersionRequest):
    """Predict every row of a dataset, and compute metrics if it has the target."""

    kind: Literal["score"]
    dataset: DatasetId
    keep: list[str] | None = None
    """Columns to copy into the result. By default, all that the model does not read."""
    audit: list[str] = Field(default=[], max_length=20)
    """Columns to break the metrics, and a policy's decisions, down by. They need no target."""
    weight: str | None = None
    """The column that weights the metrics. By default the version's, if the dataset has it. Null
    counts the rows equally."""
    explain: bool = False
    """Add a classifier's reasons to each row, as `reason_1` to `reason_4`."""


def _get_union_tag(value: Any) -> Any:
    kind = value.get("kind", "train") if isinstance(value, dict) else getattr(value, "kind", None)
    return "derivation" if kind in ("prune", "rules") else kind


JobRequest = Annotated[
    Annotated[TrainRequest, Tag("train")]
    | Annotated[CrossValidateRequest, Tag("cross_validate")]
    | Annotated[SearchRequest, Tag("search")]
    | Annotated[DeriveRequest, Tag("derivation")]
    | Annotated[ScoreRequest, Tag("score")],
    Discriminator(
        _get_union_tag,
        custom_error_type="unknown_kind",
        custom_error_message="Send a JSON object whose 'kind' is train (the default), "
        "cross_validate, search, prune, rules or score",
    ),
]
parse_request = TypeAdapter[JobRequest](JobRequest).validate_python
