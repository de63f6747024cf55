"""Fitting and validating the default model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aqcal.arrays import Floats
from aqcal.formula import Formula
from aqcal.formula import build as f
from aqcal.models.contract import Fit, Model, Training
from aqcal.models.default.assembly import assemble
from aqcal.models.default.design import MOST_ROWS, TREES, Blend, Design
from aqcal.models.default.sources import Selection, select
from aqcal.models.intervals import fit_with_interval
from aqcal.prepare.faults import flat
from aqcal.quantities import Header
from aqcal.scoring.splits import Split, blocked

NAME = "default"
FOLDS = 4
_FOLD_ROWS = 2_000
_FOLD_TREES = 12


def method(training: Training) -> Formula:
    """Fit once, and return the formula of the value."""
    selection = select(training)
    design = Design.of(training, selection).thinned(MOST_ROWS)
    return assemble(training, selection, design, Blend.fit(design, TREES)).value


def learn(training: Training) -> Fit:
    """Fit the default model to one device, validated in blocks of time."""
    selection = select(training)
    design = Design.of(training, selection)
    return validated_fit(training, selection, design, blocked(np.ones(len(design.y), dtype=bool), FOLDS))


def validated_fit(training: Training, selection: Selection, design: Design, splits: Sequence[Split]) -> Fit:
    """Fit to the design, and take the errors from these splits of its rows."""
    sample = design.thinned(MOST_ROWS)
    formulas = assemble(training, selection, sample, Blend.fit(sample, TREES))
    linear, held = _held_out(training, design, splits)
    facts = {
        "equation_mae": float(np.nanmean(np.abs(linear - training.truth))),
        "own_signals": list(selection.sources[0].headers),
        "unused_signals": [header for header in training.signals.columns if header not in selection.tests],
    }
    own, flags = selection.sources[0], formulas.flags
    if not Header.parse(own.headers[0]).is_concentration:
        flags = flags | {"flat": flat(own.level, training.signals, selection.rows) & ~f.missing(formulas.value)}
    model = Model(NAME, training.target, formulas.value, flags=flags, equation=formulas.equation, facts=facts)
    watched = [source.level for source in selection.sources[1:]]
    fit = fit_with_interval(model, training, held, selection.rows, watched=watched, widening=formulas.widening)
    return replace(fit, dropped=_dropped(training, selection))


def _held_out(training: Training, design: Design, splits: Sequence[Split]) -> Floats:
    """The line's and the whole's values on the training's rows, each from a fit without the row's block."""
    values = np.full((2, len(training.truth)), np.nan)
    for train, test in splits:
        blend = Blend.fit(design.take(train).thinned(_FOLD_ROWS), _FOLD_TREES)
        values[:, design.rows[test]] = blend.values(design.take(test))
    return values


def _dropped(training: Training, selection: Selection) -> dict[str, int]:
    left = training.paired & ~selection.rows & training.signals.logged
    whole = np.all([np.isfinite(training.signals.columns[header]) for header in selection.tests], axis=0)
    counts = {"a signal was faulty": int((left & whole).sum()), "a signal was missing": int((left & ~whole).sum())}
    return {reason: count for reason, count in counts.items() if count}
