"""Ground-truth labels for logged predictions."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Self

import msgspec
import numpy as np
from pydantic import Field, StrictInt, model_validator

from neurode.data.prepare.decoder import create_decoder
from neurode.data.prepare.program import ExpressionGraph
from neurode.data.row_decoder import RowDecoder
from neurode.data.schema import Schema
from neurode.errors import BadCell, InvalidInput, NotFound
from neurode.learning.report import GuardStatus, describe_guard
from neurode.monitoring.log_entries import normalize_reference
from neurode.monitoring.logged_scores import expand_target
from neurode.monitoring.shadow_rows import find_shadow_inputs
from neurode.online.service import OnlineLearningService
from neurode.online.update_batch import UpdateRequest
from neurode.store import models, prediction_log, versions
from neurode.store.database import Connection, Database
from neurode.store.models import ModelRecord
from neurode.store.pagination import Record
from neurode.store.prediction_log import LogEntry, Target
from neurode.strict import Strict


class Label(Strict):
    id: str | None = None
    """A logged prediction's id."""
    reference: str | StrictInt | None = None
    """Instead of `id`: each version's newest prediction with this reference."""
    target: Any
    """What happened, spelt as in the dataset. With several targets, an object of them by name. For
    a derived target, its value or an object of the columns that it is made from."""

    @model_validator(mode="after")
    def _require_one_identifier(self) -> Self:
        if (self.id is None) == (self.reference is None):
            raise ValueError("Give either 'id' or 'reference'.")
        return self


class LabelRequest(Strict):
    labels: list[Label] = Field(min_length=1, max_length=10_000)
    """All are stored, or none. A second label for a prediction corrects the first."""
    learn: bool = False
    """Also train the live copy. A correction replaces the label that it learned before."""


class Labelled(Record):
    labelled: int
    """Served entries that the labels named. Their shadow entries get the same outcomes."""
    corrected: int
    """Those of them that had another outcome before."""
    learned: int
    """The number of rows that this call sent to online learning."""
    revision: int
    """The live copy's, after them."""
    guard: GuardStatus | None
    """With `learn`: whether the update guard is holding rows, and why."""


def post_labels(
    database: Database, service: OnlineLearningService, name: str, request: LabelRequest
) -> Labelled:
    writer = _LabelWriter(request.labels)
    if request.learn:
        online_model = service.apply_prepared_update(name, writer.store_and_build_update)
        revision, guard = online_model.revision, describe_guard(online_model.learning)
    else:
        with database.write() as connection:
            record = models.get_model(connection, name, lock=True)
            writer.store_labels(connection, record)
        revision, guard = record.revision, None
    return Labelled(**writer.counts, revision=revision, guard=guard)


@dataclass
class _Match:
    label_index: int
    entry: LogEntry
    target: Any
    row: dict[str, Any] = field(default_factory=dict)
    """The inputs with the outcome."""


class _LabelWriter:
    def __init__(self, labels: list[Label]) -> None:
        self.labels = labels
        self.counts = {"labelled": 0, "corrected": 0, "learned": 0}

    def store_labels(self, connection: Connection, model: ModelRecord) -> list[list[_Match]]:
        """Returns each label's entries, oldest first."""
        matches = _find_matches(connection, model.name, self.labels)
        by_version = defaultdict(list)
        for match in chain.from_iterable(matches):
            by_version[match.entry.version].append(match)
        for number, version_matches in by_version.items():
            version = versions.get_version(connection, model, number)
            _normalize_targets(version.input_schema, version_matches)
        first: dict[int, _Match] = {}
        for match in chain.from_iterable(matches):
            earlier = first.setdefault(match.entry.serial, match)
            if earlier.target != match.target:
                indexes = f"{earlier.label_index} and {match.label_index}"
                detail = f"Labels {indexes} give one prediction two outcomes."
                raise InvalidInput("conflicting_labels", f"{detail} Send only the right one.")
        changed = [match for match in first.values() if match.target != match.entry.target]
        prediction_log.set_labels(connection, [(each.entry, each.target) for each in changed])
        self.counts["labelled"] = len(first)
        self.counts["corrected"] = sum(match.entry.target is not None for match in changed)
        return matches

    def store_and_build_update(
        self, connection: Connection, model: ModelRecord
    ) -> UpdateRequest | None:
        # A retry by reference finds another entry if the case was predicted again in between.
        references = _collect_references(self.labels)
        learned = prediction_log.find_learned(connection, model.name, references)
        matches = self.store_labels(connection, model)
        # The live copy is often the shadow version's, and may read columns that only it logged.
        newest_ids = [label_matches[-1].entry.id for label_matches in matches]
        shadow_inputs = find_shadow_inputs(connection, newest_ids)
        rows, keys, replaced_keys, serials = [], [], list[int](), set[int]()
        for label, label_matches in zip(self.labels, matches, strict=True):
            entries, target = [match.entry for match in label_matches], label_matches[-1].target
            previous = [(entry.serial, entry.target) for entry in entries if entry.learned]
            if label.id is None and entries[0].reference in learned:
                previous = list(learned[entries[0].reference])
            is_repeat = any(entry.serial in serials for entry in entries)
            if not is_repeat and not (previous and previous[-1][1] == target):
                rows.append(shadow_inputs.get(entries[-1].id, {}) | label_matches[-1].row)
                # The key is that of the entry whose inputs are taught, so that erasure finds them.
                keys.append(entries[-1].serial)
                replaced_keys += [serial for serial, _ in previous]
                replaced_keys += [entry.serial for entry in entries]
                serials.update(entry.serial for entry in entries)
        prediction_log.mark_learned(connection, sorted(serials))
        self.counts["learned"] = len(rows)
        if not rows:
            return None
        body = msgspec.json.encode(rows)
        return UpdateRequest(
            lambda decoder: _create_aligned_decoder(decoder).decode_rows(body, targets=True),
            row_keys=np.array(keys),
            replaced_keys=np.array(replaced_keys),
        )


def _create_aligned_decoder(decoder: RowDecoder) -> RowDecoder:
    """Logged rows are not consecutive samples, and a label is the outcome of its own row."""
    if decoder.schema.prepare is None:
        return decoder
    return create_decoder(decoder.schema.omit_steps("delay", "resample"))


def _collect_references(labels: list[Label]) -> set[str]:
    return {normalize_reference(label.reference) for label in labels if label.id is None}


def _find_matches(connection: Connection, name: str, labels: list[Label]) -> list[list[_Match]]:
    ids = {label.id for label in labels if label.id is not None}
    entries: defaultdict[tuple[str, str | None], list[LogEntry]] = defaultdict(list)
    named = prediction_log.find_by_ids(connection, name, ids)
    served_ids = {entry.shadow_of for entry in named if entry.shadow_of}
    served = {each.id: each for each in prediction_log.find_by_ids(connection, name, served_ids)}
    for entry in named:
        entries["id", entry.id].append(served[entry.shadow_of] if entry.shadow_of else entry)
    references = _collect_references(labels)
    for entry in prediction_log.find_newest_by_references(connection, name, references):
        entries["reference", entry.reference].append(entry)
    keys = [
        ("reference", normalize_reference(each.reference)) if each.id is None else ("id", each.id)
        for each in labels
    ]
    message = "No logged prediction has this value."
    unknown = [BadCell(i, key[0], message) for i, key in enumerate(keys) if key not in entries]
    if unknown:
        raise NotFound(
            "prediction_not_found",
            f"{len(unknown):,} of the labels, first label {unknown[0].row}, name no logged "
            "prediction of this model. Nothing was stored: send the others again without them.",
            unknown,
        )
    return [
        [_Match(index, entry, label.target) for entry in entries[key]]
        for index, (label, key) in enumerate(zip(labels, keys, strict=True))
    ]


def _normalize_targets(schema: Schema, matches: list[_Match]) -> None:
    """Parse each label with the version's schema, and replace it by its canonical form."""
    if not schema.targets:
        raise InvalidInput("no_target", "An unsupervised model has no target to label.")
    sources = ExpressionGraph(schema.prepare).list_sources(schema.targets) if schema.prepare else []
    rows = [match.entry.inputs | expand_target(schema, match.target) for match in matches]
    for inputs, match in zip(rows, matches, strict=True):
        if isinstance(match.target, dict):
            inputs |= {name: match.target[name] for name in sources if name in match.target}
    decoder = create_decoder(schema.omit_steps("filter", "delay", "resample"))
    try:
        targets = decoder.decode_rows(msgspec.json.encode(rows), targets=True).targets
    except InvalidInput as error:
        if not error.cells:
            raise
        cells = [replace(cell, row=matches[cell.row].label_index) for cell in error.cells]
        row, column, message = cells[0].row, cells[0].column, cells[0].message.rstrip(".")
        detail = f"Label {row}, target '{column}': {message}."
        raise InvalidInput(error.code, detail, cells) from None
    assert targets is not None
    for match, values in zip(matches, targets.tolist(), strict=True):
        match.target = _format_target(schema, values)
        match.row = match.entry.inputs | expand_target(schema, match.target)


def _format_target(schema: Schema, values: list[float]) -> Target:
    if schema.classes:
        return schema.classes[int(values[0])]
    known = [None if math.isnan(value) else value for value in values]
    return values[0] if len(values) == 1 else dict(zip(schema.targets, known, strict=True))
