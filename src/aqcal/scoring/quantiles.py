"""Quantiles of Student's t and of chi-square, found by integrating the density.

Every fit needs these two, and importing SciPy for them would take longer than a small fit does.
"""

from functools import lru_cache

import numpy as np

from aqcal.arrays import Floats

_REACH = 8.0  # standard deviations, beyond which the densities hold nothing
_CELLS = 4000


@lru_cache(maxsize=1024)
def student_t(probability: float, freedom: int) -> float:
    """The quantile of t with `freedom` degrees of freedom, to about five digits.

    >>> round(student_t(0.95, 7), 4)
    1.8946
    """
    # With t = sqrt(freedom) tan(angle), the density of the angle is a power of its cosine, and has no tails.
    edges, angle = _grid(0, min(np.pi / 2, _REACH / freedom**0.5))
    found = _invert(edges, (freedom - 1) * np.log(np.cos(angle)), abs(2 * probability - 1))
    return float(np.copysign(freedom**0.5 * np.tan(found), probability - 0.5))


@lru_cache(maxsize=1024)
def chi_square(probability: float, freedom: int) -> float:
    """The lower-tail quantile of chi-square with `freedom` degrees of freedom, to about five digits.

    >>> round(chi_square(0.10, 7), 4)
    2.8331
    """
    edges, root = _grid(max(0, freedom**0.5 - _REACH / 2), freedom**0.5 + _REACH / 2)
    return _invert(edges, (freedom - 1) * np.log(root) - root**2 / 2, probability) ** 2


def _grid(low: float, high: float) -> tuple[Floats, Floats]:
    """The edges and the middles of equal cells."""
    edges = np.linspace(low, high, _CELLS + 1)
    return edges, (edges[1:] + edges[:-1]) / 2


def _invert(edges: Floats, log_density: Floats, probability: float) -> float:
    below = np.append(0, np.cumsum(np.exp(log_density - log_density.max())))
    return float(np.interp(probability * below[-1], below, edges))
