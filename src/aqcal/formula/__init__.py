"""Formulas: every model, from raw signals to flagged values, as data that can be run, saved and exported."""

from aqcal.formula.evaluate import evaluate, matrix
from aqcal.formula.graph import Formula, Operand

__all__ = ["Formula", "Operand", "evaluate", "matrix"]
