"""Lines: against time, against a number, and of a distribution."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from aqcal.arrays import Floats, Times
from aqcal.records.clock import local_times
from aqcal.report.blocks import Figure
from aqcal.report.figures import style
from aqcal.report.figures.style import Guides, Spec, floats

Curve: TypeAlias = ArrayLike | tuple[ArrayLike, ArrayLike]
"""Values on the figure's shared x, or a tuple of a line's own x and its values."""

_FEW = 40  # a line with no more points shows each of them


def time_series(
    caption: str,
    times: ArrayLike | None,
    series: Mapping[str, Curve],
    *,
    y_title: str,
    zone: str | None = "UTC",
    band: tuple[ArrayLike, ArrayLike] | None = None,
    dots: Mapping[str, Curve] | None = None,
    levels: Guides = (),
    spans: Sequence[tuple[np.datetime64, np.datetime64, str]] = (),
    colours: Mapping[str, str] | None = None,
    wide: bool = True,
) -> Figure:
    """Lines against time, shown on the clock of `zone`. A missing value or a long step breaks a line.

    Parameters
    ----------
    times : array of datetime64, or a polars column
        Instants in UTC, in order. None if every series brings its own.
    band : (low, high), optional
        The 90% interval on `times`, shaded under the lines.
    dots : mapping of name to values, optional
        Series drawn as markers, such as flagged values.
    spans : sequence of (start, end, label)
        Shaded stretches of time. One that starts as it ends is a vertical line.
    """
    data: list[Spec] = []
    if band is not None:
        x, y = _broken(_instants(times), np.column_stack([floats(band[0]), floats(band[1])]), zone)
        shade = {"fill": "toself", "fillcolor": "rgba(86,180,233,0.4)", "line": {"width": 0}, "hoverinfo": "skip"}
        data.append(
            {"thin": "band", "x": x, "y": y, "name": "90% interval", "mode": "lines", "legendrank": 2000} | shade
        )
    for name, line in style.line_styles(series, colours).items():
        own, values = _split(times, series[name])
        data.append(_line(name, *_broken(_instants(own), values, zone), line | {"width": 1.2}) | {"thin": "line"})
    for number, (name, curve) in enumerate((dots or {}).items(), start=1):
        own, values = _split(times, curve)
        look = {"mode": "markers", "marker": style.marker(number, size=5)}
        data.append({"thin": "cloud", "x": local_times(_instants(own), zone), "y": values, "name": name} | look)
    layout = {
        "xaxis": {"title": {"text": f"Time ({zone or 'UTC'})"}, "type": "date"},
        "yaxis": style.axis(y_title),
        "showlegend": style.has_legend(trace["name"] for trace in data),
        "shapes": style.guides(levels)["shapes"] + [_span(*span, zone) for span in spans],
    }
    return Figure(caption, data, layout, wide)


def lines(
    caption: str,
    x: ArrayLike | None,
    series: Mapping[str, Curve],
    *,
    x_title: str,
    y_title: str,
    levels: Guides = (),
    edges: Guides = (),
    log_x: bool = False,
    y_range: tuple[float, float] | None = None,
    colours: Mapping[str, str] | None = None,
    wide: bool = False,
) -> Figure:
    """Lines against numbers or names, with horizontal `levels` and vertical `edges`."""
    data = []
    for name, line in style.line_styles(series, colours).items():
        own, values = _split(x, series[name])
        data.append(_line(name, np.asarray(own), values, line | {"width": 2}))
    names = [str(name) for trace in data if trace["x"].dtype.kind in "OUT" for name in trace["x"]]
    layout = {
        "xaxis": style.category_axis(x_title, names) if names else style.axis(x_title, log=log_x),
        "yaxis": style.axis(y_title, range=y_range),
        "showlegend": style.has_legend(series),
    }
    return Figure(caption, data, layout | style.guides(levels, edges), wide)


def density(
    caption: str, samples: Mapping[str, ArrayLike], *, x_title: str, edges: Guides = (), wide: bool = False
) -> Figure:
    """The distribution of each sample as a smoothed histogram whose area is 100%."""
    curves = {}
    for name, sample in samples.items():
        values = floats(sample)[np.isfinite(floats(sample))]
        if len(values):
            curves[name] = _smoothed_histogram(values)
    return lines(caption, None, curves, x_title=x_title, y_title="Density (% per unit)", edges=edges, wide=wide)


def _smoothed_histogram(values: Floats, bins: int = 200) -> tuple[Floats, Floats]:
    """A Gaussian kernel estimate on a grid, with Silverman's bandwidth."""
    bandwidth = 1.06 * values.std() * len(values) ** -0.2 or 1.0
    reach = (values.min() - 3 * bandwidth, values.max() + 3 * bandwidth)
    heights, borders = np.histogram(values, bins, reach, density=True)
    middles = (borders[1:] + borders[:-1]) / 2
    kernel = np.exp(-0.5 * ((middles[:, None] - middles) / bandwidth) ** 2)
    return middles, 100 * (kernel / kernel.sum(axis=0)) @ heights


def _line(name: str, x: np.ndarray, y: Floats, line: Spec) -> Spec:
    return {"x": x, "y": y, "name": name, "mode": "lines+markers" if len(y) <= _FEW else "lines", "line": line}


def _split(shared: ArrayLike | None, curve: Curve) -> tuple[ArrayLike | None, Floats]:
    if isinstance(curve, tuple) and len(curve) == 2 and np.ndim(curve[0]):
        return curve[0], floats(curve[1])
    return shared, np.asarray(curve, dtype=float)


def _instants(times: ArrayLike | None) -> Times:
    return np.asarray(times.to_numpy() if isinstance(times, pl.Series) else times, dtype="datetime64[us]")


def _broken(times: Times, values: Floats, zone: str | None) -> tuple[Times, Floats]:
    """Wall-clock times and values, with a missing value after each step that is longer than usual."""
    steps = np.diff(times).view(np.int64)
    gaps = np.flatnonzero(steps > 1.5 * np.quantile(steps, 0.75, method="lower")) if len(steps) else steps
    return local_times(np.insert(times, gaps + 1, times[gaps]), zone), np.insert(values, gaps + 1, np.nan, axis=0)


def _span(start: np.datetime64, end: np.datetime64, text: str, zone: str | None) -> Spec:
    x0, x1 = np.datetime_as_string(local_times(_instants([start, end]), zone), unit="s")
    label = {"text": text, "font": {"size": 10, "color": style.GREY}}
    place = {"x0": x0, "x1": x1, "yref": "paper", "y0": 0, "y1": 1}
    if x0 == x1:
        line = {"color": style.GREY, "width": 1, "dash": "dash"}
        return place | {"type": "line", "line": line, "label": label | {"textposition": "end"}}
    shade = {"fillcolor": "rgba(230,159,0,0.16)", "line": {"width": 0}, "layer": "below"}
    return place | shade | {"type": "rect", "label": label | {"textposition": "top left"}}
