"""Running formulas on a device's signals."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from aqcal.arrays import Floats
from aqcal.formula.graph import Formula, walk
from aqcal.formula.operations import BY_COLUMN, BY_ROW, LOOK_BACK
from aqcal.formula.trees import TreeSum
from aqcal.records.clock import local_times
from aqcal.records.signals import Signals


class Program:
    """Formulas made ready to run many times. What they share is computed once, and freed after its last use."""

    def __init__(self, formulas: Sequence[Formula]) -> None:
        self.formulas = list(formulas)
        self._ensembles: dict[bytes, TreeSum] = {}
        self._uses = dict(Counter(arg.key for parent in walk(formulas) for arg in parent.args))
        for formula in formulas:
            self._uses[formula.key] = self._uses.get(formula.key, 0) + 1

    def __reduce__(self) -> tuple[type, tuple[list[Formula]]]:
        return Program, (self.formulas,)

    def __call__(self, signals: Signals) -> list[Floats]:
        """One read-only array per formula."""
        run = _Run(signals, self._uses.copy(), self._ensembles)
        with np.errstate(all="ignore"):
            return [run.column(formula) for formula in self.formulas]


class _Run:
    """One pass over a device's signals, with the values that are still to be used."""

    def __init__(self, signals: Signals, uses: dict[bytes, int], ensembles: dict[bytes, TreeSum]) -> None:
        self._signals, self._uses, self._ensembles = signals, uses, ensembles
        self._kept: dict[bytes, Floats] = {}

    def column(self, formula: Formula) -> Floats:
        values = self._value(formula)
        shared = values.view() if values.ndim else np.broadcast_to(values, len(self._signals))
        shared.flags.writeable = False
        return shared

    def _value(self, formula: Formula) -> Floats:
        key = formula.key
        if key not in self._kept:
            self._kept[key] = self._computed(formula)
        self._uses[key] -= 1
        return self._kept[key] if self._uses[key] else self._kept.pop(key)

    def _computed(self, formula: Formula) -> Floats:
        if formula.op in BY_ROW:
            return BY_ROW[formula.op](*map(self._value, formula.args), **formula.settings)
        if formula.op in BY_COLUMN:
            return BY_COLUMN[formula.op](*map(self.column, formula.args), **formula.settings)
        if formula.op == "trees":
            if formula.key not in self._ensembles:
                self._ensembles[formula.key] = TreeSum(**formula.settings)
            return self._ensembles[formula.key](*map(self.column, formula.args))
        return self._chosen(*formula.args) if formula.op == "where" else _read(formula, self._signals)

    def _chosen(self, test: Formula, then: Formula, otherwise: Formula) -> Floats:
        holds = self._value(test) > 0
        if holds.all():
            return self._value(then)
        return np.where(holds, self._value(then), self._value(otherwise)) if holds.any() else self._value(otherwise)


def _read(formula: Formula, signals: Signals) -> Floats:
    if formula.op == "days":
        return local_times(signals.time, formula.settings["zone"]).view(np.int64) / 86_400e6
    return signals.columns.get(formula.settings["header"], np.asarray(np.nan))


def evaluate(formula: Formula, signals: Signals) -> Floats:
    """The formula's value on each row, as a read-only array."""
    return Program([formula])(signals)[0]


def matrix(formulas: Sequence[Formula], signals: Signals) -> Floats:
    """The formulas' values as an array of rows by formulas."""
    return np.column_stack(Program(formulas)(signals))


def look_back(formulas: Sequence[Formula]) -> int:
    """How many earlier rows can change a row's values."""
    rows: dict[bytes, float] = {}
    for formula in walk(formulas):
        own = LOOK_BACK[formula.op](**formula.settings) if formula.op in LOOK_BACK else 0
        rows[formula.key] = own + max((rows[arg.key] for arg in formula.args), default=0)
    return math.ceil(max(rows.values(), default=0))
