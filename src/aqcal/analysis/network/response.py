"""How one sensor answers to the background and the weather: the first step of a network correction.

Particle sensors err by a factor, so they are compared with the stations on a logarithmic scale. Gas sensors err
by an offset, so they are compared in the stations' unit. On that scale, a sensor's residual is split into a slow
level, which is removed, and an anomaly, which may be local pollution.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta

import numpy as np

from aqcal.analysis.network.health import health_of
from aqcal.analysis.network.stations import station_header
from aqcal.arrays import Floats, Mask
from aqcal.errors import InputError
from aqcal.formula import Formula, evaluate, matrix
from aqcal.formula import build as f
from aqcal.formula.graph import constant, inputs
from aqcal.models import regression
from aqcal.models.contract import Training
from aqcal.prepare.roles import Roles, Twins, roles_of
from aqcal.quantities import PARTICLES, Header
from aqcal.records.clock import DAY, HOUR, Period
from aqcal.scoring.metrics import correlation

LEVEL_WINDOW = timedelta(days=5)
HELD_LEVEL = timedelta(days=30)
"""How long a level is remembered while the stations are silent."""
SHORTEST_RECORD = timedelta(days=3)
FEWEST_ROWS = 20
_PASSES = 6


@dataclass(frozen=True)
class Response:
    """One sensor against its background, as formulas on the scale of comparison.

    Attributes
    ----------
    reading : Formula
        The sensor's own signal, twins averaged.
    pad : float
        What is added to a concentration before its logarithm, and what keeps an interval open at zero.
    residual : Formula
        The sensor less what the background and the weather lead one to expect of it.
    level : Formula
        The recent median of the residual; missing with too little history.
    alone : Formula
        The concentration that the sensor gives with no station, in the target's unit.
    peak_gain : Formula
        For particles, the gain in the most polluted hours as a share of the gain that the background implies now.
    high, highest : float
        The background's 98th percentile and its maximum, in the target's unit.
    spread : float
        The anomaly's robust standard deviation.
    agreement : float
        The correlation of the weather-corrected sensor with the background, less their weekly means.
    """

    target: Header
    period: Period
    zone: str
    reading: Formula
    pad: float
    residual: Formula
    level: Formula
    alone: Formula
    peak_gain: Formula
    high: float
    highest: float
    agreement: float
    rows: int
    spread: float = np.nan
    flags: Mapping[str, Formula] = field(default_factory=dict)

    @property
    def is_ratio(self) -> bool:
        """Whether the scale is logarithmic."""
        return self.target.name in PARTICLES

    @property
    def background(self) -> Formula:
        """The stations' value at the sensor."""
        return f.signal(station_header(self.target))

    @property
    def anomaly(self) -> Formula:
        """The residual less its level."""
        return self.residual - f.first(self.level, 0.0)


def robust_sd(values: Floats) -> float:
    """The standard deviation about zero of a normal sample with this median absolute value; NaN if there is none."""
    known = np.abs(values[np.isfinite(values)])
    return 1.4826 * float(np.median(known)) if len(known) else np.nan


def padding(values: Floats) -> float:
    """What is added to these values before they divide or enter a logarithm, so that noise near zero stays small."""
    return 0.3 * float(max(np.median(values), np.abs(values).mean() / 2, 1e-9))


def hour_of_day(zone: str) -> Formula:
    """The local hour at which a row starts, from 0 up to 24."""
    return f.days(zone) % 1 * 24


def well_mixed(pollutant: str, period: Period, zone: str) -> Formula:
    """The hours in which a gas differs least from place to place: afternoons for ozone, else nights."""
    first = 11 if pollutant == "o3" else 0
    hour = hour_of_day(zone) + 1e-6
    return (hour >= first) & (hour < first + 6) if period.length <= 6 * HOUR else constant(1)


def fit_response(training: Training) -> Response:
    """Fit a sensor to its background, which is both the training's truth and one of its signals."""
    signals, target = training.signals, training.target
    roles = roles_of([name for name in signals.columns if name != station_header(target)], target.name)
    if not roles.own:
        raise InputError(f"It has no complete {signals.period} mean of {target.label}.")
    health = health_of(
        training, roles.own[0], [*roles.weather, *(name for cell in _no2(roles, target) for name in cell.headers)]
    )
    training = health.cleaned(training)
    own = evaluate(_mean_signal(roles.own[0], training), training.signals)
    rows = training.paired & np.isfinite(own)
    needed = max(FEWEST_ROWS, signals.period.steps(SHORTEST_RECORD))
    if rows.sum() < needed:
        raise InputError(f"It shares {rows.sum()} sound {signals.period} means with its stations; {needed} are needed.")
    if not np.ptp(own[rows]) or not np.ptp(training.truth[rows]):
        raise InputError("Its reading, or that of its stations, never changes.")
    found = (_particle_response if target.name in PARTICLES else _gas_response)(training, roles, rows)
    spread = max(robust_sd(evaluate(found.anomaly, training.signals)[rows]), 1e-6)
    read = [f.missing(f.signal(name)) for name in inputs([found.residual]) if name != station_header(target)]
    parts = {name: getattr(found, name) for name in ("reading", "residual", "level", "alone", "peak_gain")}
    fallback, *guarded = health.guarded([f.any_of(read) & ~f.missing(found.reading), *parts.values()])
    flags = {**health.flags, "fallback": fallback}
    return replace(found, **dict(zip(parts, guarded, strict=True)), spread=spread, flags=flags)


def _no2(roles: Roles, target: Header) -> Twins:
    """The NO2 cells that an ozone reading is corrected with: electrochemical ozone cells answer to NO2 as well."""
    return roles.cells("no2") if target.name == "o3" else ()


def _particle_response(training: Training, roles: Roles, rows: Mask) -> Response:
    """Regress the sensor on the background, not the reverse, so that its noise does not flatten its gain."""
    signals, background = training.signals, f.signal(station_header(training.target))
    reading, pad = _mean_signal(roles.own[0], training), padding(training.truth[rows])
    sensed = f.log(f.maximum(reading, 0) + padding(evaluate(reading, signals)[rows]))
    expected = f.log(f.maximum(background, 0) + pad)
    weather = _weather_terms(training, roles, rows, curved=roles.humidity)
    table = matrix([sensed, expected, *weather], signals)[rows]
    y, b = table[:, 0], table[:, 1]
    weights = _fitted(table[:, 1:], y - b, training, rows)
    slope, centre = float(weights[0]), float(np.median(b))
    dry = y - table[:, 2:] @ weights[1:]
    offset = float(np.median(dry - b - slope * (b - centre)))
    corrected = sensed - f.linear(weather, weights[1:], offset)
    residual = corrected - expected - slope * (f.clip(expected, b.min(), b.max()) - centre)
    level = _level(residual, signals.period, share=1.0)
    polluted = float(np.quantile(dry, 0.95) - offset - np.quantile(b, 0.95))
    return Response(
        training.target,
        signals.period,
        training.zone,
        reading,
        pad,
        residual,
        level,
        alone=f.exp(centre + (corrected - level - centre) / max(1.0, 1 + slope)) - pad,
        peak_gain=f.exp(corrected - expected - residual + f.first(level, 0.0) - polluted),
        **_measures(training, rows, dry, b),
    )


def _gas_response(training: Training, roles: Roles, rows: Mask) -> Response:
    """Match the spread of the sensor to that of the background in the well-mixed hours.

    The time of day is a term of the fit but not of the correction. So a daily excess by a road is neither
    blamed on the temperature nor removed.
    """
    signals, target, period = training.signals, training.target, training.signals.period
    cells = [_mean_signal(roles.own[0], training)]
    if no2 := _no2(roles, target):
        cells.append(_filled(_mean_signal(no2, training), training, rows))
    weather = _weather_terms(training, roles, rows, curved=roles.temperature)
    clock = [f.sin(hour_of_day(training.zone) * (turns * np.pi / 12) + shift) for turns in (1, 2) for shift in (0, 1.5)]
    quiet = well_mixed(target.name, period, training.zone)
    table = matrix([*cells, *weather, *(clock if period.length <= 6 * HOUR else []), quiet], signals)[rows]
    x, others, mixed = table[:, : len(cells)], table[:, len(cells) : -1], table[:, -1] > 0
    b = training.truth[rows]
    mix = _fitted(table[:, :-1], b, training, rows)[: len(cells)]
    free = [_detrended(y - others @ _fitted(others, y, training, rows), training, rows) for y in (x @ mix, b)]
    chosen = mixed if mixed.sum() >= FEWEST_ROWS else np.ones_like(mixed)
    spreads = [np.abs(y[chosen] - np.median(y[chosen])).mean() for y in free]
    if not spreads[0]:
        raise InputError("Its reading does not answer to the stations at all.")
    mix = mix * spreads[1] / spreads[0]
    weights = _fitted(others, b - x @ mix, training, rows)[: len(weather)]
    sensed = x @ mix + others[:, : len(weather)] @ weights
    corrected = f.linear([*cells, *weather], [*mix, *weights], -float(np.median((sensed - b)[chosen])))
    residual = corrected - f.signal(station_header(target))
    level = _level(f.where(quiet, residual, f.MISSING), period, share=float(chosen.mean()))
    return Response(
        target,
        period,
        training.zone,
        cells[0],
        padding(b),
        residual,
        level,
        alone=corrected - level,
        peak_gain=constant(1),
        **_measures(training, rows, *free),
    )


def _measures(training: Training, rows: Mask, sensor: Floats, background: Floats) -> dict:
    agreement = correlation(_detrended(sensor, training, rows), _detrended(background, training, rows))
    truth = training.truth[rows]
    high, highest = float(np.quantile(truth, 0.98)), float(truth.max())
    return {"high": high, "highest": highest, "agreement": float(np.nan_to_num(agreement)), "rows": int(rows.sum())}


def _mean_signal(twins: Twins, training: Training) -> Formula:
    """The mean of twin cells, each brought to their common scale so that the loss of one makes no step.

    A metal oxide's resistance goes as a power of the gas, so it enters as a logarithm.
    """
    cells = [f.log(cell.net) if cell.is_resistance else cell.net for cell in twins]
    if len(cells) == 1:
        return cells[0]
    values = matrix(cells, training.signals)[training.paired]
    values = values[np.isfinite(values).all(axis=1)]
    if len(values) < FEWEST_ROWS or not np.ptp(values, axis=0).all():
        return f.mean(*cells)
    zeros = np.zeros(len(cells)) if training.target.name in PARTICLES else np.median(values, axis=0)
    sizes = np.abs(values - zeros).mean(axis=0)
    return f.mean(*((cell - zero) * gain for cell, zero, gain in zip(cells, zeros, sizes.mean() / sizes, strict=True)))


def _filled(term: Formula, training: Training, rows: Mask) -> Formula:
    """A side signal held within its fitted range, and at its median where it is missing."""
    values = evaluate(term, training.signals)[rows]
    known = values[np.isfinite(values)]
    if len(known) < FEWEST_ROWS:
        return constant(0)
    low, middle, high = np.quantile(known, [0.001, 0.5, 0.999]).tolist()
    return f.first(f.clip(term, low, high), middle)


def _weather_terms(training: Training, roles: Roles, rows: Mask, curved: str | None) -> Sequence[Formula]:
    """Temperature and humidity, and the square of the one whose effect is `curved`."""
    terms = {header: _filled(f.signal(header), training, rows) for header in roles.weather}
    return [*terms.values(), *([terms[curved] * terms[curved]] if curved else [])] or [constant(0)]


def _detrended(values: Floats, training: Training, rows: Mask) -> Floats:
    """The values of these rows less their weekly means, so that drift is not taken for an effect of the season."""
    weeks = Period(max(7 * DAY, 14 * training.signals.period.length)).number(training.signals.time[rows])
    firsts = np.flatnonzero(np.diff(weeks, prepend=weeks[0] - 1))
    counts = np.diff(firsts, append=len(weeks))
    return values - np.repeat((np.add.reduceat(values, firsts).T / counts).T, counts, axis=0)


def _fitted(x: Floats, y: Floats, training: Training, rows: Mask) -> Floats:
    """The weights of a robust regression within weeks."""
    varies, weights = np.ptp(x, axis=0) > 0, np.zeros(x.shape[1])
    if varies.any():
        within = _detrended(x[:, varies], training, rows), _detrended(y, training, rows)
        weights[varies] = regression.huber_m_estimate(*within, passes=_PASSES, tolerance=1e-2).line.weights
    return weights


def _level(residual: Formula, period: Period, share: float) -> Formula:
    """The recent median, else an older one. `share` of the rows have a residual."""
    least = max(3, round(period.steps(12 * HOUR) * share))
    steps = max(period.steps(LEVEL_WINDOW), 7)
    older = f.rolling(residual, "median", max(period.steps(HELD_LEVEL), steps), least)
    return f.first(f.rolling(residual, "median", steps, least), older)
