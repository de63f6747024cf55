"""What the stations say of the air at a place, and how far off that may be.

Each day's weights and errors come from the days before it, so later readings never change an earlier value.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from aqcal.arrays import Floats, row_medians
from aqcal.data.sites import Sites, distances, nearest
from aqcal.data.stations import REACH, Stations, kriging_weights
from aqcal.pollutants import POLLUTANTS, in_unit_of
from aqcal.records.clock import DAY, Period

SAME_AIR = 0.01
"""Two inlets this close breathe the same air, even beside a road. [km]"""
_NOISE_DAYS, _ERROR_DAYS = 7, 14
_NUGGET = 0.25  # a typical station's own variance, as a share of the variogram at REACH; from hiding real stations
_SILENT = 100.0  # multiples of the usual noise for a station that was silent yesterday, which leaves it little weight
_QUANTILE_PER_MEAN = 2.2  # the 90th percentile of the errors' size over its mean: 2.06 if normal, 2.30 if Laplace
_ASSUMED_ERROR = 0.22  # the mean relative error where no second station measures it; that of noisy real monitors
_PAD = 0.4  # share of the usual level that is added before an error is made relative, so that clean hours count less


class Background(NamedTuple):
    """The stations' view of one place, on the stations' periods.

    Attributes
    ----------
    value, error : array
        The concentration, and the distance within which nine in ten readings of a monitor there would lie.
        They have single precision, so that thousands of places fit in memory.
    km : mapping of station to float
        The stations that it rests on, the nearest first.
    traffic : bool
        Whether those are traffic stations, for want of any other.
    """

    value: np.ndarray
    error: np.ndarray
    km: Mapping[str, float]
    traffic: bool

    @property
    def nearest_km(self) -> float:
        """The distance to the nearest station. [km]"""
        return min(self.km.values())


class HiddenStation(NamedTuple):
    """How the others do at a station: their mean distance, the rows compared, their MAE and their relative bias."""

    km: float
    rows: int
    mae: float
    bias: float


class Interpolation:
    """One pollutant's stations, ready to give the background at any place within `radius` km of one."""

    def __init__(self, stations: Stations, radius: float) -> None:
        self.stations, self.radius = stations, radius
        self._days, self._day = np.unique(
            Period(DAY).number(stations.period.start(stations.numbers)), return_inverse=True
        )
        around = nearest(stations.sites, stations.sites, 8, np.inf)
        self._noise = {name: self._jitter(name, list(around.get(name, ()))) for name in stations.series}
        self._errors: dict[str, Floats] = {}
        self.hidden: dict[str, HiddenStation] = {}
        for name, site in stations.sites.items():
            if km := stations.reaching({name: site}, radius, without=name)[name]:
                self._measure(name, km)

    def reaching(self, places: Sites) -> dict[str, dict[str, float]]:
        """The stations of each place that has any, with their distances. [km]"""
        return {name: km for name, km in self.stations.reaching(places, self.radius).items() if km}

    def at(self, km: Mapping[str, float]) -> Background:
        """The background at a place that is so far from these stations. One in the same air speaks alone."""
        value, weights = self._kriged(km)
        errors = np.column_stack([self._errors.get(name, np.full(len(self._days), np.nan)) for name in km])
        known = np.where(np.isnan(errors), 0.0, weights)
        measured = (known * np.nan_to_num(errors)).sum(axis=1) / np.maximum(known.sum(axis=1), 1e-12)
        relative = np.where(known.any(axis=1), measured * _growth(km, weights), _ASSUMED_ERROR)
        if km[closest := next(iter(km))] <= SAME_AIR:
            value = np.where(np.isnan(own := self.stations.series[closest]), value, own)
        error = _QUANTILE_PER_MEAN * relative[self._day] * self._size(value)
        traffic = closest in self.stations.sites and self.stations.sites[closest].kind == "traffic"
        return Background(value.astype(np.float32), error.astype(np.float32), km, traffic)

    def _kriged(self, km: Mapping[str, float]) -> tuple[Floats, Floats]:
        """The stations' consensus, and their weights by day."""
        if len(km) == 1:
            return self.stations.series[next(iter(km))], np.ones((len(self._days), 1))
        noise = np.column_stack([self._noise[name] for name in km])
        noise = noise / np.nan_to_num(row_medians(np.where(noise > 0, noise, np.nan)), nan=1.0)[:, None]
        # A frozen or smoothed record must not pass for a perfect one.
        noise = np.where(noise > 0, np.maximum(noise, 0.1), _SILENT)
        noise[(noise == _SILENT).all(axis=1)] = 1.0
        sites = [self.stations.sites[name] for name in km]
        apart = (_variogram(np.array(list(km.values()))), _variogram(distances(sites, sites)))
        weights = kriging_weights(*apart, _NUGGET * noise)
        return self.stations.consensus(list(km), weights, self._day), weights

    def _jitter(self, name: str, around: list[str]) -> Floats:
        """By day, the variance of a station's steps that those around it do not share; NaN after a silent day."""
        own, others = self.stations.series[name], [self.stations.series[other] for other in around if other != name]
        steps = np.diff(own - row_medians(np.column_stack(others)) if len(others) > 1 else own, prepend=np.nan)
        return np.where(np.isnan(self._before(own, 1)), np.nan, self._before(np.abs(steps), _NOISE_DAYS) ** 2)

    def _measure(self, name: str, km: Mapping[str, float]) -> None:
        """Hide a station, and keep the error that the others make at its place."""
        value, weights = self._kriged(km)
        error = np.abs(self.stations.series[name] - value)
        self._errors[name] = self._before(error / self._size(value), _ERROR_DAYS) / _growth(km, weights)
        if rows := int(np.isfinite(error).sum()):
            bias = np.nanmean(value - self.stations.series[name]) / max(np.nanmean(np.abs(value + 0 * error)), 1e-9)
            away = weights.mean(axis=0) @ list(km.values())
            self.hidden[name] = HiddenStation(float(away), rows, float(np.nanmean(error)), float(bias))

    def _size(self, value: Floats) -> Floats:
        """What the errors of a background grow in step with: its height above clean air, padded."""
        target = self.stations.target
        height = np.maximum(value - in_unit_of(target, POLLUTANTS[target.name].clean_air), 0)
        usual = self._before(height, _NOISE_DAYS)[self._day]
        return np.maximum(height + _PAD * np.where(np.isnan(usual), height, usual), 1e-9)

    def _before(self, values: Floats, days: int) -> Floats:
        """For each day, the mean of the known values in so many days before it."""
        known, first = np.isfinite(values), np.searchsorted(self._days, self._days - days)
        total, count = (
            np.append(0, np.bincount(self._day[known], weights, len(self._days)).cumsum())
            for weights in (values[known], None)
        )
        rows = count[:-1] - count[first]
        return (total[:-1] - total[first]) / np.where(rows > 0, rows, np.nan)


def _variogram(km: Floats) -> Floats:
    """How the air differs with distance. A root did better than a line at the hidden stations of two networks."""
    return np.sqrt(km / REACH)


def _growth(km: Mapping[str, float], weights: Floats) -> Floats:
    """By day, how the background's error grows with the distance to its stations."""
    return np.sqrt(2 * _NUGGET + weights @ _variogram(np.array(list(km.values()))))
