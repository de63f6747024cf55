"""A batch's rows, placed: which are data, whose they are, and when they start."""

from dataclasses import dataclass, replace

import polars as pl

from aqcal.errors import Doubt, InputError
from aqcal.readers.batches import Batch
from aqcal.readers.clocks import Clock, Instants, lengths_of, steps_of
from aqcal.readers.devices import at_sites, devices_of, texts_of
from aqcal.readers.findings import Findings, IntervalTable
from aqcal.readers.request import NO_COLUMN, Request
from aqcal.readers.stamps import DAY_TICKS
from aqcal.readers.tables.sheet import OVERFLOW
from aqcal.records.clock import parse_duration

TABLE, INSTRUMENT = "\ttable", "\tinstrument"
"""Working columns, under names that no header can have."""
_BAD_SHARE = 0.05  # more broken rows than this is no accident, but a file that is read wrongly


@dataclass(frozen=True)
class Rows:
    """Cells, and for each row its table's number, device, instrument, and a long table's parameter and unit."""

    cells: pl.DataFrame
    series: pl.DataFrame

    def filter(self, keep: pl.Series) -> "Rows":
        """Only these rows."""
        return Rows(self.cells.filter(keep), self.series.filter(keep))


def rows_of(batch: Batch, request: Request, found: Findings) -> Rows:
    """The batch's rows at the sites asked for, without those that have too many fields."""
    plan, cells = batch.plan, batch.cells
    if plan.columns("device") and request.device_from not in NO_COLUMN:
        device = devices_of(cells, plan, batch.is_text)
    else:
        device = batch.by_row([origin.device for origin in batch.origins], pl.String)
    series = {"device": device, TABLE: batch.by_row([origin.number for origin in batch.origins], pl.UInt32)}
    for role, name in (("instrument", INSTRUMENT), ("parameter", "parameter"), ("unit", "unit")):
        for at in plan.columns(role)[:1]:
            series[name] = texts_of(cells[str(at)])
    if plan.format.parameter_from_filename:
        series["parameter"] = batch.by_row([origin.parameter for origin in batch.origins], pl.String)
    rows = Rows(cells, pl.DataFrame(series))
    if request.sites and not any(reading.site for reading in plan.readings):
        names = [device, *(texts_of(cells[str(at)]) for at in plan.columns("label"))]
        names += [device + "-" + series[INSTRUMENT]] if INSTRUMENT in series else []
        rows = rows.filter(at_sites(names, request.sites, found))
    return _without_long_rows(rows, batch, found)


def _without_long_rows(rows: Rows, batch: Batch, found: Findings) -> Rows:
    """Fields past the header's end come from lines run together, unless a known format always has them."""
    if not batch.is_text or not rows.cells[OVERFLOW].count():
        return rows
    is_long = (rows.cells[OVERFLOW].str.strip_chars() != "").fill_null(False)
    if is_long.sum() > max(1, _BAD_SHARE * len(is_long)):
        if batch.plan.format.recognise:
            return rows
        raise InputError(
            f"{is_long.sum():,} rows of {batch.label} have more fields than its header has names, so values may sit "
            "under the wrong name. Complete the header, or put numbers with a decimal comma in quotes."
        )
    found.drop("row has more fields than the header", is_long.sum())
    return rows.filter(~is_long)


def with_instants(rows: Rows, columns: tuple[int, ...], clock: Clock) -> tuple[Rows, Instants]:
    """The rows that have a time. Blank lines and footers go; many unreadable stamps are an error."""
    instants = clock.instants(rows.cells, columns, rows.series)
    if not instants.ticks.has_nulls():
        return rows, instants
    is_timed = instants.ticks.is_not_null()
    lacking = ~is_timed if instants.is_lost is None else ~is_timed & ~instants.is_lost
    cells, stamps = rows.cells.filter(lacking), instants.stamps.cells.filter(lacking).cast(pl.String).fill_null("")
    texts = [cells[name].cast(pl.String).str.strip_chars(' \t\r"').fill_null("") for name in cells.columns]
    is_filled = pl.select(pl.any_horizontal(text != "" for text in texts)).to_series()
    values = [texts[at].str.contains(r"^[-+]?[\d.,]+$") for at in clock.plan.value_columns]
    is_remark = stamps.str.contains(r"^[^\d]*\p{L}{2}[^\d]*$") | stamps.str.starts_with("#")
    is_broken = pl.select(pl.any_horizontal(stamps.str.contains(r"^\s*\d"), *values) & ~is_remark).to_series()
    broken = int(is_broken.sum())
    if broken > max(1, _BAD_SHARE * rows.cells.height) or (broken and not is_timed.any()):
        raise InputError(
            f"Cannot read the time of {broken:,} of the {rows.cells.height:,} rows in {clock.label}; the first is "
            f"'{stamps.filter(is_broken)[0][:60]}'. Give every row a stamp such as 2025-03-31 14:00, or name the "
            'right column with --column "HEADER=time".'
        )
    if broken:
        clock.found.note(f"{clock.label} has an unreadable time stamp: '{stamps.filter(is_broken)[0][:60]}'.")
    clock.found.drop("time is unreadable", broken)
    clock.found.drop("row is a header, remark or total", (is_filled & ~is_broken).sum())
    is_date = None if instants.stamps.is_date is None else instants.stamps.is_date.filter(is_timed)
    kept = instants._replace(ticks=instants.ticks.filter(is_timed), stamps=instants.stamps._replace(is_date=is_date))
    return rows.filter(is_timed), kept


def with_starts(rows: Rows, clock: Clock) -> tuple[Rows, dict[str, str]]:
    """The rows with a `time` among their series: the start of the interval. Also says how the clock was read."""
    plan, request = clock.plan, clock.request
    rows, instants = with_instants(rows, plan.time.start or plan.time.end, clock)
    ticks, lengths = instants.ticks, _lengths(rows, instants, clock)
    stamps = (
        "start" if all(plan.time) else request.stamps or plan.stamps or ("end" if instants.stamps.has_24 else "start")
    )
    is_dated = instants.stamps.is_date is not None and instants.stamps.is_date.all()
    if stamps == "end" and (request.stamps or not is_dated):
        ticks = ticks - _intervals(rows, ticks, lengths, clock)
        if not (request.stamps or plan.stamps):
            clock.found.note(f"{clock.label} writes midnight as 24:00, so its stamps are read as ends of intervals.")
    rows = replace(rows, series=rows.series.hstack([ticks.alias("time")]))
    if lengths is not None:
        rows = _without_longer_means(rows, lengths, clock)
    return rows, {"zone": instants.zone, "stamps": stamps}


def _lengths(rows: Rows, instants: Instants, clock: Clock) -> pl.Series | None:
    """Each row's length, where the table states it."""
    if all(clock.plan.time):
        quiet = replace(clock, found=Findings(date_orders=clock.found.date_orders))
        lengths = quiet.instants(rows.cells, clock.plan.time.end, rows.series).ticks - instants.ticks
        if (lengths.median() or 0) > 1.1 * DAY_TICKS:  # type: ignore[operator]
            raise IntervalTable(
                f"{clock.label} holds means over several days, such as diffusion tubes, and no time series. "
                "Pass it with --checks."
            )
        return lengths
    return next((lengths_of(rows.cells[str(at)]) for at in clock.plan.columns("duration")), None)


def _intervals(rows: Rows, ticks: pl.Series, lengths: pl.Series | None, clock: Clock) -> pl.Series:
    if lengths is not None and not lengths.has_nulls():
        return lengths
    usual = clock.plan.format.time.get("interval")
    steps = steps_of(ticks, rows.series.drop(TABLE), parse_duration(usual) if usual else None)
    if steps.has_nulls():
        raise Doubt(
            f"The stamps of {clock.label} mark the ends of intervals, but one row does not show how long they are. "
            f"Pass more rows, or {clock.request.flag('stamps')} start.",
            clock.request.option("stamps"),
            "Does the stamp mark the start of its interval?",
            ["start"],
        )
    return steps


def _without_longer_means(rows: Rows, lengths: pl.Series, clock: Clock) -> Rows:
    """Daily means among the hourly ones of the same instrument would pass for hours."""
    keys = [name for name in rows.series.columns if name not in (TABLE, "time")]
    length = pl.col("length")
    is_longer = (length >= DAY_TICKS / 3) & (length > 2 * length.filter(length > 0).min().over(keys))
    longer = rows.series.with_columns(length=lengths).select(is_longer.fill_null(False)).to_series()
    if not longer.any():
        return rows
    clock.found.drop("longer mean among shorter ones", longer.sum())
    return rows.filter(~longer)
