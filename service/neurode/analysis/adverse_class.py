"""Whether the data support the default positive class, the minority, as the adverse outcome."""

import re

from neurode.data.schema import Schema

_MAX_ADVERSE_SHARE = 0.35
"""A larger minority suggests a balanced sample, in which frequency says nothing."""
_ADVERSE_WORDS = re.compile(
    r"bad|default(ed|s)?|delinquen(t|cy)|arrears|charged?(off)?|foreclos(ed|ure)|unpaid|"
    r"den(y|ied)|declined?|reject(ed)?|fraud(ulent)?|fail(ed|ure)?"
)
_FAVORABLE_WORDS = re.compile(
    r"good|(re)?paid|performing|creditworthy|approved?|accept(ed)?|granted|pass(ed)?"
)
_NEGATIONS = {"no", "non", "not", "never"}
_BOOLEAN_SIGNS = dict.fromkeys(["1", "1.0", "y", "yes", "t", "true"], 1)
_BOOLEAN_SIGNS |= dict.fromkeys(["0", "0.0", "n", "no", "f", "false"], -1)


def find_adverse_class_doubt(schema: Schema) -> str | None:
    """Return why `schema.positive` may not be the adverse class, or None if the data support it.

    The names of the target and its classes decide if they can, and otherwise the frequency does.
    """
    index, target = schema.positive_index, schema.targets[0]
    positive, other = schema.classes[index], schema.classes[1 - index]
    evidence = _score_label(positive, target) - _score_label(other, target)
    if evidence < 0:
        return f"the names suggest that '{other}' is the adverse one"
    if evidence == 0 and (share := schema.baseline[index]) > _MAX_ADVERSE_SHARE:
        return f"it is {share:.0%} of the rows, too many to tell by frequency"
    return None


def _score_label(label: str, target: str) -> int:
    """Return 1 if `label` reads as adverse, -1 if it reads as favorable, else 0."""
    sign = _BOOLEAN_SIGNS.get(label.lower())
    return _score_name(label) if sign is None else sign * _score_name(target)


def _score_name(name: str) -> int:
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    is_adverse = any(map(_ADVERSE_WORDS.fullmatch, words))
    is_favorable = any(map(_FAVORABLE_WORDS.fullmatch, words))
    return (is_adverse - is_favorable) * (1 if _NEGATIONS.isdisjoint(words) else -1)
