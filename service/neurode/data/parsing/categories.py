"""Matching the variant spellings of a category."""

import re
import string
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from decimal import Decimal

from neurode.data.parsing.numbers import LEADING_ZERO
from neurode.data.parsing.text import (
    ALWAYS_MISSING,
    FULL_WIDTH_TO_ASCII,
    MAYBE_MISSING,
    normalize_text,
)

_NUMBER = re.compile(r"[-+]?[0-9]{1,40}(?:\.[0-9]{0,40})?(?:[eE][-+]?[0-9]{1,3})?")
_BOOLEANS = dict.fromkeys(["true", "yes", "y", "t", "1", "1.0"], True) | dict.fromkeys(
    ["false", "no", "n", "f", "0", "0.0"], False
)
_TRAILING_PERIOD = re.compile(r"(?<=[^\W\d]{2})\.$")
_INITIALS = ({"y", "n"}, {"t", "f"}, {"m", "f"})


def format_cell(value: object) -> str:
    """Format a JSON value as a CSV file would."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _fold_text(text: str) -> str:
    """Normalise case and full-width characters, and drop a period after a word."""
    return _TRAILING_PERIOD.sub("", normalize_text(text).translate(FULL_WIDTH_TO_ASCII)).casefold()


def _parse_decimal(text: str) -> Decimal | None:
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def _group_by(names: Iterable[str], key: Callable[[str], Hashable]) -> dict[Hashable, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return dict(groups)


class CategoryMatcher:
    """Maps a cell to one of the known categories."""

    def __init__(self, categories: list[str]) -> None:
        self._known = set(categories)
        self._by_value = _group_by(categories, _parse_decimal)
        self._by_value.pop(None, None)
        by_folded = _group_by(categories, _fold_text)
        # If two known categories differ only in case, matching is case-sensitive.
        self._by_folded = by_folded if len(by_folded) == len(categories) else {}
        by_boolean = _group_by(categories, lambda name: _BOOLEANS.get(name.casefold()))
        self._by_boolean = {} if None in by_boolean else by_boolean

    def match_category(self, cell: str) -> str | None:
        """Return the known category, the cell's text if it is unseen, or None if it is missing."""
        if cell in self._known:
            return cell
        cell = normalize_text(cell)
        if cell in self._known:
            return cell
        folded = cell.casefold()
        for matches in (
            None if re.match(LEADING_ZERO, cell) else self._by_value.get(_parse_decimal(cell)),
            self._by_folded.get(_fold_text(cell)),
            self._by_boolean.get(_BOOLEANS.get(folded)),
        ):
            if matches and len(matches) == 1:
                return matches[0]
        return None if folded in ALWAYS_MISSING or folded in MAYBE_MISSING else cell


def map_variant_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Map each variant spelling, such as YES among yes, to the most frequent one."""
    groups = _group_by(counts, _fold_text)
    are_initials = any(set(groups) <= initials for initials in _INITIALS)
    if not are_initials and any(map(_is_case_sensitive, groups.values())):
        groups = _group_by(counts, normalize_text)
    mapping: dict[str, str] = {}
    for spellings in groups.values():
        canonical = normalize_text(max(spellings, key=lambda s: (counts[s], s.isascii(), -len(s))))
        mapping |= {spelling: canonical for spelling in spellings if spelling != canonical}
    return mapping


def _is_case_sensitive(spellings: list[str]) -> bool:
    """For example, the letters a and A, the formulas CO and Co, and the keys aB3x and Ab3X."""
    forms = {
        normalize_text(spelling).translate(FULL_WIDTH_TO_ASCII).rstrip(".")
        for spelling in spellings
    }
    word = min(forms).lower()
    if len(forms) == 1 or word in ("no", "ok", "ja", "si", "on"):
        return False
    if len(word) <= 2:
        return len(word) == 1 or forms != {word, word.upper()}
    return len(forms - {word, word.upper(), string.capwords(word), word.capitalize()}) > 1
