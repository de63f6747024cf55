"""Particle readings far above the co-location's, as in wildfire smoke."""

from aqcal.formula import Formula
from aqcal.formula import build as f
from aqcal.formula.graph import constant
from aqcal.models.published.plantower import barkjohn2021, barkjohn2022, fire_smoke_map
from aqcal.prepare.features import Source
from aqcal.quantities import Header

_HUMIDITY = 50.0  # the curves' humidity term is too small to matter in smoke


def in_smoke(usual: Formula, plain: Formula, own: Source) -> Formula:
    """`usual` within the co-location's range, changing over by twice its top to a line bent like the published curve.

    Parameters
    ----------
    usual : Formula
        The whole model, whose trees and bounded side channels stop following beyond the range.
    plain : Formula
        A line in the sensor's own reading and its growth with humidity.
    """
    reading, top = own.reading, max(1.0, own.centre + own.spread * own.high)
    header = Header.parse(own.headers[0])
    if header.quantity == "pm25":
        plain = plain * _bend(
            reading, own.centre + own.spread, is_atm=not {"atm", "env"}.isdisjoint(header.channel.split("_"))
        )
    share = f.minimum(reading / top - 1, 1)
    return f.where(reading > top, usual + share * (plain - usual), usual)


def _bend(reading: Formula, fitted_at: float, *, is_atm: bool) -> Formula:
    """The published Plantower curve over its own first, straight part, relative to where the line was fitted."""
    curve, humidity = fire_smoke_map if is_atm else barkjohn2022, constant(_HUMIDITY)
    here, fitted = (curve(x, humidity) / barkjohn2021(x, humidity) for x in (reading, constant(fitted_at)))
    return here / fitted
