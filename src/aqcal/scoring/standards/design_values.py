"""The windows, ranks and rounding of the US National Ambient Air Quality Standards (40 CFR 50 and its appendices).

Days are in local standard time. Gases are in ppb, but CO in ppm; particles are in µg/m³.
"""

import math

import numpy as np

from aqcal.arrays import Floats, Ints, Times
from aqcal.scoring.days import HOURS_IN_VALID_WINDOW, WINDOW, Days, months_of, round_half_up, truncate
from aqcal.scoring.metrics import ratio

OZONE_WINDOWS = 17
OZONE_FIRST_HOUR = 7
OZONE_VALID_WINDOWS = 13


def highest(values: Floats, rank: int) -> float:
    """The `rank`-th highest value; NaN if there are fewer."""
    known = np.sort(values[np.isfinite(values)])
    return float(known[-rank]) if 0 < rank <= len(known) else math.nan


def ranked_percentile(values: Floats, percent: int) -> float:
    """A percentile by rank, never interpolated: of 365 days, the 98th is the 8th highest.

    >>> ranked_percentile(np.arange(1.0, 366), 98), ranked_percentile(np.arange(1.0, 351), 98)
    (358.0, 344.0)
    """
    return highest(values, -(-int(np.isfinite(values).sum()) * (100 - percent) // 100))


def ozone_windows(sums: Floats, counts: Ints, level: float = 70) -> Floats:
    """8-hour means, from sums of whole ppb. One with under 6 hours counts only if it exceeds even with zeros."""
    valid = (counts >= HOURS_IN_VALID_WINDOW) | (truncate(sums / WINDOW) > level)
    return np.where(valid, ratio(sums, counts), np.nan)


def ozone_daily_maxima(days: Days, level: float = 70) -> tuple[Floats, Ints]:
    """Each day's highest 8-hour mean, NaN for an invalid day, and its count of valid windows (Appendix U).

    The 17 windows start from 07:00 to 23:00. A day needs 13 of them, or a maximum above the level.
    """
    means = ozone_windows(*days.with_hours(truncate(days.hours)).windows(OZONE_FIRST_HOUR, OZONE_WINDOWS), level)
    maxima, valid = truncate(np.fmax.reduce(means, axis=1)), np.isfinite(means).sum(axis=1)
    return np.where((valid >= OZONE_VALID_WINDOWS) | (maxima > level), maxima, np.nan), valid


def hourly_daily_maxima(days: Days, fewest: int = 18) -> Floats:
    """Each day's highest hour of NO2 or SO2, cut to 0.1 ppb (Appendices S and T)."""
    return truncate(days.maxima(fewest), 1)


def pm25_daily_means(days: Days, level: float = 35) -> Floats:
    """Daily means cut to 0.1. A day with under 18 hours counts only if it exceeds even with zeros (Appendix N)."""
    exceeds = round_half_up(np.nansum(days.hours, axis=1) / 24) > level
    return truncate(np.where(exceeds, days.means(1), days.means()), 1)


def quarterly(dates: Times, values: Floats) -> tuple[Floats, Ints]:
    """The mean and the count of one year's daily values in each quarter."""
    known = np.isfinite(values)
    quarters = months_of(dates[known]) // 3
    counts = np.bincount(quarters, minlength=4)
    return ratio(np.bincount(quarters, values[known], minlength=4), counts), counts


def second_highest_apart(means: Floats) -> float:
    """The highest level that two running 8-hour means reach without overlapping, from one mean for each hour.

    >>> second_highest_apart(np.array([9.0, 8, 7, 6, 5, 4, 3, 2, 1, 0]))
    1.0
    """
    earlier = np.fmax.accumulate(means)[:-WINDOW]
    return float(np.fmax.reduce(np.minimum(means[WINDOW:], earlier), initial=np.nan))


def design_value(yearly: Floats, decimals: int = 0, *, truncated: bool = False) -> float:
    """The mean of the yearly figures, rounded half up; for ozone, truncated.

    >>> design_value(np.array([77, 68, 67]), truncated=True), design_value(np.array([18.1, 15.6, 21.8]))
    (70.0, 19.0)
    """
    return float((truncate if truncated else round_half_up)(float(np.mean(yearly)), decimals))
