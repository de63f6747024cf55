"""One representation for every tree ensemble, whichever library grew it."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from aqcal.arrays import Floats, Ints
from aqcal.formula.graph import Formula, Operand, node
from aqcal.parallel import each

_CELLS = 1 << 17  # rows times trees done at once; sized to stay in the processor's cache
_SMALL_TREE = 32  # leaves
_LARGEST_TABLES = 1 << 25  # trees times nodes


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


class SmallTrees:
    """Trees of at most 32 leaves, laid out so that no walk is needed.

    Each tree's leaves are the bits of one number, left to right. A split that sends a row right clears the bits of
    its left branch, and the lowest bit that survives is the row's leaf. So each feature needs one search among
    its thresholds for all trees at once (QuickScorer; Lucchese et al. 2015).
    """

    def __init__(self, *, roots: Ints, feature: Ints, value: Floats, children: Ints) -> None:
        splits, leaves = np.flatnonzero(feature >= 0), np.flatnonzero(feature < 0)
        left, right = children[splits].T
        tree = np.repeat(np.arange(len(roots)), np.diff(roots, append=len(feature)))
        width = int(np.bincount(tree[leaves]).max())
        below, first = np.ones(len(feature), dtype=np.int64), np.zeros(len(feature), dtype=np.int64)
        for _ in range(2 * width):  # leaf counts settle upwards, then positions downwards
            below[splits] = below[left] + below[right]
            first[left], first[right] = first[splits], first[splits] + below[left]
        self._kind = np.min_scalar_type((1 << width) - 1)
        self._offsets = np.arange(len(roots)) * width
        self._leaves = np.zeros(len(roots) * width)
        self._leaves[self._offsets[tree[leaves]] + first[leaves]] = value[leaves]
        survivors = (~(((1 << below[left]) - 1) << first[left])).astype(self._kind)
        self._tables = {}
        for tested in np.unique(feature[splits]).tolist():
            mine = feature[splits] == tested
            thresholds, ranks = np.unique(value[splits[mine]], return_inverse=True)
            table = np.full((len(thresholds) + 1, len(roots)), np.iinfo(self._kind).max, dtype=self._kind)
            np.bitwise_and.at(table, (ranks + 1, tree[splits[mine]]), survivors[mine])
            self._tables[tested] = thresholds, np.bitwise_and.accumulate(table)

    def __call__(self, features: Sequence[Floats]) -> Floats:
        """Each tree's leaf for each row, as an array of rows by trees."""
        alive = np.full((len(features[0]), len(self._offsets)), np.iinfo(self._kind).max, dtype=self._kind)
        for tested, (thresholds, table) in self._tables.items():
            alive &= table.take(thresholds.searchsorted(features[tested]), axis=0)
        return self._leaves.take(self._offsets + np.bitwise_count(~alive & (alive - 1)), mode="clip")


class TreeSum:
    """The operation behind `trees`, made ready for one ensemble."""

    def __init__(self, **ensemble: np.ndarray) -> None:
        self._count = len(ensemble["roots"])
        nodes = np.diff(ensemble["roots"], append=len(ensemble["feature"]))
        self._leaves: Callable[[Sequence[Floats]], Floats] = (
            SmallTrees(**ensemble)
            if nodes.max() < 2 * _SMALL_TREE and self._count * nodes.sum() <= _LARGEST_TABLES
            else lambda features: leaf_values(np.column_stack(features), **ensemble)
        )

    def __call__(self, *features: Floats) -> Floats:
        """The sum on each row that has every feature."""
        complete = np.flatnonzero(np.logical_and.reduce([np.isfinite(column) for column in features]))
        total = np.full(len(features[0]), np.nan)
        columns = features if len(complete) == len(total) else [column[complete] for column in features]
        stride = max(1, _CELLS // self._count)

        def summed(first: int) -> Floats:
            return self._leaves([column[first : first + stride] for column in columns]).sum(axis=1)

        firsts = range(0, len(complete), stride)
        total[complete] = np.concatenate([np.empty(0), *(each if len(firsts) > 2 else map)(summed, firsts)])
        return total
