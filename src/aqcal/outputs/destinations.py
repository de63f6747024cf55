"""Where a table of calibrated values goes, and in which form."""

import json
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import polars.selectors as cs

from aqcal.data.credits import Credit
from aqcal.data.devices import listing
from aqcal.data.options import OutputOptions
from aqcal.errors import InputError, Remedy, require_choice, spelled
from aqcal.files import (
    STANDARD_OUTPUT,
    TIME_TEXT,
    PathName,
    is_url,
    refuse_overwrite,
    staged_file,
    while_it_is_read,
    write_table,
)
from aqcal.outputs.database import TABLE, Address, connected, long_rows
from aqcal.report.tables import coarsened

FORMS = ("csv", "json", "geojson")
_SUFFIXES = {".parquet": "parquet", ".pq": "parquet"} | {f".{form}": form for form in FORMS}
_DATABASE = "database"


@dataclass(frozen=True)
class Destination:
    """A file, standard output or a database, with the options that suit it."""

    place: Path | Address | None
    form: str
    options: OutputOptions

    @classmethod
    def of(cls, output: PathName, options: OutputOptions) -> "Destination":
        """Read the `output` option. Refuses the options that would have no effect on it."""
        asked = options.get("as_")
        require_choice(asked or "csv", FORMS, what="form of output")
        if is_url(output):
            found = cls(Address.parse(str(output)), _DATABASE, options)
        elif str(output) == STANDARD_OUTPUT:
            found = cls(None, asked or "csv", options)
        elif form := _SUFFIXES.get(Path(output).suffix.lower()):
            found = cls(Path(output), form, options)
        else:  # it is not repeated, in case it was meant as a URL
            raise InputError(
                "Cannot tell the format of the output. End the output's name in .csv, .parquet, .json or "
                ".geojson, or give - for standard output, or a database's URL."
            )
        uses = {"table": _DATABASE, "exact_coordinates": "geojson", "include_private": "geojson", "as_": asked}
        for option in (option for option, form in uses.items() if options.get(option) and form != found.form):
            raise InputError(f"{spelled(option)} has no effect on this output.", Remedy("Leave out {}.", option))
        return found

    @property
    def needs_places(self) -> bool:
        """Whether each row must come with a `latitude` and a `longitude`."""
        return self.form == "geojson"

    @property
    def is_database(self) -> bool:
        """Whether it has a column for each row's `site`."""
        return self.form == _DATABASE

    @property
    def file(self) -> Path | None:
        """The file that is written, if it is one."""
        return self.place.file if isinstance(self.place, Address) else self.place

    def deliver(
        self, parts: Iterable[pl.DataFrame], credits: Sequence[Credit] = (), inputs: Iterable[PathName] = ()
    ) -> list[str]:
        """Write the parts of a table in the layout of calibrated output, whole or not at all. Gives notes."""
        notes: list[str] = []
        if self.options.get("latest"):
            parts = map(latest_rows, parts)  # a device is never spread over two parts
        if self.needs_places:
            parts = _located(parts, notes, exact=bool(self.options.get("exact_coordinates")))
        if isinstance(self.place, Address):
            refuse_overwrite([self.place.file] if self.place.file else [], inputs)
            with connected(self.place, self.options.get("table") or TABLE) as database:
                count = sum(database.put_values(long_rows(part)) for part in parts)
                database.put_credits(credits)
            return [f"Put {count:,} values into the table {database.table} of {self.place}."]
        if self.place is None:
            with TemporaryDirectory() as folder:
                write_form(parts, path := Path(folder, f"values.{self.form}"), credits)
                _print(path)
        else:
            with staged_file(self.place, inputs) as scratch:
                write_form(parts, scratch, credits)
        return notes


def latest_rows(table: pl.DataFrame) -> pl.DataFrame:
    """Each device's last row that has a value or, if none has, its last row."""
    has_value = pl.any_horizontal((cs.float() - cs.by_name("latitude", "longitude", require_all=False)).is_not_null())
    ordered = table.sort(has_value, "time")
    return ordered.unique("device", keep="last").sort("device") if "device" in table else ordered.tail(1)


def _located(parts: Iterable[pl.DataFrame], notes: list[str], *, exact: bool) -> Iterator[pl.DataFrame]:
    unplaced: set[str] = set()
    for part in parts:
        unplaced.update(part.filter(pl.col("latitude").is_null())["device"] if "device" in part else ())
        yield coarsened(part, exact=exact)
    notes += [f"Some rows of {listing(sorted(unplaced))} have no coordinates."] if unplaced else []


def write_form(parts: Iterable[pl.DataFrame], path: Path, credits: Sequence[Credit]) -> None:
    """Write a table's parts in the form that the extension names. JSON and GeoJSON also hold the credits."""
    form = _SUFFIXES[path.suffix.lower()]
    if form not in ("json", "geojson"):
        write_table(parts, path)
        return
    head = {"type": "FeatureCollection"} if form == "geojson" else {}
    opening = head | {"credits": [credit._asdict() for credit in credits], "features" if head else "values": []}
    with path.open("wb") as file:
        file.write(json.dumps(opening, ensure_ascii=False).encode().removesuffix(b"]}"))
        for number, rows in enumerate(rows for part in parts for rows in part.iter_slices(50_000)):
            rows = rows.with_columns(cs.datetime().dt.to_string(TIME_TEXT))
            lines = (_features(rows) if head else rows).write_ndjson().rstrip("\n").replace("\n", ",\n")
            file.write(f"{',' * bool(number)}\n{lines}".encode())
        file.write(b"\n]}\n")


def _features(rows: pl.DataFrame) -> pl.DataFrame:
    """Rows as the features of RFC 7946, which has the longitude first."""
    point = pl.struct(type=pl.lit("Point"), coordinates=pl.concat_list("longitude", "latitude"))
    return rows.select(
        type=pl.lit("Feature"),
        geometry=pl.when(pl.col("latitude").is_not_null()).then(point),
        properties=pl.struct(pl.exclude("latitude", "longitude")),
    )


def _print(path: Path) -> None:
    raw = getattr(sys.stdout, "buffer", None)  # a notebook's output takes only text
    try:
        with while_it_is_read(sys.stdout), path.open("rb") if raw else path.open(encoding="utf-8") as file:
            sys.stdout.flush()
            shutil.copyfileobj(file, raw or sys.stdout)  # type: ignore[misc]
    except OSError as error:
        raise InputError(f"Cannot write to standard output: {error.strerror}.") from error
