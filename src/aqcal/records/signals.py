"""One device's means as arrays on an even grid: what models are fitted on and applied to."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np
import polars as pl

from aqcal.arrays import Floats, Mask, Times
from aqcal.records.clock import Period, time_column, times_of
from aqcal.records.table import value_columns

LONGEST_HISTORY = timedelta(days=60)
"""No formula looks further back. Longer gaps are shortened to this, so that a stray stamp costs no memory."""


@dataclass(frozen=True)
class Signals:
    """Means of one device, one row per period, so that a row's neighbour is its neighbour in time.

    Attributes
    ----------
    time : array of datetime64
        The start of each period, in UTC.
    columns : mapping of header to array
        The means, NaN where a period is missing or incomplete.
    logged : array of bool
        False for the rows that only fill a gap.
    """

    device: str
    period: Period
    time: Times
    columns: Mapping[str, Floats]
    logged: Mask

    @classmethod
    def from_means(cls, means: pl.DataFrame, period: Period) -> "Signals":
        """Lay one device's tidy means, of which there is at least one, on the grid."""
        numbers = period.number(times_of(means))
        strides = np.minimum(np.diff(numbers, append=numbers[-1] + 1), period.steps(LONGEST_HISTORY) + 1)
        rows = np.cumsum(strides) - strides
        size = int(rows[-1]) + 1
        logged = np.zeros(size, dtype=bool)
        logged[rows] = True
        columns = {name: np.full(size, np.nan) for name in value_columns(means)}
        for name, column in columns.items():
            column[rows] = means[name].to_numpy()
        grid = np.repeat(numbers - rows, strides) + np.arange(size)
        return cls(means["device"][0], period, period.start(grid), columns, logged)

    def __len__(self) -> int:
        return len(self.time)

    def between(self, start: np.datetime64 | None, end: np.datetime64 | None) -> Mask:
        """The rows that start in ``[start, end)``; None leaves a side open."""
        rows = np.ones(len(self), dtype=bool) if start is None else self.time >= start
        return rows if end is None else rows & (self.time < end)

    def aligned(self, means: pl.DataFrame, column: str) -> Floats:
        """A column of another device's means, on these rows."""
        if means.is_empty():
            return np.full(len(self), np.nan)
        times = times_of(means)
        nearest = np.minimum(np.searchsorted(times, self.time), len(times) - 1)
        return np.where(times[nearest] == self.time, means[column].to_numpy()[nearest], np.nan)

    def with_columns(self, columns: Mapping[str, Floats]) -> "Signals":
        """A copy with these columns added or replaced."""
        return replace(self, columns={**self.columns, **columns})

    def rows(self, span: slice) -> "Signals":
        """A run of consecutive rows."""
        columns = {name: values[span] for name, values in self.columns.items()}
        return replace(self, time=self.time[span], columns=columns, logged=self.logged[span])

    def to_table(self) -> pl.DataFrame:
        """The logged rows as a tidy table."""
        values = [pl.Series(name, column, nan_to_null=True) for name, column in self.columns.items()]
        device = pl.Series("device", [self.device]).new_from_index(0, len(self))
        return pl.DataFrame([time_column(self.time), device, *values]).filter(self.logged)
