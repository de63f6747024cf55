"""The stored readings of sensors and monitors, their means, and both as the campaigns that jobs take."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
import polars as pl

from aqcal.data.monitors import Monitors, monitors_of
from aqcal.data.sites import Site, Sites
from aqcal.errors import InputError
from aqcal.pollutants import POLLUTANTS, Header
from aqcal.progress import track
from aqcal.project.store import Key, Store, digest_of, instant_of, month_after, month_span, months_of, schema_of
from aqcal.readers import Dataset, read
from aqcal.readers.merging import Spool
from aqcal.records.averaging import average, on_own_clock
from aqcal.records.clock import ONE_DAY, Period, times_of
from aqcal.records.spans import Span
from aqcal.records.table import between, value_columns

SENSORS, REFERENCES, STATIONS = KINDS = ("sensors", "references", "stations")
"""The folders of readings. Their tables in the store have the same names."""
MEANS = "means"
FILE = "\tfile"
"""The column that says which file a stored reading came from. No header can clash with it."""
_ROUNDING = 0.01  # share by which two exports of one reading may differ


class Holding(NamedTuple):
    """What all the files hold of one device.

    Attributes
    ----------
    first_columns : sequence of str
        Those of its first month, which later files cannot change.
    pm_sensors : sequence of str
        The kinds of particle sensor that its files name.
    position : Site, optional
        Where its earliest files say that it stands.
    """

    first: np.datetime64
    last: np.datetime64
    columns: Sequence[str]
    first_columns: Sequence[str]
    pm_sensors: Sequence[str]
    position: Site | None

    @property
    def names(self) -> set[str]:
        """Its columns without their units."""
        return {Header.parse(column).name for column in self.columns}

    @property
    def pollutants(self) -> set[str]:
        """The pollutants that its columns name."""
        return {Header.parse(column).quantity for column in self.columns} & POLLUTANTS.keys()


@dataclass(frozen=True)
class Readings:
    """The readings in a store, once the files have been taken in."""

    store: Store
    period: Period

    @cached_property
    def records(self) -> dict[str, dict[str, Holding]]:
        """For each kind, its devices in order."""
        return {kind: dict(self._records(kind)) for kind in KINDS}

    @property
    def sensors(self) -> dict[str, Holding]:
        """The sensors in order."""
        return self.records[SENSORS]

    def _records(self, kind: str) -> Iterator[tuple[str, Holding]]:
        for device, sheets in groupby(self.store.sheets(kind), key=lambda found: found[0][0]):
            facts = [sheet.facts for _, sheet in sheets]
            columns, pm_sensors = (sorted({x for own in facts for x in own[key]}) for key in ("columns", "pm_sensors"))
            first, last = instant_of(facts[0]["span"][0]), instant_of(facts[-1]["span"][1])
            position = next((Site(*own["position"]) for own in facts if own["position"]), None)
            yield device, Holding(first, last, columns, facts[0]["columns"], pm_sensors, position)

    def digests(self, kind: str, devices: Iterable[str], span: Span) -> list[tuple[str, str]]:
        """Of the months that a span touches. They may differ although the span's own rows do not."""
        months = months_of(*span)
        return [
            (name, found) for name in devices for month in months if (found := self.store.digest(kind, (name, month)))
        ]

    def rows(self, kind: str, device: str, span: Span) -> pl.DataFrame | None:
        """A device's rows in a span, without the device and without empty columns; None if it has none."""
        keys = [key for month in months_of(*span) if self.store.digest(kind, key := (device, month))]
        stored = (rows for key in keys if (rows := self.store.read(kind, key)) is not None)
        if not (parts := [part for rows in stored if (part := between(_joined(rows), *span)).height]):
            return None
        rows = pl.concat(parts, how="diagonal")
        return without_empty(rows) if kind in KINDS else rows

    def tables(self, kind: str, devices: Iterable[str], span: Span) -> dict[str, pl.DataFrame]:
        """The `rows` of those devices that have any."""
        return {device: rows for device in devices if (rows := self.rows(kind, device, span)) is not None}

    def files(self, kind: str, devices: Iterable[str], span: Span) -> list[dict[str, str]]:
        """The path and SHA-256 of each file that gives these devices readings in a span."""
        query = """
            SELECT path, sha256, first, last FROM coverage JOIN files USING (file)
            WHERE kind = ? AND device = ? AND month = ? AND state != 'dropped'
        """
        found = {
            (path, sha256)
            for device in devices
            for month in months_of(*span)
            for path, sha256, first, last in self.store.rows(query, kind, device, month)
            if instant_of(first) < span[1] and instant_of(last) >= span[0]
        }
        return [{"name": path, "sha256": sha256} for path, sha256 in sorted(found)]

    def update_means(self) -> None:
        """Average each month of each sensor whose readings have changed, or those just beside it."""
        store, versions = self.store, self.store.versions(SENSORS)
        # A period that starts before midnight may hold the next month's readings.
        months = {*versions, *(month_after(month, -1) for month in versions), *store.versions(MEANS)}
        around = {month: [month_after(month, step) for step in (-1, 0, 1)] for month in months}
        marks = {month: [repr(self.period), *map(versions.get, near)] for month, near in around.items()}
        with store.months_to_check(MEANS, marks) as unsettled:
            wanted = {
                (device, month): self._sources(device, *around[month])
                for month in unsettled
                for device in sorted({key[0] for near in around[month][1:] for key, _ in store.sheets(SENSORS, near)})
            }
            stale = [key for key, facts in wanted.items() if not store.is_made_from(MEANS, key, facts)]
            for key in track(stale, "Averaging"):
                store.write(MEANS, key, self._means(key), wanted[key])
                store.commit_now_and_then()
            for month in unsettled:
                store.keep_only(MEANS, wanted, month)

    def _sources(self, device: str, before: str, month: str, after: str) -> dict[str, str]:
        tail, head = (
            sheet.facts[edge] if (sheet := self.store.sheet(SENSORS, (device, near))) else ""
            for near, edge in ((before, "tail"), (after, "head"))
        )
        return {"from": f"{tail} {self.store.digest(SENSORS, (device, month))} {head}", "period": repr(self.period)}

    def _means(self, key: Key) -> pl.DataFrame | None:
        start, end = month_span(key[1])
        if (rows := self.rows(SENSORS, key[0], (start - ONE_DAY, end + ONE_DAY))) is None:
            return None
        means = average(with_device(rows, key[0]), on_own_clock(self.period, times_of(rows)))
        return without_empty(without(between(means, start, end), "device"))


def edge_digests(rows: pl.DataFrame, month: str) -> dict[str, str]:
    """Of a month's first and last day, which the means of the months beside it read."""
    start, end = month_span(month)
    edges = {"head": between(rows, None, start + ONE_DAY), "tail": between(rows, end - ONE_DAY, None)}
    return {name: digest_of(without_empty(edge)) if edge.height else "" for name, edge in edges.items()}


def merged(rows: pl.DataFrame) -> tuple[pl.DataFrame, list[int]]:
    """One device's rows from several files as one table, and the files that contradict each other.

    Their disputed readings are left out. But a file's last row, which may be unfinished, gives way to a later export.
    """
    table = without(rows, FILE)
    if not overlap(rows):
        return table, []
    disputing: list[int] = []
    if not (table := table.unique(maintain_order=True))["time"].is_unique().all():
        readings, is_last = pl.col(value_columns(table)), pl.col(FILE).is_last_distinct()
        is_outdated = pl.col("\tlast") & (readings.is_not_null() & ~pl.col("\tlast")).any().over("time")
        rows = rows.with_columns(is_last.alias("\tlast")).with_columns(pl.when(~is_outdated).then(readings))
        differs = readings.max() - readings.min() > _ROUNDING * readings.abs().max()
        disputing = rows.filter(pl.any_horizontal(differs.over("time")))[FILE].unique().sort().to_list()
        table = rows.group_by("time", maintain_order=True).agg(pl.when(~differs).then(readings.max()))
    if _has_gaps(table) and not disputing:  # the reader pairs channels whose stamps differ by seconds
        with suppress(InputError):
            table = without(read(with_device(table, "sensor"), format="table").table, "device")
    return table, disputing


def _joined(rows: pl.DataFrame) -> pl.DataFrame:
    return merged(rows)[0] if FILE in rows else rows


def overlap(rows: pl.DataFrame) -> bool:
    """Whether the files of these sorted rows share any time."""
    files, times = rows[FILE].to_numpy(), times_of(rows)
    joins = np.flatnonzero(np.diff(files))
    return len(set(files[joins]) | {files[-1]}) <= len(joins) or bool((times[joins] == times[joins + 1]).any())


def _has_gaps(table: pl.DataFrame) -> bool:
    """Whether files may each hold some of the channels."""
    return any(0.2 * len(column) < column.null_count() < len(column) for column in table)


def without(rows: pl.DataFrame, name: str) -> pl.DataFrame:
    """The table without a column. For thousands of small tables, this is several times as quick as `drop`."""
    return pl.DataFrame([column for column in rows if column.name != name])


def without_empty(rows: pl.DataFrame) -> pl.DataFrame:
    """The table without the columns that hold nothing."""
    return pl.DataFrame([column for column in rows if column.null_count() < len(column) or column.name == "time"])


def with_device(rows: pl.DataFrame, device: str) -> pl.DataFrame:
    """Stored rows as a tidy table."""
    time, *others = rows.get_columns()
    return pl.DataFrame([time, pl.Series("device", [device]).new_from_index(0, rows.height), *others])


def dataset_of(tables: Mapping[str, pl.DataFrame], label: str) -> Dataset:
    """Devices' stored rows as if they had just been read."""
    names = sorted({name for rows in tables.values() for name in value_columns(rows)})
    blank = pl.DataFrame(schema={**schema_of("time device"), **dict.fromkeys(names, pl.Float64)})
    spool = Spool()
    spool.add(pl.concat([blank, *(with_device(tables[name], name) for name in sorted(tables))], how="diagonal"))
    return Dataset(
        spool=spool,
        devices=sorted(tables),
        columns=names,
        paths=[],
        label=label,
        from_pandas=False,
        dropped={},
        notes=[],
        origins={name: name for name in names},
        unused_columns=set(),
        bookkeeping=set(),
        reference_like=set(),
        declaration=None,
        layouts=[],
        positions={},
        zones=set(),
        assumes_celsius=False,
        pm_sensors={},
    )


def stored_monitors(tables: Mapping[str, pl.DataFrame], kind: str, sites: Sites) -> Monitors | None:
    """References' or stations' stored rows as if they had just been read; None if there are none."""
    if not tables:
        return None
    return monitors_of(dataset_of(tables, f"{kind}/"), {name: sites[name] for name in tables if name in sites})
