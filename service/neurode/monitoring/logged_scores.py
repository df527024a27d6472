"""Logged answers and labels as arrays, for metrics."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from neurode.data.parsing.categories import format_cell
from neurode.data.schema import Schema
from neurode.errors import InvalidInput
from neurode.store import log_statistics
from neurode.store.database import Connection
from neurode.store.prediction_log import EntryFilter
from neurode.store.versions import Version
from neurode.training.comparison import ScoredRows

_MAX_COMPARED_ROWS = 100_000
_MAX_OUTPUTS = 500_000


def expand_target(schema: Schema, target: Any) -> dict[str, Any]:
    """Convert a label's `target` to a value for each target column."""
    if isinstance(target, dict):
        return {name: target.get(name) for name in schema.targets}
    # With several targets, a bare value names none of them.
    return dict.fromkeys(schema.targets, target if len(schema.targets) == 1 else None)


def limit_row_count(schema: Schema, row_count: int) -> int:
    """Lower `row_count` for a model with many outputs."""
    return min(row_count, _MAX_OUTPUTS // max(len(schema.output_names), 1))


def build_scored_rows(
    version: Version, answers: Sequence[dict[str, Any]], targets: Sequence[Any]
) -> ScoredRows:
    """A class that the version lacks, which a shadow entry can inherit, counts as no label."""
    schema, names = version.input_schema, version.input_schema.output_names
    codes = {name: code for code, name in enumerate(schema.classes)}
    key = "probabilities" if codes else "values"
    outputs = [[answer[key][name] for name in names] for answer in answers]
    labels = [codes.get(answer.get("label", ""), 0) for answer in answers]
    actuals = [
        [codes.get(target, math.nan)] if codes else [*expand_target(schema, target).values()]
        for target in targets
    ]
    return ScoredRows(
        schema,
        np.array(outputs, np.float64).reshape(-1, len(names)),
        np.array(labels, np.int64),
        np.array(actuals, np.float64).reshape(-1, len(schema.targets)),
        None if version.policy is None else [answer["decision"] for answer in answers],
    )


def build_audit_series(name: str, values: list[Any]) -> pl.Series:
    """Numbers, which a CSV body logs as text, are parsed so that they can be binned."""
    texts = pl.Series(
        name, [None if each is None else format_cell(each) for each in values], dtype=pl.String
    )
    for dtype in (pl.Int64, pl.Float64):
        with suppress(pl.exceptions.InvalidOperationError):
            return texts.cast(dtype)
    return texts


def drop_superseded(rows: Iterable[Any]) -> list[Any]:
    """Drop each unlabelled row whose `reference` a newer row has, so that a case that was quoted
    several times counts once. `rows` are newest first."""
    references, kept = set(), []
    for row in rows:
        if row.reference is None or row.target is not None or row.reference not in references:
            kept.append(row)
        references.add(row.reference)
    return kept


def read_paired_rows(
    connection: Connection, selection: EntryFilter, versions: list[Version]
) -> tuple[list[ScoredRows], int]:
    """Return two versions' logged answers to the same requests, and the number of requests that
    are omitted because the shadow version failed."""
    numbers = [version.version for version in versions]
    limit = limit_row_count(versions[0].input_schema, _MAX_COMPARED_ROWS)
    pairs = drop_superseded(log_statistics.list_answer_pairs(connection, selection, numbers, limit))
    scored = [pair for pair in pairs if pair.error is None]
    if pairs and not scored:
        detail = f"The shadow version failed on all {len(pairs):,} requests."
        raise InvalidInput("no_rows", f"{detail} {pairs[0].error['detail']}")
    if not scored:
        raise InvalidInput(
            "no_rows",
            f"The log has no request that both version {numbers[0]} and version {numbers[1]} "
            "scored. Set the model's 'shadow' to the one that is not served, or give a 'dataset'.",
        )
    targets = [pair.target for pair in scored]
    answers = (
        [pair.answer if pair.version == number else pair.shadow_answer for pair in scored]
        for number in numbers
    )
    rows = [build_scored_rows(v, each, targets) for v, each in zip(versions, answers, strict=True)]
    return rows, len(pairs) - len(scored)
