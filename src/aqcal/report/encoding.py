"""Figures as compact JSON that is safe inside a page. ``templates/report.js`` reads it."""

import base64
import html
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from aqcal.files import plain
from aqcal.report.blocks import Figure
from aqcal.report.thinning import fair_share, thinned

PAGE_POINTS = 600_000
"""Points on a whole page. Each takes 11 bytes."""
FIGURE_POINTS = {"cloud": 4_000, "line": 24_000, "band": 8_000}
"""Points of each kind in one figure, which a phone still draws at once."""
TRACE_POINTS = 6_000

_MARKUP = ("hovertemplate", "texttemplate")  # written by aqcal, and never to hold a user's text
_SHORT = 16  # arrays up to this length are written as they are


def encode_figures(figures: Sequence[Figure]) -> list[str]:
    """The JSON of each figure of a page, thinned so that the page as a whole stays small."""
    limits = [_limits(figure) for figure in figures]
    sizes = [
        min(np.size(trace["y"]), limit[trace["thin"]])
        for figure, limit in zip(figures, limits, strict=True)
        for trace in figure.data
        if "thin" in trace
    ]
    most = fair_share(sizes, PAGE_POINTS)
    return [
        script_json({"data": _traces(figure, limit, most), "layout": figure.layout})
        for figure, limit in zip(figures, limits, strict=True)
    ]


def script_json(value: Any) -> str:
    """JSON that cannot close the script element that holds it."""
    text = json.dumps(_encoded(value), ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    return text.replace("<", "\\u003c")


def _limits(figure: Figure) -> dict[str, int]:
    sizes = {kind: [np.size(t["y"]) for t in figure.data if t.get("thin") == kind] for kind in FIGURE_POINTS}
    return {kind: min(TRACE_POINTS, fair_share(sizes[kind], budget)) for kind, budget in FIGURE_POINTS.items()}


def _traces(figure: Figure, limits: Mapping[str, int], most: int) -> list[dict[str, Any]]:
    return [
        part for trace in figure.data for part in thinned(trace, min(most, limits.get(trace.get("thin", ""), most)))
    ]


def _encoded(value: Any) -> Any:
    """Escape every text, since Plotly reads tags in labels, and pack every long array."""
    match value:
        case str():
            return html.escape(value, quote=False).replace("\n", "<br>")
        case Mapping():
            return {key: item if key in _MARKUP else _encoded(item) for key, item in value.items() if item is not None}
        case pl.Series():
            return _encoded(value.to_numpy())
        case np.ndarray() if value.ndim == 1 and value.dtype.kind == "M":
            return _packed_times(value)
        case np.ndarray() if value.ndim == 1 and value.dtype.kind == "f" and len(value) > _SHORT:
            return {"$floats": _base64(np.clip(np.where(np.isinf(value), np.nan, value), -3e38, 3e38), "<f4")}
        case list() | tuple() | np.ndarray():
            return [_encoded(item) for item in value]
        case float() if np.isfinite(value):
            return float(f"{value:.8g}")
    return plain(value)


def _packed_times(times: np.ndarray) -> Any:
    """Seconds since the first time. The page turns them into text, which no browser moves to its own zone."""
    seconds = times.astype("datetime64[s]").astype(np.int64)
    if len(times) <= _SHORT or np.isnat(times).any() or np.ptp(seconds) >= 2**32:
        return np.datetime_as_string(times, unit="s").tolist()
    return {"$seconds": _base64(seconds - seconds.min(), "<u4"), "since": int(seconds.min())}


def _base64(values: np.ndarray, kind: str) -> str:
    return base64.b64encode(values.astype(kind).tobytes()).decode()
