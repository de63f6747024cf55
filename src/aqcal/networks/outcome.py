"""What the corrected values say of each sensor and each place."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from aqcal.arrays import Floats, Mask, row_medians
from aqcal.calibration.evidence.estimate import LastingChange, lasting_changes
from aqcal.calibration.evidence.peers import is_ratio
from aqcal.calibration.evidence.sensor import Z90
from aqcal.data.sites import Sites
from aqcal.models.contract import Prediction
from aqcal.networks.proxy import SHORTEST_RECORD
from aqcal.pollutants import Header, label
from aqcal.quality.channels import own_reading
from aqcal.records.clock import DAY, SEASONS, Period, season_of, time_column, times_of
from aqcal.records.series import sums_by
from aqcal.records.signals import Signals
from aqcal.scoring.metrics import correlation

_MAE_PER_REACH = 1 / np.log(10)  # errors of the Laplace kind: their mean size over their 90th percentile
_SPELL_DAYS = 5  # of one weather, within which a place's departures are not independent
_OFTEN = 0.1  # share of a sensor's rows from which a flag is a problem of the sensor
_PROBLEMS = {
    "poor_agreement": "It hardly follows its surroundings: check the sensor, its clock and its place",
    "no_station": "Its stations were often silent",
    "traffic_station": "Only traffic stations are in reach",
    "pooled": "Too short a record for a calibration of its own",
}
_FAULTS = ("implausible", "stuck", "dead", "saturated", "invalid", "disagree")


@dataclass(frozen=True)
class SensorOutcome:
    """One sensor and pollutant after the correction.

    Attributes
    ----------
    rows, answered : int
        The periods that the sensor logged between the start and the end, and how many of them got a value.
    below, above : float
        The mean distance from a value to each end of its interval.
    agreement : float
        The correlation of its reading with the background.
    days : polars.DataFrame
        For each day in UTC: `n` periods with a value, and the means over them of `raw`, `corrected` and `background`.
    numbers, values : array
        The periods in which it stood at its own place and got a value, and those values, in single precision.
    """

    rows: int
    answered: int
    below: float
    above: float
    agreement: float
    flags: Mapping[str, int]
    changes: Sequence[LastingChange]
    days: pl.DataFrame
    numbers: np.ndarray
    values: np.ndarray

    def mean(self, column: str) -> float:
        """A column of `days` over the whole record; NaN if it is empty."""
        values, counts = self.days[column].to_numpy().astype(float), self.days["n"].to_numpy()
        known = np.isfinite(values)
        return float(np.average(values[known], weights=counts[known])) if known.any() else np.nan


def outcome_of(
    signals: Signals, target: Header, prediction: Prediction, background: Floats, wanted: Mask
) -> SensorOutcome:
    """Sum up the `wanted` rows."""
    value, raw, rows = prediction.value, own_reading(signals, target), wanted
    answered, raw = rows & np.isfinite(value), np.full(len(signals), np.nan) if raw is None else raw
    days, which, counts = np.unique(Period(DAY).number(signals.time[answered]), return_inverse=True, return_counts=True)

    def daily(name: str, values: Floats) -> pl.Series:
        known = np.isfinite(values[answered])
        total, count = (np.bincount(which[known], each, len(days)) for each in (values[answered][known], None))
        return pl.Series(name, total / np.where(count, count, np.nan), pl.Float32, nan_to_null=True)

    def mean(values: Floats) -> float:
        known = values[answered & np.isfinite(values)]
        return float(known.mean()) if len(known) else np.nan

    means = map(daily, ("raw", "corrected", "background"), (raw, value, background))
    in_place = answered & ~prediction.flags.get("fitted", np.False_)
    flags = {name: marks & rows for name, marks in prediction.flags.items()}
    return SensorOutcome(
        int(rows.sum()),
        int(answered.sum()),
        mean(value - prediction.low),
        mean(prediction.high - value),
        correlation(np.where(answered, np.where(np.isnan(raw), value, raw), np.nan), background),
        {name: count for name, marks in flags.items() if "=" not in name and (count := int(marks.sum()))},
        lasting_changes(signals.time, signals.period, np.isfinite(value), flags),
        pl.DataFrame([time_column(Period(DAY).start(days)), pl.Series("n", counts, pl.Int32), *means]),
        signals.period.number(signals.time[in_place]).astype(np.int32),
        value[in_place].astype(np.float32),
    )


def sensor_lines(
    target: Header,
    outcomes: Mapping[str, SensorOutcome],
    models: Mapping[str, str],
    reach: Mapping[str, Mapping[str, float]],
    *,
    has_error: bool,
) -> list[dict[str, Any]]:
    """A line for each corrected sensor, those in trouble first. Without `has_error`, none gets an expected error."""
    lines = []
    for device, outcome in sorted(outcomes.items()):
        raw, corrected, background = map(outcome.mean, ("raw", "corrected", "background"))
        station, km = next(iter(reach.get(device, {}).items()), (None, None))
        lines.append(
            {
                "device": device,
                "pollutant": target.name,
                "unit": target.unit,
                "model": models[device],
                "rows": outcome.answered,
                "withheld": outcome.rows - outcome.answered,
                "mae": min(outcome.below, outcome.above) * _MAE_PER_REACH if has_error else None,
                "agreement": outcome.agreement,
                "raw_mean": raw,
                "mean": corrected,
                "background_mean": background,
                "offset": raw - corrected,
                "nearest_station": station,
                "km": km and round(km, 1),
                "stations": len(reach.get(device, ())),
                "flags": outcome.flags,
                "problem": _problem(outcome, target),
            }
        )
    return sorted(lines, key=lambda line: not line["problem"])


def change_lines(target: Header, outcomes: Mapping[str, SensorOutcome]) -> list[dict[str, Any]]:
    """A line for each lasting change."""
    return [
        {"device": device, "pollutant": target.name, "flag": change.kind, "since": str(change.since)}
        | {
            "until": str(change.until.astype("datetime64[D]")),
            "size": float(f"{change.size:.2g}"),
            "unit": _unit(target),
        }
        for device, outcome in sorted(outcomes.items())
        for change in sorted(outcome.changes, key=lambda change: change.since)
    ]


def _unit(target: Header) -> str:
    return "%" if is_ratio(target) else target.unit


def _problem(outcome: SensorOutcome, target: Header) -> str:
    found = []
    faults = {name: outcome.flags[name] for name in _FAULTS if name in outcome.flags}
    if faults and outcome.rows - outcome.answered > _OFTEN**2 * outcome.rows:
        found.append(
            f"{1 - outcome.answered / outcome.rows:.0%} of its values are withheld, "
            f"mostly as '{max(faults, key=faults.__getitem__)}'"
        )
    if drifts := [change for change in outcome.changes if change.kind == "drift"]:
        longest = max(drifts, key=lambda change: change.until - change.since)
        size = f"{float(f'{longest.size:.2g}'):+g}{'%' if is_ratio(target) else f' {label(target.unit)}'}"
        found.append(f"A change of {size} from {longest.since} was removed as drift")
    found += [text for flag, text in _PROBLEMS.items() if outcome.flags.get(flag, 0) > _OFTEN * outcome.rows]
    return ". ".join(found)


def ranked_places(
    target: Header, outcomes: Mapping[str, SensorOutcome], period: Period, doubt: float
) -> list[dict[str, Any]]:
    """Each place against the median of all places in the same periods, the most polluted first.

    A place's `mean` is that ratio times the median's mean over the whole record, so that sensors of different dates
    compare. `doubt` is the standard error of a lasting ratio that no length of record removes.
    """
    known = {name: outcome for name, outcome in sorted(outcomes.items()) if len(outcome.numbers)}
    if len(known) < 2:
        return []
    numbers, typical = _typical(list(known.values()))
    level, lines = float(np.nanmean(typical)) if np.isfinite(typical).any() else np.nan, []
    for device, outcome in known.items():
        others = typical[np.searchsorted(numbers, outcome.numbers)]
        shared = np.isfinite(others)
        if shared.sum() < period.steps(SHORTEST_RECORD) or not others[shared].sum() > 0:
            continue
        spells = np.unique(
            Period(_SPELL_DAYS * DAY).number(period.start(outcome.numbers[shared].astype(np.int64))),
            return_inverse=True,
        )[1]
        own, others = (sums_by(spells, values[shared]) for values in (outcome.values, others))
        ratio = own.sum() / others.sum()
        chance = np.sqrt(((own - ratio * others) ** 2).sum()) / others.sum() if len(own) > 2 else doubt
        reach, lopsided = Z90 * level * np.hypot(chance, doubt * ratio), np.nan_to_num(outcome.above - outcome.below)
        lines.append(
            {
                "device": device,
                "pollutant": target.name,
                "unit": target.unit,
                "mean": ratio * level,
                # Where the rows' intervals lean one way to cover a doubtful level, so does this one.
                "low": max(ratio * level - reach + min(lopsided, 0), 0),
                "high": ratio * level + reach + max(lopsided, 0),
                "against_median": 100 * (ratio - 1),
                "rows": int(shared.sum()),
            }
        )
    lines.sort(key=lambda line: -line["mean"])
    return [{"rank": rank} | line for rank, line in enumerate(lines, start=1)]


def _typical(outcomes: Sequence[SensorOutcome]) -> tuple[np.ndarray, Floats]:
    """The periods in which any place has a value, and the median of those in which two have."""
    numbers = pl.concat([pl.Series(outcome.numbers) for outcome in outcomes]).unique().sort().to_numpy()
    table = np.full((len(numbers), len(outcomes)), np.nan, dtype=np.float32)
    for column, outcome in enumerate(outcomes):
        table[np.searchsorted(numbers, outcome.numbers), column] = outcome.values
    return numbers, np.concatenate([row_medians(part, 2) for part in np.array_split(table, 16)]).astype(float)


def by_group_and_season(days: pl.DataFrame, sites: Sites) -> pl.DataFrame:
    """Means of the sensors' `days`, for each group and season and for ``all`` of either."""
    groups = {name: site.group or "other" for name, site in sites.items()}
    days = with_season(days).with_columns(group=pl.col("device").replace_strict(groups, default="other"))
    every = [days.with_columns(group=pl.lit("all")), *([days] if days["group"].n_unique() > 1 else [])]
    means = [
        ((column.cast(pl.Float64) * pl.col("n")).sum() / pl.col("n").filter(column.is_not_null()).sum()).fill_nan(None)
        for column in map(pl.col, ("raw", "corrected", "background"))
    ]
    tables = [
        part.group_by("group", "season").agg(pl.col("device").n_unique().alias("sensors"), *means)
        for table in every
        for part in (table, table.with_columns(season=pl.lit("all", table["season"].dtype)))
    ]
    return pl.concat(tables).sort(pl.col("group") != "all", "group", "season").cast({"season": pl.String})


def with_season(table: pl.DataFrame) -> pl.DataFrame:
    """The table with a `season` column that sorts through the year."""
    names = pl.Series("season", SEASONS, dtype=pl.Enum([*SEASONS, "all"]))
    return table.with_columns(names.gather(season_of(times_of(table))[1]))
