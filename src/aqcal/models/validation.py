"""Blocked validation, which turns any method into a learner with intervals and range flags."""

import numpy as np

from aqcal.arrays import Floats
from aqcal.errors import InputError
from aqcal.formula import build as f
from aqcal.formula import evaluate
from aqcal.formula.graph import inputs
from aqcal.models.contract import COVERAGE, Fit, Learner, Method, Model, Prediction, Training
from aqcal.scoring.splits import blocked

FOLDS = 5
FEWEST_PAIRS = 20


def require_pairs(training: Training) -> None:
    """Refuse a co-location that no model can be fitted on."""
    truth = training.truth[training.paired]
    if len(truth) < FEWEST_PAIRS:
        raise InputError(
            f"Only {len(truth)} periods have both the sensor's signals and a reference {training.target.label}, "
            f"and a calibration needs {FEWEST_PAIRS}. Co-locate for longer, or pass a shorter --average."
        )
    if truth.min() == truth.max():
        raise InputError(
            f"The reference {training.target.label} is {truth[0]:g} throughout, so there is nothing to learn. "
            "Check that the right column is read, and that the monitor was running."
        )


def held_out_values(method: Method, training: Training) -> Floats:
    """On each paired row, the value from a fit that left out the row's block of time."""
    values = np.full(len(training.truth), np.nan)
    for train, test in blocked(training.paired, FOLDS):
        try:
            values[test] = evaluate(method(training.only(train)), training.signals)[test]
        except InputError:  # the other blocks are too few or too flat
            continue
    return values


def validated(name: str, method: Method) -> Learner:
    """A learner that fits `method` to every row, and takes its interval and error from blocked validation."""

    def learn(training: Training) -> Fit:
        require_pairs(training)
        value = method(training)
        used = training.paired & np.isfinite(evaluate(value, training.signals))
        held = held_out_values(method, training)
        errors = np.abs(held - training.truth)
        half, mae = float(np.nanquantile(errors, COVERAGE)) * 1.5, float(np.nanmean(errors))
        columns = {h: training.signals.columns[h] for h in inputs([value]) if h in training.signals.columns}
        columns[str(training.target)] = training.truth
        ranges = {h: [float(np.nanmin(x[used])), float(np.nanmax(x[used]))] for h, x in columns.items()}
        facts = {"mae": 1.3 * mae, "validation_mae": mae, "ranges": ranges}
        flags = {"extrapolated": f.maximum(value, 0) > ranges[str(training.target)][1]}
        model = Model(name, training.target, value, value - half, value + half, flags, None, facts)
        return Fit(model, Prediction(held, held - half, held + half, {}), used)

    return learn
