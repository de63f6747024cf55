"""The `init` and `run` commands."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from pathlib import Path

import polars as pl

from aqcal.errors import InputError, spelling_options
from aqcal.files import PathName, staged_file, write_text
from aqcal.parallel import meanwhile
from aqcal.project.downloads import fetched
from aqcal.project.drafting import Drafting
from aqcal.project.fieldwork import CHECKS, LOG, SITES, WHOLE, Fieldwork
from aqcal.project.intake import Intake
from aqcal.project.places import places_table
from aqcal.project.project import Project
from aqcal.project.publishing.publish import published
from aqcal.project.readings import KINDS, Readings
from aqcal.project.reports import DueSummary, due_summaries, enter_summary, summarised, tell_alarms, update_health
from aqcal.project.revising import Revising
from aqcal.project.services import roster_of
from aqcal.project.settings import SETTINGS_FILE, as_setting
from aqcal.project.store import Remarks, Store, digest_of, locked, now, opened, stamp_of
from aqcal.records.clock import parse_zone
from aqcal.report.result import Result, text_table
from aqcal.report.text import count

_HEADERS = {
    SITES: "site,device,latitude,longitude,start,end,type,private",
    LOG: "device,start,end,event,channel",
    CHECKS: "start,end,device,no2 (ppb)",
}
_MOST_NOTES = 20
_SECONDS_A_SENSOR = 0.005  # about what a summary takes, or the website


def init(folder: PathName, *, timezone: str | None = None) -> Result:
    """Start a project: a folder with a commented aqcal.toml, and folders for the readings, sites, log and checks.

    Files that are already there stay as they are.

    Parameters
    ----------
    folder
        The project's folder.
    timezone
        Zone of stamps that state none, and of local days: a name (Europe/Paris) or an offset (+01:00).
    """
    folder = Path(folder)
    if (folder / SETTINGS_FILE).exists():
        raise InputError(f"{folder} is a project already. Edit its {SETTINGS_FILE}, or choose another folder.")
    settings = files(__package__).joinpath(SETTINGS_FILE).read_text(encoding="utf-8")
    if timezone:
        parse_zone(timezone)
        settings = re.sub(r"(?m)^# timezone = .*", lambda _: f"timezone = {json.dumps(timezone)}", settings, count=1)
    try:
        for name in (*KINDS, *_HEADERS):
            (folder / name).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make {error.filename}: {error.strerror}.") from error
    texts = {
        f"{name}/{name}.csv": f"{header}\n" for name, header in _HEADERS.items() if not any((folder / name).iterdir())
    }
    for name, text in (texts | {SETTINGS_FILE: settings}).items():
        with staged_file(folder / name) as scratch:
            write_text(text, scratch)
    steps = (
        f"Started a project in {folder}. Put the sensors' files in sensors/, and the monitors' in references/ or "
        "stations/. List each co-location in log/log.csv, and each place in sites/sites.csv. Then run 'aqcal run'."
    )
    return Result(command="init", facts={"folder": folder}, notes=[steps])


@dataclass(kw_only=True, repr=False)
class RunResult(Result):
    """What one run did. Its `headline` lists the calibrations that began to serve.

    Attributes
    ----------
    run : int or None
        Its number; None if it changed nothing.
    added, revised : int
        How many values are new, and how many were replaced or withdrawn.
    problems : sequence of str
        What needs a person. With any, `passed` is False and the command exits with status 1.
    """

    run: int | None
    added: int
    revised: int
    problems: Sequence[str]

    def __repr__(self) -> str:
        more = [f"And {len(self.notes) - _MOST_NOTES} more notes."] if len(self.notes) > _MOST_NOTES + 1 else []
        notes = [*self.notes[: _MOST_NOTES + (not more)], *more]
        lines = [*text_table(self.headline), *notes, *(f"Problem: {problem}" for problem in self.problems)]
        return "\n".join(lines)


def run(folder: PathName = ".", *, forget: Sequence[str] | None = None) -> RunResult:
    """Bring a project up to date: take in new files, fit new co-locations, store the values, monitor and summarise.

    The exit status is 0 if all is well, 1 if the run finished but something needs a person, and 2 if it could not run.

    Parameters
    ----------
    folder
        The project's folder. By default, the current one.
    forget
        Withdraw the readings of these files, which have been removed: paths in the project, or patterns with *.
    """
    project = Project(folder)
    with spelling_options(as_setting), locked(project.folder), opened(project.folder, create=True) as store:
        remarks = fetched(project)
        intake = Intake(project.folder, project.settings, store, remarks)
        intake.take_in([forget] if isinstance(forget, str) else forget or ())
        _work_out(project, store, remarks)
        store.db.commit()
        return _finished(project, store, remarks, intake.taken)


def _work_out(project: Project, store: Store, remarks: Remarks) -> None:
    readings = Readings(store, project.settings.period)
    readings.update_means()
    store.db.commit()
    if not readings.sensors and not project.months:
        remarks.notes.append("sensors/ holds no readings yet.")
        return
    work = Fieldwork(project.folder, project.settings, readings, remarks)
    _enter_places(work)
    drafting = Drafting(work, roster_of(work))
    drafting.update()
    revising = Revising(drafting)
    revising.update()
    store.db.commit()
    due = list(due_summaries(work))
    seconds = _SECONDS_A_SENSOR * len(readings.sensors) * (len(due) + store.has_begun)
    with meanwhile(partial(_shown, project, due), remarks, seconds, "Publishing and summarizing") as shown:
        update_health(drafting, revising.checks)
        tell_alarms(work)
        store.db.commit()
        on_publishing, outcomes = shown()
    for summary, outcome in zip(due, outcomes, strict=True):
        enter_summary(work, summary, outcome)
    remarks.extend(on_publishing)


def _shown(project: Project, due: Sequence[DueSummary], so_far: Remarks) -> tuple[Remarks, list[bool | str]]:
    """All that is made from the stored values alone, and so can be made while the sensors are monitored."""
    return published(project, so_far), [summarised(project, summary) for summary in due]


def _enter_places(work: Fieldwork) -> None:
    places = work.places
    for kind, names in (("places", work.readings.sensors), ("monitors", places.monitors)):
        table = places_table({name: places.listed[name] for name in names})
        if work.store.digest(kind, WHOLE) != (digest_of(table) if table.height else ""):
            work.store.write(kind, WHOLE, table, {})


def _finished(project: Project, store: Store, remarks: Remarks, taken: int) -> RunResult:
    """Close the run in the catalogue. One that changed nothing is entered only if the last one does not tell of it."""
    lasting, notes = (list(dict.fromkeys(texts)) for texts in (remarks.problems, remarks.notes))
    problems = [*lasting, *remarks.alarms]
    was_stopped = store.rows("SELECT finished FROM runs ORDER BY run DESC LIMIT 1") == [(None,)]
    number, added, revised, started = None, 0, 0, project.calibrations().clear()
    if store.has_begun or was_stopped or lasting != (store.recall("problems") or []):
        store.remember("problems", lasting)
        query = "UPDATE runs SET finished = ?, problems = ?, notes = ? WHERE run = ? RETURNING run, added, revised"
        ended = stamp_of(now())
        ((number, added, revised),) = store.rows(query, ended, json.dumps(problems), json.dumps(notes), store.run)
        store.db.commit()
        spans = project.calibrations(every=True)
        started = spans.filter(pl.col("run").min().over("calibration", "device") == number)
    counts = f"took in {count(taken, 'file')}, added {count(added, 'value')} and revised {revised:,}"
    facts = {"run": number, "files": taken, "added": added, "revised": revised, "calibrations": started}
    return RunResult(
        command="run",
        facts=facts | {"problems": problems, "notes": notes},
        headline=started.select("calibration", "device", "pollutant", "origin", "since", "until", "mae"),
        notes=["Nothing has changed." if number is None else f"Run {number} {counts}.", *notes],
        passed=not problems,
        run=number,
        added=added,
        revised=revised,
        problems=problems,
    )
