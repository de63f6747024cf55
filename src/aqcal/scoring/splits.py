"""Ways to divide rows into training and test sets. Every model and recipe uses these."""

from typing import NamedTuple

import numpy as np

from aqcal.arrays import Mask


class Split(NamedTuple):
    """Rows to fit on and rows to score on; they never overlap."""

    train: Mask
    test: Mask


def blocked(rows: Mask, folds: int = 5, *, gap: int = 0) -> list[Split]:
    """Hold out each of `folds` consecutive blocks of the rows in turn, leaving `gap` rows unused on both sides."""
    splits = []
    for block in filter(len, np.array_split(np.flatnonzero(rows), folds)):
        train, test = rows.copy(), np.zeros_like(rows)
        train[max(0, block[0] - gap) : block[-1] + 1 + gap] = False
        test[block] = True
        splits.append(Split(train, test))
    return splits
