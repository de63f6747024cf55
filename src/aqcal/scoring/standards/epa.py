"""The US EPA's performance targets for air sensors in base (field) testing. They are voluntary.

References
----------
EPA/600/R-20/279 (O3) and /280 (PM2.5), and the supplements of 2024, as coded in EPA's sensortoolkit.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from aqcal.arrays import Floats
from aqcal.errors import InputError
from aqcal.records.clock import HOUR
from aqcal.scoring.comparison import Comparison
from aqcal.scoring.metrics import mean_of, ratio, rmse
from aqcal.scoring.regression import fit_line
from aqcal.scoring.standards.trial import Trial, common_rows, side_by_side
from aqcal.scoring.standards.verdicts import TOO_LOW, Criterion


def precision(values: Floats) -> tuple[float, float]:
    """SD and CV of identical sensors, from a column for each; rows with a gap are left out. [unit of the values, %]

    The divisor is the number of values less one, so this SD is smaller than the EU's between-sensor uncertainty.
    """
    values = values[np.isfinite(values).all(axis=1)]
    if not len(values) or values.shape[1] < 2:
        return math.nan, math.nan
    sd = math.sqrt(np.sum((values - values.mean(axis=1, keepdims=True)) ** 2) / (values.size - 1))
    return sd, 100 * float(ratio(sd, values.mean()))


def pooled_error(values: Floats, reference: Floats, *, reference_mean: float | None = None) -> tuple[float, float]:
    """RMSE and NRMSE over the rows where every sensor and the reference have a value. [unit of the values, %]

    NRMSE divides by the reference's mean over the whole test: by default, over all the rows given.

    >>> pooled_error(np.full((4, 2), 30.0), np.array([20, 20, np.nan, np.nan]))
    (10.0, 50.0)
    """
    complete = np.isfinite(values).all(axis=1)
    error = rmse(values[complete].ravel(), np.repeat(reference[complete], values.shape[1]))
    return error, 100 * float(ratio(error, mean_of(reference) if reference_mean is None else reference_mean))


def targets(trial: Trial) -> list[Criterion]:
    """Slope, intercept and r² of each sensor; precision and error of the sensors together."""
    criteria, precisions = [], []
    for group in trial.groups:
        means = [_means(trial, sensor) for sensor in group]
        obstacles = [trial.obstacle(sensor, trial["hours"] * HOUR) for sensor in group]
        values, reference = side_by_side(means)
        apart = trial.apart(int(np.isfinite(reference).sum()), means[0].period.length)
        pooled = len(group) > 1 and not apart and not any(obstacles)
        for sensor, obstacle in zip(means, obstacles, strict=True):
            line, own = fit_line(sensor.sensor, sensor.reference), {"device": sensor.device, "doubt": obstacle}
            error = pooled_error(sensor.sensor[:, None], sensor.reference)
            criteria += [
                trial.slope("Slope", line.slope, "slope", **own),
                trial.around_zero("Intercept", line.intercept, "intercept", **own),
                trial.r2("r²", sensor.sensor, sensor.reference, "r2", **own),
                _error(trial, "RMSE", error, advisory=pooled, **own),
            ]
        if pooled:
            error = pooled_error(values, reference, reference_mean=_whole_test_mean(means))
            criteria.append(_error(trial, "Pooled RMSE", error))
        if len(group) > 1:
            sd, cv = precision(values)
            doubt = next(filter(None, obstacles), trial.apart(len(values), means[0].period.length))
            alternative = trial.criterion("CV", cv, high="cv")
            precisions.append(
                trial.criterion("SD between sensors", sd, high="sd", alternative=alternative, doubt=doubt)
            )
    return criteria + (precisions or trial.lone_sensor("SD between sensors"))


def design(trial: Trial) -> list[Criterion]:
    """The conditions on one deployment: enough sensors, days, uptime and pollution."""
    criteria = [trial.criterion("Number of sensors together", trial.together, low="sensors")]
    for sensor in trial.sensors:
        criteria += [trial.length(sensor), trial.capture(sensor, "uptime", "Uptime")]
        if "goal" in trial:
            means = _means(trial, sensor)
            highest = float(np.fmax.reduce(means.reference[means.paired], initial=np.nan))
            note = TOO_LOW if highest < trial["goal"] else ""
            title = f"Highest {trial['hours']:g} h reference mean"
            criteria.append(trial.criterion(title, highest, low="goal", device=sensor.device, note=note))
        if "coarse_ratio" in trial and sensor.device in trial.fine:
            criteria.append(_coarse_hours(trial, sensor, trial.fine[sensor.device]))
    return criteria


def _means(trial: Trial, sensor: Comparison) -> Comparison:
    if trial["hours"] not in (1, 2, 3, 4, 6, 8, 12, 24):
        raise InputError(f"--threshold {trial.key('hours')} must be a whole number of hours that divides a day.")
    return sensor.averaged(trial["hours"] * HOUR)


def _error(trial: Trial, title: str, error: tuple[float, float], **details: Any) -> Criterion:
    alternative = trial.criterion("NRMSE", error[1], high="nrmse") if "nrmse" in trial else None
    return trial.criterion(title, error[0], high="rmse", alternative=alternative, **details)


def _whole_test_mean(means: Sequence[Comparison]) -> float:
    """The mean of the one reference over every period in which any of these sensors was on test."""
    times, reference = np.concatenate([m.time for m in means]), np.concatenate([m.reference for m in means])
    valid = np.isfinite(reference)
    return mean_of(reference[valid][np.unique(times[valid], return_index=True)[1]])


def _coarse_hours(trial: Trial, sensor: Comparison, fine: Comparison) -> Criterion:
    """How often coarse particles dominated, which EPA asks to have reported."""
    coarse, fine = sensor.averaged(HOUR), fine.averaged(HOUR)
    rows, fine_rows = common_rows(coarse, fine)
    shares = ratio(fine.reference[fine_rows], coarse.reference[rows])
    hours = float(np.sum(shares <= trial["coarse_ratio"])) if np.isfinite(shares).any() else math.nan
    name = f"Count of hours with reference PM2.5/PM10 ≤ {trial['coarse_ratio']:g}"
    return Criterion(name=name, value=hours, low=1, ideal=math.inf, device=sensor.device, advisory=True)
