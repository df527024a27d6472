"""Chart geometry. `templates/chart.html` draws it as SVG."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Literal, NamedTuple

from neurode.report.formatting import format_tick

Point = tuple[float, float]

_WIDTH = 330
_CHARACTER_WIDTH = 5.4
_MAX_INTERVALS = 5


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: list[tuple[float, str]]

    @classmethod
    def fit(
        cls, title: str, values: Iterable[float], format_label: Callable[[float], str] = format_tick
    ) -> Axis:
        """Return an axis that covers `values`, with ticks at 1, 2 or 5 times a power of ten."""
        finite = [value for value in values if math.isfinite(value)] or [0.0]
        low, high = min(finite), max(finite)
        if high - low <= max(1e-6 * abs(high), 1e-100):
            high = low + (abs(low) if abs(low) > 1e-100 else 1)
        min_step = (high - low) / _MAX_INTERVALS
        power = 10.0 ** math.floor(math.log10(min_step))
        step = next(n * power for n in (1, 2, 5, 10, 20) if n * power >= min_step)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        ticks = [(index * step, format_label(index * step)) for index in range(first, last + 1)]
        return cls(title, first * step, last * step, ticks)

    @classmethod
    def from_categories(cls, title: str, labels: list[str]) -> Axis:
        """A category's value is its index."""
        return cls(title, -0.5, len(labels) - 0.5, list(enumerate(labels)))

    @property
    def label_width(self) -> float:
        return _CHARACTER_WIDTH * max(len(label) for _, label in self.ticks)

    def normalize_value(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


def shorten_labels(labels: list[str]) -> tuple[list[str], str]:
    """If `labels` would overlap on a horizontal axis, return letters and their key instead."""
    if (max(map(len, labels)) + 1) * len(labels) * _CHARACTER_WIDTH <= 0.85 * _WIDTH:
        return labels, ""
    letters = list(ascii_uppercase[: len(labels)])
    return letters, " ".join(map("{}: {}.".format, letters, labels, strict=True))


class Series(NamedTuple):
    mark: Literal["line", "dots", "bars", "area", "reference"]
    """An `area` is a polygon, and a `reference` is a dashed line."""
    points: list[Point]
    label: str = ""
    """Its entry in the legend, if it has one."""
    color: int = 0


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    series: list[Series]
    caption: str = ""
    height: int = 215
    width: int = _WIDTH

    @property
    def left(self) -> float:
        return self.y.label_width + (24 if self.y.title else 8)

    @property
    def right(self) -> float:
        return self.width - max(8, _CHARACTER_WIDTH * len(self.x.ticks[-1][1]) / 2)

    @property
    def bottom(self) -> float:
        return self.height - (34 if self.x.title else 18)

    @property
    def x_ticks(self) -> list[tuple[float, str]]:
        """Every other tick, if the labels would overlap."""
        spacing = (self.right - self.left) / max(len(self.x.ticks) - 1, 1)
        return self.x.ticks[:: 1 if self.x.label_width + 4 < spacing else 2]

    def project_x(self, value: float) -> float:
        return round(self.left + self.x.normalize_value(value) * (self.right - self.left), 1)

    def project_y(self, value: float) -> float:
        return round(self.bottom - self.y.normalize_value(value) * (self.bottom - 8), 1)

    def compute_bar_width(self, series: Series) -> float:
        """The points of `series` are evenly spaced."""
        positions = [self.project_x(x) for x, _ in series.points[:2]]
        return 0.8 * abs(positions[-1] - positions[0]) or 40
