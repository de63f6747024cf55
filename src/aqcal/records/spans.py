"""Stretches of time, and the rows that fall in them."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from aqcal.arrays import Mask, Times
from aqcal.records.clock import Period

Span: TypeAlias = tuple[np.datetime64, np.datetime64]
"""From its start up to, but not including, its end."""


def runs(rows: Mask) -> list[slice]:
    """Each run of consecutive true rows."""
    edges = np.flatnonzero(np.diff(rows, prepend=False, append=False)).tolist()
    return [slice(first, last) for first, last in zip(edges[::2], edges[1::2], strict=True)]


def extent(rows: Mask) -> slice:
    """From the first true row to the last; empty if there is none."""
    known = np.flatnonzero(rows)
    return slice(int(known[0]), int(known[-1]) + 1) if len(known) else slice(0, 0)


def spans_of(times: Times, period: Period) -> tuple[Span, ...]:
    """The fewest spans that hold exactly the periods with these sorted starts."""
    if not len(times):
        return ()
    ends = times + np.timedelta64(period.length)
    breaks = times[1:] > ends[:-1]
    return tuple(zip(times[np.append(True, breaks)], ends[np.append(breaks, True)], strict=True))


def within(times: Times, spans: Sequence[Span]) -> Mask:
    """Which instants fall in any of the spans, which may overlap."""
    starts, ends = np.sort(np.array(spans, dtype="datetime64[us]").reshape(-1, 2), axis=0).T
    return np.searchsorted(starts, times, side="right") > np.searchsorted(ends, times, side="right")
