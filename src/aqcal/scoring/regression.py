"""Straight lines of sensor on reference."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from aqcal.scoring.metrics import centred, paired
from aqcal.scoring.quantiles import student_t


class Line(NamedTuple):
    """``sensor = intercept + slope * reference``, with standard errors and the vertical residuals' sum of squares.

    All but `n` are NaN if there are fewer than three pairs or the reference is constant.
    """

    n: int
    slope: float = np.nan
    intercept: float = np.nan
    u_slope: float = np.nan
    u_intercept: float = np.nan
    rss: float = np.nan

    def slope_interval(self, confidence: float = 0.95) -> tuple[float, float]:
        """The slope's confidence interval, if the residuals are independent."""
        reach = student_t((1 + confidence) / 2, max(self.n - 2, 1)) * self.u_slope
        return self.slope - reach, self.slope + reach


def fit_line(sensor: ArrayLike, reference: ArrayLike, *, orthogonal: bool = False) -> Line:
    """Fit by least squares, or by orthogonal regression, which allows equal errors on both sides.

    The standard errors are those of least squares in both cases, as the Guide prescribes.

    References
    ----------
    Guide to the Demonstration of Equivalence of Ambient Air Monitoring Methods (2010).

    Examples
    --------
    >>> fit_line([3, 5, 7], [1, 2, 3])[:3]
    (3, 2.0, 1.0)
    """
    y, x = paired(sensor, reference)
    n = len(x)
    if n < 3:
        return Line(n)
    dy, dx = centred(y), centred(x)
    sxx, syy, sxy = float(dx @ dx), float(dy @ dy), float(dx @ dy)
    if sxx == 0 or (orthogonal and sxy == 0):
        return Line(n)
    slope = float(syy - sxx + np.hypot(syy - sxx, 2 * sxy)) / (2 * sxy) if orthogonal else sxy / sxx
    u_slope = (max(syy - sxy**2 / sxx, 0) / ((n - 2) * sxx)) ** 0.5
    intercept = float(y.mean() - slope * x.mean())
    return Line(n, slope, intercept, u_slope, u_slope * float(x @ x / n) ** 0.5, float(np.sum((dy - slope * dx) ** 2)))
