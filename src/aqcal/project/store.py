"""The store's catalogue: one SQLite file with the runs, the files, the calibrations and each step's tables."""

import hashlib
import json
import sqlite3
from collections.abc import Container, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from importlib.resources import files
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import msgspec
import numpy as np
import polars as pl

from aqcal import __version__
from aqcal.errors import InputError
from aqcal.files import exclusive, plain
from aqcal.records.clock import ONE_MONTH, TIME
from aqcal.records.spans import Span

VERSION = 1
"""The store's format. A release opens every earlier one."""
STORE, CATALOGUE = "store", "catalogue.sqlite"
EARLIEST, LATEST = np.datetime64("0001-01-01", "us"), np.datetime64("9999-01-01", "us")
"""The ends of a span that is open."""
_JSON = json.JSONEncoder(default=plain, sort_keys=True)
_ONE_SHEET = "kind = ? AND device = ? AND month = ?"
_PATIENCE = 120  # seconds to wait for another program that is using the catalogue
_LONGEST_TRANSACTION = 5000  # changed rows
_TYPES: dict[str, Any] = {
    name: kind
    for kind, names in (
        (TIME, "time start end since until first last started finished fitted_from fitted_to"),
        (pl.Float64, "value low high latitude longitude mae mae_before rmse r2"),
        (pl.Int64, "run replaced_by cleared_by ended added revised rows"),
        (pl.Boolean, "private"),
    )
    for name in names.split()
}

Key: TypeAlias = tuple[str, str]
"""A device and a month, such as ``2025-03``."""


@dataclass
class Remarks:
    """What a run has to say. A problem or an alarm needs a person, and makes the exit status 1.

    `unread` names the folders of tables, such as the sites, that could not be read.
    """

    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    alarms: list[str] = field(default_factory=list)
    unread: set[str] = field(default_factory=set)

    def extend(self, other: "Remarks") -> None:
        """Add another step's remarks."""
        self.notes += other.notes
        self.problems += other.problems


class SheetEntry(NamedTuple):
    """What the catalogue knows of one step's table for a device and month.

    Attributes
    ----------
    digest : str
        Of its rows; empty if it has none.
    facts : mapping
        What it was made from, or for readings what they hold.
    """

    digest: str
    facts: Mapping[str, Any]
    run: int


def schema_of(columns: str) -> pl.Schema:
    """A table's columns with their types. A name has one type in all of a project's tables, and most are text."""
    return pl.Schema({name: _TYPES.get(name, pl.String) for name in columns.split()})


def now() -> np.datetime64:
    """The present, in UTC."""
    return np.datetime64(datetime.now(UTC).replace(tzinfo=None), "us")


def text_of(instant: np.datetime64 | None) -> str | None:
    """An instant as the catalogue holds it. An open end is None."""
    return None if instant is None or instant in (EARLIEST, LATEST) else plain(instant)


def stamp_of(instant: np.datetime64) -> str:
    """An instant to the microsecond, which tells runs apart."""
    return f"{np.datetime_as_string(instant, 'us')}Z"


def instant_of(text: str | None, otherwise: np.datetime64 = EARLIEST) -> np.datetime64:
    """The inverse of `text_of`."""
    return np.datetime64(text.removesuffix("Z"), "us") if text else otherwise


def month_span(month: str) -> Span:
    """The start of a month, or of a year, and that of the next."""
    first = np.datetime64(month)
    return first.astype("datetime64[us]"), (first + ONE_MONTH).astype("datetime64[us]")


def month_after(month: str, steps: int = 1) -> str:
    """The month so many after another.

    >>> month_after("2025-01", -1)
    '2024-12'
    """
    return str(np.datetime64(month) + steps * ONE_MONTH)


def months_of(start: np.datetime64, end: np.datetime64) -> list[str]:
    """The months that a span touches.

    >>> months_of(np.datetime64("2024-12-31", "us"), np.datetime64("2025-02-01", "us"))
    ['2024-12', '2025-01']
    """
    first, last = (instant.astype("datetime64[M]") for instant in (start, end - np.timedelta64(1, "us")))
    return np.arange(first, last + ONE_MONTH, ONE_MONTH).astype(str).tolist()


def digest_of(*things: Any) -> str:
    """A digest of tables and plain values that does not depend on the versions of libraries."""
    digest = hashlib.sha256()
    for thing in things:
        if not isinstance(thing, pl.DataFrame):
            digest.update(_JSON.encode(thing).encode())
            continue
        for column in sorted(thing.get_columns(), key=lambda column: column.name):
            digest.update(column.name.encode())
            if column.dtype == pl.String:
                digest.update(msgspec.json.encode(column.to_list()))
            else:
                numbers = column.to_numpy()
                digest.update(
                    (np.where(np.isnan(numbers), np.inf, numbers) if column.dtype.is_float() else numbers).tobytes()
                )
    return digest.hexdigest()[:20]


@dataclass
class Store:
    """An open catalogue. Differences count once they are committed, all together or not at all."""

    folder: Path
    db: sqlite3.Connection
    _committed: int = 0

    @cached_property
    def run(self) -> int:
        """This run's number. It is entered when it is first needed, so a run that changes nothing leaves no trace."""
        query = "INSERT INTO runs (started, version) VALUES (?, ?) RETURNING run"
        return int(self.rows(query, stamp_of(now()), __version__)[0][0])

    @property
    def has_begun(self) -> bool:
        """Whether this run has changed anything."""
        return "run" in vars(self)

    def rows(self, query: str, *values: Any) -> list[Any]:
        """Do one statement, and give its rows."""
        return self.db.execute(query, values).fetchall()

    def table(self, query: str, *values: Any) -> pl.DataFrame:
        """A query's rows, with the types of `schema_of`."""
        cursor = self.db.execute(query, values)
        schema = schema_of(" ".join(name for name, *_ in cursor.description))
        times = [name for name, kind in schema.items() if kind == TIME]
        found = pl.DataFrame(cursor.fetchall(), {**schema, **dict.fromkeys(times, pl.String)}, orient="row")
        return found.with_columns(pl.col(times).str.to_datetime("%Y-%m-%dT%H:%M:%S%.fZ", time_zone="UTC"))

    def recall(self, key: str) -> Any:
        """What was remembered under this key, or None."""
        return next((json.loads(text) for (text,) in self.rows("SELECT value FROM memory WHERE key = ?", key)), None)

    def remember(self, key: str, value: Any) -> None:
        """Keep plain values for later runs."""
        if self.recall(key) != (value := plain(value)):
            self.rows("INSERT OR REPLACE INTO memory VALUES (?, ?)", key, json.dumps(value))

    def sheets(self, kind: str, month: str | None = None) -> Iterator[tuple[Key, SheetEntry]]:
        """One step's tables, or those of one month, by device and month."""
        query = """
            SELECT device, month, digest, facts, run FROM sheets WHERE kind = ? AND month = coalesce(?, month)
            ORDER BY device, month
        """
        for device, own, digest, facts, run in self.rows(query, kind, month):
            yield (device, own), SheetEntry(digest, msgspec.json.decode(facts), run)

    def sheet(self, kind: str, key: Key) -> SheetEntry | None:
        """What is known of one table, if it is there."""
        found = self.rows(f"SELECT digest, facts, run FROM sheets WHERE {_ONE_SHEET}", kind, *key)
        return next((SheetEntry(digest, msgspec.json.decode(facts), run) for digest, facts, run in found), None)

    def digest(self, kind: str, key: Key) -> str:
        """Of one table's rows; empty if there are none."""
        return found[0][0] if (found := self.rows(f"SELECT digest FROM sheets WHERE {_ONE_SHEET}", kind, *key)) else ""

    def is_made_from(self, kind: str, key: Key, facts: Mapping[str, Any]) -> bool:
        """Whether a table is up to date."""
        return (sheet := self.sheet(kind, key)) is not None and sheet.facts == facts

    def versions(self, kind: str) -> dict[str, list[int]]:
        """For each month of a step, numbers that change whenever one of its tables is written or removed."""
        query = "SELECT month, count(*), max(run) FROM sheets WHERE kind = ? GROUP BY month"
        return {month: numbers for month, *numbers in self.rows(query, kind)}

    @contextmanager
    def months_to_check(self, kind: str, marks: Mapping[str, Any]) -> Iterator[list[str]]:
        """The months whose mark has changed since a step last finished, so that settled years cost a night nothing.

        A month's mark is plain values that change whenever anything does that the step reads for it.
        """
        known = self.recall(key := f"marks of {kind}") or {}
        digests = {month: digest_of(mark, __version__) for month, mark in sorted(marks.items())}
        yield [month for month, digest in digests.items() if known.get(month) != digest]
        if digests or known:
            self.remember(key, digests)

    def read(self, kind: str, key: Key) -> pl.DataFrame | None:
        """One table's rows, if it has any."""
        query = f"SELECT arrow FROM sheets JOIN contents USING (sheet) WHERE {_ONE_SHEET}"
        return next((pl.read_ipc_stream(found) for (found,) in self.rows(query, kind, *key)), None)

    def write(
        self, kind: str, key: Key, rows: pl.DataFrame | None, facts: Mapping[str, Any], digest: str | None = None
    ) -> None:
        """Keep a table in place of the earlier one. Its `digest` is that of its rows, unless one is given."""
        rows = None if rows is None or rows.is_empty() else rows
        sheet = SheetEntry(digest or ("" if rows is None else digest_of(rows)), facts, self.run)
        self.remove(kind, key)
        query = "INSERT INTO sheets VALUES (NULL, ?, ?, ?, ?, ?, ?) RETURNING sheet"
        ((number,),) = self.rows(query, kind, *key, sheet.digest, json.dumps(facts), sheet.run)
        if rows is not None:
            rows.rechunk().write_ipc_stream(arrow := BytesIO(), compression="zstd")
            self.rows("INSERT INTO contents VALUES (?, ?)", number, arrow.getbuffer())

    def remove(self, kind: str, key: Key) -> None:
        """Drop a table, if it is there."""
        for (number,) in self.rows(f"SELECT sheet FROM sheets WHERE {_ONE_SHEET}", kind, *key):
            self.rows("DELETE FROM sheets WHERE sheet = ?", number)
            self.rows("DELETE FROM contents WHERE sheet = ?", number)

    def commit_now_and_then(self) -> None:
        """Between two tables of a long step: commit, if many have been written, so that readers need not wait."""
        if self.db.total_changes > self._committed + _LONGEST_TRANSACTION:
            self.db.commit()
            self._committed = self.db.total_changes

    def keep_only(self, kind: str, keys: Container[Key], month: str | None = None) -> None:
        """Drop a step's other tables, or those of one month."""
        for key, _ in self.sheets(kind, month):
            if key not in keys:
                self.remove(kind, key)


@contextmanager
def opened(project: Path, *, create: bool = False) -> Iterator[Store]:
    """A project's store. One that has never run is empty, and is put on disk only if `create` is set."""
    folder = project / STORE
    path = folder / CATALOGUE
    with _store_errors(folder), ExitStack() as connections:
        db = connections.enter_context(closing(_connection(path if create or path.exists() else None)))
        ((version,),) = db.execute("PRAGMA user_version")
        if version > VERSION:
            raise InputError(
                f"{folder} has format version {version}, from a newer aqcal; this one reads up to {VERSION}. "
                "Upgrade aqcal."
            )
        if not version and any(folder.glob("values/*.parquet")):
            raise InputError(
                f"{path} is missing or empty, but the values are there. Restore it from a backup, or move "
                f"{folder} away to start the history anew."
            )
        if not version:
            db = db if create else connections.enter_context(closing(_connection(None)))
            schema = files(__package__).joinpath("catalogue.sql").read_text(encoding="utf-8")
            db.executescript(f"BEGIN; {schema} PRAGMA user_version = {VERSION}; COMMIT;")
        with db:
            yield Store(folder, db)


def _connection(path: Path | None) -> sqlite3.Connection:
    db = sqlite3.connect(path or ":memory:", timeout=_PATIENCE)
    db.execute("PRAGMA cache_spill = -64000")  # KiB: readers are shut out only once a step's changes outgrow this
    return db


@contextmanager
def locked(project: Path) -> Iterator[None]:
    """Shut out other runs. The system frees the lock when the process ends, however it ends."""
    folder = project / STORE
    with _store_errors(folder), exclusive(folder / "lock", f"Another run of {project} is under way."):
        yield


@contextmanager
def _store_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        raise InputError(
            f"Cannot use {folder}: {getattr(error, 'strerror', None) or error}. Nothing was lost. "
            "Check the free space and your rights, and run again."
        ) from error
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise
        raise InputError(f"{folder / CATALOGUE} is damaged: {error}. Restore {folder} from a backup.") from error
