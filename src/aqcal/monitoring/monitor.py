"""The `monitor` command, and what it takes the whole fleet to judge: silence, peers and the weight of each alarm."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Unpack

import numpy as np

from aqcal.calibration.deployment import CheckOptions, Deployment, deploy
from aqcal.calibration.evidence.checks import check_evidence
from aqcal.calibration.evidence.fleet import remembered_stations, sensor_sites
from aqcal.calibration.evidence.stations import by_device, station_evidence, station_weights
from aqcal.calibration.model_source import ModelSource
from aqcal.data.monitors import Monitors
from aqcal.data.options import listed
from aqcal.data.stations import RADIUS, stations_of
from aqcal.errors import InputError, Remedy, spelled
from aqcal.files import PathName
from aqcal.monitoring import health
from aqcal.monitoring.assessment import Observer, Proxies, Seen, SensorHealth, steady_count
from aqcal.monitoring.findings import Finding, day_text
from aqcal.monitoring.peers import MOST_PEERS, compare_with_peers, weighed
from aqcal.monitoring.result import MonitorResult, monitor_result
from aqcal.parallel import each
from aqcal.pollutants import Header, label
from aqcal.readers.options import Sources
from aqcal.records.averaging import choose_period
from aqcal.records.clock import ONE_DAY, ONE_TICK, parse_duration
from aqcal.records.spans import within
from aqcal.records.table import UNNAMED

if TYPE_CHECKING:
    from aqcal.report.blocks import Page

_DOWNLOAD = "Check that the download is complete."


def monitor(
    model: ModelSource,
    sensor: Sources,
    *,
    output: PathName | None = None,
    check: bool = False,
    reference: Sources | None = None,
    silent_after: str = "1d",
    radius: float = RADIUS,
    miskell: bool = False,
    ozone: float | None = None,
    report: bool = True,
    **reading: Unpack[CheckOptions],
) -> MonitorResult:
    """Say which sensors need attention, since when, and what to do.

    Each is judged by its own signals, by the other units in the files (its peers), and by whichever of a reference,
    stations and checks are given. Pass two months of readings or more.

    Parameters
    ----------
    model
        A model file, or the name of a published equation such as barkjohn2021.
    sensor
        Sensor files or folders.
    output
        Folder for summary.json and report.html.
    check
        Exit with status 1 if any sensor has an alarm, or if none could be assessed.
    reference
        Files of a reference monitor that the sensors stand beside.
    silent_after
        How long a sensor may send nothing before that is an alarm. By default 1d.
    radius
        How far away a station or a peer may be, in km. By default 50.
    miskell
        Raise alarms against stations by the three tests of Miskell et al., in place of the default test.
    ozone
        Mean ozone in ppb, for the life of NO2 cells, where no file holds it.
    report
        Write report.html.

    Examples
    --------
    ::

        result = aqcal.monitor("model.aqcal", "logs/", sites="sites.csv")
        result.devices  # one row each, the most urgent first
    """
    patience = parse_duration(silent_after, option="silent_after")
    _require_sensible(patience, radius, ozone, miskell and reading.get("stations") is None)
    deployment = deploy(model, sensor, reference, **reading)
    deployment.require_signals()
    campaign = replace(deployment.campaign, sites=sensor_sites(deployment))
    deployment = replace(deployment, campaign=campaign)
    proxies = _proxies(deployment, campaign.stations, radius) if campaign.stations else {}
    tubes = reading.get("tube_bias"), reading.get("check_noise")
    checks = None if campaign.checks is None else check_evidence(deployment, *tubes)
    covariates = station_evidence(deployment)
    observer = Observer(deployment, covariates, proxies, checks, patience, miskell, ozone)
    seen = list(each(observer, deployment.signals(), "Checking sensors", total=len(campaign.sensors.devices)))

    station_ends = _station_ends(proxies, patience)
    now = _judging_time(deployment, seen, list(station_ends.values()))
    seen += _absent(deployment, listed(reading.get("site")))
    sensors = [found for device in seen for found in _at(now, device, deployment, patience)]
    for target in deployment.targets:
        compare_with_peers([found for found in sensors if found.target == target], campaign.sites, radius)
    for found in sensors:
        found.findings = weighed(found)
    cautions = [*_shared_silence(sensors), *_missing_evidence(deployment, sensors, seen, station_ends)]

    notes = [*campaign.notes, *covariates.notes, *(checks.notes if checks else ())]
    result = monitor_result(sensors, deployment, now, cautions, notes, checks.dropped if checks else {}, check=check)
    result.page = partial(_page, result)
    if output is not None:
        result.write(output, report=report)
    return result


def _page(result: MonitorResult) -> "Page":
    from aqcal.monitoring.page import monitor_page

    return monitor_page(result)


def _require_sensible(patience: timedelta, radius: float, ozone: float | None, lacks_stations: bool) -> None:
    if patience <= timedelta(0):
        raise InputError("A silence must be longer than zero.", Remedy("Pass, say, {}.", "silent_after", "6h"))
    if not radius > 0:
        raise InputError(f"{spelled('radius')} is a distance in km above zero, not {radius:g}.")
    if ozone is not None and not 1 <= ozone <= 200:
        raise InputError(f"{spelled('ozone')} is a long-term mean in ppb, from 1 to 200, not {ozone:g}.")
    if lacks_stations:
        raise InputError("The Miskell tests compare sensors with stations.", Remedy("Pass them with {}.", "stations"))


def _proxies(deployment: Deployment, files: Monitors, radius: float) -> dict[str, Proxies]:
    """The stations of each pollutant that they share with the model, and of ozone."""
    measured, own = set(files.measured), deployment.model.period
    if measured.isdisjoint(target.name for target in deployment.targets):
        raise InputError(
            f"{files.dataset.label} holds no {' or '.join(label(target.name) for target in deployment.targets)}. "
            f"It holds: {', '.join(files.dataset.columns)}.",
            Remedy("Pass the right files with {}.", "stations"),
            Remedy("Or name a column with {}.", "column"),
        )
    proxies = {}
    for target in {target.name: target for target in [Header("o3", "ppb"), *deployment.targets]}.values():
        if target.name in measured:
            rows = files.rows_with([target.name])
            period = choose_period(None, [rows], deployment.campaign.zone) if rows.height else own
            stations = stations_of(deployment.campaign, target, own if own.length > period.length else period)
            sites = {**remembered_stations(deployment, target), **stations.sites}
            stations = replace(stations, sites={name: sites[name] for name in stations.series if name in sites})
            fitted = deployment.model.stations.get("pollutants", {}).get(target.name, {}).get("weights", {})
            weights = station_weights(stations, by_device(fitted, deployment), deployment.campaign, radius)
            proxies[target.name] = Proxies(stations, weights)
    return proxies


def _station_ends(proxies: Mapping[str, Proxies], patience: timedelta) -> dict[str, np.datetime64]:
    """For each pollutant, when the stations' last steady period starts."""
    times = {name: found.stations.period.start(found.stations.numbers) for name, found in proxies.items()}
    return {name: time[steady_count(time, patience) - 1] for name, time in times.items() if len(time)}


def _judging_time(deployment: Deployment, seen: Sequence[Seen], stations: Sequence[np.datetime64]) -> np.datetime64:
    """The end that was asked for, else that of the files or a later start. It is not after the present."""
    campaign, present = deployment.campaign, np.datetime64("now", "us")
    ends = [found.last for found in seen if found.last is not None]
    if not ends:
        raise InputError(f"{campaign.sensors.label} has no readings before the end.", Remedy("Correct {}.", "end"))
    ends = [end for end in ends if end <= present + ONE_DAY] or ends  # one clock in the future silences no other
    latest = max([*ends, *stations, *([] if campaign.start is None else [campaign.start])])
    return max([*ends, min(latest if campaign.end is None else campaign.end, present)])


def _absent(deployment: Deployment, chosen: Sequence[str]) -> list[Seen]:
    """The model's devices that the files lack, unless the user chose others."""
    present = {UNNAMED, *deployment.names.values()}
    absent = [name for name in deployment.model.devices if name not in present and (not chosen or name in chosen)]
    return [Seen(name, None) for name in absent]


def _at(now: np.datetime64, seen: Seen, deployment: Deployment, patience: timedelta) -> Sequence[SensorHealth]:
    """A device's health, with what depends on the time of judging: silence, a clock ahead, and a pause in the log."""
    device = seen.device
    own = dict.fromkeys(entry.model.target for entry in deployment.own_entries(device))
    pollutants = seen.pollutants or [SensorHealth(device, target) for target in own or deployment.targets[:1]]
    pauses = [(event.start, event.end) for event in deployment.campaign.log.of(device, "exclude") if not event.channel]
    if within(np.array([now - ONE_TICK]), pauses)[0]:
        paused = Finding("sensor", "log", "not assessable", "The log excludes it at this time.")
        return [replace(found, findings=[paused], for_stations=None, for_peers=None) for found in pollutants]
    ends = [] if seen.last is None else [seen.last, *seen.strays]
    findings = list(health.silent(ends, now, patience, deployment.model.period.length))
    if ends and not seen.pollutants:
        findings.append(health.uncalibrated(is_known=device in deployment.names))
    return [replace(found, findings=[*findings, *found.findings]) for found in pollutants]


def _shared_silence(sensors: Sequence[SensorHealth]) -> list[str]:
    """A caution if most devices fell silent on one day. Their alarms then name the download first."""
    silent = [(found, f) for found in sensors for f in found.findings if f.test == "silent" and f.since is not None]
    last_days = {
        found.device: day_text(finding.since - ONE_TICK) for found, finding in silent if finding.since is not None
    }
    devices = len({found.device for found in sensors})
    for day, count in Counter(last_days.values()).most_common(1):
        if count > devices / 2:
            for found, finding in silent:
                if last_days[found.device] == day:
                    found.findings[found.findings.index(finding)] = replace(
                        finding, action=f"{_DOWNLOAD} {finding.action}"
                    )
            who = f"{count} of {devices} devices end" if devices > 1 else "The readings end"
            return [f"{who} on {day}. The download may end there: if so, give that date as the end."]
    return []


def _missing_evidence(
    deployment: Deployment,
    sensors: Sequence[SensorHealth],
    seen: Sequence[Seen],
    station_ends: Mapping[str, np.datetime64],
) -> Iterator[str]:
    """Cautions on files that were of no use, ended early or were left out."""
    for evidence in ("reference", "checks", "stations"):
        tried = [finding for found in sensors for finding in found.findings if finding.evidence == evidence]
        if tried and all(finding.outcome == "not assessable" for finding in tried):
            yield f"The {evidence} served no sensor. {tried[0].reason}"
    last = max(found.last for found in seen if found.last is not None)
    for name in (target.name for target in deployment.targets if target.name in station_ends):
        if (days := math.floor((last - station_ends[name]) / ONE_DAY)) >= 2:
            end = day_text(station_ends[name])
            yield f"The stations' {label(name)} ends on {end}, {days} days before the sensors' readings."
    compared = {found.device for found in sensors if found.for_peers}
    if len(compared) > MOST_PEERS + 1 and (unplaced := compared - deployment.campaign.sites.keys()):
        yield (
            f"The sites of {len(unplaced)} of {len(compared)} devices are not known, so their peers are the whole "
            "fleet. Give the sites: against the nearest units, a smaller change can be seen."
        )
