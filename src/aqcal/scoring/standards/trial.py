"""The sensors of one pollutant before one standard, and the means to word its criteria."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from typing import Any

import numpy as np

from aqcal.arrays import Floats, Ints
from aqcal.records.averaging import COMPLETENESS
from aqcal.records.clock import DAY, duration_text
from aqcal.scoring.comparison import Comparison
from aqcal.scoring.metrics import correlation
from aqcal.scoring.standards.thresholds import Threshold
from aqcal.scoring.standards.verdicts import Criterion


@dataclass(frozen=True)
class Trial:
    """What one standard judges for one pollutant. ``trial["rmse"]`` is the value of one of its thresholds.

    A name with a dot, such as ``gde.limit``, is another standard's threshold for the same pollutant.

    Attributes
    ----------
    sensors : sequence of Comparison
        One for each device, in the standard's unit.
    fine : mapping of device to Comparison
        For PM10, the same devices' PM2.5, where it is known.
    read : set of Threshold
        The thresholds looked up so far.
    """

    standard: str
    pollutant: str
    sensors: Sequence[Comparison]
    thresholds: Mapping[str, Threshold]
    fine: Mapping[str, Comparison]
    read: set[Threshold] = field(default_factory=set)

    def key(self, name: str) -> str:
        """The full key of a threshold."""
        standard, _, name = name.rpartition(".")
        return f"{standard or self.standard}.{self.pollutant}.{name}"

    def __contains__(self, name: str) -> bool:
        return self.key(name) in self.thresholds

    def __getitem__(self, name: str) -> float:
        self.read.add(found := self.thresholds[self.key(name)])
        return found.value

    @property
    def unit(self) -> str:
        """The unit of the concentrations."""
        return self.sensors[0].target.unit

    @cached_property
    def groups(self) -> list[list[Comparison]]:
        """The sensors that stand beside each reference."""
        groups: list[list[Comparison]] = []
        by_station: dict[str, list[Comparison]] = {}
        for sensor in self.sensors:
            if sensor.station not in by_station:
                # Files often repeat one monitor's values under each device's name.
                known = next((group for group in groups if sensor.shares_reference(group[0])), None)
                if known is None:
                    groups.append(known := [])
                by_station[sensor.station] = known
            by_station[sensor.station].append(sensor)
        return groups

    @cached_property
    def together(self) -> int:
        """The most sensors that had a value in the same period beside the same reference."""
        times = (np.concatenate([sensor.time[sensor.paired] for sensor in group]) for group in self.groups)
        return max(int(np.unique(ticks.view(np.int64), return_counts=True)[1].max(initial=0)) for ticks in times)

    def criterion(
        self, title: str, value: float, *, low: str = "", high: str = "", using: Sequence[str] = (), **details: Any
    ) -> Criterion:
        """A criterion whose bounds are the named thresholds; `using` names others that went into the value.

        With no upper bound and no stated ideal, more is always better.
        """
        used = [self.thresholds[self.key(name)] for name in (low, high, *using) if name]
        bounds = {"low": self[low] if low else -math.inf, "high": self[high] if high else math.inf}
        defaults = {"unit": used[0].unit, "ideal": 0.0 if high else math.inf}
        return Criterion(name=title, value=value, thresholds=used, **{**defaults, **details, **bounds})

    def around_zero(self, title: str, value: float, bound: str, **details: Any) -> Criterion:
        """A criterion that the value lies within plus or minus a threshold."""
        return replace(self.criterion(title, value, high=bound, **details), low=-self[bound])

    def slope(self, title: str, value: float, bounds: str, **details: Any) -> Criterion:
        """A criterion that a slope lies between the thresholds `bounds` + ``_low`` and ``_high``."""
        return self.criterion(title, value, low=f"{bounds}_low", high=f"{bounds}_high", ideal=1.0, **details)

    def r2(self, title: str, sensor: Floats, reference: Floats, bound: str, **details: Any) -> Criterion:
        """A criterion on Pearson's r²."""
        return self.criterion(title, correlation(sensor, reference) ** 2, low=bound, ideal=1.0, **details)

    def length(self, sensor: Comparison) -> Criterion:
        """The criterion that a sensor was on test for long enough."""
        return self.criterion("Length of the test", sensor.days_on_test, low="days", device=sensor.device)

    def capture(self, sensor: Comparison, bound: str, title: str = "Data capture") -> Criterion:
        """The criterion that a sensor gives values for enough of the time that the reference does."""
        return self.criterion(title, sensor.capture, low=bound, ideal=100.0, device=sensor.device)

    @staticmethod
    def too_coarse(sensor: Comparison, length: timedelta) -> str:
        """Why this sensor's values give no means over `length`; empty if they do."""
        return (
            ""
            if sensor.can_give(length)
            else f"needs {duration_text(length)} means, but the values are {sensor.period} means"
        )

    def obstacle(self, sensor: Comparison, length: timedelta) -> str:
        """Why means over `length` of this sensor cannot be judged; empty if they can."""
        if obstacle := self.too_coarse(sensor, length):
            return obstacle
        if sensor.days_on_test < self["aqcal.days"]:
            return f"too few days: {math.floor(sensor.days_on_test)} on test, {self['aqcal.days']:g} needed"
        return ""

    def apart(self, shared: int, length: timedelta) -> str:
        """Why sensors with only `shared` means over `length` in common cannot be compared; empty if they can."""
        days, needed = shared * length / DAY, self["aqcal.days"] * COMPLETENESS
        return f"too few days on which all the sensors ran together: {math.floor(days)}" if days < needed else ""

    def lone_sensor(self, title: str) -> list[Criterion]:
        """What stands in for agreement between sensors where there is only one, unless the user allows one."""
        doubt = "one sensor only" + (" beside each reference" if len(self.groups) > 1 else "")
        return [Criterion(name=title, doubt=doubt)] if self["sensors"] > 1 else []


def side_by_side(sensors: Sequence[Comparison]) -> tuple[Floats, Floats]:
    """The periods in which every sensor has a value: a column for each sensor, and the reference, which may be NaN."""
    valid = [sensor.time[np.isfinite(sensor.sensor)].view(np.int64) for sensor in sensors]
    ticks, counts = np.unique(np.concatenate(valid), return_counts=True)
    rows = [np.searchsorted(sensor.time.view(np.int64), ticks[counts == len(sensors)]) for sensor in sensors]
    values = np.column_stack([sensor.sensor[at] for sensor, at in zip(sensors, rows, strict=True)])
    return values, np.fmax.reduce([sensor.reference[at] for sensor, at in zip(sensors, rows, strict=True)])


def common_rows(first: Comparison, second: Comparison) -> tuple[Ints, Ints]:
    """Where each of the two has the periods that both have."""
    _, rows, others = np.intersect1d(first.time, second.time, assume_unique=True, return_indices=True)
    return rows, others
