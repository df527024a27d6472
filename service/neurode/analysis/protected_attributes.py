"""Recognizing columns that are named like a protected attribute. Their values are not read."""

import re
from collections.abc import Iterable

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SUBJECT = r"(?:co)?(?:applicant|app|borrower|borr|bo|client|customer|cust|person|derived)?"
_SUFFIX = r"(?:cat|category|cd|code|flag|group|grp|ind|name|type)?"
_KEYWORDS = {
    "race": r"races?|racial|raceeth\w*|afam|african ?american|caucasian|non ?white|minority|"
    r"american indian|native american|pacific islander|skin colou?r",
    "sex": r"sexe?|sexo|gender|geschlecht|(?:is)?(?:fe)?male|sexual orientation",
    "ethnicity": r"ethnic\w*|ethn|hispan(?:ic)?|latin[oax]|nationality|national origin|"
    r"country of birth|birth country|native country",
    "religion": r"religi\w+|relig|creed|muslim|jewish|catholic|protestant|hindu",
}
"""Whole words, which may be joined to a subject and a suffix, as in `applicantsex`."""
_WHOLE_NAMES = {"race": r"black|white|asian", "sex": r"wom[ae]n", "ethnicity": r"eth|hisp"}
"""Words that have other meanings beside any word but a subject, as in `black_smoke`."""
_PATTERNS = [
    *((key, rf"\b{_SUBJECT}(?:{words}){_SUFFIX}\b") for key, words in _KEYWORDS.items()),
    *(
        (key, rf"^(?:is )?{_SUBJECT} ?(?:{words}) ?{_SUFFIX}$")
        for key, words in _WHOLE_NAMES.items()
    ),
]
_UNRELATED = re.compile(
    r"\b(?:(?:bearing|drag|inner|outer) race|minority (?:interest|share|stake)|"
    r"race (?:car|date|day|distance|fuel|gas|lap|map|mode|pace|time|track|tune)|"
    r"(?:fe)?male (?:connector|fitting|thread))s?\b"
)


def find_protected_columns(names: Iterable[str]) -> dict[str, str]:
    """Map each of `names` that suggests race, sex, ethnicity or religion to that attribute."""
    return {name: attribute for name in names if (attribute := _match_attribute(name))}


def _match_attribute(name: str) -> str | None:
    words = _UNRELATED.sub("unrelated", " ".join(_WORD.findall(name)).lower())
    return next((key for key, pattern in _PATTERNS if re.search(pattern, words)), None)
