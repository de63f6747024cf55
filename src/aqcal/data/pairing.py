"""Sensors beside a reference, averaged and lined up as one co-location for each device and pollutant."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import pairwise

import numpy as np
import polars as pl

from aqcal.arrays import Mask, Times
from aqcal.data import alignment
from aqcal.data.campaign import Campaign, Failure
from aqcal.data.choice import Average, with_choices
from aqcal.errors import InputError, Remedy
from aqcal.parallel import each
from aqcal.pollutants import Header, label
from aqcal.records.agreement import Changes, agreement, agreement_by_lag, half_period_shift
from aqcal.records.averaging import is_coarser, on_own_clock, usual_device
from aqcal.records.clock import duration_text, instant_text, times_of
from aqcal.records.colocation import Colocation
from aqcal.records.logbook import Logbook
from aqcal.records.signals import Signals
from aqcal.records.table import value_columns

_STAMPS = 1000  # enough of a device's first readings to show its step
_ONE_SIDED = 2.5  # times the agreement; real units that are stamped rightly give 3 or more, and under 1.9 if moved


def colocate(
    campaign: Campaign,
    *,
    pollutant: Sequence[str] | None = None,
    signals: Sequence[str] | None = None,
    average: Average = None,
    for_fitting: bool = True,
) -> Campaign:
    """The campaign with its `means`, `colocations` and `failures`. Raises `InputError` if no device can be paired.

    A swap in the log splits a device's co-location in two. `for_fitting` also refuses what would spoil a model, but
    is a fair result for values that are only judged: a sensor that stops agreeing partway, or one that is perfect.
    """
    if for_fitting and not signals:
        alignment.require_right_roles(campaign)
    campaign = with_choices(campaign, pollutant=pollutant, signals=signals, average=average)
    monitor = usual_device([campaign.monitors.rows_with([target.name for target in campaign.targets])])
    has_own_means = is_coarser(times_of(monitor), campaign.period.length / 2)
    notes: dict[str, list[str]] = {}
    stamps: dict[str, Times] = {}

    def noting_stamps(part: pl.DataFrame) -> pl.DataFrame:
        stamps.setdefault(part["device"][0], times_of(part)[:_STAMPS].copy())
        return part

    def pair(means: Signals) -> tuple[Signals, list[Colocation] | InputError]:
        try:
            found = _colocations(campaign, means)
            alignment.require_celsius(means, campaign)
            notes[means.device] = _check_clock(campaign, found, stamps.pop(means.device))
            return means, _checked(campaign, found, for_fitting)
        except InputError as error:
            return means, error

    found = campaign.signals(noting_stamps, own_clocks=not has_own_means)
    paired = list(each(pair, found, total=len(campaign.sensors.devices)))
    failures = [Failure(means.device, "", outcome) for means, outcome in paired if isinstance(outcome, InputError)]
    colocations = [colocation for _, outcome in paired if isinstance(outcome, list) for colocation in outcome]
    if not colocations:
        raise failures[0].error
    means = {means.device: means for means, _ in paired}
    said = [*campaign.notes, *(note for device in means for note in notes.get(device, ()))]
    return replace(campaign, means=means, colocations=colocations, failures=failures, notes=said)


def _colocations(campaign: Campaign, means: Signals) -> list[Colocation]:
    signals, excluded = campaign.log.without_excluded(means)
    wanted, colocated = campaign.in_window(means), campaign.log.colocated(means)
    found = []
    for target, headers in campaign.inputs.items():
        columns = {name: signals.columns[name] for name in headers if np.isfinite(means.columns[name]).any()}
        own = [values for name, values in columns.items() if Header.parse(name).quantity == target.name]
        if not own and (not columns or any(Header.parse(name).quantity == target.name for name in headers)):
            continue  # other devices of the fleet measure this pollutant, but not this one
        sensing = np.isfinite(own or list(columns.values())).sum(axis=0) > 0
        reference = campaign.reference_for(means, target)
        reasons = {
            "outside the start and end": ~wanted,
            "outside the log's co-locations": ~colocated,
            "excluded by the log": excluded & ~sensing,
            "sensor mean incomplete": ~sensing,
            "no reference mean": np.isnan(reference),
        }
        kinds = campaign.sensors.pm_sensors.get(signals.device, set()) - {"other"}
        kind = min(kinds) if len(kinds) == 1 else ""
        colocation = Colocation(replace(signals, columns=columns), target, reference, campaign.zone, pm_sensor=kind)
        found.append(colocation.without(reasons, among=means.logged))
    if not any(colocation.paired.any() for colocation in found):
        raise _no_pairs(campaign, means, found)
    return found


def _check_clock(campaign: Campaign, colocations: Sequence[Colocation], stamps: Times) -> list[str]:
    """Stop at a wrong clock, be it out by whole periods or by half of one. Returns notes on lesser doubts."""
    if campaign.settings.shift is not None:
        return []
    changes, signals = _changes(colocations), colocations[0].signals
    length = signals.period.length

    def moved(shift: timedelta) -> list[Changes]:
        means = next(campaign.signals(lambda part: part.with_columns(pl.col("time") + shift), only=signals.device))
        table = means.to_table()
        columns = [{name: signals.aligned(table, name) for name in found.signals.columns} for found in colocations]
        return [
            Changes.between(replace(signals, columns=own), found.reference)
            for own, found in zip(columns, colocations, strict=True)
        ]

    if not is_coarser(stamps, length / 2):
        return alignment.require_same_clock(changes, campaign, half_period_shift(changes, moved))
    late = (on_own_clock(signals.period, stamps).offset - signals.period.offset) % length
    if not late:
        return alignment.require_same_clock(changes, campaign)
    # Each of its means spans two of the reference's. If it follows only one of them, its stamps are wrong.
    first, second = agreement_by_lag(changes, [0, 1], np.ones(len(signals), dtype=bool))
    share = late / length
    is_wrong = max(first, second) > 0.1 and (
        first > _ONE_SIDED * max(second, 0) * ((1 - share) / share) ** 2
        or second > _ONE_SIDED * max(first, 0) * (share / (1 - share)) ** 2
    )
    known = (-late if first > second else length - late) if is_wrong else None
    return [
        *alignment.require_same_clock(changes, campaign, known),
        f"The means of {campaign.subject(signals.device)} start {duration_text(late)} after the reference's, so each "
        "pair shares only part of its time. Readings at shorter steps would pair better.",
    ]


def _checked(campaign: Campaign, found: list[Colocation], for_fitting: bool) -> list[Colocation]:
    """One device's co-locations, once they are found to make sense, cut at the log's moves and swaps."""
    for colocation in found:
        alignment.require_same_scale(colocation, campaign)
        if for_fitting:
            alignment.require_two_instruments(colocation, campaign)
    if for_fitting and not campaign.log.of(found[0].device, "colocation"):
        found = _between_moves(found, campaign.log)
        if campaign.end is None:
            alignment.require_same_air(_changes(found), campaign)
    return [part for colocation in found for part in _between_swaps(colocation, campaign.log)]


def _changes(colocations: Sequence[Colocation]) -> list[Changes]:
    return [Changes.between(colocation.signals, colocation.reference) for colocation in colocations]


def _stretches(signals: Signals, cuts: Sequence[np.datetime64]) -> list[Mask]:
    return [signals.between(*ends) for ends in pairwise([None, *cuts, None])]


def _between_moves(colocations: list[Colocation], log: Logbook) -> list[Colocation]:
    """Of the places that a moved unit stood in, keep the one where it follows the reference best."""
    signals = colocations[0].signals
    if not (moves := [event.start for event in log.of(signals.device, "move")]):
        return colocations
    changes, paired = _changes(colocations), colocations[0].paired
    place = max(
        _stretches(signals, moves), key=lambda rows: (np.nan_to_num(agreement(changes, rows)), paired[rows].sum())
    )
    return [colocation.without({"moved away, by the log": ~place}) for colocation in colocations]


def _between_swaps(colocation: Colocation, log: Logbook) -> list[Colocation]:
    """One co-location for each cell. The first keeps the count of dropped rows."""
    swaps = log.swaps(colocation.device, colocation.signals.columns)
    parts = [part for part in map(colocation.only, _stretches(colocation.signals, swaps)) if part.paired.any()]
    return [replace(part, dropped={}) if number else part for number, part in enumerate(parts or [colocation])]


def _no_pairs(campaign: Campaign, means: Signals, colocations: Sequence[Colocation]) -> InputError:
    sensor, monitors, period = campaign.subject(means.device), campaign.monitors, campaign.period
    longer = Remedy("Or pass a longer {}.", "average")
    if not colocations:
        names = ", ".join(label(target.name) for target in campaign.targets)
        quantities = {target.name for target in campaign.targets}
        counts = [
            rows[name].count()
            for rows in campaign.readings(only=means.device)
            for name in value_columns(rows)
            if Header.parse(name).quantity in quantities
        ]
        if counts and not any(counts):
            leave_out = Remedy("If it measures none, leave it out with {}.", "site")
            return InputError(f"{sensor} has no readings of {names}.", leave_out)
        return InputError(
            f"{sensor} has no complete {period} mean for {names}. A mean needs readings over 75% of its period: "
            "inspect the file.",
            longer,
        )
    monitor = times_of(monitors.table)
    if means.time[0] > monitor.max() or means.time[-1] + np.timedelta64(period.length) <= monitor.min():
        return InputError(
            f"{sensor} ({instant_text(means.time[0])} to {instant_text(means.time[-1])}) and {monitors.label} "
            f"({instant_text(monitor.min())} to {instant_text(monitor.max())}) do not overlap in time. "
            "Give files from the co-location.",
            Remedy("Check {} too.", "date_order"),
        )
    reasons = ", ".join(f"{reason}: {count}" for reason, count in colocations[0].dropped.items())
    return InputError(
        f"{sensor} and {monitors.label} have no {period} mean in common ({reasons}). "
        "Check the start, the end and the log.",
        longer,
    )
