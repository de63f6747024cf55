"""Reference stations, and the background that several of them give at a place."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from aqcal.arrays import Floats, Ints, Mask, Times, row_medians
from aqcal.data.campaign import Campaign
from aqcal.data.sites import Sites, distances, nearest
from aqcal.errors import InputError
from aqcal.pollutants import Header, label
from aqcal.records.averaging import fitted_to, usual_device
from aqcal.records.clock import Period, times_of
from aqcal.records.table import by_device

RADIUS = 50.0
"""How far away a station may be, by default. [km]"""
MOST_STATIONS = 10
REACH = 15.0
"""The distance over which the air differs about as much as a typical station is noisy. [km]"""
_KEPT_RANKINGS = 4
_LEAST_WEIGHT = 0.01  # a screened station keeps a little weight, for the hours when nearer ones are out


class Match(NamedTuple):
    """The stations that give a place its background, the nearest first.

    Attributes
    ----------
    weights, km : mapping of station to float
        Each one's share, and its distance.
    traffic : bool
        Whether they are traffic stations, for want of any other.
    """

    weights: Mapping[str, float]
    km: Mapping[str, float]
    traffic: bool = False

    @property
    def mean_km(self) -> float:
        """The weighted distance to the stations. [km]"""
        return sum(weight * self.km[name] for name, weight in self.weights.items())


@dataclass(frozen=True)
class Stations:
    """Every station's means of one pollutant.

    Attributes
    ----------
    numbers : array of int
        The numbers of the periods in which any station has a row, rising.
    series : mapping of station to array
        The means on those periods. Stations with none are left out.
    """

    target: Header
    period: Period
    numbers: Ints
    series: Mapping[str, Floats]
    sites: Sites

    @classmethod
    def from_means(cls, means: pl.DataFrame, target: Header, period: Period, sites: Sites) -> "Stations":
        """Take one column of the stations' tidy means."""
        known = means.filter(pl.col(str(target)).is_not_null())
        numbers, series = np.unique(period.number(times_of(known))), {}
        for name, rows in by_device(known):
            series[name] = np.full(len(numbers), np.nan)
            series[name][np.searchsorted(numbers, period.number(times_of(rows)))] = rows[str(target)].to_numpy()
        return cls(target, period, numbers, series, {name: sites[name] for name in series if name in sites})

    def without(self, hidden: Iterable[str]) -> "Stations":
        """The other stations."""
        gone = set(hidden)
        series = {name: values for name, values in self.series.items() if name not in gone}
        return replace(self, series=series, sites={name: site for name, site in self.sites.items() if name in series})

    def at(self, values: Floats, times: Times) -> Floats:
        """Values on the stations' periods, moved to these instants."""
        if not len(self.numbers):
            return np.full((len(times), *values.shape[1:]), np.nan)
        rows, known = self._rows(times)
        found = values[rows]
        found[~known] = np.nan
        return found

    def stored(self, values: Floats, times: Times) -> np.ndarray:
        """Values at these instants, moved to the stations' periods, in single precision."""
        found = np.full(len(self.numbers), np.nan, dtype=np.float32)
        if len(found):
            rows, known = self._rows(times)
            found[rows[known]] = values[known]
        return found

    def _rows(self, times: Times) -> tuple[Ints, Mask]:
        wanted = self.period.number(times)
        has_gaps = self.numbers[-1] - self.numbers[0] >= len(self.numbers)
        rows = np.searchsorted(self.numbers, wanted) if has_gaps else np.maximum(wanted - self.numbers[0], 0)
        rows = np.minimum(rows, len(self.numbers) - 1)
        return rows, self.numbers[rows] == wanted

    def background(self, weights: Mapping[str, float]) -> Floats:
        """The weighted consensus of these stations, on the stations' periods. Use `at` for a device's rows."""
        present = [name for name in weights if name in self.series]
        if not present:
            return np.full(len(self.numbers), np.nan)
        return self.consensus(present, np.array([weights[name] for name in present]))

    def consensus(self, names: Sequence[str], weights: Floats, sets: Ints | None = None) -> Floats:
        """That of `Ranked`. Neighbouring places have the same stations, so the last few rankings are kept."""
        if len(names) == 1:
            return self.series[names[0]].copy()
        key = tuple(sorted(names))
        if (ranked := self._rankings.get(key)) is None:
            if len(self._rankings) >= _KEPT_RANKINGS:
                self._rankings.clear()
            ranked = self._rankings[key] = Ranked.of(np.column_stack([self.series[name] for name in key]))
        return ranked.consensus(weights[..., list(map(names.index, key))], sets)

    @cached_property
    def _rankings(self) -> "dict[tuple[str, ...], Ranked]":
        return {}

    @cached_property
    def noise(self) -> dict[str, float]:
        """Each placed station's jitter from one period to the next, as a variance in no fixed unit.

        It is taken against the median of the stations around it. With fewer than three, changes of the air
        itself count too.
        """
        jitter = {}
        for name, near in nearest(self.sites, self.sites, 8, np.inf).items():
            others = [self.series[other] for other in near if other != name]
            own = self.series[name]
            steps = np.diff(own - row_medians(np.column_stack(others))) if len(self.sites) > 2 else np.diff(own, 2)
            jitter[name] = float(np.nanmean(np.abs(steps))) ** 2 if np.isfinite(steps).any() else np.nan
        usual = float(np.median([value for value in jitter.values() if value > 0] or [1.0]))
        # A frozen or smoothed record must not pass for a perfect one.
        return {name: max(value, usual / 10) if value > 0 else usual for name, value in jitter.items()}

    def reaching(self, places: Sites, radius: float, *, without: str | None = None) -> dict[str, dict[str, float]]:
        """The stations within `radius` km of each place, the nearest first. Traffic stations are a last resort."""
        usable = {name: site for name, site in sorted(self.sites.items()) if name != without}
        plain, traffic = (
            nearest(places, {name: site for name, site in usable.items() if site.kind == kind}, MOST_STATIONS, radius)
            for kind in ("", "traffic")
        )
        return {name: plain[name] or traffic[name] for name in places}

    def match(self, places: Sites, radius: float = RADIUS, *, without: str | None = None) -> dict[str, Match]:
        """For each place that has stations, weights that hold for the whole record, by a linear variogram."""
        found = self.reaching(places, radius, without=without)
        return {
            name: Match(self._weights(km), km, self.sites[next(iter(km))].kind == "traffic")
            for name, km in found.items()
            if km
        }

    def _weights(self, km: Mapping[str, float]) -> dict[str, float]:
        sites, noise = [self.sites[name] for name in km], np.array([self.noise[name] for name in km])
        apart = np.array(list(km.values())) / REACH, distances(sites, sites) / REACH
        return dict(zip(km, kriging_weights(*apart, noise / np.median(noise) / 2).round(6).tolist(), strict=True))


def kriging_weights(away: Floats, between: Floats, nugget: Floats) -> Floats:
    """Ordinary kriging, with its weights kept positive.

    Near and quiet stations weigh more, and stations that stand together share their weight.

    Parameters
    ----------
    away, between : array
        The variogram from the place to each station, and from station to station.
    nugget : array
        Each station's own variance, in the variogram's unit. With several rows, there are weights for each.
    """
    count, own = len(away), np.arange(len(away))
    system, wanted = np.ones((*nugget.shape[:-1], count + 1, count + 1)), np.ones((*nugget.shape[:-1], count + 1, 1))
    system[..., :count, :count] = between + nugget[..., None] + nugget[..., None, :]
    system[..., own, own] = system[..., count, count] = 0
    wanted[..., :count, 0] = away + nugget
    weights = np.maximum(np.linalg.solve(system, wanted)[..., :count, 0], _LEAST_WEIGHT)
    return weights / weights.sum(axis=-1, keepdims=True)


def stations_of(campaign: Campaign, target: Header, period: Period | None = None) -> Stations:
    """The campaign's stations' means of one pollutant in the target's unit, less what the log excludes."""
    monitors, period = campaign.stations or campaign.monitors, period or campaign.period
    if target.name not in monitors.measured:
        raise InputError(
            f"{monitors.label} holds no {label(target.name)}, which is needed from the stations. "
            f"It holds: {', '.join(monitors.dataset.columns)}."
        )
    fitted_to(period, times_of(usual_device([monitors.rows_with([target.name])])), monitors.label)
    return Stations.from_means(monitors.means_of(target, period, campaign.log), target, period, monitors.sites)


class Ranked(NamedTuple):
    """Several series, as the lowest value of each row, then the next lowest, and so on. Missing ones come last.

    Attributes
    ----------
    values : array
        Ranks by rows, with zero for a missing value.
    series : array of int
        Which series each value is from; for a missing one, the number of series.
    """

    values: Floats
    series: Ints

    @classmethod
    def of(cls, table: Floats) -> "Ranked":
        """From rows by series."""
        order = np.argsort(table, axis=1)
        values = np.take_along_axis(table, order, axis=1).T.copy()
        missing = np.isnan(values)
        return cls(np.where(missing, 0.0, values), np.where(missing, table.shape[1], order.T.copy()))

    def consensus(self, weights: Floats, sets: Ints | None = None) -> Floats:
        """Each row's weighted mean, once its values are pulled to within one mean deviation of their weighted median.

        So one station's own plume, or its fault, hardly moves the result. With several sets of `weights`, `sets`
        says which one each row takes.

        >>> Ranked.of(np.array([[10.0, 11.0, 12.0, 11.0, 90.0]])).consensus(np.ones(5)).round(1)
        array([14.2])
        """
        count, rows = self.values.shape
        padded = np.append(weights, np.zeros((*weights.shape[:-1], 1)), axis=-1)
        shares = padded.take(self.series if sets is None else self.series + (count + 1) * sets)
        reached = shares.copy()
        for rank in range(1, count):  # several times as quick as cumsum
            reached[rank] += reached[rank - 1]
        total = np.where(self.series[0] == count, np.nan, reached[-1])
        ends = ((reached < share * total).sum(axis=0, dtype=np.int32) for share in (0.49, 0.51))
        middle = sum(self.values.take(rank * np.int64(rows) + np.arange(rows)) for rank in ends) / 2
        apart = self.values - middle
        reach = np.einsum("ij,ij->j", shares, np.abs(apart)) / total
        return middle + np.einsum("ij,ij->j", shares, np.clip(apart, -reach, reach, out=apart)) / total
