"""Straight-line fits on plain arrays: least squares and three ways to resist outliers.

`x` is rows by predictors and holds no column of ones. Nothing may be missing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aqcal.arrays import Floats, Mask
from aqcal.errors import InputError, Remedy
from aqcal.formula import Formula, matrix
from aqcal.formula.graph import inputs
from aqcal.records.colocation import Colocation


class Sample(NamedTuple):
    """Complete rows: the features `x`, the reference `y`, and which of the co-location's `rows` they are."""

    x: Floats
    y: Floats
    rows: Mask


def sample(features: Sequence[Formula], colocation: Colocation) -> Sample:
    """The rows that have a reference value and every feature. There must be more of them than coefficients."""
    x = matrix(features, colocation.signals)
    rows = colocation.paired & np.isfinite(x).all(axis=1)
    needed = len(features) + 2
    if rows.sum() < needed:
        raise InputError(
            f"Only {rows.sum()} rows have a reference for {colocation.target.label} and usable values of "
            f"{', '.join(inputs(features))}; this model needs at least {needed}. "
            "Give a longer co-location.",
            Remedy("Or choose fewer inputs with {}.", "signals"),
        )
    return Sample(x[rows], colocation.reference[rows], rows)


def standardised(x: Floats) -> tuple[Floats, Floats, Floats]:
    """The columns with mean 0 and standard deviation 1, then their means and deviations. A constant one becomes 0."""
    x = np.asfortranarray(x)  # a column's statistics are several times as quick in one piece
    varies = np.ptp(x, axis=0) > 0
    centre, spread = np.where(varies, x.mean(axis=0), x[0]), np.where(varies, x.std(axis=0), 1.0)
    return (x - centre) / spread, centre, spread


_NEGLIGIBLE = 1e-10  # a direction this much weaker than the strongest is rounding error


class Line(NamedTuple):
    """``intercept + x @ weights``."""

    intercept: float
    weights: Floats

    def at(self, x: Floats) -> Floats:
        """The line's value on each row."""
        return self.intercept + x @ self.weights

    def unscaled(self, centre: Floats, spread: Floats) -> "Line":
        """A line fitted on ``(x - centre) / spread``, as a line on `x`."""
        weights = self.weights / spread
        return Line(float(self.intercept - centre @ weights), weights)


class RobustFit(NamedTuple):
    """The result of `huber_m_estimate`. As in R, `scale` and `row_weights` are those of the last solve."""

    line: Line
    scale: float
    row_weights: Floats
    passes: int
    converged: bool


def ordinary(x: Floats, y: Floats, row_weights: Floats | None = None) -> Line:
    """Least squares. A constant predictor gets no weight, and predictors that repeat one another share theirs.

    >>> line = ordinary(np.array([[0.0], [1.0], [2.0]]), np.array([1.0, 3.0, 5.0]))
    >>> round(line.intercept, 9), line.weights.round(9)
    (1.0, array([2.]))
    """
    z, centre, spread = standardised(x)
    root = np.ones(len(y)) if row_weights is None else np.sqrt(row_weights)
    design = np.column_stack([np.ones(len(y)), z]) * root[:, None]
    solution = np.linalg.lstsq(design, y * root, rcond=_NEGLIGIBLE)[0]
    return Line(solution[0], np.where(z.any(axis=0), solution[1:], 0.0)).unscaled(centre, spread)


def huber_m_estimate(x: Floats, y: Floats, *, k: float = 1.345, passes: int = 20, tolerance: float = 1e-4) -> RobustFit:
    """Huber's M-estimate by reweighted least squares, step for step as R's ``MASS::rlm``.

    Parameters
    ----------
    k : float
        Residuals beyond this many scales lose weight. The scale is median(|residual|) / 0.6745, anew on each pass.
    passes, tolerance
        R's ``maxit`` and ``acc``: the fit stops when the residuals change by less than this share.
    """
    line, scale, row_weights = ordinary(x, y), 0.0, np.ones(len(y))
    residuals = y - line.at(x)
    for done in range(1, passes + 1):
        scale = float(np.median(np.abs(residuals))) / 0.6745
        if scale == 0:
            return RobustFit(line, scale, row_weights, done, True)
        row_weights = k / np.maximum(np.abs(residuals) / scale, k)
        line = ordinary(x, y, row_weights)
        before, residuals = residuals, y - line.at(x)
        if np.sqrt(np.sum((before - residuals) ** 2) / max(1e-20, np.sum(before**2))) <= tolerance:
            return RobustFit(line, scale, row_weights, done, True)
    return RobustFit(line, scale, row_weights, passes, False)


def huber_joint_scale(x: Floats, y: Floats, *, epsilon: float = 1.35) -> Line:
    """scikit-learn's ``HuberRegressor``, which fits the scale with the line. Both sides are standardised for it."""
    from sklearn.linear_model import HuberRegressor

    z, centre, spread = standardised(x)
    target, level, size = standardised(y)
    fitted = HuberRegressor(epsilon=epsilon, max_iter=1000).fit(z, target)
    return Line(fitted.intercept_ * size + level, fitted.coef_ * size).unscaled(centre, spread)


def cooks_distance(x: Floats, y: Floats) -> Floats:
    """How far each row pulls the least-squares line (Cook 1977); NaN where a row alone fixes a coefficient."""
    basis, strengths, _ = np.linalg.svd(np.column_stack([np.ones(len(y)), standardised(x)[0]]), full_matrices=False)
    basis = basis[:, strengths > _NEGLIGIBLE * strengths[0]]
    rows, coefficients = basis.shape
    leverage = np.sum(basis**2, axis=1)
    squares = (y - basis @ (basis.T @ y)) ** 2
    scale = coefficients * squares.sum() / (rows - coefficients) * (1 - leverage) ** 2
    defined = (leverage < 1 - _NEGLIGIBLE) & (scale > 0)
    return np.divide(squares * leverage, scale, out=np.full(rows, np.nan), where=defined)
