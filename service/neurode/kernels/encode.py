"""Feature encoding. Each encoded column is a function of one feature, x."""

import math

from neurode.arrays import F32, F64, Ints
from neurode.kernels.compile import kernel

# With z = clip((x - centre) * gain, low, high), a column of each kind holds:
LINEAR = 0  # z
SOFT = 1  # SOFTNESS * asinh(z / SOFTNESS): z near the centre, logarithmic far from it
EQUALS = 2  # 1 if x == centre
MISSING = 3  # 0: a missing-value indicator, with a FILL that is not 0
WAVE = 4  # sin((x - centre) * gain)
WEEKDAY = 5  # 1 if floor(x) mod 7 == centre
LOOKUP = 6  # table[centre + x], where x is -1 for an unseen category

SOFTNESS = 2.0
CENTRE, GAIN, LOW, HIGH, FILL = range(5)


@kernel
def encode_features(
    features: F64, kinds: Ints, sources: Ints, terms: F64, table: F32, out: F32
) -> None:
    """Encode `features` [rows, inputs] into `out` [rows, width]. `terms` is [width, 5]. A
    missing value becomes the column's FILL."""
    for row in range(features.shape[0]):
        for column in range(kinds.size):
            feature, kind = features[row, sources[column]], kinds[column]
            centre = terms[column, CENTRE]
            if math.isnan(feature):
                value = terms[column, FILL]
            elif kind <= SOFT:
                value = (feature - centre) * terms[column, GAIN]
                value = min(max(value, terms[column, LOW]), terms[column, HIGH])
                if kind == SOFT:
                    magnitude = abs(value) / SOFTNESS
                    hypotenuse = math.sqrt(magnitude * magnitude + 1.0)
                    value = math.copysign(SOFTNESS * math.log(magnitude + hypotenuse), value)
            elif kind == EQUALS:
                value = 1.0 if feature == centre else 0.0
            elif kind == WAVE:
                value = math.sin((feature - centre) * terms[column, GAIN])
            elif kind == WEEKDAY:
                value = 1.0 if feature // 1.0 % 7.0 == centre else 0.0
            elif kind == LOOKUP:
                value = table[int(centre + feature)]
            else:
                value = 0.0
            out[row, column] = value
