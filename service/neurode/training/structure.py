"""Detecting how a table's rows depend on each other, and the split and features that follow.

The result applies to one job. A version stores the request's own spec, so that the next version
detects afresh instead of inheriting.
"""

from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from neurode.data.schema import Task
from neurode.data.table import LOG_COLUMN, Table
from neurode.errors import InvalidInput
from neurode.training import surrogate
from neurode.training.autocorrelation import find_clocks, is_autocorrelated
from neurode.training.event_dates import find_event_dates, read_dates, reject_ambiguous_date
from neurode.training.identifiers import detect_identifier
from neurode.training.residual_drift import has_drift
from neurode.training.spec import Split, TrainSpec, quote_names
from neurode.training.splits import MIN_EXAMPLES_TO_SPLIT
from neurode.training.trend_selection import Timeline, select_timeline

_MAX_TIED_FRACTION = 0.35
_RANDOM_SPLIT_HINT = 'If new rows will be like any of these, send "split": {"by": "random"}.'


@dataclass
class Structure:
    spec: TrainSpec
    """With the detected `group` and `split`."""
    features: list[str]
    timeline: Timeline | None = None
    notes: list[str] = field(default_factory=list)


def detect_structure(
    table: Table, spec: TrainSpec, features: list[str], task: Task, *, has_parent: bool
) -> Structure:
    detector = _Detector(table, spec, features, task, has_parent)
    is_tabular = spec.sequence is None and spec.window is None
    if is_tabular and task in ("classification", "regression"):
        if table.frame.height >= MIN_EXAMPLES_TO_SPLIT:
            detector.detect_group()
        detector.detect_timeline()
        detector.detect_log()
    detector.detect_log_list()
    if spec.trend and not has_parent and detector.result.timeline is None:
        raise InvalidInput(
            "invalid_trend",
            "'trend' needs a regression on rows that a column orders in time. Name that column, "
            'as in "split": {"by": "time", "column": "date"}, or send "trend": null.',
        )
    return detector.result


class _Detector:
    """Each `detect_` method updates `result`."""

    def __init__(
        self, table: Table, spec: TrainSpec, features: list[str], task: Task, has_parent: bool
    ) -> None:
        self.result = Structure(spec, features)
        self._table, self._frame, self._spec = table, table.frame, spec
        self._is_classification, self._has_parent = task == "classification", has_parent
        self._is_random = spec.split is not None and spec.split.by == "random"
        is_explicit = has_parent or spec.features is not None
        self._pinned = {*spec.monotone, *(features if is_explicit else [])}
        """The features that the request or the parent fixes."""
        roles = {LOG_COLUMN: "group"} | spec.get_roles()
        self._candidates = [c.name for c in table.columns if roles.get(c.name) in (None, "ignore")]
        self._has_logs = LOG_COLUMN in table.frame and table.frame[LOG_COLUMN].n_unique() > 1

    @cached_property
    def _dates(self) -> pl.DataFrame:
        parsed = (read_dates(self._frame[name]) for name in self._candidates)
        return pl.DataFrame([series for series in parsed if series is not None])

    def detect_group(self) -> None:
        if self._spec.group is not None:
            return
        features = self.result.features
        excluded = {*self._pinned, *self._dates.columns}
        candidates = [name for name in self._candidates if name not in excluded]
        name = detect_identifier(self._table, candidates, features, self._spec.targets)
        if name is None or features == [name]:
            return
        note = f"'{name}' is a repeated identifier, so it is not a feature"
        is_free = "group" not in self._spec.model_fields_set and not self._has_logs
        if is_free and not self._is_random:
            self._update_spec(group=name)
            note += ", and rows that share a value stay on one side of every split"
        elif name not in features:
            return
        self._remove_features([name])
        self.result.notes.append(
            f"{note}. If new rows will share its values, list it in 'features'."
        )

    def detect_timeline(self) -> None:
        split = self._spec.split
        if split is not None and split.by == "time" and split.column is not None:
            self._use_split_column(split.column)
            return
        if self._is_random or self._frame.height < MIN_EXAMPLES_TO_SPLIT:
            return
        if not (names := find_event_dates(self._dates)):
            self._reject_ambiguous_dates(self._dates)
            return
        name, *companions = names
        if split is None and self._spec.validation != 0 and self._can_split_by(name):
            self._update_spec(split=Split(by="time", column=name))
            self.result.notes.append(
                f"New rows will be later than these, so the rows are split in the order of "
                f"'{name}'. {_RANDOM_SPLIT_HINT}"
            )
        if self._has_parent:
            return
        unused = self._remove_features(companions)
        if name in self.result.features and name not in self._spec.monotone:
            timeline = self._select_timeline(name)
            is_only_feature = self.result.features == [name]
            if name in self._pinned or (is_only_feature and self._is_classification):
                self._set_timeline(timeline if timeline.continues else None)
            elif timeline.shifts_classes:
                self.result.notes.append(
                    f"'{name}' stays a feature, as later rows bear out its large effect on the "
                    "classes. To leave it out, add it to 'ignore'."
                )
            elif timeline.has_trend or timeline.has_cycles or is_only_feature:
                self._set_timeline(timeline)
            else:
                unused = self._remove_features([name]) + unused
        if unused:
            self.result.notes.append(
                f"Left out {quote_names(unused)} (a date whose effect would have to be "
                "extrapolated). To use such a column, name it in 'features'."
            )

    def detect_log(self) -> None:
        spec = self.result.spec
        if spec.split is not None or spec.group is not None or spec.validation == 0:
            return
        if self._has_logs:
            return
        features = surrogate.select_columns(self._frame, self.result.features)
        targets = self._frame[spec.targets]
        columns = surrogate.select_columns(self._frame, self._candidates)
        if is_autocorrelated(features, targets, is_classification=self._is_classification):
            finding = "Adjacent rows are nearly alike (autocorrelation), as in a log"
        elif has_drift(features, targets, columns, is_classification=self._is_classification):
            finding = "The target drifts in row order (its residuals have autocorrelation)"
        else:
            return
        self._update_spec(split=Split(by="blocks"))
        self.result.notes.append(
            f"{finding}, so the rows are split into consecutive blocks. {_RANDOM_SPLIT_HINT}"
        )
        self._remove_clocks()

    def detect_log_list(self) -> None:
        """Hold out whole datasets, unless the request names its own groups or held-out rows."""
        spec = self.result.spec
        if LOG_COLUMN not in self._frame:
            return
        if len(self.result.features) > 1:
            self._remove_clocks()
        if self._has_logs and spec.group is None and (spec.split is None or spec.split.is_ordered):
            self._update_spec(group=LOG_COLUMN)
            count = self._frame[LOG_COLUMN].n_unique()
            self.result.notes.append(f"Each of the {count} datasets stays on one side of a split.")

    def _remove_clocks(self) -> None:
        if clocks := self._remove_features(find_clocks(self._frame[self.result.features])):
            self.result.notes.append(
                f"Left out {quote_names(clocks)} (the log's clock). To use such a column, name it "
                "in 'features'."
            )

    def _use_split_column(self, name: str) -> None:
        """The request's time column is an input only for a trend, or if there is no other."""
        spec, is_needed = self._spec, not self.result.features
        is_eligible = self._frame.schema[name].is_temporal() and spec.features is None
        if self._has_parent or self._is_classification:
            return
        if is_needed or spec.trend or is_eligible:
            timeline = self._select_timeline(name)
            if is_needed or timeline.continues:
                self.result.features = [*self.result.features, name]
                self._set_timeline(timeline)

    def _can_split_by(self, name: str) -> bool:
        """Whether the dates are spread enough. Groups may all be observed up to the same date."""
        group, dates = self.result.spec.group, self._frame[name]
        if group is not None:
            dates = self._frame[[group, name]].group_by(pl.first()).max()[name]
        counts = dates.unique_counts().to_numpy()
        return bool(
            len(counts) > self._spec.folds and counts.max() <= _MAX_TIED_FRACTION * len(dates)
        )

    def _reject_ambiguous_dates(self, dates: pl.DataFrame) -> None:
        if self._spec.split is not None or not dates.width:
            return
        rows = surrogate.sample_evenly(dates.height)
        targets = surrogate.encode_targets(
            self._frame[self._spec.targets][rows], is_classification=self._is_classification
        )
        for series in dates[rows]:
            if series.name in self.result.features and series.name not in self._pinned:
                reject_ambiguous_date(series, targets)

    def _select_timeline(self, name: str) -> Timeline:
        return select_timeline(
            self._frame,
            name,
            self.result.features,
            self._spec.targets,
            is_classification=self._is_classification,
            trend=self._spec.trend,
        )

    def _set_timeline(self, timeline: Timeline | None) -> None:
        self.result.timeline = timeline
        if timeline is None:
            return
        name = f"'{timeline.column}'"
        pairs = zip(self._spec.targets, timeline.shapes, strict=False)
        if continued := [target for target, shape in pairs if shape.continues]:
            note = (
                f"The trend of {quote_names(continued)} over {name} continues past the last row, "
                f'so predict needs {name}. To turn that off, send "trend": false.'
            )
        elif timeline.has_trend:
            note = (
                f"The target's level changes with {name}, but not steadily, so the last level "
                'holds for later rows. To continue a trend, send "trend": true.'
            )
        else:
            note = (
                f"Only the season, weekday and time of day of {name} are inputs. To use the date "
                "itself, name it in 'features'."
            )
        self.result.notes.append(note)

    def _update_spec(self, **fields: object) -> None:
        self.result.spec = self.result.spec.model_copy(update=fields)

    def _remove_features(self, names: list[str]) -> list[str]:
        """Return those of `names` that were features and are not pinned."""
        features = self.result.features
        removed = [name for name in names if name in features and name not in self._pinned]
        self.result.features = [name for name in features if name not in removed]
        return removed
