"""What each operation of a formula computes, on arrays."""

from collections.abc import Callable
from typing import Any

import bottleneck as bn
import numpy as np
import polars as pl

from aqcal.arrays import Floats, mean_of_known
from aqcal.formula.airpls import baseline

SMOOTHING_MEMORY = 14
"""Time constants after which a row's weight in `smoothed` is below one in a million."""
_MOVING = {"mean": bn.move_mean, "median": bn.move_median, "min": bn.move_min, "max": bn.move_max}
_LARGEST_SUMMAND = 1e6  # a larger one's rounding would stay in Bottleneck's running sum, but not in polars' slower one


def _linear(*terms: Floats, weights: Floats, intercept: float) -> Floats:
    total = np.float64(intercept)
    for term, weight in zip(terms, weights, strict=True):  # term by term, so a row's value never depends on others
        total = total + weight * term
    return np.asarray(total)


def _known(x: Floats) -> Floats:
    return np.where(np.isfinite(x), x, np.nan)


def _lag(x: Floats, *, steps: int) -> Floats:
    return np.concatenate([np.full(min(steps, len(x)), np.nan), x[: max(0, len(x) - steps)]])


def smoothed(x: Floats, *, steps: float) -> Floats:
    """The mean of each row and those before it, weighted by ``exp(-age / steps)``; missing where `x` is."""
    series = pl.Series(_known(x), nan_to_null=True)
    means = series.ewm_mean(alpha=float(-np.expm1(-1 / steps)), adjust=True, ignore_nulls=False).to_numpy()
    return np.where(np.isfinite(x), means, np.nan)


def rolling(x: Floats, *, statistic: str, steps: int, least: int) -> Floats:
    """A statistic of each row and those before it, `steps` in all; missing with fewer than `least` values."""
    least = min(max(least, 1), steps)
    if len(x) < least:
        return np.full(len(x), np.nan)
    if not (np.abs(x) > _LARGEST_SUMMAND).any():
        return _MOVING[statistic](x, min(steps, len(x)), least)
    if statistic == "mean":
        return pl.Series(_known(x), nan_to_null=True).rolling_mean(steps, min_samples=least).to_numpy()
    return _MOVING[statistic](_known(x), min(steps, len(x)), least)


def _weighted_past(x: Floats, *, weights: Floats) -> Floats:
    return np.convolve(np.where(np.isfinite(x), x, 0.0), weights)[: len(x)]


BY_ROW: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "power": np.power,
    "modulo": np.mod,
    "negative": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "log": np.log,
    "exp": np.exp,
    "sin": np.sin,
    "floor": np.floor,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "mean": lambda *values: mean_of_known(np.array(np.broadcast_arrays(*values)), axis=0),
    "interpolate": lambda x, *, knots, values: np.interp(x, knots, values),
    "linear": _linear,
}
"""Operations on one row at a time. They take numbers as well as arrays."""

COMPARISONS: dict[str, Callable[..., Any]] = {
    "less": np.less,
    "less_equal": np.less_equal,
    "missing": lambda x: ~np.isfinite(x),
}
"""Tests of numbers. To any other operation, a test is 1 or 0."""

LOGIC: dict[str, Callable[..., Any]] = {"and": np.logical_and, "or": np.logical_or, "not": np.logical_not}
"""Tests of tests. A number holds if it is above zero."""

BY_COLUMN: dict[str, Callable[..., Floats]] = {
    "lag": _lag,
    "smoothed": smoothed,
    "rolling": rolling,
    "weighted_past": _weighted_past,
    "airpls": baseline,
}
"""Operations that take whole columns."""

LOOK_BACK: dict[str, Callable[..., float]] = {
    "lag": lambda *, steps: steps,
    "smoothed": lambda *, steps: SMOOTHING_MEMORY * steps,
    "rolling": lambda *, steps, **_: steps - 1,
    "weighted_past": lambda *, weights: len(weights) - 1,
}
"""How many earlier rows each operation with a memory reads."""
