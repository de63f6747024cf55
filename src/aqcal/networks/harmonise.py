"""With no monitor at all: bringing units that stood side by side to their median, so that places can be compared."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from aqcal.arrays import Floats, Times, row_medians
from aqcal.calibration.deployment import Deployment, deploy
from aqcal.calibration.evidence.peers import is_ratio, on_scale
from aqcal.data.campaign import Campaign, load
from aqcal.data.choice import pollutants_in
from aqcal.data.stations import Ranked
from aqcal.errors import InputError, Remedy, require_choice
from aqcal.formula import build as f
from aqcal.formula.graph import constant
from aqcal.models import regression
from aqcal.models.contract import Entry, Model
from aqcal.models.published import NAMES as EQUATIONS
from aqcal.networks import proxy
from aqcal.networks.fitting import Calibrated
from aqcal.networks.layout import LeftOut, signals_of
from aqcal.pollutants import POLLUTANTS, Header, label
from aqcal.quality.channels import own_columns
from aqcal.readers.options import Sources
from aqcal.records.averaging import choose_period, usual_device
from aqcal.records.spans import spans_of

NAME = "harmonised"
_ROUNDS = 200  # groups that share only one unit come to a common scale slowly
WANDER = 0.05  # how far a sound unit's gain strays from its peers' over months, in two real networks
_LEAST_AGREEMENT = 0.5


class _SideBySide(NamedTuple):
    """A unit's model before it is harmonised, and its values while it stood beside the others."""

    model: Model
    time: Times
    values: Floats


def side_by_side(
    sensor: Sources, equation: str | None, pollutant: Sequence[str] | None, average: str | None, **options: Any
) -> tuple[Campaign, Deployment | None]:
    """Read sensors that have no monitor, and choose their pollutants. Also give the equation that sets their level."""
    if equation is None:
        campaign, published = load(sensor, **options), None
        campaign = replace(campaign, period=choose_period(average, [usual_device(campaign.readings())], campaign.zone))
        columns = {name: own_columns(campaign.sensors.columns, name) for name in POLLUTANTS}
        headers = [Header.parse(own[0]) for own in columns.values() if own]
        targets = [Header(header.quantity, header.unit) for header in headers if header.is_concentration]
    else:
        require_choice(equation.lower(), EQUATIONS, what="equation")
        published = deploy(equation, sensor, average=average, **options)
        campaign, targets = published.campaign, published.targets
    asked = pollutants_in(pollutant) or [target.name for target in targets]
    lacking = [label(name) for name in asked if name not in {target.name for target in targets}]
    if lacking or not asked:
        raise InputError(
            f"{campaign.sensors.label} gives no concentration of {lacking[0] if lacking else 'a pollutant'}, "
            "and raw signals have no common scale.",
            Remedy("Pass {} to calibrate them.", "stations"),
        )
    if not any(event.kind == "colocation" for event in campaign.log.events):
        raise InputError(
            "With no stations, units are harmonised on the days when they stood side by side. The log lists none.",
            Remedy("Add colocation rows to {}.", "log"),
            Remedy("Or pass {}.", "stations"),
        )
    usable = [name for name in campaign.sensors.columns if name not in campaign.sensors.reference_like]
    return replace(campaign, inputs={target: usable for target in targets if target.name in asked}), published


def harmonise(campaign: Campaign, target: Header, equation: Deployment | None) -> tuple[Calibrated, list[str]]:
    """A line for each unit to the median of those beside it, on their readings or on an equation's values."""
    found, units = _units(campaign, target, equation)
    time = np.unique(np.concatenate([unit.time for unit in units.values()] or [np.array([], "datetime64[us]")]))
    table = np.full((len(time), len(units)), np.nan)
    for column, unit in enumerate(units.values()):
        table[np.searchsorted(time, unit.time), column] = unit.values
    table[np.isfinite(table).sum(axis=1) < 2] = np.nan
    needed = proxy.rows_needed(campaign.period)
    for column, name in enumerate(units):
        if (rows := np.isfinite(table[:, column]).sum()) < needed:
            reason = (
                f"It has {rows} sound {campaign.period} means beside another unit, by the log; {needed} are needed."
            )
            found.left_out[name], table[:, column] = LeftOut("no_model", reason), np.nan
    if np.isnan(table).all():
        device, why = next(iter(found.left_out.items()))
        raise InputError(
            f"No sensor of {campaign.sensors.label} can be harmonised. {device or 'The sensor'}: {why.reason}",
            Remedy("Check the colocation rows of {}: at least two units must stand side by side.", "log"),
        )
    gains, offsets = _lines(table, target, by_gain=is_ratio(target) and equation is None)
    median = row_medians(table * gains + offsets, 2)
    for column, (name, unit) in enumerate(units.items()):
        values = table[:, column] * gains[column] + offsets[column]
        if not (rows := np.isfinite(values + median)).any():
            continue
        if not (np.ptp(values[rows]) and np.corrcoef(values[rows], median[rows])[0, 1] > _LEAST_AGREEMENT):
            found.left_out[name] = LeftOut("no_model", "It did not follow the units beside it.")
            continue
        noise = proxy.robust_sd(on_scale(values, target) - on_scale(median, target))
        noise = np.hypot(noise, WANDER * (1 if is_ratio(target) else np.abs(median[rows]).mean()))
        model = _on_line(unit.model, gains[column], offsets[column], noise)
        found.entries[name] = [Entry(name, model, spans_of(time[rows], campaign.period))]
    groups = _groups(np.isfinite(table))
    apart = (
        f"{target.label}: the units form {groups} groups that never stood together. Compare places only within a group."
    )
    return found, [apart] * (groups > 1)


def _units(
    campaign: Campaign, target: Header, equation: Deployment | None
) -> tuple[Calibrated, dict[str, _SideBySide]]:
    found, units = Calibrated(), {}
    for means in equation.signals() if equation else signals_of(campaign, target):
        signals = campaign.log.without_excluded(means)[0]
        try:
            if equation:
                model = next(
                    entry.model for entry in equation.entries_for(signals.device) if entry.model.target == target
                )
            else:
                signal = proxy.own_signal(signals, target)[0]
                model = Model(NAME, target, signal.formula, flags={"relative": constant(1)}).screened(signal.screen)
        except InputError as error:
            found.left_out[signals.device] = LeftOut("no_model", str(error))
            continue
        values = model.predict(signals).value
        rows = campaign.log.colocated(signals) & np.isfinite(values)
        units[signals.device] = _SideBySide(model, signals.time[rows], values[rows])
    return found, dict(sorted(units.items()))


def _lines(table: Floats, target: Header, *, by_gain: bool) -> tuple[Floats, Floats]:
    """Each column's gain and offset, with the median unit left as it is.

    The units' consensus is taken anew until they settle, which joins groups that share a unit.
    """
    gains, offsets = np.ones(table.shape[1]), np.zeros(table.shape[1])
    used = np.flatnonzero(np.isfinite(table).any(axis=0))
    for _ in range(_ROUNDS):
        common, before = Ranked.of(table * gains + offsets).consensus(np.ones(len(gains))), gains.copy()
        for column in used:
            values = table[:, column]
            gains[column], offsets[column] = (_gain if by_gain else _line)(values, common)
        gains, offsets = gains / np.median(gains[used]), offsets - np.median(offsets[used])
        if np.abs(gains - before)[used].max() < 1e-3:
            break
    return gains, offsets


def _gain(values: Floats, common: Floats) -> tuple[float, float]:
    """The ratio of the sums, without the rows in which a spike puts it out by a factor of two; and no offset."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.log(common / values)
    known = np.isfinite(ratios) & (values > 0)
    rows = known & (np.abs(ratios - np.median(ratios[known])) < np.log(2)) if known.any() else known
    return (common[rows].sum() / values[rows].sum() if rows.any() else 1.0), 0.0


def _line(values: Floats, common: Floats) -> tuple[float, float]:
    """Regress the unit on the others, not the reverse, so that its noise does not flatten the line."""
    rows = np.isfinite(values)
    intercept, (slope,) = regression.huber_m_estimate(common[rows, None], values[rows]).line
    return (1 / slope, -intercept / slope) if slope > 0 else (1.0, 0.0)


def _on_line(model: Model, gain: float, offset: float, noise: float) -> Model:
    """The model on its line. An equation keeps its interval, and a relative value gets one from `noise`."""
    value, low, high = (f.linear([x], [gain], offset) for x in (model.value, model.low, model.high))
    own_low, own_high = proxy.interval(value, noise, model.target)
    return Model(NAME, model.target, value, f.first(low, own_low), f.first(high, own_high), model.flags)


def _groups(present: np.ndarray) -> int:
    """How many sets of columns are linked by no row."""
    from scipy.sparse import csgraph

    together = present[:, present.any(axis=0)].astype(np.float32)
    return int(csgraph.connected_components(together.T @ together, directed=False)[0])
