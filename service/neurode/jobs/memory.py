"""Estimating a job's peak memory from metadata, and rejecting a job that cannot fit.

The check runs in the worker, whose machine or container may differ from the API's.
`benchmarks.memory` compares the estimates with measured peaks.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from neurode.algorithms import registry
from neurode.algorithms.base import ProblemSize
from neurode.data.columns import get_category_limit
from neurode.data.schema import Schema
from neurode.data.table import Column
from neurode.errors import TooLarge
from neurode.jobs.dataset_lists import DatasetList
from neurode.store.blobs import CHUNK_BYTES
from neurode.store.datasets import Dataset
from neurode.system_memory import get_available_bytes
from neurode.training.prepare_validation import add_derived_columns
from neurode.training.spec import TrainSpec
from neurode.training.spec_validation import parse_params

_IDLE_WORKER_BYTES = 300 * 10**6
_INDEX_BYTES_PER_ROW = 70  # splits, folds and shuffles
_BYTES_PER_OUTPUT = 7


_reserved_bytes: dict[int, int] = {}
"""By the id of each thread that runs a job."""
_memory_released = threading.Condition()


@contextmanager
def scope_memory_reservation() -> Iterator[None]:
    """On exit, release what `reserve_memory` reserved in this thread."""
    try:
        yield
    finally:
        with _memory_released:
            _reserved_bytes.pop(threading.get_ident(), None)
            _memory_released.notify_all()


def reserve_memory(estimated_bytes: int) -> None:
    """Wait until the job fits beside this process's other jobs. Fail if it cannot fit alone."""
    with _memory_released:
        _reserved_bytes.pop(threading.get_ident(), None)
        while True:
            # The allocator reuses what earlier jobs left resident.
            resident = max(psutil.Process().memory_info().rss - _IDLE_WORKER_BYTES, 0)
            available = get_available_bytes() + resident
            fits = estimated_bytes + sum(_reserved_bytes.values()) <= available
            if fits or estimated_bytes > available:
                break
            _memory_released.wait()
        _reserved_bytes[threading.get_ident()] = estimated_bytes * fits
    if not fits:
        raise TooLarge(
            "out_of_memory",
            f"The job needs about {estimated_bytes // 10**6:,} MB of memory, and its worker has "
            f"{available // 10**6:,} MB available. Use fewer rows, columns, lags or units, run "
            "fewer jobs at once, or give the worker more memory.",
        )


def estimate_training_bytes(datasets: list[Dataset], spec: TrainSpec, parent: Schema | None) -> int:
    """`datasets` is the training dataset, then the test dataset if there is one."""
    spec, algorithm = spec.inherit_from_parent(parent), registry.get_algorithm(spec.algorithm)
    columns = add_derived_columns(spec.prepare, datasets[0].columns)
    datasets = [datasets[0].model_copy(update={"columns": columns}), *datasets[1:]]
    size = _estimate_problem_size(datasets, spec, parent)
    # Splitting copies the table, and windows are built for all rows and then copied by split.
    # Preparation and the concatenation of logs each make one more copy.
    copy_count = 2 + (spec.prepare is not None) + isinstance(datasets[0], DatasetList)
    table_bytes = copy_count * sum(map(_estimate_table_bytes, datasets))
    bytes_per_cell = 24 if spec.window else 12
    row_bytes = _INDEX_BYTES_PER_ROW + bytes_per_cell * size.input_count
    row_bytes += _BYTES_PER_OUTPUT * size.output_count
    params = parse_params(algorithm.name, algorithm.params, spec.params)
    return table_bytes + size.row_count * row_bytes + algorithm.estimate_bytes(size, params)


def estimate_scoring_bytes(dataset: Dataset, schema: Schema) -> int:
    """For a model that loads the whole table: the table, its features and their encoding."""
    return _estimate_table_bytes(dataset) + dataset.rows * 12 * len(schema.inputs)


def _estimate_table_bytes(dataset: Dataset) -> int:
    types = [column.type for column in dataset.columns]
    row_bytes = sum(8 if type_name in ("number", "date") else 16 for type_name in types)
    has_long_cells = "text" in types or "image" in types
    return dataset.rows * row_bytes + has_long_cells * len(dataset.part_starts) * CHUNK_BYTES


def _estimate_problem_size(
    datasets: list[Dataset], spec: TrainSpec, parent: Schema | None
) -> ProblemSize:
    columns = {column.name: column for column in datasets[0].columns}
    row_count = sum(dataset.rows for dataset in datasets)
    if parent is not None:
        width = sum(len(feature.categories) or 1 for feature in parent.inputs)
        return ProblemSize(row_count, len(parent.inputs), width, len(parent.output_names))

    def count_values(column: Column) -> int:
        return (column.distinct or 1) if column.type == "category" else 1

    roles = spec.get_roles()
    names = spec.features or [n for n in columns if n not in roles and columns[n].type != "text"]
    reads = registry.get_algorithm(spec.algorithm).reads
    widths: list[int] = []
    for name in names:
        if columns[name].type != "image":
            widths.append(min(count_values(columns[name]), get_category_limit(row_count)))
        elif reads == "table":
            widths += [1] * (spec.grid[0] * spec.grid[1])
    steps = len(spec.window.sorted_lags) + 1 if spec.window else 1
    outputs = sum(count_values(columns[name]) for name in spec.targets) if reads != "image" else 0
    widths = widths[: spec.select]
    return ProblemSize(row_count, steps * len(widths), steps * sum(widths), outputs)
