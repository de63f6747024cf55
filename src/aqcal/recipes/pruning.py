"""What smaller forests would predict, read from one forest that is fully grown.

A tree with fewer leaves, less depth or a larger split size is the top of the full tree. So a sweep over any of
these settings costs one fit.
"""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from aqcal.arrays import Floats, Ints

Limit = Literal["max_leaf_nodes", "max_depth", "min_samples_split"]


def pruned_values(
    grown: Sequence[Any], x: Floats, limit: Limit, sizes: Sequence[float], counts: Sequence[int] = ()
) -> Floats:
    """The predictions of a forest, had it been grown with each value of one limit.

    Parameters
    ----------
    grown : sequence of DecisionTreeRegressor
        Grown at least as far as every size allows. For ``max_leaf_nodes`` it must have had that limit too,
        which makes scikit-learn number the nodes in the order of their worth.
    x : array, shape (rows, features)
        Finite values.
    sizes : sequence
        The values of the limit, from the smallest tree to the largest.
    counts : sequence of int
        Rising numbers of trees to average over. The default is all of them.

    Returns
    -------
    array, shape (counts, sizes, rows)
    """
    counts = counts or [len(grown)]
    x, steps, found = np.ascontiguousarray(x, dtype=np.float32), np.zeros((len(sizes) + 1) * len(x)), []
    for count, estimator in enumerate(grown, start=1):
        tree = estimator.tree_
        parents, means = parents_of(tree), tree.value[:, 0, 0]
        change = np.append(means[0], means[1:] - means[parents[1:]])
        path = tree.decision_path(x)
        rows = np.repeat(np.arange(len(x)), np.diff(path.indptr))
        first = _first_size(tree, parents, limit, np.array(sizes))[path.indices]
        steps += np.bincount(first * len(x) + rows, change[path.indices], len(steps))
        if count in counts:
            found.append(steps.reshape(-1, len(x))[:-1].cumsum(axis=0) / count)
    return np.array(found)


def parents_of(tree: Any) -> Ints:
    """The parent of each node of a scikit-learn tree; the root is its own."""
    parents, splits = np.zeros(tree.node_count, dtype=np.int64), np.flatnonzero(tree.children_left >= 0)
    parents[tree.children_left[splits]] = parents[tree.children_right[splits]] = splits
    return parents


def _first_size(tree: Any, parents: Ints, limit: Limit, sizes: np.ndarray) -> Ints:
    """For each node, the position of the first size whose tree has it."""
    if limit == "max_leaf_nodes":
        first = np.searchsorted(sizes, (np.arange(tree.node_count) + 1) // 2 + 1)
    elif limit == "max_depth":
        first = np.searchsorted(sizes, tree.compute_node_depths() - 1)
    else:
        first = np.searchsorted(-sizes, -tree.n_node_samples[parents])
    first[0] = 0
    return first
