"""Means over clock periods, valid where readings cover at least 75% of the period."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from itertools import groupby

import numpy as np
import polars as pl

from aqcal.arrays import Floats, Ints, Times
from aqcal.errors import InputError
from aqcal.records.clock import (
    DAY,
    HOUR,
    MICROSECOND,
    Period,
    duration_text,
    parse_duration,
    standard_offset,
    time_column,
    times_of,
)
from aqcal.records.table import by_device, value_columns

COMPLETENESS = 0.75
LONGEST_COVER = 3
"""An unevenly stepping reading covers the time until the next, up to this many median steps."""
_JITTER = 0.1  # share of a step by which an even logger's stamps may wander
_FEW_READINGS = 5  # too few to tell a slow logger from gaps
_SAMPLE = 20_000  # gaps looked at to find the step


def typical_step(times: Times) -> timedelta | None:
    """The median time between sorted readings, or None if there is only one."""
    gaps = _sampled_gaps(times.view(np.int64))
    return int(np.quantile(gaps, 0.5, method="lower")) * MICROSECOND if len(gaps) else None


def choose_period(average: str | timedelta | None, tables: Iterable[pl.DataFrame], zone: str | None = None) -> Period:
    """The period asked for, else one hour or the coarser side's step if that is longer.

    Periods start on the clock, and whole days at midnight, in the zone's standard time. Where a side already
    holds means of that length, its own stamps set the start, so that both sides cover the same minutes.
    """
    clocks = [_usual_clock(table) for table in tables if table.height]
    times = max(clocks, key=_nominal_step)
    length = max(HOUR, _sample_length(_nominal_step(times))) if average is None else parse_duration(average)
    if length < timedelta(seconds=1):
        raise InputError(f"--average must be at least 1s, not '{average}'.")
    return fitted_to(Period(length, -standard_offset(zone, times[0]) % min(length, DAY)), times)


def fitted_to(period: Period, times: Times, source: str = "the files") -> Period:
    """The period, starting where these readings do if they are means of its length. Refuses coarser readings."""
    step, length = _nominal_step(times), period.length
    if _sample_length(step) > length * (1 + _JITTER) and len(times) > _FEW_READINGS:
        raise InputError(
            f"Means over {period} need readings at least that often, but those in {source} come every "
            f"{duration_text(step)}. Use --average {duration_text(step)} or longer."
        )
    phases = times.view(np.int64) % (length // MICROSECOND) if step and not step % length else np.empty(0)
    if len(phases) and (phases == phases[0]).all() and phases[0] % (timedelta(minutes=15) // MICROSECOND) == 0:
        return Period(length, int(phases[0]) * MICROSECOND)
    return period


def _nominal_step(times: Times) -> timedelta:
    """The step that a logger is set to: gaps only lengthen steps, so it is found among the shorter ones."""
    gaps = np.sort(_sampled_gaps(times.view(np.int64)))
    step = int(gaps[len(gaps) // 4]) * MICROSECOND if len(gaps) else timedelta(0)
    hours = round(step / HOUR)
    return hours * HOUR if hours and abs(step / HOUR - hours) < _JITTER / 2 else step


def _sample_length(step: timedelta) -> timedelta:
    """How long a reading lasts. Filter samples take one day, and are run every second, third or sixth day."""
    return DAY if DAY < step < 7 * DAY and not step % DAY else step


def _usual_clock(table: pl.DataFrame) -> Times:
    """The stamps of a table's middle device by step, so that one sparse device does not set the period."""
    clocks = sorted((times_of(rows) for _, rows in by_device(table)), key=_nominal_step)
    clocks = [times for times in clocks if len(times) > _FEW_READINGS] or clocks
    return clocks[len(clocks) // 2]


def average(table: pl.DataFrame, period: Period, *, completeness: float = COMPLETENESS) -> pl.DataFrame:
    """Means of a tidy table. A period with readings keeps its row, and an incomplete mean is empty."""
    means = [_device_means(rows, period, completeness) for _, rows in by_device(table)]
    return pl.concat(means) if means else table.select("time", "device", *value_columns(table))


def average_parts(parts: Iterable[pl.DataFrame], period: Period) -> Iterator[pl.DataFrame]:
    """One table of means per device, from parts that each hold one device, in device and time order."""
    for _, group in groupby((part for part in parts if part.height), key=lambda part: part["device"][0]):
        means, rows, known = [], next(group), 0
        for following in group:  # noqa: B031
            # The last period may go on in the next part, and the one before it reaches into it: take both again.
            numbers = period.number(times_of(rows))
            finished = _device_means(rows, period, COMPLETENESS)
            means.append(finished[known:-1])
            known = min(1, finished.height - 1)
            again = np.searchsorted(numbers, period.number(times_of(finished))[-1 - known])
            rows = pl.concat([rows[int(again) :], following])
        yield pl.concat([*means, _device_means(rows, period, COMPLETENESS)[known:]])


def period_means(
    times: Times, columns: Sequence[Floats], period: Period, *, completeness: float = COMPLETENESS
) -> tuple[Times, list[Floats]]:
    """The starts of the periods that hold readings, and each column's means in them. Times are sorted."""
    ticks, numbers = times.view(np.int64), period.number(times)
    firsts = np.flatnonzero(np.diff(numbers, prepend=numbers[:1] - 1))
    held = numbers[firsts]
    if not len(held):
        return times, list(columns)
    everything = _coverage(ticks, numbers, held, period)
    means = []
    for values in columns:
        present = np.isfinite(values)
        if present.all():
            mean, coverage = np.add.reduceat(values, firsts) / np.diff(firsts, append=len(values)), everything
        else:
            counts = np.add.reduceat(present, firsts, dtype=np.int64)
            mean = np.add.reduceat(np.where(present, values, 0.0), firsts) / np.where(counts, counts, np.nan)
            # A column that is logged less often than its neighbours has a clock of its own.
            own_clock = present.sum() > 2 and np.quantile(_sampled_gaps(np.flatnonzero(present)), 0.1) > 1
            coverage = (
                _coverage(ticks[present], numbers[present], held, period)
                if own_clock
                else _coverage(ticks, numbers, held, period, present)
            )
        means.append(np.where(coverage >= completeness - 1e-9, mean, np.nan))
    return period.start(held), means


def _device_means(rows: pl.DataFrame, period: Period, completeness: float) -> pl.DataFrame:
    names = value_columns(rows)
    starts, means = period_means(
        times_of(rows), [rows[name].to_numpy() for name in names], period, completeness=completeness
    )
    device = rows["device"].new_from_index(0, len(starts))
    values = (pl.Series(name, mean, nan_to_null=True) for name, mean in zip(names, means, strict=True))
    return pl.DataFrame([time_column(starts), device, *values])


def _sampled_gaps(ticks: Ints) -> Ints:
    stride = max(1, len(ticks) // _SAMPLE) | 1  # odd, so that alternating gaps are both seen
    gaps = ticks[1::stride] - ticks[:-1:stride]
    return gaps[gaps > 0]


def _coverage(ticks: Ints, numbers: Ints, held: Ints, period: Period, present: np.ndarray | None = None) -> Floats:
    """The share of each held period that the present readings cover."""
    length, gaps = period.length // MICROSECOND, _sampled_gaps(ticks)
    step = int(np.quantile(gaps, 0.5, method="lower")) if len(gaps) else length
    multiples = gaps / step
    is_even = not len(gaps) or np.mean(np.abs(multiples - np.maximum(1, multiples.round())) <= _JITTER) >= 0.95
    if is_even or step >= length * (1 - _JITTER):
        counted = numbers if present is None else numbers[present]
        counts = np.searchsorted(counted, held, side="right") - np.searchsorted(counted, held)
        return counts / max(1, round(length / step))
    cover = np.minimum(np.diff(ticks, append=ticks[-1] + step), LONGEST_COVER * step)
    if present is not None:
        cover = cover * present
    before = np.concatenate([[0], np.cumsum(cover)])

    def covered_by(numbered: Ints) -> Ints:
        edges = period.start(numbered).view(np.int64)
        last = np.maximum(np.searchsorted(ticks, edges, side="right") - 1, 0)
        return before[last] + np.clip(edges - ticks[last], 0, cover[last])

    return (covered_by(held + 1) - covered_by(held)) / length
