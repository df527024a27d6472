"""The default ensemble's learning rate schedule, whose length adapts to the table."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from neurode.state import Stored

_WARM_UP_FRACTION, _EMA_FRACTION, _PILOT_FRACTION = 0.05, 0.08, 0.125
"""The fractions of the schedule for the warm-up, for the weights' average and for the pilot."""
_MIN_FRACTION, _FRACTION_PER_GAIN = 0.35, 4
"""The fraction of the schedule that runs, and its rise with the networks' gain in the pilot."""


@dataclass
class Schedule(Stored):
    """A warm-up and a cosine decay. After a pilot, the rest may be compressed to fewer epochs."""

    max_epochs: Annotated[int, "max_epochs"]
    epochs: Annotated[int, "epochs"]

    @property
    def pilot_epochs(self) -> int:
        return min(max(round(_PILOT_FRACTION * self.max_epochs), 2), self.max_epochs)

    def shorten(self, gain: float, min_fraction: float) -> None:
        """`gain` is the fraction of the linear members' error that the networks have removed.
        Where it is small the error is mostly noise, which longer training cannot reduce."""
        fraction = max(_MIN_FRACTION + _FRACTION_PER_GAIN * max(gain, 0), min_fraction)
        self.epochs = min(
            max(round(fraction * self.max_epochs), 2 * self.pilot_epochs), self.epochs
        )

    def compute_rate_factors(self, epoch: int, *, has_ramps: bool) -> tuple[float, float]:
        """The learning rate's factor at the start and at the end of `epoch`, which is from 0. In a
        shorter schedule, a network with ramps needs a lower rate to average out their noise."""
        if self.epochs == 1:
            return 0.5, 0.0
        scale = self.epochs / self.max_epochs if has_ramps and epoch >= self.pilot_epochs else 1
        start, end = map(self._compute_rate_factor, (epoch, epoch + 1))
        return scale * start, scale * end

    def compute_ema_rate(self, epoch: int) -> np.float32:
        return np.float32(min(max(1 / (_EMA_FRACTION * self.epochs), 2 / (epoch + 2)), 1))

    def _compute_rate_factor(self, epoch: int) -> float:
        knots = [0, self.pilot_epochs, self.epochs], [0, self.pilot_epochs, self.max_epochs]
        progress = float(np.interp(epoch, *knots)) / self.max_epochs
        return min(progress / _WARM_UP_FRACTION, 1) * (1 + math.cos(math.pi * progress)) / 2
