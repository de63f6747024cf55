"""Tests for failing channels. Each is a formula that reads only the past, with limits learned from healthy rows."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import combinations
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from aqcal.arrays import Floats, Mask, complete_rows
from aqcal.formula import Formula, evaluate, matrix
from aqcal.formula import build as f
from aqcal.formula.evaluate import Program
from aqcal.formula.graph import rewrite
from aqcal.pollutants import Header
from aqcal.quality.channels import Cell, ChannelScale, Duplicates, roles_of
from aqcal.records.clock import DAY, HOUR
from aqcal.records.duplicates import LEAST_GAP, channels_disagree
from aqcal.records.signals import Signals

Tests: TypeAlias = dict[str, Formula]
"""One column's tests, by the flag that each raises."""

FULL_SCALES = (999.9, 1999.9)
"""Where an SDS011's PM2.5 and PM10 stop. [µg/m³]"""
CLEAN_AIR = 3.0
"""A particle reading may rest at or below this for days. [µg/m³]"""
_PHYSICAL = {("temperature", "degC"): (-60.0, 84.9), ("humidity", "%"): (0.01, 110.0)}
_PARTICLE_LIMITS = (-15.0, 10_000.0)
_SPIKE_SPANS = 5
_FINE_PATIENCE, _WHOLE_PATIENCE, _WEATHER_PATIENCE = 6 * HOUR, 12 * HOUR, DAY
"""With no co-location to learn from, how long a reading must rest to be stuck. Whole numbers repeat by chance."""


class Habit(NamedTuple):
    """A column's usual range, for how many rows it must rest to count as stuck, and its longest rest."""

    low: float
    high: float
    patience: int
    longest_rest: int

    @property
    def span(self) -> float:
        """The width of the usual range."""
        return self.high - self.low

    def recent(self, x: Formula, end: Literal["min", "max"]) -> Formula:
        """The lowest or highest of the last `patience` rows."""
        return f.rolling(x, end, self.patience, math.ceil(0.6 * self.patience))


@dataclass(frozen=True)
class Screen:
    """The fault tests of a device's columns, which any model or equation can be put behind.

    Attributes
    ----------
    tests : mapping of header to tests
        Where one of its tests holds, a column is read as missing.
    warnings : tests
        Tests that only flag a row.
    """

    tests: Mapping[str, Tests]
    warnings: Tests = field(default_factory=dict)

    @classmethod
    def learn(cls, signals: Signals, rows: Mask, headers: Iterable[str] | None = None) -> "Screen":
        """The tests of these columns, or of all, with limits from the readings on `rows`."""
        columns = signals.columns if headers is None else {header: signals.columns[header] for header in headers}
        return cls(fault_tests(replace(signals, columns=columns), rows))

    @classmethod
    def without_history(cls, headers: Iterable[str], step: timedelta) -> "Screen":
        """The tests that need no co-location, for a published equation: ``stuck``, ``saturated`` and ``dead``.

        Frozen weather is flagged but still used: an equation cannot do without it, and depends on it only weakly.
        """
        headers = list(headers)
        weather = [header for header in headers if Header.parse(header).quantity in ("temperature", "humidity")]
        frozen = [_frozen(f.signal(header), _WEATHER_PATIENCE, step) for header in weather]
        tests = {header: _first_sight_tests(header, step) for header in headers if header not in weather}
        return cls(tests, {"stuck": f.any_of(frozen)} if frozen else {})

    @property
    def flags(self) -> Tests:
        """For each flag, whether any column raises it."""
        return fault_flags([*self.tests.values(), self.warnings])

    def of(self, headers: Iterable[str]) -> "Screen":
        """The screen of these columns alone."""
        return replace(self, tests={header: self.tests[header] for header in headers if header in self.tests})

    def cleaned(self, signals: Signals) -> Signals:
        """The signals with their faults blanked, to fit on. They are the same object if there is no fault."""
        values = Program([healthy(header, tests) for header, tests in self.tests.items()])(signals)
        changed = {
            header: x
            for header, x in zip(self.tests, values, strict=True)
            if not np.array_equal(x, signals.columns[header], equal_nan=True)
        }
        return signals.with_columns(changed) if changed else signals

    def guard(self, node: Formula) -> Formula:
        """For `rewrite`: a column becomes missing wherever one of its tests holds."""
        header = node.settings["header"] if node.op == "signal" else ""
        return healthy(header, self.tests[header]) if header in self.tests else node


def unscreened(formula: Formula) -> Formula:
    """A formula of `healthy` columns, on the columns as they come."""

    def strip(node: Formula) -> Formula:
        is_test = node.op == "where" and node.args[1].key == f.MISSING.key and node.args[2].op == "signal"
        return node.args[2] if is_test else node

    return rewrite([formula], strip)[0]


def fault_tests(signals: Signals, rows: Mask) -> dict[str, Tests]:
    """The tests of every column that has values on `rows`, from which the limits are learned.

    The flags are ``invalid``, ``saturated``, ``stuck``, ``dead``, ``spike`` and, for duplicate channels, ``disagree``.
    """
    habits = {
        header: _habit(header, values[rows], signals.period.length)
        for header, values in signals.columns.items()
        if np.isfinite(values[rows]).any()
    }
    tests = {header: _column_tests(header, habit, signals.period.length) for header, habit in habits.items()}
    for cells in roles_of(habits, "").others:
        if len(cells) > 1:
            tests |= _duplicate_tests(cells, tests, habits, signals, rows)
    return tests


def healthy(header: str, tests: Mapping[str, Formula]) -> Formula:
    """A column, missing wherever one of its tests holds."""
    return f.where(f.any_of(list(tests.values())), f.MISSING, f.signal(header))


def fault_flags(tests: Iterable[Tests]) -> Tests:
    """For each flag, whether any column raises it."""
    tests = list(tests)
    names = dict.fromkeys(name for found in tests for name in found)
    return {name: f.any_of([found[name] for found in tests if name in found]) for name in names}


def flat(level: Formula, signals: Signals, rows: Mask) -> Formula:
    """Whether a gas signal has moved, in six hours, by under a tenth of what is usual on `rows`.

    A blocked inlet or a dead cell does that, but so can very clean air: it is a hint, not proof of a fault.
    """
    steps = max(4, 6 * HOUR // signals.period.length)
    least = math.ceil(0.75 * steps)
    swing = f.rolling(level, "max", steps, least) - f.rolling(level, "min", steps, least)
    usual = evaluate(swing, signals)[rows]
    return swing < (0.1 * np.nanmedian(usual) if np.isfinite(usual).any() else 0)


def _limits(header: str) -> tuple[float, float] | None:
    """What a working sensor can report, where the header says enough to know."""
    cell, parsed = Cell(header), Header.parse(header)
    if cell.is_particle_mass:
        return _PARTICLE_LIMITS
    return (1e-9, 1e12) if cell.is_resistance else _PHYSICAL.get((parsed.quantity, parsed.unit))


def _habit(header: str, values: Floats, step: timedelta) -> Habit:
    """Quantiles in which a run of equal values counts once, so that faults do not set the limits."""
    values = values[np.isfinite(values)]
    least, most = _limits(header) or (-np.inf, np.inf)
    possible = values[(values >= least) & (values <= most)]
    values = possible if len(possible) else values
    starts = np.flatnonzero(np.diff(values, prepend=np.nan))
    low, high = np.quantile(values[starts], [0.01, 0.99])
    runs = np.diff(starts, append=len(values))
    usual_rest = int(np.quantile(runs, 0.99, method="lower"))  # long for a coarse channel, such as whole degrees
    patience = max(3, math.ceil(2 * HOUR / step), min(3 * usual_rest, 2 * DAY // step))
    return Habit(float(low), float(high), patience, int(runs.max()))


def _column_tests(header: str, habit: Habit, step: timedelta) -> Tests:
    x, parsed = f.signal(header), Header.parse(header)
    lowest = habit.recent(x, "min")
    swing = habit.recent(x, "max") - lowest
    resting = swing <= 1e-9 * max(abs(habit.low), abs(habit.high))  # means of equal readings differ by rounding
    tests = {}
    if limits := _limits(header):
        tests["invalid"] = _outside(x, *limits)
    if Cell(header).is_particle_mass:
        jump = max(200.0, habit.high + _SPIKE_SPANS * habit.span)
        return tests | {
            "saturated": _at_full_scale(x) | (f.where(x > jump, abs(x - f.lag(x)), 1) < 1e-6),
            "stuck": resting & (x > CLEAN_AIR),
            "dead": _long_at_zero(x, step),
            "spike": x > f.maximum(10 * lowest, jump),
        }
    if parsed.quantity == "humidity":  # fog and rain hold some sensors at the top for a day or two
        wet_spell = min(3 * DAY, max(DAY / 2, 2 * habit.longest_rest * step))
        return tests | {"stuck": resting & (x < 95), "saturated": _throughout(x, "min", wet_spell, step) >= 99}
    margin = 15.0 if parsed.quantity == "temperature" else _SPIKE_SPANS * habit.span
    tests["spike"] = (f.rolling(abs(x - f.lag(x)), "max", habit.patience) > margin) & _outside(
        x, habit.low - margin, habit.high + margin
    )
    tests["stuck"] = resting & (x > max(habit.low, 0)) if parsed.is_concentration else resting
    if parsed.is_concentration or parsed.quantity == "temperature":
        return tests
    if habit.low > 2 * habit.span:
        tests["dead"] = x < 0.05 * habit.low  # it has lost the offset that its electronics add
    elif habit.low == 0:  # a count, for which zero is clean air
        tests |= {"stuck": resting & (x > 0), "dead": _long_at_zero(x, step)}
    return tests


def _first_sight_tests(header: str, step: timedelta) -> Tests:
    x = f.signal(header)
    stuck = _frozen(x, _WHOLE_PATIENCE, step) | (_frozen(x, _FINE_PATIENCE, step) & (x > f.floor(x)))
    if not Cell(header).is_particle_mass:
        return {"stuck": stuck}
    return {"stuck": stuck & (x > CLEAN_AIR), "saturated": _at_full_scale(x), "dead": _long_at_zero(x, step)}


def _frozen(x: Formula, duration: timedelta, step: timedelta) -> Formula:
    return _throughout(x, "max", duration, step) - _throughout(x, "min", duration, step) <= 1e-9 * abs(x)


def _at_full_scale(x: Formula) -> Formula:
    return f.any_of([abs(x - scale) < 0.005 for scale in FULL_SCALES])


def _outside(x: Formula, low: float, high: float) -> Formula:
    return (x < low) | (x > high)


def _long_at_zero(x: Formula, step: timedelta) -> Formula:
    return _throughout(x, "max", 4 * DAY, step) <= 0


def _throughout(x: Formula, end: Literal["min", "max"], duration: timedelta, step: timedelta) -> Formula:
    steps = max(3, duration // step)
    return f.rolling(x, end, steps, math.ceil(0.75 * steps))


def _duplicate_tests(
    cells: Duplicates, tests: Mapping[str, Tests], habits: Mapping[str, Habit], signals: Signals, rows: Mask
) -> dict[str, Tests]:
    """Duplicate channels vouch for each other: a jump that two share is real, and a cell that is alone is suspect."""
    own = [{name: test for name, test in tests[cell.working].items() if name != "spike"} for cell in cells]
    readings = [
        f.where(f.any_of(list(found.values())), f.MISSING, cell.response)
        for cell, found in zip(cells, own, strict=True)
    ]
    values = complete_rows(matrix(readings, signals)[rows])
    if len(values) < 10 or not np.ptp(values, axis=0).all():
        return {}
    is_mass = cells[0].is_particle_mass
    scale = ChannelScale.of(values, is_mass=is_mass)
    scaled, gap = scale.matched(readings), _harmless_gap((values - scale.zeros) * scale.gains, is_mass)
    pairs = list(combinations(range(len(cells)), 2))
    apart = {(i, j): channels_disagree(scaled[i], scaled[j], gap=gap) for i, j in pairs}
    close = {(i, j): ~(apart[i, j] | f.missing(scaled[i] + scaled[j])) for i, j in pairs}
    agrees, alone = [], []
    for at, cell in enumerate(cells):
        agrees.append(f.any_of([close[pair] for pair in pairs if at in pair]))
        alone.append(f.any_of([apart[pair] for pair in pairs if at in pair]) & ~agrees[at])
        own[at]["spike"] = tests[cell.working].get("spike", f.any_of([])) & ~agrees[at]
        if is_mass:
            habit = habits[cell.working]
            own[at]["spike"] |= alone[at] & (cell.net > f.maximum(4 * habit.recent(cell.net, "min"), habit.high))
            own[at]["dead"] |= alone[at] & (cell.net < 0.5)
    # Where one cell's own fault explains the quarrel, the others stand.
    explained = f.any_of([found[name] for found in own for name in ("spike", "dead") if name in found])
    return {cell.working: own[at] | {"disagree": alone[at] & ~explained} for at, cell in enumerate(cells)}


def _harmless_gap(matched: Floats, is_mass: bool) -> float:
    """The gap that is never a fault: 5 µg/m³ or a raw signal's whole range, and at least twice the usual gap."""
    least = LEAST_GAP if is_mass else float(np.quantile(matched, 0.98))
    return max(least, 2 * float(np.quantile(np.ptp(matched, axis=1), 0.9)))
