"""The default model: a robust linear fit, with boosted trees on its residuals."""

from collections.abc import Sequence

import numpy as np

from aqcal.formula import Formula, matrix
from aqcal.formula import build as f
from aqcal.models.contract import Model, Training
from aqcal.models.lightgbm_trees import boosted
from aqcal.models.validation import require_pairs, validated


def method(training: Training) -> Formula:
    """Fit once, and return the formula of the value."""
    features = [
        f.signal(h) for h, x in training.signals.columns.items() if np.isfinite(x[training.paired]).mean() > 0.5
    ]
    rows = matrix(features, training.signals)
    training = training.only(np.isfinite(rows).all(axis=1))
    require_pairs(training)
    rows, truth = rows[training.paired], training.truth[training.paired]
    design, weights = np.column_stack([rows, np.ones(len(rows))]), np.ones(len(rows))
    for _ in range(5):
        solution = np.linalg.lstsq(design * weights[:, None], truth * weights)[0]
        errors = truth - design @ solution
        weights = 1 / np.sqrt(np.maximum(np.abs(errors), np.median(np.abs(errors)) + 1e-9))
    line = f.linear(features, solution[:-1], solution[-1])
    return line + boosted(features, rows, errors, 30, num_leaves=8, learning_rate=0.08)


learn = validated("default", method)


def learn_pooled(trainings: Sequence[Training]) -> Model:
    """One model for units that were never co-located."""
    return learn(trainings[0]).model
