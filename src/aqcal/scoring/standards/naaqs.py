"""Statistics in the form of the US NAAQS, for sensor and reference. Sensor data cannot establish attainment.

EPA's substitution tests, which can rescue an incomplete year, are left out.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from aqcal.arrays import Floats, Ints, Times
from aqcal.records.clock import DAY, HOUR
from aqcal.scoring.comparison import Comparison
from aqcal.scoring.days import Days, days_in, each_year, month_lengths, months_of, round_half_up, truncate
from aqcal.scoring.metrics import mean_of
from aqcal.scoring.standards import design_values as rules
from aqcal.scoring.standards.trial import Trial
from aqcal.scoring.standards.verdicts import Criterion

COMPLETE = 0.75
OZONE_MEAN_SHARE = 0.9
FEWEST_SAMPLES = 11  # in a quarter, for a PM2.5 year that exceeds the level


class Year(NamedTuple):
    """One year's figure, and the share of the year's data that it rests on: in its worst quarter, where that counts."""

    value: float
    share: float


class Record(NamedTuple):
    """One side's values by day: hours if it has them, and daily means."""

    days: Days
    dates: Times
    means: Floats
    is_hourly: bool


@dataclass(frozen=True)
class Form:
    """One standard: its threshold, the figure of each year, and how the years combine into a design value."""

    title: str
    bound: str
    yearly: Callable[[Trial, Record], dict[int, Year]]
    combine: Callable[[Floats], float] = rules.design_value
    years: int = 3
    needs_hours: bool = True


def statistics(trial: Trial) -> list[Criterion]:
    """Each design value of the pollutant, and each year's figure as advice."""
    criteria = []
    for sensor in trial.sensors:
        own, reference = _records(sensor)
        for form in FORMS[trial.pollutant]:
            if obstacle := trial.too_coarse(sensor, HOUR if form.needs_hours else DAY):
                criteria.append(Criterion(name=form.title, device=sensor.device, doubt=obstacle))
            else:
                criteria += _criteria(
                    trial, form, sensor.device, form.yearly(trial, own), form.yearly(trial, reference)
                )
    return criteria


def _records(sensor: Comparison) -> tuple[Record, Record]:
    daily, hourly = sensor.averaged(DAY), sensor.can_give(HOUR)
    own, reference = sensor.days
    return Record(own, daily.dates, daily.sensor, hourly), Record(reference, daily.dates, daily.reference, hourly)


def _criteria(trial: Trial, form: Form, device: str, own: dict[int, Year], theirs: dict[int, Year]) -> list[Criterion]:
    own = {year: found for year, found in own.items() if not math.isnan(found.value)}
    if not own:
        return [Criterion(name=form.title, device=device, doubt=f"too few days for the {form.title}")]
    years = _chosen_years(own, form.years)
    value, reference = (
        form.combine(np.array([side[year].value if year in side else np.nan for year in years]))
        for side in (own, theirs)
    )
    complete = _complete_years(trial, [own[year] for year in years], exceeds=value > trial[form.bound])
    doubt = f"too few days: {complete} of the {form.years} complete years needed" if complete < form.years else ""
    span = f"{years[0]}-{years[-1]}" if len(years) > 1 else f"{years[0]}"
    criterion = partial(trial.criterion, high=form.bound, device=device)
    alone = [
        criterion(
            f"{form.title}, {year} alone",
            found.value,
            reference=theirs.get(year, Year(math.nan, 0)).value,
            doubt="" if found.share >= COMPLETE else "an incomplete year",
            advisory=True,
        )
        for year, found in own.items()
        if len(own) > 1
    ]
    return [criterion(form.title, value, reference=reference, doubt=doubt, note=span), *alone]


def _chosen_years(own: dict[int, Year], count: int) -> list[int]:
    """The run of `count` calendar years with the most complete ones; the latest, if several tie."""
    runs = [[year for year in own if last - count < year <= last] for last in sorted(own, reverse=True)]
    return max(runs, key=lambda run: sum(own[year].share >= COMPLETE for year in run))


def _complete_years(trial: Trial, years: Sequence[Year], *, exceeds: bool) -> int:
    """How many years count. Ozone above the level stands regardless, and below it needs more."""
    complete = sum(year.share >= COMPLETE for year in years)
    if trial.pollutant != "o3":
        return complete
    if exceeds:
        return len(years)
    return (
        complete
        if np.mean([y.share for y in years]) >= OZONE_MEAN_SHARE
        else sum(y.share >= OZONE_MEAN_SHARE for y in years)
    )


def _quarter_lengths(year: int) -> Ints:
    return month_lengths(year).reshape(4, 3).sum(axis=1)


def _worst_quarter(year: int, dates: Times, values: Floats) -> float:
    return float(np.min(rules.quarterly(dates, values)[1] / _quarter_lengths(year)))


def _share_of_hours(year: int, hours: Floats) -> float:
    return float(np.isfinite(hours).sum() / (24 * days_in(year)))


def _ozone(trial: Trial, record: Record) -> dict[int, Year]:
    maxima, _ = rules.ozone_daily_maxima(record.days, trial["8h"])
    first, last = int(trial["season_first_month"]) - 1, int(trial["season_last_month"]) - 1
    season = (np.arange(12) - first) % 12 <= (last - first) % 12
    counted = np.isfinite(maxima) & season[months_of(record.days.dates)]
    return {
        year: Year(rules.highest(maxima[rows], 4), counted[rows].sum() / month_lengths(year)[season].sum())
        for year, rows in each_year(record.days.dates)
    }


def _peak_hours(trial: Trial, record: Record, *, percent: int) -> dict[int, Year]:
    """The higher of the percentiles over valid days and over all days with any hour."""
    valid, partial_too = (rules.hourly_daily_maxima(record.days, fewest) for fewest in (18, 1))
    return {
        year: Year(
            float(np.fmax.reduce([rules.ranked_percentile(maxima[rows], percent) for maxima in (valid, partial_too)])),
            _worst_quarter(year, record.days.dates[rows], valid[rows]),
        )
        for year, rows in each_year(record.days.dates)
    }


def _mean_of_hours(trial: Trial, record: Record) -> dict[int, Year]:
    hours = truncate(record.days.hours, 1)
    return {
        year: Year(mean_of(hours[rows]), _share_of_hours(year, hours[rows]))
        for year, rows in each_year(record.days.dates)
    }


def _pm25_days(trial: Trial, record: Record) -> Floats:
    return rules.pm25_daily_means(record.days, trial["day"]) if record.is_hourly else truncate(record.means, 1)


def _pm25_peak(trial: Trial, record: Record) -> dict[int, Year]:
    means, years = _pm25_days(trial, record), {}
    for year, rows in each_year(record.dates):
        peak = rules.ranked_percentile(means[rows], 98)
        exceeds = round_half_up(peak) > trial["day"]
        years[year] = Year(peak, 1.0 if exceeds else _worst_quarter(year, record.dates[rows], means[rows]))
    return years


def _pm25_annual(trial: Trial, record: Record) -> dict[int, Year]:
    means, years = _pm25_days(trial, record), {}
    for year, rows in each_year(record.dates):
        quarters, counts = rules.quarterly(record.dates[rows], means[rows])
        exceeds = round_half_up(mean_of(quarters), 1) > trial["year"] and counts.min() >= FEWEST_SAMPLES
        years[year] = Year(mean_of(quarters), 1.0 if exceeds else _worst_quarter(year, record.dates[rows], means[rows]))
    return years


def _pm10_exceedances(trial: Trial, record: Record) -> dict[int, Year]:
    """The days above the level that a complete year would be expected to have."""
    above = np.where(np.isfinite(record.means), round_half_up(record.means, -1) > trial["day"], np.nan)
    years = {}
    for year, rows in each_year(record.dates):
        shares, counts = rules.quarterly(record.dates[rows], above[rows])
        expected = float(np.nansum(shares * _quarter_lengths(year))) if counts.any() else math.nan
        years[year] = Year(expected, _worst_quarter(year, record.dates[rows], above[rows]))
    return years


def _co_peak(trial: Trial, record: Record, *, running: bool) -> dict[int, Year]:
    """The second-highest hour, or the second-highest 8-hour mean that overlaps no higher one."""
    days, years = record.days, {}
    values = round_half_up(days.running_means if running else days.hours, 1)
    for year, rows in each_year(days.dates):
        whole = np.full((366, 24), np.nan)
        whole[(days.dates[rows] - np.datetime64(f"{year:04}-01-01")).astype(np.int64)] = values[rows]
        peak = rules.second_highest_apart(whole.ravel()) if running else rules.highest(whole.ravel(), 2)
        years[year] = Year(peak, _share_of_hours(year, days.hours[rows]))
    return years


def _higher_year(yearly: Floats) -> float:
    return float(round_half_up(float(yearly.max())))


_TENTHS = partial(rules.design_value, decimals=1)

FORMS = {
    "o3": [Form("4th-highest daily 8-hour maximum", "8h", _ozone, partial(rules.design_value, truncated=True))],
    "no2": [
        Form("98th percentile of daily 1-hour maxima", "hour", partial(_peak_hours, percent=98)),
        Form("Annual mean", "year", _mean_of_hours, years=1),
    ],
    "so2": [
        Form("99th percentile of daily 1-hour maxima", "hour", partial(_peak_hours, percent=99)),
        Form("Annual mean (secondary standard)", "year", _mean_of_hours, mean_of),
    ],
    "pm25": [
        Form("98th percentile of daily means", "day", _pm25_peak, needs_hours=False),
        Form("Annual mean", "year", _pm25_annual, _TENTHS, needs_hours=False),
    ],
    "pm10": [
        Form("Expected yearly count of exceedances", "day_allowed", _pm10_exceedances, _TENTHS, needs_hours=False)
    ],
    "co": [
        Form("2nd-highest 8-hour mean", "8h", partial(_co_peak, running=True), _higher_year, years=2),
        Form("2nd-highest hour", "hour", partial(_co_peak, running=False), _higher_year, years=2),
    ],
}
