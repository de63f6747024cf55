"""The error to expect in the field, and the interval and range flag that go with it, for any model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from aqcal.arrays import Floats, Mask
from aqcal.formula import Formula, Operand, matrix
from aqcal.formula import build as f
from aqcal.models.advice import advice_on
from aqcal.models.contract import COVERAGE, Fit, Model, Prediction, Training
from aqcal.quantities import PARTICLES

SEASON_DAYS = 60.0
"""The age of the calibration for which `mae` is stated."""
DRIFT = {"gas": 0.14, "particles": 0.08}
"""The error that a season of drift and new weather adds, as a share of the level."""
PER_RANGE = 1.0
"""How much the interval widens when the inputs lie one whole fitted range outside that range."""
MARGIN = 0.1
"""How far outside the fitted range, as a share of it, a row is still not flagged."""
_LONGEST_AGE = 730.0
_LEAST_RATIO = 2.06  # of the 90% half-width to the mean absolute error, for normal errors


@dataclass(frozen=True)
class ErrorModel:
    """The mean absolute error at a level: what blocked validation saw, and drift that grows like a random walk."""

    base: float
    per_level: float
    drift: float
    typical: float
    ratio: float
    """The half-width of the interval, over the mean absolute error."""

    @classmethod
    def fit(cls, held: Floats, truth: Floats, drift: float) -> "ErrorModel":
        """Learn from held-out values and the reference on the same rows."""
        errors, levels = np.abs(held - truth), np.maximum(held, 0)
        typical = float(np.abs(truth).mean())
        mean = float(errors.mean()) + 1e-9 * typical
        upper = levels > np.median(levels)
        slope = 0.0
        if upper.any():
            slope = (errors[upper].mean() - errors[~upper].mean()) / (levels[upper].mean() - levels[~upper].mean())
        # Between a fifth and four fifths of the error is taken to grow with the level.
        share = float(np.clip(slope * levels.mean() / mean, 0.2, 0.8))
        base, per_level = (1 - share) * mean, share * mean / max(float(levels.mean()), typical / 2)
        ratio = float(np.quantile(errors / (base + per_level * levels), COVERAGE))
        return cls(base, per_level, drift, typical, max(ratio, _LEAST_RATIO))

    def seen(self, level: Floats) -> Floats:
        """The error in the co-location."""
        return self.base + self.per_level * np.maximum(level, 0)

    def expected(self, level: Formula, age: Operand) -> Formula:
        """The error `age` days away from the co-location. Drift moves the zero as much as the gain."""
        level = f.maximum(level, 0)
        seen, drifted = self.base + self.per_level * level, self.drift / 2 * (self.typical + level)
        return f.sqrt(seen * seen + drifted * drifted * (age / SEASON_DAYS))

    @property
    def field_mae(self) -> float:
        """The error at the co-location's mean level, a season later."""
        return float(np.hypot(self.seen(np.float64(self.typical)), self.drift * self.typical))


def fit_with_interval(
    model: Model, training: Training, held: Floats, used: Mask, *, watched: Sequence[Formula], widening: Operand = 1.0
) -> Fit:
    """Give a model its interval, its ``extrapolated`` flag and its facts.

    Parameters
    ----------
    held : array
        Values from fits that did not see the row; NaN where there is none.
    used : array of bool
        The rows that the model was fitted on.
    watched : sequence of Formula
        The inputs whose distance from their fitted range widens the interval.
    widening : Formula or float
        A further factor on the interval's width.
    """
    truth, value = training.truth, model.value
    scored = np.isfinite(held) & training.paired
    kind = "particles" if training.target.quantity in PARTICLES else "gas"
    errors = ErrorModel.fit(held[scored], truth[scored], DRIFT[kind])
    days, *columns = matrix([f.days(), *watched], training.signals)[used].T
    age = f.clip(f.maximum(f.days() - days.max(), days.min() - f.days()), 0, _LONGEST_AGE)
    above = f.maximum(value - truth[used].max(), 0) / float(np.ptp(truth[used]) or 1)
    distance = _distance(watched, columns)
    half = errors.ratio * errors.expected(value, age) * (1 + PER_RANGE * f.minimum(distance + above, 2)) * widening
    flags = {"extrapolated": (above + distance > MARGIN), **model.flags}
    facts = {
        "mae": errors.field_mae,
        "validation_mae": float(np.abs(held - truth)[scored].mean()),
        "ranges": _ranges(model, training, used),
        "advice": advice_on(training, used, held),
        **model.facts,
    }
    low = f.maximum(value - half, f.minimum(value - half / 100, min(0.0, truth[used].min())))
    model = Model(model.name, model.target, value, low, value + half, flags, model.equation, facts)
    held_half = errors.ratio * errors.seen(held)
    return Fit(model, Prediction(held, held - held_half, held + held_half, {}), used)


def _distance(watched: Sequence[Formula], columns: Sequence[Floats]) -> Formula:
    """How far the inputs lie outside their fitted ranges, in ranges, summed. A missing input adds nothing."""
    offsets = []
    for formula, values in zip(watched, columns, strict=True):
        values = values[np.isfinite(values)]
        if len(values) and (span := float(np.ptp(values))):
            offsets.append(f.maximum(abs(f.linear([formula], [1 / span], -values.min() / span - 0.5)), 0.5))
    return (f.mean(*offsets, 0.5) - 0.5) * (len(offsets) + 1)


def _ranges(model: Model, training: Training, used: Mask) -> Mapping[str, list[float]]:
    columns = {header: x for header, x in training.signals.columns.items() if header in model.inputs}
    present = {
        header: x[used & np.isfinite(x)] for header, x in (columns | {str(training.target): training.truth}).items()
    }
    return {header: [float(x.min()), float(x.max())] for header, x in present.items() if len(x)}
