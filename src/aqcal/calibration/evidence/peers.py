"""The error that a fleet shares, such as that from the kind of aerosol, as the sensors around each one show it."""

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from aqcal.arrays import Floats, row_medians
from aqcal.calibration.evidence.background import SAME_AIR
from aqcal.data.sites import Sites, nearest
from aqcal.pollutants import POLLUTANTS, Header, conversion_factor

MOST_PEERS = 16
FEWEST_PEERS = 3
"""With fewer, one sensor's source or fault would move the median."""
AT_STATION = 0.1
"""A sensor this close to a station shows its own error, since its place adds little. [km]"""
MAD_TO_SD = 1.4826
_SAME_SOURCE = 0.5  # km within which sensors may share a local source, and so are the last choice as peers
_CANDIDATES = 64
_PAD = 4.0  # µg/m³ added before the logarithm: about twice an optical sensor's noise in clean air


class Peers(NamedTuple):
    """The other sensors that tell of one sensor's error: `around` it, `beside` it in the same air, and `farther` ones.

    The last stand in while too few of those around it report.
    """

    around: list[str]
    beside: list[str]
    farther: list[str]


def choose_peers(sites: Sites, radius: float, among: Container[str] | None = None) -> dict[str, Peers]:
    """The peers of each sensor within `radius` km. With `among`, only those sensors may be `around`."""
    everyone = dict(sorted(sites.items()))
    eligible = everyone if among is None else {name: site for name, site in everyone.items() if name in among}
    around, beside = nearest(sites, eligible, _CANDIDATES, radius), nearest(sites, everyone, MOST_PEERS, SAME_AIR)
    found = {}
    for name, site in sites.items():
        ranked = sorted((km <= _SAME_SOURCE, km, other) for other, km in around[name].items() if km > SAME_AIR)
        same = [other for other in sorted(beside[name]) if other != name and sites[other].group == site.group]
        others = [other for *_, other in ranked]
        found[name] = Peers(others[:MOST_PEERS], same, others[MOST_PEERS : 2 * MOST_PEERS])
    return found


def is_ratio(target: Header) -> bool:
    """Whether sensors of this pollutant err by a factor, as optical ones do, and not by an offset."""
    return POLLUTANTS[target.name].is_optical


def padding(target: Header) -> float:
    """What is added to a particle concentration before its logarithm, in the target's unit."""
    return _PAD * conversion_factor(target.name, "ug/m3", target.unit)


def on_scale(values: Floats, target: Header) -> Floats:
    """Concentrations on the scale on which a sensor's errors add up: a padded logarithm for particles."""
    return np.log(np.maximum(values, 0) + padding(target)) if is_ratio(target) else values


def from_scale(values: Floats, target: Header) -> Floats:
    """The inverse of `on_scale`."""
    return np.exp(values) - padding(target) if is_ratio(target) else values


def shared_part(residuals: Floats) -> tuple[Floats, Floats]:
    """From rows by peers: each row's median, and the peers' robust standard deviation about it.

    >>> shared, spread = shared_part(np.array([[0.1, 0.2, 0.3, 5.0], [0.1, np.nan, np.nan, 0.2]]))
    >>> shared, spread.round(2)
    (array([0.25,  nan]), array([0.15,  nan]))
    """
    shared = row_medians(residuals, FEWEST_PEERS).astype(float)
    return shared, MAD_TO_SD * row_medians(np.abs(residuals - shared[:, None].astype(residuals.dtype))).astype(float)
