"""Each month's values before any check: the sensors' own calibrations, corrected from the stations and the peers.

A month is always worked out from the same start, `HISTORY` before its first day, so its values do not depend on the
night on which that is done.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from aqcal.arrays import Times
from aqcal.calibration.apply import calibrated_parts
from aqcal.calibration.evidence.estimate import HISTORY
from aqcal.calibration.model_file import ModelFile
from aqcal.models.contract import Entry
from aqcal.pollutants import Header
from aqcal.progress import track
from aqcal.project.fieldwork import Fieldwork, events_in
from aqcal.project.places import clipped
from aqcal.project.readings import MEANS, STATIONS, with_device
from aqcal.project.services import Roster
from aqcal.project.store import digest_of, month_span, months_of
from aqcal.project.surroundings import Served, evidence_at_sites
from aqcal.readers.continuity import rescaling
from aqcal.records.clock import MICROSECOND, Period, times_of
from aqcal.records.logbook import Logbook
from aqcal.records.signals import Signals
from aqcal.records.spans import Span
from aqcal.records.table import long_names

DRAFTS = "drafts"


def with_inputs(means: pl.DataFrame, entries: Sequence[Entry]) -> pl.DataFrame:
    """The means with every column that the models read, filled from the same signal in another unit."""
    held = list(map(Header.parse, means.columns[1:]))
    for name in dict.fromkeys(name for entry in entries for name in entry.model.inputs):
        wanted = Header.parse(name)
        others = [pl.col(str(have)) * factor for have in held if have != wanted and (factor := rescaling(have, wanted))]
        if others or name not in means:
            means = means.with_columns(
                pl.coalesce(name if name in means else pl.lit(None, pl.Float64), *others).alias(name)
            )
    return means


def signals_of(device: str, means: pl.DataFrame, period: Period) -> Signals:
    """Stored means on their own grid: a logger of whole means keeps its stamps."""
    offset = int(times_of(means)[-1].view(np.int64)) * MICROSECOND % period.length
    return Signals.from_means(with_device(means, device), replace(period, offset=offset))


def labelled(name: str, times: Times, spans: Sequence[tuple[str, Span]]) -> pl.Series:
    """The label of the span that each time lies in; empty where it lies in none."""
    numbers = np.zeros(len(times), dtype=int)
    for number, (_, (start, end)) in enumerate(spans, 1):
        numbers[(times >= start) & (times < end)] = number
    return pl.Series(name, [None, *(label for label, _ in spans)], pl.String).gather(numbers)


def window_of(month: str) -> Span:
    """The time that a month's values depend on."""
    start, end = month_span(month)
    return start - np.timedelta64(HISTORY), end


@dataclass(frozen=True)
class Drafting:
    """Brings the drafts up to date."""

    work: Fieldwork
    roster: Roster

    def corrected(self, window: Span) -> list[Header]:
        """The pollutants that stations have measured by the end of a window, or whose models were learnt from them."""
        stations = self.work.readings.records[STATIONS].values()
        measured = {name for record in stations if record.first < window[1] for name in record.names}
        return [target for name, target in self.roster.targets.items() if name in measured | self._learnt]

    @cached_property
    def _learnt(self) -> set[str]:
        lines = (service.line for own in self.roster.services.values() for service in own)
        return {line.pollutant for line in lines if line.origin == STATIONS}

    def update(self) -> None:
        """Work out again each sensor's months for which anything has changed, and commit each month."""
        with self.work.store.months_to_check(DRAFTS, self._marks()) as unsettled:
            for month in track(unsettled, "Working out values"):
                self._update(month)

    def _update(self, month: str) -> None:
        store, causes = self.work.store, self._causes(month)
        own = {(name, month): found for name, found in causes.items() if store.digest(MEANS, (name, month))}
        if stale := [key[0] for key, found in own.items() if not store.is_made_from(DRAFTS, key, found)]:
            drafts = self._drafts(month, list(causes) if self.corrected(window_of(month)) else stale)
            for device in stale:
                store.write(DRAFTS, (device, month), drafts.get(device), causes[device])
        store.keep_only(DRAFTS, own, month)
        store.db.commit()

    def _marks(self) -> dict[str, Any]:
        """For each month, values that change whenever its `_causes` may, and that are quick to get."""
        work, records = self.work, self.work.readings.records
        lasting = digest_of(
            self.roster.services,
            {device: self._targets_of(device) for device in work.readings.sensors},
            [astuple(event) for event in work.log.events],
            work.stays,
            work.places.monitors,
            [repr(work.readings.period), work.settings.evidence.radius],
        )
        means, stations = map(work.store.versions, (MEANS, STATIONS))
        return {
            month: [
                lasting,
                self.corrected(window),
                [name for name, record in records[STATIONS].items() if record.first < window[1]],
                [(means.get(near), stations.get(near)) for near in months_of(*window)],
            ]
            for month in {*means, *work.store.versions(DRAFTS)}
            for window in [window_of(month)]
        }

    def _causes(self, month: str) -> dict[str, dict[str, str]]:
        """For each sensor with readings in a month's window, a digest of each thing that its values depend on."""
        work, readings, window = self.work, self.work.readings, window_of(month)
        months, settings = months_of(*window), digest_of(repr(readings.period))
        causes, corrected = {}, self.corrected(window)
        for device in readings.sensors:
            if not any(digests := [work.store.digest(MEANS, (device, near)) for near in months]):
                continue
            services = [(*line[:2], *span) for line, *span in clipped(self.roster.services[device], window)]
            ended = {line.pollutant for line, _, end in self.roster.services[device] if end <= window[0]}
            causes[device] = {
                "readings": "".join(digests),
                "calibration": digest_of(services, sorted(ended), self._targets_of(device)),
                "log": _events_digest(work.logs[device], window),
                "settings": settings,
            }
            if corrected:
                causes[device]["sites"] = digest_of([stay[1:4] for stay in clipped(self.work.stays[device], window)])
        if not corrected:
            return causes
        stations = [name for name, record in readings.records[STATIONS].items() if record.first < window[1]]
        shared = {
            "stations": digest_of(
                readings.digests(STATIONS, stations, window),
                [work.places.monitors.get(name) for name in stations],
                _events_digest(Logbook([event for event in work.log.events if event.is_of_monitor]), window),
            ),
            "settings": digest_of(settings, work.settings.evidence.radius, corrected),
            "peers": digest_of(causes),
        }
        return {device: own | shared for device, own in causes.items()}

    def _targets_of(self, device: str) -> list[Header]:
        """The pollutants that a sensor has rows for: those that it is calibrated for, or else those that it senses."""
        names = {service.line.pollutant for service in self.roster.services[device]}
        names = names or self.work.readings.sensors[device].pollutants
        return [target for name, target in self.roster.targets.items() if name in names]

    def _drafts(self, month: str, devices: Sequence[str]) -> dict[str, pl.DataFrame]:
        work, window, period = self.work, window_of(month), self.work.readings.period
        entries = {device: self.roster.entries(device, window) for device in devices if self._targets_of(device)}
        means = [
            signals_of(device, with_inputs(rows, own), period)
            for device, own in entries.items()
            if (rows := work.readings.rows(MEANS, device, window)) is not None
        ]
        start = month_span(month)[0]
        if not any(signals.time[-1] >= start for signals in means):
            return {}
        log = Logbook(events_in(work.log.events, window))
        campaign = replace(work.campaign_of(list(entries)), log=log, start=start)
        targets = list(self.roster.targets.values())
        served = Served(ModelFile([], period), campaign, means=means, entries=entries, pollutants=targets)
        corrected = self.corrected(window)
        evidence = [evidence_at_sites(work, served, corrected, window)] if corrected else []
        parts = filter(len, calibrated_parts(served, evidence))
        return {rows["device"][0]: self._long(rows["device"][0], rows, window) for rows in parts}

    def _long(self, device: str, rows: pl.DataFrame, window: Span) -> pl.DataFrame:
        """One sensor's calibrated output with a row for each pollutant, and the calibration that made it."""
        parts, times = [], times_of(rows)
        for target in self._targets_of(device):
            own = [
                found for found in clipped(self.roster.services[device], window) if found.line.pollutant == target.name
            ]
            names = labelled("calibration", times, [(found.line.calibration, found[1:]) for found in own])
            labels = [
                pl.Series(name, [text]).new_from_index(0, len(times))
                for name, text in zip(("pollutant", "unit"), target, strict=True)
            ]
            columns = [rows[header].alias(name) for name, header in long_names(target).items()]
            parts.append(pl.DataFrame([rows["time"], *labels, *columns, names]))
        return pl.concat(parts)


def _events_digest(log: Logbook, window: Span) -> str:
    events = events_in(log.events, window)
    return digest_of([astuple(event) for event in events]) if events else ""
