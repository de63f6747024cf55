"""A small decision tree as boxes and branches."""

from collections.abc import Sequence

import numpy as np

from aqcal.report.blocks import Figure
from aqcal.report.figures import style

_LEVEL_HEIGHT = 85  # pixels


def tree_diagram(caption: str, parents: Sequence[int | None], texts: Sequence[str]) -> Figure:
    """A box of text per node, the root on top.

    Nodes come depth first, the left branch before the right. `parents` holds each one's parent, and None for the root.
    """
    children: list[list[int]] = [[] for _ in parents]
    depth = np.zeros(len(parents))
    for node, parent in enumerate(parents):
        if parent is not None:
            children[parent].append(node)
            depth[node] = depth[parent] + 1
    across = np.cumsum([not below for below in children], dtype=float)
    for node in reversed(range(len(parents))):
        if children[node]:
            across[node] = across[children[node]].mean()
    ends = np.array([(parent, node) for node, parent in enumerate(parents) if parent is not None], dtype=int).reshape(
        -1, 2
    )
    x, y = (np.column_stack([places[ends], np.full(len(ends), np.nan)]).ravel() for places in (across, depth))
    look = {"showarrow": False, "font": {"size": 11}, "borderpad": 4, "borderwidth": 1}
    boxes = [
        look
        | {"x": float(across[node]), "y": float(depth[node]), "text": text}
        | {"bgcolor": "white" if children[node] else style.FAINT, "bordercolor": style.colour(0)}
        for node, text in enumerate(texts)
    ]
    layout = {
        "xaxis": {"visible": False, "range": [0.4, across.max() + 0.6]},
        "yaxis": {"visible": False, "range": [depth.max() + 0.5, -0.5]},
        "annotations": boxes,
        "showlegend": False,
        "height": int(_LEVEL_HEIGHT * (depth.max() + 1) + 60),
    }
    return Figure(caption, [style.ruled(x, y)], layout, wide=True)
