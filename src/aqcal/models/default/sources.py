"""Which of a device's columns the default model reads, and how their cells merge into sources."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from aqcal.arrays import Floats, Mask
from aqcal.errors import InputError
from aqcal.formula import Formula, matrix
from aqcal.formula import build as f
from aqcal.models.contract import Training
from aqcal.models.regression import ordinary
from aqcal.models.validation import FEWEST_PAIRS, require_pairs
from aqcal.prepare.faults import Tests, fault_tests, healthy
from aqcal.prepare.features import Role, Source
from aqcal.prepare.roles import Cell, Twins, roles_of
from aqcal.quantities import Header, label

MOST_OTHERS = 6
"""Side channels beyond this many add more drift than knowledge."""
_LEAST_SHARE = {"twin": 0.5, "weather": 0.3, "other": 0.7}  # of the rows, that must be left if the source is read


@dataclass(frozen=True)
class Selection:
    """The sources, own first; the tests of their columns; and the paired rows on which all of them are healthy."""

    sources: list[Source]
    tests: dict[str, Tests]
    rows: Mask


class _Candidate(NamedTuple):
    source: Source
    values: Floats  # its level on the paired rows


def select(training: Training) -> Selection:
    """Choose the sources. A column that is dead, flat or mostly missing in the co-location is left out."""
    require_pairs(training)
    paired, pollutant = training.paired, training.target.quantity
    truth = training.truth[paired]
    signals = replace(training.signals, columns=_live_columns(training))
    tests = fault_tests(signals, paired)
    checked = {header: healthy(header, found) for header, found in tests.items()}
    values = dict(zip(checked, matrix(list(checked.values()), signals)[paired].T, strict=True)) if checked else {}
    roles = roles_of(checked, pollutant)

    def merged(groups: Sequence[Twins], role: Role) -> list[_Candidate]:
        return [found for twins in groups if (found := _merge(twins, role, checked, values, truth))]

    weather = merged([(Cell(roles.temperature),)] if roles.temperature else [], "temperature")
    weather += merged([(Cell(roles.humidity),)] if roles.humidity else [], "humidity")
    named, others = merged(roles.own, "other"), merged(roles.others, "other")
    expected = roles_of(training.signals.columns, pollutant).own_headers
    if not (named if expected else others):
        wanted = ", ".join(expected or training.signals.columns) or "a signal"
        raise InputError(
            f"No usable signal for {label(pollutant)}: {wanted} "
            f"must vary, free of faults, over at least {FEWEST_PAIRS} periods that have a reference value. "
            "Check that the sensor was running, or choose its columns with --signals."
        )
    if named:
        own = next(found for found in named if 2 * _count(found) >= max(map(_count, named)))
    else:
        own = max(others, key=lambda found: _relevance(found, weather, truth))
    others = [found for found in named + others if found is not own]
    others.sort(key=lambda found: -_relevance(found, [own, *weather], truth))
    sides, complete = _affordable(own, weather + others[:MOST_OTHERS])
    sources = [own.source._replace(role="own"), *sides]
    rows = paired.copy()
    rows[paired] = complete
    require_pairs(training.only(rows))
    return Selection(sources, {header: tests[header] for source in sources for header in source.headers}, rows)


def _varies(values: Floats) -> bool:
    present = values[np.isfinite(values)]
    return len(present) >= FEWEST_PAIRS and np.ptp(present) > 1e-9 * np.abs(present).max()


def _count(found: _Candidate) -> int:
    return int(np.isfinite(found.values).sum())


def _correlation(x: Floats, y: Floats) -> float:
    """Pearson's r, with the wildest values of `x` held in."""
    both = np.isfinite(x) & np.isfinite(y)
    x, y = np.clip(x[both], *np.quantile(x[both], [0.01, 0.99])), y[both]
    return float(np.corrcoef(x, y)[0, 1]) if np.ptp(x) and np.ptp(y) else 0.0


def _live_columns(training: Training) -> dict[str, Floats]:
    """The columns that vary and whose cell is worth reading."""
    paired, columns = training.paired, training.signals.columns
    live = {header for header, x in columns.items() if _varies(x[paired])}
    roles = roles_of(columns, training.target.quantity)
    for twins in roles.own + roles.others:
        cells = [cell for cell in twins if cell.working in live]
        if len(twins) > 2:  # beside A and B, a plain column is their mean, and would hide the failure of either
            cells = [cell for cell in cells if not _is_mean_of(cell, twins)] or cells
        if twins in roles.own and len(cells) > 1:
            cells = _following(cells, training)
        live -= {header for cell in twins if cell not in cells for header in cell.headers}
    return {header: x for header, x in columns.items() if header in live}


def _is_mean_of(cell: Cell, twins: Twins) -> bool:
    stem = Header.parse(cell.working).name + "_"
    return all(other.working.startswith(stem) for other in twins if other != cell)


def _following(cells: Sequence[Cell], training: Training) -> list[Cell]:
    """The twins, less any that does not follow the reference while another does."""
    paired = training.paired
    fits = [_correlation(training.signals.columns[cell.working][paired], training.truth[paired]) for cell in cells]
    best = max(fits, key=abs)
    return [cell for cell, fit in zip(cells, fits, strict=True) if abs(best) <= 0.5 or fit / best >= 0.5]


def _reading(
    cell: Cell, checked: Mapping[str, Formula], values: Mapping[str, Floats], truth: Floats | None
) -> tuple[Formula, Floats, Formula | None]:
    """A cell's response, its values, and its auxiliary electrode."""
    formula, x = checked[cell.working], values[cell.working]
    if cell.auxiliary and _varies(values[cell.auxiliary]):
        auxiliary, zero = checked[cell.auxiliary], values[cell.auxiliary]
        if _varies(x - zero) and np.nanstd(zero) < 0.5 * np.nanstd(x - zero):  # the cell can do without it
            usual = float(np.nanmedian(zero))
            auxiliary, zero = f.first(auxiliary, usual), np.where(np.isfinite(zero), zero, usual)
        return formula - auxiliary, x - zero, auxiliary
    if cell.is_resistance or (truth is not None and _is_curved(cell, x, truth)):
        return f.log(f.maximum(formula, 1e-9)), np.log(np.maximum(x, 1e-9)), None
    return formula, x, None


def _is_curved(cell: Cell, x: Floats, truth: Floats) -> bool:
    """Whether a signal of unknown kind follows the reference clearly better as a logarithm."""
    if cell.is_particle_mass or not _varies(x) or np.nanmin(x) <= 0 or np.nanmax(x) < 5 * np.nanmin(x):
        return False
    straight, curved = (abs(_correlation(shape, truth)) for shape in (x, np.log(x)))
    return curved > max(0.7, straight + 0.02)


def _merge(
    twins: Twins, role: Role, checked: Mapping[str, Formula], values: Mapping[str, Floats], truth: Floats
) -> _Candidate | None:
    """The twins on one scale, averaged over those that are healthy. None if too little of them is."""
    lone = role == "other" and len(twins) == 1
    readings = {cell: _reading(cell, checked, values, truth if lone else None) for cell in twins}
    counts = {cell: np.isfinite(x).sum() for cell, (_, x, _) in readings.items() if _varies(x)}
    cells = [cell for cell, count in counts.items() if count >= _LEAST_SHARE["twin"] * max(counts.values())]
    if not cells:
        return None
    x = np.column_stack([readings[cell][1] for cell in cells])
    shared = x[np.isfinite(x).all(axis=1)]
    basis = shared if all(map(_varies, shared.T)) else x
    centres, spreads = np.nanmean(basis, axis=0), np.nanstd(basis, axis=0)
    scaled = [
        f.linear([readings[cell][0]], [1 / spread], -centre / spread)
        for cell, centre, spread in zip(cells, centres, spreads, strict=True)
    ]
    level, present = f.mean(*scaled), np.isfinite(x).sum(axis=1)
    levels = np.nansum((x - centres) / spreads, axis=1) / np.where(present, present, np.nan)
    auxiliaries = [auxiliary for cell in cells if (auxiliary := readings[cell][2]) is not None]
    if len(cells) > 1:
        usual = (
            float(np.nanmedian(values[cell.auxiliary]))
            for cell in cells
            if readings[cell][2] is not None and cell.auxiliary
        )
        auxiliaries = [f.first(*pair) for pair in zip(auxiliaries, usual, strict=True)]
    source = Source(
        role,
        tuple(header for cell in cells for header in cell.headers),
        level,
        float(np.nanmin(levels)),
        float(np.nanmax(levels)),
        float(centres.mean()),
        float(spreads.mean()),
        cells[0].is_particle_mass,
        tuple(f.first(twin - level, 0) for twin in scaled) if len(cells) > 1 else (),
        tuple(auxiliaries),
    )
    return _Candidate(source, levels)


def _relevance(found: _Candidate, known: Sequence[_Candidate], truth: Floats) -> float:
    """How closely a source follows the reference once the known ones are allowed for: the partial correlation."""
    rows = np.isfinite(found.values)
    given = np.nan_to_num(np.column_stack([np.zeros(len(truth)), *(other.values for other in known)])[rows])
    left = [y - given @ ordinary(given, y).weights for y in (found.values[rows], truth[rows])]
    return abs(_correlation(*left)) * rows.mean()


def _affordable(own: _Candidate, sides: Sequence[_Candidate]) -> tuple[list[Source], Mask]:
    """The side sources, in order, whose gaps do not cost too many rows; and the rows that are left."""
    kept, rows = [], np.isfinite(own.values)
    for source, values in sides:
        left = rows & np.isfinite(values)
        if left.sum() >= _LEAST_SHARE["weather" if source.is_weather else "other"] * rows.sum() and _varies(
            values[left]
        ):
            kept.append(source)
            rows = left
    return kept, rows
