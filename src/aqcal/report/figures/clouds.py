"""Clouds of points: sensor against reference, errors against a condition, and plain points."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from aqcal.arrays import Floats
from aqcal.report.blocks import Figure
from aqcal.report.figures import style
from aqcal.report.figures.style import Guides, Spec, floats
from aqcal.report.text import number
from aqcal.scoring.metrics import correlation, limits_of_agreement, paired
from aqcal.scoring.regression import fit_line

_SMALLEST_BIN = 20


def points(
    caption: str,
    x: ArrayLike,
    y: ArrayLike,
    *,
    x_title: str,
    y_title: str,
    groups: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    errors: ArrayLike | None = None,
    shades: ArrayLike | None = None,
    shade_title: str = "",
    marked: ArrayLike | None = None,
    marked_name: str = "Marked",
    one_to_one: bool = False,
    levels: Guides = (),
    edges: Guides = (),
    wide: bool = False,
) -> Figure:
    """Points, one per row of the arrays.

    Parameters
    ----------
    x : array-like
        Numbers, or names for a dot plot.
    groups : array-like of text, optional
        Each group gets its own colour and shape.
    labels : array-like of text, optional
        What hovering over a point shows.
    errors, shades : array-like, optional
        The reach of each point's vertical error bar, and a number that colours it.
    marked : array-like of bool, optional
        Points that are crossed, under `marked_name`.
    """
    named = len(np.asarray(x)) > 0 and isinstance(np.asarray(x)[0], str)
    across, up = np.asarray(x).astype(str) if named else floats(x), floats(y)
    size, opacity = (8, 0.9) if len(up) <= 100 else (4, 0.45)
    data: list[Spec] = []
    for turn, (name, rows) in enumerate(style.rows_by_group(groups, len(up)).items()):
        trace = _cloud(name, across[rows], up[rows], style.marker(turn, size=size, opacity=opacity))
        if labels is not None:
            trace["text"] = np.asarray(labels).astype(str)[rows]
        if errors is not None:
            trace["error_y"] = style.error_bars(floats(errors)[rows])
        if shades is not None:
            trace["marker"] |= {"color": floats(shades)[rows], "coloraxis": "coloraxis", "opacity": 0.9}
        data.append(trace)
    if marked is not None and (crossed := np.asarray(marked, dtype=bool)).any():
        cross = {"symbol": "x-thin", "size": size + 1, "line": {"color": style.colour(1), "width": 1.2}}
        data.append(_cloud(marked_name, across[crossed], up[crossed], cross))
    if one_to_one and len(both := np.concatenate(paired(up, across))):
        ends = [both.min(), both.max()]
        data.append(style.ruled(ends, ends, "1:1", dash="5px,3px"))
    layout = {
        "xaxis": style.category_axis(x_title, across) if named else style.axis(x_title),
        "yaxis": style.axis(y_title),
        "showlegend": len(data) <= style.LONGEST_LEGEND,
    }
    if groups is not None:
        layout["legend"] = {"itemsizing": "constant"}
    if shades is not None:
        layout["coloraxis"] = {"colorscale": style.SEQUENTIAL, "colorbar": style.colour_bar(shade_title)}
    return Figure(caption, data, layout | style.guides(levels, edges), wide)


def scatter(
    caption: str,
    reference: ArrayLike,
    sensor: ArrayLike,
    *,
    x_title: str,
    y_title: str,
    groups: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    marked: ArrayLike | None = None,
    marked_name: str = "Left out",
    one_to_one: bool = True,
) -> Figure:
    """The reference across and the sensor up, with the 1:1 line and a least-squares line through unmarked pairs."""
    figure = points(
        caption,
        floats(reference),
        sensor,
        x_title=x_title,
        y_title=y_title,
        groups=groups,
        labels=labels,
        marked=marked,
        marked_name=marked_name,
        one_to_one=one_to_one,
    )
    y, x = paired(sensor if marked is None else np.where(marked, np.nan, floats(sensor)), reference)
    line = fit_line(y, x)
    if np.isnan(line.slope):
        return figure
    ends = np.array([x.min(), x.max()])
    name = f"y = {line.slope:.3g}x {'−' if line.intercept < 0 else '+'} {number(abs(line.intercept))}"
    name += f", r² = {r**2:.2f}" if np.isfinite(r := correlation(y, x)) else ""
    fitted = style.ruled(ends, line.intercept + line.slope * ends, name, color=style.INK, width=1.5)
    if not figure.layout["showlegend"]:
        data = [{**trace, "showlegend": trace["mode"] == "lines"} for trace in figure.data]
        figure = replace(figure, data=data, layout={**figure.layout, "showlegend": True})
    return replace(figure, data=[*figure.data, fitted])


def residuals(
    caption: str, x: ArrayLike, errors: ArrayLike, *, x_title: str, y_title: str, edges: Guides = ()
) -> Figure:
    """Errors against a condition, with a line at zero and their median in bins of equal counts."""
    figure = points(caption, floats(x), errors, x_title=x_title, y_title=y_title, levels=[0], edges=edges)
    middles, medians = _binned_medians(*paired(x, errors))
    trend = style.ruled(middles, medians, "Median", color=style.colour(1), width=2.5)
    return replace(figure, data=[*figure.data, trend])


def bland_altman(caption: str, first: ArrayLike, second: ArrayLike, *, x_title: str, y_title: str) -> Figure:
    """First minus second against their mean, with the mean difference and the 95% limits of agreement."""
    a, b = paired(first, second)
    limits = zip(("−1.96 SD", "Mean", "+1.96 SD"), limits_of_agreement(a, b), strict=True)
    levels = {f"{name}: {number(value)}": value for name, value in limits}
    return points(caption, (a + b) / 2, a - b, x_title=x_title, y_title=y_title, levels=levels)


def _cloud(name: str, x: np.ndarray, y: Floats, marker: Spec) -> Spec:
    trace = {"x": x, "y": y, "name": name, "showlegend": bool(name), "mode": "markers", "marker": marker}
    return trace | ({"thin": "cloud"} if x.dtype.kind == "f" else {})


def _binned_medians(x: Floats, y: Floats, bins: int = 12) -> tuple[list[float], list[float]]:
    count = min(bins, len(x) // _SMALLEST_BIN)
    parts = np.array_split(np.argsort(x), count) if count > 1 else []
    return [float(np.median(x[rows])) for rows in parts], [float(np.median(y[rows])) for rows in parts]
