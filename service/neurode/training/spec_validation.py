"""Validation of a `TrainSpec` at submission, from column metadata alone."""

from collections import Counter
from typing import Any

from pydantic import ValidationError

from neurode.algorithms import registry
from neurode.algorithms.base import Algorithm
from neurode.data.prepare.rows import list_required_columns
from neurode.data.schema import Schema, Window
from neurode.data.table import Column, ColumnType
from neurode.errors import InvalidInput, suggest_name
from neurode.limits import check_limit
from neurode.strict import Strict
from neurode.training.missing_values import validate_missing_values
from neurode.training.prepare_validation import add_derived_columns, validate_prepare
from neurode.training.sample_weights import validate_weight
from neurode.training.spec import TrainSpec, quote_names

ColumnTypes = dict[str, ColumnType]


def validate_spec(
    spec: TrainSpec, columns: list[Column], row_count: int, parent: Schema | None = None
) -> None:
    algorithm = registry.get_algorithm(spec.algorithm)
    parse_params(algorithm.name, algorithm.params, spec.params)
    if parent is not None:
        _validate_parent(spec, parent, {column.name: column.type for column in columns})
        spec = spec.inherit_from_parent(parent)
    validate_prepare(spec, columns)
    columns = add_derived_columns(spec.prepare, columns)
    types = {column.name: column.type for column in columns}
    if row_count == 0:
        raise InvalidInput("too_few_rows", "The dataset has no rows to train on.")
    _validate_column_names(spec, types)
    validate_missing_values(spec, columns, parent)
    _validate_target(spec, algorithm, types)
    _validate_input_format(spec, algorithm, types)
    _validate_split(spec)
    if spec.weight is not None:
        validate_weight(spec.weight, types[spec.weight], spec.algorithm, spec.targets)
    _validate_monotone(spec, algorithm, types)
    if spec.window is not None and parent is None:
        _validate_window(spec, spec.window, algorithm, types)
    if spec.select is not None and (algorithm.reads != "table" or not spec.targets):
        message = "'select' needs a 'target' and a tabular algorithm. Give 'features' instead."
        raise InvalidInput("invalid_select", message)
    if "image" in types.values():
        width, height = spec.grid
        check_limit("columns", width * height, f"A 'grid' of {width} by {height}")


def validate_holdout(spec: TrainSpec, *, has_test_table: bool) -> None:
    """For a single training run. Cross-validation may instead take its folds from a column."""
    if spec.split and spec.split.defines_folds:
        message = f"Give 'split.test': the values of '{spec.split.column}' to hold out."
        raise InvalidInput("invalid_split", message)
    if spec.split and has_test_table and spec.split.test != []:
        raise InvalidInput("invalid_split", "Give 'split.test' or a test dataset, not both.")


def parse_params[P: Strict](algorithm_name: str, params_type: type[P], values: dict[str, Any]) -> P:
    try:
        return params_type.model_validate(values)
    except ValidationError as error:
        messages = []
        for detail in error.errors()[:5]:
            path = ".".join(map(str, ["params", *detail["loc"]]))
            if detail["type"] == "extra_forbidden":
                hint = suggest_name(str(detail["loc"][-1]), params_type.model_fields)
                messages.append(f"'{path}' is not a parameter of {algorithm_name}.{hint}")
            else:
                constraint = detail["msg"].removeprefix("Value error, ").rstrip(".")
                is_number = isinstance(detail["input"], int | float)
                received = f" (got {detail['input']!r:.40})" if is_number else ""
                messages.append(f"'{path}': {constraint}{received}.")
        raise InvalidInput("invalid_params", " ".join(messages)) from None


def _validate_parent(spec: TrainSpec, parent: Schema, types: ColumnTypes) -> None:
    features = set(parent.inner.feature_names) - set(parent.targets)
    # A trend's column is both an input and the order of the split.
    timelines = {feature.name for feature in parent.features if feature.timeline}
    features -= timelines & {spec.split.column} if spec.split else set()
    window = spec.window
    if window and parent.window and window.target_lags is None:
        window = window.model_copy(update={"target_lags": parent.window.target_lags})
    is_changed = {
        "target": spec.targets and spec.targets != parent.targets,
        "task": spec.task not in (None, parent.task),
        "sequence": spec.sequence not in (None, parent.sequence),
        "features": spec.features is not None and not features <= set(spec.features),
        "window": window not in (None, parent.window),
        "prepare": spec.prepare not in (None, parent.prepare and parent.prepare.get_request()),
        **{role: True for name, role in spec.get_roles().items() if name in features},
    }
    if fields := [field for field in is_changed if is_changed[field]]:
        raise InvalidInput(
            "differs_from_parent",
            f"Continuing from a version keeps its inputs and outputs, which {quote_names(fields)} "
            "would change. Omit that, or train from scratch.",
        )
    required = list_required_columns(parent, types, targets=True)
    if missing := [name for name in required if name not in types]:
        message = f"The dataset lacks {quote_names(missing)}, which the parent version needs."
        raise InvalidInput("unknown_column", message + suggest_name(missing[0], types))


def _validate_column_names(spec: TrainSpec, types: ColumnTypes) -> None:
    roles, features = spec.get_roles(), dict.fromkeys(spec.features or [], "features")
    for name, field in (dict.fromkeys(spec.monotone, "monotone") | features | roles).items():
        if name not in types:
            hint = suggest_name(name, types) or f" Its columns are {quote_names(types)}."
            message = f"'{field}' names '{name}', which is not a column of the dataset.{hint}"
            raise InvalidInput("unknown_column", message)
    for field, names in [("features", spec.features or []), ("target", spec.targets)]:
        if duplicates := [name for name, count in Counter(names).items() if count > 1]:
            message = f"'{field}' names {quote_names(duplicates)} twice. Remove the duplicate."
            raise InvalidInput("repeated_column", message)
    key_roles = spec.model_copy(update={"target": None, "ignore": [], "audit": []}).get_roles()
    conflicts = [(name, "features", roles[name]) for name in features if name in roles]
    conflicts += [(name, "target", key_roles[name]) for name in spec.targets if name in key_roles]
    if conflicts:
        message = "'{}' is in both '{}' and '{}'. Remove it from one.".format(*conflicts[0])
        raise InvalidInput("column_in_two_roles", message)
    for name, role in (dict.fromkeys(spec.audit, "audit") | key_roles).items():
        if types[name] == "image":
            raise InvalidInput("wrong_column_type", f"'{role}' cannot be image column '{name}'.")


def _validate_target(spec: TrainSpec, algorithm: Algorithm, types: ColumnTypes) -> None:
    if spec.task is not None and spec.task not in algorithm.tasks:
        message = f"{algorithm.name} supports {' or '.join(algorithm.tasks)}, not {spec.task}."
        raise InvalidInput("unsupported_task", f"{message} Change 'task' or 'algorithm'.")
    tasks, targets = set(algorithm.tasks if spec.task is None else [spec.task]), spec.targets
    if not targets and "unsupervised" not in tasks:
        message = f"Give 'target', the column to predict: {quote_names(types)}."
        raise InvalidInput("target_needed", message)
    if targets and tasks == {"unsupervised"}:
        remedy = f"Move {quote_names(targets)} to 'ignore'."
        raise InvalidInput("target_not_used", f"{algorithm.name} trains without a target. {remedy}")
    if len(targets) > 1 and "regression" not in tasks:
        message = f"'target' names {len(targets)} columns, but only regression supports several."
        raise InvalidInput("invalid_target", f"{message} Train a model for each.")
    is_regression = len(targets) > 1 or tasks == {"regression"}
    for name in targets:
        if types[name] in ("date", "image") or (is_regression and types[name] != "number"):
            expected = "numbers" if is_regression else "numbers or labels"
            raise InvalidInput(
                "invalid_target",
                f"'{name}' is a {types[name]} column, and this target must hold {expected}. "
                "Choose another column, or correct its values.",
            )


def _validate_input_format(spec: TrainSpec, algorithm: Algorithm, types: ColumnTypes) -> None:
    if algorithm.reads == "sequence" and spec.sequence is None:
        message = f'{algorithm.name} needs "sequence": {{"id": COLUMN, "order": COLUMN}}.'
        raise InvalidInput("sequence_needed", message)
    if "verify" in algorithm.capabilities and spec.group is None:
        message = f"{algorithm.name} needs 'group': the column that identifies the signer."
        raise InvalidInput("group_needed", message)
    if algorithm.reads != "sequence" and spec.sequence is not None:
        alternatives = [a.name for a in registry.list_algorithms() if a.reads == "sequence"]
        raise InvalidInput(
            "sequence_not_used",
            f"{algorithm.name} does not read sequences. Remove 'sequence', or set 'algorithm' to "
            f"one that does: {', '.join(alternatives)}.",
        )
    features = types.keys() - spec.get_roles().keys() if spec.features is None else spec.features
    images = [name for name in features if types[name] == "image"]
    if algorithm.reads == "image" and (len(images) != 1 or len(spec.features or images) != 1):
        raise InvalidInput(
            "image_needed",
            f"{algorithm.name} reads one image column and nothing else. Upload a zip of images "
            "with a labels.csv, and omit 'features'.",
        )
    if images and (spec.sequence or spec.window):
        message = f"Sequences and windows cannot hold images. Ignore {quote_names(images)}."
        raise InvalidInput("wrong_column_type", message)
    for name in (
        spec.sequence.order if spec.sequence else None,
        spec.window.order if spec.window else None,
        spec.split.column if spec.split and spec.split.is_ordered else None,
    ):
        if name is not None and types[name] not in ("number", "date"):
            raise InvalidInput(
                "wrong_column_type",
                f"'{name}' cannot order the rows: its type is {types[name]}, not number or date. "
                "Name another column, or none to keep the file's order.",
            )


def _validate_split(spec: TrainSpec) -> None:
    if (split := spec.split) is None:
        return
    if split.by != "column" and (split.test != [] or split.validation != []):
        message = f"A '{split.by}' split takes no values. Set its size with 'validation'."
    elif split.by == "random" and split.column is not None:
        message = f"A random split takes no 'split.column', got '{split.column}'. Remove it."
    elif split.by in ("blocks", "random") and spec.window:
        message = f"A window is split by time, got 'split.by' '{split.by}'. Remove 'split'."
    elif split.by == "column" and split.column is None:
        message = "Give 'split.column', or set 'split.by' to 'time' to hold out the last rows."
    elif split.validation != [] and spec.validation is not None:
        message = "'validation' and 'split.validation' both choose validation rows. Give only one."
    elif split.by == "time" and spec.window and split.column not in (None, spec.window.order):
        message = "A window is already split in the order of 'window.order'. Remove 'split'."
    else:
        return
    raise InvalidInput("invalid_split", message)


def _validate_monotone(spec: TrainSpec, algorithm: Algorithm, types: ColumnTypes) -> None:
    if spec.monotone and "monotone" not in algorithm.capabilities:
        raise InvalidInput(
            "unsupported_by_algorithm",
            f"{spec.algorithm} cannot keep {quote_names(spec.monotone)} monotone. Choose another "
            'algorithm, or send "monotone": {} to remove the constraints.',
        )
    roles = spec.get_roles()
    for name in spec.monotone:
        is_feature = name not in roles and (spec.features is None or name in spec.features)
        if not is_feature or types[name] not in ("number", "date"):
            message = f"'monotone' names '{name}', which is not a feature of numbers or dates."
            raise InvalidInput("invalid_monotone", message)
    if spec.select is not None and spec.select < (minimum := len(spec.monotone)):
        message = f"'select' must be at least {minimum} (the monotone features), got {spec.select}."
        raise InvalidInput("invalid_select", message)


def _validate_window(
    spec: TrainSpec, window: Window, algorithm: Algorithm, types: ColumnTypes
) -> None:
    message = None
    if algorithm.reads != "table":
        message = f"{algorithm.name} does not read windows. Remove 'window', or use mlp."
    elif spec.group is not None:
        message = "Windows are split by time. Remove 'group', or make it 'window.series'."
    elif not spec.targets and (window.horizon or window.target_lags):
        message = "'window.horizon' and 'window.target_lags' need a 'target'."
    if message:
        raise InvalidInput("invalid_window", message)
    width = len(spec.features or types) * (len(window.sorted_lags) + 1)
    check_limit("columns", width, f"The number of features times the number of lags ({width:,})")
