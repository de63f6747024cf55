"""Running the default network correction, and summing it up."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from aqcal.analysis.network.correction import NAME, POOR_AGREEMENT
from aqcal.analysis.network.fitting import NetworkFit, Scope, fit_network
from aqcal.analysis.network.layout import Layout
from aqcal.analysis.network.outcome import Outcome, by_group_and_season, outcome_of, with_season
from aqcal.analysis.network.response import robust_sd
from aqcal.analysis.network.stations import RADIUS
from aqcal.analysis.network.validation import BESIDE, Trial, hide_stations, needed_sensors
from aqcal.models.contract import Prediction, Training
from aqcal.models.entry import Entry
from aqcal.quantities import Header
from aqcal.records.clock import time_column
from aqcal.records.signals import Signals
from aqcal.report.blocks import Page
from aqcal.report.network import Evidence, network_page
from aqcal.scoring.metrics import interval_coverage, mae
from aqcal.workflows.fit_summary import raw_reading
from aqcal.workflows.network_run import NetworkRun
from aqcal.workflows.stations import Feed, Supply
from aqcal.workflows.survey import Survey

_OFTEN = 0.1  # share of a sensor's rows from which a flag is a problem of the sensor
_PROBLEMS = {
    "large_offset": "A large offset was removed for part of the time",
    "no_station": "Its stations were often silent",
    "traffic_station": "Only traffic stations are in reach",
    "pooled": "Too short a record for a fit of its own",
}


@dataclass(frozen=True)
class _Pollutant:
    """One pollutant's fit, and the rows of the sensors beside hidden stations."""

    layout: Layout
    fit: NetworkFit[Outcome]
    pairs: pl.DataFrame

    @property
    def target(self) -> Header:
        return self.layout.stations.target

    @property
    def supply(self) -> Supply:
        weights = {name: self.layout.matches[name].weights for name in self.fit.models}
        near = {name: self.layout.neighbours.get(name, []) for name in self.fit.models}
        neighbours = {name: [other for other in others if other in self.fit.anomalies] for name, others in near.items()}
        return Supply(self.layout.stations, weights, neighbours, self.fit.anomalies)


def run_default(found: Survey, radius: float | None) -> NetworkRun:
    """Correct each pollutant, and measure the result by hiding stations."""
    radius = radius or RADIUS
    parts = [_corrected(found, target, radius) for target in found.inputs]
    if not any(part.fit.models for part in parts):
        reasons = {name: why.reason for name, why in parts[0].fit.left_out.items()}
        raise found.nothing_corrected(parts[0].layout, reasons)
    entries = [Entry(device, model) for part in parts for device, model in part.fit.models.items()]
    entries += [Entry(None, part.fit.shared) for part in parts if part.fit.shared]
    supplies = {part.target.name: part.supply for part in parts if part.fit.models}
    remembered = {name: {"weights": each.weights, "neighbours": each.neighbours} for name, each in supplies.items()}
    validation = [_validation(part) for part in parts]
    results = [
        row
        for part, checked in zip(parts, validation, strict=True)
        for row in _results(part, checked["method"] != "none")
    ]

    def page(summary: Mapping[str, Any]) -> Page:
        return network_page(summary, [_evidence(part) for part in parts])

    return NetworkRun(
        entries,
        {part.target: part.fit.left_out for part in parts},
        Feed(list(supplies.values())),
        {"radius": radius, "pollutants": remembered},
        {"results": results, "validation": validation, "radius": radius},
        page,
    )


def observe(scope: Scope, training: Training, prediction: Prediction) -> Outcome:
    """What is kept of a corrected sensor."""
    return outcome_of(training, prediction, raw_reading(training), training.signals.between(scope.start, scope.end))


def _corrected(found: Survey, target: Header, radius: float) -> _Pollutant:
    layout = found.layout(target, radius)
    wanted, kept = needed_sensors(layout), {}

    def source() -> Iterator[Signals]:
        for signals in found.signals(target):
            if signals.device in wanted:
                kept[signals.device] = signals
            yield signals

    fit = fit_network(source, layout, found.scope, partial(observe, found.scope))
    pairs = [_pairs(trial) for trial in hide_stations(layout, kept, found.scope)]
    return _Pollutant(layout, fit, pl.concat(pairs) if pairs else pl.DataFrame())


def _pairs(trial: Trial) -> pl.DataFrame:
    training, prediction, raw = trial.training, trial.prediction, raw_reading(trial.training)
    columns = {"truth": trial.truth, "corrected": prediction.value, "low": prediction.low, "high": prediction.high}
    columns |= {"background": training.truth, "raw": trial.truth * np.nan if raw is None else raw}
    table = pl.DataFrame([time_column(training.signals.time), *map(pl.Series, columns, columns.values())])
    names = {"station": trial.station, "device": training.signals.device, "km": trial.km}
    return table.filter(np.isfinite(trial.truth + prediction.value)).with_columns(
        pl.lit(value).alias(name) for name, value in names.items()
    )


def _evidence(part: _Pollutant) -> Evidence:
    layout, pairs, nothing = part.layout, part.pairs, pl.DataFrame()
    sensors = {name: layout.sites[name] for name in layout.devices if name in layout.sites}
    tables = [outcome.days.with_columns(device=pl.lit(name)) for name, outcome in part.fit.seen.items()]
    days = pl.concat(tables) if tables else nothing
    seasons = by_group_and_season(days, sensors) if tables else nothing
    by_season = with_season(pairs).sort("season").partition_by("season") if pairs.height else []
    errors = pl.DataFrame({"season": rows["season"][0], **_scored(rows)} for rows in by_season)
    return Evidence(
        part.target, sensors, layout.stations.sites, days, seasons, pairs, errors.drop("coverage", strict=False)
    )


def _scored(pairs: pl.DataFrame) -> dict[str, Any]:
    truth, low, high = (pairs[name].to_numpy() for name in ("truth", "low", "high"))
    errors = {"mae_before": "raw", "mae": "corrected", "mae_background": "background"}
    return {
        "rows": pairs.height,
        **{name: mae(pairs[column].to_numpy(), truth) for name, column in errors.items()},
        "coverage": interval_coverage(low, high, truth),
    }


def _validation(part: _Pollutant) -> dict[str, Any]:
    """The error at hidden stations: of the sensors beside them if there are any, else of the background alone."""
    layout, pairs, unit = part.layout, part.pairs, part.target.unit
    stations: list[dict[str, Any]] = [
        {"station": name, "km": hidden.match.mean_km, "rows": rows, "mae": mae(hidden.background, hidden.truth)}
        for name in sorted({name for match in layout.matches.values() for name in match.weights})
        if (hidden := layout.hidden(name)) and (rows := int(np.isfinite(hidden.truth + hidden.background).sum()))
    ]
    facts: dict[str, Any] = {
        "pollutant": part.target.name,
        "unit": unit,
        "method": "none",
        "mae_before": None,
        "mae": None,
    }
    if pairs.height:
        groups = pairs.partition_by("station", "device", "km", as_dict=True)
        sensors = [
            dict(zip(("station", "device", "km"), key, strict=True)) | _scored(rows) for key, rows in groups.items()
        ]
        facts |= {"method": "sensors", **_scored(pairs), "sensors": sensors}
        statement = (
            f"The error was measured at {len(sensors)} sensor{'s' * (len(sensors) > 1)}, "
            "each corrected without the station beside it."
        )
    elif stations:
        facts |= {"method": "stations", "mae_background": float(np.mean([row["mae"] for row in stations]))}
        statement = (
            f"The sensors are unvalidated: none stands within {BESIDE * 1000:.0f} m of a station. The background "
            f"alone misses a hidden station by {facts['mae_background']:.3g} {unit} on average."
        )
    else:
        statement = "The values are unvalidated: there is no second station in reach, so none can be hidden."
    return facts | {"validated": bool(pairs.height), "statement": statement, "stations": stations}


def _results(part: _Pollutant, has_error: bool) -> list[dict[str, Any]]:
    """A line for each corrected sensor, the worst first."""
    lines = []
    for device, outcome in part.fit.seen.items():
        match, response = part.layout.matches[device], part.fit.responses.get(device)
        raw, corrected, background = map(outcome.mean, ("raw", "corrected", "background"))
        lines.append(
            {
                "device": device,
                "pollutant": part.target.name,
                "unit": part.target.unit,
                "model": NAME,
                "rows": outcome.answered,
                "withheld": outcome.rows - outcome.answered,
                "mae": outcome.expected_error if has_error else None,
                "agreement": response.agreement if response else np.nan,
                "raw_mean": raw,
                "mean": corrected,
                "background_mean": background,
                "offset": raw - corrected,
                "nearest_station": next(iter(match.km)),
                "km": next(iter(match.km.values())),
                "stations": len(match.km),
                "flags": outcome.flags,
                "problem": _problem(outcome, response.agreement if response else 1.0),
            }
        )
    _mark_outliers(lines)
    return sorted(lines, key=lambda line: (not line["problem"], np.nan_to_num(line["agreement"], nan=1.0)))


def _problem(outcome: Outcome, agreement: float) -> str:
    if agreement < POOR_AGREEMENT:
        return "It hardly follows its stations: check the sensor, its clock and its place"
    if outcome.answered < 0.75 * outcome.rows:
        return f"{1 - outcome.answered / outcome.rows:.0%} of its values are withheld"
    return next((text for flag, text in _PROBLEMS.items() if outcome.flags.get(flag, 0) > _OFTEN * outcome.rows), "")


def _mark_outliers(lines: Sequence[dict[str, Any]]) -> None:
    """Point out the sensors whose offset stands apart from the fleet's, since it may be lasting pollution."""
    shares = np.array([line["offset"] / max(line["background_mean"], 1e-9) for line in lines])
    if np.isfinite(shares).sum() < 3:
        return
    apart = shares - np.nanmedian(shares)
    limit = max(0.25, 3 * robust_sd(apart))
    for line, share in zip(lines, apart, strict=True):
        if abs(share) > limit and not line["problem"]:
            line["problem"] = (
                "It reads well above the others: the offset removed may be real pollution"
                if share > 0
                else "It reads well below the others: check its inlet and fan"
            )
