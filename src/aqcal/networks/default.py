"""Running the default method: calibrating each sensor, correcting it from its surroundings, and judging the result."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from aqcal.arrays import Floats, Mask
from aqcal.calibration.deployment import Deployment
from aqcal.calibration.evidence.background import Interpolation
from aqcal.calibration.evidence.fleet import FleetEvidence, PlacedFleet, sites_to_remember, with_residuals
from aqcal.calibration.model_file import ModelFile
from aqcal.calibration.values import FieldEvidence, predict_device, values_table
from aqcal.data.campaign import Campaign
from aqcal.models.contract import Entry
from aqcal.networks import validation
from aqcal.networks.colocated import colocated_in
from aqcal.networks.fitting import Calibrated, calibrate
from aqcal.networks.harmonise import WANDER, harmonise
from aqcal.networks.layout import LeftOut, NetworkLayout, layout_of, nothing_corrected, signals_of
from aqcal.networks.outcome import SensorOutcome, change_lines, outcome_of, ranked_places, sensor_lines
from aqcal.networks.page import Shown, network_page
from aqcal.networks.run import NetworkRun, with_left_out
from aqcal.parallel import each
from aqcal.pollutants import Header
from aqcal.readers.merging import Spool
from aqcal.records.logbook import Logbook
from aqcal.records.signals import Signals

MoreEvidence = Callable[[Deployment], list[FieldEvidence]]
"""Gives the evidence that follows the stations', such as checks."""
_ASSUMED_BIAS = 0.12  # the lasting error of a background where too few stations measure it; above both real networks'


@dataclass(frozen=True)
class _Pollutant:
    """One pollutant's calibrations, with what hiding stations showed. Without stations it has no `fleet`.

    Attributes
    ----------
    doubt : float
        The standard error of a place's lasting level, as a share of it.
    """

    target: Header
    calibrated: Calibrated
    validation: Mapping[str, Any]
    doubt: float
    notes: Sequence[str]
    fleet: PlacedFleet | None = None
    pairs: pl.DataFrame = field(default_factory=pl.DataFrame)


def run_default(campaign: Campaign, radius: float, more: MoreEvidence) -> NetworkRun:
    """Correct each pollutant from the stations, and measure the result by hiding them."""
    layouts = [layout_of(campaign, target, radius) for target in campaign.inputs]
    parts = [_among_stations(campaign, layout) for layout in layouts]
    if not any(part.calibrated.entries for part in parts):
        device, why = min(parts[0].calibrated.left_out.items())
        raise nothing_corrected(campaign, layouts[0], device, why.reason)
    deployment = _deployed(campaign, parts)
    fleets = {part.target: part.fleet for part in parts if part.fleet and part.calibrated.entries}
    fleets = with_residuals(fleets, deployment.signals(), deployment.entries_for, campaign)
    run = _judged(deployment, parts, [FleetEvidence(fleets), *more(deployment)])
    return replace(run, remembered=sites_to_remember(fleets, radius), facts={**run.facts, "radius": radius})


def run_harmonised(campaign: Campaign, equation: Deployment | None, more: MoreEvidence) -> NetworkRun:
    """Bring units that stood side by side to their median."""
    level = (
        f"Their level is that of {equation.model.summary['model']}, which was not checked here."
        if equation
        else "Their level is relative: places can be compared with one another, but not with a limit or a monitor."
    )
    statement = f"With no monitor, the units were harmonised to their median while they stood side by side. {level}"
    parts = []
    for target in campaign.inputs:
        calibrated, notes = harmonise(campaign, target, equation)
        parts.append(_Pollutant(target, calibrated, validation.unvalidated(target, statement), WANDER, notes))
    deployment = _deployed(campaign, parts)
    return _judged(deployment, parts, more(deployment))


def _among_stations(campaign: Campaign, layout: NetworkLayout) -> _Pollutant:
    target, interpolation = layout.stations.target, Interpolation(layout.stations, layout.radius)
    fleet, colocated = PlacedFleet.placed(interpolation, layout.sites), colocated_in(campaign, layout)
    wanted, kept = validation.needed_sensors(fleet), {}

    def source() -> Iterator[Signals]:
        for signals in signals_of(campaign, target):
            if signals.device in wanted:
                kept[signals.device] = signals
            yield signals

    calibrated = calibrate(source, fleet, campaign, colocated)
    calibrated.left_out |= layout.left_out
    pairs = validation.hidden_pairs(fleet, layout.radius, kept, campaign, colocated)
    line = validation.validation_line(interpolation, fleet, pairs)
    biases = [row["bias"] for row in line["stations"]]
    doubt = float(np.sqrt(np.mean(np.square(biases)))) if len(biases) > 2 else _ASSUMED_BIAS
    return _Pollutant(target, calibrated, line, doubt, colocated.notes, fleet, pairs)


def _entries(parts: Sequence[_Pollutant]) -> list[Entry]:
    entries = [entry for part in parts for _, own in sorted(part.calibrated.entries.items()) for entry in own]
    return entries + [Entry(None, part.calibrated.shared) for part in parts if part.calibrated.shared]


def _left_out(parts: Sequence[_Pollutant]) -> dict[Header, dict[str, LeftOut]]:
    return {part.target: part.calibrated.left_out for part in parts}


def _deployed(campaign: Campaign, parts: Sequence[_Pollutant]) -> Deployment:
    return Deployment(ModelFile(with_left_out(_entries(parts), _left_out(parts)), campaign.period), campaign)


class _OutcomeJob(NamedTuple):
    """One device's work, with all that it needs, so that it can run anywhere."""

    entries: Sequence[Entry]
    signals: Signals
    log: Logbook
    evidence: Sequence[FieldEvidence]
    backgrounds: Mapping[Header, Floats]
    wanted: Mask

    def run(self) -> tuple[str, pl.DataFrame, dict[Header, SensorOutcome]]:
        found = predict_device(self.entries, self.signals, list(self.backgrounds), self.log, self.evidence)
        outcomes = {
            target: outcome_of(self.signals, target, prediction, self.backgrounds[target], self.wanted)
            for target, prediction in found.items()
        }
        return self.signals.device, values_table(self.signals, found, self.wanted), outcomes


def _judged(deployment: Deployment, parts: Sequence[_Pollutant], evidence: Sequence[FieldEvidence]) -> NetworkRun:
    """Correct each sensor, and keep its values and what the summary and the report say of them."""
    campaign, fleets = deployment.campaign, {part.target: part.fleet for part in parts if part.fleet}

    def job(signals: Signals) -> _OutcomeJob:
        nothing = np.full(len(signals), np.nan)
        backgrounds = {
            target: fleets[target].background(signals.device, signals.time) if target in fleets else nothing
            for target in deployment.targets
        }
        own = [kind.for_device(signals) for kind in evidence]
        entries = deployment.entries_for(signals.device)
        return _OutcomeJob(
            entries, signals, campaign.log, own, backgrounds, signals.logged & campaign.in_window(signals)
        )

    values, found = Spool(on_disk=campaign.sensors.spool.on_disk), {}
    jobs, total = map(job, deployment.signals()), len(campaign.sensors.devices)
    for device, table, of_device in each(_OutcomeJob.run, jobs, "Correcting", total=total, portable=True):
        found[device] = of_device
        values.add(table)
    facts: dict[str, list[Any]] = {"results": [], "places": [], "changes": [], "validation": []}
    shown = []
    for part in parts:
        target, fleet = part.target, part.fleet
        outcomes = {name: own[target] for name, own in sorted(found.items()) if name in part.calibrated.entries}
        models = {name: entries[-1].model.name for name, entries in part.calibrated.entries.items()}
        reach = {name: background.km for name, background in fleet.backgrounds.items()} if fleet else {}
        facts["results"] += sensor_lines(target, outcomes, models, reach, has_error=part.validation["method"] != "none")
        facts["places"] += ranked_places(target, outcomes, campaign.period, part.doubt)
        facts["changes"] += change_lines(target, outcomes)
        facts["validation"].append(part.validation)
        tables = [outcome.days.with_columns(device=pl.lit(name)) for name, outcome in outcomes.items()]
        days = pl.concat(tables) if tables else pl.DataFrame()
        shown.append(Shown(target, campaign.sites, fleet.stations.sites if fleet else {}, days, part.pairs))
    return NetworkRun(
        _entries(parts),
        _left_out(parts),
        evidence,
        {},
        facts,
        partial(network_page, shown=shown),
        [
            *dict.fromkeys(note for part in parts for note in part.notes),
            *(note for kind in evidence for note in kind.notes),
        ],
        values,
    )
