"""What each operation of a formula computes, on arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from aqcal.arrays import Floats, mean_of_known
from aqcal.formula.airpls import baseline

SMOOTHING_MEMORY = 14
"""Time constants after which a row's weight in `smoothed` is below one in a million."""


def _test(function: Callable[..., Any]) -> Callable[..., Floats]:
    return lambda *args: function(*args).astype(np.float64)


def _linear(*terms: Floats, weights: Floats, intercept: float) -> Floats:
    total = np.float64(intercept)
    for term, weight in zip(terms, weights, strict=True):  # term by term, so a row's value never depends on others
        total = total + weight * term
    return np.asarray(total)


def _series(x: Floats) -> pl.Series:
    return pl.Series(np.where(np.isfinite(x), x, np.nan), nan_to_null=True)


def _lag(x: Floats, *, steps: int) -> Floats:
    return np.concatenate([np.full(min(steps, len(x)), np.nan), x[: max(0, len(x) - steps)]])


def _smoothed(x: Floats, *, steps: float) -> Floats:
    means = _series(x).ewm_mean(alpha=float(-np.expm1(-1 / steps)), adjust=True, ignore_nulls=False).to_numpy()
    return np.where(np.isfinite(x), means, np.nan)


def _rolling(x: Floats, *, statistic: str, steps: int, least: int) -> Floats:
    if statistic in ("min", "max"):
        return _rolling_extreme(x, np.fmin if statistic == "min" else np.fmax, steps, least)
    over = pl.Series.rolling_mean if statistic == "mean" else pl.Series.rolling_median
    return over(_series(x), steps, min_samples=min(least, steps)).to_numpy()


def _rolling_extreme(x: Floats, pick: np.ufunc, steps: int, least: int) -> Floats:
    """Each pass doubles the window, so a long one costs little more than a short one."""
    known = np.isfinite(x)
    found, counts, width = np.where(known, x, np.nan), np.cumsum(known), 1
    while width < steps:
        reach = min(width, steps - width)
        found[reach:] = pick(found[reach:], found[:-reach])
        width += reach
    counts[steps:] -= counts[:-steps].copy()
    return np.where(counts >= min(least, steps), found, np.nan)


def _weighted_past(x: Floats, *, weights: Floats) -> Floats:
    return np.convolve(np.where(np.isfinite(x), x, 0.0), weights)[: len(x)]


BY_ROW: dict[str, Callable[..., Any]] = {
    "constant": lambda *, value: np.float64(value),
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
    "less": _test(np.less),
    "less_equal": _test(np.less_equal),
    "and": _test(lambda x, y: (x > 0) & (y > 0)),
    "or": _test(lambda x, y: (x > 0) | (y > 0)),
    "not": _test(lambda x: ~(x > 0)),
    "missing": _test(lambda x: ~np.isfinite(x)),
    "mean": lambda *values: mean_of_known(np.array(np.broadcast_arrays(*values)), axis=0),
    "interpolate": lambda x, *, knots, values: np.interp(x, knots, values),
    "linear": _linear,
}
"""Operations on one row at a time. They take numbers as well as arrays."""

BY_COLUMN: dict[str, Callable[..., Floats]] = {
    "lag": _lag,
    "smoothed": _smoothed,
    "rolling": _rolling,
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
