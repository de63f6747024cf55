"""κ-Köhler corrections: optical sensors also weigh the water that particles take up from damp air.

`pm` is in µg/m³, `rh` in % and `celsius` in °C. The hygroscopicity `kappa` has no unit, and depends on the site
and the season. Growth rises without bound near saturation, so values above `DAMPEST` are not to be trusted.
"""

from aqcal.formula import Formula, Operand
from aqcal.formula import build as f

DAMPEST = 95.0
"""[%]"""


def crilley2018(pm: Formula, rh: Formula, *, kappa: float = 0.4) -> Formula:
    """Dry mass; missing at 100% humidity. The paper found κ of 0.38-0.41 for PM2.5 from an OPC-N2.

    References
    ----------
    Crilley et al. (2018), Atmos. Meas. Tech. 11, 709-720.
    """
    growth = 1 + kappa / 1.65 * rh / (100 - rh)  # 1.65: dry density, g/cm³
    return f.where(rh < 100, pm / growth, f.MISSING)


def malings2020(pm: Formula, rh: Formula, celsius: Formula, *, kappa: float) -> Formula:
    """Mass at the 22 °C and 35% at which filters are weighed. The paper then fits a line to the reference.

    References
    ----------
    Malings et al. (2020), Aerosol Sci. Technol. 54, 160.
    """
    return pm * _volume_growth(35, 22, kappa) / _volume_growth(rh, celsius, kappa)


def _volume_growth(rh: Operand, celsius: Operand, kappa: float) -> Formula:
    tension, molar_mass, density, gas_constant, diameter = 0.072, 0.018, 1000, 8.314462618, 200e-9  # SI, of water
    activity = rh / 100 * f.exp(-4 * tension * molar_mass / (density * gas_constant * diameter) / (celsius + 273.15))
    return 1 + kappa * activity / (1 - activity)
