"""One representation for every tree ensemble, whichever library grew it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from aqcal.arrays import Floats, Ints
from aqcal.formula.graph import Formula, Operand, node

_CELLS = 1 << 16  # rows times trees walked at once; sized to stay in the processor's cache


def trees(
    features: Sequence[Operand], *, roots: ArrayLike, feature: ArrayLike, value: ArrayLike, children: ArrayLike
) -> Formula:
    """The sum of one leaf from each tree; missing if any feature is.

    Parameters
    ----------
    roots : array of int
        The first node of each tree, rising. A tree's nodes are consecutive, and children follow their parent.
    feature : array of int
        For each node, which feature it tests, or -1 for a leaf.
    value : array of float
        For each node, its threshold, or a leaf's value.
    children : array of int, shape (nodes, 2)
        The next node if the feature is at most the threshold, and if it is above. A leaf's are ignored.
    """
    return node(
        "trees",
        *features,
        roots=np.array(roots, dtype=np.int32),
        feature=np.array(feature, dtype=np.int32),
        value=np.array(value, dtype=float),
        children=np.array(children, dtype=np.int32).reshape(-1, 2),
    )


def leaf_values(rows: Floats, *, roots: Ints, feature: Ints, value: Floats, children: Ints) -> Floats:
    """Each tree's leaf for each row of features, as an array of rows by trees."""
    nodes = np.tile(roots, len(rows))
    starts = np.repeat(np.arange(len(rows)) * rows.shape[1], len(roots))
    cells, steps = rows.ravel(), children.ravel()
    walking = np.flatnonzero(feature[nodes] >= 0)
    while len(walking):
        at = nodes[walking]
        nodes[walking] = at = steps[2 * at + (cells[starts[walking] + feature[at]] > value[at])]
        walking = walking[feature[at] >= 0]
    return value[nodes].reshape(len(rows), len(roots))


def sum_of_trees(*features: Floats, **ensemble: np.ndarray) -> Floats:
    """The operation behind `trees`."""
    rows = np.column_stack(features)
    complete = np.flatnonzero(np.isfinite(rows).all(axis=1))
    total = np.full(len(rows), np.nan)
    stride = max(1, _CELLS // len(ensemble["roots"]))
    for first in range(0, len(complete), stride):
        chunk = complete[first : first + stride]
        total[chunk] = leaf_values(rows[chunk], **ensemble).sum(axis=1)
    return total
