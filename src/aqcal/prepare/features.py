"""The default model's terms: causal formulas of the healthy channels, by what physics expects of each."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from aqcal.formula import Formula
from aqcal.formula import build as f
from aqcal.records.clock import HOUR, Period

MEMORY_HOURS = (1.0, 8.0)
"""Time constants of the means that a source is compared with: one for response time, one for slow recovery."""
Role = Literal["own", "other", "temperature", "humidity"]


class Source(NamedTuple):
    """One thing that the device measures, from whichever of its cells are healthy.

    Attributes
    ----------
    level : Formula
        The reading, with mean 0 and standard deviation 1 in the co-location, where it ran from `low` to `high`.
    mass : pair of float, or None
        For particles, the reading in µg/m³ at level 0, and per unit of level.
    twins, auxiliaries : tuple of Formula
        Each twin's departure from the level, and each auxiliary electrode. They are missing only where the level is.
    """

    role: Role
    headers: tuple[str, ...]
    level: Formula
    low: float
    high: float
    mass: tuple[float, float] | None = None
    twins: tuple[Formula, ...] = ()
    auxiliaries: tuple[Formula, ...] = ()

    @property
    def is_weather(self) -> bool:
        """Whether this is temperature or humidity."""
        return self.role in ("temperature", "humidity")


class Term(NamedTuple):
    """A feature, the kind that sets how far it is trusted, and the place of the source that it stands or falls with."""

    kind: str
    formula: Formula
    source: int


def terms_of(sources: Sequence[Source], period: Period) -> list[Term]:
    """Every term. The first source is the pollutant's own, and the first term its level."""
    own = sources[0]
    is_mass = own.mass is not None
    above_zero = own.level if own.mass is None else own.level + own.mass[0] / own.mass[1]
    memories = dict.fromkeys(max(0.5, hours * HOUR / period.length) for hours in MEMORY_HOURS)
    terms = []
    for at, source in enumerate(sources):
        changes = [source.level - f.smoothed(source.level, steps) for steps in memories]
        held = f.clip(source.level, source.low, source.high)
        if source.is_weather:
            # Weather shifts a gas cell's zero. For particles it scales the reading, as they swell with water.
            kinds = {
                "particle_weather" if is_mass else "weather": [source.level],
                "weather_history": changes,
                "growth" if is_mass else "gain": [above_zero * held],
            }
        elif source.role == "own":
            kinds = {"own": [source.level], "own_history": changes, "twin": list(source.twins)}
        else:
            kinds = {"other": [source.level], "other_history": changes, "other_curve": [held * held]}
        kinds["auxiliary"] = list(source.auxiliaries)
        terms += [Term(kind, formula, at) for kind, formulas in kinds.items() for formula in formulas]
    return terms


def hour_of_day(zone: str) -> Formula:
    """The hour on the local clock, from 0 to 24."""
    return f.floor(f.days(zone) % 1 * 24 + 1e-6)
