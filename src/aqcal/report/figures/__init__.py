"""The plots that every report shares. Each takes a caption and ready values, and returns a `blocks.Figure`.

Pass whole arrays and plain text: long traces are thinned, and text is escaped, when the page is rendered.
An axis title should carry its unit, as `quantities.Header.label` does.
"""

from aqcal.report.figures.clouds import bland_altman, points, residuals, scatter
from aqcal.report.figures.curves import density, lines, time_series
from aqcal.report.figures.diagrams import target, taylor
from aqcal.report.figures.groups import bars, boxes, heat_map

__all__ = [
    "bars",
    "bland_altman",
    "boxes",
    "density",
    "heat_map",
    "lines",
    "points",
    "residuals",
    "scatter",
    "target",
    "taylor",
    "time_series",
]
