"""Types of the server's responses, which are the plain JSON that the API describes."""

from dataclasses import dataclass
from typing import Any, Literal, NotRequired, TypedDict

Json = dict[str, Any]
Selector = int | str
"""A version's number, an alias, or `latest`."""
Scope = Literal["predict", "learn", "read", "admin"]
JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class Dataset(TypedDict):
    id: str
    name: str
    rows: int
    columns: list[Json]
    notes: list[str]


class Job(TypedDict):
    id: str
    kind: str
    model: str
    dataset: str
    status: JobStatus
    queue_position: int | None
    progress: Json
    task: str | None
    version: int | None
    metrics: Json | None
    stop_reason: str | None
    notes: list[str]
    leaderboard: list[Json] | None
    error: Json | None
    request: Json
    created_at: str
    started_at: str | None
    finished_at: str | None


class Model(TypedDict):
    name: str
    newest: int | None
    revision: int
    aliases: dict[str, int]
    log_predictions: bool
    reference_column: str
    audit_columns: list[str]
    retention_days: float | None
    shadow: Selector | None
    created_at: str


class Version(TypedDict):
    model: str
    version: int
    algorithm: str
    origin: str
    parent: Json | None
    dataset: str | None
    spec: Json
    input_schema: Json
    metrics: Json | None
    notes: list[str]
    policy: Json | None
    created_at: str


class Key(TypedDict):
    id: str
    name: str
    scopes: list[Scope]
    models: list[str] | None
    created_at: str
    key: NotRequired[str]
    """The secret, present only in the response that creates the key."""


@dataclass(frozen=True)
class Learned[Predictions]:
    rows: int
    """The rows that were sent, less those that the model's `prepare` skipped."""
    version: int
    revision: int
    """The total number of rows applied to the online model."""
    served: bool
    """Whether a prediction without a `version` uses the online model."""
    predictions: Predictions
    """The prediction for each row, made before the update."""
    guard: Json
    """Whether the update guard is holding rows back from the served weights, and why."""
