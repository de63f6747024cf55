"""Taking in the files that are new or have changed, each by itself, so that a bad one stops no other."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from aqcal.data.campaign import Campaign, load
from aqcal.data.devices import listing
from aqcal.data.monitors import read_monitors
from aqcal.data.options import headers_named, names_in
from aqcal.errors import InputError, Remedy
from aqcal.files import REPORT, SUMMARY, is_about_a_download, sha256_of
from aqcal.pollutants import Header
from aqcal.progress import track
from aqcal.project.readings import FILE, KINDS, SENSORS, edge_digests, merged, overlap, without_empty
from aqcal.project.settings import SETTINGS_FILE, ProjectSettings
from aqcal.project.store import Key, Remarks, Store, digest_of, text_of
from aqcal.readers import Dataset
from aqcal.records.clock import times_of
from aqcal.records.table import UNNAMED, by_device, value_columns

_NOT_DATA = (".md", ".pdf", ".doc", ".docx", ".png", ".jpg", ".jpeg", ".toml", ".part", ".tmp", ".ini", ".db")
_BATCH_CELLS = 10_000_000  # readings that wait in memory before they are stored
_CELLS_A_TABLE = 1000  # about the memory that an empty table takes
_SHORTEST_TABLE = 4096  # bytes above which a file is more than a header
_Parts: TypeAlias = Iterator[tuple[str, pl.DataFrame]]


class _Known(NamedTuple):
    file: int
    sha256: str
    stat: str
    options: str


def files_in(project: Path, folder: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """The path in the project of each file under a folder, but for hidden ones, documents and unfinished downloads."""
    with os.scandir(project / folder) as entries:
        for entry in entries:
            if entry.name.startswith((".", "~$", "__MACOSX")) or entry.name.lower().endswith(_NOT_DATA):
                continue
            if entry.is_dir() and os.access(entry, os.R_OK | os.X_OK):
                yield from files_in(project, f"{folder}/{entry.name}")
            elif entry.name not in (SUMMARY, REPORT) or not is_about_a_download(Path(entry)):
                yield f"{folder}/{entry.name}", entry


def is_blank(path: Path) -> bool:
    """Whether a text file holds a header at most."""
    if path.suffix.lower() not in (".csv", ".tsv", ".txt") or path.stat().st_size > _SHORTEST_TABLE:
        return False
    return sum(bool(line.strip(b" \t,;")) for line in path.read_bytes().splitlines()) <= 1


def enter_file(
    store: Store, path: str, sha256: str, stat: str = "", options: str = "", dropped: Mapping[str, int] | None = None
) -> int:
    """Put a version of a file in the catalogue, and give its number."""
    query = "INSERT INTO files VALUES (NULL, ?, ?, 'current', ?, NULL, ?, ?, ?) RETURNING file"
    return int(store.rows(query, path, sha256, store.run, stat, options, json.dumps(dropped or {}))[0][0])


@dataclass
class Intake:
    """One run's pass over the folders of readings. `taken` counts the files that it read."""

    project: Path
    settings: ProjectSettings
    store: Store
    remarks: Remarks
    taken: int = 0
    _waiting: dict[tuple[str, Key], list[pl.DataFrame]] = field(default_factory=lambda: defaultdict(list))
    _cells: int = 0
    _dropped: Counter[str] = field(default_factory=Counter)
    _columns: set[str] = field(default_factory=set)
    _digests: dict[tuple[Any, ...], str] = field(default_factory=dict)
    _notes: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def take_in(self, forget: Sequence[str] = ()) -> None:
        """Bring the stored readings up to date with the folders, and drop those of the gone files to `forget`."""
        changed, gone, present = self._differences()
        failed = defaultdict(list)
        moved = {(known.sha256, known.options): path for path, known in gone.items()}
        for path, stat, known in track(iter(sorted(changed)), "Reading", len(changed)):
            try:
                sha256, options = _hash(self.project / path), self._options_digest(path)
                if known is None and self._may_move(path) and (sha256, options) in moved:
                    known = gone.pop(moved.pop((sha256, options)))
                if known and (known.sha256, known.options) == (sha256, options):
                    self.store.rows("UPDATE files SET path = ?, stat = ? WHERE file = ?", path, stat, known.file)
                else:
                    self._take(path, _Known(0, sha256, stat, options), known)
            except InputError as error:
                failed[str(error).replace(Path(path).name, "the file")].append(path.encode(errors="replace").decode())
            if self._cells > _BATCH_CELLS:
                self._store_waiting()
                self.store.db.commit()
        self._keep(gone)
        self._forget(forget)
        self._store_waiting()
        self.store.db.commit()
        self.remarks.problems += [
            f"Not read: {listing(paths)}. {cause[0].upper()}{cause[1:]}" for cause, paths in failed.items()
        ]
        self.remarks.problems += self._disputes()
        self.remarks.notes += [f"Dropped {number:,}: {reason}." for reason, number in (+self._dropped).items()]
        self.remarks.notes += self._unused_settings(is_all_read=0 < self.taken == present)
        self.remarks.notes += [f"{listing(paths, 3)}: {note}" for note, paths in self._notes.items() if paths]

    def _differences(self) -> tuple[list[tuple[str, str, _Known | None]], dict[str, _Known], int]:
        """The files that are new or may have changed, with their stat; those that have gone; and how many are there.

        Years of daily files are many, so one that is as it was costs only a look at it.
        """
        current = "FROM files WHERE state = 'current' AND options != ''"
        seen, changed, present = dict(self.store.db.execute(f"SELECT path, stat || options {current}")), [], 0

        def known(path: str) -> _Known:
            return _Known(*self.store.rows(f"SELECT file, sha256, stat, options {current} AND path = ?", path)[0])

        for kind in KINDS:
            usual = cache(partial(self._options_digest, f"{kind}/"))
            for path, entry in files_in(self.project, kind) if (self.project / kind).is_dir() else ():
                before, stat, present = seen.pop(path, None), _stat(entry), present + 1
                if before != stat + (self._options_digest(path) if self.settings.reading.files else usual()):
                    changed.append((path, stat, None if before is None else known(path)))
        return changed, {path: known(path) for path in seen}, present

    def _options_digest(self, path: str) -> str:
        """Of all the settings that bear on how a file is read."""
        reading, kind = self.settings.reading, path.partition("/")[0]
        key = kind, *(fnmatchcase(path, table.match) for table in reading.files)
        if key not in self._digests:
            settings, options = reading.settings_for(path), reading.options_for(path)
            used = settings.for_sensors() if kind == SENSORS else settings.for_monitors()
            own = options.get("device"), options.get("shift"), self.settings.calibration.signals
            declared = self.project / (used.get("format") or "")
            declaration = sha256_of(declared) if declared.is_file() else None
            self._digests[key] = digest_of(kind, used, own if kind == SENSORS else None, declaration)
        return self._digests[key]

    def _unused_settings(self, *, is_all_read: bool) -> Iterator[str]:
        """Name what matches no file. A column is known to be in none only when all have just been read."""
        reading = self.settings.reading
        for number, table in enumerate(reading.files, 1):
            if not any(key[number] for key in self._digests) and not table.match.startswith(("log", "checks", "sites")):
                yield f"No file matches '{table.match}' of [[reading.files]]."
        if is_all_read and (unused := headers_named(reading.column) - self._columns):
            yield f"No file of readings has the column {listing(sorted(unused))}, which {SETTINGS_FILE} names."

    def _may_move(self, path: str) -> bool:
        """Whether the same bytes give the same readings under any name."""
        options = self.settings.reading.options_for(path)
        return {options.get("device_from"), options.get("reference_device_from")}.isdisjoint({"filename", "folder"})

    def _take(self, path: str, version: _Known, known: _Known | None) -> None:
        """Read a file in place of its earlier version. If it cannot be read, the earlier one stays."""
        query = "SELECT file, sha256, stat, options FROM files WHERE state = 'kept' AND path = ? ORDER BY file DESC"
        known = known or next((_Known(*row) for row in self.store.rows(query, path)), None)  # it may have come back
        if is_blank(self.project / path) and not (known and self._coverage(known.file)):
            self._notes["It holds no readings."].append(path)
            file = enter_file(self.store, path, *version[1:])
        else:
            dataset, parts = self._read(path, path.partition("/")[0])
            file = enter_file(self.store, path, *version[1:], dataset.dropped)
            self._hold(file, path.partition("/")[0], dataset, parts)
            self.taken += 1
            self._columns |= headers_named(self.settings.reading.column) - dataset.unused_columns
            self._dropped.update(dataset.dropped)
            for note in dataset.notes:
                self._notes[note.replace(Path(path).name, "the file")].append(path)
        if known:
            has_rolled_on = known.options == version.options and self._has_rolled_on(known.file, file)
            self._set_state(known.file, "kept" if has_rolled_on else "dropped")
            self._notes["It now starts later. Its earlier readings are kept."] += [path] * has_rolled_on

    def _hold(self, file: int, kind: str, dataset: Dataset, parts: _Parts) -> None:
        """Put a file's readings with those that wait to be stored."""
        query = "INSERT INTO coverage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET last = excluded.last"
        positions = {row[0]: row[1:] for row in dataset.sites.rows()}
        other = {"other"} if dataset.plain_pm == {"other"} and not dataset.pm_sensors else set()
        for key, rows in (found for part in parts for found in _by_month(*part)):
            if self._cells > 2 * _BATCH_CELLS:
                self._store_waiting()
            ends = map(text_of, times_of(rows)[[0, -1]])
            name = key[0] if key[0] in dataset.devices else UNNAMED
            kinds = " ".join(sorted(dataset.pm_sensors.get(name, other)))
            self.store.rows(query, file, kind, *key, *ends, *positions.get(name, (None, None)), kinds)
            self._waiting[kind, key].append(rows.hstack([pl.Series(FILE, np.full(rows.height, file))]))
            self._cells += rows.height * rows.width + _CELLS_A_TABLE

    def _read(self, path: str, kind: str) -> tuple[Dataset, _Parts]:
        options = self.settings.reading.options_for(path)
        for name in ("format", "reference_format"):
            if (declared := self.project / options.get(name, "")).is_file():
                options[name] = str(declared)
        if kind != SENSORS:
            settings = self.settings.reading.settings_for(path).replacing(
                reference_format=options.get("reference_format")
            )
            monitors = read_monitors(self.project / path, settings)
            for header in monitors.measured.values():
                monitors.require_unit(header)
            columns = ["time", *self._signals(monitors.dataset, value_columns(monitors.table))]
            return monitors.dataset, ((name, rows[columns]) for name, rows in by_device(monitors.table))
        device = options.pop("device", None)
        campaign: Campaign = load(self.project / path, remembered=options.pop("column", None), **options)
        if UNNAMED in campaign.sensors.devices and not device:
            question = "Where is the name of the sensor that these files are from?"
            raise InputError(
                "Its rows name no device.",
                Remedy(
                    "Give each sensor a folder, and set {}.", "device_from", "folder", question, ["folder", "filename"]
                ),
                Remedy("If the project has one sensor, set {}.", "device", "NAME"),
            )
        columns = ["time", *self._signals(campaign.sensors, campaign.sensors.columns)]
        return campaign.sensors, ((part["device"][0] or device, part[columns]) for part in campaign.readings())

    def _signals(self, dataset: Dataset, columns: Sequence[str]) -> list[str]:
        """The columns to keep: no counters, coordinates or batteries, unless the settings name them."""
        wanted = {word.casefold() for word in names_in(self.settings.calibration.signals)}
        return [
            name
            for name in columns
            if name not in dataset.bookkeeping | dataset.reference_like
            or wanted & {name.casefold(), Header.parse(name).name, dataset.origins.get(name, name).casefold()}
        ]

    def _coverage(self, file: int) -> list[tuple[str, str, str, str, str]]:
        return self.store.rows("SELECT kind, device, month, first, last FROM coverage WHERE file = ?", file)

    def _has_rolled_on(self, old: int, new: int) -> bool:
        """Whether a file is an export of the latest days, and not a correction: it starts and ends later than
        before, and gives mostly the same readings where the two versions overlap."""
        before, after = self._coverage(old), self._coverage(new)
        starts, ends = (
            [ends(row[at] for row in rows) for rows in (before, after) if rows] for ends, at in ((min, 3), (max, 4))
        )
        if len(starts) < 2 or starts[1] <= starts[0] or ends[1] <= ends[0]:
            return False
        shared = same = 0
        for kind, device, month in {row[:3] for row in before} & {row[:3] for row in after}:
            stored, waiting = self.store.read(kind, (device, month)), self._waiting[kind, (device, month)]
            rows = pl.concat([*([] if stored is None else [stored]), *waiting], how="diagonal")
            rows = rows.filter(pl.col(FILE).is_in([old, new])).drop(FILE)
            shared += rows.height - rows["time"].n_unique()
            same += rows.height - rows.n_unique()
        return 2 * same >= shared

    def _set_state(self, file: int, state: str, *, touch: bool = True) -> None:
        self.store.rows("UPDATE files SET state = ?, ended = ? WHERE file = ?", state, self.store.run, file)
        for kind, device, month, _, _ in self._coverage(file):
            sheet = self.store.sheet(kind, (device, month))
            if touch or (sheet and sheet.facts["overlap"]):
                self._waiting.setdefault((kind, (device, month)), [])

    def _keep(self, gone: Mapping[str, _Known]) -> None:
        """A file that has gone may only have been archived, or its drive may be down. So its readings stay."""
        for known in gone.values():
            self._set_state(known.file, "kept", touch=False)
        if gone:
            self.remarks.notes.append(
                f"Gone from the folder: {listing(sorted(gone), 3)}. The readings are kept. To withdraw a file's "
                "readings, run once with 'forget' and its path."
            )

    def _forget(self, patterns: Sequence[str]) -> None:
        kept = self.store.rows("SELECT file, path FROM files WHERE state = 'kept'") if patterns else []
        for pattern in patterns:
            files = [file for file, path in kept if path == pattern or fnmatchcase(path, pattern)]
            if not files:
                self.remarks.problems.append(
                    f"Nothing to forget: no file that has gone matches '{pattern}'. Remove the file first, and give "
                    f"its path from the folder of {SETTINGS_FILE}, such as sensors/unit7.csv."
                )
            for file in files:
                self._set_state(file, "dropped")

    def _store_waiting(self) -> None:
        query = """
            SELECT file, state, latitude, longitude, pm_sensors FROM coverage JOIN files USING (file)
            WHERE kind = ? AND device = ? AND month = ? AND state != 'dropped' ORDER BY first, path
        """
        while self._waiting:
            (kind, key), parts = self._waiting.popitem()
            files, stored = self.store.rows(query, kind, *key), self.store.read(kind, key)
            if not files:
                self.store.remove(kind, key)
                continue
            rows = pl.concat([*([] if stored is None else [stored]), *parts], how="diagonal")
            numbers = rows[FILE].to_numpy()
            order = np.lexsort((numbers, times_of(rows).view(np.int64)))
            order = order[np.isin(numbers[order], [file for file, *_ in files])]
            rows = rows if np.array_equal(order, np.arange(rows.height)) else rows[order]
            rows = without_empty(_without_outdated(rows, [file for file, state, *_ in files if state == "kept"]))
            table, disputing = merged(rows)
            facts = {
                "span": [text_of(instant) for instant in times_of(rows)[[0, -1]]],
                "columns": sorted(value_columns(rows)),
                "position": next((list(row[2:4]) for row in files if row[2] is not None), None),
                "pm_sensors": sorted({word for row in files for word in row[4].split()}),
                "overlap": overlap(rows),
                "disputed": disputing,
            }
            self.store.write(kind, key, rows, facts | edge_digests(table, key[1]), digest_of(table))
        self._cells = 0

    def _disputes(self) -> Iterator[str]:
        """Name the files that give a device different readings at the same times."""
        disputed = defaultdict(set)
        query = """
            SELECT device, facts FROM sheets WHERE kind IN (?, ?, ?) AND json_array_length(facts, '$.disputed')
        """
        for device, facts in self.store.rows(query, *KINDS):
            files = json.loads(facts)["disputed"]
            paths = {self.store.rows("SELECT path FROM files WHERE file = ?", file)[0][0] for file in files}
            disputed[listing(sorted(paths))].add(device)
        for names, devices in sorted(disputed.items()):
            yield (
                f"{names} give {listing(sorted(devices))} different readings at the same times, which are left out. "
                "Remove the file that is wrong, or save the corrected one under its name."
            )


def _stat(entry: os.DirEntry[str]) -> str:
    """What tells that a file may have changed. A copy can keep the time of the content, but not that of the change."""
    try:
        found = entry.stat()
    except OSError:  # it is named when it is read
        return "?"
    return f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"


def _hash(path: Path) -> str:
    try:
        str(path).encode()
        if path.is_file():
            return sha256_of(path)
    except OSError as error:
        raise InputError(f"{error.strerror}.") from error
    except UnicodeError:
        raise InputError("Its name is not in UTF-8. Rename it.") from None
    raise InputError("It is no ordinary file, or a folder that may not be opened.")


def _by_month(device: str, rows: pl.DataFrame) -> Iterator[tuple[Key, pl.DataFrame]]:
    months, firsts = np.unique(times_of(rows).astype("datetime64[M]"), return_index=True)
    for month, first, last in zip(months, firsts, [*firsts[1:], rows.height], strict=True):
        yield (device, str(month)), rows[int(first) : int(last)]


def _without_outdated(rows: pl.DataFrame, kept: Sequence[int]) -> pl.DataFrame:
    """The rows, where a file that has gone gives way to a reading at the same time in one that is there."""
    if not kept or not overlap(rows):
        return rows
    is_gone, readings = pl.col(FILE).is_in(kept), pl.col(value_columns(rows))
    is_outdated = is_gone & (readings.is_not_null() & ~is_gone).any().over("time")
    rows = rows.with_columns(pl.when(~is_outdated).then(readings))
    return rows.filter(~is_gone | pl.any_horizontal(readings.is_not_null()))
