"""One pollutant's values over time, and ways to line several such series up."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from aqcal.arrays import Floats, Times
from aqcal.records.averaging import period_means
from aqcal.records.clock import Period

ONE_DAY = np.timedelta64(1, "D")


class Series(NamedTuple):
    """Means at sorted times, with no missing one."""

    time: Times
    values: Floats

    @classmethod
    def of(cls, time: Times, values: Floats) -> "Series":
        """Keep the rows that have a value."""
        present = np.isfinite(values)
        return cls(time[present], values[present])

    def averaged(self, period: Period) -> "Series":
        """Means over longer periods, where they are complete."""
        starts, (means,) = period_means(self.time, [self.values], period)
        return Series.of(starts, means)


class Pair(NamedTuple):
    """A sensor and what it is compared with, at the times that both have a value."""

    time: Times
    sensor: Floats
    other: Floats

    @classmethod
    def of(cls, sensor: Series, other: Series) -> "Pair":
        """Line two series up."""
        time, left, right = np.intersect1d(sensor.time, other.time, assume_unique=True, return_indices=True)
        return cls(time, sensor.values[left], other.values[right])

    def between(self, start: np.datetime64, end: np.datetime64) -> "Pair":
        """The rows from `start` up to, but not including, `end`."""
        rows = slice(np.searchsorted(self.time, start), np.searchsorted(self.time, end))
        return Pair(self.time[rows], self.sensor[rows], self.other[rows])


def median_of(several: Sequence[Series]) -> Series:
    """The median at each time at which at least half of the series have a value."""
    time, values = map(np.concatenate, zip(*several, strict=True))
    medians = (
        pl.DataFrame({"time": time, "value": values})
        .group_by("time")
        .agg(pl.col("value").median(), pl.len())
        .filter(pl.col("len") >= len(several) / 2)
        .sort("time")
    )
    return Series(medians["time"].to_numpy(), medians["value"].to_numpy())
