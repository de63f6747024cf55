"""What the operator records: the log, the sites and the checks, beside the stored readings.

These tables decide every value, so while one cannot be read, its last good version stays in use.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from aqcal.data.campaign import Campaign
from aqcal.data.devices import listing, matched
from aqcal.data.options import ReadSettings, listed
from aqcal.data.side_tables import SideTables
from aqcal.errors import InputError
from aqcal.files import sha256_of
from aqcal.project.intake import enter_file, files_in, is_blank
from aqcal.project.places import OWN_COLUMNS, Places, Stay, places_table, stays_in, stays_of
from aqcal.project.readings import KINDS, REFERENCES, STATIONS, Readings, dataset_of
from aqcal.project.settings import ProjectSettings
from aqcal.project.store import Remarks, Store, digest_of, now
from aqcal.readers import read_sites
from aqcal.records.clock import ONE_DAY, instant_text
from aqcal.records.logbook import Event, Logbook
from aqcal.records.spans import Span

LOG, SITES, CHECKS = "log", "sites", "checks"
WHOLE = ("", "")
"""The key of a table that belongs to no device or month."""
_EVENTS = {"kind": pl.String, "device": pl.String, "start": pl.Int64, "end": pl.Int64}
_EVENTS |= {"channel": pl.String, "is_of_monitor": pl.Boolean}


@dataclass(frozen=True)
class Fieldwork:
    """Everything that a run works from."""

    project: Path
    settings: ProjectSettings
    readings: Readings
    remarks: Remarks

    @property
    def store(self) -> Store:
        """The open store."""
        return self.readings.store

    @cached_property
    def newest(self) -> np.datetime64:
        """The time of the sensors' latest reading. A clock that is ahead of the present does not count."""
        times, present = [record.last for record in self.readings.sensors.values()], now()
        return max([time for time in times if time <= present + ONE_DAY] or [present])

    @cached_property
    def log(self) -> Logbook:
        """The operator's log."""

        def events(tables: SideTables, paths: Sequence[Path]) -> pl.DataFrame:
            headers = {
                name for own in self.readings.records.values() for found in own.values() for name in found.columns
            }
            rows = [astuple(event) for event in tables.log(list(paths), sorted(headers)).events]
            ticks = [(*row[:2], *(int(time.view(np.int64)) for time in row[2:4]), *row[4:]) for row in rows]
            return pl.DataFrame(ticks, _EVENTS, orient="row").unique().sort("start", pl.exclude("start"))

        table = self.side_table(LOG, events)
        rows = [] if table is None else table.rows()
        return Logbook([Event(*row[:2], *(np.datetime64(ticks, "us") for ticks in row[2:4]), *row[4:]) for row in rows])

    @cached_property
    def logs(self) -> Mapping[str, Logbook]:
        """Each sensor's own part of the log, so that years of other units' events cost it nothing."""
        own: dict[str, list[Event]] = {device: [] for device in self.readings.sensors}
        for event in (event for event in self.log.events if not event.is_of_monitor):
            for device in own.keys() & {event.device} if event.device else own:
                own[device].append(event)
        return {device: Logbook(events) for device, events in own.items()}

    @cached_property
    def places(self) -> Places:
        """Where the devices stand and stood."""
        stays, records = stays_of(self.side_table(SITES, self._sites)), self.readings.records
        for device, record in (found for kind in KINDS for found in records[kind].items()):
            own = stays.get(device) or [Stay(device)]
            stays[device] = [own[0]._replace(place=own[0].place or record.position)] if len(own) == 1 else own
        monitors = {name: stays[name][-1].place for name in (*records[REFERENCES], *records[STATIONS])}
        return Places(stays, {name: place for name, place in monitors.items() if place}, self.logs)

    @cached_property
    def stays(self) -> dict[str, list[Stay]]:
        """Each sensor's time at each site, less its co-locations elsewhere."""
        return {device: self.places.stays(device) for device in self.readings.sensors}

    def _sites(self, tables: SideTables, paths: Sequence[Path]) -> pl.DataFrame:
        table, source = read_sites(list(paths)), ", ".join(path.name for path in paths)
        meant = matched(set(table["device"]), [name for name in (*tables.sensors, *tables.monitors) if name])
        stays = stays_in(table.with_columns(pl.col("device").replace(meant)), source, tables.settings)
        # Each device's last place goes through the tests of a plain table of sites. A reference needs none.
        records = self.readings.records
        beside = records[REFERENCES].keys() - records[STATIONS].keys() - self.readings.sensors.keys()
        last = [(name, *own[-1].place[:2]) for name, own in stays.items() if own[-1].place and name not in beside]
        in_files = {name: found.position for own in records.values() for name, found in own.items() if found.position}
        if last:
            plain = replace(tables, monitors=list(records[STATIONS]), notes=[])
            plain.sites(pl.DataFrame(last, ["device", "latitude", "longitude"], orient="row"), in_files)
            tables.notes += [note.replace("the table of sites", source) for note in plain.notes]
        if unused := [name for name in table.columns if name not in OWN_COLUMNS]:
            tables.notes.append(f"These columns of {source} were not used: {', '.join(unused)}.")
        for device, own in stays.items():
            for move in self.logs[device].of(device, "move") if device in self.logs else ():
                if any(stay.start < move.start - ONE_DAY and stay.end > move.end + ONE_DAY for stay in own):
                    tables.notes.append(
                        f"The log moves {device} on {instant_text(move.start)}, but {source} keeps it at one site. "
                        "If it went to another, add a row with that start."
                    )
        return places_table(stays)

    def side_table(
        self, folder: str, parse: Callable[[SideTables, Sequence[Path]], pl.DataFrame]
    ) -> pl.DataFrame | None:
        """What the files in a folder hold, or else what they held when they could last be read."""
        records = self.readings.records
        settings = self.settings.reading.settings_for(f"{folder}/{folder}.csv")
        tables = SideTables(settings, list(self.readings.sensors), [*records[REFERENCES], *records[STATIONS]])
        try:
            names = sorted(name for name, _ in files_in(self.project, folder))
            hashes = {name: sha256_of(self.project / name) for name in names if not is_blank(self.project / name)}
            table = parse(tables, [self.project / name for name in hashes]) if hashes else None
        except (InputError, OSError) as error:
            table = self.store.read(folder, WHOLE)
            if isinstance(error, FileNotFoundError) and table is None:
                return None
            instead = "The run went on without it" if table is None else "Its last good version was used"
            cause = f"{error.strerror}." if isinstance(error, OSError) else str(error)
            self.remarks.unread.add(folder)
            self.remarks.problems.append(f"Not read: {folder}/. {cause} {instead}.")
            return table
        strays = (
            [] if hashes else [name for name in (f"{folder}.csv", f"{folder}.xlsx") if (self.project / name).exists()]
        )
        self.remarks.notes += [f"{name} was not read. If it is an input, move it into {folder}/." for name in strays]
        facts = {"files": hashes, "notes": tables.notes, "table": None if table is None else digest_of(table)}
        if not self.store.is_made_from(folder, WHOLE, facts) and (hashes or self.store.sheet(folder, WHOLE)):
            self._enter(folder, hashes)
            self.store.write(folder, WHOLE, table, facts)
            self.remarks.notes += tables.notes
        return table

    def _enter(self, folder: str, hashes: Mapping[str, str]) -> None:
        query = "SELECT path, sha256, file FROM files WHERE state = 'current' AND path GLOB ?"
        known = {(path, sha256): file for path, sha256, file in self.store.rows(query, f"{folder}/*")}
        for version in known.keys() - hashes.items():
            self.store.rows(
                "UPDATE files SET state = 'dropped', ended = ? WHERE file = ?", self.store.run, known[version]
            )
        for version in sorted(hashes.items() - known.keys()):
            enter_file(self.store, *version)

    def campaign(self, tables: Mapping[str, pl.DataFrame]) -> Campaign:
        """These sensors' stored rows, as a job would have loaded them. Their stamps are already shifted."""
        given = self.settings.reading.given
        settings = ReadSettings.of({"timezone": given.get("timezone"), "shift": "0" if "shift" in given else None})
        label = f"the readings of {listing(tables, 3)}" if len(tables) > 1 else "sensors/"
        sensors = replace(dataset_of(tables, label), pm_sensors={name: self.pm_sensors(name) for name in tables})
        return Campaign(sensors, settings, period=self.readings.period)

    def pm_sensors(self, device: str) -> set[str]:
        """A unit's kinds of particle sensor: as its files say, or else as the settings do."""
        return set(self.readings.sensors[device].pm_sensors or listed(self.settings.calibration.pm_sensor))

    def campaign_of(self, devices: Sequence[str]) -> Campaign:
        """A campaign that only names these sensors, for a job that gets their means in another way."""
        empty = self.campaign({})
        return replace(empty, sensors=replace(empty.sensors, devices=list(devices)))


def events_in(events: Sequence[Event], window: Span) -> list[Event]:
    """The events that touch a window, cut to it."""
    first, last = window
    touching = (event for event in events if event.start < last and event.end >= first)
    return [replace(event, start=max(event.start, first), end=min(event.end, last)) for event in touching]
