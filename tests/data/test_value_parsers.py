"""Properties of the value parsers: round trips, and that no cell's reading depends on another."""

import random
from contextlib import suppress
from datetime import datetime, timedelta

import polars as pl
import pytest

from neurode.data.coercion import coerce_to_schema
from neurode.data.columns import fit_feature
from neurode.data.io import infer_table_from_frame
from neurode.data.parsing.categories import CategoryMatcher, map_variant_spellings
from neurode.data.parsing.cells import read_dates, read_numbers
from neurode.data.table import ColumnFormat
from neurode.errors import InvalidInput

ROW_COUNT = 150  # long enough for the vectorized paths
DATE_PATTERNS = [
    "%Y-%m-%dT%H:%M:%S",
    "%m/%d/%y %I:%M:%S %p",
    "%d.%m.%Y %H:%M:%S",
    "%a, %d %b %Y %H:%M:%S GMT",
    "%a %b %d %H:%M:%S UTC %Y",
]
NOISE = [*"0123456789" * 3, *" .,:-+/()%$€eETZ'\u0663\xb2\0", "00", "Mar", " kg", " ET", "99999"]


def format_duration(milliseconds):
    minutes, rest = divmod(milliseconds, 60_000)
    return f"{minutes // 60}:{minutes % 60:02}:{rest // 1000:02}.{rest % 1000:03}"


def generate_column(kind, rng):
    """Return cells, and the value of each."""
    integers = [rng.randrange(10**9) for _ in range(ROW_COUNT)]
    if kind == "amount":
        return [f"${n / 100:,.2f}" for n in integers], [n / 100 for n in integers]
    if kind == "duration":
        return list(map(format_duration, integers)), [n / 1000 for n in integers]
    if kind == "period":
        months = [n % 400 for n in integers]
        return [f"{n} months" if n % 12 else f"{n // 12} years" for n in months], months
    times = [datetime(1985, 1, 1) + timedelta(seconds=n) for n in integers]
    if kind == "day number":
        return [str((t - datetime(1899, 12, 30)) / timedelta(days=1)) for t in times], times
    if kind == "month":
        return [f"{t:%b-%y}" for t in times], [t.date().replace(day=1) for t in times]
    return [t.strftime(kind) for t in times], times


def mutate_cell(cell, rng):
    start = rng.randrange(len(cell) + 1)
    inserted = "".join(rng.choices(NOISE, k=rng.randrange(3)))
    return (cell[:start] + inserted + cell[start + rng.randrange(3) :]).strip() or "0"


def check_mutated_column(kind, rng):
    """An upload with some corrupt cells is rejected, or a request reads it in the same way."""
    cells = [
        mutate_cell(cell, rng) if rng.random() < 0.03 else cell
        for cell in generate_column(kind, rng)[0]
    ]
    frame = pl.DataFrame({"start_date": cells})
    try:
        table = infer_table_from_frame(frame)
    except InvalidInput:
        return
    if table.columns[0].type in ("number", "date"):
        feature = fit_feature(table.frame[:, 0], table.columns[0])
        assert coerce_to_schema(frame, [feature]).frame.equals(table.frame)


def check_cells_are_independent(kind, rng, step):
    """Every `step`th corrupt cell has the same value alone as in its column."""
    cells, values = generate_column(kind, rng)
    text = pl.Series([mutate_cell(cell, rng) for cell in cells]).str.strip_chars(" \0")
    column_format = ColumnFormat(
        decimal=rng.choice(".,"),
        date_order=rng.choice(["dmy", "mdy", None]),
        unit="months" * (kind == "period"),
        clock="mm:ss" if kind == "duration" else None,
        day_numbers=kind == "day number",
    )

    def read_cells(series):
        if isinstance(values[0], int | float):
            return read_numbers(series, column_format).values.cast(pl.Float64)
        return read_dates(series, column_format).cast(pl.Datetime("us"))

    together = read_cells(text)
    for row in range(0, len(text), step):
        assert read_cells(text[row : row + 1])[0] == together[row], text[row]
    with suppress(InvalidInput):
        infer_table_from_frame(text.to_frame("start_date"))


KINDS = ["amount", "duration", "period", "day number", "month", *DATE_PATTERNS]


@pytest.mark.parametrize("kind", KINDS)
def test_formatted_values_round_trip(kind):
    cells, values = generate_column(kind, random.Random(0))
    table = infer_table_from_frame(pl.DataFrame({"start_date": cells}))
    assert table.frame[:, 0].to_list() == values


@pytest.mark.parametrize("kind", KINDS)
def test_corrupt_cells_are_read_consistently(kind):
    rng = random.Random(1)
    check_mutated_column(kind, rng)
    check_cells_are_independent(kind, rng, step=10)


def test_a_request_matches_each_spelling_to_the_category_of_the_upload():
    rng = random.Random(2)
    for _ in range(100):
        words = ["".join(rng.choices("abé ", k=4)).strip() + "xyz" for _ in range(4)]
        cases = rng.choices([str.lower, str.upper, str.capitalize], k=len(words) * 3)
        counts = {
            case(word): rng.randrange(1, 9) for case, word in zip(cases, words * 3, strict=True)
        }
        merged = map_variant_spellings(counts)
        matcher = CategoryMatcher(sorted({merged.get(cell, cell) for cell in counts}))
        for cell in counts:
            assert matcher.match_category(cell) == merged.get(cell, cell)
