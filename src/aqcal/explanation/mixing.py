"""What a model would say if some of its signals came from another time. Every explanation is built on this."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from aqcal.arrays import Floats, Ints, Mask, mean_of_known
from aqcal.formula import Formula, evaluate, matrix
from aqcal.formula import build as f
from aqcal.formula.evaluate import Program, look_back
from aqcal.formula.graph import constant, inputs, node, rewrite, walk
from aqcal.formula.operations import BY_COLUMN, LOOK_BACK
from aqcal.records.signals import Signals
from aqcal.scoring.metrics import ratio

CLOCK = "time"
"""The player for whatever a model reads from the clock: the hour, the weekday or the sensor's age."""
LEVEL = "tracked level"
"""The player for a slow level that a model tracks from several signals at once, such as a zero that has dropped."""
_OVERHEAD = 20  # the work of laying out one mix
_LONG_MEMORY = 100  # rows
_ROWS_AT_ONCE = 1 << 17


class _Splices(NamedTuple):
    """Cases by the rows that some players are read from: the `first` player's, and of the `mixed` cases, in which
    they differ, the `distinct` combinations and `which` of those each one is."""

    first: Ints
    mixed: Ints
    distinct: Ints
    which: Ints

    @classmethod
    def of(cls, rows: Ints) -> "_Splices":
        first, *others = rows.T
        mixed = np.flatnonzero(np.any([first != other for other in others], axis=0))
        which, examples = first[mixed], mixed
        for other in others:  # numbered a player at a time, since sorting whole rows is ten times as slow
            _, at, which = np.unique(which * (other.max() + 1) + other[mixed], return_index=True, return_inverse=True)
            examples = mixed[at]
        return cls(first, mixed, rows[examples], which)


class Mixer:
    """A formula as a function of the row from which each player is read.

    A player is a raw signal. It brings its own past along, so every feature that is derived from it follows.
    Tests that withhold a value are read from the real rows: duplicate channels from two hours disagree,
    and that is no fault of either.

    Parameters
    ----------
    groups : mapping of name to headers, optional
        Signals that move together as one player, such as the two electrodes of a cell.

    Attributes
    ----------
    players : list of str
        The headers or group names, then `CLOCK` if the formula reads the time, then `LEVEL` if it tracks one.
    value : array
        The formula on the real rows.
    """

    def __init__(
        self,
        formula: Formula,
        signals: Signals,
        groups: Mapping[str, Sequence[str]] | None = None,
        *,
        from_stations: Sequence[str] = (),
    ) -> None:
        self._from_stations = set(from_stations)
        group_of = {header: name for name, headers in (groups or {}).items() for header in headers}
        self._headers = {header: group_of.get(header, header) for header in inputs([formula])}
        timed = any(part.op == "days" for part in walk([formula]))
        self.players = list(dict.fromkeys([*self._headers.values(), *[CLOCK] * timed]))
        self.value = evaluate(formula, signals)
        self._shown = {CLOCK: f.days() % 1 * 24}

        self._owner = {header: self.players.index(name) for header, name in self._headers.items()}
        self._signals = signals.with_columns({header: evaluate(f.signal(header), signals) for header in self._owner})
        self._memories: dict[str, Formula] = {}
        pinned = rewrite([self._without_idle_guards(formula)], self._pinned)[0]
        self._program = Program([self._without_memories(pinned, {})])
        self._memory_owners = {name: tuple(self._owners(memory) or [0]) for name, memory in self._memories.items()}
        self._real = dict(zip(self._memories, Program(list(self._memories.values()))(self._signals), strict=True))

    def readings(self) -> Floats:
        """What stands for each player on a plot, as rows by players.

        That is its signal, a pair's difference, a larger group's first signal, or for the clock the hour in UTC.
        """
        shown = []
        for player in self.players:
            own = [f.signal(header) for header, name in self._headers.items() if name == player]
            shown.append(own[0] - own[1] if len(own) == 2 else own[0] if own else self._shown[player])
        return matrix(shown, self._signals)

    def work(self, mixes: int) -> float:
        """The work for so many mixes of the same two rows, in steps down a tree."""
        splices = (
            min(mixes, 2 ** len(self._owners(memory)) - 2) * look_back([memory]) * _cost([memory])
            for memory in self._memories.values()
        )
        return mixes * (_OVERHEAD + _cost(self._program.formulas)) + sum(splices)

    def __call__(self, sources: Ints) -> Floats:
        """The formula's value with player j read from row ``sources[..., j]``."""
        cases = sources.reshape(-1, len(self.players))
        values = [self._run(cases[at : at + _ROWS_AT_ONCE]) for at in range(0, len(cases), _ROWS_AT_ONCE)]
        return np.concatenate([np.empty(0), *values]).reshape(sources.shape[:-1])

    def _run(self, cases: Ints) -> Floats:
        columns = {header: self._signals.columns[header][cases[:, player]] for header, player in self._owner.items()}
        splices = {owners: _Splices.of(cases[:, owners]) for owners in set(self._memory_owners.values())}
        columns |= {name: self._remembered(name, splices[owners]) for name, owners in self._memory_owners.items()}
        return self._program(self._as_signals(columns, len(cases)))[0]

    def _remembered(self, name: str, splices: _Splices) -> Floats:
        """A part that looks back. If its players come from different rows, it runs on their spliced pasts."""
        memory, owners, (first, mixed, distinct, which) = self._memories[name], self._memory_owners[name], splices
        values = self._real[name][first]
        if not len(mixed):
            return values
        length = 1 + min(look_back([memory]), len(self._signals))
        pasts = {
            header: sliding_window_view(np.append(np.full(length - 1, np.nan), self._signals.columns[header]), length)
            for header in inputs([memory])
        }
        program, found = Program([memory]), []
        for rows in np.array_split(distinct, min(len(distinct), 1 + len(distinct) * length // _ROWS_AT_ONCE)):
            columns = {
                header: past[rows[:, owners.index(self._owner[header])]].ravel() for header, past in pasts.items()
            }
            found.append(program(self._as_signals(columns, len(rows) * length))[0][length - 1 :: length].copy())
        values[mixed] = np.concatenate(found)[which]
        return values

    def _as_signals(self, columns: Mapping[str, Floats], length: int) -> Signals:
        return replace(self._signals, time=np.broadcast_to(self._signals.time[0], length), columns=columns)

    def _owners(self, formula: Formula) -> list[int]:
        return sorted({self._owner[header] for header in inputs([formula])})

    def _without_idle_guards(self, formula: Formula) -> Formula:
        """The formula less the branches that only a fault would take, where the real rows never do."""
        guards = [part for part in walk([formula]) if self._is_guard(part)]
        tests = Program([guard.args[0] for guard in guards])(self._signals)
        idle = {guard.key for guard, test in zip(guards, tests, strict=True) if not (test > 0).any()}

        @cache
        def pruned(part: Formula) -> Formula:
            return (
                pruned(part.args[2])
                if part.key in idle
                else Formula(part.op, tuple(map(pruned, part.args)), part.settings)
            )

        return pruned(formula)

    def _is_guard(self, formula: Formula) -> bool:
        """Whether the node withholds a value, or chooses one by a slow level."""
        return formula.op == "where" and (_withholds(formula) or any(map(self._is_level, walk(formula.args[:1]))))

    def _pinned(self, formula: Formula) -> Formula:
        """The node; but the clock, a baseline, a level or a withholding test becomes one player's column."""
        if formula.op == "days":
            return self._column(formula, self.players.index(CLOCK))
        if formula.op == "airpls":  # a baseline is drawn through the whole record, so there is no past to splice
            return self._column(formula, self._owners(formula)[0])
        if self._is_level(formula):  # splicing weeks of its signals for every mix would take hours
            self.players += [LEVEL] * (LEVEL not in self.players)
            column = self._column(formula, self.players.index(LEVEL))
            self._shown.setdefault(LEVEL, column)
            return column
        if formula.op == "smoothed" and len(self._owners(formula)) > 1:
            return self._smoothed_apart(formula)
        if not _withholds(formula):
            return formula
        test, *branches = formula.args
        tested, guarded = self._owners(test), sorted({owner for branch in branches for owner in self._owners(branch)})
        if not tested:
            return formula
        return f.where(self._column(test, (guarded or tested)[0]), *branches)

    def _smoothed_apart(self, formula: Formula) -> Formula:
        """A smoothed sum of single players, such as a net signal, as the sum of their smoothed columns.

        That is the same on the real rows, and leaves no pasts to splice.
        """
        whole = formula.args[0]
        parts = [(part, weight, self._owners(part)) for part, weight in _summands(whole, 1.0)]
        if any(len(owners) > 1 for *_, owners in parts):
            return formula
        columns = [
            self._column(node(formula.op, f.where(f.missing(whole), f.MISSING, part), **formula.settings), owners[0])
            if owners
            else part
            for part, _, owners in parts
        ]
        return f.linear(columns, [weight for _, weight, _ in parts])

    def _is_level(self, formula: Formula) -> bool:
        """Whether the node is a median or a long memory of more than two players, or of a sensor and its stations."""
        if formula.op not in LOOK_BACK:
            return False
        # A window over a model's value reaches back as far as the window and the model's own memory together.
        memory = look_back([formula]) if formula.op == "rolling" else LOOK_BACK[formula.op](**formula.settings)
        is_slow = formula.settings.get("statistic") == "median" or memory > _LONG_MEMORY
        return is_slow and len(self._owners(formula)) > (
            1 if self._from_stations.intersection(inputs([formula])) else 2
        )

    def _column(self, formula: Formula, owner: int) -> Formula:
        name = f"{formula.key.hex()} {owner}"
        if name not in self._owner:
            self._signals = self._signals.with_columns({name: evaluate(formula, self._signals)})
            self._owner[name] = owner
        return f.signal(name)

    def _without_memories(self, formula: Formula, done: dict[bytes, Formula]) -> Formula:
        """The formula as a function of one row, with each outermost part that looks back as a column."""
        if formula.key not in done:
            if formula.op in BY_COLUMN and formula.op != "trees":
                self._memories[formula.key.hex()] = formula
                done[formula.key] = f.signal(formula.key.hex())
            else:
                args = tuple(self._without_memories(arg, done) for arg in formula.args)
                done[formula.key] = Formula(formula.op, args, formula.settings)
        return done[formula.key]


def _withholds(formula: Formula) -> bool:
    return formula.op == "where" and f.MISSING.key in (branch.key for branch in formula.args[1:])


def _summands(formula: Formula, weight: float) -> list[tuple[Formula, float]]:
    """The formula times `weight`, as parts to add up."""
    if formula.op == "linear":
        weights, rest = formula.settings["weights"], [(constant(formula.settings["intercept"]), weight)]
    elif formula.op in ("add", "subtract"):
        weights, rest = (1, 1 if formula.op == "add" else -1), []
    else:
        return [(formula, weight)]
    return [
        part for arg, own in zip(formula.args, weights, strict=True) for part in _summands(arg, weight * own)
    ] + rest


def drawn(rows: Ints, count: int, rng: np.random.Generator) -> Ints:
    """At most `count` of the rows, at random and in order. Even steps could fall on one hour of the day."""
    return np.sort(rng.permutation(rows)[:count])


def _cost(formulas: Sequence[Formula]) -> float:
    return sum(map(_node_cost, walk(formulas)))


def _node_cost(formula: Formula) -> float:
    if formula.op != "trees":
        return 1.0 if formula.op in BY_COLUMN else 0.15 * len(formula.args)
    count = len(formula.settings["roots"])
    return count * float(np.log2(len(formula.settings["value"]) / count + 1))


def permutation_importance(
    mixer: Mixer, reference: Floats, among: Mask | None = None, *, repeats: int = 5, count: int = 1000, seed: int = 0
) -> pl.DataFrame:
    """How much worse the model fits when one signal is shuffled, on at most `count` of the rows `among`.

    Use rows that the model was not fitted on. Signals that move together mask one another, and a value below
    zero means that the model does better without the signal.

    Returns
    -------
    polars.DataFrame
        A row per ``signal``, the largest first: ``mse_rise`` in the squared unit, ``mse_rise_pct`` of the error
        before, and ``r2_drop``. Each is a mean over the repeats, and has its deviation beside it as ``..._sd``.
    """
    rng = np.random.default_rng(seed)
    usable = np.isfinite(mixer.value) & np.isfinite(reference) & (True if among is None else among)
    rows = drawn(np.flatnonzero(usable), count, rng)
    shuffles = np.array([rng.permutation(rows) for _ in range(repeats)])
    before = (mixer.value[rows] - reference[rows]) ** 2
    table = []
    for player, name in enumerate(mixer.players):
        sources = np.where(np.arange(len(mixer.players)) == player, shuffles[..., None], rows[:, None])
        rise = mean_of_known((mixer(sources) - reference[rows]) ** 2 - before, axis=-1)
        scales = {"mse_rise": 1, "mse_rise_pct": ratio(100, before.mean()), "r2_drop": ratio(1, reference[rows].var())}
        row: dict[str, str | float] = {"signal": name}
        for column, scale in scales.items():
            row |= {column: float(scale * rise.mean()), f"{column}_sd": float(scale * rise.std())}
        table.append(row)
    return pl.DataFrame(table).fill_nan(None).sort("mse_rise", descending=True, nulls_last=True, maintain_order=True)


def partial_dependence(
    mixer: Mixer, among: Mask | None = None, *, levels: int = 12, count: int = 100, seed: int = 0
) -> pl.DataFrame:
    """The mean prediction on at most `count` rows as one signal goes from its lowest readings to its highest.

    At each of `levels` quantiles, the signal is read from the rows that are nearest that quantile, so its past is
    one that really led there.

    Returns
    -------
    polars.DataFrame
        A row per ``signal`` and ``reading``, with the mean ``prediction``.
    """
    rng = np.random.default_rng(seed)
    usable = np.flatnonzero(np.isfinite(mixer.value) & (True if among is None else among))
    rows, readings = drawn(usable, count, rng), mixer.readings()
    tables = [pl.DataFrame(schema={"signal": pl.String, "reading": pl.Float64, "prediction": pl.Float64})]
    for player, name in enumerate(mixer.players):
        known = rng.permutation(usable[np.isfinite(readings[usable, player])])  # so that ties are not in time order
        if not len(known):
            continue
        ranked = known[np.argsort(readings[known, player], kind="stable")]
        quantiles = np.linspace(0.025, 0.975, levels)[:, None] + rng.uniform(-0.025, 0.025, len(rows))
        donors = ranked[np.minimum((quantiles * len(ranked)).astype(int), len(ranked) - 1)]
        values = mixer(np.where(np.arange(len(mixer.players)) == player, donors[..., None], rows[:, None]))
        reading = mean_of_known(np.where(np.isfinite(values), readings[donors, player], np.nan), axis=-1)
        tables.append(pl.DataFrame({"signal": name, "reading": reading, "prediction": mean_of_known(values, axis=-1)}))
    return pl.concat(tables).drop_nans()
