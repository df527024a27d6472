"""Histograms with fixed bins."""

from neurode.arrays import F64, Ints
from neurode.kernels.compile import kernel

VALUE_BINS = 10
MISSING_BIN = VALUE_BINS
UNSEEN_BIN = VALUE_BINS + 1
BIN_COUNT = VALUE_BINS + 2


@kernel
def count_bins(values: F64, columns: Ints, edges: F64, lookup: Ints, counts: Ints) -> None:
    """Add each row of `values` to `counts` [columns, BIN_COUNT].

    `columns` is [columns, 3]: an index into a row, then the offset and length of that column's
    slice of `lookup`, which maps a category to its bin. An offset of -1 marks a numeric column,
    whose bin is the number of its `edges` [columns, VALUE_BINS - 1] below the value.
    """
    for row in range(len(values)):
        for i in range(len(columns)):
            value = values[row, columns[i, 0]]
            bin_index = 0
            if value != value:
                bin_index = MISSING_BIN
            elif columns[i, 1] < 0:
                for edge in range(VALUE_BINS - 1):
                    bin_index += value > edges[i, edge]
            elif 0 <= value < columns[i, 2]:
                bin_index = lookup[columns[i, 1] + int(value)]
            else:
                bin_index = UNSEEN_BIN
            counts[i, bin_index] += 1
