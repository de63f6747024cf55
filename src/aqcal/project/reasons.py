"""Why a value was revised, from what has changed since it was stored."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from aqcal.data.devices import listing
from aqcal.project.drafting import window_of
from aqcal.project.fieldwork import Fieldwork
from aqcal.project.ledger import KEY, STORED, Differences
from aqcal.project.readings import SENSORS, STATIONS
from aqcal.project.store import SheetEntry, instant_of, schema_of
from aqcal.records.clock import times_of

_CAUSES = {
    "log": "the log changed",
    "checks": "the checks, or the values that they cover, changed",
    "sites": "the sites changed",
    "settings": "the settings changed",
}
_AROUND = {"stations", "peers"}


class _Arrival(NamedTuple):
    """A device's readings from a file that came or went."""

    kind: str
    device: str
    path: str
    first: np.datetime64
    run: int


def with_reasons(
    work: Fieldwork, month: str, changes: Differences, causes: Mapping[str, Mapping[str, str]]
) -> pl.DataFrame:
    """The stale rows with `replaced_because`. `causes` is what each device's month is now made from."""
    stamps, period = dict(work.store.sheets(STORED, month)), np.timedelta64(work.readings.period.length)
    lasts = changes.stale.group_by("device").agg(pl.col("time").max())
    before = {device: stamps.get((device, month), SheetEntry("", {}, 0)) for device in lasts["device"]}
    arrivals = _arrivals(work, month, min(stamp.run for stamp in before.values())) if before else []
    reasons = [
        (
            device,
            _reason(
                device, stamp, causes[device], [x for x in arrivals if x.first < last + period and x.run > stamp.run]
            ),
        )
        for (device, stamp), last in zip(before.items(), times_of(lasts), strict=True)
    ]
    rows = changes.stale.join(pl.DataFrame(reasons, schema_of("device why"), orient="row"), "device")
    rows = rows.join(changes.fresh, KEY, "left", suffix=" now")

    def is_same(*names: str) -> pl.Expr:
        return pl.all_horizontal(pl.col(name).eq_missing(pl.col(f"{name} now")) for name in names)

    because = (
        pl.when(pl.col("calibration now").is_not_null() & ~is_same("calibration"))
        .then(pl.format("calibration {} took over", "calibration now"))
        .when(is_same("value", "low", "high", "flag") & ~is_same("site") & pl.col("unit now").is_not_null())
        .then(pl.lit("its site changed, by the sites or the log"))
        .otherwise("why")
    )
    return rows.select(*changes.stale.columns, replaced_because=because)


def _reason(device: str, old: SheetEntry, new: Mapping[str, str], arrivals: Sequence[_Arrival]) -> str:
    changed = {name for name in {*old.facts, *new} if old.facts.get(name) != new.get(name)}
    own = {found.path for found in arrivals if (found.kind, found.device) == (SENSORS, device)}
    around = {found.path for found in arrivals} - own
    texts = [f"its readings changed ({listing(sorted(own), 3)})"] if own else []
    if not new:
        return next(iter(texts), "its readings changed")
    texts += [text for name, text in _CAUSES.items() if name in changed and name in old.facts]
    if around and changed & _AROUND:
        texts.append(f"the readings around it changed ({listing(sorted(around), 3)})")
    if texts:
        return "; ".join(texts)
    if "calibration" in changed:
        return "the spans of its calibrations changed"
    return "the stations or the other sensors changed" if changed & _AROUND else "its readings changed"


def _arrivals(work: Fieldwork, month: str, since: int) -> list[_Arrival]:
    """Those after a run that a month's values depend on."""
    query = """
        SELECT kind, device, path, first, last, iif(state = 'dropped', ended, run) AS changed
        FROM files CROSS JOIN coverage USING (file) WHERE changed > ? AND kind IN (?, ?)
    """
    start, end = window_of(month)
    return [
        _Arrival(kind, device, path, instant_of(first), run)
        for kind, device, path, first, last, run in work.store.rows(query, since, SENSORS, STATIONS)
        if instant_of(first) < end and instant_of(last) >= start
    ]
