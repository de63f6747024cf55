"""One pollutant's values over time, and ways to line several such series up."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aqcal.arrays import Floats, Ints, Times, row_medians
from aqcal.records.averaging import period_means
from aqcal.records.clock import DAY, ONE_DAY, Period


class Series(NamedTuple):
    """Means at sorted times, with no missing one."""

    time: Times
    values: Floats

    @classmethod
    def of(cls, time: Times, values: Floats) -> "Series":
        """Keep the rows that have a value."""
        present = np.isfinite(values)
        return cls(time[present], values[present])

    def since(self, start: np.datetime64) -> "Series":
        """The rows from `start` on."""
        first = np.searchsorted(self.time, start)
        return Series(self.time[first:], self.values[first:])

    def daily(self) -> "Series":
        """The mean of each UTC day's values, however few."""
        days, (means,) = period_means(self.time, [self.values], Period(DAY), completeness=0)
        return Series(days, means)

    def on(self, own: Period, period: Period) -> "Series":
        """These means over `own` periods, as complete means over others. Periods as long only move to its clock."""
        if period.length == own.length:
            return Series(period.start(period.number(self.time)), self.values)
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

    def daily(self) -> "Pair":
        """The means of each UTC day's values, however few."""
        days, means = period_means(self.time, [self.sensor, self.other], Period(DAY), completeness=0)
        return Pair(days, *means)

    def during(self, start: np.datetime64, days: int) -> "Pair":
        """The rows of so many days from `start`."""
        rows = slice(*np.searchsorted(self.time, [start, start + days * ONE_DAY]))
        return Pair(self.time[rows], self.sensor[rows], self.other[rows])


def sums_by(groups: Ints, values: Floats, count: int = 0) -> Floats:
    """The sum of the values in each numbered group, of which there are at least `count`."""
    return np.bincount(groups, values, count).astype(float, copy=False)


def median_of(several: Sequence[Series], least: int) -> Series:
    """The median at each time at which at least `least` of the series have a value."""
    ticks = np.sort(np.concatenate([series.time for series in several]).view(np.int64))
    ticks = ticks[np.diff(ticks, prepend=ticks[:1] - 1) > 0]
    table = np.full((len(ticks), len(several)), np.nan)
    for column, (time, values) in enumerate(several):
        table[np.searchsorted(ticks, time.view(np.int64)), column] = values
    return Series.of(ticks.view("datetime64[us]"), row_medians(table, least))
