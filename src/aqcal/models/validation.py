"""Blocked validation, which turns any method into a learner with intervals and range flags."""

from dataclasses import replace

import numpy as np

from aqcal.arrays import Floats, Mask
from aqcal.errors import InputError
from aqcal.formula import build as f
from aqcal.formula import evaluate
from aqcal.formula.graph import inputs
from aqcal.models.contract import Fit, Learner, Method, Model, Training
from aqcal.models.intervals import fit_with_interval
from aqcal.prepare.faults import fault_flags, fault_tests, healthy
from aqcal.prepare.stations import from_stations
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


def validated(name: str, method: Method, *, fold_method: Method | None = None, fit_on: Mask | None = None) -> Learner:
    """A learner that fits `method`, and takes its interval and its error from blocked validation.

    Parameters
    ----------
    fold_method : Method, optional
        A cheaper stand-in for the validation's fits.
    fit_on : array of bool, optional
        The only rows that any fit may use. Errors are still measured on every paired row.
    """

    def learn(training: Training) -> Fit:
        require_pairs(training)
        rows = training.paired if fit_on is None else training.paired & fit_on
        value = method(training.only(rows))
        used = rows & np.isfinite(evaluate(value, training.signals))
        require_pairs(training.only(used))
        held = held_out_values(lambda fold: (fold_method or method)(fold.only(rows)), training)
        if not np.isfinite(held).any():
            raise InputError(
                f"The {name} model cannot be validated: it cannot be fitted once a block of time is left out. "
                "Co-locate for longer, or choose a simpler model."
            )
        watched = [f.signal(header) for header in inputs([value])]
        return fit_with_interval(Model(name, training.target, value), training, held, used, watched=watched)

    return learn


def guarded(model: Model, training: Training) -> Model:
    """The model, reading a channel as missing while it fails a fault test, and with the flags that say so."""
    read = {
        header: x
        for header, x in training.signals.columns.items()
        if header in model.inputs and not from_stations(header)
    }
    tests = fault_tests(replace(training.signals, columns=read), training.paired)
    channels = {f.signal(header).key: healthy(header, found) for header, found in tests.items()}
    checked = model.rewritten(lambda part: channels.get(part.key, part) if part.op == "signal" else part)
    return replace(checked, flags={**checked.flags, **fault_flags(tests.values())}, equation=model.equation)
