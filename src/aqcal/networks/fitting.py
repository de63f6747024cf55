"""Giving every sensor of a network a calibration of its own, for one pollutant.

A sensor that was co-located gets the model that `fit` would give it, and any other a proxy calibration. The exception
is a fleet of particle sensors that were not all co-located. Their shared error cancels only if all pass through the
same equation, so all get one curve for humidity, and each a gain, which its co-location pins if it has one.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from aqcal.arrays import Floats, Mask, Times, row_medians
from aqcal.calibration.evidence.fleet import PlacedFleet, solar_hours
from aqcal.calibration.evidence.peers import AT_STATION, FEWEST_PEERS, is_ratio, on_scale
from aqcal.data.campaign import Campaign
from aqcal.errors import InputError
from aqcal.formula import build as f
from aqcal.formula.graph import constant
from aqcal.models.contract import Entry, Model
from aqcal.networks import proxy
from aqcal.networks.colocated import Colocated
from aqcal.networks.layout import LeftOut, Source
from aqcal.parallel import each
from aqcal.quality.channels import roles_of
from aqcal.records.clock import DAY, Period
from aqcal.records.colocation import Colocation
from aqcal.records.series import sums_by
from aqcal.records.signals import Signals
from aqcal.records.spans import Span, spans_of

_FAILING = -0.3  # on the particles' scale: a quarter less, which sound units seldom read for a whole day
_HUMIDITIES = np.arange(35.0, 100.0, 10.0)
Stretch = tuple[np.datetime64 | None, np.datetime64 | None]
"""The time between two swaps. None leaves a side open."""


@dataclass
class Calibrated:
    """The sensors' own calibrations. `shared` serves a sensor that the fit has not seen."""

    entries: dict[str, Sequence[Entry]] = field(default_factory=dict)
    left_out: dict[str, LeftOut] = field(default_factory=dict)
    shared: Model | None = None


def calibrate(source: Source, fleet: PlacedFleet, campaign: Campaign, colocated: Colocated) -> Calibrated:
    """A calibration for each sensor that has stations in reach, or why there is none."""
    served, everyone = fleet.backgrounds, fleet.backgrounds.keys() <= colocated.colocations.keys()
    has_peers = len(served) > FEWEST_PEERS or (
        len(served) > 1 and any(background.nearest_km <= AT_STATION for background in served.values())
    )
    own = roles_of(campaign.inputs[fleet.stations.target], fleet.stations.target.name).own
    if has_peers and not everyone and is_ratio(fleet.stations.target) and own and own[0][0].is_particle_mass:
        return _by_gains(source, fleet, campaign, colocated.colocations)
    fitted = {name: entries for name, entries in colocated.entries.items() if name in served}
    return _by_proxy(source, fleet, campaign, fitted)


def _against_background(source: Source, fleet: PlacedFleet, campaign: Campaign) -> Iterator[Colocation]:
    for signals in source():
        if signals.device in fleet.backgrounds:
            background = fleet.background(signals.device, signals.time)
            yield Colocation(signals, fleet.stations.target, background).only(campaign.in_window(signals))


def _stretches(campaign: Campaign, signals: Signals) -> list[Stretch]:
    return list(pairwise([None, *campaign.log.swaps(signals.device, signals.columns), None]))


def _between(time: Times, stretch: Stretch) -> Mask:
    since, until = stretch
    return ((since is None) | (time >= (since or time[0]))) & ((until is None) | (time < (until or time[0])))


def _pooled(model: Model) -> Model:
    return replace(model, flags={**model.flags, "pooled": constant(1)})


# Proxy calibration, sensor by sensor


class _ProxyJob(NamedTuple):
    colocation: Colocation
    solar_hour: Floats
    stretch: Stretch

    def run(self) -> tuple[Entry | InputError, str, bool]:
        """The entry or why there is none, the device, and whether its signal is sound enough to borrow a model."""
        colocation, reading = self.colocation.only(self.colocation.signals.between(*self.stretch)), None
        try:
            reading = proxy.reading_of(colocation)
            model = proxy.proxy_model(reading, self.solar_hour)
        except InputError as error:
            return error, colocation.device, reading is not None
        return Entry(colocation.device, model, (), *self.stretch), colocation.device, True


def _by_proxy(
    source: Source, fleet: PlacedFleet, campaign: Campaign, fitted: Mapping[str, Sequence[Entry]]
) -> Calibrated:
    """A sensor with too short a record borrows the model of a typical one."""
    columns: dict[str, set[str]] = {}

    def jobs() -> Iterator[_ProxyJob]:
        for colocation in _against_background(source, fleet, campaign):
            signals = colocation.signals
            columns[signals.device] = set(signals.columns)
            covered = {entry.since for entry in fitted.get(signals.device, ())}
            for stretch in _stretches(campaign, signals):
                if stretch[0] not in covered:
                    yield _ProxyJob(colocation, solar_hours(signals.time, fleet.sites[signals.device]), stretch)

    found, short = Calibrated(dict(fitted)), set()
    for outcome, device, is_sound in each(
        _ProxyJob.run, jobs(), "Calibrating", total=len(fleet.backgrounds), portable=True
    ):
        if isinstance(outcome, Entry):
            found.entries[device] = [*found.entries.get(device, ()), outcome]
        else:
            found.left_out[device] = LeftOut("no_model", str(outcome))
            short |= {device} if is_sound else set()
    if models := {name: entries[-1].model for name, entries in sorted(found.entries.items())}:
        found.shared = _pooled(models[_typical(models)])
        for device in sorted(short - found.entries.keys()):
            if columns[device].issuperset(found.shared.inputs):
                found.entries[device] = [Entry(device, found.shared)]
    found.left_out = {name: why for name, why in found.left_out.items() if name not in found.entries}
    return found


def _typical(models: Mapping[str, Model]) -> str:
    """The middle one, by name, of the devices whose models read the commonest columns."""
    commonest = Counter(tuple(model.inputs) for model in models.values()).most_common(1)[0][0]
    alike = [name for name, model in models.items() if tuple(model.inputs) == commonest]
    return alike[len(alike) // 2]


# A gain for each particle sensor, against the fleet


class _Unit(NamedTuple):
    """A particle sensor's signal and humidity, and what they show against the background.

    Attributes
    ----------
    growth : array
        The logarithm of how much higher than usual it reads around each of `_HUMIDITIES`; NaN with too few rows.
    """

    signal: proxy.OwnSignal
    hygrometer: str | None
    values: np.ndarray
    humidity: np.ndarray
    log_gain: float
    growth: Floats
    noise: float
    stretches: Sequence[Stretch]

    def model(self, gain: float, growth: Floats | None, noise: float) -> Model:
        """Its signal times a gain, less the fleet's growth in damp air."""
        value = self.signal.formula * gain
        if growth is None or self.hygrometer is None:
            return self.signal.model(value, noise)
        factor = f.interpolate(f.signal(self.hygrometer), _HUMIDITIES, np.exp(-growth))
        return self.signal.model(value * f.first(factor, 1.0), noise, [factor])

    def dried(self, growth: Floats | None) -> np.ndarray:
        """Its values less that growth."""
        if growth is None:
            return self.values
        return self.values * np.nan_to_num(np.interp(self.humidity, _HUMIDITIES, np.exp(-growth)), nan=1).astype("f4")


def _unit(job: tuple[Colocation, Sequence[Stretch]]) -> tuple[str, Times, _Unit | InputError]:
    colocation, stretches = job
    target, signals, background = colocation.target, colocation.signals, colocation.reference
    try:
        reading = proxy.reading_of(colocation)
    except InputError as error:
        return signals.device, signals.time, error
    if not reading.signal.is_mass:
        return signals.device, signals.time, InputError("It gives no mass of particles, as the other sensors do.")
    values, hygrometer = np.where(reading.rows, reading.values, np.nan), reading.roles.humidity
    humidity = signals.columns[hygrometer] if hygrometer else np.full(len(values), np.nan)
    gain, around = proxy.log_gain(values, background, target), np.abs(humidity - _HUMIDITIES[:, None]) <= 5
    growth = [
        proxy.log_gain(values[rows], background[rows], target) if rows.sum() >= proxy.FEWEST_ROWS else np.nan
        for rows in around
    ]
    noise = proxy.robust_sd(on_scale(values * np.exp(-gain), target) - on_scale(background, target))
    unit = _Unit(reading.signal, hygrometer, values, humidity, gain, np.array(growth) - gain, noise, stretches)
    return signals.device, signals.time, unit


def _fleet_growth(units: Iterable[_Unit]) -> Floats | None:
    """The units' median growth at each of `_HUMIDITIES`, never falling; None if too few know the humidity."""
    growth = row_medians(np.column_stack([unit.growth for unit in units]))
    if (known := np.isfinite(growth)).sum() < 2:
        return None
    return np.maximum.accumulate(np.interp(_HUMIDITIES, _HUMIDITIES[known], growth[known]))


def _by_gains(
    source: Source, fleet: PlacedFleet, campaign: Campaign, colocations: Mapping[str, Sequence[Colocation]]
) -> Calibrated:
    found, units, stations = Calibrated(), {}, fleet.stations
    jobs = ((own, _stretches(campaign, own.signals)) for own in _against_background(source, fleet, campaign))
    for device, time, unit in each(_unit, jobs, "Calibrating", total=len(fleet.backgrounds), portable=True):
        if isinstance(unit, InputError):
            found.left_out[device] = LeftOut("no_model", str(unit))
        else:
            humidity = stations.stored(unit.humidity, time).astype(np.float16)
            units[device] = unit._replace(values=stations.stored(unit.values, time), humidity=humidity)
    if not units:
        return found
    units, growth = dict(sorted(units.items())), _fleet_growth(units.values())
    common = float(np.exp(-np.median([unit.log_gain for unit in units.values()])))
    noise = float(np.median([unit.noise for unit in units.values()]))

    def residual(name: str) -> np.ndarray:
        own, background = common * units[name].dried(growth), fleet.backgrounds[name].value
        return on_scale(own, stations.target) - on_scale(background, stations.target)

    def starts_of(name: str) -> list[_Start]:
        values = common * units[name].dried(growth)
        return _starts(fleet, name, values, units[name].stretches, colocations.get(name, ()))

    fleet = fleet.knowing(dict(zip(units, each(residual, units), strict=True)))
    starts = [start for own in each(starts_of, units, "Comparing with peers") for start in own]
    for start, own_gain in zip(starts, proxy.own_gains(np.array([start.log_gain for start in starts])), strict=True):
        gain = common * float(np.exp(-(start.log_gain if start.colocated else own_gain)))
        model = units[start.device].model(gain, growth, noise)
        entry = Entry(
            start.device, _pooled(model) if np.isnan(start.log_gain) else model, start.colocated, *start.stretch
        )
        found.entries[start.device] = [*found.entries.get(start.device, ()), entry]
    typical = _typical({name: entries[-1].model for name, entries in found.entries.items()})
    found.shared = _pooled(units[typical].model(common, growth, noise))
    return found


class _Start(NamedTuple):
    """A unit's gain against the fleet when it was new or `colocated`; NaN if its record is too short to tell."""

    device: str
    stretch: Stretch
    log_gain: float
    colocated: tuple[Span, ...] = ()


def _failing(fleet: PlacedFleet, device: str, values: Floats, shared: Floats) -> Mask:
    """The days on which a unit read far below both the fleet and its own habit, as when it was first tried indoors."""
    stations = fleet.stations
    departure = on_scale(values, stations.target) - on_scale(fleet.backgrounds[device].value, stations.target) - shared
    day = Period(DAY).number(stations.period.start(stations.numbers))
    day, known = np.cumsum(np.diff(day, prepend=day[0]) > 0), np.isfinite(departure)
    total, count = (sums_by(day[known], x[known], day[-1] + 1) for x in (departure, np.ones(len(day))))
    usual = min(float(np.median(departure[known])), 0) if known.any() else 0
    return (total < (usual + _FAILING) * count)[day]


def _starts(
    fleet: PlacedFleet, device: str, values: Floats, stretches: Sequence[Stretch], colocations: Sequence[Colocation]
) -> list[_Start]:
    stations, shared = fleet.stations, fleet.shared(device)[0]
    time, needed = stations.period.start(stations.numbers), proxy.rows_needed(stations.period)
    monitor = np.full(len(time), np.nan)
    for colocation in colocations:
        monitor = np.fmax(monitor, stations.stored(colocation.reference, colocation.signals.time))
    starts = []
    for stretch in stretches:
        sound = np.isfinite(values) & _between(time, stretch)
        # Without peers the kind of aerosol cannot be told from the gain, and only a long record evens it out.
        has_peers = (sound & np.isfinite(shared)).sum() >= needed
        usable, common = (sound & np.isfinite(shared), shared) if has_peers else (sound, np.zeros(len(time)))
        running = usable & ~_failing(fleet, device, values, common)
        usable = running if running.sum() >= needed else usable
        pinned = np.flatnonzero(usable & np.isfinite(monitor))
        first = np.flatnonzero(usable)[: max(needed, stations.period.steps(proxy.FIRST_WEEKS)) if has_peers else None]
        rows, air = (pinned, monitor) if len(pinned) >= proxy.FEWEST_ROWS else (first, fleet.backgrounds[device].value)
        expected = proxy.expected_reading(air[rows], common[rows], stations.target)
        gain = (
            proxy.log_gain(values[rows], expected, stations.target) if rows is pinned or len(rows) >= needed else np.nan
        )
        spans = (
            spans_of(time[np.isfinite(monitor) & _between(time, stretch)], stations.period) if rows is pinned else ()
        )
        starts.append(_Start(device, stretch, gain, spans))
    return starts
