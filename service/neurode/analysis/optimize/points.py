"""Operating points: their validation and decoding, and which of them are adjacent."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise

import msgspec
import numpy as np

from neurode.analysis.optimize.results import Reason
from neurode.analysis.optimize.schemas import Point
from neurode.analysis.region import TrainingRegion
from neurode.analysis.summary import Summary
from neurode.arrays import F64, Ints
from neurode.data.row_decoder import RowDecoder
from neurode.data.schema import Schema
from neurode.errors import InvalidInput, suggest_name


def is_tabular(summary: Summary) -> bool:
    """Whether the model predicts from one row of numbers, dates and categories."""
    has_image = any(feature.type == "image" for feature in summary.schema.features)
    return summary.background is not None and summary.schema.window is None and not has_image


def require_names(names: Iterable[str], valid: list[str], field: str, description: str) -> None:
    for name in names:
        if name not in valid:
            examples = ", ".join([*dict.fromkeys(valid)][:20])
            raise InvalidInput(
                "unknown_column",
                f"'{name}' in '{field}' is not one of the model's {description}."
                f"{suggest_name(name, valid)} They include: {examples}.",
            )


def validate_points(schema: Schema, points: list[Point], settings: list[str], field: str) -> None:
    """Check that each input is either in every point or one of `settings`."""
    numeric_names = [feature.name for feature in schema.features if feature.type == "number"]
    expressions = schema.prepare.derive if schema.prepare else {}
    if derived := [name for name in settings if name in expressions]:
        detail = f"'{derived[0]}' in 'bounds' is derived, as {expressions[derived[0]]}."
        raise InvalidInput("unknown_column", f"{detail} Give bounds for the columns that it reads.")
    require_names(settings, numeric_names, "bounds", "numeric inputs")
    fixed_names = set(schema.feature_names).difference(settings)
    for point in points:
        if point.keys() != fixed_names:
            require_names(point, schema.feature_names, field, "inputs")
            name = min(point.keys() ^ fixed_names)
            raise InvalidInput(
                "invalid_point",
                f"'{name}' must be either fixed at every point or given 'bounds', "
                f"and it is {'both' if name in point else 'neither'}.",
            )


def decode_points(summary: Summary, points: list[Point]) -> tuple[F64, dict[int, Reason]]:
    """Also return a reason for each point that has a value outside the training data."""
    decoder = RowDecoder(summary.schema)
    rows = decoder.decode_rows(msgspec.json.encode(points), targets=False)
    reasons = {
        point: Reason(code="outside_data", message=f"{warning['column']}: {warning['message']}")
        for point, (warning, *_) in decoder.find_warnings(rows).items()
    }
    for point, (warning, *_) in summary.region.build_warnings(rows.features).items():
        if warning["column"] is not None:
            reasons[point] = Reason(code="outside_data", message=warning["message"])
    return rows.features, reasons


def scale_points(region: TrainingRegion, points: F64) -> F64:
    """Return [points, inputs], centered and in units of each input's range in training."""
    span = region.observed_range[1] - region.observed_range[0]
    scaled = np.nan_to_num(points / np.where(span > 0, span, 1)).clip(-1e9, 1e9)
    return np.asarray(scaled - scaled.mean(axis=0))


def find_adjacent_pairs(schema: Schema, points: F64) -> Ints:
    """Return [pairs, 2]: points that differ in one number or date, with no point in between."""
    pairs = []
    for axis, feature in enumerate(schema.features):
        if feature.type != "category" and len(np.unique(points[:, axis])) > 1:
            lines, others = defaultdict(list), np.delete(points, axis, axis=1)
            for point in np.argsort(points[:, axis], kind="stable").tolist():
                lines[others[point].tobytes()].append(point)
            pairs += [pair for line in lines.values() for pair in pairwise(line)]
    return np.array(pairs, np.int64).reshape(-1, 2)
