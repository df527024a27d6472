"""The lexical allow-list of SQL expressions.

Polars runs a subquery, and reads its files, while it parses. It is therefore given only SQL that
is rebuilt from allowed tokens, in which every name and literal is a placeholder column.
"""

import math
import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from neurode.errors import suggest_name

MAX_TOKENS = 250  # Polars takes cubic time to parse a chain of operators
MAX_NODES = 2000
FUNCTIONS = (
    *("abs", "ceil", "coalesce", "cos", "exp", "floor", "greatest", "if", "ifnull", "least", "ln"),
    *("log", "log10", "log2", "mod", "nullif", "pi", "pow", "power", "round", "sign", "sin"),
    "sqrt",
)
QUOTING_HINT = 'Put a name with spaces or punctuation in double quotes, as in "Engine RPM (SAE)".'

_MAX_DEPTH = 20
_CONSTANTS = {"null", "true", "false"}
_SEPARATORS = {"and", "or", "when", "then", "else", ","}
_KEYWORDS = {"not", "is", "in", "between", "case", "end", *_SEPARATORS, *_CONSTANTS}
_UNSUPPORTED_KEYWORDS = {"select", "from", "over", "like", "ilike", "as", "interval", "distinct"}
_HINTS = {
    "^": "Use POWER(x, y).",
    "--": "Remove the comment, or put a space between the signs.",
    **dict.fromkeys("'\"", "Close the quote."),
    **dict.fromkeys("&|", "Use AND or OR."),
}
_SQL_FUNCTION_NAMES = {"min": "least", "max": "greatest"}
_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?:(?i:date|timestamp)\s*)? '(?P<text>(?:[^']|'')*)'
    | "(?P<name>(?:[^"]|"")*)" | `(?P<backticked>[^`]*)`
    | (?P<function>[^\W\d]\w*)(?=\s*\() | (?P<word>[^\W\d]\w*)
    | (?P<operator><=|>=|<>|!=|==|(?!--)[-+*/%<>=(),]) | (?P<other>--|\S)""",
    re.VERBOSE,
)


class ExpressionError(Exception):
    """Its message is the cause, without the expression."""


class Token(NamedTuple):
    kind: Literal["column", "number", "text", "function", "syntax"]
    value: str


def rewrite_sql(text: str) -> tuple[str, dict[str, Token]]:
    """Return SQL that is safe to parse, and the token behind each of its placeholders."""
    tokens = [_read_token(match) for match in _TOKEN.finditer(text)]
    if len(tokens) > MAX_TOKENS:
        raise ExpressionError(f"It has {len(tokens):,} tokens, and the limit is {MAX_TOKENS}.")
    words, placeholders, groups = [], {}, [_Group("")]
    for index, token in enumerate(tokens):
        previous = tokens[index - 1] if index else Token("syntax", "")
        _check_token(previous, token)
        is_digit_count = groups[-1].opener == "round" and previous == Token("syntax", ",")
        if is_digit_count and not (token.kind == "number" and re.fullmatch("[0-9]", token.value)):
            raise ExpressionError("The second argument of ROUND must be a digit from 0 to 9.")
        if token.kind in ("function", "syntax") or is_digit_count:
            words.append(token.value)
        else:
            words.append(f"p{index}")
            placeholders[words[-1]] = token
        _count_nodes(groups, previous, token)
    if len(groups) > 1:
        raise ExpressionError("A parenthesis or a CASE is not closed.")
    return " ".join(words), placeholders


def _read_token(match: re.Match[str]) -> Token:
    kind = match.lastgroup or ""
    value = match[kind]
    if kind == "number":
        if not math.isfinite(float(value)):
            raise ExpressionError(f"The number {value:.40} is too large.")
        return Token("number", value)
    if kind == "text":
        return Token("text", value.replace("''", "'"))
    if kind in ("name", "backticked"):
        return Token("column", value.replace('""', '"'))
    if kind == "other":
        raise ExpressionError(f"{value!r} is not allowed here. {_HINTS.get(value, QUOTING_HINT)}")
    word = value.lower()
    if kind == "operator" or word in _KEYWORDS:
        return Token("syntax", word)
    if word in _UNSUPPORTED_KEYWORDS:
        raise ExpressionError(
            f"{word.upper()} is not supported: an expression computes one value from one row. "
            "Put a column of that name in double quotes."
        )
    return Token("function", word) if kind == "function" else Token("column", value)


def _check_token(previous: Token, token: Token) -> None:
    ends_value = previous.kind not in ("function", "syntax") or previous.value in (")", "end")
    if ends_value and (token.kind != "syntax" or token.value == "("):
        pair = f"'{previous.value:.40}' and '{token.value:.40}'"
        raise ExpressionError(f"There is no operator between {pair}. {QUOTING_HINT}")
    if token.kind == "function" and token.value not in FUNCTIONS:
        name = _SQL_FUNCTION_NAMES.get(token.value, token.value)
        raise ExpressionError(
            f"'{token.value:.40}' is not an allowed function.{suggest_name(name, FUNCTIONS)}"
            f" An expression reads one row, and may use {', '.join(FUNCTIONS)}. {QUOTING_HINT}"
        )


@dataclass
class _Group:
    """The tokens in one pair of parentheses or one CASE, as terms between separators."""

    opener: str
    finished_size: int = 0
    term_size: int = 0
    term_count: int = 1
    subject_size: int = 0
    """Of x in CASE x WHEN, which is copied into each branch."""
    is_in_between: bool = False


def _count_nodes(groups: list[_Group], previous: Token, token: Token) -> None:
    """Bound the parsed tree's size. Polars copies an operand of BETWEEN, IN, NULLIF and CASE x, so
    nesting them would take exponential time and memory. `groups` is the stack of open groups."""
    group, word = groups[-1], token.value if token.kind == "syntax" else ""
    if word in ("(", "case"):
        groups.append(_Group(previous.value if word == "(" else ""))
    elif word in (")", "end"):
        if len(groups) == 1:
            raise ExpressionError(f"{word.upper()!r} closes nothing.")
        groups.pop()
        size = (group.finished_size + group.term_size) * (2 if group.opener == "nullif" else 1)
        groups[-1].term_size *= group.term_count if group.opener == "in" else 1
        groups[-1].term_size += size + 1
    elif word == "between":
        group.term_size, group.is_in_between = 2 * group.term_size + 1, True
    elif word == "and" and group.is_in_between:
        group.is_in_between = False
    elif word in _SEPARATORS:
        if word == "when" and group.term_count == 1:
            group.subject_size = group.term_size
        group.finished_size += group.term_size + 1 + (word == "when") * group.subject_size
        group.term_size, group.term_count = 0, group.term_count + 1
    else:
        group.term_size += 1
    if len(groups) > _MAX_DEPTH or groups[-1].finished_size + groups[-1].term_size > MAX_NODES:
        raise ExpressionError("It is too complex. Move parts of it to other derived columns.")
