"""What training infers from numeric targets, and the notes that report it."""

import numpy as np

from neurode.algorithms.stopping import is_untrained_or_exercise
from neurode.arrays import Floats
from neurode.data.batch import Batch
from neurode.data.schema import Schema
from neurode.errors import InvalidInput
from neurode.training.preparation import PreparedDataset
from neurode.training.spec import quote_names

_MIN_NONNEGATIVE_VALUES = 20
"""Fewer values may all be positive by chance."""
_MIN_FLOORED_FRACTION = 0.01


def infer_nonnegative_targets(dataset: PreparedDataset) -> list[str]:
    """Return the targets that get a floor at 0. A parent's are kept, or the job is rejected."""
    spec, frame, parent = dataset.spec, dataset.table.frame, dataset.parent
    requested = spec.nonnegative
    if dataset.task != "regression":
        if requested:
            message = f"'nonnegative' is for regression, but the task is {dataset.task}. Omit it."
            raise InvalidInput("invalid_nonnegative", message)
        return []
    if requested is None:
        names = [name for name in spec.targets if not (frame[name] < 0).any()]
        if parent is not None:
            # A floor that the parent's job declared despite negative values is kept.
            names += [each.name for each in parent.schema.written if (each.low or 0) < 0]
            names = [name for name in parent.schema.nonnegative if name in names]
        elif is_untrained_or_exercise(spec.params, False):
            names = []
        else:
            names = [name for name in names if frame[name].count() >= _MIN_NONNEGATIVE_VALUES]
    else:
        listed = requested if isinstance(requested, list) else spec.targets * requested
        if unknown := [name for name in listed if name not in spec.targets]:
            message = f"'nonnegative' must list targets, got {quote_names(unknown)}."
            raise InvalidInput("invalid_nonnegative", message)
        names = [name for name in spec.targets if name in listed]
    if parent is not None and (changed := set(names) ^ set(parent.schema.nonnegative)):
        raise InvalidInput(
            "differs_from_parent",
            f"The parent has 'nonnegative': {parent.schema.nonnegative}, which this job's field or "
            f"values contradict for {quote_names(sorted(changed))}. Train a version from scratch.",
        )
    return names


def describe_floors(schema: Schema, values: Floats) -> list[str]:
    """Return a note if a floor changed some predicted `values` [predictions, targets]."""
    fractions = zip(schema.targets, (values == 0).mean(axis=0).tolist(), strict=False)
    return [
        f"'{name}' is treated as never negative, so its predictions have a floor at 0, which "
        f"{fraction:.0%} of them reach. To allow negative ones, set 'nonnegative' to false."
        for name, fraction in fractions
        if name in schema.nonnegative and fraction >= _MIN_FLOORED_FRACTION
    ]


def check_partial_targets(schema: Schema, train: Batch) -> list[str]:
    """Return a note if some targets have missing values. Reject a target that has no value."""
    if train.targets is None:
        return []
    total, counts = len(train.targets), (~np.isnan(train.targets)).sum(axis=0)
    if not counts.all():
        raise InvalidInput(
            "missing_target",
            f"No training row has a value for '{schema.targets[counts.argmin()]}'. Fill it in, or "
            "remove it from 'target'.",
        )
    pairs = zip(schema.targets, counts.tolist(), strict=True)
    partial = ", ".join(f"'{name}' in {count:,}" for name, count in pairs if count < total)
    note = (
        f"Of {total:,} training rows, some lack a target: there is a value for {partial}. Each "
        "target is trained and scored on the rows that have it."
    )
    return [note] if partial else []
