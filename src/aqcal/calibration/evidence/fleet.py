"""Sensors among stations: what surrounds each one, as evidence that corrects any calibration's values."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from aqcal.arrays import Floats, Times, row_medians
from aqcal.calibration.deployment import Deployment
from aqcal.calibration.evidence.background import SAME_AIR, Background, Interpolation
from aqcal.calibration.evidence.estimate import estimate
from aqcal.calibration.evidence.peers import AT_STATION, Peers, choose_peers, is_ratio, shared_part
from aqcal.calibration.evidence.sensor import TEN_TIMES, Sensor, SensorSurroundings, sound_residual
from aqcal.calibration.evidence.stations import lacking_note, no_overlap, no_station_serves, require_stations
from aqcal.calibration.values import FieldEvidence, predict_device
from aqcal.data.campaign import Campaign
from aqcal.data.devices import listing
from aqcal.data.sites import Site, Sites
from aqcal.data.stations import RADIUS, Stations, stations_of
from aqcal.errors import spelled
from aqcal.models.contract import Entry, Prediction
from aqcal.parallel import each
from aqcal.pollutants import Header, label
from aqcal.records.clock import HOUR
from aqcal.records.signals import Signals

_NO_PEERS = Peers([], [], [])
_UNKNOWN_KM = 5.0  # assumed between a sensor and the only station, where one of them has no coordinates


@dataclass(frozen=True)
class PlacedFleet:
    """The sensors that have stations in reach, with their backgrounds and their peers.

    Attributes
    ----------
    residuals : mapping of device to array
        What `residual` gave for each sensor. The fleet's shared error is made of them.
    """

    stations: Stations
    sites: Sites
    backgrounds: Mapping[str, Background]
    peers: Mapping[str, Peers]
    residuals: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def placed(cls, interpolation: Interpolation, sites: Sites) -> "PlacedFleet":
        """Give each outdoor sensor its background and its peers.

        Streets share real peaks of a gas, so only the gas sensors that stand at stations serve as peers.
        """
        stations = interpolation.stations
        reach = interpolation.reaching({name: site for name, site in sites.items() if site.kind != "indoor"})
        alike = dict(sorted(reach.items(), key=lambda item: sorted(item[1])))  # places with the same stations in a row
        made = dict(zip(alike, each(interpolation.at, alike.values(), "Interpolating"), strict=True))
        backgrounds = {name: made[name] for name in reach}
        at_stations = {name for name, found in backgrounds.items() if found.nearest_km <= AT_STATION}
        served = {name: sites[name] for name in reach}
        peers = choose_peers(served, interpolation.radius, None if is_ratio(stations.target) else at_stations)
        return cls(stations, sites, backgrounds, peers)

    def knowing(self, residuals: Mapping[str, np.ndarray]) -> "PlacedFleet":
        """The fleet with these residuals."""
        return replace(self, residuals=residuals)

    def background(self, device: str, time: Times) -> Floats:
        """The stations' value at a sensor at these times."""
        found = self.backgrounds.get(device)
        return self.stations.at(found.value, time).astype(float) if found else np.full(len(time), np.nan)

    def residual(self, signals: Signals, own: Prediction) -> np.ndarray:
        """A sensor's residual on the stations' periods. Single precision lets thousands stay in memory."""
        sensor = Sensor(self.stations.target, signals.period, signals.time, own)
        return self.stations.stored(sound_residual(sensor, self.background(signals.device, signals.time)), signals.time)

    def shared(self, device: str) -> tuple[Floats, Floats]:
        """On the stations' periods: the residual that a sensor's peers share, and their spread about it.

        Where too few report, farther ones join them. Failing that, those that stand at stations speak alone.
        """
        around, _, farther = self.peers.get(device, _NO_PEERS)
        shared, spread = shared_part(self._table(around))
        if farther and (few := np.isnan(shared)).any():
            shared[few], spread[few] = shared_part(self._table([*around, *farther])[few])
        trusted = [name for name in around if self.backgrounds[name].nearest_km <= AT_STATION]
        if trusted and (few := np.isnan(shared)).any():
            table = self._table(trusted)[few]  # with no majority to outvote a fault, a wild residual is left out
            shared[few] = row_medians(
                np.where((np.abs(table) < TEN_TIMES) | (not is_ratio(self.stations.target)), table, np.nan)
            )
        return shared, spread

    def around(self, device: str, time: Times) -> SensorSurroundings:
        """All that the stations and the other sensors say of a sensor at these times."""
        found, hours = self.backgrounds.get(device), solar_hours(time, self.sites.get(device))
        if found is None:
            nothing = np.full(len(time), np.nan)
            return SensorSurroundings(nothing, nothing, nothing, nothing, nothing, np.isfinite(nothing), hours, False)
        beside = row_medians(self._table(self.peers.get(device, _NO_PEERS).beside))
        table = [found.value, found.error, *self.shared(device), beside, self.stations.series[next(iter(found.km))]]
        background, error, shared, spread, beside, closest = self.stations.at(np.column_stack(table), time).T.copy()
        at_station = np.isfinite(closest) & (found.nearest_km <= SAME_AIR)
        return SensorSurroundings(background, error, shared, spread, beside, at_station, hours, found.traffic)

    def _table(self, devices: Sequence[str]) -> np.ndarray:
        columns = [self.residuals[name] for name in devices if name in self.residuals]
        return np.column_stack(columns or [np.full(len(self.stations.numbers), np.nan)])


def solar_hours(time: Times, site: Site | None) -> Floats:
    """The hour of the day by the sun; in UTC where there is no site."""
    return ((time - np.datetime64(0, "us")) / np.timedelta64(HOUR) + (site.longitude / 15 if site else 0)) % 24


@dataclass(frozen=True)
class FleetEvidence(FieldEvidence):
    """Corrects each sensor's values from the stations and the other sensors."""

    fleets: Mapping[Header, PlacedFleet]
    notes: Sequence[str] = ()

    def for_device(self, signals: Signals) -> FieldEvidence:
        """What surrounds this device."""
        return _Surrounded(
            {target: fleet.around(signals.device, signals.time) for target, fleet in self.fleets.items()}
        )


@dataclass(frozen=True)
class _Surrounded(FieldEvidence):
    around: Mapping[Header, SensorSurroundings]

    def corrected(self, signals: Signals, entry: Entry, prediction: Prediction) -> Prediction:
        target = entry.model.target
        if target not in self.around or np.isnan(prediction.value).all():
            return prediction
        return estimate(Sensor(target, signals.period, signals.time, prediction, entry.fitted), self.around[target])


def fleet_evidence(deployment: Deployment) -> FleetEvidence:
    """Place the campaign's sensors among its stations, for each pollutant that both the stations and the model give."""
    campaign, stored = deployment.campaign, deployment.model.stations
    monitors = require_stations(campaign, deployment.targets[0])
    targets = [target for target in deployment.targets if target.name in monitors.measured]
    notes = [
        f"{monitors.label} holds no {label(target.name)}, so those values rest on the sensors alone."
        for target in deployment.targets
        if target not in targets
    ]
    sites, fleets = sensor_sites(deployment), {}
    for target in deployment.targets if stored or not targets else targets:
        known = remembered_stations(deployment, target)
        if known or not stored:
            stations = stations_of(campaign, target)
            fleets[target] = _placed(campaign, stations, known, sites, stored.get("radius", RADIUS))
            notes += _absences(campaign, stations, fleets[target], known)
    return FleetEvidence(with_residuals(fleets, deployment.signals(), deployment.entries_for, campaign), notes)


def sensor_sites(deployment: Deployment) -> Sites:
    """Where the sensors stand: as the campaign says, else as the model file remembers."""
    renamed, stored = {known: device for device, known in deployment.names.items()}, deployment.model.stations
    remembered = {renamed.get(name, name): Site(*site) for name, site in stored.get("sites", {}).items()}
    return remembered | dict(deployment.campaign.sites)


def remembered_stations(deployment: Deployment, target: Header) -> Sites:
    """The sites of the stations that a network's model was fitted among."""
    stored = deployment.model.stations.get("station_sites", {})
    return {name: Site(*site) for name, site in stored.get(target.name, {}).items()}


def sites_to_remember(fleets: Mapping[Header, PlacedFleet], radius: float) -> dict[str, Any]:
    """What a model file keeps, so that `fleet_evidence` can place the sensors again."""

    def plain(sites: Sites, names: Iterable[str]) -> dict[str, list[Any]]:
        return {name: list(sites[name][:4]) for name in names}

    return {
        "radius": radius,
        "sites": {
            name: site for fleet in fleets.values() for name, site in plain(fleet.sites, fleet.backgrounds).items()
        },
        "station_sites": {
            target.name: plain(fleet.stations.sites, fleet.stations.sites) for target, fleet in fleets.items()
        },
    }


def with_residuals(
    fleets: Mapping[Header, PlacedFleet],
    sensors: Iterable[Signals],
    entries_for: Callable[[str], Sequence[Entry]],
    campaign: Campaign,
) -> dict[Header, PlacedFleet]:
    """Pass over the sensors once for the residuals that their peers read."""
    wanted = {name for fleet in fleets.values() for peers in fleet.peers.values() for group in peers for name in group}

    def residuals_of(signals: Signals) -> tuple[str, bool, dict[Header, np.ndarray]]:
        overlaps = any(np.isfinite(fleet.background(signals.device, signals.time)).any() for fleet in fleets.values())
        if signals.device not in wanted:
            return signals.device, overlaps, {}
        entries = [entry for entry in entries_for(signals.device) if entry.model.target in fleets]
        own = predict_device(entries, signals, list(fleets), campaign.log)
        return (
            signals.device,
            overlaps,
            {target: fleet.residual(signals, own[target]) for target, fleet in fleets.items()},
        )

    found = list(each(residuals_of, sensors, "Comparing with stations", total=len(campaign.sensors.devices)))
    if not any(overlaps for _, overlaps, _ in found):
        raise no_overlap(campaign, next(iter(fleets)))
    return {
        target: fleet.knowing({name: own[target] for name, _, own in found if own}) for target, fleet in fleets.items()
    }


def _placed(campaign: Campaign, stations: Stations, known: Sites, sites: Sites, radius: float) -> PlacedFleet:
    """The fleet. A station of the fit that these files lack counts as silent, as it would in a longer file."""
    silent = {name: np.full(len(stations.numbers), np.nan) for name in known if name not in stations.series}
    placed = {name: site for name, site in {**known, **stations.sites}.items() if name in {*stations.series, *silent}}
    interpolation = Interpolation(replace(stations, series={**stations.series, **silent}, sites=placed), radius)
    fleet, devices = PlacedFleet.placed(interpolation, sites), campaign.sensors.devices
    if len(stations.series) == 1 and not known:
        assumed = interpolation.at(dict.fromkeys(stations.series, _UNKNOWN_KM))
        unplaced = {name: assumed for name in devices if name not in sites or not placed}
        fleet = replace(fleet, backgrounds={**fleet.backgrounds, **unplaced})
    if not any(name in fleet.backgrounds and stations.series.keys() & fleet.backgrounds[name].km for name in devices):
        raise no_station_serves(campaign, stations, list(known), radius)
    return fleet


def _absences(campaign: Campaign, stations: Stations, fleet: PlacedFleet, known: Sites) -> list[str]:
    """Notes on what the values could not rest on."""
    pollutant, devices = label(stations.target.name), set(campaign.sensors.devices)
    peers = {name for device in devices & fleet.peers.keys() for name in fleet.peers[device].around}
    lacking = {"stations": known.keys() - stations.series.keys(), "neighbouring sensors": peers - devices}
    notes = [lacking_note(stations.target, kind, absent) for kind, absent in lacking.items() if absent]
    if alone := sorted(devices - fleet.backgrounds.keys() if not known else ()):
        notes.append(f"{pollutant}: no station is in reach of {listing(alone)}, or they have no outdoor site.")
    if unplaced := sorted(stations.series.keys() - fleet.stations.sites.keys()):
        if len(stations.series) > 1:
            notes.append(f"{pollutant}: stations that have no coordinates were not used: {listing(unplaced)}.")
        elif len(devices) > 1:
            notes.append(f"{pollutant}: with {spelled('sites')}, the sensors could also correct one another.")
    return notes
