"""Long traces cut down to what a screen can show, with every peak and outlier still there.

A trace asks for this with a key ``thin``: ``line``, ``cloud``, or ``band``, whose `y` has a low and a high column.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from aqcal.arrays import Floats, Ints, Mask
from aqcal.report.figures.style import Spec

FEWEST = 24
"""No trace is cut to fewer points."""


def fair_share(sizes: Iterable[int], budget: int) -> int:
    """The largest limit on each size that keeps their sum within the budget.

    >>> fair_share([100, 5000, 9000], 1100)
    500
    """
    ordered = sorted(sizes)
    for done, size in enumerate(ordered):
        if size * (len(ordered) - done) > budget:
            return max(FEWEST, budget // (len(ordered) - done))
        budget -= size
    return max([FEWEST, *ordered])


def thinned(trace: Mapping[str, Any], limit: int) -> list[Spec]:
    """Plotly traces that draw this one with about `limit` points at most."""
    rest = {key: value for key, value in trace.items() if key != "thin"}
    match trace.get("thin"):
        case "line":
            return _line(rest, limit)
        case "band":
            return [rest | _outline(rest["x"], rest["y"], limit)]
        case "cloud":
            return [_take(rest, cloud_rows(_as_numbers(rest["x"]), rest["y"], limit), len(rest["y"]))]
    return [rest]


def cloud_rows(x: Floats, y: Floats, limit: int) -> Ints:
    """The four extremes, a point from each occupied cell of a grid, and a random sample that shows the density."""
    rows = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if len(rows) <= limit:
        return rows
    x, y = x[rows], y[rows]
    side = int((limit / 2) ** 0.5)
    _, spread = np.unique(_bins(x, side) * side + _bins(y, side), return_index=True)
    kept = np.union1d(spread, [x.argmin(), x.argmax(), y.argmin(), y.argmax()])
    return rows[np.union1d(kept, np.random.default_rng(0).choice(len(rows), limit - len(kept), replace=False))]


def line_rows(x: Floats, y: Floats, limit: int) -> tuple[Ints, Mask]:
    """The lowest and highest point of each slice of x, and whether a gap follows each.

    Once points are dropped, a gap narrower than a slice is closed: it would be thinner than the line.
    """
    known = np.isfinite(y)
    rows = np.flatnonzero(known)
    apart: Mask | bool = True
    if len(rows) > limit:
        slices = _bins(np.maximum.accumulate(x[rows]), limit // 2)  # clocks go back in autumn
        kept = np.union1d(_first_highest(y[rows], slices), _first_highest(-y[rows], slices))
        rows, apart = rows[kept], np.diff(slices[kept], append=0) > 1
    missing = np.cumsum(~known)[rows]
    return rows, (np.diff(missing, append=missing[-1:]) > 0) & apart


def _line(trace: Spec, limit: int) -> list[Spec]:
    rows, gap = line_rows(_as_numbers(trace["x"]), trace["y"], limit)
    x, y = trace["x"][rows], trace["y"][rows]
    after = np.flatnonzero(gap)
    line = trace | {"x": np.insert(x, after + 1, x[after]), "y": np.insert(y, after + 1, np.nan)}
    lonely = np.r_[True, gap[:-1]] & np.r_[gap[:-1], True]
    if trace["mode"] != "lines" or not len(rows) or not lonely.any():
        return [line]
    # A value between two gaps has no line to lie on.
    dots = {"x": x[lonely], "y": y[lonely], "mode": "markers", "marker": {"size": 3, "color": trace["line"]["color"]}}
    together = {"legendgroup": trace["name"], "name": trace["name"]}
    return [line | together, dots | together | {"showlegend": False}]


def _outline(x: np.ndarray, ends: Floats, limit: int) -> Spec:
    """A closed shape round each unbroken stretch of a band."""
    known = np.isfinite(ends).all(axis=1)
    rows = np.flatnonzero(known)
    if not len(rows):
        return {"x": [], "y": []}
    place, low, high = x[rows], ends[rows, 0], ends[rows, 1]
    gap = np.diff(rows) > 1
    if len(rows) > limit // 2:
        slices = _bins(np.maximum.accumulate(_as_numbers(place)), limit // 2)
        first = np.flatnonzero(np.diff(slices, prepend=-1))
        gap = gap[first[1:] - 1] & (np.diff(slices[first]) > 1)
        place, low, high = place[first], np.minimum.reduceat(low, first), np.maximum.reduceat(high, first)
    stretches = np.split(np.arange(len(place)), np.flatnonzero(gap) + 1)
    return {
        "x": np.concatenate([place[np.r_[own, own[::-1], own[0]]] for own in stretches]),
        "y": np.concatenate([np.r_[high[own], low[own[::-1]], np.nan] for own in stretches]),
    }


def _bins(values: Floats, count: int) -> Ints:
    return np.minimum((values - values.min()) / (np.ptp(values) or 1) * count, count - 1).astype(np.int64)


def _first_highest(values: Floats, slices: Ints) -> Ints:
    """The row of the highest value in each run of equal `slices`."""
    _, first, sizes = np.unique(slices, return_index=True, return_counts=True)
    highest = np.flatnonzero(values == np.repeat(np.maximum.reduceat(values, first), sizes))
    return highest[np.searchsorted(highest, first)]


def _as_numbers(values: np.ndarray) -> Floats:
    return values.astype(np.int64).astype(float) if values.dtype.kind == "M" else values


def _take(value: Any, rows: Ints, size: int) -> Any:
    """These rows of every array in a trace that has one entry per point."""
    if isinstance(value, dict):
        return {key: _take(item, rows, size) for key, item in value.items()}
    return value[rows] if isinstance(value, np.ndarray) and len(value) == size else value
