"""The parts of a version's `metrics` that the report reads.

Each is optional: they differ by task and by release, and an imported file can hold anything.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Number = Annotated[float, Field(ge=-1e300, le=1e300)]
Count = Annotated[int, Field(ge=0, lt=2**63)]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True)


class TargetErrors(_Part):
    rmse: Number | None = None
    mae: Number | None = None
    r2: Number | None = None
    bias: Number | None = None


class Scores(_Part):
    rows: Count | None = None
    accuracy: Number | None = None
    auc: Number | None = None
    gini: Number | None = None
    ks: Number | None = None
    brier: Number | None = None
    log_loss: Number | None = None
    calibration_error: Number | None = None
    targets: dict[str, TargetErrors] = {}


class Band(_Part):
    rows: Count
    predicted: Number
    observed: Number
    share: Number | None = None


class Decile(Band):
    start: Number = Field(alias="from")
    end: Number = Field(alias="to")
    lift: Number | None
    captured: Number | None


class ResidualBand(Band):
    low: Number
    high: Number


class Residuals(_Part):
    mean: Number
    bands: list[ResidualBand]
    edges: list[Number]
    shares: list[Number]


class ClassScores(_Part):
    rows: Count
    precision: Number | None
    recall: Number | None


class Intervals(_Part):
    level: Number
    coverage: dict[str, Number]
    half_width: dict[str, Number]


class Rates(_Part):
    approval_rate: Number | None = None
    approval_ratio: Number | None = None
    referral_rate: Number | None = None
    decline_rate: Number | None = None
    bad_rate: Number | None = None
    bad_approved: Number | None = None
    good_declined: Number | None = None


class Threshold(Rates):
    threshold: Number


class GroupDecisions(Rates):
    group: str | None
    rows: Count


class GroupScores(Scores, Rates):
    value: str | None
    scored_rows: Count | None = None
    positive_rate: Number | None = None


class DataUsage(_Part):
    split_by: Literal["random", "column", "time", "blocks"]
    split_column: str | None
    group: str | None
    training_rows: Count
    validation_rows: Count
    test_rows: Count
    unused_columns: list[str]


class StoredMetrics(Scores):
    measured_on: Literal["test", "validation", "out_of_fold", "training"] | None = None
    steered: bool = False
    refitted: bool = False
    effective_rows: Number | None = None
    data: DataUsage | None = None
    prepare: dict[str, Number] = {}
    baseline: Scores | None = None
    linear: Scores | None = None
    training: Scores | None = None
    auc_interval: tuple[Number, Number] | None = None
    reliability: list[Band] = []
    deciles: list[Decile] = []
    classes: dict[str, ClassScores] = {}
    confusion_matrix: list[list[Number]] | None = None
    residuals: dict[str, Residuals] = {}
    intervals: Intervals | None = None
    importance: dict[str, Number] = {}
    thresholds: list[Threshold] = []
    groups: dict[str, list[GroupScores]] = {}
    decisions: dict[str, list[GroupDecisions]] = {}
    approvals_by: Literal["policy", "label"] = "label"

    @property
    def mean_rates(self) -> tuple[float, float] | None:
        """The mean predicted and the mean observed rate over the reliability bands."""
        pairs = [(band.share or band.rows, band) for band in self.reliability]
        if not (total := sum(weight for weight, _ in pairs)):
            return None
        predicted = sum(weight * band.predicted for weight, band in pairs)
        return predicted / total, sum(weight * band.observed for weight, band in pairs) / total
