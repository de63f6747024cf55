"""Whether a co-location was long and varied enough, in plain words."""

from collections.abc import Iterator
from typing import TypedDict

import numpy as np

from aqcal.arrays import Floats, Mask
from aqcal.models.contract import Training
from aqcal.prepare.roles import roles_of
from aqcal.quantities import Header, conversion_factor, label
from aqcal.records.clock import DAY

ENOUGH_DAYS = 28
"""A rule of thumb: four weeks of pairs."""
ENOUGH_PAIRS = 60
ENOUGH_SPAN = {"temperature": 15.0, "humidity": 35.0}
"""A rule of thumb for the range that a co-location should cover. [°C, %]"""
EPISODES = {"pm25": 25.0, "pm10": 45.0, "no2": 50.0, "o3": 100.0}
"""A rule of thumb for the level that a co-location should reach, to hold a polluted spell. [µg/m³]"""


class Advice(TypedDict):
    """One finding. The topic is length, level, temperature, humidity or agreement."""

    topic: str
    ok: bool
    text: str


def advice_on(training: Training, used: Mask, held: Floats) -> list[Advice]:
    """Judge the rows that a model was fitted on, and its held-out values."""
    return [_length(training, used), _level(training, used), *_weather(training, used), _agreement(training, held)]


def _length(training: Training, used: Mask) -> Advice:
    pairs = int(used.sum())
    days = pairs * training.signals.period.length / DAY
    found = f"The fit rests on {days:.{0 if days >= 10 else 1}f} days of paired data ({pairs:,} pairs)"
    if days < ENOUGH_DAYS:
        return Advice(
            topic="length", ok=False, text=f"{found}. Aim for {ENOUGH_DAYS} days, to meet more kinds of weather."
        )
    if pairs < ENOUGH_PAIRS:
        return Advice(
            topic="length", ok=False, text=f"{found}. Aim for {ENOUGH_PAIRS} pairs, or average over less time."
        )
    return Advice(topic="length", ok=True, text=f"{found}, which is enough.")


def _level(training: Training, used: Mask) -> Advice:
    target, truth = training.target, training.truth[used]
    unit, top = label(target.unit), float(np.quantile(truth, 0.99))
    found = f"{label(target.quantity)} ran from {truth.min():.3g} to {truth.max():.4g} {unit}"
    wanted = 2 * float(np.median(truth))
    if target.quantity in EPISODES and target.is_concentration:
        wanted = EPISODES[target.quantity] * conversion_factor(target.quantity, "ug/m3", target.unit)
    elif target.quantity == "co2":  # most of it is the world's background
        wanted = 1.1 * float(np.median(truth))
    if top >= wanted:
        return Advice(topic="level", ok=True, text=f"{found}. Higher values will be extrapolated.")
    text = f"{found} and was seldom above {top:.3g}, so polluted spells are not covered. Co-locate through one."
    return Advice(topic="level", ok=False, text=text)


def _weather(training: Training, used: Mask) -> Iterator[Advice]:
    roles = roles_of(training.signals.columns, training.target.quantity)
    for topic, header, words in (
        ("temperature", roles.temperature, "colder or warmer"),
        ("humidity", roles.humidity, "drier or damper"),
    ):
        values = training.signals.columns[header][used] if header else np.empty(0)
        values = values[np.isfinite(values)]
        if header is None or not len(values) or not np.ptp(values):
            yield Advice(
                topic=topic, ok=False, text=f"There is no usable {topic} reading, so its effect is not corrected."
            )
            continue
        low, high = np.quantile(values, [0.01, 0.99])
        found = f"{topic.title()} mostly lay between {low:.0f} and {high:.0f} {label(Header.parse(header).unit)}"
        is_wide = bool(high - low >= ENOUGH_SPAN[topic])
        remedy = "" if is_wide else " That is narrow: co-locate again in another season."
        yield Advice(topic=topic, ok=is_wide, text=f"{found}, so {words} air is not covered.{remedy}")


def _agreement(training: Training, held: Floats) -> Advice:
    scored = np.isfinite(held) & training.paired
    truth = training.truth[scored]
    gain = 1 - np.abs(held[scored] - truth).mean() / (np.abs(truth - np.median(truth)).mean() + 1e-30)
    if gain >= 0.3:
        text = f"On held-out days the error is {gain:.0%} below that of always giving the median value."
        return Advice(topic="agreement", ok=True, text=text)
    text = (
        "On held-out days the model does little or no better than always giving the median value. "
        "Check the sensor, its inlet and both clocks, or co-locate where levels vary more."
    )
    return Advice(topic="agreement", ok=False, text=text)
