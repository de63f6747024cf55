"""One simulated unit's log."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from aqcal.simulate.air import NO2, O3, PM25
from aqcal.simulate.faults import Fault, with_fault
from aqcal.simulate.instruments import Instrument
from aqcal.simulate.timeline import Columns, Timeline


def stream(seed: int, name: str, purpose: str = "") -> np.random.Generator:
    """Random numbers of a device's own, so that adding devices or faults changes no other reading."""
    return np.random.default_rng([seed, *f"{name} {purpose}".encode()])


def unit_log(
    device: str,
    instrument: Instrument,
    air: Columns,
    timeline: Timeline,
    *,
    seed: int,
    drift: float,
    faults: Sequence[Fault],
) -> pl.DataFrame:
    """What a unit logs in this air, as a tidy table, with those of the faults that are its own."""
    signals = instrument.read(air, timeline, stream(seed, device), drift)
    if own := [fault for fault in faults if fault.device == device]:
        clean = air | dict.fromkeys((NO2, O3, PM25), np.zeros(len(timeline.time)))
        zero, random = instrument.read(clean, timeline, stream(seed, device), drift), stream(seed, device, "faults")
        for fault in own:
            signals = with_fault(signals, zero, fault, timeline, random, instrument.full_scale)
    return timeline.table(device, signals).filter(pl.any_horizontal(pl.exclude("time", "device").is_not_null()))
