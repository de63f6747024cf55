"""The airPLS baseline: a smooth curve under the peaks of a whole series."""

import numpy as np

from aqcal.arrays import Floats
from aqcal.formula.graph import Formula, node

TOLERANCE = 0.001
"""The passes end when what lies under the baseline is this share of the signal."""
_STEEPEST = 50  # the weights grow with the pass number up to this, so that exp() cannot overflow


def airpls(x: Formula, smoothness: float, *, order: int = 1, passes: int = 100, pin_ends: bool = True) -> Formula:
    """The formula of `baseline`. It reads later rows as well as earlier ones, so new data change past values."""
    return node("airpls", x, smoothness=float(smoothness), order=order, passes=passes, pin_ends=pin_ends)


def baseline(x: Floats, *, smoothness: float, order: int = 1, passes: int = 100, pin_ends: bool = True) -> Floats:
    """The baseline of an evenly spaced series, by adaptive iteratively reweighted penalised least squares.

    Parameters
    ----------
    x : array
        The series. A missing value has no weight, and no baseline.
    smoothness : float
        The penalty on differences between rows, lambda. [unitless]
    order : int
        The order of those differences.
    passes : int
        The most systems to solve.
    pin_ends : bool
        Whether the first and last value always keep a weight, as in Zhang's own code and Bush et al. (2022).
        Without it this is the form in pybaselines.

    References
    ----------
    Zhang, Chen and Liang (2010), Analyst 135, 1138-1146.

    Examples
    --------
    >>> baseline(np.array([2.0, 2.0, 30.0, 2.0, np.nan, 2.0]), smoothness=400).round(2)
    array([ 2.,  2.,  2.,  2., nan,  2.])
    """
    from scipy.linalg import solveh_banded

    present = np.isfinite(x)
    known = np.flatnonzero(present)
    found = np.where(present, x, np.nan)
    if len(known) <= order + 1:
        return found
    span = slice(known[0], known[-1] + 1)
    present = present[span]
    values, weights = np.where(present, x[span], 0.0), present.astype(float)
    penalty = smoothness * _difference_bands(len(values), order)
    for step in range(1, passes + 1):
        bands = penalty.copy()
        bands[0] += weights
        curve = solveh_banded(bands, weights * values, lower=True)
        depth = np.where(present, np.maximum(curve - values, 0.0), 0.0)
        below, total = depth > 0, depth.sum()
        if total <= TOLERANCE * np.abs(values).sum() or below.sum() < (1 if pin_ends else max(2, order)):
            break
        rate = min(step, _STEEPEST) / total
        weights = np.where(below, np.exp(rate * depth), 0.0)
        if pin_ends:
            weights[[0, -1]] = np.exp(-rate * depth[below].min())
    found[span] = np.where(present, curve, np.nan)
    return found


def _difference_bands(size: int, order: int) -> Floats:
    """The diagonal of D'D and the bands under it, where D takes differences of this order."""
    stencil = np.diff(np.eye(order + 1), order)[:, 0]
    bands = np.zeros((order + 1, size))
    for offset in range(order + 1):
        bands[offset, : size - offset] = np.convolve(
            np.ones(size - order), stencil[offset:] * stencil[: order + 1 - offset]
        )
    return bands
