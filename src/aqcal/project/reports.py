"""The reports of a run: the sensors' health with its alarms, and the air by site."""

import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from aqcal.calibration.calibration import Calibration
from aqcal.calibration.model_file import ModelFile
from aqcal.data.campaign import Campaign
from aqcal.data.devices import listing
from aqcal.data.sites import Sites
from aqcal.errors import InputError
from aqcal.files import SUMMARY, plain, sha256_of
from aqcal.project.downloads import WEATHER
from aqcal.project.drafting import Drafting, with_inputs
from aqcal.project.fieldwork import WHOLE, Fieldwork, events_in
from aqcal.project.ledger import STORED, Ledger, by_site, during, wide
from aqcal.project.places import clipped, touching
from aqcal.project.project import Project
from aqcal.project.readings import MEANS, STATIONS, stored_monitors
from aqcal.project.store import STORE, digest_of, month_after, month_span, months_of, now
from aqcal.records.clock import ONE_DAY, ONE_TICK, instant_text, parse_duration, standard_offset
from aqcal.records.logbook import Logbook
from aqcal.records.spans import Span
from aqcal.records.table import between
from aqcal.report.result import Result

if TYPE_CHECKING:
    from aqcal.monitoring.result import MonitorResult

REPORTS, HEALTH = "reports", "health"
_AIR = "air"
_LIVE = 3 * ONE_DAY  # readings that are this fresh when they come are from a network that is running


def update_health(drafting: Drafting, checks: Campaign | None) -> None:
    """Monitor the recent days, if anything about them has changed, and enter the alarms."""
    work, store = drafting.work, drafting.work.store
    end = work.newest + np.timedelta64(work.readings.period.length)
    window = (end - work.settings.monitor.days * ONE_DAY).astype("datetime64[D]").astype("datetime64[us]"), end
    stamps = [(key, sheet.facts) for month in months_of(*window) for key, sheet in store.sheets(STORED, month)]
    places = [own[-1:] for own in work.places.listed.values()]
    monitor = work.settings.monitor
    facts = {"from": digest_of(sorted(stamps), places, window, monitor.silent_after)}
    if not store.is_made_from(HEALTH, WHOLE, facts) or not _is_there(work, HEALTH, store.digest(HEALTH, WHOLE)):
        try:
            result = _monitored(drafting, checks, window)
        except InputError as error:
            work.remarks.problems.append(f"The sensors were not monitored. {error}")
            return
        if result is not None:
            _write(result, work.project, HEALTH)
            _enter_alarms(work, result.frames["findings"].filter(outcome="alarm"))
            work.remarks.notes += result.cautions
        store.write(HEALTH, WHOLE, None if result is None else result.frames["devices"], facts)
        store.db.commit()


def _monitored(drafting: Drafting, checks: Campaign | None, window: Span) -> "MonitorResult | None":
    """Judge each sensor that is in service with the models that serve it now."""
    from aqcal.monitoring.monitor import monitor

    work, evidence = drafting.work, drafting.work.settings.evidence
    present = (window[1] - ONE_TICK, window[1])
    stays = {name: work.places.listed[name][-1] for name in work.readings.sensors}
    entries = {
        device: [replace(entry, since=None) if entry.fitted else entry for entry in own]
        for device, stay in stays.items()
        if stay.end >= window[1] and (own := drafting.roster.entries(device, present))
    }
    means = {
        name: with_inputs(rows, entries[name]) for name, rows in work.readings.tables(MEANS, entries, window).items()
    }
    if not means:
        return None
    log = Logbook(events_in(work.log.events, window))
    sites = {name: found[-1].place for name in means if (found := clipped(work.places.listed[name], present))}
    campaign = replace(
        work.campaign(means),
        log=log,
        sites={name: place for name, place in sites.items() if place},
        checks=checks.checks if checks else None,
        checks_label=checks.checks_label if checks else "",
    )
    del means
    contents = ModelFile([entry for own in entries.values() for entry in own], work.readings.period)
    options = {"silent_after": work.settings.monitor.silent_after, "radius": evidence.radius}
    if checks:
        options |= {"checks": campaign.as_source, "tube_bias": evidence.tube_bias, "check_noise": evidence.check_noise}
    model = Calibration(contents=contents, facts={})
    tables = (
        work.readings.tables(STATIONS, work.readings.records[STATIONS], window) if drafting.corrected(window) else {}
    )
    if stations := stored_monitors(tables, STATIONS, work.places.monitors):
        try:
            return monitor(model, replace(campaign, stations=stations).as_source, **options)  # type: ignore[arg-type]
        except InputError as error:
            work.remarks.notes.append(f"The sensors were monitored without the stations. {error.cause}")
    return monitor(model, campaign.as_source, **options)  # type: ignore[arg-type]


def _enter_alarms(work: Fieldwork, alarms: pl.DataFrame) -> None:
    store = work.store
    query = "SELECT device, pollutant, test, rowid FROM alarms WHERE cleared_by IS NULL"
    standing = {row[:3]: row[3] for row in store.rows(query)}
    found = alarms.select("device", "pollutant", "test", "since", "reason", "action").reverse().rows()
    current = {row[:3]: plain(row[3:]) for row in found}
    for key in standing.keys() - current.keys():
        store.rows("UPDATE alarms SET cleared_by = ? WHERE rowid = ?", store.run, standing[key])
    for key in sorted(current.keys() - standing.keys()):
        store.rows("INSERT INTO alarms VALUES (?, ?, ?, ?, ?, ?, ?, NULL)", *key, *current[key], store.run)


def tell_alarms(work: Fieldwork) -> None:
    """Name the alarms. One is new until a run that has told of it has finished."""
    store, wake = work.store, work.settings.monitor.wake
    query = """
        SELECT device, max(run) > (SELECT coalesce(max(run), 0) FROM runs WHERE finished IS NOT NULL)
        FROM alarms WHERE cleared_by IS NULL GROUP BY device ORDER BY device
    """
    alarms = store.rows(query)
    for is_new, words in ((True, "A new alarm"), (False, "An alarm still stands")):
        if devices := [device for device, new in alarms if new == is_new]:
            told = work.remarks.alarms if wake == "any" or (wake == "new" and is_new) else work.remarks.notes
            told.append(f"{words} for {listing(devices)}. See {REPORTS}/{HEALTH}/report.html.")
    if (health := store.read(HEALTH, WHOLE)) is not None and (swapped := health.filter(test="swap")["device"]).len():
        work.remarks.notes.append(f"Since a swap, values of {listing(swapped)} are withheld until a new co-location.")
    # Monitoring is judged at the latest reading, and so cannot see that all the readings have stopped.
    seen = store.recall("newest")
    if seen is None or seen["reading"] != plain(work.newest):
        seen = {"reading": work.newest, "is_live": bool(now() - work.newest < _LIVE)}
        store.remember("newest", seen)
    patience = np.timedelta64(parse_duration(work.settings.monitor.silent_after)) + ONE_DAY
    if seen["is_live"] and now() - work.newest > patience and wake != "none":
        work.remarks.problems.append(f"No sensor has a reading after {instant_text(work.newest)}. Check the downloads.")


class DueSummary(NamedTuple):
    """A month or year of the local calendar whose summary is out of date, and what it will be made from."""

    name: str
    span: Span
    sites: Sites
    facts: Mapping[str, str]


def due_summaries(work: Fieldwork) -> Iterator[DueSummary]:
    """Each month or year whose values have changed."""
    store, ledger = work.store, Ledger(work.store.folder)
    versions = {month: store.recall(f"{STORED} {month}") or {} for month in ledger.months}
    for name, span in _calendar(work, ledger.months):
        stays = [stay for device in work.readings.sensors for stay in touching(work.places.listed[device], span)]
        sites = {stay.site: stay.place for stay in stays if stay.place}
        # It reads a day of history, and a local month may end some hours into the next one of the store.
        parts = {
            month: "tail" if end <= span[0] + ONE_DAY else "head" if start >= span[1] - ONE_DAY else "whole"
            for month in months_of(span[0] - ONE_DAY, span[1])
            for start, end in [month_span(month)]
        }
        read = [versions.get(month, {}).get(part) for month, part in parts.items()]
        winds = [sha256_of(file) for file in _weather(work.project, span)]
        facts = {
            "from": digest_of(read, sites, span, winds, work.settings.summary.index, work.settings.reading.timezone)
        }
        key = ("", name)
        if not store.is_made_from(_AIR, key, facts) or not _is_there(work, f"{_AIR}/{name}", store.digest(_AIR, key)):
            yield DueSummary(name, span, sites, facts)


def summarised(project: Project, due: DueSummary) -> bool | str:
    """Write a summary, and say whether there were values for it, or else why it failed. The catalogue is not used."""
    try:
        return _summarised(project, *due[:3])
    except InputError as error:
        return f"{due.name} was not summarised. {error}"


def enter_summary(work: Fieldwork, due: DueSummary, outcome: bool | str) -> None:
    """Note what came of a summary."""
    if isinstance(outcome, str):
        work.remarks.problems.append(outcome)
    else:
        work.store.write(_AIR, ("", due.name), None, due.facts, "written" if outcome else "")


def _summarised(project: Project, name: str, span: Span, sites: Sites) -> bool:
    from aqcal.summaries.summarize import summarize

    ledger, history = Ledger(project.folder / STORE), (span[0] - ONE_DAY, span[1])
    table = pl.concat(
        (wide(by_site(ledger.current(month, during(history))), "site") for month in months_of(*history)), how="diagonal"
    )
    if not any(column.count() for column in between(table, *span).select(pl.col(pl.Float64))):
        shutil.rmtree(project.folder / REPORTS / _AIR / name, ignore_errors=True)
        return False
    present = set(table["device"].unique())
    places = [(site, *place[:3]) for site, place in sites.items() if site in present]
    first, last = (str(day.astype("datetime64[D]")) for day in (month_span(name)[0], month_span(name)[1] - ONE_TICK))
    result = summarize(
        table,
        sites=pl.DataFrame(places, ["device", "latitude", "longitude", "type"], orient="row") if places else None,
        weather=_weather(project.folder, span) or None,
        index=project.settings.summary.index,
        start=first,
        end=last,
        timezone=project.settings.reading.timezone,
    )
    _write(result, project.folder, _AIR, name)
    return True


def _weather(project: Path, span: Span) -> list[Path]:
    return sorted(file for month in months_of(*span) for file in (project / WEATHER).rglob(f"{month}.csv"))


def _calendar(work: Fieldwork, months: list[str]) -> Iterator[tuple[str, Span]]:
    """The months or years that may have values, with their spans in local standard time."""
    every = work.settings.summary.every
    names = {month_after(month, step) for month in months for step in (-1, 0, 1) if every != "never"}
    for name in sorted({name[:4] for name in names} if every == "year" else names):
        start, end = month_span(name)
        offset = np.timedelta64(standard_offset(work.settings.reading.timezone, start))
        yield name, (start - offset, end - offset)


def _is_there(work: Fieldwork, folder: str, digest: str) -> bool:
    return not digest or (work.project / REPORTS / folder / SUMMARY).exists()


def _write(result: Result, project: Path, kind: str, name: str = "") -> None:
    """Write a report beside the store, and then put it in place of the last."""
    scratch, target = project / STORE / f"scratch-{kind}", project / REPORTS / kind / name
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    try:
        result.write(scratch / "new")
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists():
            shutil.move(target, scratch / "old")
        shutil.move(scratch / "new", target)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
