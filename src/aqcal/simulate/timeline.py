"""The times of a simulation, and the random processes that run along them."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import TypeAlias

import numpy as np
import polars as pl

from aqcal.arrays import Floats, Mask, Times
from aqcal.errors import InputError
from aqcal.records.clock import DAY, parse_bound, parse_duration, time_column

Columns: TypeAlias = dict[str, Floats]
"""Values on a timeline, by tidy header."""


@dataclass(frozen=True)
class Timeline:
    """Evenly spaced instants, in UTC."""

    time: Times
    step: timedelta

    @classmethod
    def of(cls, start: str | date, days: float, step: str | timedelta) -> "Timeline":
        """The instants that cover so many days from `start`."""
        length, first = parse_duration(step, option="step"), parse_bound(start, None)
        if first is None or not timedelta(0) < length <= days * DAY:
            raise InputError(f"Cannot simulate {days} days in steps of {step}. Give a start and at least one step.")
        return cls(first + np.arange(int(days * DAY / length)) * np.timedelta64(length), length)

    @cached_property
    def day(self) -> Floats:
        """Days since the start."""
        return (self.time - self.time[0]) / np.timedelta64(1, "D")

    def during(self, day: float, days: float) -> Mask:
        """The rows of a stretch that starts on `day`."""
        return (self.day >= day) & (self.day < day + days)

    def wander(self, random: np.random.Generator, hours: float) -> Floats:
        """Noise with a standard deviation of 1 that forgets its past in about so many hours."""
        kept = np.exp(-1 / hours)
        shocks = random.normal(size=int(24 * self.day[-1]) + 2)
        shocks[1:] *= np.sqrt((1 + kept) / (1 - kept))
        return np.interp(24 * self.day, np.arange(len(shocks)), _follow(shocks, 1 - kept))

    def lagging(self, values: Floats, hours: float) -> Floats:
        """The values as something with this time constant follows them."""
        return _follow(values, -np.expm1(-self.step / timedelta(hours=hours)))

    def table(self, device: str, columns: Mapping[str, Floats]) -> pl.DataFrame:
        """A device's columns as a tidy table, rounded as a logger would."""
        values = [pl.Series(name, column.round(2), nan_to_null=True) for name, column in columns.items()]
        return pl.DataFrame(
            [time_column(self.time), pl.repeat(device, len(self.time), eager=True).alias("device"), *values]
        )


def _follow(values: Floats, share: float) -> Floats:
    return pl.Series(values).ewm_mean(alpha=float(share), adjust=False).to_numpy()
