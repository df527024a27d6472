"""String helpers: column names, whitespace, missing-value markers, and quoting for messages."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

import polars as pl

ALWAYS_MISSING = frozenset(
    {"", "?", "n/a", "n.a.", "<na>", "nan", "null", "\\n", "#n/a", "#na", "#nv"}
    | {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
MAYBE_MISSING = frozenset({"na", "-", "--", "\u2013", "\u2014", ".", "..", "nat", "nil", "missing"})
"""Missing among numbers and dates, but each can also be a category: NA is Namibia."""
MISSING_MARKERS = ALWAYS_MISSING | MAYBE_MISSING | {"none"}
"""Every marker of a missing number or date, in lower case."""

FULL_WIDTH_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}

MAX_NAME_LENGTH = 200
_ZERO_WIDTH = "\u200b\u2060\ufeff"
WHITESPACE = " \0\t\r\n\v\f\xa0\u2007\u2009\u202f\u3000" + _ZERO_WIDTH
_WHITESPACE_RUN = re.compile(rf"[\s\x00-\x1f\x7f{_ZERO_WIDTH}]+")
_SEPARATOR = "\x1f"
_BATCH_SIZE = 2**15
_SAMPLE_SIZE = 2**14


def strip_cells(text: pl.Series) -> pl.Series:
    """Strip the whitespace around each cell, and replace empty cells with null."""
    cells = deduplicate_if_repetitive(text)
    if any(map(_has_padding, _join_batches(cells))):
        text = cells = text.str.strip_chars(WHITESPACE)
    return text.set(text == "", None) if (cells == "").any() else text


def deduplicate_if_repetitive(text: pl.Series) -> pl.Series:
    """Drop duplicates, to speed up a search, if a sample shows many."""
    is_long = len(text) > 4 * _SAMPLE_SIZE
    is_repetitive = is_long and 2 * text.head(_SAMPLE_SIZE).n_unique() < _SAMPLE_SIZE
    return text.unique() if is_repetitive else text


def contains_any(text: pl.Series, characters: str) -> bool:
    return any(char in batch for batch in _join_batches(text) for char in characters)


def _join_batches(text: pl.Series) -> Iterator[str]:
    """Searching one long string is much faster than searching many short ones."""
    for start in range(0, len(text), _BATCH_SIZE):
        yield text.slice(start, _BATCH_SIZE).str.join(_SEPARATOR).item()


def _has_padding(batch: str) -> bool:
    return any(
        char in (batch[0], batch[-1]) or char + _SEPARATOR in batch or _SEPARATOR + char in batch
        for char in WHITESPACE
        if char in batch
    )


def normalize_text(text: str) -> str:
    """Collapse whitespace and control characters to single spaces, and apply Unicode NFC."""
    return unicodedata.normalize("NFC", _WHITESPACE_RUN.sub(" ", text).strip())


def clean_name(name: str) -> str:
    name = normalize_text(name)[:MAX_NAME_LENGTH].rstrip()
    # Polars interprets these names as column selectors.
    is_selector = name == "*" or (name.startswith("^") and name.endswith("$"))
    return f"_{name}" if is_selector else name


def split_words(name: str) -> str:
    """Return a column name as lower-case words with single spaces: loanID becomes loan id."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).strip().lower()


def list_distinct(text: pl.Series) -> list[str]:
    return text.drop_nulls().unique(maintain_order=True).to_list()


def quote_value(value: object, max_length: int = 40) -> str:
    """Quote and truncate a value for a message."""
    text = str(value)
    return f"'{text}'" if len(text) <= max_length else f"'{text[:max_length]}...'"


def quote_values(names: Sequence[object], max_count: int = 5, max_length: int = 40) -> str:
    """Quote the first `max_count` of `names` for a message, and count the rest."""
    text = ", ".join(quote_value(name, max_length) for name in names[:max_count])
    return text if len(names) <= max_count else f"{text} and {len(names) - max_count:,} more"
