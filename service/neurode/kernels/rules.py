"""Evaluation of an ordered rule list."""

import numpy as np

from neurode.arrays import F64, Bools, Ints
from neurode.kernels.compile import kernel

IN_RANGE = -1
IS_MISSING = -2


@kernel
def match_rules(
    values: F64, offsets: Ints, columns: Ints, tests: Ints, ranges: F64, members: Bools
) -> Ints:
    """[rows]: the index of the first matching rule, or the number of rules if none matches.

    Rule r has the conditions offsets[r]:offsets[r + 1]. Condition c reads values[:, columns[c]].
    tests[c] is IS_MISSING, IN_RANGE for the closed interval ranges[c], or the index in `members`
    of category 0, which follows the entry for an unseen category.
    """
    rule_count = offsets.size - 1
    matches = np.empty(values.shape[0], np.int64)
    for row in range(values.shape[0]):
        rule, condition = 0, 0
        while rule < rule_count and condition < offsets[rule + 1]:
            value, test = values[row, columns[condition]], tests[condition]
            if np.isnan(value) or test == IS_MISSING:
                is_met = np.isnan(value) and test == IS_MISSING
            elif test == IN_RANGE:
                is_met = ranges[condition, 0] <= value <= ranges[condition, 1]
            else:
                is_met = members[test + int(value)]
            if is_met:
                condition += 1
            else:
                rule += 1
                condition = offsets[rule]
        matches[row] = rule
    return matches
