"""The array types that every layer uses, and ways to skip what is missing."""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
"""Values, with NaN for a missing one."""
Ints: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
Times: TypeAlias = NDArray[np.datetime64]
"""Starts of intervals in UTC, as ``datetime64[us]``."""


def mean_of_known(values: ArrayLike, *, axis: int) -> Floats:
    """The mean of the finite values along an axis; NaN where there is none."""
    known = np.isfinite(values)
    counts = known.sum(axis=axis)
    return np.where(known, values, 0.0).sum(axis=axis) / np.where(counts, counts, np.nan)


def known_in_rows(table: np.ndarray) -> Ints:
    """How many finite values each row has. For short rows, a product is several times as quick as a sum."""
    return (np.isfinite(table) @ np.ones(table.shape[1], dtype=np.float32)).astype(np.int64)


def complete_rows(table: Floats) -> Floats:
    """The rows that lack no value, with each column in one piece, so that its statistics are quick."""
    return table.T.compress(known_in_rows(table) == table.shape[1], axis=1).T


def row_medians(values: np.ndarray, least: int = 1) -> Floats:
    """The median of each row's known values; missing with fewer than `least`."""
    rows, width = values.shape
    ranked, counts = np.sort(values, axis=1) if width > 1 else values, known_in_rows(values)
    lower, upper = (ranked.take(np.arange(rows) * width + rank) for rank in ((counts - 1) // 2, counts // 2))
    return np.where(counts >= least, (lower + upper) / 2, np.nan)
