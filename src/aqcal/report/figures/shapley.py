"""The two plots of SHAP values that no other page needs: the bee swarm and the heat map."""

from collections.abc import Sequence

import numpy as np

from aqcal.arrays import Floats
from aqcal.report.blocks import Figure
from aqcal.report.figures import style
from aqcal.report.figures.groups import heat_map

_COLUMNS = 60  # dots in one of so many columns across the swarm are stacked
_ROW_HEIGHT = 34  # pixels


def bee_swarm(caption: str, names: Sequence[str], values: Floats, readings: Floats, *, x_title: str) -> Figure:
    """A row per name and a dot per record at its value, stacked where dense, coloured by the rank of its reading.

    `values` and `readings` are records by names.
    """
    width = (np.ptp(values) or 1.0) / _COLUMNS
    heights = [row + _stacked(np.floor(values[:, row] / width)) for row in range(len(names))]
    shades = [_percentiles(column) for column in readings.T]
    bar = style.colour_bar("Reading") | {"tickvals": [0, 100], "ticktext": ["low", "high"]}
    marker = {"size": 5, "color": np.concatenate(shades), "colorscale": style.SEQUENTIAL, "colorbar": bar}
    dots = {"x": values.T.ravel(), "y": np.concatenate(heights), "mode": "markers", "hoverinfo": "x"}
    rows = {"tickvals": list(range(len(names))), "ticktext": list(names), "range": [len(names) - 0.5, -0.5]}
    layout = {
        "xaxis": style.axis(x_title),
        "yaxis": style.axis("") | rows,
        "showlegend": False,
        "height": max(300, 90 + _ROW_HEIGHT * len(names)),
    }
    data = [dots | {"marker": marker | {"cmin": 0, "cmax": 100, "opacity": 0.8}}]
    return Figure(caption, data, layout | style.guides(edges=[0]), wide=True)


def contribution_map(caption: str, names: Sequence[str], values: Floats, prediction: Floats, *, unit: str) -> Figure:
    """Names by records in the order of their prediction, which is drawn above. Mean sizes are at the right."""
    order = np.argsort(prediction, kind="stable")
    cells = heat_map(caption, values[order].T, rows=names, shade_title=f"SHAP value ({unit})", diverging=True)
    curve = {"y": prediction[order], "mode": "lines", "line": {"color": style.INK}, "yaxis": "y2", "name": "Prediction"}
    sizes = {"type": "bar", "orientation": "h", "x": np.abs(values).mean(axis=0), "y": list(names), "xaxis": "x2"}
    layout = {
        "xaxis": style.axis("Records, from the lowest prediction to the highest", domain=[0, 0.85], showgrid=False),
        "yaxis": cells.layout["yaxis"] | {"domain": [0, 0.72]},
        "xaxis2": style.axis(f"Mean size ({unit})", domain=[0.87, 1], anchor="y", nticks=3),
        "yaxis2": style.axis(f"Prediction ({unit})", domain=[0.76, 1], anchor="x", nticks=4),
        "showlegend": False,
        "height": cells.layout["height"] + 110,
    }
    bars = sizes | {"marker": {"color": style.GREY}, "name": "Mean size"}
    return Figure(caption, [*cells.data, curve, bars], layout, wide=True)


def _stacked(columns: Floats) -> Floats:
    """Heights within ±0.4 that put each column's dots alternately above and below the line."""
    order = np.argsort(columns, kind="stable")
    turn = np.empty(len(columns))
    turn[order] = np.arange(len(columns)) - np.searchsorted(columns[order], columns[order])
    heights = np.ceil(turn / 2) * (-1) ** turn
    return 0.4 * heights / max(5, np.abs(heights).max())


def _percentiles(readings: Floats) -> Floats:
    """Each reading's rank from 0 to 100, so that one spike does not take all the colour. Missing stays missing."""
    known = np.sort(readings[np.isfinite(readings)])
    ranks = (np.searchsorted(known, readings, "left") + np.searchsorted(known, readings, "right")) / 2
    return np.where(np.isfinite(readings), 100 * ranks / max(1, len(known)), np.nan)
