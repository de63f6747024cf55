"""One sensor among its surroundings: statistics of its recent past, and the faults that they reveal."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import NamedTuple

import bottleneck as bn
import numpy as np
import polars as pl

from aqcal.arrays import Floats, Mask, Times
from aqcal.calibration.evidence.peers import is_ratio, on_scale, padding
from aqcal.formula.operations import rolling, smoothed
from aqcal.models.contract import Prediction
from aqcal.pollutants import Header, conversion_factor
from aqcal.records.clock import DAY, HOUR, Period
from aqcal.records.spans import Span

Z90 = 1.645
TEN_TIMES, _DOUBLE = np.log([10, 2])
_FEWEST = 3
_IMPOSSIBLE = 500.0  # µg/m³; failing sensors in Antwerp read thousands, and a local plume seldom lasts an hour so high
_FROZEN = 0.05  # share of its surroundings' swing, far below what a loss of gain leaves
_RELAPSE = 3 * DAY  # an intermittent fault comes back


@dataclass(frozen=True)
class Trailing:
    """Windows that end at each row. One gives NaN until a `share` of its rows, and at least three, are known."""

    period: Period

    def median(self, x: Floats, span: timedelta, share: float = 0.1) -> Floats:
        """The median."""
        return self._over(x, "median", span, share)

    def mean(self, x: Floats, span: timedelta, share: float = 0.1) -> Floats:
        """The mean."""
        return self._over(x, "mean", span, share)

    def lower_quartile(self, x: Floats, span: timedelta) -> Floats:
        """The value that a quarter of the window lies below, of a series with no gaps."""
        return pl.Series(x).rolling_quantile(0.25, window_size=self._steps(span)).to_numpy()

    def highest(self, x: Floats, span: timedelta) -> Floats:
        """The highest."""
        return self._over(x, "max", span, 0.1)

    def swing(self, x: Floats, span: timedelta) -> Floats:
        """The highest less the lowest, of a window that is three quarters known."""
        return self._over(x, "max", span, 0.75) - self._over(x, "min", span, 0.75)

    def known(self, x: Floats, span: timedelta) -> Floats:
        """The share of the window's rows that are known."""
        counts, steps = np.cumsum(np.isfinite(x)), self._steps(span)
        counts[steps:] -= counts[:-steps].copy()
        return counts / steps

    def any(self, rows: Mask, span: timedelta) -> Mask:
        """Whether any row of the window is true."""
        return self.held(np.where(rows, 1.0, np.nan), span) > 0

    def held(self, x: Floats, span: timedelta) -> Floats:
        """Each missing value replaced by the last known one, if that lies in the window."""
        return bn.push(x, self.period.steps(span) - 1)

    def moments(self, x: Floats, y: Floats, span: timedelta, share: float = 0.1) -> tuple[Floats, Floats, Floats]:
        """The variance of `x`, that of `y` and their covariance, over the rows that have both."""
        x, y = x + 0 * y, y + 0 * x
        mean_x, mean_y, xx, yy, xy = (self.mean(column, span, share) for column in (x, y, x * x, y * y, x * y))
        return np.maximum(xx - mean_x**2, 0), np.maximum(yy - mean_y**2, 0), xy - mean_x * mean_y

    def jitter(self, x: Floats, span: timedelta) -> Floats:
        """What is left of `x` less its exponentially weighted mean, whose time constant is `span`."""
        return x - smoothed(x, steps=max(span / self.period.length, 0.1))

    def daily_cycle(self, x: Floats, days: int) -> Floats:
        """The median at the same time of day over so many days; zero until a third of them are known."""
        per_day, rest = divmod(DAY, self.period.length)
        if rest or per_day < 2:
            return np.zeros(len(x))
        # One long series holds each time of day in turn, with a gap before it that no window spans.
        by_day = np.pad(x, (days * per_day, -len(x) % per_day), constant_values=np.nan).reshape(-1, per_day)
        medians = rolling(by_day.T.ravel(), statistic="median", steps=days, least=max(days // 3, _FEWEST))
        return np.nan_to_num(medians.reshape(per_day, -1).T[days:].ravel()[: len(x)])

    def _over(self, x: Floats, statistic: str, span: timedelta, share: float) -> Floats:
        return rolling(x, statistic=statistic, steps=self._steps(span), least=self._least(span, share))

    def _steps(self, span: timedelta) -> int:
        return max(self.period.steps(span), _FEWEST)

    def _least(self, span: timedelta, share: float) -> int:
        return max(round(share * self._steps(span)), _FEWEST)


class SensorSurroundings(NamedTuple):
    """What stations and other sensors say of one sensor, on its rows.

    Attributes
    ----------
    background, error : array
        The stations' concentration at its place, and the half-width of a 90% interval for that.
    shared, spread : array
        The peers' common residual, and their standard deviation about it, on the scale of comparison.
    beside : array
        The residual of the sensors that stand in the same air.
    at_station : array of bool
        Whether the background is the reading of a station in the same air.
    solar_hour : array
        The hour of the day by the sun.
    traffic : bool
        Whether only traffic stations are in reach.
    """

    background: Floats
    error: Floats
    shared: Floats
    spread: Floats
    beside: Floats
    at_station: Mask
    solar_hour: Floats
    traffic: bool


@dataclass(frozen=True)
class Sensor:
    """One sensor and pollutant under its `own` calibration, which was fitted while it was `colocated`."""

    target: Header
    period: Period
    time: Times
    own: Prediction
    colocated: Sequence[Span] = ()

    @cached_property
    def past(self) -> Trailing:
        """Windows on its rows."""
        return Trailing(self.period)

    @cached_property
    def reading(self) -> Floats:
        """Its values on the scale of comparison."""
        return on_scale(self.own.value, self.target)

    @cached_property
    def age(self) -> Floats:
        """Days to the nearest co-location; infinite if there was none."""
        days, ends = (
            (np.array(times, dtype="datetime64[us]").ravel() - np.datetime64(0, "us")) / np.timedelta64(DAY)
            for times in (self.time, self.colocated)
        )
        after, ends = np.searchsorted(ends, days, side="right"), np.concatenate([[-np.inf], ends, [np.inf]])
        return np.where(after % 2, 0, np.minimum(days - ends[after], ends[after + 1] - days))

    @cached_property
    def sigma(self) -> Floats:
        """The standard error of `reading`; NaN if the calibration has no interval."""
        return (on_scale(self.own.high, self.target) - self.reading) / Z90


def sound_residual(sensor: Sensor, background: Floats) -> Floats:
    """The sensor less the background, unless it is stuck or dead. A high reading stays: smoke may reach no station."""
    expected = on_scale(background, sensor.target)
    return np.where(np.any(list(_lifeless(sensor, expected).values()), axis=0), np.nan, sensor.reading - expected)


def faults(sensor: Sensor, expected: Floats) -> dict[str, Mask]:
    """By flag, the rows that are to be withheld, given what the surroundings lead one to expect of its reading."""
    return _lifeless(sensor, expected) | _implausible(sensor, expected)


def _lifeless(sensor: Sensor, expected: Floats) -> dict[str, Mask]:
    """The rows in which a sensor does not move with its surroundings, or sees next to nothing of them."""
    past, value, departure = sensor.past, sensor.own.value, sensor.reading - expected
    swing = past.swing(sensor.reading, 2 * DAY)
    frozen = (swing < _FROZEN * past.swing(expected, 2 * DAY)) & np.isfinite(value)
    if frozen.any():  # one plume at a station makes a large swing too, but not large steps all the time
        frozen &= swing < past.median(np.abs(np.diff(expected, prepend=np.nan)), 2 * DAY)
    if not is_ratio(sensor.target):
        return {"stuck": frozen}
    faint, resting = value < padding(sensor.target) / 2, past.swing(value, 3 * HOUR) == 0
    # Sound sensors rest at zero in clean air, so that is a fault only once the air has been dirtier.
    stopped = resting & past.any(faint & resting & (departure < -1), _RELAPSE)
    return {"stuck": frozen & ~faint, "dead": faint & (stopped | (departure < -2 * _DOUBLE))}


def _implausible(sensor: Sensor, expected: Floats) -> dict[str, Mask]:
    """The rows in which a particle sensor reads far more than any air around it, or does so again soon after."""
    if not is_ratio(sensor.target):
        return {}
    departure = sensor.reading - expected
    impossible = _IMPOSSIBLE * conversion_factor(sensor.target.name, "ug/m3", sensor.target.unit)
    wild = (departure > TEN_TIMES) & (sensor.own.value > impossible)
    return {"implausible": wild | (sensor.past.any(wild, _RELAPSE) & (departure > _DOUBLE))}
