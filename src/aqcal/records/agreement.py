"""Whether a sensor and a reference saw the same air at the same time.

Levels drift and follow the day, so these tests compare changes from one period to the next. Agreement is the
share of the variance of the reference's changes that the sensor's changes explain, beyond what the weather does.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import compress, pairwise

import numpy as np

from aqcal.arrays import Floats, Mask, mean_of_known
from aqcal.pollutants import Header
from aqcal.records.clock import DAY, HOUR, local_times
from aqcal.records.signals import Signals

WEATHER = ("temperature", "humidity", "pressure", "dewpoint")
_LONGEST_SHIFT = 14 * HOUR  # the furthest zone from UTC
_WRONG_DATE = 32 * DAY  # a logger that was set to the wrong day, or month
_CHANCE = 12  # over the number of pairs: the agreement that noise can reach at the best of many shifts
_SHORTEST_SHIFT = timedelta(minutes=10)  # anything less may be the sensor's own response time
_SUMMER_RULES = ("Europe/Paris", "America/New_York")  # southern summers are close to the reverse of these
_FEWEST_ROWS = 40
_BLOCKS = 24


@dataclass(frozen=True)
class Changes:
    """Standardised changes of a device's signals and of the reference, with zero where one is unknown."""

    signals: Signals
    reference: Floats
    x: Floats
    y: Floats
    has_x: Mask
    has_y: Mask
    weather: Mask

    @classmethod
    def between(cls, signals: Signals, reference: Floats) -> "Changes":
        """Take the changes of the signals and of the reference."""
        x = np.column_stack([_standardised_changes(column) for column in signals.columns.values()])
        y = _standardised_changes(reference)
        weather = np.array([Header.parse(name).quantity in WEATHER for name in signals.columns])
        has_x = np.isfinite(x[:, ~weather]).sum(axis=1) > 0
        return cls(
            signals, reference, np.nan_to_num(x) * has_x[:, None], np.nan_to_num(y), has_x, np.isfinite(y), weather
        )

    def by_lag(self, lags: Sequence[int], rows: Mask) -> Floats:
        """Agreement on these rows if the sensor's stamps were so many periods later; NaN with too few pairs."""
        y, has_y = self.y * rows, self.has_y & rows
        size = 1 << int(len(y) + max(map(abs, lags))).bit_length()
        spectra = np.fft.rfft(np.vstack([self.x.T, self.has_x, y, has_y]), size)
        products = np.fft.irfft(spectra[:-3].conj() * spectra[-2], size)[:, lags].T
        pairs = np.fft.irfft(spectra[-3].conj() * spectra[-1], size)[lags].round()
        x = self.x[self.has_x & rows]
        if pairs.max() < _FEWEST_ROWS or not len(x) or not y.any():
            return np.full(len(lags), np.nan)
        pairs[pairs < max(_FEWEST_ROWS, pairs.max() / 2)] = np.nan
        return self._partial(x.T @ x / len(x), products / pairs[:, None], y @ y / has_y.sum(), pairs)

    def on(self, rows: Mask | slice) -> float:
        """Agreement on these rows as they are stamped; NaN with too few pairs."""
        both = (self.has_x & self.has_y)[rows]
        x, y = self.x[rows][both], self.y[rows][both]
        if len(y) < _FEWEST_ROWS or not y.any():
            return np.nan
        return float(
            self._partial(x.T @ x / len(y), (y @ x / len(y))[None], float(y @ y) / len(y), np.array([len(y)]))[0]
        )

    def _partial(self, gram: Floats, products: Floats, variance: float, pairs: np.ndarray) -> Floats:
        def unexplained(columns: Mask) -> Floats:
            inverse = np.linalg.inv(gram[np.ix_(columns, columns)] + 1e-3 * np.eye(columns.sum()))
            explained = np.einsum("li,ij,lj->l", products[:, columns], inverse, products[:, columns]) / variance
            return np.maximum(1 - explained, 1e-3) * pairs / np.maximum(pairs - columns.sum(), 1)

        return 1 - unexplained(np.ones_like(self.weather)) / unexplained(self.weather)


def _standardised_changes(values: Floats) -> Floats:
    """Changes, with spikes cut back so that a few of them decide nothing."""
    changes = np.diff(values, prepend=np.nan)
    known = np.abs(changes[np.isfinite(changes)])
    if not known.any():
        return np.full(len(values), np.nan)
    limit = np.quantile(known[known > 0], 0.9)
    return np.clip(changes / limit, -1, 1)


def _scores_by_shift(changes: Sequence[Changes], rows: Mask) -> dict[timedelta, float]:
    """Agreement at each shift; nothing if at none it is clearly more than chance."""
    period = changes[0].signals.period
    reach = period.steps(_LONGEST_SHIFT)
    lags = list(range(-reach, reach + 1))
    scores = agreement_by_lag(changes, lags, rows)
    pairs = max((change.has_y & rows).sum() for change in changes)
    if scores.max() < min(0.12 + _CHANCE / max(pairs, 1), 0.035 + 2.5 * _CHANCE / max(pairs, 1)):
        return {}
    return {lag * period.length: float(score) for lag, score in zip(lags, scores, strict=True)}


def _clearly_better(score: float, other: float) -> bool:
    return score > 1.6 * other + 0.04 or 1 - score < 0.4 * (1 - other)


def clock_shifts(changes: Sequence[Changes], zone: str) -> tuple[timedelta, timedelta]:
    """What to add to the sensor's stamps in winter and in summer time; zero unless a shift is clearly better."""
    times, none = changes[0].signals.time, timedelta(0)
    for rule in dict.fromkeys((zone, *_SUMMER_RULES)):
        offsets = local_times(times, rule) - times
        is_summer = offsets > offsets.min()
        if is_summer.any() and (summer := _scores_by_shift(changes, is_summer)):
            winter = _scores_by_shift(changes, ~is_summer) or summer
            cold, warm = (max(scores, key=scores.__getitem__) for scores in (winter, summer))
            is_clear = _clearly_better(winter[cold], winter[warm]) and _clearly_better(summer[warm], summer[cold])
            if is_clear and abs(cold - warm) == HOUR:
                return cold, warm
    if far := _wrong_date(changes):
        return far, far
    scores = _scores_by_shift(changes, np.ones(len(times), dtype=bool)) or {none: 0.0}
    best = max(scores, key=scores.__getitem__)
    is_clear = abs(best) >= _SHORTEST_SHIFT and _clearly_better(scores[best], scores[none])
    return (best, best) if is_clear else (none, none)


def _wrong_date(changes: Sequence[Changes]) -> timedelta | None:
    """A shift of a day or more. One day is like the next, so it must do far better than any shift of hours."""
    period, rows = changes[0].signals.period, np.ones(len(changes[0].y), dtype=bool)
    lags = np.arange(-(reach := period.steps(_WRONG_DATE)), reach + 1)
    scores = agreement_by_lag(changes, lags.tolist(), rows)
    is_near = np.abs(lags) <= period.steps(_LONGEST_SHIFT)
    pairs = max(1, *(change.has_y.sum() for change in changes))
    if scores.max() > 2 * max(scores[is_near].max(), 0) + 0.03 + _CHANCE / pairs:
        return int(lags[scores.argmax()]) * period.length
    return None


def agreement_by_lag(changes: Sequence[Changes], lags: Sequence[int], rows: Mask) -> Floats:
    """The mean agreement over the pollutants with the sensor's stamps so many periods later; zero if unknown."""
    return np.nan_to_num(mean_of_known([change.by_lag(lags, rows) for change in changes], axis=0))


def holds_throughout(changes: Sequence[Changes], lag: int) -> bool:
    """Whether the agreement at a lag is there in each third of the pairs, and not only for a spell."""
    paired = np.any([change.has_x & change.has_y for change in changes], axis=0)
    third = (3 * (np.cumsum(paired) - 1)) // paired.sum()
    whole = agreement_by_lag(changes, [lag], paired)[0]
    parts = [mean_of_known([change.by_lag([lag], third == part) for change in changes], axis=0) for part in range(3)]
    return not (np.array(parts) < 0.1 * whole).any()


def half_period_shift(changes: Sequence[Changes], moved: Callable[[timedelta], Sequence[Changes]]) -> timedelta:
    """What to add to the stamps of a sensor that is out by about half a period; zero if it is not.

    Such a sensor agrees with the reference in two neighbouring periods. Only then are its readings averaged again:
    `moved` gives the changes with its stamps shifted.
    """
    before, level, after = agreement_by_lag(changes, [-1, 0, 1], np.ones(len(changes[0].y), dtype=bool))
    half = changes[0].signals.period.length / (2 if after > before else -2)
    if abs(half) < _SHORTEST_SHIFT or max(before, after) < max(0.4 * level, 0.02):
        return timedelta(0)
    # On the real units, readings that are stamped rightly lose at least a quarter of their agreement when so moved.
    is_better = agreement(moved(half), slice(None)) > 1.2 * max(level, before, after) + _CHANCE / changes[0].has_y.sum()
    return half if is_better else timedelta(0)


def agreement(changes: Sequence[Changes], rows: Mask | slice) -> float:
    """The mean agreement over the pollutants."""
    return float(mean_of_known([change.on(rows) for change in changes], axis=0))


def lasting_drop(changes: Sequence[Changes]) -> np.datetime64 | None:
    """When agreement falls sharply and stays low to the last row; None if it does not.

    Agreement is also low in clean air, where changes are mostly noise, and while a sensor is stuck. Neither
    counts: the sensor must go on varying, and a fit to the earlier rows must miss the later ones by more.
    """
    signals = changes[0].signals
    paired = np.flatnonzero(np.any([change.has_x & change.has_y for change in changes], axis=0))
    size = max(_FEWEST_ROWS + 8, signals.period.steps(DAY), len(paired) // _BLOCKS)
    if len(paired) < 3 * size:
        return None
    edges = paired[np.linspace(0, len(paired) - 1, len(paired) // size + 1).astype(int)]
    scores = np.nan_to_num([agreement(changes, slice(*ends)) for ends in pairwise(edges)])
    contrasts = {}
    for cut in range(1, len(scores) - 1):
        good, poor = scores[:cut], scores[cut:]
        level = np.median(good)
        if level >= 0.4 and np.median(poor) < 0.2 * level and np.quantile(poor, 0.9) < 0.45 * level:
            contrasts[cut] = (good.mean() - poor.mean()) ** 2 * len(good) * len(poor)
    if not contrasts:
        return None
    row = edges[max(contrasts, key=contrasts.__getitem__)]
    row = int(np.sum([_evidence_of_following(change, row) for change in changes], axis=0).argmax()) + 1
    return signals.time[row] if row < len(signals) and any(_has_left(change, row) for change in changes) else None


def _evidence_of_following(change: Changes, row: int) -> Floats:
    """A running total that rises while the reference changes as it did with the sensor before `row`, then falls."""
    expected = change.x @ np.linalg.lstsq(change.x[:row] * change.has_y[:row, None], change.y[:row])[0] * change.has_y
    return np.cumsum(expected * (change.y - expected / 2))


def _has_left(change: Changes, row: int) -> bool:
    levels = np.column_stack(
        [np.ones(len(change.y)), *compress(change.signals.columns.values(), np.count_nonzero(change.x, axis=0))]
    )
    known = np.isfinite(levels).all(axis=1) & np.isfinite(change.reference)
    before, after = np.split(np.flatnonzero(known), [known[:row].sum()])
    if min(len(before), len(after)) < _FEWEST_ROWS:
        return False
    errors = change.reference - levels @ np.linalg.lstsq(levels[before], change.reference[before])[0]
    spread_before, spread_after = (np.abs(errors[rows] - np.median(errors[rows])).mean() for rows in (before, after))
    life_before, life_after = (
        np.median(np.abs(change.x[rows][:, ~change.weather]).mean(axis=1)) for rows in (before, after)
    )
    return bool(spread_after > 1.5 * spread_before and life_after > 0.25 * life_before)
