"""The data quality objectives of Directives 2008/50/EC and (EU) 2024/2881, judged with the Guide's uncertainty."""

from dataclasses import replace

from aqcal.records.clock import DAY
from aqcal.scoring.comparison import Comparison
from aqcal.scoring.metrics import ratio
from aqcal.scoring.standards.european import ADJECTIVES, Mean, at_limit, means_of, uncertainty_obstacle, usual_mean
from aqcal.scoring.standards.trial import Trial
from aqcal.scoring.standards.uncertainty import uncertainty
from aqcal.scoring.standards.verdicts import Criterion

DAYS_IN_YEAR = 365


def objectives_2008(trial: Trial, *, level: str) -> list[Criterion]:
    """W at the short-term limit value, and data capture. PM2.5, which has none, uses the Guide's."""
    mean = usual_mean(trial.pollutant)
    criteria = []
    for sensor in trial.sensors:
        criteria.append(_uncertainty(trial, sensor, mean, mean, limit="gde.limit", bound=f"{level}_uncertainty"))
        criteria += _amount_of_data(trial, sensor, level)
    return criteria


def objectives_2024(trial: Trial, *, level: str) -> list[Criterion]:
    """W at each of the 2030 limit values, against the larger of the absolute and the relative objective.

    That of an annual mean is advisory: it is inferred from daily means, with the random term spread over a year.
    """
    means: dict[str, Mean] = {"hour": "hour", "8h": "8h", "day": "day", "year": "day"}
    criteria = []
    for sensor in trial.sensors:
        for period, mean in means.items():
            if (relative := f"{level}_{period}_relative") in trial:
                found = _uncertainty(trial, sensor, period, mean, limit=period, bound=relative)
                absolute = trial.thresholds[trial.key(f"{level}_{period}_absolute")]
                as_share = 100 * float(ratio(absolute.value, trial[period]))
                both = [*found.thresholds, absolute]
                # A user who tightens one of the two means it to count.
                changed = [t.basis == "overridden" for t in (found.thresholds[0], absolute)]
                allowed = [found.high, as_share][changed[1]] if sum(changed) == 1 else max(found.high, as_share)
                criteria.append(replace(found, high=allowed, thresholds=both, advisory=period == "year"))
        criteria += _amount_of_data(trial, sensor, level)
    return criteria


def _uncertainty(trial: Trial, sensor: Comparison, period: str, mean: Mean, *, limit: str, bound: str) -> Criterion:
    means = means_of(sensor, mean)
    return at_limit(
        trial,
        f"Uncertainty of {ADJECTIVES[period]} means",
        means.once(uncertainty, u_reference=trial["gde.u_reference"]),
        means,
        limit=limit,
        bound=bound,
        obstacle=uncertainty_obstacle(trial, sensor, means, mean),
        averaged=DAYS_IN_YEAR if period == "year" else 1,
    )


def _amount_of_data(trial: Trial, sensor: Comparison, level: str) -> list[Criterion]:
    """Data capture, and the share of a year that the test covers, which says nothing about the sensor."""
    criteria = [trial.capture(sensor, f"{level}_capture")] if f"{level}_capture" in trial else []
    if f"{level}_coverage" in trial:
        share = min(100.0, 100 * sensor.pairs * (sensor.period.length / DAY) / DAYS_IN_YEAR)
        title = "Share of a year covered"
        criteria.append(trial.criterion(title, share, low=f"{level}_coverage", device=sensor.device, advisory=True))
    return criteria
