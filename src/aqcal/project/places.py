"""Where each device stood and when: the project's table of sites, which may have dates."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl

from aqcal.calibration.evidence.peers import AT_STATION
from aqcal.data.options import ReadSettings
from aqcal.data.sites import Site, Sites, is_private, nearest, sites_of
from aqcal.errors import InputError, Remedy
from aqcal.project.store import EARLIEST, LATEST, schema_of
from aqcal.records.clock import instant_text, parse_bound, time_column
from aqcal.records.logbook import Logbook
from aqcal.records.spans import Span

Spanning = TypeVar("Spanning")

PLACES = schema_of("site device start end latitude longitude type group private")
"""A device's time at a site. An open start or end is empty."""
_SPELLINGS = {"from": "start", "since": "start", "to": "end", "until": "end", "name": "site", "site_name": "site"}
_SPELLINGS |= {"start_date": "start", "end_date": "end"}
OWN_COLUMNS = (*PLACES, "height", *_SPELLINGS)
"""What a project's table of sites may hold."""


class Stay(NamedTuple):
    """A device's time at a site, whose coordinates may not be known."""

    site: str
    start: np.datetime64 = EARLIEST
    end: np.datetime64 = LATEST
    place: Site | None = None
    private: bool = False


def stays_in(table: pl.DataFrame, source: str, settings: ReadSettings) -> dict[str, list[Stay]]:
    """Each device's stays in order, from a table of sites.

    A row with no end lasts until the device starts elsewhere, or another device starts at its site.
    """
    for typed, name in _SPELLINGS.items():
        table = table.rename({typed: name}) if typed in table and name not in table else table
    found = defaultdict(list)
    for at, row in enumerate(table.iter_rows(named=True)):
        found[row["device"]].append(_stay(row, sites_of(table[at]).get(row["device"]), source, settings))
    found = defaultdict(list, {device: _named(device, sorted(own, key=_start)) for device, own in found.items()})
    everyone = sorted((stay for own in found.values() for stay in own), key=_start)
    placed = {stay.site: stay.place for stay in everyone if stay.place}
    private, arrivals = {stay.site for stay in everyone if stay.private}, defaultdict(list)
    for stay in everyone:
        arrivals[stay.site].append(stay.start)

    def completed(stay: Stay, own: Sequence[Stay]) -> Stay:
        later = [start for start in (*arrivals[stay.site], *map(_start, own)) if start > stay.start]
        end = min([LATEST, *later]) if stay.end == LATEST else stay.end
        return Stay(stay.site, stay.start, end, stay.place or placed.get(stay.site), stay.site in private)

    stays = {device: list(dict.fromkeys(completed(stay, own) for stay in own)) for device, own in found.items()}
    for device, own in stays.items():
        for first, second in pairwise(own):
            if second.start < first.end:
                when = "" if second.start == EARLIEST else f", from {instant_text(second.start)}"
                raise InputError(
                    f"{source} has '{device}' at two sites at once{when}. Give each of its rows a start and, but "
                    "for the last, an end. An end with no time includes that day."
                )
    return stays


def _start(stay: Stay) -> np.datetime64:
    return stay.start


def _stay(row: Mapping[str, Any], place: Site | None, source: str, settings: ReadSettings) -> Stay:
    start, end = (_bound(row.get(side), side, source, settings) for side in ("start", "end"))
    if end <= start:
        raise InputError(f"In {source}, a row of '{row['device']}' ends before it starts. Correct its dates.")
    private = is_private(row.get("private"), source)
    return Stay(str(row.get("site") or "").strip(), start, end, place and Site(*place[:4]), private)


def _bound(text: str | None, side: str, source: str, settings: ReadSettings) -> np.datetime64:
    if not text:
        return EARLIEST if side == "start" else LATEST
    if found := re.fullmatch(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})(?: (\d\d?)(:.*))?", text.strip()):
        (day, month, year), order = map(int, found.groups()[:3]), settings.given.get("date_order")
        if order not in ("dmy", "mdy") and day != month and max(day, month) <= 12:
            question = "Do the dates have the day or the month first?"
            raise InputError(
                f"{source} has the date '{text}', which can be read in two ways.",
                Remedy("Write it as 2025-03-31, or set {}.", "date_order", "dmy", question, ["dmy", "mdy"]),
            )
        day, month = (month, day) if month > 12 or (order == "mdy" and day <= 12) else (day, month)
        text = f"{year}-{month:02}-{day:02}" + (f" {int(found[4]):02}{found[5]}" if found[4] else "")
    try:
        bound = parse_bound(text, settings.timezone, is_end=side == "end")
    except (InputError, OverflowError):
        raise InputError(f"{source} has the {side} '{text}'. Write 2025-03-31 or 2025-03-31 14:00.") from None
    assert bound is not None
    return min(bound, LATEST)


def _named(device: str, stays: Sequence[Stay]) -> list[Stay]:
    """A site with no name is called after its device, and numbered from the second on."""
    places = list(dict.fromkeys(stay.place and stay.place[:2] for stay in stays if not stay.site))

    def name(stay: Stay) -> str:
        number = places.index(stay.place and stay.place[:2]) + 1
        return device if number == 1 else f"{device} ({number})"

    return [stay if stay.site else stay._replace(site=name(stay)) for stay in stays]


def places_table(stays: Mapping[str, Sequence[Stay]]) -> pl.DataFrame:
    """Stays as a table of `PLACES`."""
    listed = [(device, stay) for device in sorted(stays) for stay in stays[device]]
    rows = [(stay.site, device, None, None, *(stay.place or [None] * 4)[:4], stay.private) for device, stay in listed]
    starts, ends = (np.array([stay[side] for _, stay in listed], dtype="datetime64[us]") for side in (1, 2))
    return pl.DataFrame(rows, PLACES, orient="row").with_columns(
        time_column(starts, "start").set(pl.Series(starts == EARLIEST), None),
        time_column(ends, "end").set(pl.Series(ends == LATEST), None),
        type=pl.col("type").replace("", None),
    )


def stays_of(table: pl.DataFrame | None) -> dict[str, list[Stay]]:
    """The inverse of `places_table`."""
    stays = defaultdict(list)
    if table is not None:
        ends = (
            table[side].to_physical().fill_null(int(never.view(np.int64))).to_numpy().view("datetime64[us]")
            for side, never in (("start", EARLIEST), ("end", LATEST))
        )
        for row, start, end in zip(table.iter_rows(named=True), *ends, strict=True):
            stated = row["latitude"], row["longitude"], row["type"] or "", row["group"]
            place = None if row["latitude"] is None else Site(*stated)
            stays[row["device"]].append(Stay(row["site"], start, end, place, row["private"]))
    return dict(stays)


@dataclass(frozen=True)
class Places:
    """Where the devices stand.

    Attributes
    ----------
    listed : mapping of device to stays
        As the table has them. A device that it lacks is a site of its own, where its files say that it is.
    monitors : mapping of name to Site
        The references and stations that have coordinates.
    """

    listed: Mapping[str, Sequence[Stay]]
    monitors: Sites
    logs: Mapping[str, Logbook]

    def monitor_at(self, stay: Stay, names: Iterable[str]) -> str | None:
        """Which of these monitors stands at a site, by its name or its coordinates."""
        if stay.site in (names := list(names)):
            return stay.site
        placed = {name: self.monitors[name] for name in names if name in self.monitors}
        return next(iter(nearest({"": stay.place}, placed, 1, AT_STATION)[""]), None) if stay.place else None

    def stays(self, device: str) -> list[Stay]:
        """A sensor's stays, less its co-locations: those take it away, unless a monitor stands at its site."""
        visits = [(event.start, event.end) for event in self.logs[device].of(device, "colocation")]
        return [
            stay._replace(start=start, end=end)
            for stay in self.listed[device]
            for start, end in outside(stay[1:3], visits if visits and not self.monitor_at(stay, self.monitors) else [])
        ]


def outside(span: Span, holes: Iterable[Span]) -> Iterator[Span]:
    """The parts of a span that none of the holes covers.

    >>> list(outside((0, 10), [(8, 12), (2, 4)]))
    [(0, 2), (4, 8)]
    """
    start, end = span
    for first, last in sorted(holes):
        if start < min(first, end):
            yield start, min(first, end)
        start = max(start, last)
    if start < end:
        yield start, end


def touching(spans: Iterable[Spanning], window: Span) -> list[Spanning]:
    """Those named tuples with a `start` and an `end` that touch a window."""
    return [span for span in spans if span.start < window[1] and span.end > window[0]]  # type: ignore[attr-defined]


def clipped(spans: Iterable[Spanning], window: Span) -> list[Spanning]:
    """The same, cut to the window."""
    first, last = window
    return [span._replace(start=max(span.start, first), end=min(span.end, last)) for span in touching(spans, window)]  # type: ignore[attr-defined]
