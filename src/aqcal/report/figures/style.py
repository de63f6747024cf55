"""Colours, axes and guide lines, so that all figures look alike."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from aqcal.arrays import Floats

Spec: TypeAlias = dict[str, Any]
"""A trace, an axis or a layout, as Plotly's JSON."""
Guides: TypeAlias = Mapping[str, float] | Iterable[float]
"""Where to rule lines across a figure, with or without labels."""

PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#882255", "#999933")
"""The colours of Okabe and Ito and two of Tol's, which colour-blind readers can tell apart."""
SYMBOLS = ("circle", "diamond", "square", "triangle-up", "cross", "triangle-down", "star")
DASHES = ("solid", "dash", "dot", "dashdot")
INK, GREY, FAINT = "#1f2933", "#66727f", "#e6eaee"
SEQUENTIAL = "Viridis"
DIVERGING = [[0, "#2166ac"], [0.25, "#92c5de"], [0.5, "#f7f7f7"], [0.75, "#f4a582"], [1, "#b2182b"]]
NUMBER = ".4~r"
LONGEST_LEGEND = 16

_AXIS = {
    "automargin": True,
    "gridcolor": FAINT,
    "linecolor": "#b8c1ca",
    "showline": True,
    "zeroline": False,
    "title": {"standoff": 8, "font": {"size": 12}},
    "tickfont": {"size": 11, "color": GREY},
}
TEMPLATE = {
    "layout": {
        "font": {
            "family": "-apple-system, 'Segoe UI', Roboto, 'Liberation Sans', sans-serif",
            "size": 12,
            "color": INK,
        },
        "colorway": PALETTE,
        "margin": {"l": 48, "r": 14, "t": 14, "b": 42},
        "legend": {"orientation": "h", "x": 0, "y": 1.01, "yanchor": "bottom", "font": {"size": 11}}
        | {"traceorder": "normal"},
        "hovermode": "closest",
        "hoverlabel": {"namelength": 40},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
}
"""The defaults of every figure on a page."""


def floats(values: ArrayLike) -> Floats:
    """Values as an array, with NaN for a missing one."""
    return np.asarray(values, dtype=float)


def colour(number: int) -> str:
    """The colour of the nth series."""
    return PALETTE[number % len(PALETTE)]


def marker(number: int, **more: Any) -> Spec:
    """The marker of the nth series, which differs in shape too, for a page printed in grey."""
    return {"color": colour(number), "symbol": SYMBOLS[number % len(SYMBOLS)], **more}


def line_styles(names: Iterable[str], colours: Mapping[str, str] | None = None) -> dict[str, Spec]:
    """A line for each series. One called ``Reference`` is black, and takes no turn in the palette."""
    names = list(names)
    fixed = {name: INK for name in names if name.lower() == "reference"} | dict(colours or {})
    turns = {name: number for number, name in enumerate(name for name in names if name not in fixed)}
    return {
        name: {"color": fixed[name]}
        if name in fixed
        else {"color": colour(turns[name]), "dash": DASHES[turns[name] // len(PALETTE) % len(DASHES)]}
        for name in names
    }


def axis(title: str, *, log: bool = False, **more: Any) -> Spec:
    """An axis of numbers."""
    return {"title": {"text": title}, "type": "log" if log else "linear", "hoverformat": NUMBER, **more}


def category_axis(title: str, names: Iterable[str], **more: Any) -> Spec:
    """An axis of names, in the order given. A name that looks like a number or a date stays a name."""
    order = list(dict.fromkeys(names))
    return {"title": {"text": title}, "type": "category", "categoryarray": order, "showgrid": False, **more}


def has_legend(names: Iterable[str]) -> bool:
    """Whether a legend helps: there are named series, and few enough to list. Hovering names the others."""
    return 0 < sum(map(bool, names)) <= LONGEST_LEGEND


def guides(levels: Guides = (), edges: Guides = ()) -> Spec:
    """The layout of dashed lines across a figure: `levels` are horizontal, and `edges` vertical."""
    shapes = []
    for along, across, places in (("x", "y", levels), ("y", "x", edges)):
        for text, place in places.items() if isinstance(places, Mapping) else (("", place) for place in places):
            if np.isfinite(place):
                ends = {
                    f"{along}ref": "paper",
                    f"{along}0": 0,
                    f"{along}1": 1,
                    f"{across}0": place,
                    f"{across}1": place,
                }
                label = {"text": text, "textposition": "end", "font": {"size": 10, "color": GREY}}
                shapes.append(
                    {"type": "line", "line": {"color": GREY, "width": 1, "dash": "dash"}, "label": label} | ends
                )
    return {"shapes": shapes}


def ruled(x: ArrayLike, y: ArrayLike, name: str = "", **line: Any) -> Spec:
    """A line that is no data, such as 1:1 or an arc. With a name it is listed in the legend."""
    trace = {"x": floats(x), "y": floats(y), "mode": "lines", "hoverinfo": "skip"}
    return trace | {"name": name, "showlegend": bool(name), "line": {"color": GREY, "width": 1, **line}}


def error_bars(reach: ArrayLike) -> Spec:
    """Bars that reach as far on either side of a value."""
    return {"array": floats(reach), "color": GREY, "thickness": 1, "width": 2}


def rows_by_group(groups: ArrayLike | None, size: int) -> dict[str, np.ndarray]:
    """The row numbers of each group, in order of appearance. With no groups, all rows go under an empty name."""
    if groups is None:
        return {"": np.arange(size)}
    names, first, which = np.unique(np.asarray(groups).astype(str), return_index=True, return_inverse=True)
    rows = np.split(np.argsort(which, kind="stable"), np.cumsum(np.bincount(which))[:-1])
    return {str(names[number]): rows[number] for number in np.argsort(first)}


def colour_bar(title: str) -> Spec:
    """A slim key to a colour scale."""
    return {"title": {"text": title, "side": "right"}, "thickness": 10, "outlinewidth": 0}
