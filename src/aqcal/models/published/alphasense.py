"""The four temperature corrections of Alphasense's application note AAN 803, for A4 and B4 cells.

Voltages are in mV. `working` and `auxiliary` are the readings less their electronic offsets. The zeros are the
cell's own: its total zero less the electronic one. The factors are those of the Smart Citizen project's
smartcitizen-data, which cites AAN 803-04.
"""

from collections.abc import Sequence

from aqcal.formula import Formula, Operand
from aqcal.formula import build as f

TEMPERATURES = (-30, -20, -10, 0, 10, 20, 30, 40, 50)
"""[°C]"""

FACTORS: dict[tuple[str, str], dict[int, Sequence[float]]] = {
    ("A4", "co"): {1: (1, 1, 1, 1, -0.2, -0.9, -1.5, -1.5, -1.5), 4: (13, 12, 16, 11, 4, 0, -15, -18, -36)},
    ("A4", "h2s"): {2: (-1.5, -1.5, -1.5, -0.5, 0.5, 1, 0.8, 0.5, 0.3), 1: (3, 3, 3, 1, -1, -2, -1.5, -1, -0.5)},
    ("A4", "no"): {3: (0.7, 0.7, 0.7, 0.7, 0.8, 1, 1.2, 1.4, 1.6), 4: (-25, -25, -25, -25, -16, 0, 56, 200, 615)},
    ("A4", "no2"): {1: (0.8, 0.8, 1, 1.2, 1.6, 1.8, 1.9, 2.5, 3.6), 3: (0.2, 0.2, 0.2, 0.2, 0.7, 1, 1.3, 2.1, 3.5)},
    ("A4", "o3"): {3: (0.1, 0.1, 0.2, 0.3, 0.7, 1, 1.7, 3, 4), 1: (1, 1.2, 1.2, 1.6, 1.7, 2, 2.1, 3.4, 4.6)},
    ("A4", "so2"): {4: (0, 0, 0, 0, 0, 0, 5, 25, 45), 1: (1.3, 1.3, 1.3, 1.2, 0.9, 0.4, 0.4, 0.4, 0.4)},
    ("B4", "co"): {1: (0.7, 0.7, 0.7, 0.7, 1, 3, 3.5, 4, 4.5), 2: (0.2, 0.2, 0.2, 0.2, 0.3, 1, 1.2, 1.3, 1.5)},
    ("B4", "h2s"): {
        1: (-0.6, -0.6, 0.1, 0.8, -0.7, -2.5, -2.5, -2.2, -1.8),
        2: (0.2, 0.2, 0, -0.3, 0.3, 1, 1, 0.9, 0.7),
    },
    ("B4", "no"): {2: (1.8, 1.8, 1.4, 1.1, 1.1, 1, 0.9, 0.9, 0.8), 3: (0.8, 0.8, 0.8, 0.8, 0.9, 1, 1.1, 1.2, 1.3)},
    ("B4", "no2"): {1: (1.3, 1.3, 1.3, 1.3, 1, 0.6, 0.4, 0.2, -1.5), 3: (1, 1, 1, 1, 1, 1, 0.4, -0.1, -4)},
    ("B4", "o3"): {1: (0.9, 0.9, 1, 1.3, 1.5, 1.7, 2, 2.5, 3.7), 3: (0.5, 0.5, 0.5, 0.6, 0.6, 1, 2.8, 5, 5.3)},
    ("B4", "so2"): {4: (-4, -4, -4, -4, -4, 0, 20, 140, 450), 1: (1.6, 1.6, 1.6, 1.6, 1.6, 1.6, 1.9, 3, 5.8)},
}
"""By series and gas (``o3`` is the OX cell), the factors at `TEMPERATURES`: the suggested algorithm, then the other."""


def temperature_factor(celsius: Formula, factors: Sequence[float]) -> Formula:
    """A row of `FACTORS` at this temperature: straight lines between its values, level beyond -30 and 50 °C."""
    return f.interpolate(celsius, TEMPERATURES, factors)


def algorithm1(working: Formula, auxiliary: Formula, factor: Operand) -> Formula:
    """The working electrode less a multiple of the auxiliary. [mV]"""
    return working - factor * auxiliary


def algorithm2(working: Formula, auxiliary: Formula, factor: Operand, *, we_zero: float, aux_zero: float) -> Formula:
    """As `algorithm1`, scaled by the ratio of the zeros, so `aux_zero` must not be 0. [mV]"""
    return working - factor * (we_zero / aux_zero) * auxiliary


def algorithm3(working: Formula, auxiliary: Formula, factor: Operand, *, we_zero: float, aux_zero: float) -> Formula:
    """As `algorithm1`, less the difference of the zeros. [mV]"""
    return working - (we_zero - aux_zero) - factor * auxiliary


def algorithm4(working: Formula, factor: Operand, *, we_zero: float) -> Formula:
    """The working electrode less its zero and `factor`, which here is a voltage. [mV]"""
    return working - we_zero - factor
