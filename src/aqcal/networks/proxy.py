"""Proxy calibration: a model for a sensor that never stood beside a reference, from the stations' background.

It only has to put the sensor's readings on the stations' scale. What changes over time is left to the estimate.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from aqcal.arrays import Floats, Ints, Mask, complete_rows
from aqcal.calibration.evidence.departure import NIGHT_ENDS, quiet_hours
from aqcal.calibration.evidence.peers import MAD_TO_SD, from_scale, is_ratio, on_scale, padding
from aqcal.calibration.evidence.sensor import Z90
from aqcal.errors import InputError
from aqcal.formula import Formula, evaluate, matrix
from aqcal.formula import build as f
from aqcal.formula.graph import constant, inputs
from aqcal.models import regression
from aqcal.models.contract import Model
from aqcal.pollutants import Header, conversion_factor
from aqcal.quality.channels import ChannelScale, Duplicates, Roles, channel_mean, roles_of
from aqcal.quality.faults import Screen
from aqcal.records.clock import DAY, HOUR, Period
from aqcal.records.colocation import Colocation
from aqcal.records.signals import Signals

NAME = "network"
SHORTEST_RECORD = 3 * DAY
FEWEST_ROWS = 20
FIRST_WEEKS = 21 * DAY
"""A unit's own gain or zero is taken from this much of its first readings, before it has aged."""
_LEAST_UNIT_SPREAD = 0.08  # of the logarithm of sound units' gains; 0.07 and 0.09 in two real networks
_PLACE = (1.5, 3.0)  # multiples of that spread, from which a high start is partly and wholly put down to the place


@dataclass(frozen=True)
class OwnSignal:
    """A sensor's own signal for one pollutant: its sound duplicate channels, averaged.

    Attributes
    ----------
    formula : Formula
        The signal. A concentration is in the target's unit.
    screen : Screen
        The fault tests of the columns that it reads.
    """

    target: Header
    cells: Duplicates
    formula: Formula
    screen: Screen

    @property
    def is_mass(self) -> bool:
        """Whether the signal is a mass of particles, which needs only a gain."""
        return self.cells[0].is_particle_mass

    def model(self, value: Formula, noise: float, covariates: Sequence[Formula] = ()) -> Model:
        """A model of this value behind the fault tests, whose standard error on the scale of comparison is `noise`."""
        spare = [*(cell.net for cell in self.cells if len(self.cells) > 1), *covariates]
        flags = {"fallback": f.any_of([f.missing(term) for term in spare]) & ~f.missing(value)} if spare else {}
        return Model(NAME, self.target, value, *interval(value, noise, self.target), flags).screened(self.screen)


@dataclass(frozen=True)
class ProxyRows:
    """A sensor's own signal on its rows. `colocation` has its faults blanked, and the background as reference."""

    signal: OwnSignal
    roles: Roles
    colocation: Colocation
    values: Floats

    @property
    def rows(self) -> Mask:
        """The rows that have both the signal and a background."""
        return self.colocation.paired & np.isfinite(self.values)


def interval(value: Formula, noise: float, target: Header) -> tuple[Formula, Formula]:
    """The ends of a 90% interval for a value whose standard error on the scale of comparison is `noise`."""
    if not is_ratio(target):
        return f.minimum(f.maximum(value - Z90 * noise, 0), value), value + Z90 * noise
    low, high = ((value + padding(target)) * np.exp(Z90 * noise * way) - padding(target) for way in (-1, 1))
    return f.minimum(f.maximum(low, 0), value), f.maximum(high, value)


def own_signal(signals: Signals, target: Header) -> tuple[OwnSignal, Signals]:
    """A sensor's own signal, and its means with the faults blanked. Raises `InputError` if it has none."""
    roles = roles_of(signals.columns, target.name)
    if not roles.own:
        raise InputError(f"It has no complete {signals.period} mean of {target.label}.")
    own = roles.own[0]
    screen = Screen.learn(
        signals, signals.logged, [name for cell in (*own, *_no2(roles, target)) for name in cell.headers]
    )
    if len(own) == 1:  # finding local peaks is what a network is for, so a lone channel's spike is only flagged
        tests = dict(screen.tests[own[0].working])
        spike = {"spike": tests.pop("spike")} if "spike" in tests else {}
        screen = Screen({**screen.tests, own[0].working: tests}, spike)
    cleaned, header = screen.cleaned(signals), Header.parse(own[0].working)
    formula = _mean_signal(own, cleaned)
    if header.is_concentration:
        formula = formula * conversion_factor(target.name, header.unit, target.unit)
    return OwnSignal(target, own, formula, screen), cleaned


def reading_of(colocation: Colocation) -> ProxyRows:
    """A sensor's own signal beside its background. Raises `InputError` if they give nothing to calibrate."""
    signal, signals = own_signal(colocation.signals, colocation.target)
    roles = roles_of(signals.columns, colocation.target.name)
    reading = ProxyRows(signal, roles, replace(colocation, signals=signals), evaluate(signal.formula, signals))
    if not reading.rows.any():
        raise InputError(f"It has no sound {signals.period} mean at a time when its stations have one.")
    if not np.ptp(reading.values[reading.rows]) or not np.ptp(colocation.reference[reading.rows]):
        raise InputError("Its reading, or that of its stations, never changes.")
    return reading


def rows_needed(period: Period) -> int:
    """How many means a calibration of a sensor's own takes."""
    return max(FEWEST_ROWS, period.steps(SHORTEST_RECORD))


def robust_sd(values: Floats) -> float:
    """The standard deviation of a normal sample with this median distance from its median; NaN if there is none."""
    known = values[np.isfinite(values)]
    return MAD_TO_SD * float(np.median(np.abs(known - np.median(known)))) if len(known) else np.nan


def log_gain(values: Floats, expected: Floats, target: Header) -> float:
    """The logarithm of how many times too high a particle sensor reads; NaN if no row has both."""
    pad = padding(target) / 4
    ratios = np.log((np.maximum(values, 0) + pad) / (np.maximum(expected, 0) + pad))
    return float(np.nanmedian(ratios)) if np.isfinite(ratios).any() else np.nan


def expected_reading(reference: Floats, shared: Floats, target: Header) -> Floats:
    """What a typical sensor of the fleet would read in this air."""
    return from_scale(on_scale(reference, target) + shared, target)


def own_gains(starts: Floats) -> Floats:
    """From the `log_gain` that each unit started with, the part that is its own and not its place's.

    A start within the fleet's usual spread is the unit's. One far above it is kept for the place. One far below it
    is left for the estimate to flag, so that a unit which recovers is not taken for a new source.

    >>> own_gains(np.array([-0.05, 0.0, 0.02, 0.05, 0.6, -0.9]))
    array([-0.05,  0.  ,  0.02,  0.05,  0.  , -0.24])
    """
    spread = np.fmax(robust_sd(starts), _LEAST_UNIT_SPREAD)
    return np.nan_to_num(np.maximum(starts, -_PLACE[1] * spread) * np.interp(starts / spread, _PLACE, [1, 0]))


def proxy_model(reading: ProxyRows, solar_hour: Floats) -> Model:
    """A sensor's calibration against the background alone. Raises `InputError` if its record is too short."""
    signals, target, rows = reading.colocation.signals, reading.colocation.target, reading.rows
    if rows.sum() < (needed := rows_needed(signals.period)):
        raise InputError(f"It shares {rows.sum()} sound {signals.period} means with its stations; {needed} are needed.")
    calendar = _Calendar.of(reading)
    value = _particles(reading, calendar) if reading.signal.is_mass else _gas(reading, calendar, solar_hour[rows])
    left = on_scale(evaluate(value, signals), target) - on_scale(reading.colocation.reference, target)
    noise = robust_sd(calendar.within_hours(left[rows], calendar.all))
    return reading.signal.model(
        value, noise, [f.signal(name) for name in reading.roles.weather if name in inputs([value])]
    )


def _no2(roles: Roles, target: Header) -> Duplicates:
    """The NO2 cells that an ozone reading is corrected with: electrochemical ozone cells answer to NO2 as well."""
    return roles.cells("no2") if target.name == "o3" else ()


def _mean_signal(cells: Duplicates, signals: Signals) -> Formula:
    """The mean of duplicate cells on a common scale. A metal oxide's resistance goes as a power, so as a logarithm."""
    channels = [f.log(cell.net) if cell.is_resistance else cell.net for cell in cells]
    if len(channels) == 1:
        return channels[0]
    values = complete_rows(matrix(channels, signals))
    if len(values) >= FEWEST_ROWS and np.ptp(values, axis=0).all():
        channels = ChannelScale.of(values, is_mass=cells[0].is_particle_mass).matched(channels)
    return channel_mean(channels)


def _filled(term: Formula, reading: ProxyRows) -> Formula:
    """A covariate held within its fitted range, and at its median where it is missing."""
    values = evaluate(term, reading.colocation.signals)[reading.rows]
    known = values[np.isfinite(values)]
    if len(known) < FEWEST_ROWS:
        return constant(0)
    low, middle, high = np.quantile(known, [0.001, 0.5, 0.999]).tolist()
    return f.first(f.clip(term, low, high), middle)


def _weather(reading: ProxyRows, curved: str | None) -> Sequence[Formula]:
    """Temperature and humidity, and the square of the one whose effect is `curved`."""
    terms = {header: _filled(f.signal(header), reading) for header in reading.roles.weather}
    return [*terms.values(), *([terms[curved] * terms[curved]] if curved else [])] or [constant(0)]


@dataclass(frozen=True)
class _Calendar:
    """The week and the hour of each fitted row."""

    weeks: Ints
    hours: Ints

    @classmethod
    def of(cls, reading: ProxyRows) -> "_Calendar":
        """For long means, a week is fourteen of them."""
        signals = reading.colocation.signals
        time = signals.time[reading.rows]
        return cls(Period(max(7 * DAY, 14 * signals.period.length)).number(time), Period(HOUR).number(time) % 24)

    @property
    def all(self) -> Mask:
        return np.ones(len(self.weeks), dtype=bool)

    def within_hours(self, values: Floats, rows: Mask) -> Floats:
        """These rows less their weekly means and daily cycle, so that neither drift nor rush hours pass for weather."""
        weeks, hours, values = self.weeks[rows], self.hours[rows], values[rows]
        firsts = np.flatnonzero(np.diff(weeks, prepend=weeks[0] - 1))
        counts = np.diff(firsts, append=len(weeks))
        values = values - np.repeat((np.add.reduceat(values, firsts).T / counts).T, counts, axis=0)
        for hour in np.unique(hours):
            values[hours == hour] -= values[hours == hour].mean(axis=0)
        return values


def _robust_weights(table: Floats) -> Floats:
    """The weights of a robust regression of the first column on the others. A constant column gets none."""
    y, x = table[:, 0], table[:, 1:]
    varies, weights = np.ptp(x, axis=0) > 1e-9, np.zeros(x.shape[1])
    if varies.any():
        weights[varies] = regression.huber_m_estimate(x[:, varies], y, passes=4, tolerance=1e-2).line.weights
    return weights


def _particles(reading: ProxyRows, calendar: _Calendar) -> Formula:
    """Regress the sensor on the background, not the reverse, so that its noise does not flatten its gain."""
    colocation, rows = reading.colocation, reading.rows
    target, weather = colocation.target, _weather(reading, curved=reading.roles.humidity)
    gain = np.exp(-log_gain(reading.values, colocation.reference, target))
    sensed = f.log(f.maximum(gain * reading.signal.formula, 0) + padding(target))
    background = on_scale(colocation.reference, target)[rows]
    table = np.insert(matrix([sensed, *weather], colocation.signals)[rows], 1, background, axis=1)
    weights = _robust_weights(calendar.within_hours(table, calendar.all))
    power = max(weights[0], 1.0)  # a smaller one comes from the stations' noise, and would inflate every peak
    offset = float(np.median(table[:, 0] - power * background - table[:, 2:] @ weights[1:]))
    return f.maximum(f.exp((sensed - f.linear(weather, weights[1:], offset)) / power) - padding(target), 0)


def _gas(reading: ProxyRows, calendar: _Calendar, solar_hour: Floats) -> Formula:
    """Match the spread of the sensor to that of the background in the quiet hours, allowing for the weather."""
    colocation, rows = reading.colocation, reading.rows
    cells = [reading.signal.formula]
    if no2 := _no2(reading.roles, colocation.target):
        cells.append(_filled(_mean_signal(no2, colocation.signals), reading))
    weather = _weather(reading, curved=reading.roles.temperature)
    table = np.column_stack([colocation.reference, matrix([*cells, *weather], colocation.signals)])[rows]
    background, x, others = table[:, 0], table[:, 1 : 1 + len(cells)], table[:, 1 + len(cells) :]

    def usable(hours: Mask) -> Mask:
        return hours if hours.sum() >= FEWEST_ROWS else calendar.all

    def weather_free(values: Floats, chosen: Mask) -> tuple[Floats, Floats]:
        within = calendar.within_hours(np.column_stack([values, others]), chosen)
        weights = _robust_weights(within)
        return within[:, 0] - within[:, 1:] @ weights, weights

    # At night no local exhaust ties NO2 to ozone, so the cells' weights are those of the electrodes.
    mix = _robust_weights(calendar.within_hours(table, usable(solar_hour < NIGHT_ENDS)))[: len(cells)]
    calm = usable(quiet_hours(colocation.target, solar_hour))
    # Sums of three rows, so that the sensor's hourly noise does not pass for signal.
    sensor, station = (np.convolve(weather_free(values, calm)[0], np.ones(3)) for values in (x @ mix, background))
    if not sensor.any():
        raise InputError("Its reading does not answer to the stations at all.")
    mix *= np.abs(station).mean() / np.abs(sensor).mean()
    weights = weather_free(background - x @ mix, calendar.all)[1]
    # The zero is that of the first weeks, so that drift is counted from them.
    first = (x @ mix + others @ weights - background)[calm]
    offset = float(
        np.median(first[: max(FEWEST_ROWS, round(colocation.signals.period.steps(FIRST_WEEKS) * calm.mean()))])
    )
    return f.linear([*cells, *weather], [*mix, *weights], -offset)
