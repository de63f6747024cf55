"""How high a sensor reads against something else day by day, and the lasting changes in that, by cumulative sums.

The constants were chosen on the North Holland network of ``benchmarks/drift.py``.
"""

import math
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

import numpy as np

from aqcal.arrays import Floats, Ints, Times
from aqcal.calibration.evidence.peers import MAD_TO_SD
from aqcal.formula.operations import rolling, smoothed
from aqcal.records.clock import DAY
from aqcal.records.series import Pair, sums_by

SMOOTHING = timedelta(hours=3)
LEVEL_MEMORY = timedelta(days=5)
LEVEL_REMOVED = 0.45
"""The share of the slow level that is taken off both series, since it wanders even between reference stations."""
EPISODE = 3.5
"""A day is an episode if the other side reads this many times its median over the `USUAL_DAYS` up to it."""
SMOKE = 7.0
"""The same for peers. They share an ordinary episode, but thick smoke takes each unit out of its range."""
USUAL_DAYS = 60
FIRST_DAYS = 7
"""Days from which the two series' scales are matched."""
_ROUNDS = 4  # of reweighting
_WIDEST_RATIO = 50.0  # keeps the logarithm of a reading of zero finite
_GROUPS_APART = 16.0  # more than two such logarithms can differ by, so that one sort orders days and values

LEARNING_DAYS = 10
"""Days that only teach the baseline."""
SHORTEST_HISTORY = 14
"""The days that it takes to learn a baseline and to see a step from it."""
_FLOOR = 0.1**2  # added to each day's variance, so that no day is taken as exact
_WEEK = 5.0  # memory of the recent mean, in days; it averages about as much as a plain week and a half
_FIRST_SWING, _FIRST_SWING_DAYS = 0.08, 10  # the swing that is assumed at first, and the days that it is worth
_SWING_MEMORY = 120  # days
_LARGEST_SWING = 0.7  # a day further from the baseline counts as this far
_CEILING = 1.5  # thresholds at which a sum stops growing, so that an alarm clears soon after a repair


class DailyGain(NamedTuple):
    """The evidence of each day that can be judged.

    Attributes
    ----------
    log_gain : array
        The natural logarithm of the sensor's response over the other side's.
    log_ratio : array
        The same for the two plain means, or NaN. It is noisier, but does not overshoot after a step.
    variance : array
        Of `log_gain`, from the day's own scatter: large on a calm day, or when a local source is at work.
    scatter : array
        The day's scatter, as a multiple of the other side's usual level.
    episodes : array of datetime64
        The days that were set aside as regional episodes.
    """

    day: Times
    log_gain: Floats
    variance: Floats
    scatter: Floats
    log_ratio: Floats
    episodes: Times


def daily_gain(pair: Pair, step: timedelta, *, is_beside: bool = False) -> DailyGain:
    """Estimate each day's gain from means that are `step` long.

    Only what both series see counts: each row is weighted by the smaller of their two departures from the slow
    level, so that a plume or a spike on one side has no leverage, and large differences are down-weighted (Huber).
    Episodes are left out, because smoke and dust change a healthy sensor's response.

    If the other side `is_beside` the sensor, their levels must agree too, and the gain is a robust ratio of means.
    """
    days = _JudgedDays.of(pair, step, EPISODE)
    sensor, other, index, counts = days.sensor, days.other, days.day_of_row, days.counts
    if not len(counts):
        return days.gain(*np.empty((3, 0)))
    if not is_beside:
        sensor, other = (_departures(values, step) for values in (sensor, other))
    with np.errstate(all="ignore"):
        first = index < FIRST_DAYS
        scale = np.abs(sensor[first]).sum() / np.abs(other[first]).sum()
        scale = scale if 0 < scale < np.inf else 1.0
        shared = np.ones_like(other) if is_beside else _shared(sensor / scale, other)
        log_gain, variance, scatter = _robust_gain(sensor / scale, other, shared, index, counts)
    return days.gain(log_gain + np.log(scale), variance, scatter)


def daily_ratio(pair: Pair, step: timedelta) -> DailyGain:
    """Estimate each day's gain against peers: the median of its ratios, weighted by the peers' level.

    Peers err alike with the weather and the kind of aerosol, so the ratio is free of what the fleet shares, and the
    whole level counts. The median passes over a local source that is at work for part of the day.
    """
    days = _JudgedDays.of(pair, step, SMOKE)
    sensor, other, index = np.maximum(days.sensor, 0), np.maximum(days.other, 0), days.day_of_row
    with np.errstate(all="ignore"):
        ratios = np.log(np.clip(np.nan_to_num(sensor / other), 1 / _WIDEST_RATIO, _WIDEST_RATIO))
        log_gain = _weighted_medians(ratios, other, index)
        spread = MAD_TO_SD * _weighted_medians(np.abs(ratios - log_gain[index]), other, index)
        scatter = sums_by(index, np.abs(sensor / np.exp(log_gain[index]) - other)) / days.counts
    return days.gain(log_gain, spread**2, scatter)._replace(log_ratio=log_gain[np.isfinite(log_gain + spread)])


def _weighted_medians(values: Floats, weights: Floats, index: Ints) -> Floats:
    """For each numbered group of logarithms; NaN where it has no weight."""
    values = np.nan_to_num(values)
    order, totals = np.argsort(values + index * _GROUPS_APART), sums_by(index, weights)
    middles = np.searchsorted(np.cumsum(weights[order]), np.cumsum(totals) - totals / 2)
    return np.where(totals > 0, values[order[np.minimum(middles, len(order) - 1)]], np.nan)


class _JudgedDays(NamedTuple):
    """The days that have half of their rows and are no episode, and their rows."""

    day: Times
    counts: Ints
    usual: Floats
    episodes: Times
    day_of_row: Ints
    sensor: Floats
    other: Floats

    @classmethod
    def of(cls, pair: Pair, step: timedelta, episode_factor: float) -> "_JudgedDays":
        day, index, counts = np.unique(pair.time.astype("datetime64[D]"), return_inverse=True, return_counts=True)
        day, means = day.astype("datetime64[us]"), sums_by(index, pair.other) / counts
        usual = _running_median(np.abs(means))
        high = means > episode_factor * usual
        episode = high | np.append(False, high)[:-1]
        kept = ~episode & (counts >= 0.5 * (DAY / step))
        rows = kept[index]
        index = (np.cumsum(kept) - 1)[index[rows]]
        return cls(day[kept], counts[kept], usual[kept], day[episode], index, pair.sensor[rows], pair.other[rows])

    def gain(self, log_gain: Floats, variance: Floats, scatter: Floats) -> DailyGain:
        with np.errstate(all="ignore"):
            log_ratio = np.log(sums_by(self.day_of_row, self.sensor) / sums_by(self.day_of_row, self.other))
            daily = log_gain, variance, scatter / self.usual, log_ratio
        known = np.isfinite(log_gain + variance)
        log_gain, variance, scatter, log_ratio = (column[known] for column in daily)
        return DailyGain(self.day[known], log_gain, variance, scatter, log_ratio, self.episodes)


def _running_median(daily: Floats) -> Floats:
    return rolling(daily, statistic="median", steps=USUAL_DAYS, least=1)


def _departures(values: Floats, step: timedelta) -> Floats:
    """The values with their quickest noise, and a part of their slow level, taken out."""
    values = rolling(values, statistic="median", steps=max(1, round(SMOOTHING / step)), least=1)
    level = smoothed(values, steps=LEVEL_MEMORY / step)
    return values - LEVEL_REMOVED * np.append(level[0], level[:-1])


def _shared(sensor: Floats, other: Floats) -> Floats:
    """The smaller of two departures in one direction, and zero where they are opposed."""
    return np.where(sensor * other > 0, np.copysign(np.minimum(np.abs(sensor), np.abs(other)), other), 0.0)


def _robust_gain(
    sensor: Floats, other: Floats, shared: Floats, index: Ints, counts: Ints
) -> tuple[Floats, Floats, Floats]:
    """Regress the difference on the mean of the two series, which treats a rise and a fall alike."""
    difference, middle = sensor - other, (sensor + other) / 2
    usual_scatter = _running_median(sums_by(index, np.abs(difference)) / counts)
    weight = np.ones_like(middle)
    for _ in range(_ROUNDS):
        leverage = sums_by(index, weight * shared * middle)
        leverage[~(leverage > 0)] = np.nan
        slope = np.clip(sums_by(index, weight * shared * difference) / leverage, -1.9, 1.9)
        residual = np.abs(difference - slope[index] * middle)
        own_scatter = sums_by(index, residual) / counts
        scatter = np.hypot(own_scatter, usual_scatter)
        weight = np.fmin(1, 0.9 * scatter[index] / residual)
    # Errors last for hours, so a day counts as one observation however many rows it has.
    variance = scatter**2 * counts * sums_by(index, weight * shared**2) / leverage**2
    return np.log((2 + slope) / (2 - slope)), variance, own_scatter


@dataclass(frozen=True)
class Rule:
    """What counts as a change, in a series of logarithms.

    Attributes
    ----------
    allowance, swings : float
        Departures never add up to an alarm if they are under `allowance`, or under so many of the series' own swings.
    threshold : float
        The sum of weighted excesses over that limit which raises an alarm.
    daily_share : float
        The most that one day adds to the sum or takes from it, as a share of the threshold.
    fewest_days : int
        The days beyond the limit that an alarm takes, however large the sum: fog or a bonfire lasts a day or two.
    memory, anchor : float
        The days over which the baseline forgets, and the days after which it stands still.
    """

    allowance: float
    swings: float
    threshold: float
    daily_share: float
    fewest_days: int
    memory: float = math.inf
    anchor: float = math.inf

    def baseline_days(self, onset: int) -> slice:
        """The days that mostly made the baseline of a change with this onset."""
        return slice(int(max(0, onset - self.memory)), int(min(onset, self.anchor)))


STEP = Rule(allowance=0.18, swings=2.0, threshold=3.3, daily_share=0.55, fewest_days=4, memory=45)
"""A change within days, against the last six weeks or so."""
PEER_STEP = Rule(allowance=0.13, swings=1.5, threshold=2.5, daily_share=0.3, fewest_days=5, memory=30)
"""The same for `daily_ratio`, which is steadier. The allowance is half of the logarithm of a 30% rise."""
CREEP = Rule(allowance=0.2, swings=1.5, threshold=15, daily_share=0.1, fewest_days=10, anchor=60)
"""A change over months, against the first two months."""
OFF_REFERENCE = Rule(allowance=0.18, swings=0.0, threshold=6, daily_share=0.4, fewest_days=3)
"""A gap from a reference at the same place."""


class Departure(NamedTuple):
    """A departure from the baseline. Positions count the days of the series.

    Attributes
    ----------
    onset, raised : int
        The day on which it most likely began, and the day on which the evidence sufficed.
    cleared : int or None
        The first day back at the baseline; None if it lasts to the end.
    size : float
        The weighted mean departure while it lasted.
    """

    onset: int
    raised: int
    cleared: int | None
    size: float

    def overlaps(self, other: "Departure") -> bool:
        """Whether the two share a day, and both last to the end or neither does."""
        if self.cleared is None or other.cleared is None:
            return self.cleared is other.cleared
        return self.onset < other.cleared and other.onset < self.cleared


class Watch(NamedTuple):
    """The changes of a series, with its baseline and the departure that is tolerated at its end."""

    changes: list[Departure]
    baseline: float
    limit: float


def watch(values: Floats, variances: Floats, rule: Rule, *, expected: float | None = None) -> Watch:
    """Find lasting departures from a baseline: `expected`, or else one learnt from the days before.

    Each day is judged from that day and earlier ones alone. The baseline stands still while an alarm lasts, so a
    fault is not learnt as normal.
    """
    days = list(zip(values.tolist(), (1 / (variances + _FLOOR)).tolist(), strict=True))
    learnt = LEARNING_DAYS if expected is None else 0
    if not days:
        return Watch([], math.nan, math.nan)
    baseline = _Baseline(rule, days[:LEARNING_DAYS], expected)
    most, sums, onsets = rule.threshold * rule.daily_share, {1: 0.0, -1: 0.0}, {1: 0, -1: 0}
    beyond = {1: 0, -1: 0}  # days beyond the limit since the onset
    changes: list[Departure] = []
    side = raised = last = 0  # the alarm's direction, its first day, and its last day beyond the limit

    def change(cleared: int | None) -> Departure:
        rows = slice(onsets[side], cleared)
        size = weighted_mean(values[rows], variances[rows]) - baseline.level
        return Departure(onsets[side], raised, cleared, size)

    for at, (value, weight) in enumerate(days[learnt:], start=learnt):
        departure, limit, worth = value - baseline.level, baseline.limit, weight / baseline.unit
        for sign, total in sums.items():
            if not total:
                onsets[sign], beyond[sign] = at, 0
            if (excess := (sign * departure - limit) * worth) > 0:
                beyond[sign] += 1
                last = at if sign == side else last
            if total or excess > 0:
                sums[sign] = _held(total + _held(excess, -most, most), 0, _CEILING * rule.threshold)
        if side and not sums[side]:
            changes.append(change(last + 1))
            side, learnt = 0, last + 1
        ahead = 1 if sums[1] >= sums[-1] else -1
        if not side and sums[ahead] > rule.threshold and beyond[ahead] >= rule.fewest_days:
            side, raised, last = ahead, at, at
        while not side and learnt <= at:
            baseline.learn(*days[learnt])
            learnt += 1
    return Watch([*changes, change(None)] if side else changes, baseline.level, baseline.limit)


def size_of(change: Departure, gain: DailyGain, before: slice | None) -> float:
    """How much higher the sensor read in a change's last two weeks than on the days `before`, or than the other side.

    It is a share, from the plain means where those show at least half of the change that was detected.
    """
    during = gain.log_ratio[change.onset : change.cleared][-SHORTEST_HISTORY:]
    medians = [_median(days) for days in (during, np.zeros(1) if before is None else gain.log_ratio[before])]
    size = medians[0] - medians[1]
    return math.expm1(size if size * change.size > change.size**2 / 2 else change.size)


def _median(values: Floats) -> float:
    return float(np.median(values[np.isfinite(values)])) if np.isfinite(values).any() else math.nan


def weighted_mean(values: Floats, variances: Floats) -> float:
    """The mean of some days, weighted as `watch` weighs them."""
    return float(np.average(values, weights=1 / (variances + _FLOOR)))


def _held(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


class _Baseline:
    """A series' usual level, and how far its recent mean swings about it. Outliers are held back."""

    def __init__(self, rule: Rule, first_days: list[tuple[float, float]], expected: float | None) -> None:
        self.rule, self.is_given, self.days = rule, expected is not None, 0
        self.level, self.weight = (float(middle) for middle in np.median(first_days, axis=0))
        self.usual_weight, self.recent, self.recent_weight, self.swing = self.weight, 0.0, 0.0, _FIRST_SWING**2
        if expected is not None:
            self.level = expected
        for day in first_days if expected is None else ():
            self.learn(*day)

    @property
    def limit(self) -> float:
        return max(self.rule.allowance, self.rule.swings * math.sqrt(self.swing))

    @property
    def unit(self) -> float:
        """What weights are divided by. A quiet pair's days count for more than a noisy pair's, but not in full."""
        return math.sqrt(self.usual_weight / 10)

    def learn(self, value: float, weight: float) -> None:
        self.days += 1
        self.usual_weight += (weight - self.usual_weight) / min(self.days, _SWING_MEMORY)
        if self.is_given or self.days > self.rule.anchor:
            return
        departure, reach = value - self.level, 2 / math.sqrt(weight)
        self.recent_weight = self.recent_weight * (1 - 1 / _WEEK) + weight
        self.recent += (_held(departure, -_LARGEST_SWING, _LARGEST_SWING) - self.recent) * weight / self.recent_weight
        self.swing += (self.recent**2 - self.swing) / min(self.days + _FIRST_SWING_DAYS, _SWING_MEMORY)
        self.weight = self.weight * (1 - 1 / self.rule.memory) + weight
        self.level += _held(departure, -reach, reach) * weight / self.weight
