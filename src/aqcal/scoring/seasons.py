"""Meteorological seasons, named by their months so that they hold in both hemispheres."""

import numpy as np

from aqcal.arrays import Ints, Times

SEASONS = ("Dec-Feb", "Mar-May", "Jun-Aug", "Sep-Nov")


def season_of(times: Times) -> tuple[Ints, Ints]:
    """Each time's year and its place in `SEASONS`. December counts with the next year.

    >>> season_of(np.array(["2024-12-31", "2025-03-01"], dtype="datetime64[us]"))
    (array([2025, 2025]), array([0, 1]))
    """
    years, months = np.divmod(times.astype("datetime64[M]").astype(np.int64) + 1, 12)
    return 1970 + years, months // 3
