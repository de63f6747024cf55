"""Running formulas on a device's signals."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from aqcal.arrays import Floats, Mask
from aqcal.formula.graph import Formula, walk
from aqcal.formula.operations import BY_COLUMN, BY_ROW, COMPARISONS, LOGIC, LOOK_BACK
from aqcal.formula.trees import TreeSum
from aqcal.records.clock import local_times
from aqcal.records.signals import Signals

_TESTS = COMPARISONS.keys() | LOGIC.keys()


class Program:
    """Formulas made ready to run many times. What they share is computed once, and freed after its last use."""

    def __init__(self, formulas: Sequence[Formula]) -> None:
        self.formulas = list(formulas)
        self._ensembles: dict[bytes, TreeSum] = {}
        self._uses = dict(Counter([arg.key for parent in walk(formulas) for arg in parent.args]))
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
    """One pass over a device's signals, with the values that are still to be used. Tests stay boolean within it."""

    def __init__(self, signals: Signals, uses: dict[bytes, int], ensembles: dict[bytes, TreeSum]) -> None:
        self._signals, self._uses, self._ensembles = signals, uses, ensembles
        self._kept: dict[bytes, np.ndarray] = {}

    def column(self, formula: Formula) -> Floats:
        values = self._number(formula)
        shared = values.view() if values.ndim else np.broadcast_to(values, len(self._signals))
        shared.flags.writeable = False
        return shared

    def _number(self, formula: Formula) -> Floats:
        if formula.op == "constant":
            return np.float64(formula.settings["value"])  # type: ignore[return-value]
        return self._value(formula).astype(float) if formula.op in _TESTS else self._value(formula)

    def _holds(self, formula: Formula) -> Mask:
        return self._value(formula) if formula.op in _TESTS else self._number(formula) > 0

    def _value(self, formula: Formula) -> np.ndarray:
        key = formula.key
        found = self._kept.pop(key, None)
        found = self._computed(formula) if found is None else found
        self._uses[key] = left = self._uses[key] - 1
        if left:
            self._kept[key] = found
        return found

    def _computed(self, formula: Formula) -> np.ndarray:
        op, args = formula.op, formula.args
        if function := BY_ROW.get(op) or COMPARISONS.get(op):
            return function(*map(self._number, args), **formula.settings)
        if op in LOGIC:
            return LOGIC[op](*map(self._holds, args))
        if op in BY_COLUMN:
            return BY_COLUMN[op](*map(self.column, args), **formula.settings)
        if op == "trees":
            if formula.key not in self._ensembles:
                self._ensembles[formula.key] = TreeSum(**formula.settings)
            return self._ensembles[formula.key](*map(self.column, args))
        return self._chosen(*args) if op == "where" else _read(formula, self._signals)

    def _chosen(self, test: Formula, then: Formula, otherwise: Formula) -> Floats:
        holds = self._holds(test)
        count = np.count_nonzero(holds)
        if count in (0, holds.size):
            return self._number(then if count == holds.size else otherwise)
        return np.where(holds, self._number(then), self._number(otherwise))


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
